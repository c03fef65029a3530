#pragma once

#include <vector>

#include "drivers/retention/parts.h"

namespace ebbkeep::retention::postgres {

std::vector<Part> list_parts(Session& session, const Server& server, const Table& table, const ExpirySql& terms);

}  // namespace ebbkeep::retention::postgres
