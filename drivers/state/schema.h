#pragma once

#include "drivers/db/session.h"

namespace ebbkeep {

/// The version of ebbkeep's own tables that this binary reads and writes.
inline constexpr int current_format = 3;

/// The version in the database: 0 before the tables exist. Throws when it is newer than this binary's.
int stored_format(Session& session);

/// What to say when the role may not create them.
Problem schema_denial(const Server& server);

/// On PostgreSQL, makes what this transaction creates belong to the role that ebbkeep's tables do, if it can.
void act_as_keeper(Connection& db);

/// Runs DDL. When MySQL denies it, the error gains the GRANT of `privileges`, which the catalog cannot vouch for.
void needing_grant(const Server& server, std::string_view privileges, const std::function<void()>& work);

/// Creates or migrates ebbkeep's own tables, under a lock: it runs, in name order, each `<dialect>/schema/N_*.sql`
/// whose N is above the stored version, and then `<dialect>/routines/*.sql`. In MySQL's scripts `ebbkeep.x` stands for
/// that table's real name.
void migrate_schema(Session& session);

}  // namespace ebbkeep
