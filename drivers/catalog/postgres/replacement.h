#pragma once

#include <string>
#include <string_view>

// What is common to all ways of putting another table in the place of a PostgreSQL table.
namespace ebbkeep::postgres {

/// The embedded SQL file at `path`, in which `:replacement_statements` and `:replacement_obstacles` stand for the
/// queries in the files of those names. Both take the table's oid from $1.
std::string replacement_sql(std::string_view path);

}  // namespace ebbkeep::postgres
