#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "drivers/db/session.h"

// Makes TimescaleDB's retention jobs follow ebbkeep's pauses.
namespace ebbkeep {

/// What became of one retention job.
struct JobUnderPause {
  enum class State {
    stopped,    ///< Now or earlier, by a pause.
    restarted,  ///< Its pause is over.
    unmanaged,  ///< Left running, since its table is neither declared nor recorded.
  };

  std::int64_t id = 0;
  QualifiedName table;
  State state = State::stopped;
  std::optional<std::string> error;  ///< Why it could not be stopped or restarted.
};

/// Stops the retention jobs of paused tables, and restarts those that a pause stopped once none covers them. A job
/// that someone else paused is left alone. Writes nothing when all is as it should be.
/// A job believes any clock, so `clock_ahead` stops them all. A caller that has not judged the clock leaves it out,
/// and jobs that were stopped for the clock then stay so.
std::vector<JobUnderPause> align_jobs_with_pauses(Session& session, const Server& server,
                                                  std::optional<bool> clock_ahead = std::nullopt);

/// Cancels the runs of the stopped jobs, and returns once none is under way.
void await_stopped_jobs(Session& session, const std::vector<JobUnderPause>& jobs, const OnProgress& progress);

/// Call it in the transaction that adds a retention job, after recording the table and adding the job. Under a pause
/// the job starts out stopped, and the history will list the chunks that it drops.
void adopt_retention_job(Session& session, Transaction& transaction, const QualifiedName& table);

}  // namespace ebbkeep
