#include "core/time/interval.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

namespace ebbkeep {
namespace {

namespace chrono = std::chrono;

/// The Gregorian calendar repeats every 400 years.
constexpr std::int64_t months_per_cycle = 4800;
constexpr std::int64_t days_per_cycle = 146097;

/// The day on which a month starts, both counted from the start of a cycle.
std::int64_t first_day(std::int64_t month) {
  static const auto starts = [] {
    constexpr auto origin = chrono::year{2000} / 1 / 1;
    std::array<std::int64_t, months_per_cycle> days{};
    for (std::size_t i = 0; i < days.size(); ++i) {
      days[i] = (chrono::sys_days{origin + chrono::months{i}} - chrono::sys_days{origin}).count();
    }
    return days;
  }();
  const auto within = (month % months_per_cycle + months_per_cycle) % months_per_cycle;
  return (month - within) / months_per_cycle * days_per_cycle + starts[static_cast<std::size_t>(within)];
}

std::int64_t month_length(std::int64_t month) {
  return first_day(month + 1) - first_day(month);
}

/// The fewest days, from any date, by which going back `a` months ends earlier than going back `b` months.
chrono::days least_lead(std::int64_t a, std::int64_t b) {
  auto least = std::numeric_limits<std::int64_t>::max();
  for (std::int64_t month = 0; month < months_per_cycle; ++month) {
    // The lead is monotonic in the day of the month, so the first and the last day bound it.
    const auto last = month_length(month);
    const auto on_first = first_day(month - b) - first_day(month - a);
    const auto on_last = on_first + std::min(last, month_length(month - b)) - std::min(last, month_length(month - a));
    least = std::min({least, on_first, on_last});
  }
  return chrono::days{least};
}

Duration fixed_part(const Interval& interval) {
  return chrono::days{interval.days} + Duration{interval.micros};
}

}  // namespace

std::string to_string(const Interval& interval) {
  std::vector<std::string> parts;
  const auto add = [&](std::int64_t amount, std::string_view unit) {
    if (amount != 0) parts.push_back(fmt::format("{} {}{}", amount, unit, amount == 1 ? "" : "s"));
  };
  add(interval.months / 12, "year");
  add(interval.months % 12, "month");
  add(interval.days, "day");
  const auto seconds = interval.micros / 1'000'000;
  add(seconds / 3600, "hour");
  add(seconds / 60 % 60, "minute");
  add(seconds % 60, "second");
  add(interval.micros / 1000 % 1000, "millisecond");
  add(interval.micros % 1000, "microsecond");
  return parts.empty() ? "0 seconds" : fmt::to_string(fmt::join(parts, " "));
}

Duration nominal(const Interval& interval) {
  return chrono::days{30} * interval.months + fixed_part(interval);
}

Duration longest(const Interval& interval) {
  return interval.months == 0 ? fixed_part(interval) : fixed_part(interval) - least_lead(0, interval.months);
}

bool never_shorter(const Interval& a, const Interval& b) {
  const auto fixed_lead = fixed_part(a) - fixed_part(b);
  const auto months = std::int64_t{a.months} - b.months;
  // Every month has 28 to 31 days, which settles all but close cases without walking the calendar.
  if (fixed_lead + chrono::days{std::min(28 * months, 31 * months)} >= Duration::zero()) return true;
  if (fixed_lead + chrono::days{std::max(28 * months, 31 * months)} < Duration::zero()) return false;
  return fixed_lead + least_lead(a.months, b.months) >= Duration::zero();
}

Instant operator-(Instant from, const Interval& interval) {
  const auto midnight = chrono::floor<chrono::days>(from);
  auto date = chrono::year_month_day{midnight} - chrono::months{interval.months};
  if (!date.ok()) date = date.year() / date.month() / chrono::last;
  return chrono::sys_days{date} + (from - midnight) - fixed_part(interval);
}

Interval from_duration(Duration duration) {
  const auto days = std::chrono::duration_cast<std::chrono::days>(duration);
  return {.days = static_cast<std::int32_t>(days.count()), .micros = (duration - days).count()};
}

}  // namespace ebbkeep
