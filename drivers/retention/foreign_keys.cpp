#include "drivers/retention/foreign_keys.h"

#include <algorithm>

namespace ebbkeep::retention {
namespace {

ForeignKeys read_postgres(Connection& db) {
  ForeignKeys found;
  for (const Row& row : db.rows(sql_file("retention/sql/foreign_keys.sql"))) {
    found.keys.push_back({row[0].text(),
                          {row[1].text(), row[2].text()},
                          {row[3].text(), row[4].text()},
                          row[5].text(),
                          row[6].list(),
                          row[7].list(),
                          row[8].flag(),
                          row[9].flag()});
  }
  if (found.keys.empty()) return found;
  for (const Row& row : db.rows(sql_file("retention/sql/relatives.sql"))) {
    found.relatives[{row[0].text(), row[1].text()}].push_back({{row[2].text(), row[3].text()}, row[4].flag()});
  }
  return found;
}

// Two queries, because MariaDB joins these views very slowly.
ForeignKeys read_mysql(Connection& db, const std::string& database) {
  const auto table = [&](const Value& schema, const Value& name) {
    return QualifiedName{schema.text() == database ? "" : schema.text(), name.text()};
  };
  const std::string users = " NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')";
  std::map<std::pair<QualifiedName, std::string>, ForeignKey> keys;
  for (const Row& row : db.rows("SELECT TABLE_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, REFERENCED_TABLE_SCHEMA, "
                                "REFERENCED_TABLE_NAME, COLUMN_NAME, REFERENCED_COLUMN_NAME "
                                "FROM information_schema.KEY_COLUMN_USAGE WHERE REFERENCED_TABLE_NAME IS NOT NULL "
                                "AND TABLE_SCHEMA" +
                                users + " ORDER BY ORDINAL_POSITION")) {
    const QualifiedName child = table(row[0], row[1]);
    // A rule that stays hidden is taken to be the one that can do harm.
    const ForeignKey blank{
        .name = row[2].text(), .child = child, .parent = table(row[3], row[4]), .on_delete = "CASCADE"};
    ForeignKey& key = keys.try_emplace({child, blank.name}, blank).first->second;
    key.child_columns.push_back(row[5].text());
    key.parent_columns.push_back(row[6].text());
  }
  if (keys.empty()) return {};
  for (const Row& row : db.rows("SELECT CONSTRAINT_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, DELETE_RULE "
                                "FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA" +
                                users)) {
    const auto key = keys.find({table(row[0], row[1]), row[2].text()});
    if (key != keys.end()) key->second.on_delete = row[3].text() == "NO ACTION" ? "RESTRICT" : row[3].text();
  }
  ForeignKeys found;
  for (auto& [name, key] : keys) found.keys.push_back(std::move(key));
  return found;
}

}  // namespace

bool ForeignKeys::overlap(const QualifiedName& a, const QualifiedName& b) const {
  const auto line = relatives.find(a);
  return a == b || (line != relatives.end() && std::ranges::count(line->second, b, &Relative::name) > 0);
}

std::vector<ForeignKey> ForeignKeys::into(const QualifiedName& table) const {
  std::vector<ForeignKey> found;
  std::ranges::copy_if(keys, std::back_inserter(found),
                       [&](const ForeignKey& key) { return overlap(key.parent, table); });
  return found;
}

ForeignKeys read_foreign_keys(Session& session, const Server& server) {
  return session.postgres() ? read_postgres(session.db) : read_mysql(session.db, server.database);
}

}  // namespace ebbkeep::retention
