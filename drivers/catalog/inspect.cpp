#include "drivers/catalog/inspect.h"

#include <map>
#include <sstream>

#include "drivers/catalog/dialects.h"
#include "drivers/state/records.h"
#include "drivers/state/schema.h"

namespace ebbkeep {

int version_number(const std::string& text) {
  std::istringstream parts(text);
  int number = 0;
  for (int place = 0; place < 3; ++place) {
    int part = 0;
    parts >> part;
    parts.ignore();
    number = number * 100 + part;
  }
  return number;
}

Server inspect_server(Session& session) {
  const ReadScope scope(session.db);
  Server server = for_dialect(session.db.dialect(), postgres::inspect_server, mysql::inspect_server)(session);
  server.seen_at = std::chrono::steady_clock::now();
  server.format = stored_format(session);
  return server;
}

std::vector<Relation> observe(Session& session, const Server& server, const std::vector<QualifiedName>& names) {
  std::map<QualifiedName, std::size_t> places;
  std::vector<Relation> distinct;
  for (const QualifiedName& name : names) {
    if (places.emplace(name, distinct.size()).second) distinct.push_back({.name = name});
  }
  if (distinct.empty()) return {};
  const ReadScope scope(session.db);
  for_dialect(session.db.dialect(), postgres::describe, mysql::describe)(session, server, distinct);
  if (distinct.size() == names.size()) return distinct;
  std::vector<Relation> relations;
  relations.reserve(names.size());
  for (const QualifiedName& name : names) relations.push_back(distinct[places.at(name)]);
  return relations;
}

Catalog inspect(Session& session, const std::optional<std::string>& only) {
  const Config& config = session.config;
  const ReadScope scope(session.db);
  Catalog catalog{.server = inspect_server(session)};

  // One look-up serves the tables and their archives.
  std::vector<QualifiedName> names;
  const auto look_up = [&](const std::string& name) { names.push_back(session.locate(name)); };
  for (const TableDeclaration& declared : config.tables) {
    if (only && declared.name != *only) continue;
    catalog.tables.push_back({.declared = declared});
    look_up(declared.name);
    if (declared.expiry.archives_to_table()) look_up(*declared.expiry.archive_to);
  }
  std::vector<Relation> relations = observe(session, catalog.server, names);

  auto next = relations.begin();
  for (Table& table : catalog.tables) {
    table.relation = std::move(*next++);
    if (table.declared.expiry.archives_to_table()) table.archive = std::move(*next++);
    if (table.relation.kind == RelationKind::continuous_aggregate && table.declared.of_aggregate) {
      table.declared.expiry.time.column = table.relation.hypertable.value().time_column;
    }
  }
  if (catalog.server.format == 0 || catalog.tables.empty()) return catalog;

  const Relation& first = catalog.tables.front().relation;
  const auto records = read_records(session, only && !first.has_parent ? std::optional(first.name) : std::nullopt);
  for (Table& table : catalog.tables) {
    if (const auto entry = records.find(table.relation.name); entry != records.end()) {
      table.record = entry->second.record;
      table.in_force = entry->second.in_force;
    }
    for (const QualifiedName& ancestor : table.relation.ancestors) {
      if (!table.in_force && !table.inherited && records.contains(ancestor))
        table.inherited = records.at(ancestor).in_force;
    }
  }
  return catalog;
}

}  // namespace ebbkeep
