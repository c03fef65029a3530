#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <set>

#include "core/archive/row_ranges.h"
#include "core/rollup/buckets.h"
#include "drivers/archive/batch.h"
#include "drivers/archive/csv_file.h"
#include "drivers/archive/dialect.h"
#include "drivers/archive/store.h"

namespace ebbkeep::archive {

/// A file that has been written, and how its rows are to leave the table.
struct ExportedFile {
  Manifest manifest;
  std::optional<File> content;               ///< Until it is staged.
  std::optional<File> batches;               ///< Of the rows to delete.
  std::set<std::size_t> unordered;           ///< The parts for which `Batch::range` does not hold.
  std::map<std::size_t, RowRanges> dropped;  ///< By part, the rows that go when that is dropped.
};

/// Writes one day's rows, from any number of parts, to temporary files.
class DayExport {
 public:
  /// `model` has what all the files' manifests share.
  DayExport(Store& store, Manifest model) : store_(store), model_(std::move(model)) {}

  /// Exports the part's rows that meet `condition`, to be deleted in batches of `batch_rows`.
  void add_batches(const retention::Scope& scope, std::size_t part, const std::string& condition,
                   std::int64_t batch_rows);
  /// The same for a part that is to be dropped. Adds the rows to `checksum`.
  void add_for_drop(const retention::Scope& scope, std::size_t part, const std::string& condition, Checksum& checksum);
  /// Widens the range of times that the manifests give.
  void cover(Span times);

  std::list<ExportedFile> finish();

 private:
  /// `reader` gets the `extra` fields of each row, before the row is written.
  void stream(const retention::Scope& scope, const ExportQuery& query, const RecordReader& reader);
  CsvWriter& writer();
  [[nodiscard]] bool file_is_full() const;
  void end_file();

  Store& store_;
  Manifest model_;
  std::optional<Span> times_;
  std::list<ExportedFile> files_;
  std::optional<CsvWriter> writer_;  ///< Of the last file.
  std::size_t unbatched_bytes_ = 0;
};

}  // namespace ebbkeep::archive
