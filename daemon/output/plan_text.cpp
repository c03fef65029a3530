#include "daemon/output/plan_text.h"

#include <fmt/core.h>

#include "core/text/text.h"

namespace ebbkeep {

std::string stakes(const Step& step) {
  std::vector<std::string> parts;
  if (step.rows) {
    parts.push_back(fmt::format("{}{}{}",
                                step.kind == StepKind::retention           ? "expires "
                                : step.kind == StepKind::rebuild_aggregate ? "loses "
                                                                           : "",
                                step.estimated ? "about " : "", counted(*step.rows, "row")));
  }
  if (step.bytes) parts.push_back(format_bytes(*step.bytes));
  return join(parts);
}

std::string to_string(const Consequence& consequence) {
  return consequence.rows ? consequence.what + ": " + counted(*consequence.rows, "row") : consequence.what;
}

std::string describe_waiting(const Plan& plan, const Step& step) {
  const std::string at_stake = stakes(step);
  return fmt::format("{} ({}{}{}); apply it with: {}", step.summary, to_string(step.risk), at_stake.empty() ? "" : ", ",
                     at_stake, command_for(plan, step));
}

Problem too_large(const Plan& plan, const Step& conversion) {
  if (!conversion.bytes) return {"a lock hides its size, so it was not converted", "try again when it is not locked"};
  const std::string table = shell_word(plan.name) + plan.options;
  return {fmt::format("it holds {0}, too much to convert unasked, and needs {0} of free disk and as much again for WAL",
                      format_bytes(*conversion.bytes)),
          fmt::format(
              "choose ebbkeep ensure --in-place --table {0} (locked throughout) or ebbkeep ensure --online --table {0}",
              table)};
}

}  // namespace ebbkeep
