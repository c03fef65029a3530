#include "drivers/retention/purge.h"
#include "drivers/queue/drain.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include <fmt/core.h>

#include "core/model/pattern_matches.h"
#include "core/plan/planner.h"
#include "core/text/append.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/plan_text.h"
#include "daemon/output/terminal.h"
#include "drivers/archive/archive_run.h"
#include "drivers/archive/staging.h"
#include "drivers/catalog/inspect.h"
#include "drivers/ensure/ensure.h"
#include "drivers/online/reclaimable.h"
#include "drivers/retention/preview.h"

namespace ebbkeep {
namespace {

/// One table's share of the command.
struct Task {
  const Table& table;
  Plan plan;
  PurgeCursor cursor;
  PurgeReport report;
  PurgePreview preview;
  std::int64_t seen = 0;  ///< The rows that other tables had lost when its purge last started.
};

std::vector<Task> make_tasks(const Catalog& catalog, const EnsureReport& ensured,
                             const std::optional<std::string>& only) {
  std::vector<Task> tasks;
  for (const Plan& plan : ensured.plans) {
    const Table* table = catalog.table(plan.name);
    if (!plan.aggregate && table != nullptr && (!only || plan.name == *only)) tasks.push_back({*table, plan});
  }
  return tasks;
}

/// The retention steps that only `ensure --fix` applies.
std::vector<std::string> waiting_steps(const Plan& plan) {
  std::vector<std::string> waiting;
  for (const Step& step : plan.steps) {
    if (step.kind == StepKind::retention && !step.applied && (step.risk == Risk::destructive || plan.superseded)) {
      waiting.push_back(describe_waiting(plan, step));
    }
  }
  return waiting;
}

/// What the plan holds against a first retention. Obstacles to conversion or compression leave that step standing.
std::optional<Problem> plan_problem(const Task& task) {
  const bool stuck =
      task.table.declared.expiry.retention && !task.table.in_force && task.plan.step(StepKind::retention) == nullptr;
  return stuck && !task.plan.problems.empty() ? std::optional(task.plan.problems.front()) : std::nullopt;
}

class Purge {
 public:
  Purge(Session& session, const Catalog& catalog, std::vector<Task>& tasks, bool all)
      : session_(session), catalog_(catalog), tasks_(tasks), all_(all) {}

  void go() {
    if (ProgressBar::shown()) estimate_total();
    std::vector<Task*> due;
    for (Task& task : tasks_) {
      task.report = {.blocked = plan_problem(task), .error = task.table.in_force ? std::nullopt : task.plan.error};
      if (!task.report.blocked && !task.report.error) due.push_back(&task);
    }
    // What one table loses can unpin another's rows.
    while (!due.empty()) {
      in_parallel(session_, due.size(), [&](Session& own, std::size_t i) { run(own, *due[i]); });
      due.clear();
      for (Task& task : tasks_) {
        if (task.report.skipped.pinned > 0 && by_others(task) > task.seen && may_go_on(task)) due.push_back(&task);
      }
    }
  }

 private:
  void estimate_total() {
    Catalog chosen{catalog_.server};
    for (const Task& task : tasks_) chosen.tables.push_back(task.table);
    const std::vector<Backlog> backlogs = measure_backlog(session_, chosen);
    for (std::size_t i = 0; i < backlogs.size(); ++i) {
      const TableDeclaration& declared = chosen.tables[i].declared;
      total_ += std::min(backlogs[i].rows.value_or(0), all_ ? INT64_MAX : declared.batch * declared.max_batches);
    }
  }

  [[nodiscard]] std::int64_t by_others(const Task& task) const { return done_ - task.report.deleted_rows; }

  [[nodiscard]] bool may_go_on(const Task& task) const {
    return !task.report.blocked && !task.report.hold && (all_ || task.report.batches < task.table.declared.max_batches);
  }

