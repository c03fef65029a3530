#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/time/interval.h"

// The ways in which a column can hold a time. drivers/db/time_sql.h has the SQL for each.
namespace ebbkeep {

enum class TimeUnit { s, ms, us, ns };

std::string_view to_string(TimeUnit unit);
std::optional<TimeUnit> parse_time_unit(std::string_view text);
std::int64_t ticks_per_second(TimeUnit unit);
/// A duration in an epoch column's unit, rounded up; and back.
std::int64_t ticks_in(Duration duration, TimeUnit unit);
Interval from_ticks(std::int64_t ticks, TimeUnit unit);
/// An instant in an epoch column's unit, rounded down.
std::int64_t to_ticks(Instant instant, TimeUnit unit);

/// How a column holds a time. Its type gives the kinds up to `number`, and `time_format` the rest.
enum class TimeKind {
  none,
  instant,  ///< timestamptz; MySQL's TIMESTAMP
  local,    ///< timestamp; MySQL's DATETIME
  date,
  integer,  ///< An epoch, as is the next.
  number,
  iso8601,
  yyyymmdd,
  uuidv7,
  snowflake,
};

/// A timestamp or a date, whose values are times without further declaration.
bool is_temporal(TimeKind kind);
/// An integer or another number, whose values are times once a unit is declared.
bool is_numeric(TimeKind kind);

/// `time_format`, with the two keys that go with `snowflake`.
struct TimeFormat {
  TimeKind kind = TimeKind::none;
  Instant origin;  ///< A snowflake id counts milliseconds from here, in the bits above its lowest `shift`.
  int shift = 22;
  bool operator==(const TimeFormat&) const = default;
};

std::string_view format_name(TimeKind kind);
std::optional<TimeKind> parse_format_name(std::string_view text);

/// The column that dates a row, and how to read it.
struct TimeDeclaration {
  std::string column;
  std::optional<TimeUnit> unit;
  std::optional<std::string> zone;
  std::optional<TimeFormat> format;
  bool operator==(const TimeDeclaration&) const = default;
};

/// The unit or the format as one text for ebbkeep's own tables, such as `ms` or `uuidv7`; and back.
std::optional<std::string> stored_unit(const TimeDeclaration& time);
TimeDeclaration stored_time(std::string column, const std::optional<std::string>& unit,
                            std::optional<std::string> zone);

/// A declared time column, matched with its type.
struct TimeColumn {
  std::string name;
  std::string type;
  TimeKind kind = TimeKind::none;
  std::optional<TimeUnit> unit;  ///< Set for an epoch, and for nothing else.
  std::optional<std::string> zone;
  std::optional<TimeFormat> format;

  [[nodiscard]] bool is_epoch() const { return is_numeric(kind); }
  [[nodiscard]] bool is_instant() const { return kind == TimeKind::instant; }
  /// Its values are a wall clock's readings, so that their instants depend on a zone.
  [[nodiscard]] bool zoneless() const;
  /// Its values are whole days.
  [[nodiscard]] bool whole_days() const { return kind == TimeKind::date || kind == TimeKind::yyyymmdd; }
  /// The earliest reading that its clock can show from `instant` on. Without a declared zone, the writer may be in any.
  [[nodiscard]] Instant earliest_reading(Instant instant) const;
  /// How much further behind its clock has ever been than it is at `instant`.
  [[nodiscard]] Duration past_lag(Instant instant) const;
  /// `now` less the period. Months count on the calendar of UTC or of the declared zone, whichever reaches further
  /// back.
  [[nodiscard]] Instant cutoff(Instant now, const Interval& period) const;
};

/// Empty when the declaration does not fit a column of that type.
std::optional<TimeColumn> match_time(const TimeDeclaration& declared, const std::string& type, TimeKind type_kind);

/// How far a named zone is ahead of UTC at an instant.
Duration zone_offset(const std::string& name, Instant instant);

/// The instant at which a zone's clock shows `reading`, which is given as if that clock were UTC.
Instant instant_of_reading(const std::string& zone, Instant reading);

/// The most that any zone is behind UTC, and ahead of it.
inline constexpr std::chrono::hours farthest_behind_utc{12};
inline constexpr std::chrono::hours farthest_ahead_of_utc{14};

}  // namespace ebbkeep
