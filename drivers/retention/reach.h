#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "drivers/retention/removal.h"

// The rows of other tables that go, or are updated, with a batch.
namespace ebbkeep::retention {

/// A batch takes no more bytes than this, unless it is a single row.
inline constexpr std::int64_t most_batch_bytes = std::int64_t{32} << 20;

/// How many rows of other tables one transaction may take.
std::int64_t most_reached_rows(const Table& table);

struct Reached {
  const References::Link* link;
  std::string where;  ///< On the link's child.
  std::string index;  ///< The one that serves `where`, if any.
  std::int64_t rows = 0;
};
/// Children come before their parents.
using Reach = std::vector<Reached>;

/// What goes with `rows`, as `table WHERE ...`, of a node. Nothing when that is more than `budget` rows. To be deleted
/// by, the answer must be for rows that are locked, and `rows` must end with RowAccess::latest.
std::optional<Reach> find_reach(const Scope& scope, const References& references, std::size_t node,
                                const std::string& rows, std::int64_t budget);

/// Whether the part's `rows` hold more bytes than one transaction should take.
bool too_many_bytes(const Scope& scope, const std::string& rows);

/// Deletes and unlinks what ebbkeep has to, then calls `delete_parents`, and returns all that changed. `going` is SQL
/// for the purged table's rows that it deletes.
RunChanges delete_with_reach(Removal& removal, const Reach& reach, const std::string& going,
                             const std::function<RunChanges()>& delete_parents);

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
