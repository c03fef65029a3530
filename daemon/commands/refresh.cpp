#include <algorithm>

#include "core/text/text.h"
#include "core/time/format.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/plan_text.h"
#include "daemon/output/terminal.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/catalog/inspect.h"
#include "drivers/ensure/ensure.h"
#include "drivers/state/schema.h"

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
    aggregates.push_back(
        {{"name", result.name},
         {"form", result.form},
         {"from", report.span ? Json(format_instant(report.span->from)) : Json()},
         {"to", report.span ? Json(format_instant(report.span->to)) : Json()},
         {"steps", report.steps},
         {"rows", or_null(report.rows)},
         {"uncounted_before", report.uncounted_before ? Json(format_instant(*report.uncounted_before)) : Json()},
         {"error", or_null(report.error)},
         {"notes", result.notes}});
  }
  print_json({{"ok", ok}, {"aggregates", aggregates}});
}

/// `ensure` runs first only when an aggregate needs it, as it takes longer than most refreshes.
std::vector<ManualRefresh> refresh(Invocation& invocation, const RefreshRequest& request) {
  ProgressBar progress;
  const Server server = inspect_server(invocation.read());
  if (!server.read_only && server.format == current_format) {
    if (auto results = refresh_if_settled(invocation.read(), server, request, progress.callback()))
      return std::move(*results);
  }
  Session& session = invocation.write();
  const EnsureReport ensured = ensure(session, Authority{Risk::safe, Conversion::never}, Counting::cheap);
  std::vector<ManualRefresh> results = refresh_now(session, ensured.server, request, progress.callback());
  for (ManualRefresh& result : results) add_plan(result, ensured);
  return results;
}

}  // namespace

Exit refresh_command(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments;
  if (arguments.view && invocation.loaded.config.aggregate(*arguments.view) == nullptr) {
    throw UsageError(*arguments.view + " is not a declared aggregate; see ebbkeep check --print");
  }
  const RefreshRequest request{arguments.view, span_argument(arguments), arguments.all};
  const std::vector<ManualRefresh> results = refresh(invocation, request);
  const bool ok =
      std::ranges::none_of(results, [](const ManualRefresh& each) { return each.report.error.has_value(); });
  arguments.json ? print_document(results, ok) : print_text(results);
  return ok ? Exit::success : Exit::failure;
}

Command describe_refresh() {
  return {.name = "refresh",
          .summary = "Refresh aggregates now",
          .flags = {{"--view", &Arguments::view, "Only this aggregate, and those that it is built on", "VIEW"},
                    {"--all", &Arguments::all, "Recompute every bucket that is not final", "", "", "span"},
                    {"--from", &Arguments::from, "Start of the window to refresh", "TIME", "--to", "span"},
                    {"--to", &Arguments::to, "End of the window to refresh", "TIME", "--from"}},
          .examples = {{"ebbkeep refresh --all", "Count old rows that plain SQL has changed"},
                       {"ebbkeep refresh --view hourly --from 2026-03-01 --to 2026-03-08",
                        "Recompute one week of one aggregate"}},
          .run = refresh_command};
}

}  // namespace ebbkeep
