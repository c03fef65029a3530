#include "core/rollup/buckets.h"

#include <algorithm>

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

}  // namespace

Instant Grid::floor(Instant time) const {
  return aligned ? bucket_of(width, time).from : time;
}

Instant Grid::ceil(Instant time) const {
  return floor(time) == time ? time : bucket_of(width, time).to;
}

Span Grid::around(Instant time) const {
  if (aligned) return bucket_of(width, time);
  const Duration reach = longest(width) + std::min<Duration>(longest(width), zone_slack);
  return {time - reach, time + reach};
}

Instant Grid::end_of(Instant start) const {
  if (width.months == 0) return start + nominal(width);
  // East of Greenwich, a month begins on the last day of the one before.
  const Instant month = bucket_of({.months = 1}, start + chrono::days{1}).from;
  return month - Interval{.months = -width.months} + (start - month);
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

Progress advanced(Progress progress, Span done, Span window) {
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
