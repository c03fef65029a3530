#pragma once

#include "drivers/db/connection.h"

// pg_dump lists tables in its snapshot and then locks them by name, so it fails if one is dropped or replaced in
// between.
namespace ebbkeep::postgres {

/// Whether pg_dump is connected to this database.
bool dump_is_running(Connection& db);

/// Throws Fault::conflict if so. Call it last in a transaction that drops or renames a table.
void yield_to_dumps(Connection& db);

}  // namespace ebbkeep::postgres
