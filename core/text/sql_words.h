#pragma once

#include <set>
#include <string>
#include <string_view>

// What ebbkeep needs to know of a PostgreSQL statement's words, short of parsing it.
namespace ebbkeep {

/// In lower case.
using FunctionNames = std::set<std::string>;

/// Whether the statement has a quoted name outside the schema `ebbkeep`, or changes a table outside it. ebbkeep quotes
/// every name of a user's, but the server quotes only where it must in the statements that it composes.
bool names_users_table(std::string_view sql);

/// Every name that stands before a parenthesis without `pg_catalog.` before it. Strings count, since they may be run.
FunctionNames possible_calls(std::string_view sql);

/// Puts `pg_catalog.` before each bare call of one of the functions. Strings, comments and quoted names stay as they
/// are, and so does everything after a backslash in a plain string, whose meaning depends on a setting.
std::string qualify_calls(std::string_view sql, const FunctionNames& functions);

}  // namespace ebbkeep
