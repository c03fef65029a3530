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

/// Whether `ranges` leave no gap in `span`, which starts in one of them.
bool covers(const std::vector<Range>& ranges, const Range& span) {
  return ranges_from(ranges, span.lower).back().upper >= span.upper;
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

Change plan_change(const std::vector<Range>& wanted, const RowFinder& rows, const CatchAll& catch_all) {
  std::vector<Range> vacant;
  std::vector<Range> occupied;
  for (const Range& range : wanted) {
    if (vacant.size() == most_per_change) break;
    // A table that is being converted starts the first range even if it is empty.
    const bool first_of_table = catch_all.origin == CatchAll::Origin::whole_table && occupied.empty();
    (first_of_table || rows.any_inside(range) ? occupied : vacant).push_back(range);
  }
  if (occupied.empty() || !catch_all.may_detach) return {.created = vacant};

  const Range span{occupied.front().lower, occupied.back().upper};
  if (covers(wanted, span) && !rows.any_outside(span)) {
    std::erase_if(vacant, [&](const Range& range) { return span.contains(range.lower); });
    return {.catch_all_becomes = span, .created = vacant};
  }
  const bool only_converted_rows =
      catch_all.origin == CatchAll::Origin::converted_table && occupied.back().lower == lowest;
  if (!vacant.empty() || !catch_all.may_copy || catch_all.origin == CatchAll::Origin::whole_table ||
      only_converted_rows) {
    return {.created = vacant};
  }
  occupied.resize(std::min(occupied.size(), most_per_change));
  return {.created = occupied, .copies_catch_all = true};
}

}  // namespace ebbkeep::partition
