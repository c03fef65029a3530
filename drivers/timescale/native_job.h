#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/schedule/schedule.h"
#include "drivers/db/session.h"

// Running TimescaleDB's jobs in the scheduler's place, and keeping those that it runs from stalling the application.
namespace ebbkeep {

/// Runs a compression or refresh job, unless a process has done so within its schedule and `cancelled` is false.
/// Returns whether it ran. Retention jobs are not run this way: purge drops the same chunks, through the gate.
bool run_native_job(Session& session, const Unit& unit, const NativeJob& job, bool cancelled);

struct CancelledJob {
  Unit work;  ///< What the daemon must now do in the job's place.
  std::int64_t id = 0;
};

/// Declared names, by relation.
using WatchedTables = std::map<QualifiedName, std::string>;

/// Watches the retention and compression jobs of the tables, including jobs added meanwhile, and returns
/// after cancelling one or more that kept others waiting.
std::vector<CancelledJob> watch_native_jobs(Session& session, const WatchedTables& tables);

}  // namespace ebbkeep
