#include "drivers/timescale/native_job.h"

#include <fmt/core.h>

#include "drivers/catalog/inspect.h"
#include "drivers/db/postgres/owner_functions.h"
#include "drivers/history/run_log.h"

namespace ebbkeep {
namespace {

/// Takes the job's lease unless a process holds it. A run that fails or is killed holds it for an hour at most.
bool take_lease(Session& session, const NativeJob& job) {
  return session.db
             .run(
                 "INSERT INTO ebbkeep.job_leases AS l SELECT $1::int, now() + least($2::interval, '1 hour') "
                 "WHERE NOT EXISTS (SELECT FROM ebbkeep.job_leases WHERE job_id = $1::int AND expires_at > now()) "
                 "ON CONFLICT (job_id) DO UPDATE SET expires_at = excluded.expires_at WHERE l.expires_at <= now()",
                 {job.id, to_string(job.schedule)})
             .affected > 0;
}

/// `run_job` runs a job with the caller's rights, where the scheduler would use its owner's.
void refuse_to_lend_rights(Session& session, const Server& server, const NativeJob& job) {
  if (!server.has_lesser_functions) return;
  const Row row = session.db.row(
      "SELECT h.schema_name, h.table_name, config ? 'mat_hypertable_id' AS refreshes "
      "FROM timescaledb_information.jobs JOIN _timescaledb_catalog.hypertable h "
      "ON h.id = coalesce(config ->> 'mat_hypertable_id', config ->> 'hypertable_id')::int WHERE job_id = $1",
      {job.id});
  postgres::refuse_owner_functions(session.db, server, {row["schema_name"].text(), row["table_name"].text()},
                                   row["refreshes"].flag() ? postgres::Upkeep::refresh : postgres::Upkeep::compress);
}

std::optional<Duration> micros(const Value& value) {
  return value.null() ? std::nullopt : std::optional(Duration{value.integer()});
}

}  // namespace

bool run_native_job(Session& session, const Unit& unit, const NativeJob& job, bool cancelled) {
  const Server server = inspect_server(session);
  if (!cancelled && !(needs_running(job, server) && take_lease(session, job))) return false;
  RunLog log(std::string(to_string(unit.task)), unit.name);
  try {
    refuse_to_lend_rights(session, server, job);
    session.db.run(fmt::format("CALL run_job({})", job.id));
  } catch (const DatabaseError& error) {
    if (!error.ends_session()) log.finish(session, false, error.what());
    throw;
  }
  session.db.run("UPDATE ebbkeep.job_leases SET expires_at = now() + $2::interval WHERE job_id = $1",
                 {job.id, to_string(job.schedule)});
  log.finish(session, true, "run by ebbkeep, in the scheduler's place");
  return true;
}

std::vector<CancelledJob> watch_native_jobs(Session& session, const WatchedTables& tables) {
  for (;;) {
    std::vector<CancelledJob> cancelled;
    bool running = false;
    for (const Row& row : session.db.rows(sql_file("timescale/native_job_waits.sql"))) {
      const QualifiedName name{row["hypertable_schema"].text(), row["hypertable_name"].text()};
      const auto table = tables.find(name);
      if (table == tables.end()) continue;
      running = true;
      if (!must_give_way({micros(row["own"]), micros(row["behind"])})) continue;
      session.db.run("SELECT pg_cancel_backend($1)", {row["pid"]});
      cancelled.push_back({{row["retention"].flag() ? Task::retention : Task::compression_job, table->second},
                           row["job_id"].integer()});
    }
    if (!cancelled.empty()) return cancelled;
    session.sleep(watch_period(running));
  }
}

}  // namespace ebbkeep
