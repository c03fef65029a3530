#pragma once

#include "drivers/retention/references.h"

namespace ebbkeep::retention {

/// Throws Blocked unless ebbkeep can see, lock and judge all that the table's deletes reach. Sets each link's `exact`.
void require_safe_deletes(Session& session, const Server& server, const Table& table, const ExpirySql& terms,
                          const ForeignKeys& keys, References& references);

}  // namespace ebbkeep::retention