  void run(Session& session, Task& task) {
    PurgeOptions options{.background = false,
                         .whole_table = all_,
                         .earlier = &task.report,
                         .export_expired = archive::archive_expired,
                         .drain_expired = drain_expired,
                         .on_deleted = [&](std::int64_t rows) {
                           const std::int64_t done = done_ += rows;
                           bar_.update("purging", done, std::max(done, total_));
                         }};
    PurgeReport& report = task.report;
    task.seen = by_others(task);
    do {
      if (!all_) options.max_batches = task.table.declared.max_batches - report.batches;
      try {
        report.extend(purge(session, catalog_, task.table, task.cursor, options));
        if (report.hold && !needs_a_person(*report.hold)) wait(session, task);
      } catch (const DatabaseError&) {
        const std::int64_t rows = report.deleted_rows + task.cursor.unreported_rows;
        print_diagnostic(fmt::format("{}: interrupted after {}", task.plan.name, counted(rows, "row")));
        throw;
      }
    } while ((report.more || (report.unsettled && (all_ || report.skipped.pinned > 0))) && may_go_on(task));
  }

  void wait(Session& session, Task& task) {
    print_diagnostic(fmt::format("{}: paused: {}", task.plan.name, task.report.hold.value().detail));
    Throttle(session).wait(bar_.callback());
    print_diagnostic(task.plan.name + ": resumed");
    task.report.hold.reset();
  }

