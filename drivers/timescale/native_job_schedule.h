#pragma once

#include <string>
#include <vector>

#include "drivers/db/session.h"

// TimescaleDB's scheduler believes any clock. So a running daemon postpones the retention jobs of its tables to
// `postponed_start`, and drops their chunks itself.
namespace ebbkeep {

/// Gives each declared table's job the start that `retention_job_start` asks for. Call it only under a clock that is
/// believed. Returns what went wrong.
std::vector<std::string> postpone_retention_jobs(Session& session, const Catalog& catalog);

/// Statements that put postponed jobs back on their schedule, except those of the tables in `kept`.
std::vector<std::string> reschedule_jobs_sql(Session& session, const Server& server,
                                             const std::vector<Table>& kept = {});

}  // namespace ebbkeep
