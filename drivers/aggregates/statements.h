#pragma once

#include <string>
#include <vector>

#include "core/rollup/aggregate_planner.h"
#include "drivers/aggregates/column_clock.h"

// The SQL that defines aggregates.
namespace ebbkeep {

/// The definition's result for the buckets in `span`. May ask the server for the cheapest way to read them.
std::string rollup_query(const Session& session, const AggregateDefinition& definition, const ColumnClock& clock,
                         const Relation& source, Span span);

/// The same query over no rows: enough for the server to check it and to tell its column types. `from` is SQL for
/// the source.
std::string empty_rollup_query(const Session& session, const AggregateDefinition& definition, const ColumnClock& clock,
                               const std::string& from);

/// The query of a continuous aggregate.
std::string continuous_query(const Session& session, const AggregateDefinition& definition, const ColumnClock& clock,
                             const QualifiedName& source);

std::string drop_sql(const Session& session, const Aggregate& aggregate);

/// The statement that adds or changes the native job as planned.
std::string job_sql(const Session& session, const Server& server, const Aggregate& aggregate,
                    const AggregatePlan& planned, const ColumnClock& clock);

}  // namespace ebbkeep
