#include "drivers/retention/epoch_unit.h"

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/catalog/storage.h"

namespace ebbkeep {
namespace {

constexpr std::int64_t year_2000 = 946'684'800;
constexpr std::int64_t year_2101 = 4'133'980'800;

constexpr int sampled_rows = 2000;
constexpr int sampled_bytes = 1 << 20;
/// With this many values out of range, the unit is in doubt however many others there are.
constexpr int most_counted = 1'000'000;

/// `rest` follows the table's name, and ends where a condition can begin.
std::string values_sql(const Session& session, const Relation& relation, const TimeColumn& time, std::string_view rest,
                       std::string_view order, int limit) {
  return fmt::format("(SELECT {0} AS v FROM {1} {2} {0} <> 0 {3} LIMIT {4})", session.db.quote(time.name),
                     session.db.quote(relation.name), rest, order, limit);
}

/// Pages from all over; where those are nearly empty, the first rows too.
std::string postgres_sample(const Session& session, const Relation& relation, const TimeColumn& time) {
  std::string first = values_sql(session, relation, time, "WHERE", "", sampled_rows);
  // Compressed rows cannot be sampled.
  if (relation.hypertable && relation.hypertable->layout) return first;
  const std::string pages = fmt::format("TABLESAMPLE SYSTEM (least(100, 100.0 * {} / greatest(({}), 1))) WHERE",
                                        sampled_bytes, size_query(session, relation));
  return fmt::format(
      "(WITH pages AS {} TABLE pages UNION ALL SELECT v FROM {} first WHERE (SELECT count(*) FROM pages) < 100)",
      values_sql(session, relation, time, pages, "", most_counted), first);
}

/// MySQL cannot sample. A large table is read at even steps of a numbered key, or else at both ends.
std::string mysql_sample(const Session& session, const Relation& relation, const TimeColumn& time) {
  constexpr int small_table = 10 * sampled_rows;
  constexpr int steps = 10;
  const Index* const key = relation.primary_key();
  const Column* const leading = key == nullptr ? nullptr : relation.column(key->columns.front());
  if (leading == nullptr || relation.estimated_rows <= small_table) {
    return values_sql(session, relation, time, "WHERE", "", 2 * small_table);
  }
  const std::string id = session.db.quote(leading->name);
  const std::string order = "ORDER BY " + id;
  std::vector<std::string> parts;
  for (int step = 0; step < steps; ++step) {
    const std::string from =
        leading->time_kind != TimeKind::integer
            ? "WHERE"
            : fmt::format("WHERE {0} >= (SELECT CAST(min({0}) * {2} + max({0}) * {3} AS DECIMAL(20)) FROM {1}) AND", id,
                          session.db.quote(relation.name), 1 - (step + 0.5) / steps, (step + 0.5) / steps);
    const bool backwards = leading->time_kind != TimeKind::integer && step % 2 == 1;
    parts.push_back(
        values_sql(session, relation, time, from, order + (backwards ? " DESC" : ""), sampled_rows / steps));
  }
  return "(" + join(parts, " UNION ALL ") + ")";
}

}  // namespace

std::string median_query(const Session& session, const Relation& relation, const TimeColumn& time) {
  return fmt::format(
      "SELECT v FROM (SELECT v, row_number() OVER (ORDER BY v) AS n, count(*) OVER () AS total FROM {} s) r "
      "WHERE n * 2 >= total ORDER BY n LIMIT 1",
      (session.postgres() ? postgres_sample : mysql_sample)(session, relation, time));
}

std::string unit_query(const Session& session, const Relation& relation, const TimeColumn& time) {
  const bool chunked = relation.hypertable && relation.hypertable->time_column == time.name;
  if (!chunked && relation.index_on(time.name) == nullptr) return median_query(session, relation, time);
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
    for (const int limit : {most_counted, sampled_rows}) {
      verdict = fmt::format("CASE WHEN (SELECT count(*) FROM {} s) >= (SELECT count(*) FROM {} s) THEN {} END",
                            values(strays, seconds, order, limit), values(rest, seconds, "DESC", limit), verdict);
    }
    return fmt::format("CASE WHEN {} IS NOT NULL THEN {} END", values(strays, seconds, order, 1), verdict);
  };
  return fmt::format("SELECT coalesce({}, {})", outnumber("<", ">=", year_2000, "DESC"),
                     outnumber(">=", "<", year_2101, "ASC"));
}

std::optional<Problem> implausible_unit(const TimeColumn& time, const Value& typical) {
  if (typical.null()) return std::nullopt;
  const auto seconds = [&](TimeUnit unit) { return typical.real() / static_cast<double>(ticks_per_second(unit)); };
  const auto early = [&](TimeUnit unit) { return seconds(unit) < static_cast<double>(year_2000); };
  const auto plausible = [&](TimeUnit unit) { return !early(unit) && seconds(unit) < static_cast<double>(year_2101); };
  const TimeUnit declared = time.unit.value();
  if (plausible(declared)) return std::nullopt;
  Problem problem{fmt::format("with time_unit = \"{}\" most values of {}, such as {}, are {}", to_string(declared),
                              time.name, typical.text(), early(declared) ? "before 2000" : "after 2100"),
                  "check that the column holds times since 1970, and correct or remove the rows that do not"};
  for (const TimeUnit unit : {TimeUnit::s, TimeUnit::ms, TimeUnit::us, TimeUnit::ns}) {
    if (plausible(unit)) problem.remedy = fmt::format("its values look like time_unit = \"{}\"", to_string(unit));
  }
  return problem;
}

}  // namespace ebbkeep
