#include "drivers/ensure/ensure.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text/text.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/plan_text.h"
#include "daemon/output/terminal.h"
#include "drivers/catalog/inspect.h"
#include "drivers/online/online.h"
#include "drivers/retention/clock.h"

namespace ebbkeep {
namespace {

struct Totals {
  std::int64_t applied = 0;
  std::int64_t pending = 0;
  std::int64_t destructive = 0;
  std::int64_t blocked = 0;
  std::int64_t conversions = 0;
  std::int64_t rows_to_convert = 0;
  std::int64_t bytes_to_convert = 0;
  std::int64_t rows_to_expire = 0;
  bool online_conversion = false;
};

Totals add_up(const EnsureReport& report) {
  Totals totals;
  for (const Plan& plan : report.plans) {
    if (plan.state() == State::blocked) ++totals.blocked;
    for (const Step& step : plan.steps) {
      ++(step.applied ? totals.applied : totals.pending);
      if (step.applied) continue;
      if (step.risk == Risk::destructive) ++totals.destructive;
      if (step.kind == StepKind::retention) totals.rows_to_expire += step.rows.value_or(0);
      if (step.phase() != Phase::conversion) continue;
      ++totals.conversions;
      totals.rows_to_convert += step.rows.value_or(0);
      totals.bytes_to_convert += step.bytes.value_or(0);
      totals.online_conversion |= step.wants_online();
    }
  }
  return totals;
}

Authority authority_of(const Arguments& arguments) {
  return {.risk = arguments.fix ? Risk::destructive : Risk::attended,
          .conversion = arguments.online     ? Conversion::online
                        : arguments.in_place ? Conversion::in_place
                                             : Conversion::small,
          .overrules = true};
}

/// A large table is a question in a dry run, and something left undone in a real one.
void flag_large_tables(EnsureReport& report, const Authority& authority, bool dry_run) {
  for (Plan& plan : report.plans) {
    const auto step = std::ranges::find_if(plan.steps, &Step::copies_rows);
    if (step == plan.steps.end() || step->applied || authority.allows(plan, *step)) continue;
    dry_run ? plan.notes.push_back(to_string(too_large(plan, *step))) : plan.problems.push_back(too_large(plan, *step));
  }
}

std::optional<std::string> next_command(const Arguments& arguments, const Totals& totals) {
  if (totals.pending == 0 || (!arguments.dry_run && totals.destructive == 0)) return std::nullopt;
  std::string command = "ebbkeep ensure";
  if (arguments.source.file) command += " -c " + shell_word(arguments.source.file->string());
  if (totals.destructive > 0) command += " --fix";
  if (totals.conversions > 0 && arguments.in_place) command += " --in-place";
  if (totals.conversions > 0 && !arguments.in_place && (arguments.online || totals.online_conversion))
    command += " --online";
  return arguments.table ? command + " --table " + shell_word(*arguments.table) : command;
}

/// A longer summary is not aligned with the others.
constexpr std::size_t widest_aligned_summary = 48;

/// Column widths, shared by the whole report.
struct Widths {
  std::size_t name = 0;
  std::size_t summary = 0;  ///< Of the steps that have stakes to show after it.
};

void print_step(const Step& step, const Widths& widths, bool dry_run) {
  const bool destructive = step.risk == Risk::destructive;
  const bool changes = std::holds_alternative<Replacement>(step.payload);
  const char mark = destructive ? '!' : step.job == JobChange::remove ? '-' : changes ? '~' : '+';
  const std::string_view fate = dry_run ? "" : step.applied ? "done     " : "waiting  ";
  const std::string at_stake = stakes(step);
  const Colour urgency = destructive ? Colour::red : Colour::yellow;
  const Colour colour = step.applied || step.risk == Risk::safe ? Colour::green : urgency;
  const std::string lead = fmt::format("  {} {}{:<11}  ", mark, fate, to_string(step.risk));
  const std::string indent(lead.size(), ' ');
  if (at_stake.empty() || step.summary.size() > widest_aligned_summary) {
    print_line(lead + step.summary, colour);
    if (!at_stake.empty()) print_line(indent + at_stake, colour);
  } else {
    print_line(fmt::format("{}{:<{}}  {}", lead, step.summary, widths.summary, at_stake), colour);
  }
  for (const Consequence& consequence : step.consequences) print_line(indent + to_string(consequence), colour);
}

void print_plan(const Plan& plan, const Widths& widths, bool dry_run) {
  const State state = plan.state();
  std::string heading = fmt::format("{:<{}}  {:<7}", plan.name, widths.name, to_string(state));
  if (plan.form != "absent") heading += "  " + plan.form;
  if (plan.mechanism != Mechanism::none) heading += fmt::format(", retention: {}", to_string(plan.mechanism));
  const Colour calm = state == State::absent ? Colour::dim : Colour::bold;
  print_line(heading.substr(0, heading.find_last_not_of(' ') + 1), state == State::blocked ? Colour::red : calm);
  for (const Step& step : plan.steps) print_step(step, widths, dry_run);
  for (const Problem& problem : plan.problems) {
    print_line("  x " + problem.fact, Colour::red);
    if (!problem.remedy.empty()) print_line("    " + problem.remedy);
  }
  if (plan.error) print_line("  x failed: " + *plan.error, Colour::red);
  for (const std::string& note : plan.notes) {
    // A note of several lines is a script to paste.
    note.find('\n') == std::string::npos || plan.form != "schema" ? print_line("  # " + note, Colour::dim)
                                                                  : print_raw(note + "\n");
  }
}

void print_text(const EnsureReport& report, const Config& config, const Arguments& arguments, const Totals& totals) {
  const std::vector<Plan> plans = merge_pattern_plans(config, report.plans);
  Widths widths;
  for (const Plan& plan : plans) {
    widths.name = std::max(widths.name, plan.name.size());
    for (const Step& step : plan.steps) {
      const bool aligned = (step.rows || step.bytes) && step.summary.size() <= widest_aligned_summary;
      if (aligned) widths.summary = std::max(widths.summary, step.summary.size());
    }
  }
  for (const Plan& plan : plans) print_plan(plan, widths, arguments.dry_run);
  if (!report.plans.empty()) print_line();
  for (const std::string& note : report.notes) print_line("Note: " + note + ".", Colour::dim);

  std::vector<std::string> parts;
  if (totals.applied > 0) parts.push_back(counted(totals.applied, "step") + " applied");
  if (totals.pending > 0)
    parts.push_back(counted(totals.pending, "step") + (arguments.dry_run ? " to apply" : " waiting"));
  if (totals.conversions > 0) {
    parts.push_back(fmt::format("{} to convert ({}, {})", counted(totals.conversions, "table"),
                                counted(totals.rows_to_convert, "row"), format_bytes(totals.bytes_to_convert)));
  }
  if (totals.rows_to_expire > 0) parts.push_back(counted(totals.rows_to_expire, "row") + " would expire");
  if (totals.blocked > 0) parts.push_back(format_count(totals.blocked) + " blocked");
  print_line(parts.empty() ? "No changes: the database matches the configuration."
                           : (arguments.dry_run ? "Plan: " : "Result: ") + join(parts) + ".",
             Colour::bold);
  if (const std::optional<std::string> command = next_command(arguments, totals)) print_line("Next: " + *command);
}

void print_sql(const EnsureReport& report, const Authority& authority) {
  const auto comment = [](const std::string& text) { print_line("-- " + text); };
  if (report.server.format == 0) comment("ensure first creates ebbkeep's own tables, which these statements use.");
  const bool retention_last = has_aggregate_steps(report);
  const auto turn = [&](const Plan& plan, const Step& step) {
    return plan.aggregate ? 1 : retention_last && step.kind == StepKind::retention ? 2 : 0;
  };
  for (int now = 0; now < 3; ++now) {
    for (const Plan& plan : report.plans) {
      if (now == 0) {
        for (const Problem& problem : plan.problems) comment(plan.name + " is blocked: " + to_string(problem));
      }
      for (const Step& step : plan.steps) {
        if (turn(plan, step) != now) continue;
        const bool online =
            step.kind == StepKind::convert && step.copies_rows() && authority.conversion == Conversion::online;
        if (!authority.allows(plan, step)) {
          comment(plan.name + ": not run: " + describe_waiting(plan, step));
        } else if (online) {
          comment(plan.name + ": " + step.summary +
                  ", by copying it online; those statements depend on the writes meanwhile");
        } else {
          comment(plan.name + ": " + step.summary);
          for (const std::string& sql : step.sql) print_raw(sql + ";\n");
        }
      }
    }
  }
}

void print_document(const EnsureReport& report, const Arguments& arguments, const Totals& totals) {
  Json tables = Json::array();
  Json aggregates = Json::array();
  for (const Plan& plan : report.plans) (plan.aggregate ? aggregates : tables).push_back(plan);
  print_json({{"ok", totals.blocked == 0},
              {"dry_run", arguments.dry_run},
              {"tables", tables},
              {"aggregates", aggregates},
              {"notes", report.notes},
              {"totals",
               {{"applied_steps", totals.applied},
                {"pending_steps", totals.pending},
                {"blocked", totals.blocked},
                {"rows_to_convert", totals.rows_to_convert},
                {"bytes_to_convert", totals.bytes_to_convert},
                {"rows_to_expire", totals.rows_to_expire}}},
              {"next_command", or_null(next_command(arguments, totals))}});
}

EnsureReport make_report(Invocation& invocation, const Authority& authority) {
  const Arguments& arguments = invocation.arguments;
  if (!arguments.dry_run) {
    ProgressBar progress;
    Session& session = invocation.write();
    accept_clock(session, inspect_server(session));
    return ensure(session, authority, Counting::exact, arguments.table, progress.callback());
  }
  Session& session = invocation.read();
  Catalog catalog = inspect(session);
  if (arguments.online) allow_incoming_keys(catalog);
  EnsureReport report = plan_database(session, catalog, Counting::exact, arguments.table);
  if (arguments.online) check_online(session, catalog, report);
  if (arguments.sql || arguments.json) preview_partitions(session, catalog, report);
  if (arguments.sql) withhold_conversions(session, catalog, authority, report);
  return report;
}

}  // namespace

Exit ensure_command(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments;
  invocation.require_declared_name();
  const Authority authority = authority_of(arguments);
  EnsureReport report = make_report(invocation, authority);
  flag_large_tables(report, authority, arguments.dry_run);

  if (!arguments.sql || arguments.json) report.plans = one_per_name(std::move(report.plans));
  const Totals totals = add_up(report);
  if (arguments.json) {
    print_document(report, arguments, totals);
  } else if (arguments.sql) {
    print_sql(report, authority);
  } else {
    print_text(report, invocation.loaded.config, arguments, totals);
  }
  if (totals.blocked > 0) return Exit::failure;
  return arguments.detailed_exitcode && totals.pending > 0 ? Exit::pending : Exit::success;
}

Command describe_ensure() {
  return {.name = "ensure",
          .summary = "Bring the database in line with the configuration",
          .flags = {{"--dry-run", &Arguments::dry_run, "Show the plan and change nothing"},
                    {.name = "--sql",
                     .target = &Arguments::sql,
                     .help = "With --dry-run, show the SQL that would run",
                     .needs = "--dry-run"},
                    {"--fix", &Arguments::fix, "Also apply steps that expire rows sooner than the policy in force"},
                    {.name = "--in-place",
                     .target = &Arguments::in_place,
                     .help = "Convert tables of any size, locking each throughout",
                     .group = "conversion"},
                    {.name = "--online",
                     .target = &Arguments::online,
                     .help = "Convert tables while the application keeps using them",
                     .group = "conversion"},
                    {"--detailed-exitcode", &Arguments::detailed_exitcode, "Exit 2 when changes are pending"},
                    table_option()},
          .examples = {{"ebbkeep ensure --dry-run", "See the plan"},
                       {"ebbkeep ensure --fix --table events", "Accept a shorter retention for one table"}},
          .run = ensure_command};
}

}  // namespace ebbkeep
