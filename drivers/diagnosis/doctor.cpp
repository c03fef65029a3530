#include "drivers/diagnosis/doctor.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/adoption.h"
#include "core/planner.h"
#include "core/text.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/diagnosis/pramnos.h"
#include "drivers/diagnosis/sightings.h"
#include "drivers/ensure.h"
#include "drivers/inspect.h"
#include "drivers/ledger.h"
#include "drivers/queue/queue.h"
#include "drivers/retention/purge.h"
#include "drivers/schema.h"
#include "drivers/storage.h"

namespace ebbkeep {
namespace {

using enum Severity;

constexpr auto whole_database = "database";

/// A message of the form `fact; remedy`.
Problem split(const std::string& message) {
  const auto cut = std::min(message.find("; "), message.size());
  return {message.substr(0, cut), message.substr(std::min(cut + 2, message.size()))};
}

class Examination {
 public:
  explicit Examination(Session& session)
      : given_(session),
        config_(session.config),
        session_{session.db, config_, session.stop},
        catalog_(inspect(session)) {}

  Findings run() {
    // The plan is of the configuration as given, so it comes before the sightings add to that.
    attempt("plan", &Examination::plan);
    attempt("undeclared_table", &Examination::undeclared);
    attempt("jobs", &Examination::jobs_and_indexes);
    attempt("retention_behind", &Examination::backlog);
    attempt("compression", &Examination::storage);
    attempt("queue", &Examination::queues);
    attempt("aggregates", &Examination::undeclared_views);
    attempt("stale_view", &Examination::views);
    attempt("last_run", &Examination::last_runs);
    attempt("replica_lag", &Examination::replicas);
    attempt("old_snapshot", &Examination::snapshots);
    std::ranges::stable_sort(findings_, {}, &Finding::severity);
    return std::move(findings_);
  }

 private:
  void add(Severity severity, std::string check, std::string object, Problem problem) {
    findings_.push_back({severity, std::move(check), std::move(object), std::move(problem)});
  }

  void attempt(std::string_view topic, void (Examination::*check)()) {
    try {
      (this->*check)();
    } catch (const DatabaseError& error) {
      if (error.ends_session()) throw;
      const bool denied = error.fault() == Fault::privilege;
      add(denied ? serious : warning, denied ? "privilege" : "unchecked", whole_database,
          {fmt::format("the {} check failed: {}", topic, error.what()),
           denied ? "grant that to " + catalog_.server.user : "run ebbkeep doctor again"});
    }
  }

  void add_blocker(Severity severity, const std::string& object, const Problem& problem) {
    add(severity, problem.remedy.find("GRANT ") != std::string::npos ? "privilege" : "blocked", object, problem);
  }

  void plan() {
    const Server& server = catalog_.server;
    const bool homeless = server.format == 0 && !server.may_create_schema;
    if (homeless) add_blocker(serious, whole_database, schema_denial(server));
    for (const Plan& plan : plan_database(given_, catalog_, Counting::cheap).plans) {
      if (plan.absent)
        add(notice, "absent", plan.name, {"it is declared, but does not exist", "create it, or correct its name"});
      for (const Problem& problem : plan.problems) {
        if (!homeless || problem != schema_denial(server)) add_blocker(serious, plan.name, problem);
      }
      for (const Step& step : plan.steps) {
        if (step.kind == StepKind::record && plan.steps.size() > 1) continue;
        add(step.risk == Risk::safe ? notice : warning, "drift", plan.name,
            {fmt::format("waiting: {} ({})", step.summary, to_string(step.risk)),
             "apply it with: " + command_for(plan, step)});
      }
      for (const std::string& note : plan.notes) {
        // A pause has a finding of its own.
        if (note.find(" is paused") == std::string::npos) add(notice, "note", plan.name, split(note));
      }
    }
    if (server.timescale == Timescale::available &&
        std::ranges::any_of(config_.tables, &TableDeclaration::wants_hypertable)) {
      add(notice, "extension", whole_database,
          {"TimescaleDB is available but not created, so nothing is partitioned or compressed",
           "CREATE EXTENSION timescaledb"});
    }
  }

