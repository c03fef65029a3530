#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/rollup/aggregate_planner.h"
#include "drivers/aggregates/inventory.h"

namespace ebbkeep {

/// A declared aggregate, the facts gathered about it, and the plan that follows from them.
struct PlanEntry {
  Aggregate& aggregate;
  const Server& server;
  PlanEntry* below = nullptr;  ///< Its declared source, when that is an aggregate.
  bool builds = false;         ///< Its declared definition is to be created, as far as the catalog tells.
  std::string from;            ///< SQL for its declared source as it will be.
  AggregateFacts facts;
  bool lacks_schema = false;
  std::optional<std::string> new_owner;  ///< The role that is to own it, if not ours.
  std::vector<std::string> grants;       ///< The GRANT statements to run on it.
  std::optional<Instant> first_row;
  Instant rebuildable_from;
  std::optional<Instant> unknown_loss;
  std::optional<std::string> history_error;
  std::vector<const Aggregate*> dependents;  ///< Continuous aggregates that must go before it can, topmost first.
  AggregatePlan planned;

  [[nodiscard]] bool on_new_source() const { return below != nullptr && below->builds; }
  [[nodiscard]] const Step* build_step() const {
    const Step* create = planned.plan.step(StepKind::create_aggregate);
    return create != nullptr ? create : planned.plan.step(StepKind::rebuild_aggregate);
  }
};

/// Asks the server what the planner needs, in two rounds of probes, and plans each declared aggregate, without SQL.
std::vector<PlanEntry> plan_entries(Session& session, const Server& server, Inventory& inventory,
                                    std::span<const Plan> tables);

}  // namespace ebbkeep
