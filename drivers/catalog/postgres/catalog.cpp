#include <algorithm>
#include <map>

#include "core/text/text.h"
#include "drivers/catalog/dialects.h"
#include "drivers/db/postgres/owner_functions.h"

namespace ebbkeep::postgres {
namespace {

RelationKind kind_of(const std::string& relkind) {
  if (relkind == "r") return RelationKind::table;
  if (relkind == "p") return RelationKind::partitioned;
  if (relkind == "v") return RelationKind::view;
  return relkind == "m" ? RelationKind::materialized_view : RelationKind::other;
}

void find_relations(Connection& db, std::vector<Relation>& relations) {
  std::vector<std::string> schemas;
  std::vector<std::string> names;
  for (const Relation& relation : relations) {
    schemas.push_back(relation.name.schema);
    names.push_back(relation.name.name);
  }
  for (const Row& row : db.rows(sql_file("catalog/postgres/relations.sql"), {json_list(schemas), json_list(names)})) {
    Relation& relation = relations.at(static_cast<std::size_t>(row["place"].integer()));
    relation.oid = static_cast<std::uint32_t>(row["oid"].integer());
    relation.name.schema = row["nspname"].text();
    relation.kind = kind_of(row["relkind"].text());
    relation.estimated_rows = row["estimated_rows"].integer();
    relation.has_children = row["has_children"].flag();
    relation.row_security = row["row_security"].flag();
    relation.referenced = row["referenced"].flag();
    relation.unlogged = row["unlogged"].flag();
    relation.has_parent = row["has_parent"].flag();
    relation.owner = row["owner"].text();
    relation.owner_logs_in = row["owner_logs_in"].flag();
    relation.reading_operators = row["reading_operators"].list();
    relation.rights = {row["may_use_schema"].flag(), row["may_select"].flag(), row["may_insert"].flag(),
                       row["may_update"].flag(),     row["may_delete"].flag(), row["owns"].flag()};
  }
}

/// Runs a query whose `$1` is the chosen relations' oids, and hands each row to the relation in its column `oid`.
void for_rows(Connection& db, std::vector<Relation>& relations, bool (*chosen)(const Relation&), std::string_view sql,
              Parameters parameters, void (*read)(Relation&, const Row&)) {
  std::multimap<std::int64_t, Relation*> by_oid;
  std::vector<std::string> oids;
  for (Relation& relation : relations) {
    if (!chosen(relation)) continue;
    by_oid.emplace(relation.oid, &relation);
    oids.push_back(std::to_string(relation.oid));
  }
  if (oids.empty()) return;
  parameters.insert(parameters.begin(), "{" + join(oids, ",") + "}");
  for (const Row& row : db.rows(sql, parameters)) {
    const auto [first, last] = by_oid.equal_range(row["oid"].integer());
    for (auto each = first; each != last; ++each) read(*each->second, row);
  }
}

}  // namespace

Server inspect_server(Session& session) {
  const Row row = session.db.row(sql_file("catalog/postgres/server.sql"));
  Server server{.dialect = Dialect::postgres, .version = static_cast<int>(row["version"].integer())};
  server.user = row["role"].text();
  server.database = row["database"].text();
  server.read_only = row["read_only"].flag();
  server.zone = row["zone"].text();
  server.now = row["now"].instant();
  server.may_create_schema = row["may_create"].flag();
  server.citus = row["citus"].flag();
  server.has_lesser_functions = row["has_lesser_functions"].flag();
  if (server.has_lesser_functions) server.unreadable = find_unreadable(session.db, server);
  refuse_statements_on(session.db, server.unreadable);
  if (row["timescale_version"].null()) {
    // Listing the available extensions reads a file for each, so it is left out where it makes no difference.
    if (std::ranges::any_of(session.config.tables, &TableDeclaration::wants_hypertable) &&
        !session.db.rows("SELECT FROM pg_available_extensions WHERE name = 'timescaledb'").empty()) {
      server.timescale = Timescale::available;
    }
    return server;
  }
  const Row extension = session.db.row(sql_file("catalog/timescale/server.sql"));
  server.timescale = extension["apache"].flag() ? Timescale::apache : Timescale::full;
  server.timescale_version = version_number(row["timescale_version"].text());
  server.restoring = extension["restoring"].flag();
  server.scheduler_running = extension["scheduler_running"].flag();
  server.hidden_schema = extension["hidden_schema"].maybe_text();
  return server;
}

void describe(Session& session, const Server& server, std::vector<Relation>& relations) {
  Connection& db = session.db;
  find_relations(db, relations);
  const auto exists = [](const Relation& relation) { return relation.exists(); };
  for_rows(db, relations, exists, sql_file("catalog/postgres/columns.sql"), {}, [](Relation& relation, const Row& row) {
    relation.columns.push_back({row["attname"].text(), row["type"].text(),
                                static_cast<TimeKind>(row["time_kind"].integer()), row["attnotnull"].flag(),
                                row["has_default"].flag(), row["generated"].flag(), row["referencing"].flag()});
  });
  for_rows(db, relations, exists, sql_file("catalog/postgres/indexes.sql"), {}, [](Relation& relation, const Row& row) {
    relation.indexes.push_back({row["relname"].text(), row["columns"].list(), row["indisprimary"].flag(),
                                row["indisunique"].flag(), row["indisexclusion"].flag(), row["backs_constraint"].flag(),
                                row["ordered"].flag(), row["arbiter"].flag(), row["loose"].flag()});
  });
  const auto descends = [](const Relation& relation) { return relation.has_parent; };
  for_rows(db, relations, descends, sql_file("catalog/postgres/ancestors.sql"), {},
           [](Relation& relation, const Row& row) {
             relation.ancestors.push_back({row["nspname"].text(), row["relname"].text()});
           });
  const auto secured = [](const Relation& relation) { return relation.row_security; };
  for_rows(db, relations, secured, sql_file("catalog/postgres/visible_rows.sql"), {},
           [](Relation& relation, const Row& row) {
             relation.rights.sees_every_row = row["reads"].flag();
             relation.rights.removes_every_row = row["reads"].flag() && row["deletes"].flag();
           });
  if (server.citus) {
    for_rows(db, relations, exists,
             "SELECT logicalrelid::oid AS oid FROM pg_dist_partition WHERE logicalrelid::oid = ANY ($1::oid[])", {},
             [](Relation& relation, const Row&) { relation.distributed = true; });
  }
  if (!server.has_hypertables()) return;

  timescale::describe(session, server, relations);
  std::string obstacles(sql_file("catalog/timescale/obstacles.sql"));
  if (server.version >= 150000) obstacles += sql_file("catalog/timescale/schema_publications.sql");
  const auto plain = [](const Relation& relation) {
    return relation.kind == RelationKind::table || relation.kind == RelationKind::partitioned;
  };
  for_rows(db, relations, plain, obstacles, {server.timescale_version}, [](Relation& relation, const Row& row) {
    (row["only_with_rows"].flag() ? relation.incoming_keys : relation.obstacles)
        .push_back({row["fact"].text(), row["remedy"].text()});
  });
}

}  // namespace ebbkeep::postgres
