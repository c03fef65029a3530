#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/partition/key.h"

// Where one partition ends and the next begins.
namespace ebbkeep::partition {

/// The first boundary after `position`. Months start on the first, weeks on Monday, and days at midnight: in the
/// column's declared zone, else in UTC. Shorter intervals count from 1970 in UTC, so no clock change disturbs them.
Position next_time_bound(const TimeColumn& time, const Interval& interval, Position position);

/// The rows around one place in a table, in the order of its ids.
struct IdSample {
  std::int64_t newer_rows = 0;
  std::int64_t id = 0;
  Position time = 0;  ///< Their median, which a stray time does not move.
};

/// How many ids are used up in `interval`, from samples that go back from the newest row. `whole_history` says that
/// the rows ran out before the samples spanned the interval. Empty when they show no rate.
std::optional<std::int64_t> ids_per_interval(const std::vector<IdSample>& samples, Duration interval,
                                             bool whole_history);

/// A round number about `width` above `position`.
Position next_id_bound(std::int64_t width, Position position);

/// What tells a partition that starts at `lower` from its siblings: `p20260301`, `p20260301_1400`, `p120000`.
std::string range_label(const Key& key, Position lower);

}  // namespace ebbkeep::partition
