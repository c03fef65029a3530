#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace ebbkeep {

using Duration = std::chrono::microseconds;
using Instant = std::chrono::sys_time<Duration>;

/// A span of calendar time as PostgreSQL stores it. `24 months` equals `2 years`; `1 month` differs from `30 days`.
struct Interval {
  std::int32_t months = 0;
  std::int32_t days = 0;
  std::int64_t micros = 0;

  bool operator==(const Interval&) const = default;
};

/// Reads an interval as people and PostgreSQL write it. Throws std::invalid_argument, naming the cause, when the text
/// is unitless, ambiguous, negative or out of range. Zero is accepted.
Interval parse_interval(std::string_view text);

/// `1 year 6 months`: read back unchanged by parse_interval and by PostgreSQL.
std::string to_string(const Interval& interval);

/// The length with 30-day months and 24-hour days, as TimescaleDB counts it.
Duration nominal(const Interval& interval);

/// The most time that the interval spans on any date, in UTC.
Duration longest(const Interval& interval);

/// Whether `a` reaches at least as far back as `b` from every date.
bool never_shorter(const Interval& a, const Interval& b);

/// Calendar subtraction in UTC. A day that the month lacks becomes its last.
Instant operator-(Instant from, const Interval& interval);

/// A duration as days and a remainder.
Interval from_duration(Duration duration);

}  // namespace ebbkeep
