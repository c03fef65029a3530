#include "core/diagnosis/findings.h"

#include <fmt/core.h>

#include "core/model/quote.h"
#include "core/plan/job_health.h"
#include "core/plan/planner.h"

namespace ebbkeep {

std::string_view to_string(Gravity severity) {
  return severity == Gravity::serious ? "serious" : severity == Gravity::warning ? "warning" : "notice";
}

void examine_server(const Server& server, bool jobs, Findings& findings) {
  const auto add = [&](Gravity severity, std::string check, Problem problem) {
    findings.push_back({severity, std::move(check), "database", std::move(problem)});
  };
  if (server.read_only) {
    add(Gravity::notice, "standby",
        {"it is a standby or read-only, so ebbkeep does no work here", "run ebbkeep doctor on the primary too"});
  } else if (server.restoring) {
    add(Gravity::serious, "restoring",
        {"timescaledb.restoring is on, so no job runs and hypertables act as plain tables",
         "once the restore is over: SELECT timescaledb_post_restore()"});
  } else if (server.timescale == Timescale::full && !server.scheduler_running) {
    add(jobs ? Gravity::serious : Gravity::warning, "scheduler",
        {"TimescaleDB's scheduler is not running, so native jobs run only while ebbkeep's daemon stands in for it",
         "raise timescaledb.max_background_workers and max_worker_processes, then restart the server"});
  }
}

void examine_jobs(const Table& table, const Server& server, Findings& findings) {
  const auto& live = table.relation.hypertable;
  if (!live || server.timescale != Timescale::full) return;
  Server working = server;
  working.restoring = false;
  working.scheduler_running = true;
  for (auto [policy, job] :
       {std::pair{"retention", live->retention_job}, std::pair{"compression", live->compression_job},
        std::pair{"refresh", live->refresh_job}}) {
    if (!job) continue;
    if (server.restoring || (!server.scheduler_running && !server.read_only)) job->next_start.reset();
    if (const auto trouble = job_trouble(*job, policy, working)) {
      findings.push_back({job->paused ? Gravity::warning : Gravity::serious,
                          job->paused    ? "job_paused"
                          : job->failing ? "job_failing"
                                         : "job_overdue",
                          table.declared.name, *trouble});
    }
  }
}

void examine_index(const Table& table, const Server& server, Findings& findings) {
  const auto& relation = table.relation;
  const auto& column = table.declared.expiry.time.column;
  if (mechanism(table, server) != Mechanism::engine || relation.index_on(column) != nullptr) return;
  const auto name = quote_name(server.dialect, relation.name);
  const auto key = quote_name(server.dialect, column);
  // PostgreSQL builds no index concurrently on a table that has parts.
  const auto sql = server.dialect == Dialect::mysql
                       ? fmt::format("ALTER TABLE {} ADD INDEX ({})", name, key)
                       : fmt::format("CREATE INDEX {}ON {} ({})",
                                     relation.kind == RelationKind::table ? "CONCURRENTLY " : "", name, key);
  findings.push_back({Gravity::warning,
                      "time_index",
                      table.declared.name,
                      {fmt::format("no index starts with {}, so each purge reads the whole table", column), sql}});
}

Duration retention_grace(const Table& table, const Server& server, const Config& config) {
  const auto& live = table.relation.hypertable;
  const Mechanism by = mechanism(table, server);
  Duration grace = std::chrono::hours{1} + 2 * config.daemon.retention_every;
  if (by == Mechanism::native && live && live->retention_job) return grace + 2 * nominal(live->retention_job->schedule);
  // Without an index, a finished pass is not repeated for up to a day.
  const bool rests = by == Mechanism::engine && table.relation.index_on(table.declared.expiry.time.column) == nullptr;
  return config.limits.window || rests ? grace + std::chrono::days{1} : grace;
}

}  // namespace ebbkeep