  Session& session_;
  const Catalog& catalog_;
  std::vector<Task>& tasks_;
  bool all_;
  ProgressBar bar_;
  std::atomic<std::int64_t> done_ = 0;
  std::int64_t total_ = 0;
};

Json pins_json(const std::set<Pin>& pins) {
  Json list = Json::array();
  for (const Pin& pin : pins) {
    list.push_back({{"table", pin.table},
                    {"constraint", pin.constraint},
                    {"remedy", pin.refusal.empty() ? remedy_for(pin) : pin.refusal}});
  }
  return list;
}

Json report_json(const PurgeReport& report) {
  Json others = Json::array();
  for (const auto& [table, deleted, updated] : report.other_tables) {
    others.push_back({{"table", table}, {"deleted_rows", deleted}, {"updated_rows", updated}});
  }
  return {{"cutoff", or_null(report.cutoff)},
          {"deleted_rows", report.deleted_rows},
          {"estimated", report.estimated},
          {"archive_to", or_null(report.archive)},
          {"dropped", report.dropped},
          {"undropped", or_null(report.undropped)},
          {"uncounted", report.uncounted},
          {"batches", report.batches},
          {"pinned_rows", report.skipped.pinned},
          {"pinned_by", pins_json(report.pins)},
          {"other_tables", others},
          {"held", report.hold ? Json(report.hold->detail) : Json()},
          {"locked_rows", report.skipped.locked},
          {"undated_rows", report.skipped.undated},
          {"more", report.more},
          {"duration_seconds", or_null(std::optional(report.took))},
          {"note", or_null(report.note)},
          {"blocked", or_null(report.blocked)},
          {"error", or_null(report.error)}};
}

Json preview_json(const PurgePreview& preview) {
  Json cascades = Json::array();
  for (const Cascade& each : preview.cascades) {
    cascades.push_back({{"table", each.table},
                        {"constraint", each.constraint},
                        {"action", each.action},
                        {"rows", or_null(each.rows)}});
  }
  return {{"cutoff", or_null(preview.cutoff)},
          {"expired_rows", preview.expired_rows},
          {"archive_to", or_null(preview.archive)},
          {"drops", preview.drops},
          {"pinned_rows", preview.pinned_rows},
          {"pinned_at_least", preview.pinned_at_least},
          {"pinned_by", pins_json(preview.pins)},
          {"undated_rows", preview.undated_rows},
          {"cascades", cascades},
          {"note", or_null(preview.note)},
          {"blocked", or_null(preview.blocked)},
          {"error", or_null(preview.error)}};
}

std::vector<std::string> preview_lines(const PurgePreview& preview) {
  if (preview.note || preview.blocked || preview.error) {
    return {to_string(PurgeReport{.note = preview.note, .blocked = preview.blocked, .error = preview.error})};
  }
  const std::string rows =
      (preview.pinned_at_least ? "at most " : "") + counted(preview.expired_rows - preview.pinned_rows, "row");
  const std::string before = format_instant(std::chrono::floor<std::chrono::seconds>(preview.cutoff.value()));
  std::vector<std::string> lines{preview.archive
                                     ? fmt::format("would move {} from before {} to {}", rows, before, *preview.archive)
                                     : fmt::format("would delete {} from before {}", rows, before)};
  if (!preview.drops.empty()) {
    lines.push_back(counted(std::ssize(preview.drops), preview.chunks ? "chunk" : "partition") +
                    " wholly expired, to be dropped unless a row there stays");
  }
  if (preview.pinned_rows > 0)
    lines.push_back((preview.pinned_at_least ? "at least " : "") + counted(preview.pinned_rows, "more row") +
                    " pinned by foreign keys, as the other tables stand" + name_pins(preview.pins));
  if (preview.undated_rows > 0) lines.push_back(counted(preview.undated_rows, "row") + " with no time kept");
  for (const Cascade& each : preview.cascades) {
    lines.push_back(
        fmt::format("{} {} of {} ({})",
                    each.action == "CASCADE" ? "cascades to"
                    : each.deletes()         ? "deletes"
                                             : "updates",
                    each.rows ? (preview.pinned_rows > 0 ? "up to " : "") + counted(*each.rows, "row") : "rows",
                    each.table, each.constraint.empty() ? each.action : each.constraint));
  }
  return lines;
}

bool failed(const Task& task) {
  return task.report.blocked || task.report.error || task.report.hold || task.preview.blocked || task.preview.error;
}

/// The tables of a pattern share a line where nothing but their counts tells them apart.
std::string peculiarities(const Task& task) {
  const PurgeReport& report = task.report;
  const PurgePreview& preview = task.preview;
  const bool plain = !failed(task) && waiting_steps(task.plan).empty() && report.skipped == Skipped{} &&
                     !report.undropped && !report.archive && report.other_tables.empty() && !preview.archive &&
                     preview.cascades.empty() && preview.pinned_rows == 0;
  const Instant cutoff = report.cutoff.value_or(preview.cutoff.value_or(Instant{}));
  return plain ? fmt::format("{} {} {}", report.note.value_or(preview.note.value_or("")), report.more,
                             format_instant(cutoff))
               : task.plan.name;
}

Task sum_of(const std::vector<Task>& tasks, const std::vector<std::size_t>& members) {
  Task sum = tasks[members.front()];
  for (std::size_t i = 1; i < members.size(); ++i) {
    const Task& task = tasks[members[i]];
    sum.report.extend(task.report);
    sum.preview.expired_rows += task.preview.expired_rows;
    sum.preview.undated_rows += task.preview.undated_rows;
    append(sum.preview.drops, task.preview.drops);
  }
  return sum;
}

void print_text(const std::vector<Task>& tasks, const Config& config, const Arguments& arguments) {
  std::vector<TableOutput> outputs;
  outputs.reserve(tasks.size());
  for (const Task& task : tasks) outputs.push_back({task.plan.name, peculiarities(task)});
  std::vector<TableLine> lines;
  for (auto& [name, members] : group_by_pattern(config, outputs)) {
    const Task task = sum_of(tasks, members);
    const Colour colour = failed(task)                            ? Colour::red
                          : task.report.note || task.preview.note ? Colour::dim
                                                                  : Colour::none;
    for (const std::string& line :
         arguments.dry_run ? preview_lines(task.preview) : std::vector{to_string(task.report)}) {
      lines.push_back({{std::exchange(name, ""), line}, colour});
    }
    for (const std::string& step : waiting_steps(task.plan))
      lines.push_back({{"", "waiting: " + step}, Colour::yellow});
  }
  print_table(lines, "ll");
  if (tasks.empty()) print_line("No table is declared.");
  if (std::ranges::any_of(tasks, [](const Task& task) { return task.report.more && !task.report.hold; })) {
    print_line("To go on until nothing is left: ebbkeep purge --all" +
               (arguments.table ? " --table " + shell_word(*arguments.table) : ""));
  }
}

void advise_reclaiming(Session& session, const Server& server, const std::vector<Task>& tasks) {
  constexpr std::int64_t worth_a_look = 10'000;
  Catalog purged{server};
  for (const Task& task : tasks) {
    if (task.report.deleted_rows >= worth_a_look && task.report.dropped == 0) purged.tables.push_back(task.table);
  }
  if (purged.tables.empty()) return;
  const std::vector<Reclaimable> estimates = estimate_reclaimable(session, purged);
  for (std::size_t i = 0; i < estimates.size(); ++i) {
    if (const auto advice = reclaim_advice(purged.tables[i].declared.name, estimates[i], session.config))
      print_line(purged.tables[i].declared.name + ": " + to_string(*advice));
  }
}

void print_document(const std::vector<Task>& tasks, const Server& server, bool dry_run) {
  Json tables = Json::array();
  for (const Task& task : tasks) {
    Json entry{{"table", task.plan.name}, {"mechanism", to_string(mechanism(task.table, server))}};
    entry.update(dry_run ? preview_json(task.preview) : report_json(task.report));
    entry["waiting"] = waiting_steps(task.plan);
    tables.push_back(entry);
  }
  print_json({{"dry_run", dry_run}, {"tables", tables}});
}

}  // namespace

Exit purge_command(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments;
  invocation.require_declared_table();
  Session& session = arguments.dry_run ? invocation.read() : invocation.write();
  const Authority authority{
      Risk::attended, Conversion::never, false, {StepKind::stop_job, StepKind::record, StepKind::retention}};
  EnsureReport ensured;
  if (!arguments.dry_run) ensured = ensure(session, authority, Counting::cheap, arguments.table);
  const Catalog catalog = inspect(session);
  if (arguments.dry_run) ensured = plan_database(session, catalog, Counting::cheap, arguments.table);

  std::vector<Task> tasks = make_tasks(catalog, ensured, arguments.table);
  std::vector<std::string> unpublished;
  if (arguments.dry_run) {
    retention::SchemaSurvey survey;
    in_parallel(session, tasks.size(), [&](Session& own, std::size_t i) {
      std::optional<Problem> problem = plan_problem(tasks[i]);
      if (!problem) problem = archive::store_problem(own, tasks[i].table);
      tasks[i].preview =
          problem ? PurgePreview{.blocked = problem} : preview_purge(own, catalog, tasks[i].table, survey);
    });
  } else {
    Purge(session, catalog, tasks, arguments.all).go();
    unpublished = archive::publish_stranded(session);
    for (const std::string& failure : unpublished) print_diagnostic(failure);
  }
  arguments.json ? print_document(tasks, catalog.server, arguments.dry_run)
                 : print_text(tasks, session.config, arguments);
  if (!arguments.json) advise_reclaiming(session, catalog.server, tasks);
  return std::ranges::any_of(tasks, failed) || !unpublished.empty() ? Exit::failure : Exit::success;
}

Command describe_purge() {
  return {.name = "purge",
          .summary = "Delete expired rows now",
          .flags = {{"--dry-run", &Arguments::dry_run, "Show what would go and change nothing"},
                    {"--all", &Arguments::all, "Go on until nothing deletable is left"},
                    table_option()},
          .examples = {{"ebbkeep purge --dry-run", "Count the expired rows"},
                       {"ebbkeep purge --all --table events", "Clear one table's whole backlog"}},
          .run = purge_command};
}

}  // namespace ebbkeep
