#include "drivers/archive/day_export.h"

#include <algorithm>
#include <chrono>
#include <random>

#include <fmt/core.h>

namespace ebbkeep::archive {
namespace {

constexpr std::int64_t file_bytes = 256'000'000;
constexpr std::size_t batch_bytes = std::size_t{16} << 20;

std::string new_id() {
  std::random_device random;
  return fmt::format("{}-{:08x}{:08x}", id_prefix(std::chrono::system_clock::now()), random(), random());
}

}  // namespace

CsvWriter& DayExport::writer() {
  if (!writer_) {
    files_.push_back({model_});
    files_.back().manifest.name.id = new_id();
    writer_.emplace(store_.scratch(), model_.columns);
  }
  return *writer_;
}

bool DayExport::file_is_full() const {
  return writer_ && writer_->bytes() >= file_bytes;
}

void DayExport::end_file() {
  if (writer_) files_.back().content = writer_->finish(files_.back().manifest);
  writer_.reset();
}

void DayExport::stream(const retention::Scope& scope, const ExportQuery& query, const RecordReader& reader) {
  const std::size_t width = model_.columns.size();
  archive_dialect(scope.session).export_rows(scope.session.db, model_.columns, query, [&](Record fields) {
    reader(fields.subspan(width));
    unbatched_bytes_ += writer().add(fields.first(width));
  });
}

void DayExport::add_batches(const retention::Scope& scope, std::size_t part, const std::string& condition,
                            std::int64_t batch_rows) {
  const std::unique_ptr<BatchBuilder> builder = batch_builder(scope, condition);
  std::int64_t rows = 0;
  const auto end_batch = [&] {
    Batch batch = builder->take();
    batch.part = part;
    batch.first_row = writer().rows() - rows;
    std::optional<File>& batches = files_.back().batches;
    if (!batches) batches = store_.scratch();
    write_batch(*batches, batch);
    rows = 0;
    unbatched_bytes_ = 0;
    if (file_is_full()) end_file();
  };
  stream(scope, {builder->select(), scope.rows(condition), builder->order()}, [&](Record fields) {
    if (rows > 0 && (rows >= batch_rows || unbatched_bytes_ >= batch_bytes) && !builder->repeats_last(fields))
      end_batch();
    builder->add(fields);
    ++rows;
  });
  if (rows > 0) end_batch();
  if (builder->in_order()) return;
  for (ExportedFile& file : files_) file.unordered.insert(part);
}

void DayExport::add_for_drop(const retention::Scope& scope, std::size_t part, const std::string& condition,
                             Checksum& checksum) {
  std::int64_t rows = 0;
  const auto end_range = [&] {
    if (rows > 0) files_.back().dropped[part].add(writer().rows() - rows, writer().rows());
    rows = 0;
    if (file_is_full()) end_file();
  };
  stream(scope,
         {archive_dialect(scope.session).version(scope.table.relation, scope.part.heap), scope.rows(condition), ""},
         [&](Record fields) {
           if (file_is_full()) end_range();
           if (!fields[0])
             throw std::runtime_error("a row is too large for the server to hash; raise max_allowed_packet");
           checksum.add(*fields[0]);
           ++rows;
         });
  end_range();
}

void DayExport::cover(Span times) {
  times_ = times_ ? Span{std::min(times_->from, times.from), std::max(times_->to, times.to)} : times;
}

std::list<ExportedFile> DayExport::finish() {
  end_file();
  for (ExportedFile& file : files_) {
    file.manifest.oldest = times_.value().from;
    file.manifest.newest = times_.value().to;
  }
  return std::move(files_);
}

}  // namespace ebbkeep::archive
