#include "core/plan.h"

#include <algorithm>
#include <array>

#include "core/planner.h"
#include "core/text.h"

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
      "record",    "convert",          "chunk_interval",    "enable_compression", "compression_policy",
      "retention", "create_aggregate", "rebuild_aggregate", "refresh_policy"};
  return names.at(static_cast<std::size_t>(kind));
}

std::string_view to_string(Mechanism mechanism) {
  return std::array{"none", "engine", "chunks", "native"}.at(static_cast<std::size_t>(mechanism));
}

std::string_view to_string(State state) {
  return std::array{"ok", "absent", "blocked", "pending"}.at(static_cast<std::size_t>(state));
}

std::string command_for(const Plan& plan, const Step& step) {
  std::string command = "ebbkeep ensure";
  if (step.risk == Risk::destructive) command += " --fix";
  if (step.kind == StepKind::convert && step.risk != Risk::safe && step.bytes > in_place_limit) command += " --online";
  return command + " --table " + shell_word(plan.name);
}

}  // namespace ebbkeep
