#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "core/plan/plan.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// The version of ebbkeep's own tables that this binary reads and writes.
inline constexpr int current_format = 3;

/// Why this role cannot use ebbkeep's schema: it may not read it, or its owner is not one to trust.
std::optional<Problem> schema_unreadable(Session& session);

/// The version in the database: 0 before the tables exist. Throws when it is newer than this binary's, and when
/// schema_unreadable finds a problem.
int stored_format(Session& session);

/// What to say when the role may not create the tables.
Problem schema_denial(const Server& server);

/// PostgreSQL only. Makes what this transaction creates belong to the role that owns ebbkeep's tables, if it can, and
/// keeps it on a Citus coordinator.
void act_as_keeper(Connection& db);

/// Runs DDL. When MySQL denies it, the error gains the GRANT of `privileges`, which the catalog cannot vouch for.
void needing_grant(const Server& server, std::string_view privileges, const std::function<void()>& work);

/// Creates or migrates ebbkeep's own tables, under a lock: it runs, in name order, each `<dialect>/schema/N_*.sql`
/// whose N is above the stored version, and then `<dialect>/routines/*.sql`. In MySQL's scripts `ebbkeep.x` stands for
/// that table's real name. Throws rather than add a table that a logical subscriber may lack. `inspect` is called
/// only to word a denial.
void migrate_schema(Session& session, const std::function<Server()>& inspect);

/// The plan for ebbkeep's own objects: what keeps them from being created, and a step that repairs their grants.
/// A line of `routines/` that reads `GRANT ... ON ebbkeep.x TO PUBLIC;` declares a right that applications need. Roles
/// that can read all of the user's tables get to read ebbkeep's, so that their backups go on working.
Plan plan_own_objects(Session& session, const Server& server);

}  // namespace ebbkeep
