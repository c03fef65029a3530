#include "drivers/aggregates/column_clock.h"

#include <algorithm>

#include <fmt/core.h>

#include "drivers/aggregates/dialect.h"
#include "drivers/db/time_sql.h"

namespace ebbkeep {

Instant ColumnClock::earliest(Instant instant) const {
  return time_.zoneless() ? wall_cutoff(session_, time_, instant) : instant;
}

Instant ColumnClock::latest(Instant cutoff, const Relation& relation) const {
  if (!time_.zoneless()) return cutoff;
  Duration offset = time_.zone ? zone_offset(*time_.zone, cutoff) : Duration{};
  // A native job reads the server's clock, whatever is declared.
  if (relation.hypertable && relation.hypertable->retention_job) {
    offset = std::max(offset, server_offset(session_, cutoff));
  }
  return cutoff + offset;
}

Instant ColumnClock::instant(Instant point) const {
  return time_.zoneless() && time_.zone ? instant_of_reading(*time_.zone, point) : point;
}

std::optional<Instant> ColumnClock::intact_from(const Grid& grid, const Relation& relation,
                                                const std::optional<Instant>& horizon, Instant now) const {
  // A native job takes no lock of ebbkeep's, so it is given a lead over a refresh that is about to start.
  constexpr std::chrono::minutes lead{1};
  const std::optional<Instant> lost = lost_before(relation, horizon, time_.unit, now + lead);
  return lost ? std::optional(grid.ceil(latest(*lost, relation))) : std::nullopt;
}

std::string ColumnClock::literal(Instant point) const {
  if (time_.unit) return std::to_string(to_ticks(point, *time_.unit));
  // The column's own clock is UTC as far as literals go.
  TimeColumn in_utc = time_;
  in_utc.zone = "UTC";
  return cutoff_literal(session_, in_utc, point);
}

std::string ColumnClock::length(const Interval& interval) const {
  if (time_.unit) return fmt::format("{}::{}", literal(Instant{nominal(interval)}), time_.type);
  return "interval " + session_.db.literal(to_string(interval));
}

std::string ColumnClock::within(std::string_view column, Span span) const {
  const std::string value = session_.db.quote(column);
  const std::string range = fmt::format("{0} >= {1} AND {0} < {2}", value, literal(span.from), literal(span.to));
  // Epoch 0 and MySQL's dates with a zero month or day mean "no time", yet can lie inside the range.
  const bool undated = time_.unit ? span.from <= Instant{} : time_.zoneless();
  return undated ? range + " AND " + dated_sql(session_.db.dialect(), time_, value) : range;
}

std::string ColumnClock::point(const std::string& value) const {
  TimeColumn in_utc = time_;
  in_utc.zone.reset();
  return session_.db.micros(instant_sql(session_.db.dialect(), in_utc, value));
}

std::string ColumnClock::seek(const QualifiedName& relation, std::string_view column, Span span, std::int64_t skip,
                              bool backwards) const {
  const Connection& db = session_.db;
  return fmt::format("SELECT {0} FROM (SELECT {1} AS t FROM {2} WHERE {3} ORDER BY 1{4} LIMIT 1 OFFSET {5}) found",
                     point("t"), db.quote(column), db.quote(relation), within(column, span), backwards ? " DESC" : "",
                     skip);
}

std::string ColumnClock::bucket(const Grid& grid, Span span) const {
  const std::vector<BucketRun> runs = bucket_runs(grid, span);
  std::string start = fixed_bucket(runs.front().span.from, nominal(grid.width));
  if (runs.size() > 1 || runs.front().single) {
    start = "CASE";
    for (const BucketRun& run : runs) {
      start += fmt::format(" WHEN {} {} THEN {}", column(),
                           &run == &runs.back() ? "IS NOT NULL" : "< " + literal(run.span.to),
                           run.single ? literal(run.span.from) : fixed_bucket(run.span.from, nominal(grid.width)));
    }
    start += " END";
  }
  return time_.is_epoch() ? dialect_of(session_).cast_epoch(start, bucket_type(grid)) : start;
}

// No row is before the origin, so division, which truncates, rounds down.
std::string ColumnClock::fixed_bucket(Instant origin, Duration width) const {
  if (!time_.unit) return dialect_of(session_).fixed_bucket(*this, origin, width);
  const Spelling& sql = session_.sql();
  const std::string ticks = sql.as_integer(time_.kind == TimeKind::integer ? column() : "floor(" + column() + ")");
  const std::string step = literal(Instant{width});
  return fmt::format("{} * {} + {}", sql.quotient(fmt::format("({} - {})", ticks, literal(origin)), step), step,
                     literal(origin));
}

std::string ColumnClock::bucket_type(const Grid& grid) const {
  return dialect_of(session_).bucket_type(time_, grid.width);
}

}  // namespace ebbkeep
