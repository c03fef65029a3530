#pragma once

#include <string_view>

#include "drivers/db/connection.h"

namespace ebbkeep::mysql {

/// Whether a MySQL connection is to a node of a Galera cluster. It asks the server nothing.
bool in_cluster(Connection& db);

/// On such a node, Transaction::lock writes to this table. Like the locks, it is one for the database, whatever the
/// table prefix.
inline constexpr std::string_view create_lock_table =
    "CREATE TABLE IF NOT EXISTS ebbkeep_locks (name VARBINARY(64) PRIMARY KEY, taken BIGINT NOT NULL) ENGINE = InnoDB";

}  // namespace ebbkeep::mysql
