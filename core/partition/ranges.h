#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "core/partition/key.h"

// Which partitions a table lacks, and how to make them given the rows in its catch-all partition.
namespace ebbkeep::partition {

struct Range {
  Position lower = lowest;
  Position upper = highest;  ///< Not in the range.

  [[nodiscard]] bool contains(Position position) const { return lower <= position && position < upper; }
  auto operator<=>(const Range&) const = default;
};

// `existing` is in order, and its ranges do not overlap.

/// The range that holds `present` and those that follow it without a gap.
std::vector<Range> ranges_from(const std::vector<Range>& existing, Position present);

/// The stretch around `position` that no range covers; empty if one covers it.
std::optional<Range> gap_at(const std::vector<Range>& existing, Position position);

/// The ranges to add, in order, so that `present` is covered and `ahead` more ranges follow without a gap. `next` gives
/// the boundary after a position. None ends beyond `greatest`.
std::vector<Range> missing_ranges(const std::vector<Range>& existing, Position present, std::int64_t ahead,
                                  const std::function<Position(Position)>& next, Position greatest);

/// Counts rows of the catch-all partition, or of a table that is about to be partitioned, up to `limit`.
struct RowCounter {
  std::function<std::int64_t(const Range&, std::int64_t limit)> inside;
  std::function<std::int64_t(const Range&, std::int64_t limit)> outside;  ///< With those whose key is NULL.
};

/// What may be done to the catch-all partition while writers wait.
struct Freedom {
  bool may_detach = true;
  std::int64_t movable_rows = 0;
  bool is_whole_table = false;  ///< It becomes the first range even if it is empty.
};

/// What one transaction does.
struct Change {
  /// The catch-all becomes the partition for this range, with its rows where they are, and a new one takes over.
  std::optional<Range> catch_all_becomes;
  std::vector<Range> created;
  bool moves_rows = false;  ///< Some rows of the catch-all belong in another partition afterwards.

  [[nodiscard]] bool empty() const { return !catch_all_becomes && created.empty(); }
};

/// Makes as many of the `wanted` ranges as it can while moving at most `freedom.movable_rows`. The rows of a range that
/// is left out stay in the catch-all.
Change plan_change(const std::vector<Range>& wanted, const RowCounter& rows, const Freedom& freedom);

}  // namespace ebbkeep::partition
