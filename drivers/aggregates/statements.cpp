#include "drivers/aggregates/statements.h"

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/aggregates/dialect.h"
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

}  // namespace

std::string rollup_query(const Session& session, const AggregateDefinition& definition, const ColumnClock& clock,
                         const Relation& source, Span span) {
  const TimeColumn& time = clock.time();
  return grouped_query(session, definition, clock.bucket(grid_for(definition, time), span),
                       dialect_of(session).scan(session, source, time, clock.within(time.name, span)));
}

std::string empty_rollup_query(const Session& session, const AggregateDefinition& definition, const ColumnClock& clock,
                               const std::string& from) {
  const Grid grid = grid_for(definition, clock.time());
  const Instant start = grid.ceil(std::chrono::sys_days{std::chrono::year{2000} / 1 / 1});
  return grouped_query(session, definition, clock.bucket(grid, {start, start}), from) + " LIMIT 0";
}

std::string continuous_query(const Session& session, const AggregateDefinition& definition, const ColumnClock& clock,
                             const QualifiedName& source) {
  const Grid grid = grid_for(definition, clock.time());
  return grouped_query(session, definition,
                       fmt::format("time_bucket({}, {}{})", clock.length(grid.width), clock.column(),
                                   grid.zone ? ", " + session.db.literal(*grid.zone) + "::text" : ""),
                       session.db.quote(source));
}

std::string drop_sql(const Session& session, const Aggregate& aggregate) {
  const Form form = aggregate.form();
  const char* const kind = form == Form::rollup ? "TABLE" : form == Form::view ? "VIEW" : "MATERIALIZED VIEW";
  return fmt::format("DROP {} IF EXISTS {}", kind, session.db.quote(aggregate.relation.name));
}

std::string job_sql(const Session& session, const Server& server, const Aggregate& aggregate,
                    const AggregatePlan& planned, const ColumnClock& clock) {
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
      server, window.job,
      fmt::format(
          "schedule_interval => {}, config => config || jsonb_build_object('start_offset', {}, 'end_offset', {})",
          schedule, offset(window.start_offset), offset(window.end_offset)));
}

}  // namespace ebbkeep
