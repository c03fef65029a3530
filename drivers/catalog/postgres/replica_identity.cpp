#include "drivers/catalog/postgres/replica_identity.h"

#include <fmt/core.h>

namespace ebbkeep::postgres {

std::map<std::int64_t, Problem> missing_replica_identities(Session& session, const std::vector<const Relation*>& tables,
                                                           RowChange change) {
  if (tables.empty()) return {};
  std::vector<std::string> oids;
  oids.reserve(tables.size());
  for (const Relation* table : tables) oids.push_back(std::to_string(table->oid));
  const bool deletes = change == RowChange::deletes;
  const ReadScope scope(session.db);
  std::map<std::int64_t, Problem> problems;
  for (const Row& row :
       session.db.rows(sql_file("catalog/postgres/replica_identity.sql"), {json_list(oids), deletes})) {
    const std::string& member = row["member"].text();
    problems[row["root"].integer()] = {
        fmt::format("publication {} sends the {} of {}, which has no key to identify its rows",
                    row["publication"].text(), deletes ? "deletes" : "updates", member),
        fmt::format("add a primary key, or: ALTER TABLE {} REPLICA IDENTITY FULL", member)};
  }
  return problems;
}

}  // namespace ebbkeep::postgres
