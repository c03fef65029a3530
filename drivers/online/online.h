#pragma once

#include "core/catalog.h"
#include "drivers/session.h"

#include <vector>

namespace ebbkeep {

/// Why a plain table cannot be carried over exactly. Changes nothing.
std::vector<Problem> online_obstacles(Session& session, const Server& server, const Table& table);

/// Converts a plain, recorded table while the application uses it, or resumes doing so. Throws when it fails.
void convert_online(Session& session, const Server& server, const Table& table, const OnProgress& progress);

}  // namespace ebbkeep
