#pragma once

#include <optional>
#include <string>

#include "drivers/retention/reach.h"

// One row with more dependents than a transaction should take.
namespace ebbkeep::retention {

/// Whether a row's dependents may go piece by piece, in statements before its own.
bool may_trim(const Scope& scope, const References& references);

/// Whether a row that has expired could yet stay: by users' SQL, by a row that pins it or cannot be updated, or by a
/// change of its time. Its dependents must then go in its transaction.
bool may_stay(const Scope& scope, const References& references, const std::string& row);

/// Deletes some of the rows that go with one locked row that has too many. Nothing when it finds none that it can.
std::optional<RunChanges> trim_reach(Removal& removal, std::size_t node, const std::string& row);

/// Deletes, piece by piece, all that `trim_reach` finds for a row of the purged table. It throws Fault::lock_timeout
/// as soon as someone waits for the transaction, since that may be a hold.
RunChanges trim_whole_reach(Removal& removal, const std::string& row);

}  // namespace ebbkeep::retention
