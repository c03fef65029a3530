#include "drivers/db/time_sql.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text/text.h"
#include "core/time/format.h"

namespace ebbkeep {
namespace {

using namespace std::chrono_literals;

}  // namespace

Duration server_offset(Session& session, Instant instant) {
  const std::string at = session.db.time_literal(instant);
  const std::string sql =
      session.postgres()
          ? fmt::format("SELECT extract(timezone FROM {})", at)
          : fmt::format("SELECT TIMESTAMPDIFF(SECOND, {0}, CONVERT_TZ({0}, '+00:00', @@global.time_zone))", at);
  return std::chrono::seconds{session.db.value(sql).integer()};
}

Instant wall_cutoff(Session& session, const TimeColumn& time, Instant cutoff) {
  if (time.zone) return time.earliest_reading(cutoff);
  return cutoff + std::min({Duration{}, server_offset(session, cutoff), server_offset(session, cutoff + 2h)});
}

std::string cutoff_literal(Session& session, const TimeColumn& time, Instant cutoff) {
  if (time.is_epoch()) return std::to_string(to_ticks(cutoff, time.unit.value()));
  // Neither dialect reads a year before 1 written this way.
  cutoff = std::max<Instant>(cutoff, std::chrono::sys_days{1y / 1 / 2});
  const bool postgres = session.postgres();
  if (time.kind == TimeKind::instant) {
    if (postgres) return session.db.time_literal(cutoff);
    return "'" + format_wall_time(std::max(cutoff, Instant{1s})) + "'";  // The least TIMESTAMP.
  }
  const std::string wall = format_wall_time(time.earliest_reading(cutoff));
  if (time.kind == TimeKind::date)
    return fmt::format("'{}'{}", wall.substr(0, wall.find(' ')), postgres ? "::date" : "");
  return fmt::format("'{}'{}", wall, postgres ? "::timestamp" : "");
}

std::string dated_sql(Dialect dialect, const TimeColumn& time, std::string_view value) {
  if (time.is_epoch()) return fmt::format("{} <> 0", value);
  if (dialect == Dialect::postgres) return fmt::format("{} IS NOT NULL", value);
  if (time.kind == TimeKind::instant) return fmt::format("{} >= '1970-01-01 00:00:01'", value);
  return fmt::format("({0} >= '0001-01-01' AND MONTH({0}) > 0 AND DAYOFMONTH({0}) > 0)", value);
}

std::string instant_sql(Dialect dialect, const TimeColumn& time, std::string_view value) {
  const bool postgres = dialect == Dialect::postgres;
  if (time.is_epoch()) {
    const std::int64_t rate = ticks_per_second(time.unit.value());
    if (postgres && time.kind == TimeKind::integer && rate <= 1000) {
      return fmt::format("to_timestamp(({})::float8 / {})", value, rate);
    }
    const std::string micros =
        rate > 1'000'000 ? fmt::format("({}) * 0.001", value) : fmt::format("({}) * {}.0", value, 1'000'000 / rate);
    return postgres ? fmt::format("('epoch'::timestamptz + floor({})::float8 * interval '1 microsecond')", micros)
                    : fmt::format("(CAST('1970-01-01' AS DATETIME(6)) + INTERVAL FLOOR({}) MICROSECOND)", micros);
  }
  if (time.kind == TimeKind::instant) return std::string(value);
  const std::string zone = time.zone.value_or("UTC");
  if (postgres) return fmt::format("(({})::timestamp AT TIME ZONE {})", value, quote_text(dialect, zone));
  const std::string wall = fmt::format("CAST({} AS DATETIME(6))", value);
  return zone == "UTC" ? wall : fmt::format("CONVERT_TZ({}, {}, '+00:00')", wall, quote_text(dialect, zone));
}

}  // namespace ebbkeep
