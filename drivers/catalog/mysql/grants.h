#pragma once

#include <initializer_list>
#include <string_view>

#include "drivers/db/connection.h"

namespace ebbkeep::mysql {

/// Whether one of the privileges is granted on nothing in the connection's database, not even through a role.
bool lacks_privilege(Connection& db, std::initializer_list<std::string_view> privileges);

}  // namespace ebbkeep::mysql
