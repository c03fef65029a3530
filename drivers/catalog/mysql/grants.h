#pragma once

#include <string_view>

#include "drivers/db/connection.h"

namespace ebbkeep::mysql {

/// Whether one of the privileges, listed as in a GRANT, is granted on nothing in the connection's database, not even
/// through a role.
bool lacks_privilege(Connection& db, std::string_view privileges);

}  // namespace ebbkeep::mysql
