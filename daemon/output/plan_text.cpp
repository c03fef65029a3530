#include "daemon/output/plan_text.h"

#include <fmt/core.h>

#include "core/model/pattern_matches.h"
#include "core/text/text.h"

namespace ebbkeep {
namespace {

/// All that a plan prints, apart from its name and its figures.
std::string without_figures(const Plan& plan) {
  std::vector<std::string> lines = plan.notes;
  lines.push_back(fmt::format("{} {} {}", plan.form, to_string(plan.mechanism), plan.error.value_or("")));
  for (const Problem& problem : plan.problems) lines.push_back(to_string(problem));
  for (const Step& step : plan.steps) {
    lines.push_back(fmt::format("{} {} {}", step.summary, to_string(step.risk), step.applied));
    for (const Consequence& consequence : step.consequences) lines.push_back(consequence.what);
  }
  return join(lines, "\n");
}

void add(std::optional<std::int64_t>& sum, const std::optional<std::int64_t>& more) {
  sum = sum && more ? std::optional(*sum + *more) : std::nullopt;
}

void add_figures(Step& sum, const Step& more) {
  add(sum.rows, more.rows);
  add(sum.bytes, more.bytes);
  sum.estimated |= more.estimated;
  for (std::size_t i = 0; i < sum.consequences.size(); ++i) add(sum.consequences[i].rows, more.consequences[i].rows);
}

}  // namespace

std::vector<Plan> merge_pattern_plans(const Config& config, const std::vector<Plan>& plans) {
  std::vector<TableOutput> outputs;
  outputs.reserve(plans.size());
  for (const Plan& plan : plans) outputs.push_back({plan.name, without_figures(plan)});
  std::vector<Plan> merged;
  for (const TableGroup& group : group_by_pattern(config, outputs)) {
    Plan& sum = merged.emplace_back(plans[group.members.front()]);
    sum.name = group.heading;
    for (std::size_t member = 1; member < group.members.size(); ++member) {
      for (std::size_t i = 0; i < sum.steps.size(); ++i)
        add_figures(sum.steps[i], plans[group.members[member]].steps[i]);
    }
  }
  return merged;
}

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
  if (conversion.kind != StepKind::convert) {
    return {fmt::format("it holds {}, and this server copies rows to partition them while writers wait",
                        format_bytes(*conversion.bytes)),
            "at a quiet time, run: ebbkeep ensure --in-place --table " + table};
  }
  return {fmt::format("it holds {0}, too much to convert unasked, and needs {0} of free disk and as much again for WAL",
                      format_bytes(*conversion.bytes)),
          fmt::format(
              "choose ebbkeep ensure --in-place --table {0} (locked throughout) or ebbkeep ensure --online --table {0}",
              table)};
}

}  // namespace ebbkeep