  [[nodiscard]] bool configured() const { return !given_.config.tables.empty() || !given_.config.aggregates.empty(); }

  void report_undeclared(const Sighting& sighting) {
    const Table& table = sighting.table;
    const std::string& name = table.declared.name;
    const auto& live = table.relation.hypertable;
    if (table.record && configured()) {
      add(notice, "undeclared_table", name,
          {"it is recorded, but this configuration does not declare it, and so neither purges nor drains it",
           "ebbkeep import prints its declaration"});
    } else if (sighting.aggregate && !sighting.populated && !sighting.managed) {
      add(warning, "stale_view", name,
          {"it has never been populated, so reading it fails", "declare it under [aggregates] to have it refreshed"});
    } else if (sighting.aggregate && live && !live->refresh_job) {
      add(notice, "stale_view", name, {"it has no refresh policy", "declare it under [aggregates] to give it one"});
    } else if (sighting.rows && !sighting.aggregate && !table.record && !(live && live->retention_job)) {
      add(notice, "undeclared_table", name,
          {fmt::format("it grows by {} ({}), and has no retention", table.declared.expiry.time.column,
                       describe_size(sighting)),
           "start from what ebbkeep import prints, or declare it with enabled = false"});
    }
    if (!sighting.managed || sighting.aggregate || !table.time()) return;
    for (const Problem& problem : defects(table, catalog_.server))
      add_blocker(table.record ? serious : notice, name, problem);
  }

  /// Reports what is not declared, and adds what is managed all the same to the later checks.
  void undeclared() {
    std::set<QualifiedName> declared;
    for (const Table& table : catalog_.tables) {
      declared.insert(table.relation.name);
      if (table.archive) declared.insert(table.archive->name);
    }
    std::set<QualifiedName> left_alone;
    for (const auto& name : config_.disabled_tables) left_alone.insert(usual_place(name, config_));
    std::set<QualifiedName> aggregates;
    for (const auto& aggregate : config_.aggregates) aggregates.insert(usual_place(aggregate.name, config_));

    for (Sighting& sighting : find_sightings(given_, catalog_.server)) {
      const auto place = usual_place(sighting.table.declared.name, config_);
      if (declared.contains(sighting.table.relation.name) || left_alone.contains(place)) continue;
      if (!aggregates.contains(place)) {
        report_undeclared(sighting);
        if (sighting.managed && sighting.aggregate && sighting.nameable)
          config_.aggregates.push_back(*sighting.aggregate);
      }
      if (!sighting.managed) continue;
      if (!sighting.aggregate) config_.tables.push_back(sighting.table.declared);
      catalog_.tables.push_back(std::move(sighting.table));
    }
    std::ranges::sort(config_.tables, {}, &TableDeclaration::name);
    std::ranges::sort(catalog_.tables, {},
                      [](const Table& table) -> const std::string& { return table.declared.name; });
  }

  void jobs_and_indexes() {
    bool jobs = false;
    for (const Table& table : catalog_.tables) {
      const auto& live = table.relation.hypertable;
      jobs = jobs || (live && (live->retention_job || live->compression_job || live->refresh_job));
      examine_jobs(table, catalog_.server, findings_);
      examine_index(table, catalog_.server, findings_);
    }
    examine_server(catalog_.server, jobs, findings_);
  }

  [[nodiscard]] std::string catch_up(const Table& table) const {
    const auto& live = table.relation.hypertable;
    const auto name = shell_word(table.declared.name);
    if (live && live->retention_job) return fmt::format("run its job with: CALL run_job({})", live->retention_job->id);
    if (table.in_force != table.declared.expiry)
      return "see what is waiting with: ebbkeep ensure --dry-run --table " + name;
    return "check that the daemon runs, and see what holds them with: ebbkeep purge --dry-run --table " + name;
  }

