#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

// Converting a table to a hypertable while the application uses it. Call each of these outside a transaction.
namespace ebbkeep {

/// Removes from the catalog the obstacle that an online conversion does not have: other tables' keys that refer to a
/// table with rows. Call it before planning.
void allow_incoming_keys(Catalog& catalog);

/// Why a plain table cannot be carried over exactly. Changes nothing.
std::vector<Problem> online_obstacles(Session& session, const Server& server, const Table& table);

/// A note for the plan: how much free disk the conversion needs.
std::string online_space_note(Session& session, const Table& table);

/// Converts a plain, recorded table while the application uses it, or resumes doing so, and returns the name under
/// which the old table is kept. Throws when it fails.
QualifiedName convert_online(Session& session, const Server& server, const Table& table, const OnProgress& progress);

/// For a hypertable whose record says `converting`: does what a kill after the swap left undone.
void finish_conversion(Session& session, const Table& table);

struct Cleanup {
  bool abandoned = false;                ///< An unfinished copy was removed.
  std::optional<QualifiedName> dropped;  ///< The old table that a finished conversion kept.
};

/// Removes whatever an online conversion or a reclaim of the table has left, stopping one that is running.
Cleanup clean_up(Session& session, const QualifiedName& table);

}  // namespace ebbkeep
