#include "drivers/catalog/mysql/grants.h"

#include <algorithm>
#include <string>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/text.h"

namespace ebbkeep::mysql {
namespace {

/// `scope` is what follows a grant's ON. It names databases by a LIKE pattern, unless it covers all.
bool may_cover_database(Connection& db, const std::string& scope, GrantedOn extent, const std::string& database) {
  const std::size_t end = scope.find("`.");
  if (!scope.starts_with('`') || end == std::string::npos)
    return extent == GrantedOn::any_table || scope.starts_with("*.*");
  if (extent == GrantedOn::all_tables && !scope.substr(end).starts_with("`.*")) return false;
  return db
      .value("SELECT LOWER(IF($1 = '', DATABASE(), $1)) LIKE LOWER($2)",
             {database, replace_all(scope.substr(1, end - 1), "``", "`")})
      .flag();
}

}  // namespace

// Unlike information_schema, SHOW GRANTS includes roles. It lists a partial revoke as a REVOKE, which a grant on some
// table may make good.
bool lacks_privilege(Connection& db, std::string_view privileges, GrantedOn extent, const std::string& database) {
  constexpr std::string_view on = " ON ";
  std::string granted;
  std::string revoked;
  for (const Row& row : db.rows("SHOW GRANTS")) {
    const std::string& grant = row.front().text();
    const std::size_t at = grant.find(on);
    if (at != std::string::npos && may_cover_database(db, grant.substr(at + on.size()), extent, database))
      (grant.starts_with("REVOKE") ? revoked : granted) += grant.substr(0, at) + ",";
  }
  return std::ranges::any_of(split_at(privileges, ','), [&](std::string_view name) {
    const auto covers = [&](const std::string& list) {
      return list.find(" ALL PRIVILEGES,") != std::string::npos ||
             list.find(fmt::format(" {},", trimmed(name))) != std::string::npos;
    };
    return !covers(granted) || (extent == GrantedOn::all_tables && covers(revoked));
  });
}

}  // namespace ebbkeep::mysql
