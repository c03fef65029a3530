#pragma once

#include <string>
#include <vector>

#include "drivers/db/session.h"

// These functions need a transaction.
namespace ebbkeep::partition {

/// Makes settings such as `jit = off` for the rest of the transaction, on the workers of Citus too.
void set_everywhere(Connection& db, const std::vector<std::string>& settings);

/// Takes a lock that keeps out other changes of the table's definition and delays neither readers nor writers. It waits
/// long enough for the server to make autovacuum give way.
void lock_definition(Session& session, const std::string& table);

/// Runs statements that each take a lock which stops the application, within one budget of waiting for them all. The
/// rest of the transaction may wait for what is left of it. `attempt` counts from 0.
void lock_out_application(Session& session, std::vector<std::string> locks, int attempt);

}  // namespace ebbkeep::partition
