#pragma once

#include <string_view>

#include "drivers/db/connection.h"

namespace ebbkeep::mysql {

/// Of the connection's database.
enum class GrantedOn { any_table, all_tables };

/// Whether one of the privileges, listed as in a GRANT, is not granted so, not even through a role.
bool lacks_privilege(Connection& db, std::string_view privileges, GrantedOn extent = GrantedOn::any_table);

}  // namespace ebbkeep::mysql
