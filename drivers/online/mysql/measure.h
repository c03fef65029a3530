#pragma once

#include <vector>

#include "drivers/online/rebuilder.h"

namespace ebbkeep::online {

/// Rebuilder::measure for MySQL.
std::vector<TableSpace> measure_innodb(Session& session, const Catalog& catalog);

}  // namespace ebbkeep::online
