#include <algorithm>

#include "core/text/text.h"
#include "core/time/format.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/plan_text.h"
#include "daemon/output/terminal.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/ensure/ensure.h"

namespace ebbkeep {
namespace {

Instant time_argument(const std::string& flag, const std::string& text) {
  if (const std::optional<Instant> time = parse_time(text)) return *time;
  throw UsageError(flag + " " + text +
                   " is not a time; write 2026-03-01, \"2026-03-01 12:00\" or 2026-03-01T12:00:00+02:00");
}

std::optional<Span> span_argument(const Arguments& arguments) {
  if (!arguments.from || !arguments.to) return std::nullopt;
  const Span span{time_argument("--from", *arguments.from), time_argument("--to", *arguments.to)};
  if (span.empty()) throw UsageError("--from must be earlier than --to");
  return span;
}

/// What blocks an aggregate's plan fails its refresh too, and a step that waits is mentioned.
void add_plan(ManualRefresh& result, const EnsureReport& ensured) {
  const auto plan =
      std::ranges::find_if(ensured.plans, [&](const Plan& each) { return each.aggregate && each.name == result.name; });
  if (plan == ensured.plans.end()) return;
  std::optional<std::string>& error = result.report.error;
  if (!error && !plan->problems.empty()) error = to_string(plan->problems.front());
  if (!error) error = plan->error;
  for (const Step& step : plan->steps) {
    if (step.applied) continue;
    const std::string waiting = "waiting: " + describe_waiting(*plan, step);
    if (step.kind == StepKind::create_aggregate && !error) {
      error = waiting;
    } else {
      result.notes.push_back(waiting);
    }
  }
}

std::string summary(const ManualRefresh& result) {
  if (!result.report.error && result.form == "view") return "always current";
  if (!result.report.error && result.form == "absent") return "nothing to refresh";
  return to_string(result.report);
}

void print_text(const std::vector<ManualRefresh>& results) {
  if (results.empty()) return print_line("No aggregates are declared.");
  std::vector<TableLine> lines;
  for (const ManualRefresh& result : results) {
    lines.push_back({{result.name, result.form, summary(result)}, result.report.error ? Colour::red : Colour::none});
    for (const std::string& note : result.notes) lines.push_back({{"  # " + note}, Colour::dim});
  }
  print_table(lines, "lll");
}

void print_document(const std::vector<ManualRefresh>& results, bool ok) {
  Json aggregates = Json::array();
  for (const ManualRefresh& result : results) {
    const RefreshReport& report = result.report;
    aggregates.push_back({{"name", result.name},
                          {"form", result.form},
                          {"from", report.span ? Json(format_instant(report.span->from)) : Json()},
                          {"to", report.span ? Json(format_instant(report.span->to)) : Json()},
                          {"steps", report.steps},
                          {"rows", or_null(report.rows)},
                          {"error", or_null(report.error)},
                          {"notes", result.notes}});
  }
  print_json({{"ok", ok}, {"aggregates", aggregates}});
}

}  // namespace

Exit refresh_command(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments;
  if (arguments.view && invocation.loaded.config.aggregate(*arguments.view) == nullptr) {
    throw UsageError(*arguments.view + " is not a declared aggregate; see ebbkeep check --print");
  }
  const std::optional<Span> span = span_argument(arguments);
  Session& session = invocation.write();
  const EnsureReport ensured = ensure(session, Authority{Risk::safe, Conversion::never}, Counting::cheap);
  std::vector<ManualRefresh> results;
  {
    ProgressBar progress;
    results = refresh_now(session, ensured.server, arguments.view, span, progress.callback());
  }
  for (ManualRefresh& result : results) add_plan(result, ensured);

  const bool ok =
      std::ranges::none_of(results, [](const ManualRefresh& each) { return each.report.error.has_value(); });
  arguments.json ? print_document(results, ok) : print_text(results);
  return ok ? Exit::success : Exit::failure;
}

}  // namespace ebbkeep
