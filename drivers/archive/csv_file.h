#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "core/archive/csv.h"
#include "drivers/archive/file.h"
#include "drivers/archive/manifest.h"

struct ZSTD_CCtx_s;

// Files of CSV with a header, compressed with zstd. Memory does not grow with their size.
namespace ebbkeep::archive {

class CsvWriter {
 public:
  CsvWriter(File file, const std::vector<ArchivedColumn>& columns);

  /// Returns the size of the record's text.
  std::size_t add(Record record);
  [[nodiscard]] std::int64_t rows() const { return rows_; }
  /// The compressed bytes so far.
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  /// Ends the file, and sets the manifest's rows, size and hash.
  File finish(Manifest& manifest);

 private:
  void compress(bool last);

  File file_;
  std::unique_ptr<ZSTD_CCtx_s, std::size_t (*)(ZSTD_CCtx_s*)> context_;
  std::string text_;
  std::string compressed_;
  std::int64_t rows_ = 0;
  std::int64_t bytes_ = 0;
};

/// Throws StoreError, saying what differs, unless the file has the manifest's size and hash.
void check_hash(File& file, const Manifest& manifest);

/// Hands over each row. Throws StoreError when the columns or the number of rows are not the manifest's.
void read_rows(File& file, const Manifest& manifest, const RecordReader& reader);

}  // namespace ebbkeep::archive
