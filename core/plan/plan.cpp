#include "core/plan/plan.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/plan/planner.h"
#include "core/text/append.h"
#include "core/text/text.h"

namespace ebbkeep {

State Plan::state() const {
  if (!problems.empty() || error) return State::blocked;
  if (absent) return State::absent;
  const bool waiting = std::any_of(steps.begin(), steps.end(), [](const Step& each) { return !each.applied; });
  return waiting ? State::pending : State::ok;
}

const Step* Plan::step(StepKind kind) const {
  const auto found = std::find_if(steps.begin(), steps.end(), [&](const Step& each) { return each.kind == kind; });
  return found == steps.end() ? nullptr : &*found;
}

std::string_view to_string(Risk risk) {
  return std::array{"safe", "attended", "destructive"}.at(static_cast<std::size_t>(risk));
}

std::string_view to_string(StepKind kind) {
  constexpr std::array names{
      "stop_job",           "record",    "convert",          "chunk_interval",    "enable_compression",
      "compression_policy", "retention", "create_aggregate", "rebuild_aggregate", "refresh_policy"};
  return names.at(static_cast<std::size_t>(kind));
}

std::string_view to_string(Mechanism mechanism) {
  return std::array{"none", "engine", "chunks", "native"}.at(static_cast<std::size_t>(mechanism));
}

std::string_view to_string(State state) {
  return std::array{"ok", "absent", "blocked", "pending"}.at(static_cast<std::size_t>(state));
}

std::vector<Plan> one_per_name(std::vector<Plan> plans) {
  std::map<std::string, Plan*> aggregates;
  for (Plan& plan : plans) {
    if (plan.aggregate) aggregates[plan.name] = &plan;
  }
  const auto folded = [&](const Plan& plan) { return !plan.aggregate && aggregates.contains(plan.name); };
  for (const Plan& plan : plans) {
    if (!folded(plan)) continue;
    Plan& whole = *aggregates.at(plan.name);
    whole.mechanism = plan.mechanism;
    whole.superseded |= plan.superseded;
    if (plan.error) whole.error = plan.error;
    append(whole.steps, plan.steps);
    append(whole.problems, plan.problems);
    append(whole.notes, plan.notes);
    if (plan.absent && !whole.steps.empty()) whole.notes.emplace_back("its own retention is applied once it exists");
  }
  std::erase_if(plans, folded);
  return plans;
}

std::string command_for(const Plan& plan, const Step& step) {
  std::string command = "ebbkeep ensure";
  if (step.risk == Risk::destructive) command += " --fix";
  if (step.kind == StepKind::convert && step.risk != Risk::safe && step.bytes > in_place_limit) command += " --online";
  return command + " --table " + shell_word(plan.name) + plan.options;
}

}  // namespace ebbkeep
