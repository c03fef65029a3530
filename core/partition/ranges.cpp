#include "core/partition/ranges.h"

#include <algorithm>

namespace ebbkeep::partition {
namespace {

/// Writers wait while partitions are made, so one transaction makes no more than this.
constexpr std::size_t most_per_change = 8;

/// The first range that ends after `position`.
std::vector<Range>::const_iterator reaching(const std::vector<Range>& existing, Position position) {
  return std::ranges::upper_bound(existing, position, {}, &Range::upper);
}

}  // namespace

std::vector<Range> ranges_from(const std::vector<Range>& existing, Position present) {
  std::vector<Range> run;
  for (auto range = reaching(existing, present); range != existing.end() && range->contains(present); ++range) {
    run.push_back(*range);
    present = range->upper;
  }
  return run;
}

std::optional<Range> gap_at(const std::vector<Range>& existing, Position position) {
  const auto above = reaching(existing, position);
  if (above != existing.end() && above->contains(position)) return std::nullopt;
  return Range{above == existing.begin() ? lowest : std::prev(above)->upper,
               above == existing.end() ? highest : above->lower};
}

std::vector<Range> missing_ranges(const std::vector<Range>& existing, Position present, std::int64_t ahead,
                                  const std::function<Position(Position)>& next, Position greatest) {
  std::vector<Range> missing;
  Position position = present;
  for (std::int64_t made = 0; made <= ahead && position < greatest; ++made) {
    const std::optional<Range> gap = gap_at(existing, position);
    if (!gap) {
      position = reaching(existing, position)->upper;
      continue;
    }
    // One range covers all the time for which nobody made partitions.
    missing.push_back({made == 0 ? gap->lower : position, std::min({next(position), gap->upper, greatest})});
    position = missing.back().upper;
  }
  return missing;
}

Change plan_change(const std::vector<Range>& wanted, const RowCounter& rows, const Freedom& freedom) {
  const std::int64_t movable = freedom.may_detach ? freedom.movable_rows : 0;
  Change moving;
  std::vector<Range> considered;
  std::optional<Range> fullest;
  std::int64_t most = 0;
  std::int64_t moved = 0;
  for (const Range& range : wanted) {
    if (moving.created.size() == most_per_change) break;
    considered.push_back(range);
    const std::int64_t inside = rows.inside(range, movable + 1);
    if (inside > most || (freedom.is_whole_table && !fullest)) {
      fullest = range;
      most = freedom.is_whole_table ? highest : inside;
    }
    if (moved + inside > movable) continue;
    moved += inside;
    moving.created.push_back(range);
  }
  moving.moves_rows = moved > 0;
  if (!fullest || !freedom.may_detach) return moving;

  const std::int64_t outside = rows.outside(*fullest, movable + 1);
  if (outside > movable || outside >= most) return moving;
  std::erase(considered, *fullest);
  return {.catch_all_becomes = fullest, .created = considered, .moves_rows = outside > 0};
}

}  // namespace ebbkeep::partition
