#include <algorithm>

#include <fmt/core.h>

#include "core/rollup/aggregate_planner.h"
#include "drivers/aggregates/aggregate_state.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/aggregates/dialect.h"
#include "drivers/aggregates/inventory.h"
#include "drivers/aggregates/plan_entry.h"
#include "drivers/aggregates/statements.h"
#include "drivers/catalog/inspect.h"
#include "drivers/state/records.h"
#include "drivers/state/schema.h"

namespace ebbkeep {
namespace {

std::string record_sql(const Session& session, const PlanEntry& entry) {
  AggregateRecord record = declared_record(entry.aggregate, entry.planned, session.config);
  const bool builds = entry.build_step() != nullptr;
  if (builds) record.kept_until.reset();
  return declare_sql(session, entry.aggregate.relation.name, record, builds || entry.facts.takes_over);
}

/// Stores a horizon that planning had to infer: from rows that someone removed, or from the source's former name.
void keep_horizon(const Session& session, const PlanEntry& entry, const Source& source, std::vector<std::string>& sql) {
  const std::optional<AggregateRecord>& record = entry.aggregate.record;
  if (source.horizon && (entry.unknown_loss || (record && record->source != source.relation.name))) {
    sql.push_back(advance_horizon_sql(session, source.relation.name, session.db.time_literal(*source.horizon)));
  }
}

std::vector<std::string> build_sql(Session& session, const PlanEntry& entry) {
  const Aggregate& aggregate = entry.aggregate;
  std::vector<std::string> drops;
  keep_horizon(session, entry, aggregate.declared_source, drops);
  for (const Aggregate* above : entry.dependents) drops.push_back(drop_sql(session, *above));
  if (aggregate.relation.exists()) drops.push_back(drop_sql(session, aggregate));
  return dialect_of(session).build_sql(session, entry, drops, record_sql(session, entry));
}

std::vector<std::string> policy_sql(Session& session, const PlanEntry& entry) {
  const Source& source = entry.aggregate.source;
  std::vector<std::string> sql;
  keep_horizon(session, entry, source, sql);
  if (entry.planned.removed_job) sql.push_back(fmt::format("SELECT delete_job({})", *entry.planned.removed_job));
  if (entry.planned.window) {
    sql.push_back(
        job_sql(session, entry.server, entry.aggregate, entry.planned, ColumnClock(session, source.time().value())));
  }
  sql.push_back(record_sql(session, entry));
  return sql;
}

std::vector<PlanEntry> plan_with_sql(Session& session, const Server& server, Inventory& observed,
                                     std::span<const Plan> tables) {
  std::vector<PlanEntry> entries = plan_entries(session, server, observed, tables);
  for (PlanEntry& entry : entries) {
    for (Step& step : entry.planned.plan.steps)
      step.sql = &step == entry.build_step() ? build_sql(session, entry) : policy_sql(session, entry);
  }
  return entries;
}

/// An aggregate that is not declared is left alone, but its native job must not meet a declared retention.
std::optional<Plan> window_conflict(const Aggregate& aggregate) {
  if (aggregate.is_declared || !aggregate.source.retention) return std::nullopt;
  Plan plan{.name = aggregate.declared.name, .aggregate = true, .form = std::string(aggregate.form_name())};
  for (const NativeWindow& window : aggregate.windows) {
    const auto problem = reaches_expired(plan.name, aggregate.source, window, *aggregate.source.retention);
    if (problem) plan.problems.push_back(*problem);
  }
  return plan.problems.empty() ? std::nullopt : std::optional(plan);
}

/// The step as it is due now; nothing if another process has taken it.
std::optional<Step> still_due(const PlanEntry& entry, const Plan& plan, const Step& step) {
  const Plan& fresh = entry.planned.plan;
  const std::string& source = entry.aggregate.declared_source.name;
  if (!fresh.problems.empty()) throw std::runtime_error(to_string(fresh.problems.front()));
  if (entry.builds && (entry.on_new_source() || !entry.facts.time)) {
    throw std::runtime_error(fmt::format("it waits for its source {}", source));
  }
  if (fresh.steps.empty()) return std::nullopt;
  if (entry.builds && !entry.facts.on_hypertable && step.builds_continuous_aggregate()) {
    throw std::runtime_error(fmt::format("it waits for its source {} to become a hypertable", source));
  }
  const Step& due = fresh.steps.front();
  if (due.risk > step.risk || (fresh.superseded && !plan.superseded)) {
    throw std::runtime_error("it has changed since the plan was made; run ensure again");
  }
  return due;
}

}  // namespace

std::vector<Plan> plan_aggregates(Session& session, const Catalog& catalog, std::span<Plan> tables,
                                  const std::optional<std::string>& only) {
  Inventory observed = inventory(session, catalog.server, only ? std::optional(session.locate(*only)) : std::nullopt);

  std::vector<Plan> plans;
  for (const PlanEntry& entry : plan_with_sql(session, catalog.server, observed, tables))
    plans.push_back(entry.planned.plan);
  for (const Aggregate& aggregate : observed.aggregates) {
    if (std::optional<Plan> plan = window_conflict(aggregate)) plans.push_back(std::move(*plan));
    const auto own_retention = std::ranges::find(tables, aggregate.declared.name, &Plan::name);
    if (aggregate.is_declared && aggregate.form() == Form::foreign && own_retention != tables.end())
      own_retention->steps.clear();
  }
  std::erase_if(plans, [&](const Plan& plan) { return only && plan.name != *only; });
  return plans;
}

void apply_aggregate_step(Session& session, const Plan& plan, const Step& step) {
  const Server server = inspect_server(session);
  const QualifiedName around = session.locate(plan.name);
  const QualifiedName name = inventory(session, server, around).declared(plan.name).relation.name;
  with_locks(session, {name}, true, [&] {
    Inventory observed = inventory(session, server, around);
    for (const PlanEntry& entry : plan_with_sql(session, server, observed, {})) {
      if (entry.aggregate.declared.name != plan.name) continue;
      const std::optional<Step> due = still_due(entry, plan, step);
      if (!due) return;
      needing_grant(server, "CREATE, ALTER, DROP", [&] {
        for (const std::string& sql : due->sql) session.db.run(sql);
      });
    }
  });
}

}  // namespace ebbkeep
