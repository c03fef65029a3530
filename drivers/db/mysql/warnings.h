#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "drivers/db/connection.h"

namespace ebbkeep::mysql {

/// The code that stands for those warnings which the server has counted, and had no room to list.
inline constexpr std::int64_t unlisted_warnings = INT64_MAX;

/// The last statement's warnings by their code, without those that only call its syntax deprecated.
std::map<std::int64_t, std::string> value_warnings(Connection& db);

}  // namespace ebbkeep::mysql
