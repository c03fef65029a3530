#include "drivers/db/postgres/owner_functions.h"

#include <fmt/core.h>

#include "drivers/db/session.h"

namespace ebbkeep::postgres {
namespace {

Value rights_beyond(Connection& db, const Row& found) {
  return db.value(sql_file("db/postgres/beyond_owner.sql"), {found["owner"]});
}

Problem lent_rights(const Server& server, const Row& found, const Value& exposed) {
  const std::string& function = found["function"].text();
  return {fmt::format("{} would run with the rights of {}, such as those on {}, which its owner {} lacks", function,
                      server.user, exposed.text(), found["owner"].text()),
          fmt::format("have it run as its owner: ALTER FUNCTION {} SECURITY DEFINER", function)};
}

}  // namespace

std::map<QualifiedName, Problem> find_unreadable(Connection& db, const Server& server) {
  std::map<QualifiedName, Problem> found;
  std::map<std::string, Value> exposed;
  for (const Row& row : db.rows(sql_file("db/postgres/read_code.sql"))) {
    const auto [entry, fresh] = exposed.try_emplace(row["owner"].text());
    if (fresh) entry->second = rights_beyond(db, row);
    if (entry->second.null()) continue;
    const QualifiedName name{row["nspname"].text(), row["relname"].text()};
    Problem problem = lent_rights(server, row, entry->second);
    problem.fact = fmt::format("when {} is read, {}", to_string(name), problem.fact);
    found.emplace(name, std::move(problem));
  }
  return found;
}

void refuse_owner_functions(Connection& db, const Server& server, const QualifiedName& hypertable, Upkeep upkeep) {
  if (!server.has_lesser_functions) return;
  for (const Row& row : db.rows(sql_file("db/postgres/owner_functions.sql"),
                                {hypertable.schema, hypertable.name, upkeep == Upkeep::refresh})) {
    if (const Value exposed = rights_beyond(db, row); !exposed.null()) {
      throw DatabaseError(Fault::privilege, "42501", to_string(lent_rights(server, row, exposed)));
    }
  }
}

}  // namespace ebbkeep::postgres
