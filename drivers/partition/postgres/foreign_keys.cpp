#include "drivers/partition/postgres/foreign_keys.h"

#include <fmt/core.h>

#include "drivers/partition/postgres/locks.h"
#include "drivers/state/schema.h"

namespace ebbkeep::partition {

CatalogPath::CatalogPath(Connection& db)
    : scope_(db), db_(db), former_(db.value("SELECT current_setting('search_path')")) {
  db.run("SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres");
}

void CatalogPath::restore() {
  db_.run("SELECT set_config('search_path', $1, true)", {former_});
}

ForeignKeys read_foreign_keys(Session& session, const Relation& table) {
  Connection& db = session.db;
  ForeignKeys keys;
  for (const Row& row : db.rows(sql_file("partition/postgres/foreign_keys.sql"), {table.oid})) {
    if (row["lockable"].flag()) keys.neighbours.push_back(row["other_table"].text());
    if (!row["incoming"].flag()) continue;
    const std::string& name = row["name"].text();
    const std::string& referring = row["referring_table"].text();
    keys.drop.push_back(fmt::format("ALTER TABLE {} DROP CONSTRAINT {}", referring, db.quote(name)));
    keys.add_again.push_back(row["add_again"].text());
    if (!row["comment_again"].null()) keys.add_again.push_back(row["comment_again"].text());
    if (row["validated"].flag()) {
      keys.add_again.push_back(fmt::format(
          "INSERT INTO ebbkeep.unvalidated_keys VALUES ({}, {}, {}, {}) ON CONFLICT DO NOTHING",
          db.literal(table.name.schema), db.literal(table.name.name), db.literal(referring), db.literal(name)));
    }
    const std::string key = fmt::format("foreign key {} of {}", name, referring);
    if (!row["missing_grant"].null()) {
      keys.obstacles.push_back({key + " cannot be pointed at the partitioned table", row["missing_grant"].text()});
    } else if (!row["disabled_on"].null() && table.kind == RelationKind::partitioned) {
      keys.obstacles.push_back({key + " has a disabled trigger, which would be enabled again",
                                fmt::format("ALTER TABLE {} ENABLE TRIGGER ALL", row["disabled_on"].text())});
    } else if (row["checked_at_once"].flag()) {
      keys.obstacles.push_back({key + " would be checked again with writers locked out, before PostgreSQL 18",
                                "drop it for the conversion and add it again afterwards: " + keys.drop.back()});
    }
  }
  return keys;
}

std::vector<UnvalidatedKey> unvalidated_keys(Session& session, const Server& server,
                                             const std::optional<QualifiedName>& table) {
  std::vector<UnvalidatedKey> keys;
  if (server.format != current_format) return keys;
  const QualifiedName name = table.value_or(QualifiedName{});
  for (const Row& row : session.db.rows("SELECT referring_table, key_name FROM ebbkeep.unvalidated_keys "
                                        "WHERE $2 = '' OR (schema_name, table_name) = ($1, $2)",
                                        {name.schema, name.name})) {
    keys.push_back({row["referring_table"].text(), row["key_name"].text()});
  }
  return keys;
}

void validate(Session& session, const UnvalidatedKey& key) {
  Connection& db = session.db;
  Transaction transaction(db);
  const Parameters names{key.referring_table, key.name};
  if (!db.rows("SELECT FROM pg_constraint WHERE conrelid = to_regclass($1) AND conname = $2", names).empty()) {
    lock_definition(session, key.referring_table);
    db.run(fmt::format("ALTER TABLE {} VALIDATE CONSTRAINT {}", key.referring_table, db.quote(key.name)));
  }
  db.run("DELETE FROM ebbkeep.unvalidated_keys WHERE (referring_table, key_name) = ($1, $2)", names);
  transaction.commit();
}

}  // namespace ebbkeep::partition
