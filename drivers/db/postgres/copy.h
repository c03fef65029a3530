#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "drivers/db/connection.h"

namespace ebbkeep::postgres {

/// `COPY table (columns) FROM STDIN` on a PostgreSQL connection. `lines` holds rows in COPY's text format, each ended
/// by a newline, without octal or hexadecimal escapes.
void copy_in(Connection& db, const QualifiedName& table, const std::vector<std::string>& columns,
             std::string_view lines);

}  // namespace ebbkeep::postgres
