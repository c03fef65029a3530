#include "drivers/retention/epoch_unit.h"

#include <fmt/core.h>

#include "drivers/db/time_sql.h"
#include "drivers/retention/dialect.h"

namespace ebbkeep {
namespace {

constexpr std::int64_t year_2000 = 946'684'800;
constexpr std::int64_t year_2101 = 4'133'980'800;

using retention::most_sampled;
using retention::sampled_rows;
using retention::values_sql;

bool indexed(const Relation& relation, const TimeColumn& time) {
  return (relation.hypertable && relation.hypertable->time_column == time.name) ||
         relation.index_on(time.name) != nullptr;
}

/// Negative before the years 2000 to 2100, zero within them, and positive after.
int place_in_time(const Value& value, TimeUnit unit) {
  const double seconds = value.real() / static_cast<double>(ticks_per_second(unit));
  return seconds < static_cast<double>(year_2000) ? -1 : seconds < static_cast<double>(year_2101) ? 0 : 1;
}

}  // namespace

std::string median_query(const Session& session, const Relation& relation, const TimeColumn& time) {
  return fmt::format(
      "SELECT v FROM (SELECT v, row_number() OVER (ORDER BY v) AS n, count(*) OVER () AS total FROM {} s) r "
      "WHERE n * 2 >= total ORDER BY n LIMIT 1",
      retention::dialect_of(session).checks.sample_values(session, relation, time));
}

std::string unit_query(const Session& session, const Relation& relation, const TimeColumn& time) {
  if (!indexed(relation, time)) return median_query(session, relation, time);
  const std::string column = session.db.quote(time.name);
  const auto values = [&](std::string_view comparison, std::int64_t seconds, std::string_view order, int limit) {
    const std::string range =
        fmt::format("WHERE {} {} {} AND", column, comparison, seconds * ticks_per_second(time.unit.value()));
    return values_sql(session, relation, time, range, fmt::format("ORDER BY {} {}", column, order), limit);
  };
  // Each count is made only if the one before leaves doubt, so a table with few strays costs little.
  const auto outnumber = [&](std::string_view strays, std::string_view rest, std::int64_t seconds,
                             std::string_view order) {
    std::string verdict = values(strays, seconds, order, 1);
    for (const int limit : {most_sampled, sampled_rows}) {
      verdict = fmt::format("CASE WHEN (SELECT count(*) FROM {} s) >= (SELECT count(*) FROM {} s) THEN {} END",
                            values(strays, seconds, order, limit), values(rest, seconds, "DESC", limit), verdict);
    }
    return fmt::format("CASE WHEN {} IS NOT NULL THEN {} END", values(strays, seconds, order, 1), verdict);
  };
  return fmt::format("SELECT coalesce({}, {})", outnumber("<", ">=", year_2000, "DESC"),
                     outnumber(">=", "<", year_2101, "ASC"));
}

std::optional<Problem> implausible_unit(const TimeColumn& time, const Value& typical) {
  const int place = typical.null() ? 0 : place_in_time(typical, time.unit.value());
  if (place == 0) return std::nullopt;
  return Problem{fmt::format("with time_unit = \"{}\" most values of {}, such as {}, are {}", to_string(*time.unit),
                             time.name, typical.text(), place < 0 ? "before 2000" : "after 2100"),
                 "check that the column holds times since 1970, and correct or remove the rows that do not; for ids "
                 "that embed a time, declare time_format instead"};
}

std::string recent_row_query(const Session& session, const Relation& relation, const TimeColumn& time, Instant now) {
  constexpr std::chrono::days year{366};
  const bool whole = indexed(relation, time);
  const std::string rows = whole ? session.db.quote(relation.name)
                                 : retention::dialect_of(session).checks.sample_values(session, relation, time) + " s";
  const std::string value = whole ? session.db.quote(time.name) : "v";
  return fmt::format(
      "SELECT CASE WHEN (SELECT {1} FROM {0} WHERE {1} BETWEEN {2} AND {3} ORDER BY {1} LIMIT 1) IS NOT NULL THEN 1 "
      "WHEN EXISTS (SELECT 1 FROM {0} WHERE {4}) THEN 0 END",
      rows, value, cutoff_literal(session, time, now - year), cutoff_literal(session, time, now + year),
      dated_sql(session.db.dialect(), time, value));
}

void suggest_unit(Session& session, const Server& server, const Relation& relation, TimeColumn time,
                  const Value& typical, Questions& questions, const std::function<void(TimeUnit)>& found) {
  for (const TimeUnit unit : {TimeUnit::s, TimeUnit::ms, TimeUnit::us, TimeUnit::ns}) {
    if (typical.null() || place_in_time(typical, unit) != 0) continue;
    time.unit = unit;
    questions.ask(recent_row_query(session, relation, time, server.now), [=](const Answer& recent) {
      if (recent.value.flag()) found(unit);
    });
  }
}

}  // namespace ebbkeep
