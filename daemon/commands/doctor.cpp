#include "drivers/diagnosis/doctor.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text/text.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"

namespace ebbkeep {
namespace {

std::int64_t count(const Findings& findings, Gravity severity) {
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
  return {{"ok", count(findings, Gravity::serious) == 0}, {"findings", std::move(list)}};
}

void print_findings(const Findings& findings) {
  if (findings.empty()) return print_line("Nothing is wrong.", Colour::green);
  for (const auto& [severity, check, object, problem] : findings) {
    print_line(fmt::format("{:<8} {}: {}", to_string(severity), object, problem.fact),
               severity == Gravity::serious   ? Colour::red
               : severity == Gravity::warning ? Colour::yellow
                                              : Colour::none);
    if (!problem.remedy.empty()) print_line(fmt::format("{:<8} {}", "", problem.remedy));
  }
  print_line();
  print_line(fmt::format("{} serious, {}, {}", count(findings, Gravity::serious),
                         counted(count(findings, Gravity::warning), "warning"),
                         counted(count(findings, Gravity::notice), "notice")),
             Colour::bold);
}

}  // namespace

Exit doctor_command(Invocation& invocation) {
  const Findings findings = diagnose(invocation.read());
  if (invocation.arguments.json) {
    print_json(findings_json(findings));
  } else {
    print_findings(findings);
  }
  return count(findings, Gravity::serious) > 0 ? Exit::failure : Exit::success;
}

Command describe_doctor() {
  return {.name = "doctor",
          .summary = "Find what is wrong or about to be, with remedies",
          .examples = {{"ebbkeep --url postgresql:///app doctor", "Examine a database, with no configuration"}},
          .run = doctor_command};
}

}  // namespace ebbkeep
