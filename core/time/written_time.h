#pragma once

#include <optional>
#include <string_view>

#include "core/time/interval.h"

namespace ebbkeep {

/// A time as a row spells it.
struct WrittenTime {
  Instant wall;                    ///< The clock's reading, as if in UTC.
  std::optional<Duration> offset;  ///< How far that clock is ahead of UTC, when the text says.
};

/// Reads ISO 8601: `2026-03-01`, `2026-03-01 12:00`, `2026-03-01T12:00:00.5+02:00`. Empty for anything else.
std::optional<WrittenTime> read_iso_time(std::string_view text);

/// Whether the text holds a date that does not start with its year, so that day and month could be swapped:
/// `04.03.2026`.
bool has_ambiguous_date(std::string_view text);

/// Reads a number of ticks since 1970. Empty when it is no number, or outside the years 1 to 9999.
std::optional<Instant> read_unix_time(std::string_view text, std::int64_t ticks_per_second = 1);

}  // namespace ebbkeep
