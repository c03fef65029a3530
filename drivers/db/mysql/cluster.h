#pragma once

#include <functional>
#include <string_view>

#include "drivers/db/connection.h"

// What a connection does differently on a node of a Galera cluster.
namespace ebbkeep {
class Wire;
}

namespace ebbkeep::mysql {

/// Whether a MySQL connection is to such a node. It asks the server nothing.
bool in_cluster(Connection& db);

/// Sends one statement.
using SendStatement = std::function<Result(std::string_view statement)>;

/// Runs the statements of `sql` one at a time. When a node rolls a transaction back in the middle of several that came
/// together, it can report success, even for a COMMIT, and run the rest outside the transaction. A statement that is a
/// transaction by itself is repeated when it loses a conflict.
Result run_singly(std::string_view sql, bool backslash_escapes, const std::function<bool()>& in_transaction,
                  const SendStatement& send);

/// A named lock means nothing on other nodes, so Transaction::lock also writes a row of this table: of two transactions
/// that have written it on different nodes, only one can commit. Like the locks, the table is one for the database,
/// whatever the table prefix.
///
/// Conflicts waste work, and under a steady stream of them a node's applier can stall. So the row is also a lease: for
/// two seconds after a node has committed it, the others leave the lock alone.
inline constexpr std::string_view create_lock_table =
    "CREATE TABLE IF NOT EXISTS ebbkeep_locks (name VARBINARY(64) PRIMARY KEY, taken BIGINT NOT NULL, "
    "node VARBINARY(320) NOT NULL, taken_at DATETIME(6) NOT NULL) ENGINE = InnoDB";

/// Writes that row in the open transaction. False when another node keeps using the lock, or the row is locked.
bool lock_across_nodes(Wire& wire, std::string_view name);

/// Waits until no other node has the lock's lease. False as soon as that node renews it.
bool await_lease(Connection& db, std::string_view name);

/// Takes the lease, from whichever node has it. Outside a transaction that commits at once, and no transaction that
/// held the lock on another node can commit afterwards.
void take_lease(Connection& db, std::string_view name);

}  // namespace ebbkeep::mysql
