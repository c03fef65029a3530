#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/model/catalog.h"

// How large a table would be if it were written afresh, and when that is worth doing.
namespace ebbkeep {

struct IndexShape {
  std::int64_t bytes = 0;  ///< Now.
  /// The average width of an entry's values. Empty for an index whose size cannot be told from that, such as GIN.
  std::optional<double> key_width;
  std::optional<double> distinct_keys;  ///< Where equal keys are stored once.
  double fill = 0.9;
};

/// What is known of a PostgreSQL heap from a sample of its pages.
struct HeapShape {
  std::int64_t table_bytes = 0;  ///< Now, with TOAST and without indexes.
  double rows = 0;
  double staying_rows = 0;
  double row_width = 0;    ///< Of a staying row in the heap, with its header and padding.
  double toast_width = 0;  ///< What it stores out of line.
  double fill = 1;
  std::vector<IndexShape> indexes;
};

struct CompactSize {
  std::int64_t bytes = 0;
  std::int64_t largest_index = 0;  ///< Building it needs about as much again, for sorting.
};

CompactSize compact_heap_size(const HeapShape& heap);
/// The same for an InnoDB table, given the average bytes of values in a row and in each secondary index's entry.
CompactSize compact_innodb_size(double rows, double row_width, const std::vector<double>& entry_widths);

/// A table, or one of its partitions or chunks.
struct PartSpace {
  QualifiedName name;
  std::int64_t bytes = 0;  ///< Of its files, with indexes.
  CompactSize compact;
  double rows = 0;
  double staying_rows = 0;

  [[nodiscard]] std::int64_t gain() const { return bytes - compact.bytes; }
  /// Whether it would shrink by more than the estimate can be wrong.
  [[nodiscard]] bool worth_rebuilding() const;
  /// Takes only that share of its rows to stay.
  void keep_share(double share);
};

/// Whether a gain is large enough to tell the user about.
bool worth_mentioning(std::int64_t gain, std::int64_t bytes);

}  // namespace ebbkeep
