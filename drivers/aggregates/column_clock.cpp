#include "drivers/aggregates/column_clock.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text/text.h"
#include "core/time/format.h"
#include "drivers/db/time_sql.h"

namespace ebbkeep {

Instant ColumnClock::earliest(Instant instant) const {
  return zoneless() ? wall_cutoff(session_, time_, instant) : instant;
}

Instant ColumnClock::latest(Instant cutoff, const Relation& relation) const {
  if (!zoneless()) return cutoff;
  Duration offset = time_.zone ? zone_offset(*time_.zone, cutoff) : Duration{};
  // A native job reads the server's clock, whatever is declared.
  if (relation.hypertable && relation.hypertable->retention_job) {
    offset = std::max(offset, server_offset(session_, cutoff));
  }
  return cutoff + offset;
}

Instant ColumnClock::instant(Instant point) const {
  if (!zoneless() || !time_.zone) return point;
  return point - zone_offset(*time_.zone, point - zone_offset(*time_.zone, point));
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
  // The range alone keeps out every value that means "no time", except these.
  const bool undated = time_.unit ? span.from <= Instant{} : zoneless() && !session_.postgres();
  return undated ? range + " AND " + dated_sql(session_.db.dialect(), time_, value) : range;
}

std::string ColumnClock::seek(const QualifiedName& relation, std::string_view column, Span span, std::int64_t skip,
                       bool backwards) const {
  const Connection& db = session_.db;
  TimeColumn in_utc = time_;
  in_utc.zone.reset();
  return fmt::format("SELECT {0} FROM (SELECT {1} AS t FROM {2} WHERE {3} ORDER BY 1{4} LIMIT 1 OFFSET {5}) found",
                     db.micros(instant_sql(db.dialect(), in_utc, "t")), db.quote(column), db.quote(relation),
                     within(column, span), backwards ? " DESC" : "", skip);
}

std::string ColumnClock::bucket(const Grid& grid, Span span) const {
  const std::string start = grid.width.months != 0 ? month_start(grid, span) : fixed_start(grid, span);
  return session_.postgres() && time_.is_epoch() ? fmt::format("({})::{}", start, bucket_type(grid)) : start;
}

std::string ColumnClock::month_start(const Grid& grid, Span span) const {
  const std::string value = session_.db.quote(time_.name);
  std::string cases;
  Span month = grid.around(span.from);
  for (; month.to < span.to; month = grid.around(month.to)) {
    cases += fmt::format(" WHEN {} < {} THEN {}", value, literal(month.to), literal(month.from));
  }
  return fmt::format("CASE{} WHEN {} IS NOT NULL THEN {} END", cases, value, literal(month.from));
}

// No row is before the origin, so division, which truncates, rounds down.
std::string ColumnClock::fixed_start(const Grid& grid, Span span) const {
  const std::string value = session_.db.quote(time_.name);
  const std::string origin = literal(span.from);
  const Duration width = nominal(grid.width);
  const bool postgres = session_.postgres();
  if (time_.unit) {
    const std::string whole = time_.kind == TimeKind::integer ? value : "floor(" + value + ")";
    return fmt::format(fmt::runtime(postgres ? "({0}::bigint - {1}) / {2} * {2} + {1}"
                                             : "(CAST({0} AS SIGNED) - {1}) DIV {2} * {2} + {1}"),
                       whole, origin, literal(Instant{width}));
  }
  if (!postgres) {
    const bool whole_seconds = width % std::chrono::seconds{1} == Duration{};
    return fmt::format("TIMESTAMP '{0}' + INTERVAL TIMESTAMPDIFF({3}, TIMESTAMP '{0}', {1}) DIV {2} * {2} {3}",
                       format_wall_time(span.from), value,
                       whole_seconds ? width / std::chrono::seconds{1} : width.count(),
                       whole_seconds ? "SECOND" : "MICROSECOND");
  }
  if (time_.kind == TimeKind::date) {
    return fmt::format("{0} + ({1} - {0}) / {2} * {2}", origin, value, width / std::chrono::days{1});
  }
  return fmt::format("date_bin({}, {}, {})", length(grid.width), value, origin);
}

std::string ColumnClock::bucket_type(const Grid& grid) const {
  if (time_.is_epoch()) return session_.postgres() && time_.type == "integer" ? "integer" : "bigint";
  if (time_.kind == TimeKind::date) return "date";
  if (session_.postgres()) return zoneless() ? "timestamp" : "timestamptz";
  const char* const precision = grid.width.micros % 1'000'000 == 0 ? "" : "(6)";
  return fmt::format("{}{}", zoneless() ? "DATETIME" : "TIMESTAMP", precision);
}

}  // namespace ebbkeep
