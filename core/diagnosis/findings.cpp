#include "core/diagnosis/findings.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/model/quote.h"
#include "core/plan/job_health.h"
#include "core/plan/planner.h"

namespace ebbkeep {
namespace {

/// The statement that adds an index, after a warning where it blocks writes.
std::string index_remedy(const Relation& relation, const std::string& column, Dialect dialect) {
  const auto table = quote_name(dialect, relation.name);
  const auto key = quote_name(dialect, column);
  if (dialect == Dialect::mysql) return fmt::format("ALTER TABLE {} ADD INDEX ({}), LOCK = NONE", table, key);
  switch (relation.kind) {
    case RelationKind::table:
      return fmt::format("CREATE INDEX CONCURRENTLY ON {} ({})", table, key);
    case RelationKind::hypertable:
      return fmt::format(
          "this blocks writes to one chunk at a time: CREATE INDEX ON {} ({}) WITH (timescaledb.transaction_per_chunk)",
          table, key);
    case RelationKind::partitioned:
      return fmt::format(
          "first run CREATE INDEX CONCURRENTLY on each partition, or this blocks writes until all are indexed: "
          "CREATE INDEX ON {} ({})",
          table, key);
    default:
      return fmt::format("this blocks writes until it ends: CREATE INDEX ON {} ({})", table, key);
  }
}

}  // namespace

std::string_view to_string(Seriousness severity) {
  return severity == Seriousness::serious ? "serious" : severity == Seriousness::warning ? "warning" : "notice";
}

void examine_server(const Server& server, bool jobs, Findings& findings) {
  const auto add = [&](Seriousness severity, std::string check, Problem problem) {
    findings.push_back({severity, std::move(check), "database", std::move(problem)});
  };
  if (server.read_only) {
    add(Seriousness::notice, "standby",
        {"it is a standby or read-only, so ebbkeep does no work here", "run ebbkeep doctor on the primary too"});
  } else if (server.restoring) {
    add(Seriousness::serious, "restoring",
        {"timescaledb.restoring is on, so no job runs and hypertables act as plain tables",
         "once the restore is over: SELECT timescaledb_post_restore()"});
  } else if (server.timescale == Timescale::full && !server.scheduler_running) {
    add(jobs ? Seriousness::serious : Seriousness::warning, "scheduler",
        {"TimescaleDB's scheduler is not running, so native jobs run only while ebbkeep's daemon does their work",
         "raise timescaledb.max_background_workers and max_worker_processes, then restart the server"});
  }
}

void examine_jobs(const Table& table, const Server& server, bool paused, Findings& findings) {
  const auto& live = table.relation.hypertable;
  if (!live || server.timescale != Timescale::full) return;
  // examine_server reports a stopped scheduler once, so each job is judged here as if the scheduler ran.
  Server working = server;
  working.restoring = false;
  working.scheduler_running = true;
  for (auto [policy, job] :
       {std::pair{"retention", live->retention_job}, std::pair{"compression", live->compression_job},
        std::pair{"refresh", live->refresh_job}}) {
    if (!job || (paused && job->paused && policy == std::string_view{"retention"})) continue;
    if (server.restoring || (!server.scheduler_running && !server.read_only)) job->next_start.reset();
    if (const auto trouble = job_trouble(*job, policy, working)) {
      findings.push_back({job->paused ? Seriousness::warning : Seriousness::serious,
                          job->paused    ? "job_paused"
                          : job->failing ? "job_failing"
                                         : "job_overdue",
                          table.declared.name, *trouble});
    }
  }
}

void examine_index(const Table& table, const Server& server, Findings& findings) {
  const auto& column = table.declared.expiry.time.column;
  if (mechanism(table, server) != Mechanism::engine || table.relation.index_on(column) != nullptr) return;
  // Whole partitions are dropped without a search, unless their rows have to be archived day by day.
  if (table.declared.drops_partitions() && table.relation.kind == RelationKind::partitioned &&
      !table.declared.expiry.needs_engine()) {
    return;
  }
  const auto& indexes = table.relation.indexes;
  const auto second = std::ranges::find_if(indexes, [&](const Index& index) {
    return index.ordered && index.columns.size() > 1 && !index.columns[0].empty() && index.columns[1] == column;
  });
  const std::string cost = second == indexes.end()
                               ? "reads the whole table"
                               : fmt::format("looks at every value of {} in {}", second->columns[0], second->name);
  findings.push_back({second == indexes.end() ? Seriousness::warning : Seriousness::notice,
                      "time_index",
                      table.declared.name,
                      {fmt::format("no index starts with {}, so each purge {}", column, cost),
                       index_remedy(table.relation, column, server.dialect)}});
}

Duration retention_grace(const Table& table, const Server& server, const Config& config) {
  const auto& live = table.relation.hypertable;
  const Mechanism by = mechanism(table, server);
  Duration grace = std::chrono::hours{1} + 2 * config.daemon.retention_every;
  if (by == Mechanism::native && live && live->retention_job) return grace + 2 * nominal(live->retention_job->schedule);
  // Without an index, a finished pass is not repeated for up to a day.
  const bool daily = by == Mechanism::engine && table.relation.index_on(table.declared.expiry.time.column) == nullptr;
  return config.limits.window || daily ? grace + std::chrono::days{1} : grace;
}

}  // namespace ebbkeep