  void backlog() {
    const auto backlogs = measure_backlog(session_, catalog_);
    for (std::size_t i = 0; i < backlogs.size(); ++i) {
      const Table& table = catalog_.tables[i];
      const auto& [rows, overdue] = std::tie(backlogs[i].rows, backlogs[i].overdue);
      if (!table.declared.expiry.retention || !overdue || *overdue <= retention_grace(table, catalog_.server, config_))
        continue;
      add(serious, "retention_behind", table.declared.name,
          {fmt::format("it holds rows older than its retention of {}: {}the oldest expired {} ago",
                       to_string(*table.declared.expiry.retention),
                       rows > 0 ? fmt::format("about {}, and ", format_count(rows.value_or(0))) : "",
                       format_duration(*overdue)),
           catch_up(table)});
    }
  }

  void storage() {
    // The fixed overhead of a compressed chunk outweighs the rows of any smaller table.
    constexpr std::int64_t telling_bytes = 1 << 20;
    const auto storages = measure_storage(session_, catalog_);
    for (std::size_t i = 0; i < storages.size(); ++i) {
      const Storage& storage = storages[i];
      const std::string& name = catalog_.tables[i].declared.name;
      const auto& live = catalog_.tables[i].relation.hypertable;
      if (storage.chunks_overdue > 0 && live && live->compression_job) {
        add(warning, "compression_behind", name,
            {counted(storage.chunks_overdue.value_or(0), "chunk") + " overdue for compression",
             fmt::format("run its job with: CALL run_job({})", live->compression_job->id)});
      }
      if (storage.compression_ratio && *storage.compression_ratio < 1 && storage.bytes >= telling_bytes) {
        add(warning, "compression_grows", name,
            {fmt::format("its compressed chunks take {:.1f} times the space that they did before",
                         1 / *storage.compression_ratio),
             "find a better layout with: ebbkeep advise " + shell_word(name)});
      }
    }
  }

  void queue(const QueueCounts& counts) {
    const Table* const table = catalog_.table(counts.table);
    const bool drained = table != nullptr && table->declared.writes.deferred &&
                         (!configured() || given_.config.table(counts.table) != nullptr);
    const auto option = "--table " + shell_word(counts.table);
    if (counts.failed > 0) {
      add(serious, "queue_failed", counts.table,
          {counted(counts.failed, "queued row") + " failed",
           fmt::format("see why with: ebbkeep drain --show-failed {}", option)});
    }
    if (counts.pending == 0) return;
    const auto waited = catalog_.server.now - counts.oldest.value_or(catalog_.server.now);
    if (!drained) {
      add(serious, "queue_undeclared", counts.table,
          {counted(counts.pending, "queued row") + " will not be drained",
           "declare the table with deferred_writes = true"});
    } else if (waited > std::chrono::hours{1} + 2 * config_.daemon.drain_every) {
      add(warning, "queue_behind", counts.table,
          {fmt::format("{} waiting, the oldest for {}", counted(counts.pending, "queued row"), format_duration(waited)),
           "check that the daemon runs, or run: ebbkeep drain " + option});
    }
  }

  void queues() {
    if (!config_.queue.table.starts_with("ebbkeep.")) {
      if (const auto problem = find_queue(session_).problem) add_blocker(warning, whole_database, *problem);
    } else if (!configured()) {
      config_.queue = queue_in_use(session_, catalog_.server).value_or(config_.queue);
    }
    for (const QueueCounts& counts : count_queue(session_)) queue(counts);
    const auto other = find_pramnos_queue(session_, catalog_.server);
    if (!other || usual_place(*other, config_) == usual_place(config_.queue.table, config_)) return;
    config_.queue.table = *other;
    for (const QueueCounts& counts : count_queue(session_)) {
      add(counts.failed > 0 ? warning : notice, "queue_other", counts.table,
          {fmt::format("{} holds {} pending and {} failed rows, but is not ebbkeep's queue", *other,
                       format_count(counts.pending), format_count(counts.failed)),
           fmt::format("to take it over, set queue.table = \"{}\"", *other)});
    }
  }

