#pragma once

#include <optional>

#include "core/schedule/hold.h"
#include "drivers/db/session.h"

// On Galera, a share lock on one node does not stop a change on another. So each transaction that deletes from a table
// takes the named lock that `ensure` takes to change its policy, and the cluster lets only one of the two commit.
namespace ebbkeep {

/// A hold while another node keeps using that lock, as it does to purge the table. A command first waits a while.
std::optional<Hold> await_gate_in_cluster(Session& session, const QualifiedName& table);

/// Makes purges on other nodes give way, so that this one can have the lock next. Call it outside a transaction.
void claim_gate_in_cluster(Session& session, const QualifiedName& table);

/// Takes that lock, and returns true, on a Galera node. Elsewhere it does nothing.
bool lock_gate_in_cluster(Session& session, Transaction& transaction, const QualifiedName& table);

/// Claims the lock of each recorded table in turn, so that no batch that is under way on any node can
/// commit afterwards. It waits as long as that takes. Call it outside a transaction.
void outlast_batches_in_cluster(Session& session);

}  // namespace ebbkeep
