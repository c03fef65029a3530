#include <fmt/core.h>

#include "core/diagnosis/adoption.h"
#include "core/plan/job_safety.h"
#include "core/plan/planner.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/archive/staging.h"
#include "drivers/catalog/storage.h"
#include "drivers/diagnosis/examination.h"
#include "drivers/diagnosis/pramnos.h"
#include "drivers/partition/partition.h"
#include "drivers/retention/clock.h"
#include "drivers/retention/preview.h"
#include "drivers/retention/purge.h"
#include "drivers/state/records.h"
#include "drivers/state/schema.h"

namespace ebbkeep::diagnosis {

using enum Seriousness;

void Examination::pauses() {
  pauses_ = read_pauses(session_, catalog_.server);
  for (const Pause& pause : pauses_) {
    const bool forgotten = !pause.until && catalog_.server.now - pause.since > std::chrono::days{1};
    add(forgotten ? serious : warning, "paused", pause.name.value_or(whole_database),
        {"deleting is " + to_string(pause), "end the pause with: " + resume_command_for(pause, config_)});
  }
}

bool Examination::paused(const Table& table) const {
  return hold_of(pauses_, {table.relation.name}).has_value();
}

void Examination::jobs_and_indexes() {
  bool jobs = false;
  for (const Table& table : catalog_.tables) {
    const auto& live = table.relation.hypertable;
    jobs = jobs || (live && (live->retention_job || live->compression_job || live->refresh_job));
    examine_jobs(table, catalog_.server, paused(table), findings_);
    examine_index(table, catalog_.server, findings_);
  }
  examine_server(catalog_.server, jobs, findings_);
}

std::string Examination::catch_up(const Table& table) const {
  const auto& live = table.relation.hypertable;
  const auto name = shell_word(table.declared.name);
  if (at_least_the_job(table, table.in_force) != table.declared.expiry)
    return "see what is waiting with: ebbkeep ensure --dry-run --table " + name;
  if (live && live->retention_job && postponed(*live->retention_job)) {
    return fmt::format(
        "start the daemon, which has taken over its job, or run: SELECT alter_job({}, next_start => now())",
        live->retention_job->id);
  }
  if (live && live->retention_job) return fmt::format("run its job with: CALL run_job({})", live->retention_job->id);
  return "check that the daemon runs, and see what holds them with: ebbkeep purge --dry-run --table " + name;
}

void Examination::pins(const Table& table) {
  const auto failure = failure_of([&] {
    for (const Pin& pin : sample_pins(session_, catalog_, table, survey_)) {
      add(warning, "pinned_rows", table.declared.name,
          {"expired rows stay, because they are pinned by " + to_string(pin), remedy_for(pin)});
    }
  });
  if (failure) {
    add(warning, "unchecked", table.declared.name,
        {"the keys that refer to it could not be checked: " + failure->message, "run ebbkeep doctor again"});
  }
}

void Examination::clock() {
  const Server& server = catalog_.server;
  ClockWatch watch;
  if (const std::optional<Duration> ahead = judge_clock(session_, server, watch).ahead) {
    add(serious, "clock", whole_database,
        {fmt::format("its clock is {} ahead of this host's, so ebbkeep deletes nothing", format_duration(*ahead)),
         "correct the wrong clock, or if the database's is right, run: ebbkeep ensure" + config_.options});
  }
  if (server.format == 0) return;
  for (const Row& row : session_.db.rows(fmt::format(
           "SELECT schema_name, table_name, {} AS micros FROM {} WHERE horizon > {}", session_.db.micros("horizon"),
           session_.own("horizons"), session_.db.time_literal(server.now + clock_tolerance)))) {
    const QualifiedName table{row["schema_name"].text(), row["table_name"].text()};
    add(serious, "future_horizon", name_of(table),
        {fmt::format(
             "it was purged up to {}, which is in the future, so a clock was wrong and its aggregates have stopped",
             format_instant(row["micros"].instant())),
         "check the database's clock, then run: ebbkeep ensure" + config_.options});
  }
}

void Examination::backlog() {
  const auto backlogs = measure_backlog(session_, catalog_);
  for (std::size_t i = 0; i < backlogs.size(); ++i) {
    const Table& table = catalog_.tables[i];
    if (!table.declared.expiry.retention || !table.relation.exists() || paused(table)) continue;
    const auto& [rows, overdue] = std::tie(backlogs[i].rows, backlogs[i].overdue);
    if (!overdue && defects(table, catalog_.server).empty()) {
      add(warning, "unchecked", table.declared.name,
          {"its oldest rows could not be read",
           "if it is locked, run ebbkeep doctor again later; else see why with: ebbkeep purge --dry-run"});
    }
    if (overdue > Duration{}) pins(table);
    if (!overdue || *overdue <= retention_grace(table, catalog_.server, config_)) continue;
    add(serious, "retention_behind", table.declared.name,
        {fmt::format("it holds rows older than its retention of {}: {}the oldest expired {} ago",
                     to_string(*table.declared.expiry.retention),
                     rows > 0 ? fmt::format("about {}, and ", format_count(rows.value_or(0))) : "",
                     format_duration(*overdue)),
         catch_up(table)});
  }
}

void Examination::partitions() {
  for (const auto& [table, problem] : partition::running_out(session_, catalog_.server)) {
    const std::string name = name_of(table);
    if (!disabled(name)) add(warning, "partitions_running_out", name, problem);
  }
}

void Examination::storage() {
  // The fixed overhead of a compressed chunk outweighs the rows of any smaller table.
  constexpr std::int64_t least_bytes = 1 << 20;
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
    if (storage.compression_ratio && *storage.compression_ratio < 1 && storage.bytes >= least_bytes) {
      add(warning, "compression_grows", name,
          {fmt::format("its compressed chunks take {:.1f} times the space that they did before",
                       1 / *storage.compression_ratio),
           "find a better layout with: ebbkeep advise " + shell_word(name)});
    }
  }
}

