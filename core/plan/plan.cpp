#include "core/plan/plan.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/plan/planner.h"
#include "core/text/append.h"
#include "core/text/text.h"

namespace ebbkeep {
namespace {

struct StepTraits {
  StepKind kind;
  std::string_view name;
  Phase phase;
};

constexpr std::array step_traits{
    StepTraits{StepKind::stop_job, "stop_job", Phase::record},
    StepTraits{StepKind::record, "record", Phase::record},
    StepTraits{StepKind::repair_grants, "repair_grants", Phase::record},
    StepTraits{StepKind::convert, "convert", Phase::conversion},
    StepTraits{StepKind::partition, "partition", Phase::conversion},
    StepTraits{StepKind::create_partitions, "create_partitions", Phase::storage},
    StepTraits{StepKind::chunk_interval, "chunk_interval", Phase::storage},
    StepTraits{StepKind::enable_compression, "enable_compression", Phase::storage},
    StepTraits{StepKind::compression_policy, "compression_policy", Phase::storage},
    StepTraits{StepKind::retention, "retention", Phase::retention},
    StepTraits{StepKind::create_aggregate, "create_aggregate", Phase::aggregates},
    StepTraits{StepKind::rebuild_aggregate, "rebuild_aggregate", Phase::aggregates},
    StepTraits{StepKind::refresh_policy, "refresh_policy", Phase::aggregates},
};

const StepTraits& traits_of(StepKind kind) {
  return *std::ranges::find(step_traits, kind, &StepTraits::kind);
}

}  // namespace

Phase phase_of(StepKind kind) {
  return traits_of(kind).phase;
}

bool Step::copies_rows() const {
  const auto* conversion = std::get_if<TableConversion>(&payload);
  return conversion != nullptr && conversion->copies_rows;
}

bool Step::wants_online() const {
  const auto* conversion = std::get_if<TableConversion>(&payload);
  return kind == StepKind::convert && conversion != nullptr &&
         (conversion->begun_online || (conversion->copies_rows && bytes > in_place_limit));
}

bool Step::builds_continuous_aggregate() const {
  const auto* build = std::get_if<AggregateBuild>(&payload);
  return build != nullptr && build->continuous;
}

State Plan::state() const {
  if (!problems.empty() || error) return State::blocked;
  if (absent) return State::absent;
  const bool waiting = std::any_of(steps.begin(), steps.end(), [](const Step& each) { return !each.applied; });
  return waiting ? State::pending : State::ok;
}

const Step* Plan::step(StepKind kind) const {
  const auto found = std::ranges::find(steps, kind, &Step::kind);
  return found == steps.end() ? nullptr : &*found;
}

const Step* Plan::step(Phase phase) const {
  const auto found = std::ranges::find(steps, phase, &Step::phase);
  return found == steps.end() ? nullptr : &*found;
}

std::string_view to_string(StepKind kind) {
  return traits_of(kind).name;
}

std::string_view to_string(Risk risk) {
  switch (risk) {
    case Risk::safe:
      return "safe";
    case Risk::attended:
      return "attended";
    case Risk::destructive:
      break;
  }
  return "destructive";
}

std::string_view to_string(Mechanism mechanism) {
  switch (mechanism) {
    case Mechanism::none:
      return "none";
    case Mechanism::engine:
      return "engine";
    case Mechanism::chunks:
      return "chunks";
    case Mechanism::native:
      break;
  }
  return "native";
}

std::string_view to_string(State state) {
  switch (state) {
    case State::ok:
      return "ok";
    case State::absent:
      return "absent";
    case State::blocked:
      return "blocked";
    case State::pending:
      break;
  }
  return "pending";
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
  if (step.wants_online()) {
    command += " --online";
  } else if (step.copies_rows() && step.bytes > in_place_limit) {
    command += " --in-place";
  }
  return command + (plan.declared ? " --table " + shell_word(plan.name) : "") + plan.options;
}

}  // namespace ebbkeep
