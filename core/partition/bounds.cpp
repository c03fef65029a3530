#include "core/partition/bounds.h"

#include <algorithm>
#include <cmath>

#include <cctz/time_zone.h>
#include <fmt/core.h>

namespace ebbkeep::partition {
namespace {

/// A short history may be one bulk load, and a range that is too wide cannot be narrowed once it is in use.
constexpr double most_extrapolation = 16;
constexpr double fewest_ids = 100;
constexpr double most_ids = 1e18;

/// A zoneless column's positions are on its own clock already.
cctz::time_zone calendar_of(const TimeColumn& time) {
  cctz::time_zone zone = cctz::utc_time_zone();
  if (time.zone && !time.zoneless()) cctz::load_time_zone(*time.zone, &zone);
  return zone;
}

std::int64_t next_multiple(std::int64_t value, std::int64_t step) {
  return value - (value % step + step) % step + step;
}

}  // namespace

Position next_time_bound(const TimeColumn& time, const Interval& interval, Position position) {
  const Duration length = nominal(interval);
  if (length % std::chrono::days{1} != Duration{}) return next_multiple(position, length.count());
  const cctz::time_zone zone = calendar_of(time);
  const cctz::civil_second now = cctz::convert(Instant{Duration{position}}, zone);
  cctz::civil_day day;
  if (interval == Interval{.months = interval.months}) {
    const cctz::civil_month origin{1970, 1};
    day = origin + next_multiple(cctz::civil_month{now} - origin, interval.months);
  } else {
    const cctz::civil_day monday{1970, 1, 5};
    day = monday + next_multiple(cctz::civil_day{now} - monday, length / std::chrono::days{1});
  }
  // Where clocks go back across midnight, the day's first midnight can be past already.
  const cctz::time_zone::civil_lookup midnight = zone.lookup(day);
  const auto first = midnight.kind == cctz::time_zone::civil_lookup::SKIPPED ? midnight.trans : midnight.pre;
  const Position bound = Duration{first.time_since_epoch()}.count();
  return bound > position ? bound : Duration{midnight.post.time_since_epoch()}.count();
}

std::optional<std::int64_t> ids_per_interval(const std::vector<IdSample>& samples, Duration interval,
                                             bool whole_history) {
  if (samples.size() < 2) return std::nullopt;
  // The median leaves out a jump of the sequence, and keeps the ids that failed inserts use up steadily.
  std::vector<double> ids_per_row;
  for (std::size_t i = 1; i < samples.size(); ++i) {
    ids_per_row.push_back((static_cast<double>(samples[i - 1].id) - static_cast<double>(samples[i].id)) /
                          static_cast<double>(samples[i].newer_rows - samples[i - 1].newer_rows));
  }
  std::ranges::sort(ids_per_row);
  const double ids = ids_per_row[(ids_per_row.size() - 1) / 2] * static_cast<double>(samples.back().newer_rows);
  const double span = std::abs(static_cast<double>(samples.front().time) - static_cast<double>(samples.back().time));
  double scale = static_cast<double>(interval.count()) / std::max(span, 1.0);
  if (whole_history || span < 1e6) scale = std::min(scale, most_extrapolation);
  return static_cast<std::int64_t>(std::clamp(ids * scale, fewest_ids, most_ids));
}

Position next_id_bound(std::int64_t width, Position position) {
  std::int64_t unit = 1;
  while (unit <= width / 100) unit *= 10;
  if (position >= highest - width - unit) return highest;
  return next_multiple(position + width - unit / 2 - 1, unit);
}

std::string range_label(const Key& key, Position lower) {
  if (lower == lowest) return "initial";
  if (!key.time) return lower < 0 ? fmt::format("m{}", -lower) : fmt::format("p{}", lower);
  const Instant start{Duration{lower}};
  const cctz::time_zone zone = calendar_of(*key.time);
  const cctz::civil_second local = cctz::convert(start, zone);
  if (local == cctz::civil_day{local}) return cctz::format("p%Y%m%d", start, zone);
  return cctz::format(local.second() == 0 ? "p%Y%m%d_%H%M" : "p%Y%m%d_%H%M%S", start, cctz::utc_time_zone());
}

}  // namespace ebbkeep::partition
