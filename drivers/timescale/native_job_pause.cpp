#include "drivers/timescale/native_job_pause.h"

#include <algorithm>
#include <set>

#include "drivers/catalog/inspect.h"
#include "drivers/history/history.h"
#include "drivers/pause/pause.h"
#include "drivers/timescale/ddl.h"

namespace ebbkeep {
namespace {

using JobState = JobUnderPause::State;

struct RetentionJob {
  std::int64_t id = 0;
  QualifiedName table;
  bool scheduled = false;
  bool stopped_here = false;
  bool for_clock = false;
  bool recorded = false;
};

std::vector<RetentionJob> retention_jobs(Session& session) {
  std::vector<RetentionJob> jobs;
  for (const Row& row : session.db.rows(sql_file("timescale/native_job_retention.sql"))) {
    jobs.push_back({row["job_id"].integer(),
                    {row["schema_name"].text(), row["table_name"].text()},
                    row["scheduled"].flag(),
                    row["stopped_here"].flag(),
                    row["for_clock"].flag(),
                    row["recorded"].flag()});
  }
  return jobs;
}

/// Reads the pauses and the job again under a lock, since another process may be pausing or resuming.
void align_job(Session& session, const Server& server, Transaction& transaction, const QualifiedName& table,
               std::optional<bool> clock_ahead) {
  transaction.lock("pause of " + to_string(table));
  const bool paused = check_pause(session, transaction, {table}).has_value();
  for (const RetentionJob& job : retention_jobs(session)) {
    if (job.table != table) continue;
    if (!job.scheduled && !job.stopped_here) continue;
    const bool for_clock = clock_ahead.value_or(job.for_clock);
    if (paused || for_clock) {
      session.db.run(
          "INSERT INTO ebbkeep.paused_jobs VALUES ($1, $2) ON CONFLICT (job_id) DO UPDATE SET for_clock = $2",
          {job.id, for_clock});
      if (job.scheduled) session.db.run(alter_job_sql(server, job.id, "scheduled => false"));
    } else if (job.stopped_here) {
      session.db.run("DELETE FROM ebbkeep.paused_jobs WHERE job_id = $1", {job.id});
      session.db.run(alter_job_sql(server, job.id, "scheduled => true"));
    }
  }
}

std::set<QualifiedName> declared_relations(Session& session) {
  std::set<QualifiedName> names;
  for (const Table& table : inspect(session).tables) names.insert(table.relation.name);
  return names;
}

}  // namespace

std::vector<JobUnderPause> align_jobs_with_pauses(Session& session, const Server& server,
                                                  std::optional<bool> clock_ahead) {
  if (server.timescale != Timescale::full || server.restoring) return {};
  const std::vector<Pause> pauses = read_pauses(session, server);
  const bool stopping = !pauses.empty() || clock_ahead == true;
  if (!stopping && session.db.rows("SELECT FROM ebbkeep.paused_jobs LIMIT 1").empty()) return {};
  const std::set<QualifiedName> declared = stopping ? declared_relations(session) : std::set<QualifiedName>{};
  session.db.run(
      "DELETE FROM ebbkeep.paused_jobs WHERE job_id NOT IN (SELECT job_id FROM timescaledb_information.jobs)");
  std::vector<JobUnderPause> results;
  for (const RetentionJob& job : retention_jobs(session)) {
    const bool for_clock = clock_ahead.value_or(job.for_clock);
    const bool paused = for_clock || hold_of(pauses, {job.table});
    if (!job.stopped_here && !(paused && job.scheduled)) continue;
    const bool managed = job.stopped_here || job.recorded || declared.contains(job.table);
    JobUnderPause& result = results.emplace_back(JobUnderPause{job.id, job.table,
                                                               !managed ? JobState::unmanaged
                                                               : paused ? JobState::stopped
                                                                        : JobState::restarted});
    if (!managed || (paused && !job.scheduled && for_clock == job.for_clock)) continue;
    const auto attempt = [&] {
      Transaction transaction(session.db);
      align_job(session, server, transaction, job.table, clock_ahead);
      transaction.commit();
    };
    if (const auto failure = failure_of([&] { with_retry(session, attempt, 10); })) result.error = failure->message;
  }
  return results;
}

void await_stopped_jobs(Session& session, const std::vector<JobUnderPause>& jobs, const OnProgress& progress) {
  std::vector<std::string> ids;
  for (const JobUnderPause& job : jobs) {
    if (job.state == JobState::stopped && !job.error) ids.push_back(std::to_string(job.id));
  }
  // The scheduler may have picked a job just before it was stopped, and shows that only a moment later.
  for (int quiet_looks = 0; !ids.empty() && quiet_looks < 3; session.sleep(std::chrono::milliseconds{100})) {
    const bool running = !session.db.rows(sql_file("timescale/native_job_cancel.sql"), {json_list(ids)}).empty();
    quiet_looks = running ? 0 : quiet_looks + 1;
    if (running && progress) progress("waiting for a retention job that is running", 0, 0);
  }
}

void adopt_retention_job(Session& session, Transaction& transaction, const QualifiedName& table) {
  align_job(session, inspect_server(session), transaction, table, std::nullopt);
  remember_chunks(session, table);
}

}  // namespace ebbkeep
