#pragma once

#include <string>
#include <vector>

#include "drivers/db/session.h"

// Both functions need a transaction.
namespace ebbkeep::partition {

/// Takes a lock that keeps out other changes of the table's definition and delays neither readers nor writers. It waits
/// long enough for the server to make autovacuum give way.
void lock_definition(Session& session, const std::string& table);

/// Runs statements that each take a lock which stops the application, within one budget of waiting for them all. The
/// rest of the transaction may wait for what is left of it. `attempt` counts from 0.
void lock_out_application(Session& session, std::vector<std::string> locks, int attempt);

}  // namespace ebbkeep::partition
