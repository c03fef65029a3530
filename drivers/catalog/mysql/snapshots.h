#pragma once

#include <optional>
#include <string>

#include "drivers/db/session.h"

namespace ebbkeep::mysql {

/// Waits a few seconds for the snapshots that are open now to end, and describes one that may not have. Those on
/// `limits.replicas` count where the PROCESS privilege shows them.
std::optional<std::string> lasting_snapshot(Session& session);

/// Whether the server lists a transaction that may hold a snapshot, which it does only with PROCESS. Takes 0.1 s.
bool sees_snapshot(Session& session);

}  // namespace ebbkeep::mysql
