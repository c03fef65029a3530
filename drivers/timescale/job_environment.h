#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "core/plan/job_safety.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// The environment of each table's retention job, by the table's oid, from one query. Needs TimescaleDB.
std::map<std::int64_t, JobEnvironment> read_job_environments(Session& session, const Server& server,
                                                             const std::vector<const Table*>& tables);

}  // namespace ebbkeep