  /// Such as a native refresh window that reaches into what a native retention job drops.
  void undeclared_views() {
    for (const Plan& plan : plan_aggregates(session_, catalog_, {}, std::nullopt)) {
      const auto reported = [&](const Finding& finding) {
        return finding.check == "blocked" && usual_place(finding.object, config_) == usual_place(plan.name, config_);
      };
      if (plan.problems.empty() || given_.config.aggregate(plan.name) != nullptr ||
          std::ranges::any_of(findings_, reported))
        continue;
      for (const Problem& problem : plan.problems) add_blocker(serious, plan.name, problem);
    }
  }

  void views() {
    for (const AggregateStatus& view : aggregate_status(session_, catalog_)) {
      const bool awaits_first_run =
          !view.last_refresh && view.job && !view.job->paused && view.job->next_start > catalog_.server.now;
      if (!view.stale || awaits_first_run) continue;
      // Only its declaration has a materialized view's schedule.
      const bool schedule_known = view.form != "materialized view" || given_.config.aggregate(view.name) != nullptr;
      add(schedule_known ? serious : notice, "stale_view", view.name,
          {view.last_refresh
               ? fmt::format("it was last refreshed {} ago", format_duration(catalog_.server.now - *view.last_refresh))
               : "it has never been refreshed",
           "check that the daemon runs, or run: ebbkeep refresh --view " + shell_word(view.name)});
    }
  }

  void last_runs() {
    if (catalog_.server.format == 0) return;
    for (const LastRun& run : read_runs(session_)) {
      if (run.succeeded || (catalog_.table(run.name) == nullptr && config_.aggregate(run.name) == nullptr)) continue;
      add(serious, "last_run", run.name,
          {fmt::format("its last {} failed: {}", run.task, run.summary),
           fmt::format("put that right, then run: ebbkeep {} {}",
                       run.task == "retention" ? "purge --table"
                       : run.task == "drain"   ? "drain --table"
                                               : "refresh --view",
                       shell_word(run.name))});
    }
  }

  void replicas() {
    if (const auto problem = unreadable_lag(session_)) add(warning, "replica_lag", whole_database, *problem);
  }

  void snapshots() {
    constexpr std::int64_t many_transactions = 100'000;
    constexpr int many_purges = 6;
    std::vector<Row> holders;
    try {
      holders = session_.db.rows(
          sql_file(session_.postgres() ? "diagnosis/postgres_snapshots.sql" : "diagnosis/mysql_snapshots.sql"));
    } catch (const DatabaseError& error) {
      if (error.fault() != Fault::privilege || session_.postgres()) throw;
      add(notice, "old_snapshot", whole_database,
          {"old snapshots cannot be seen without the PROCESS privilege",
           "GRANT PROCESS ON *.* TO " + catalog_.server.user});
    }
    for (const Row& row : holders) {
      const Duration age{row[1].maybe_integer().value_or(0)};
      if (row[1].null() ? row[2].integer() < many_transactions : age < many_purges * config_.daemon.retention_every)
        continue;
      add(warning, "old_snapshot", whole_database,
          {fmt::format("{} holds a snapshot that is {} old, so deleted rows keep their space",
                       row[0].maybe_text().value_or(""),
                       row[1].null() ? counted(row[2].integer(), "transaction") : format_duration(age)),
           row[3].text()});
    }
  }

  Session& given_;
  Config config_;  ///< With what was found besides, as is `catalog_`.
  Session session_;
  Catalog catalog_;
  Findings findings_;
};

}  // namespace

Findings diagnose(Session& session) {
  try {
    return Examination{session}.run();
  } catch (const DatabaseError& error) {
    if (error.fault() != Fault::privilege) throw;
    return {{serious, "privilege", whole_database, split(error.what())}};
  }
}

}  // namespace ebbkeep
