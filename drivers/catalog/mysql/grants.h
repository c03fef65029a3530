#pragma once

#include <string>
#include <string_view>

#include "drivers/db/connection.h"

namespace ebbkeep::mysql {

/// Of a database.
enum class GrantedOn { any_table, all_tables };

/// Whether one of the privileges, listed as in a GRANT, is not granted so, not even through a role. The database
/// is the connection's unless one is named.
bool lacks_privilege(Connection& db, std::string_view privileges, GrantedOn extent = GrantedOn::any_table,
                     const std::string& database = "");

}  // namespace ebbkeep::mysql
