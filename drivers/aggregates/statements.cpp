#include "drivers/aggregates/statements.h"

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/timescale/ddl.h"

namespace ebbkeep {
namespace {

/// Groups by position, because in a source that is an aggregate the name `bucket` means that source's column.
std::string grouped_query(const Session& session, const AggregateDefinition& definition, const std::string& bucket,
                          const std::string& from_where) {
  const Connection& db = session.db;
  std::vector<std::string> outputs{bucket + " AS " + db.quote("bucket")};
  std::vector<std::string> positions{"1"};
  for (const std::string& group : definition.group_by) {
    outputs.push_back(db.quote(group));
    positions.push_back(std::to_string(outputs.size()));
  }
  for (const AggregateColumn& column : definition.columns) {
    // The line break ends a trailing comment.
    const bool comment =
        column.expression.find("--") != std::string::npos || column.expression.find('#') != std::string::npos;
    outputs.push_back(fmt::format("({}{}) AS {}", column.expression, comment ? "\n" : "", db.quote(column.name)));
  }
  return fmt::format("SELECT {}\n  FROM {}\n  GROUP BY {}", join(outputs), from_where, join(positions));
}

/// InnoDB reads a range of its primary key in half the time that it takes to fetch the same rows through an index on
/// time. Gives such a range, when the rows wanted are numbered closely enough.
std::optional<std::string> key_range(const Session& session, const Relation& source, const TimeColumn& time,
                                     const std::string& wanted) {
  const Index* const key = source.primary_key();
  if (session.postgres() || key == nullptr || key->columns.size() != 1 || source.index_on(time.name) == nullptr) {
    return std::nullopt;
  }
  const Column* const number = source.column(key->columns.front());
  if (number == nullptr || number->time_kind != TimeKind::integer || number->name == time.name) return std::nullopt;
  const std::string id = session.db.quote(number->name);
  const std::vector<Row> ends = session.db.rows(
      fmt::format("SELECT MIN({0}), MAX({0}) FROM {1} WHERE {2} HAVING MAX({0}) * 1.0 - MIN({0}) < 2 * COUNT(*)", id,
                  session.db.quote(source.name), wanted));
  if (ends.empty()) return std::nullopt;
  return fmt::format("{} BETWEEN {} AND {}", id, ends[0][0].text(), ends[0][1].text());
}

std::vector<std::string> create_rollup_sql(const Session& session, const std::string& name,
                                           const AggregateDefinition& definition, const ColumnClock& clock,
                                           const QualifiedName& source) {
  const std::string query = empty_rollup_query(session, definition, clock, session.db.quote(source));
  if (!session.postgres()) {
    return {"DROP TABLE IF EXISTS " + name,
            fmt::format("CREATE TABLE {} ({}, `bucket` {} NULL, KEY (`bucket`)) ENGINE = InnoDB\n  {}", name,
                        hidden_key, clock.bucket_type({definition.bucket}), query)};
  }
  // Groups may be NULL, so there is no key; a table in a publication needs some identity for its DELETEs.
  return {fmt::format("CREATE TABLE {} AS\n  {}\n  WITH NO DATA", name, query),
          fmt::format("ALTER TABLE {} ALTER bucket SET NOT NULL, REPLICA IDENTITY FULL", name),
          fmt::format("CREATE INDEX ON {} (bucket)", name)};
}

}  // namespace

std::string rollup_query(const Session& session, const AggregateDefinition& definition, const ColumnClock& clock,
                         const Relation& source, Span span) {
  const std::string table = session.db.quote(source.name);
  const std::string inside = clock.within(clock.time().name, span);
  const std::optional<std::string> keys = key_range(session, source, clock.time(), inside);
  return grouped_query(session, definition, clock.bucket({definition.bucket}, span),
                       keys ? fmt::format("{} FORCE INDEX (PRIMARY) WHERE {} AND {}", table, *keys, inside)
                            : fmt::format("{} WHERE {}", table, inside));
}

std::string empty_rollup_query(const Session& session, const AggregateDefinition& definition, const ColumnClock& clock,
                               const std::string& from) {
  const Grid grid{definition.bucket};
  const Instant start = grid.ceil(std::chrono::sys_days{std::chrono::year{2000} / 1 / 1});
  return grouped_query(session, definition, clock.bucket(grid, {start, start}), from) + " LIMIT 0";
}

std::string continuous_query(const Session& session, const AggregateDefinition& definition, const ColumnClock& clock,
                             const QualifiedName& source) {
  const Connection& db = session.db;
  return grouped_query(session, definition,
                       fmt::format("time_bucket({}, {})", clock.length(definition.bucket), db.quote(clock.time().name)),
                       db.quote(source));
}

std::string result_columns(const Session& session, const AggregateDefinition& definition) {
  std::vector<std::string> names{"bucket"};
  names.insert(names.end(), definition.group_by.begin(), definition.group_by.end());
  for (const AggregateColumn& column : definition.columns) names.push_back(column.name);
  return quote_names(session.db.dialect(), names);
}

std::vector<std::string> create_sql(const Session& session, const Aggregate& aggregate, const AggregatePlan& planned,
                                    const ColumnClock& clock, const std::string& name) {
  const AggregateDefinition& definition = aggregate.declared.definition.value();
  const QualifiedName& source = aggregate.declared_source.relation.name;
  if (planned.form == Form::rollup) return create_rollup_sql(session, name, definition, clock, source);
  return {fmt::format(
      "CREATE MATERIALIZED VIEW {} WITH (timescaledb.continuous, timescaledb.materialized_only = true) AS\n  {}\n"
      "  WITH NO DATA",
      name, continuous_query(session, definition, clock, source))};
}

std::string drop_sql(const Session& session, const Aggregate& aggregate) {
  const Form form = aggregate.form();
  const char* const kind = form == Form::rollup ? "TABLE" : form == Form::view ? "VIEW" : "MATERIALIZED VIEW";
  return fmt::format("DROP {} IF EXISTS {}", kind, session.db.quote(aggregate.relation.name));
}

std::string job_sql(const Session& session, const Aggregate& aggregate, const AggregatePlan& planned,
                    const ColumnClock& clock) {
  const Connection& db = session.db;
  const NativeWindow& window = planned.window.value();
  const auto offset = [&](const std::optional<Interval>& length) { return length ? clock.length(*length) : "NULL"; };
  const std::string schedule = "interval " + db.literal(to_string(planned.policy.schedule));
  if (window.job == 0) {
    // A new job would run at once, and collide with the first fill.
    return fmt::format(
        "SELECT alter_job(add_continuous_aggregate_policy({0}, {1}, {2}, {3}), next_start => now() + {3})",
        db.literal(db.quote(aggregate.relation.name)), offset(window.start_offset), offset(window.end_offset),
        schedule);
  }
  return alter_job_sql(
      window.job,
      fmt::format(
          "schedule_interval => {}, config => config || jsonb_build_object('start_offset', {}, 'end_offset', {})",
          schedule, offset(window.start_offset), offset(window.end_offset)));
}

}  // namespace ebbkeep
