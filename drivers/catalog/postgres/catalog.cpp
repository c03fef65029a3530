#include <map>

#include "core/text/text.h"
#include "drivers/catalog/dialects.h"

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
    Relation& relation = relations.at(static_cast<std::size_t>(row[0].integer()));
    relation.oid = static_cast<std::uint32_t>(row[1].integer());
    relation.name.schema = row[2].text();
    relation.kind = kind_of(row[3].text());
    relation.estimated_rows = row[4].integer();
    relation.has_children = row[5].flag();
    relation.row_security = row[6].flag();
    relation.referenced = row[14].flag();
    relation.unlogged = row[15].flag();
    relation.has_parent = row[16].flag();
    relation.owner = row[7].text();
    relation.owner_logs_in = row[17].flag();
    relation.rights = {row[8].flag(), row[9].flag(), row[10].flag(), row[11].flag(), row[12].flag(), row[13].flag()};
  }
}

/// Runs a query whose `$1` is the chosen relations' oids, and hands each row to the relations that it starts with.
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
    const auto [first, last] = by_oid.equal_range(row[0].integer());
    for (auto each = first; each != last; ++each) read(*each->second, row);
  }
}

}  // namespace

Server inspect_server(Session& session) {
  const Row row = session.db.rows(sql_file("catalog/postgres/server.sql")).at(0);
  Server server{.dialect = Dialect::postgres, .version = static_cast<int>(row[0].integer())};
  server.user = row[1].text();
  server.database = row[2].text();
  server.read_only = row[3].flag();
  server.zone = row[4].text();
  server.zone_ahead_of_utc = row[5].flag();
  server.now = row[6].instant();
  server.may_create_schema = row[7].flag();
  if (row[8].null()) {
    server.timescale = row[9].flag() ? Timescale::available : Timescale::absent;
    return server;
  }
  server.timescale = row[10].flag() ? Timescale::apache : Timescale::full;
  server.timescale_version = version_number(row[8].text());
  server.restoring = row[11].flag();
  server.scheduler_running = row[12].flag();
  server.hidden_schema = row[13].maybe_text();
  return server;
}

void describe(Session& session, const Server& server, std::vector<Relation>& relations) {
  Connection& db = session.db;
  find_relations(db, relations);
  const auto exists = [](const Relation& relation) { return relation.exists(); };
  for_rows(db, relations, exists, sql_file("catalog/postgres/columns.sql"), {}, [](Relation& relation, const Row& row) {
    relation.columns.push_back({row[1].text(), row[2].text(), static_cast<TimeKind>(row[3].integer()), row[4].flag(),
                                row[5].flag(), row[6].flag(), row[7].flag()});
  });
  for_rows(db, relations, exists, sql_file("catalog/postgres/indexes.sql"), {}, [](Relation& relation, const Row& row) {
    relation.indexes.push_back({row[1].text(), row[2].list(), row[3].flag(), row[4].flag(), row[5].flag(),
                                row[6].flag(), row[7].flag(), row[8].flag(), row[9].flag()});
  });
  const auto descends = [](const Relation& relation) { return relation.has_parent; };
  for_rows(db, relations, descends, sql_file("catalog/postgres/ancestors.sql"), {},
           [](Relation& relation, const Row& row) {
             relation.ancestors.push_back({row[1].text(), row[2].text()});
           });
  const auto secured = [](const Relation& relation) { return relation.row_security; };
  for_rows(db, relations, secured, sql_file("catalog/postgres/visible_rows.sql"), {},
           [](Relation& relation, const Row& row) {
             relation.rights.sees_every_row = row[1].flag();
             relation.rights.removes_every_row = row[1].flag() && row[2].flag();
           });
  if (!server.has_hypertables()) return;

  timescale::describe(session, server, relations);
  std::string obstacles(sql_file("catalog/timescale/obstacles.sql"));
  if (server.version >= 150000) obstacles += sql_file("catalog/timescale/schema_publications.sql");
  const auto plain = [](const Relation& relation) {
    return relation.kind == RelationKind::table || relation.kind == RelationKind::partitioned;
  };
  for_rows(db, relations, plain, obstacles, {server.timescale_version}, [](Relation& relation, const Row& row) {
    (row[3].flag() ? relation.incoming_keys : relation.obstacles).push_back({row[1].text(), row[2].text()});
  });
}

}  // namespace ebbkeep::postgres
