#include <map>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/catalog/dialects.h"

namespace ebbkeep::mysql {
namespace {

/// The account as information_schema spells a grantee: `'user'@'host'`.
constexpr std::string_view grantee =
    "CONCAT('''', LEFT(CURRENT_USER(), CHAR_LENGTH(CURRENT_USER()) - CHAR_LENGTH(SUBSTRING_INDEX(CURRENT_USER(), '@', "
    "-1)) - 1), "
    "'''@''', SUBSTRING_INDEX(CURRENT_USER(), '@', -1), '''')";

TimeKind time_kind(const std::string& type) {
  if (type == "timestamp") return TimeKind::instant;
  if (type == "datetime") return TimeKind::local;
  if (type == "date") return TimeKind::date;
  if (type.ends_with("int") && !type.ends_with("point")) return TimeKind::integer;
  return type == "decimal" || type == "double" || type == "float" ? TimeKind::number : TimeKind::none;
}

bool has(const Value& value, std::string_view word) {
  return !value.null() && value.text().find(word) != std::string::npos;
}

void read_table(Relation& relation, const Row& row) {
  relation.has_children = has(row[2], "partitioned");
  // Rows deleted from a system-versioned table stay in its history, so that counts as `other`.
  relation.kind = row[1].text() == "VIEW"         ? RelationKind::view
                  : row[1].text() != "BASE TABLE" ? RelationKind::other
                  : relation.has_children         ? RelationKind::partitioned
                                                  : RelationKind::table;
  relation.estimated_rows = row[3].maybe_integer().value_or(0);
  relation.transactional = row[4].flag();
}

void read_column(Relation& relation, const Row& row) {
  const bool generated = has(row[6], "VIRTUAL") || has(row[6], "STORED");
  // MariaDB spells a default of NULL as that word.
  const bool has_default = (!row[5].null() && row[5].text() != "NULL") || has(row[6], "auto_increment");
  relation.columns.push_back(
      {row[1].text(), row[2].text(), time_kind(row[3].text()), row[4].flag(), has_default, generated});
  relation.rights.select &= has(row[7], "select");
  relation.rights.insert &= has(row[7], "insert");
  relation.rights.update &= has(row[7], "update");
}

void read_index_part(Relation& relation, const Row& row) {
  if (relation.indexes.empty() || relation.indexes.back().name != row[1].text()) {
    relation.indexes.push_back({.name = row[1].text(),
                                .primary = row[1].text() == "PRIMARY",
                                .unique = row[3].flag(),
                                .constraint = row[3].flag(),
                                .ordered = row[4].flag()});
  }
  relation.indexes.back().columns.push_back(row[2].maybe_text().value_or(""));
}

/// information_schema lists no rights that come through roles, so where it shows no DELETE the server is asked.
void check_delete(Connection& db, const std::map<std::string, Relation*>& relations) {
  std::map<std::string, Relation*> doubtful = relations;
  for (const Row& row : db.rows(fmt::format(
           "SELECT NULL FROM information_schema.USER_PRIVILEGES WHERE {0} UNION ALL "
           "SELECT NULL FROM information_schema.SCHEMA_PRIVILEGES WHERE {0} AND DATABASE() LIKE TABLE_SCHEMA UNION ALL "
           "SELECT TABLE_NAME FROM information_schema.TABLE_PRIVILEGES WHERE {0} AND TABLE_SCHEMA = DATABASE()",
           fmt::format("PRIVILEGE_TYPE = 'DELETE' AND HEX(GRANTEE) = HEX({})", grantee)))) {
    if (row[0].null()) return;
    doubtful.erase(row[0].text());
  }
  for (const auto& [name, relation] : doubtful) {
    try {
      db.run(fmt::format("EXPLAIN DELETE FROM {} WHERE false", db.quote(name)));
    } catch (const DatabaseError& error) {
      if (error.ends_session()) throw;
      relation->rights.remove = error.fault() != Fault::privilege;
      if (!relation->exists()) relation->rights.select = relation->rights.remove;
    }
  }
}

}  // namespace

Server inspect_server(Session& session) {
  const Row row = session.db
                      .rows(fmt::format("SELECT VERSION(), {}, DATABASE(), @@global.read_only + 0, "
                                        "IF(@@global.time_zone = 'SYSTEM', @@system_time_zone, @@global.time_zone), {}",
                                        grantee, session.db.micros("NOW(6)")))
                      .at(0);
  if (row[2].null()) throw std::runtime_error("the URL names no database; end it with /NAME");
  Server server{.dialect = Dialect::mysql, .mariadb = has(row[0], "MariaDB"), .version = version_number(row[0].text())};
  server.user = row[1].text();
  server.database = row[2].text();
  server.read_only = row[3].text() != "0";
  server.zone = row[4].text();
  server.now = row[5].instant();
  return server;
}

void describe(Session& session, const Server& server, std::vector<Relation>& relations) {
  Connection& db = session.db;
  std::map<std::string, Relation*> by_name;
  std::vector<std::string> names;
  for (Relation& relation : relations) {
    by_name.emplace(relation.name.name, &relation);
    names.push_back(db.literal(relation.name.name));
  }
  // Given one name, MariaDB opens only that table; given a list, it lists the whole database first.
  const std::string wanted = fmt::format("TABLE_SCHEMA = {} AND TABLE_NAME {}", db.literal(server.database),
                                         names.size() == 1 ? "= " + names.front() : "IN (" + join(names) + ")");
  const auto for_rows = [&](const std::string& sql, void (*read)(Relation&, const Row&)) {
    for (const Row& row : db.rows(sql)) {
      if (const auto found = by_name.find(row[0].text()); found != by_name.end()) read(*found->second, row);
    }
  };
  for_rows(
      "SELECT TABLE_NAME, TABLE_TYPE, CREATE_OPTIONS, TABLE_ROWS, ENGINE IN (SELECT ENGINE FROM "
      "information_schema.ENGINES "
      "WHERE TRANSACTIONS = 'YES' AND SAVEPOINTS = 'YES') FROM information_schema.TABLES WHERE " +
          wanted,
      read_table);
  for_rows(
      "SELECT TABLE_NAME, COLUMN_NAME, COLUMN_TYPE, DATA_TYPE, IS_NULLABLE = 'NO', COLUMN_DEFAULT, EXTRA, PRIVILEGES "
      "FROM information_schema.COLUMNS WHERE " +
          wanted + " ORDER BY ORDINAL_POSITION",
      read_column);
  for_rows(
      fmt::format(
          "SELECT TABLE_NAME, INDEX_NAME, IF(SUB_PART IS NULL, COLUMN_NAME, NULL), NON_UNIQUE = 0, "
          "INDEX_TYPE = 'BTREE' AND {} FROM information_schema.STATISTICS WHERE {} ORDER BY INDEX_NAME, SEQ_IN_INDEX",
          server.mariadb ? "IGNORED = 'NO'" : "IS_VISIBLE = 'YES'", wanted),
      read_index_part);
  check_delete(db, by_name);
}

}  // namespace ebbkeep::mysql
