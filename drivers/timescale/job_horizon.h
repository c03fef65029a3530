#pragma once

#include <string>
#include <vector>

#include "drivers/db/session.h"

namespace ebbkeep {

/// Notes for the aggregates how far the table's retention job may have dropped rows, before it is changed, postponed or
/// removed. That is read from the chunks that are left, since a job is often far behind its setting, and even a
/// postponed one can be run by hand.
std::vector<std::string> job_horizon_sql(const Session& session, const Server& server, const Table& table);

}  // namespace ebbkeep
