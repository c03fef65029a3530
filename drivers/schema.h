#pragma once

#include "drivers/session.h"

namespace ebbkeep {

/// The version of ebbkeep's own tables that this binary reads and writes.
inline constexpr int current_format = 1;

/// The version in the database: 0 before the tables exist. Throws when it is newer than this binary's.
int stored_format(Session& session);

/// What to say when the role may not create them.
Problem schema_denial(const Server& server);

/// Creates or migrates ebbkeep's own tables, under a lock: it runs, in name order, each `<dialect>/schema/N_*.sql`
/// whose N is above the stored version. In MySQL's scripts `ebbkeep.x` stands for that table's real name.
void prepare_schema(Session& session);

}  // namespace ebbkeep
