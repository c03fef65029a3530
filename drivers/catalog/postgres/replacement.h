#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "drivers/db/session.h"

// What is common to all ways of putting another table in the place of a PostgreSQL table.
namespace ebbkeep::postgres {

/// The embedded SQL file at `path`, in which `:replacement_statements` and `:replacement_obstacles` stand for the
/// queries in the files of those names. Both take the table's oid from $1.
std::string replacement_sql(std::string_view path);

/// The declared SQL that may know the table by its OID, and so would keep other rows once it is replaced.
std::vector<Problem> identity_obstacles(const Config& config, const QualifiedName& table);

}  // namespace ebbkeep::postgres
