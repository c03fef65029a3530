#include "core/plan/job_health.h"

#include <fmt/core.h>

#include "core/plan/job_safety.h"
#include "core/text/text.h"
#include "core/time/format.h"

namespace ebbkeep {

std::string resume_remedy(const NativeJob& job) {
  return fmt::format("resume it with: SELECT alter_job({}, scheduled => true{})", job.id,
                     job.next_start ? "" : ", next_start => now()");
}

std::optional<Problem> job_trouble(const NativeJob& job, std::string_view policy, const Server& server) {
  // The scheduler starts a due job within moments, unless it is short of workers.
  constexpr auto grace = std::chrono::minutes{15};
  const std::string name = fmt::format("{} job {}", policy, job.id);
  if (job.paused) {
    return Problem{name + " is paused", resume_remedy(job)};
  }
  if (server.restoring) {
    return Problem{name + " cannot run while timescaledb.restoring is on",
                   "once the restore is over: SELECT timescaledb_post_restore()"};
  }
  if (postponed(job)) return std::nullopt;
  if (!server.scheduler_running && !server.read_only) {
    return Problem{name + " has no scheduler to run it",
                   "raise timescaledb.max_background_workers and max_worker_processes, then restart the server"};
  }
  if (job.failing) {
    return Problem{fmt::format("{} failed its last run{}", name, job.error.empty() ? "" : ": " + job.error),
                   fmt::format("see why with: CALL run_job({})", job.id)};
  }
  if (!job.running && job.next_start && server.now - *job.next_start > grace) {
    return Problem{fmt::format("{} is {} overdue", name, format_duration(server.now - *job.next_start)),
                   "check that timescaledb.max_background_workers leaves a worker free for it"};
  }
  return std::nullopt;
}

}  // namespace ebbkeep
