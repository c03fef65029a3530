#include "drivers/archive/csv_file.h"

#include <algorithm>
#include <vector>

#include <fmt/core.h>
#include <zstd.h>

#include "core/text/text.h"

namespace ebbkeep::archive {
namespace {

constexpr std::size_t block_size = std::size_t{1} << 18;
/// Higher levels take longer than the database does to read the rows.
constexpr int compression_level = 1;

std::size_t checked(std::size_t result) {
  if (ZSTD_isError(result) != 0) throw StoreError(fmt::format("zstd: {}", ZSTD_getErrorName(result)));
  return result;
}

void read_records(File& file, const RecordReader& reader) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  std::vector<char> compressed(block_size);
  std::vector<char> text(block_size);
  ZSTD_inBuffer input{compressed.data(), 0, 0};
  std::size_t held = 0;
  std::size_t unfinished = 1;
  file.rewind();
  for (bool more = true; more;) {
    if (held == text.size()) text.resize(2 * held);
    ZSTD_outBuffer output{text.data(), text.size(), held};
    while (more && output.pos < output.size) {
      if (input.pos == input.size) input = {compressed.data(), file.read(compressed), 0};
      const std::size_t before = output.pos;
      if (input.size > 0 || unfinished != 0)
        unfinished = checked(ZSTD_decompressStream(context.get(), &output, &input));
      more = input.size > 0 || output.pos > before;
    }
    const std::size_t taken = parse_csv({text.data(), output.pos}, reader);
    held = output.pos - taken;
    if (taken > 0) std::copy_n(text.begin() + static_cast<std::ptrdiff_t>(taken), held, text.begin());
  }
  if (held != 0 || unfinished != 0) throw StoreError("it is cut short");
}

}  // namespace

CsvWriter::CsvWriter(File file, const std::vector<ArchivedColumn>& columns)
    : file_(std::move(file)), context_(ZSTD_createCCtx(), ZSTD_freeCCtx), compressed_(block_size, 0) {
  checked(ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_compressionLevel, compression_level));
  checked(ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_checksumFlag, 1));
  std::vector<std::optional<std::string_view>> header;
  header.reserve(columns.size());
  for (const ArchivedColumn& column : columns) header.emplace_back(column.name);
  append_csv(text_, header);
}

std::size_t CsvWriter::add(Record record) {
  const std::size_t before = text_.size();
  append_csv(text_, record);
  const std::size_t added = text_.size() - before;
  ++rows_;
  if (text_.size() >= block_size) compress(false);
  return added;
}

void CsvWriter::compress(bool last) {
  ZSTD_inBuffer input{text_.data(), text_.size(), 0};
  for (bool more = true; more;) {
    ZSTD_outBuffer output{compressed_.data(), compressed_.size(), 0};
    const std::size_t held =
        checked(ZSTD_compressStream2(context_.get(), &output, &input, last ? ZSTD_e_end : ZSTD_e_continue));
    file_.write({compressed_.data(), output.pos});
    bytes_ += static_cast<std::int64_t>(output.pos);
    more = last ? held != 0 : input.pos < input.size;
  }
  text_.clear();
}

File CsvWriter::finish(Manifest& manifest) {
  compress(true);
  manifest.rows = rows_;
  manifest.bytes = bytes_;
  manifest.sha256 = file_.sha256();
  return std::move(file_);
}

void check_hash(File& file, const Manifest& manifest) {
  if (file.size() != manifest.bytes) {
    throw StoreError(
        fmt::format("it has {}, and its manifest says {}", counted(file.size(), "byte"), format_count(manifest.bytes)));
  }
  if (file.sha256() != manifest.sha256) throw StoreError("its SHA-256 is not the one in its manifest");
}

void read_rows(File& file, const Manifest& manifest, const RecordReader& reader) {
  std::int64_t rows = -1;
  read_records(file, [&](Record record) {
    const bool header = ++rows == 0;
    const auto named = [](const std::optional<std::string_view>& field, const ArchivedColumn& column) {
      return field == column.name;
    };
    if (header ? !std::ranges::equal(record, manifest.columns, named) : record.size() != manifest.columns.size()) {
      throw StoreError("its columns are not those in its manifest");
    }
    if (!header) reader(record);
  });
  if (rows != manifest.rows) {
    throw StoreError(
        fmt::format("it has {}, and its manifest says {}", counted(rows, "row"), format_count(manifest.rows)));
  }
}

}  // namespace ebbkeep::archive
