#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/online/space.h"
#include "drivers/db/session.h"
#include "drivers/retention/purge.h"

// Shrinking a table's files to what its surviving rows need. Call each function outside a transaction.
namespace ebbkeep {

/// A table, partition or chunk that `reclaim` looks at.
struct ReclaimPart {
  PartSpace space;
  bool dependent = false;          ///< It belongs to a table that the reclaimed one cascades to.
  bool chosen = false;             ///< It has enough to gain.
  std::vector<Problem> obstacles;  ///< Why it cannot be rebuilt.
  bool rebuilt = false;
};

/// What `reclaim` would do, or did.
struct Reclaim {
  bool in_place = false;
  bool expires = false;                     ///< The table has a retention.
  std::optional<std::string> purges_first;  ///< Why its expired rows are deleted, and not left behind.
  std::vector<ReclaimPart> parts;
  std::int64_t bytes_before = 0;  ///< With the dependents, as is the next.
  std::int64_t bytes_after = 0;   ///< An estimate, until it has run.
  std::int64_t needed_bytes = 0;  ///< Free disk, besides the server's logs.
  std::int64_t deleted_rows = 0;
  std::vector<Problem> problems;  ///< Why it was refused, or did not finish.
};

/// Changes nothing. `table` is the catalog's entry, or has an empty declaration.
Reclaim plan_reclaim(Session& session, const Catalog& catalog, const Table& table, bool in_place);

/// Carries out a plan that has no problems, and notes the result in it. `purging` is for the purge that may come first.
/// Throws only errors that end the session.
void reclaim(Session& session, const Catalog& catalog, const Table& table, Reclaim& plan, const PurgeOptions& purging,
             const OnProgress& progress);

/// Removes the copies and triggers that killed `reclaim` commands left, so that purge and drain go on. One query when
/// there are none.
void clean_up_interrupted_reclaims(Session& session, const Server& server);

}  // namespace ebbkeep
