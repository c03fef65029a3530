#include "drivers/uninstall/uninstall.h"

#include <unistd.h>

#include <iostream>

#include <fmt/core.h>

#include "core/text/text.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"
#include "drivers/catalog/inspect.h"

// `forget` and `uninstall`.
namespace ebbkeep {
namespace {

Exit forget_command(Invocation& invocation) {
  const std::string& name = invocation.arguments.table.value();
  Forgotten result;
  if (inspect_server(invocation.read()).format > 0) {
    Session& session = invocation.write_records();
    result = forget(session, inspect_server(session), name);
  }
  if (!result.found) throw UsageError("ebbkeep has no record of " + name + "; see ebbkeep status");
  const bool ok = result.obstacles.empty();
  if (invocation.arguments.json) {
    print_json({{"ok", ok}, {"table", name}, {"obstacles", result.obstacles}, {"notes", result.notes}});
  } else {
    if (ok) print_line(name + ": forgotten; its rows and its history stay");
    for (const Problem& obstacle : result.obstacles)
      print_line(fmt::format("{}: {}", name, to_string(obstacle)), Colour::red);
    for (const std::string& note : result.notes) print_line(fmt::format("{}: {}", name, note), Colour::yellow);
  }
  return ok ? Exit::success : Exit::failure;
}

void confirm(const Server& server) {
  if (isatty(STDIN_FILENO) == 0) {
    throw UsageError("uninstall removes ebbkeep's records and history for good; confirm that with --yes");
  }
  print_diagnostic(
      fmt::format("Remove ebbkeep's records and history from the database {} for good? [y/N]", server.database));
  std::string answer;
  std::getline(std::cin, answer);
  if (answer != "y" && answer != "Y" && answer != "yes") throw std::runtime_error("nothing was removed");
}

void print_plan(const UninstallPlan& plan, bool dry_run, const Server& server) {
  if (plan.objects.empty()) return print_line("ebbkeep is not installed in the database " + server.database + ".");
  for (const Problem& obstacle : plan.obstacles) print_line("Cannot uninstall: " + to_string(obstacle), Colour::red);
  if (!plan.obstacles.empty()) return;
  print_line(fmt::format("{} {} from the database {}.", dry_run ? "Would remove" : "Removed",
                         counted(std::ssize(plan.objects), "object"), server.database),
             Colour::bold);
  if (dry_run) {
    for (const std::string& object : plan.objects) print_line("  " + object, Colour::dim);
  }
  for (const std::string& note : plan.notes) print_line("Note: " + note);
  print_line("Your tables, aggregates and native jobs stay. Only native jobs will purge and refresh them.");
  print_line("A daemon that is still running would install ebbkeep again: systemctl disable --now ebbkeep");
}

Exit uninstall_command(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments;
  Session& session = arguments.dry_run ? invocation.read() : invocation.primary();
  const Server server = inspect_server(session);
  UninstallPlan plan = plan_uninstall(session, server);
  if (!arguments.dry_run && plan.obstacles.empty() && !plan.objects.empty()) {
    if (!arguments.yes) confirm(server);
    plan = uninstall(session, server);
  }
  const bool ok = plan.obstacles.empty();
  if (arguments.json) {
    print_json({{"ok", ok},
                {"dry_run", arguments.dry_run},
                {"removed", ok && !arguments.dry_run && !plan.objects.empty()},
                {"objects", plan.objects},
                {"obstacles", plan.obstacles},
                {"notes", plan.notes},
                {"sql", plan.sql}});
  } else {
    print_plan(plan, arguments.dry_run, server);
  }
  return ok ? Exit::success : Exit::failure;
}

}  // namespace

Command describe_forget() {
  return {.name = "forget",
          .summary = "Remove the record of a table that is no longer declared",
          .flags = {{.name = "TABLE",
                     .target = &Arguments::table,
                     .help = "The table or aggregate, as it was declared",
                     .required = true}},
          .examples = {{"ebbkeep forget old_events", "Stop hearing that it is recorded but not declared"}},
          .run = forget_command};
}

Command describe_uninstall() {
  return {.name = "uninstall",
          .summary = "Remove ebbkeep's own objects from the database",
          .flags = {{"--dry-run", &Arguments::dry_run, "Show what would go and change nothing"},
                    {"--yes", &Arguments::yes, "Do not ask first"}},
          .examples = {{"ebbkeep uninstall --dry-run", "See what would go, and what is in the way"}},
          .run = uninstall_command};
}

}  // namespace ebbkeep
