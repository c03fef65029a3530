

#include <fmt/core.h>

#include "core/plan/authorship.h"
#include "core/rollup/aggregate_planner.h"
#include "drivers/aggregates/aggregate_state.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/aggregates/draft.h"
#include "drivers/aggregates/inventory.h"
#include "drivers/aggregates/statements.h"

#include "core/text/append.h"
#include "drivers/catalog/inspect.h"
#include "drivers/state/records.h"
#include "drivers/state/schema.h"

namespace ebbkeep {
namespace {

std::string record_sql(const Session& session, const Draft& draft, bool restart) {
  return declare_sql(session, draft.aggregate.relation.name,
                     declared_record(draft.aggregate, draft.planned, session.config), restart);
}

/// Stores a horizon that the survey had to infer: from rows that someone removed, or from the source's former name.
void keep_horizon(const Session& session, const Draft& draft, const Source& source, std::vector<std::string>& sql) {
  const std::optional<AggregateRecord>& record = draft.aggregate.record;
  if (source.horizon && (draft.unknown_loss || (record && record->source != source.relation.name))) {
    sql.push_back(advance_horizon_sql(session, source.relation.name, session.db.time_literal(*source.horizon)));
  }
}

std::vector<std::string> build_sql(Session& session, const Draft& draft) {
  const Connection& db = session.db;
  const Aggregate& aggregate = draft.aggregate;
  const QualifiedName& name = aggregate.relation.name;
  const Axis axis(session, draft.facts.time.value());
  std::vector<std::string> sql;
  const auto drop = [&] {
    for (const Aggregate* above : draft.dependents) sql.push_back(drop_sql(session, *above));
    if (aggregate.relation.exists()) sql.push_back(drop_sql(session, aggregate));
  };
  if (!session.postgres()) {
    // DDL commits at once here. Whatever can fail does so before the old one goes, and the table never exists
    // without its record.
    const std::string scratch = session.own("new_" + fingerprint(name.name));
    sql = create_sql(session, aggregate, draft.planned, axis, scratch);
    keep_horizon(session, draft, aggregate.declared_source, sql);
    drop();
    sql.insert(sql.end(),
               {record_sql(session, draft, true), fmt::format("RENAME TABLE {} TO {}", scratch, db.quote(name))});
    return sql;
  }
  keep_horizon(session, draft, aggregate.declared_source, sql);
  drop();
  if (draft.lacks_schema) {
    sql.push_back("CREATE SCHEMA IF NOT EXISTS " + db.quote(name.schema) +
                  (draft.heir ? " AUTHORIZATION " + db.quote(*draft.heir) : ""));
  }
  if (draft.heir) sql.push_back("SET LOCAL ROLE " + db.quote(*draft.heir));
  append(sql, create_sql(session, aggregate, draft.planned, axis, db.quote(name)));
  append(sql, draft.grants);
  if (draft.planned.window) sql.push_back(job_sql(session, aggregate, draft.planned, axis));
  if (draft.heir) sql.emplace_back("SET LOCAL role TO DEFAULT");
  sql.push_back(record_sql(session, draft, true));
  return sql;
}

std::vector<std::string> policy_sql(Session& session, const Draft& draft) {
  const Source& source = draft.aggregate.source;
  std::vector<std::string> sql;
  keep_horizon(session, draft, source, sql);
  if (draft.planned.removed_job) sql.push_back(fmt::format("SELECT delete_job({})", *draft.planned.removed_job));
  if (draft.planned.window) {
    sql.push_back(job_sql(session, draft.aggregate, draft.planned, Axis(session, source.time().value())));
  }
  sql.push_back(record_sql(session, draft, false));
  return sql;
}

std::vector<Draft> plan_with_sql(Session& session, const Server& server, Inventory& surveyed,
                                 const std::vector<Plan>& tables) {
  std::vector<Draft> drafts = draft_plans(session, server, surveyed, tables);
  for (Draft& draft : drafts) {
    for (Step& step : draft.planned.plan.steps)
      step.sql = &step == draft.build_step() ? build_sql(session, draft) : policy_sql(session, draft);
  }
  return drafts;
}

/// An aggregate that is not declared is left alone, but its native job must not meet a declared retention.
std::optional<Plan> endangered(const Aggregate& aggregate) {
  if (aggregate.is_declared || !aggregate.source.retention) return std::nullopt;
  Plan plan{.name = aggregate.declared.name, .aggregate = true, .form = std::string(aggregate.form_name())};
  for (const NativeWindow& window : aggregate.windows) {
    const auto problem = reaches_expired(plan.name, aggregate.source, window, *aggregate.source.retention);
    if (problem) plan.problems.push_back(*problem);
  }
  return plan.problems.empty() ? std::nullopt : std::optional(plan);
}

/// The step as it is due now; nothing if another process has taken it.
std::optional<Step> still_due(const Draft& draft, const Plan& plan, const Step& step) {
  const Plan& fresh = draft.planned.plan;
  const std::string& source = draft.aggregate.declared_source.name;
  if (!fresh.problems.empty()) throw std::runtime_error(to_string(fresh.problems.front()));
  if (draft.builds && (draft.on_new_source() || !draft.facts.time)) {
    throw std::runtime_error(fmt::format("it waits for its source {}", source));
  }
  if (fresh.steps.empty()) return std::nullopt;
  if (draft.builds && !draft.facts.on_hypertable &&
      step.summary.find("a continuous aggregate over") != std::string::npos) {
    throw std::runtime_error(fmt::format("it waits for its source {} to become a hypertable", source));
  }
  const Step& due = fresh.steps.front();
  if (due.risk > step.risk || (fresh.superseded && !plan.superseded)) {
    throw std::runtime_error("it has changed since the plan was made; run ensure again");
  }
  return due;
}

}  // namespace

std::vector<Plan> plan_aggregates(Session& session, const Catalog& catalog, const std::vector<Plan>& tables,
                                  const std::optional<std::string>& only) {
  Inventory surveyed = inventory(session, catalog.server, only ? std::optional(session.locate(*only)) : std::nullopt);

  std::vector<Plan> plans;
  for (const Draft& draft : plan_with_sql(session, catalog.server, surveyed, tables))
    plans.push_back(draft.planned.plan);
  for (const Aggregate& aggregate : surveyed.aggregates) {
    if (std::optional<Plan> plan = endangered(aggregate)) plans.push_back(std::move(*plan));
  }
  std::erase_if(plans, [&](const Plan& plan) { return only && plan.name != *only; });
  return plans;
}

void apply_aggregate_step(Session& session, const Plan& plan, const Step& step) {
  const Server server = inspect_server(session);
  const QualifiedName around = session.locate(plan.name);
  const QualifiedName name = inventory(session, server, around).declared(plan.name).relation.name;
  with_locks(session, {name}, true, [&] {
    Inventory surveyed = inventory(session, server, around);
    for (const Draft& draft : plan_with_sql(session, server, surveyed, {})) {
      if (draft.aggregate.declared.name != plan.name) continue;
      const std::optional<Step> due = still_due(draft, plan, step);
      if (!due) return;
      needing_grant(server, "CREATE, ALTER, DROP", [&] {
        for (const std::string& sql : due->sql) session.db.run(sql);
      });
    }
  });
}

}  // namespace ebbkeep
