#include "drivers/timescale/native_job.h"

#include <fmt/core.h>

#include "drivers/catalog/inspect.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

/// `run_job` leaves the job's own statistics alone, so its last run is kept in ebbkeep.runs. A run that failed or
/// was killed is tried again within the hour.
bool claim(Session& session, const std::string& name, const std::string& task, const NativeJob& job) {
  Transaction transaction(session.db);
  if (!transaction.try_lock(fmt::format("job {}", job.id))) return false;
  if (!session.db
           .rows("SELECT FROM ebbkeep.runs WHERE name = $1 AND task = $2 AND finished_at > now() - "
                 "CASE WHEN succeeded THEN $3::interval ELSE least($3::interval, '1 hour') END",
                 {name, task, to_string(job.schedule)})
           .empty()) {
    return false;
  }
  record_run(session, task, name, false, "started, and not seen to finish");
  transaction.commit();
  return true;
}

}  // namespace

bool needs_running(const NativeJob& job, const Server& server) {
  return server.timescale == Timescale::full && !server.scheduler_running && !server.restoring && !job.paused &&
         job.next_start <= server.now;
}

bool run_native_job(Session& session, const std::string& name, std::string_view policy, const NativeJob& job) {
  const std::string task = fmt::format("{} job", policy);
  if (!needs_running(job, inspect_server(session)) || !claim(session, name, task, job)) return false;
  try {
    session.db.run(fmt::format("CALL run_job({})", job.id));
  } catch (const DatabaseError& error) {
    if (!error.ends_session()) record_run(session, task, name, false, error.what());
    throw;
  }
  record_run(session, task, name, true, "run by ebbkeep, for want of a scheduler");
  return true;
}

}  // namespace ebbkeep
