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

/// Looks for rows in the catch-all partition, or in a table that is about to be partitioned.
struct RowFinder {
  std::function<bool(const Range&)> any_inside;
  std::function<bool(const Range&)> any_outside;  ///< A NULL key is outside every range.
};

/// What the catch-all partition is, and what may be done to it.
struct CatchAll {
  enum class Origin {
    other,
    whole_table,      ///< The table itself, which is being converted.
    converted_table,  ///< The rows that it held at the conversion are no reason to copy it.
  };

  Origin origin = Origin::other;
  bool may_detach = true;
  bool may_copy = false;
};

/// What one transaction does.
struct Change {
  /// The catch-all becomes the partition for this range, with its rows where they are, and a new one takes over.
  std::optional<Range> catch_all_becomes;
  std::vector<Range> created;
  bool copies_catch_all = false;  ///< Its rows are copied to the created ranges and to a new catch-all.

  [[nodiscard]] bool empty() const { return !catch_all_becomes && created.empty(); }
};

/// The next step towards the `wanted` ranges, which are in order. If the catch-all's rows all lie in neighbouring ones,
/// it becomes a partition for those. Else the ranges without rows are made, and last the others, by copying. Where that
/// is not allowed they are left out, and their rows stay in the catch-all.
Change plan_change(const std::vector<Range>& wanted, const RowFinder& rows, const CatchAll& catch_all);

}  // namespace ebbkeep::partition
