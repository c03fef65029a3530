#pragma once

#include <string_view>

// What time_sql.cpp writes differently for each dialect. Each member is a format string.
namespace ebbkeep {

struct TimeWords {
  std::string_view instant_literal;  ///< From `2025-01-31 12:00:00` in UTC, as is the next.
  std::string_view wall_literal;
  std::string_view date_literal;
  std::string_view uuid_literal;
  std::string_view least_instant;  ///< No format: the earliest time that a column of instants holds.
  std::string_view dated_instant;
  std::string_view dated_wall;
  std::string_view zero_instant;  ///< Empty where the dialect has no zero dates, as is the next.
  std::string_view zero_wall;
  std::string_view instant_of_micros;
  std::string_view instant_of_ticks;  ///< From a whole number and its ticks in a second, a thousand at most.
  std::string_view instant_of_wall;   ///< From a value and a zone's quoted name.
  std::string_view instant_of_utc;
  std::string_view micros_of_time;  ///< As its clock reads, as is the next.
  std::string_view micros_of_text;  ///< Text such as `2025-01-31 12:00` or `20250131`, already known to be valid.
  std::string_view number_of_hex;   ///< Of twelve digits.
  std::string_view matches;         ///< A text and a quoted regular expression, ignoring case, as does the next.
  std::string_view first_match;     ///< NULL or empty without one.
  std::string_view number;          ///< A value as the number that it reads as.
  std::string_view server_offset;
};

namespace postgres {
extern const TimeWords time_words;
}
namespace mysql {
extern const TimeWords time_words;
}

}  // namespace ebbkeep
