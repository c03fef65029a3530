#include "drivers/diagnosis/doctor.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/model/pattern_matches.h"
#include "core/text/text.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"

namespace ebbkeep {
namespace {

std::int64_t count(const Findings& findings, Seriousness severity) {
  return std::ranges::count(findings, severity, &Finding::severity);
}

Json findings_json(const Findings& findings) {
  auto list = Json::array();
  for (const auto& [severity, check, object, problem] : findings) {
    list.push_back({{"severity", to_string(severity)},
                    {"check", check},
                    {"object", object},
                    {"fact", problem.fact},
                    {"remedy", problem.remedy}});
  }
  return {{"ok", count(findings, Seriousness::serious) == 0}, {"findings", std::move(list)}};
}

void print_findings(const Findings& findings, const Config& config) {
  if (findings.empty()) return print_line("Nothing is wrong.", Colour::green);
  std::vector<TableOutput> outputs;
  for (const Finding& finding : findings)
    outputs.push_back({finding.object, fmt::format("{} {}", to_string(finding.severity), finding.problem.fact)});
  for (const auto& [heading, members] : group_by_pattern(config, outputs)) {
    const auto& [severity, check, object, problem] = findings[members.front()];
    print_line(fmt::format("{:<8} {}: {}", to_string(severity), heading, problem.fact),
               severity == Seriousness::serious   ? Colour::red
               : severity == Seriousness::warning ? Colour::yellow
                                                  : Colour::none);
    if (!problem.remedy.empty()) print_line(fmt::format("{:<8} {}", "", problem.remedy));
    if (!problem.remedy.empty() && members.size() > 1)
      print_line(fmt::format("{:<8} That is for {}; --json has each table's.", "", object), Colour::dim);
  }
  print_line();
  print_line(fmt::format("{} serious, {}, {}", count(findings, Seriousness::serious),
                         counted(count(findings, Seriousness::warning), "warning"),
                         counted(count(findings, Seriousness::notice), "notice")),
             Colour::bold);
}

}  // namespace

Exit doctor_command(Invocation& invocation) {
  const Findings findings = diagnose(invocation.read());
  if (invocation.arguments.json) {
    print_json(findings_json(findings));
  } else {
    print_findings(findings, invocation.read().config);
  }
  return count(findings, Seriousness::serious) > 0 ? Exit::failure : Exit::success;
}

Command describe_doctor() {
  return {.name = "doctor",
          .summary = "Find what is wrong or about to be, with remedies",
          .examples = {{"ebbkeep --url postgresql:///app doctor", "Examine a database, with no configuration"}},
          .run = doctor_command};
}

}  // namespace ebbkeep
