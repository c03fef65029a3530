#pragma once

#include <vector>

#include "drivers/online/rebuilder.h"

namespace ebbkeep::online {

/// Rebuilder::measure for PostgreSQL.
std::vector<TableSpace> measure_heaps(Session& session, const Catalog& catalog, Sampling sampling);

}  // namespace ebbkeep::online
