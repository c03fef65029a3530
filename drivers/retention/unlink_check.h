#pragma once

#include "drivers/retention/references.h"

namespace ebbkeep::retention {

/// Throws Blocked if `unlink` would clear a column that a declaration may read, be it through views and routines. That
/// could make the declaration give up a row that it keeps. The purged table's own SQL may look at the rows that refer
/// to it, since only those of rows that go are cleared.
void require_unread_columns(Session& session, const Table& table, const ForeignKeys& keys,
                            const References& references);

}  // namespace ebbkeep::retention
