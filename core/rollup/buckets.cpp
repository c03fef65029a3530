#include "core/rollup/buckets.h"

#include <algorithm>
#include <stdexcept>

#include <cctz/time_zone.h>

namespace ebbkeep {
namespace {

namespace chrono = std::chrono;

constexpr chrono::year_month first_month = chrono::year{2000} / 1;
constexpr Instant first_monday = chrono::sys_days{first_month / 3};
/// How much longer daylight saving can make a bucket that follows a zone.
constexpr chrono::hours zone_slack{2};

template <class Length>
Length round_down(Length length, Length step) {
  return length - (length % step + step) % step;
}

Span bucket_of(const Interval& width, Instant time) {
  if (width.months == 0) {
    const Instant start = first_monday + round_down(time - first_monday, nominal(width));
    return {start, start + nominal(width)};
  }
  const chrono::year_month_day date{chrono::floor<chrono::days>(time)};
  const chrono::months step{width.months};
  const chrono::year_month start = first_month + round_down(date.year() / date.month() - first_month, step);
  return {chrono::sys_days{start / 1}, chrono::sys_days{(start + step) / 1}};
}

cctz::time_zone load_zone(const std::string& name) {
  cctz::time_zone zone;
  if (!cctz::load_time_zone(name, &zone)) throw std::runtime_error("unknown time zone " + name);
  return zone;
}

Instant to_wall(const cctz::time_zone& zone, Instant instant) {
  return instant + chrono::seconds{zone.lookup(chrono::floor<chrono::seconds>(instant)).offset};
}

/// The first instant at which the zone's clocks show `wall` or later.
Instant from_wall(const cctz::time_zone& zone, Instant wall) {
  const auto whole = chrono::floor<chrono::seconds>(wall);
  return cctz::convert(cctz::convert(whole, cctz::utc_time_zone()), zone) + (wall - whole);
}

Span bucket_of(const Grid& grid, Instant time) {
  if (!grid.zone) return bucket_of(grid.width, time);
  const cctz::time_zone zone = load_zone(*grid.zone);
  const cctz::time_zone column = grid.column_zone ? load_zone(*grid.column_zone) : cctz::utc_time_zone();
  const auto on_column = [&](Instant wall) { return to_wall(column, from_wall(zone, wall)); };
  Span local = bucket_of(grid.width, to_wall(zone, from_wall(column, time)));
  // Where clocks go back, the wall time alone can point at a neighbouring bucket.
  while (on_column(local.to) <= time) local = bucket_of(grid.width, local.to);
  while (on_column(local.from) > time) local = bucket_of(grid.width, local.from - Duration{1});
  return {on_column(local.from), on_column(local.to)};
}

}  // namespace

Instant Grid::floor(Instant time) const {
  return aligned ? bucket_of(*this, time).from : time;
}

Instant Grid::ceil(Instant time) const {
  return floor(time) == time ? time : bucket_of(*this, time).to;
}

Span Grid::around(Instant time) const {
  if (aligned) return bucket_of(*this, time);
  const Duration reach = longest(width) + std::min<Duration>(longest(width), zone_slack);
  return {time - reach, time + reach};
}

Instant Grid::end_of(Instant start) const {
  if (aligned && zone) return bucket_of(*this, start).to;
  if (width.months == 0) return start + nominal(width);
  // East of Greenwich, a month begins on the last day of the one before.
  const Instant month = bucket_of(Interval{.months = 1}, start + chrono::days{1}).from;
  return month - Interval{.months = -width.months} + (start - month);
}

std::vector<BucketRun> bucket_runs(const Grid& grid, Span span) {
  if (!grid.zone && grid.width.months == 0) return {{span}};
  std::vector<BucketRun> runs;
  for (Instant from = span.from; runs.empty() || from < span.to; from = runs.back().span.to) {
    const Span bucket = grid.around(from);
    const bool single = grid.width.months != 0 || bucket.to - bucket.from != nominal(grid.width);
    if (single || runs.empty() || runs.back().single) {
      runs.push_back({bucket, single});
    } else {
      runs.back().span.to = bucket.to;
    }
  }
  return runs;
}

bool nests_in(const Grid& lower, const Grid& upper, Instant now) {
  for (int week = 0; week <= 53; ++week) {
    const Instant start = upper.floor(now - chrono::weeks{week});
    if (lower.floor(start) != start) return false;
  }
  return true;
}

bool aligned_with_epoch(const Interval& width) {
  return width.months == 0 && bucket_of(width, Instant{}).from == Instant{};
}

Span refresh_window(const Grid& grid, const RefreshPolicy& policy, Instant now) {
  const Instant to = grid.floor(std::min(now, now - policy.end_offset));
  return {std::min(to, grid.floor(now - policy.start_offset)), to};
}

Duration late_age(const RefreshPolicy& policy) {
  const Duration start = nominal(policy.start_offset);
  const Duration end = std::max(nominal(policy.end_offset), Duration{});
  return end < start ? (start + end) / 2 : start / 2;
}

RefreshProgress advanced(RefreshProgress progress, Span done, Span window) {
  if (done.from <= progress.open_from) {
    progress.open_from = std::max(progress.open_from, std::min(done.to, window.from));
  }
  if (done.from <= progress.refreshed_to) progress.refreshed_to = std::max(progress.refreshed_to, done.to);
  return progress;
}

std::optional<Span> first_late_run(const Grid& grid, const std::vector<Span>& late) {
  std::optional<Span> run;
  for (const Span& rows : late) {
    const Span buckets{grid.floor(rows.from), grid.around(rows.to).to};
    if (run && buckets.from > run->to) break;
    run = run ? Span{run->from, std::max(run->to, buckets.to)} : buckets;
  }
  return run;
}

}  // namespace ebbkeep