void Examination::queue(const QueueCounts& counts) {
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

void Examination::queues() {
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

void Examination::views() {
  for (const auto& [name, problem] : future_watermarks(session_, catalog_.server))
    add(warning, "future_watermark", name, problem);
  for (const AggregateStatus& view : aggregate_status(session_, catalog_)) {
    if (view.uncounted_writes > 0) {
      add(warning, "uncounted_writes", view.name,
          {counted(view.uncounted_writes, "late write") + " reached buckets that retention had made final, uncounted",
           "build wide buckets on an aggregate with narrow ones, or lengthen the source's retention"});
    }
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

void Examination::staged_files() {
  if (catalog_.server.format != current_format) return;
  // No purge comes for a table that only the examination has added to the configuration.
  for (const archive::StagedFile& file : archive::stranded_files(given_)) {
    if (file.removed_rows == 0) continue;
    add(serious, "staged_file", file.declared_name,
        {fmt::format("{} left the table for {}, which is not published yet", counted(file.removed_rows, "row"),
                     file.location.url(file.name.staged_key())),
         "publish it with: ebbkeep purge" + config_.options});
  }
}

void Examination::last_runs() {
  if (catalog_.server.format == 0) return;
  for (const LastRun& run : read_runs(session_)) {
    if (run.succeeded || (catalog_.table(run.name) == nullptr && config_.aggregate(run.name) == nullptr)) continue;
    add(serious, "last_run", run.name,
        {fmt::format("its last {} went wrong: {}", run.task, run.summary),
         fmt::format("put that right, then run: ebbkeep {} {}",
                     run.task == "retention" ? "purge --table"
                     : run.task == "drain"   ? "drain --table"
                                             : "refresh --view",
                     shell_word(run.name))});
  }
}

void Examination::replicas() {
  if (const auto problem = unreadable_lag(session_)) add(warning, "replica_lag", whole_database, *problem);
}

}  // namespace ebbkeep::diagnosis
