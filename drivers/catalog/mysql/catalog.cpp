#include <map>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/catalog/dialects.h"
#include "drivers/db/mysql/cluster.h"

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
  relation.has_children = has(row["options"], "partitioned");
  // Rows deleted from a system-versioned table stay in its history. Those of a MERGE table are other tables' rows.
  const bool plain = row["type"].text() == "BASE TABLE" && !has(row["engine"], "MRG_");
  relation.kind = row["type"].text() == "VIEW" ? RelationKind::view
                  : !plain                     ? RelationKind::other
                  : relation.has_children      ? RelationKind::partitioned
                                               : RelationKind::table;
  relation.estimated_rows = row["estimated_rows"].maybe_integer().value_or(0);
  relation.transactional = row["transactional"].flag();
}

void read_column(Relation& relation, const Row& row) {
  const bool generated = has(row["extra"], "VIRTUAL") || has(row["extra"], "STORED");
  // MariaDB spells a default of NULL as that word.
  const bool has_default =
      (!row["fallback"].null() && row["fallback"].text() != "NULL") || has(row["extra"], "auto_increment");
  relation.columns.push_back({row["name"].text(), row["type"].text(), time_kind(row["base_type"].text()),
                              row["not_null"].flag(), has_default, generated});
  relation.columns.back().counts_trailing_spaces =
      has(row["collation_name"], "_0900_") || has(row["collation_name"], "_nopad_");
  relation.rights.select &= has(row["rights"], "select");
  relation.rights.insert &= has(row["rights"], "insert");
  relation.rights.update &= has(row["rights"], "update");
}

void read_index_part(Relation& relation, const Row& row) {
  if (relation.indexes.empty() || relation.indexes.back().name != row["name"].text()) {
    relation.indexes.push_back({.name = row["name"].text(),
                                .primary = row["name"].text() == "PRIMARY",
                                .unique = row["is_unique"].flag(),
                                .constraint = row["is_unique"].flag(),
                                .ordered = true});
  }
  relation.indexes.back().ordered &= row["ordered"].flag();
  relation.indexes.back().columns.push_back(row["column_name"].maybe_text().value_or(""));
}

using ByName = std::map<std::string, Relation*>;

/// information_schema lists no rights that come through roles, so where it shows no DELETE the server is asked.
void check_delete(Connection& db, const std::string& database, const ByName& relations) {
  ByName doubtful = relations;
  for (const Row& row : db.rows(fmt::format(
           "SELECT NULL AS relation FROM information_schema.USER_PRIVILEGES WHERE {0} UNION ALL "
           "SELECT NULL FROM information_schema.SCHEMA_PRIVILEGES WHERE {0} AND {1} LIKE TABLE_SCHEMA UNION ALL "
           "SELECT TABLE_NAME FROM information_schema.TABLE_PRIVILEGES WHERE {0} AND TABLE_SCHEMA = {1}",
           fmt::format("PRIVILEGE_TYPE = 'DELETE' AND HEX(GRANTEE) = HEX({})", grantee), db.literal(database)))) {
    if (row["relation"].null()) return;
    doubtful.erase(row["relation"].text());
  }
  for (const auto& [name, relation] : doubtful) {
    try {
      db.run(fmt::format("EXPLAIN DELETE FROM {} WHERE false", db.quote(relation->name)));
    } catch (const DatabaseError& error) {
      if (error.ends_session()) throw;
      relation->rights.remove = error.fault() != Fault::privilege;
      if (!relation->exists()) relation->rights.select = relation->rights.remove;
    }
  }
}

void describe_database(Connection& db, const Server& server, const std::string& database, const ByName& relations) {
  std::vector<std::string> names;
  for (const auto& [name, relation] : relations) names.push_back(db.literal(name));
  // Given one name, MariaDB opens only that table; given a list, it lists the whole database first.
  const std::string wanted = fmt::format("TABLE_SCHEMA = {} AND TABLE_NAME {}", db.literal(database),
                                         names.size() == 1 ? "= " + names.front() : "IN (" + join(names) + ")");
  // A multi-valued index has no entry for a row whose array is empty.
  const std::string_view usable =
      server.mariadb ? "IGNORED = 'NO'" : "IS_VISIBLE = 'YES' AND coalesce(lower(EXPRESSION), '') NOT LIKE '% array)%'";
  const auto for_rows = [&](std::string_view file, void (*read)(Relation&, const Row&)) {
    for (const Row& row :
         db.rows(fmt::format(fmt::runtime(sql_file(file)), fmt::arg("wanted", wanted), fmt::arg("usable", usable)))) {
      if (const auto found = relations.find(row["relation"].text()); found != relations.end())
        read(*found->second, row);
    }
  };
  for_rows("catalog/mysql/tables.sql", read_table);
  for_rows("catalog/mysql/columns.sql", read_column);
  for_rows("catalog/mysql/indexes.sql", read_index_part);
  check_delete(db, database, relations);
}

}  // namespace

Server inspect_server(Session& session) {
  const Row row =
      session.db.row(fmt::format(fmt::runtime(sql_file("catalog/mysql/server.sql")), fmt::arg("account", grantee),
                                 fmt::arg("now", session.db.micros(session.sql().now()))));
  if (row["database_name"].null()) throw std::runtime_error("the URL names no database; end it with /NAME");
  Server server{.dialect = Dialect::mysql,
                .mariadb = has(row["version"], "MariaDB"),
                .galera = in_cluster(session.db),
                .version = version_number(row["version"].text())};
  server.user = row["account"].text();
  server.database = row["database_name"].text();
  server.read_only = row["read_only"].flag();
  server.zone = row["zone"].text();
  server.now = row["now"].instant();
  return server;
}

void describe(Session& session, const Server& server, std::vector<Relation>& relations) {
  std::map<std::string, ByName> by_schema;
  for (Relation& relation : relations) by_schema[relation.name.schema].emplace(relation.name.name, &relation);
  for (const auto& [schema, by_name] : by_schema) {
    describe_database(session.db, server, schema.empty() ? server.database : schema, by_name);
  }
}

}  // namespace ebbkeep::mysql
