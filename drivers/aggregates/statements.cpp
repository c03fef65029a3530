#include "drivers/aggregates/statements.h"

#include <fmt/core.h>

#include "core/text.h"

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

std::vector<std::string> create_rollup_sql(const Session& session, const std::string& name,
                                           const AggregateDefinition& definition, const Axis& axis,
                                           const QualifiedName& source) {
  const std::string query = empty_rollup_query(session, definition, axis, session.db.quote(source));
  if (!session.postgres()) {
    return {"DROP TABLE IF EXISTS " + name,
            fmt::format("CREATE TABLE {} (`bucket` {} NULL, KEY (`bucket`)) ENGINE = InnoDB\n  {}", name,
                        axis.bucket_type({definition.bucket}), query)};
  }
  // Groups may be NULL, so there is no key; a table in a publication needs some identity for its DELETEs.
  return {fmt::format("CREATE TABLE {} AS\n  {}\n  WITH NO DATA", name, query),
          fmt::format("ALTER TABLE {} ALTER bucket SET NOT NULL, REPLICA IDENTITY FULL", name),
          fmt::format("CREATE INDEX ON {} (bucket)", name)};
}

}  // namespace

std::string rollup_query(const Session& session, const AggregateDefinition& definition, const Axis& axis,
                         const std::string& from, Span span) {
  const Grid grid{definition.bucket};
  std::string bucket = axis.bucket(grid, span);
  if (session.postgres() && axis.time().is_epoch()) bucket = fmt::format("({})::{}", bucket, axis.bucket_type(grid));
  return grouped_query(session, definition, bucket,
                       fmt::format("{} WHERE {}", from, axis.within(axis.time().name, span)));
}

std::string empty_rollup_query(const Session& session, const AggregateDefinition& definition, const Axis& axis,
                               const std::string& from) {
  const Instant start = Grid{definition.bucket}.ceil(std::chrono::sys_days{std::chrono::year{2000} / 1 / 1});
  return rollup_query(session, definition, axis, from, {start, start}) + " LIMIT 0";
}

std::string continuous_query(const Session& session, const AggregateDefinition& definition, const Axis& axis,
                             const QualifiedName& source) {
  const Connection& db = session.db;
  return grouped_query(session, definition,
                       fmt::format("time_bucket({}, {})", axis.length(definition.bucket), db.quote(axis.time().name)),
                       db.quote(source));
}

std::string result_columns(const Session& session, const AggregateDefinition& definition) {
  std::vector<std::string> names{"bucket"};
  names.insert(names.end(), definition.group_by.begin(), definition.group_by.end());
  for (const AggregateColumn& column : definition.columns) names.push_back(column.name);
  return quote_names(session.db.dialect(), names);
}

std::vector<std::string> create_sql(const Session& session, const Aggregate& aggregate, const AggregatePlan& planned,
                                    const Axis& axis, const std::string& name) {
  const AggregateDefinition& definition = aggregate.declared.definition.value();
  const QualifiedName& source = aggregate.declared_source.relation.name;
  if (planned.form == Form::rollup) return create_rollup_sql(session, name, definition, axis, source);
  return {fmt::format(
      "CREATE MATERIALIZED VIEW {} WITH (timescaledb.continuous, timescaledb.materialized_only = true) AS\n  {}\n"
      "  WITH NO DATA",
      name, continuous_query(session, definition, axis, source))};
}

std::string drop_sql(const Session& session, const Aggregate& aggregate) {
  const Form form = aggregate.form();
  const char* const kind = form == Form::rollup ? "TABLE" : form == Form::view ? "VIEW" : "MATERIALIZED VIEW";
  return fmt::format("DROP {} IF EXISTS {}", kind, session.db.quote(aggregate.relation.name));
}

std::string job_sql(const Session& session, const Aggregate& aggregate, const AggregatePlan& planned,
                    const Axis& axis) {
  const Connection& db = session.db;
  const NativeWindow& window = planned.window.value();
  const auto offset = [&](const std::optional<Interval>& length) { return length ? axis.length(*length) : "NULL"; };
  const std::string schedule = "interval " + db.literal(to_string(planned.policy.schedule));
  if (window.job == 0) {
    // A new job would run at once, and collide with the first fill.
    return fmt::format(
        "SELECT alter_job(add_continuous_aggregate_policy({0}, {1}, {2}, {3}), next_start => now() + {3})",
        db.literal(db.quote(aggregate.relation.name)), offset(window.start_offset), offset(window.end_offset),
        schedule);
  }
  return fmt::format(
      "SELECT alter_job(job_id, schedule_interval => {}, config => config || jsonb_build_object('start_offset', {}, "
      "'end_offset', {}))\n  FROM timescaledb_information.jobs WHERE job_id = {}",
      schedule, offset(window.start_offset), offset(window.end_offset), window.job);
}

}  // namespace ebbkeep
