#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/plan/plan.h"
#include "core/rollup/aggregate.h"

namespace ebbkeep {

/// What the catalog alone cannot tell about an aggregate.
struct AggregateFacts {
  std::optional<TimeColumn> time;   ///< Of the declared source, once the steps below this aggregate are taken.
  std::optional<Grid> source_grid;  ///< When that source is an aggregate with a declared definition.
  std::optional<Risk> waits;        ///< The risk of a step that the source needs first.
  bool on_hypertable = false;       ///< The source is by then a hypertable or a continuous aggregate.
  bool falls_with_source = false;   ///< Rebuilding its source drops it.
  bool takes_over = false;          ///< It is as declared, but its record of that is not stored yet.
  std::optional<std::string> not_continuous;  ///< Why TimescaleDB refuses the definition.
  std::vector<Problem> problems;
  std::optional<Interval> bucket;       ///< Of a continuous aggregate that ebbkeep did not make.
  std::optional<Instant> rebuilt_from;  ///< A rebuild cannot bring back earlier buckets.
  std::optional<std::int64_t> lost_rows;
  std::vector<std::string> dependents;  ///< Continuous aggregates on top of it.
};

/// A plan, with what its steps set.
struct AggregatePlan {
  Plan plan;
  Form form = Form::absent;  ///< Once the steps are taken.
  RefreshPolicy policy;
  std::optional<NativeWindow> window;  ///< For the native job to add (`job` is 0) or to change.
  std::optional<std::int64_t> removed_job;
};

/// Whether a definition over that time column can be a continuous aggregate, as far as can be told without asking.
bool can_be_continuous(const AggregateDefinition& definition, const Source& source, const TimeColumn& time);

/// Why a native job's window would erase buckets once the source's rows older than `retention` are gone.
std::optional<Problem> reaches_expired(std::string_view aggregate, const Source& source, const NativeWindow& window,
                                       const Interval& retention);

/// The record that the plan's step leaves.
AggregateRecord declared_record(const Aggregate& aggregate, const AggregatePlan& planned, const Config& config);

/// The steps from what was observed to what is declared. Pure.
AggregatePlan plan_aggregate(const Aggregate& aggregate, const Server& server, const AggregateFacts& facts,
                             const Config& config);

}  // namespace ebbkeep
