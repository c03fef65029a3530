#include "drivers/online/definition.h"

#include <map>

#include "core/text/text.h"
#include "drivers/catalog/postgres/replacement.h"
#include "drivers/online/table_copy.h"

namespace ebbkeep::online {
namespace {

/// The server then prints every name with its schema, and constants the same way each time.
std::vector<Row> read_qualified(Connection& db, std::string_view file, const Parameters& parameters) {
  db.run("SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL DateStyle = ISO; SET LOCAL TimeZone = UTC");
  std::vector<Row> rows = db.rows(postgres::replacement_sql(file), parameters);
  db.run("SET LOCAL TimeZone TO DEFAULT");
  return rows;
}

}  // namespace

std::string Definition::fingerprint() const {
  std::string text = join(shape, "\n") + "\n" + join(create, "\n") + "\n" + join(checks, "\n");
  for (const IndexStatement& index : indexes) text += "\n" + index.sql;
  return text;
}

Definition read_definition(Connection& db, const TableCopy& copy) {
  Definition definition;
  const std::map<std::string_view, std::vector<std::string>*> lists{
      {"shape", &definition.shape},          {"create", &definition.create}, {"grant", &definition.grants},
      {"related", &definition.related},      {"lock", &definition.locks},    {"swap", &definition.swap},
      {"validate", &definition.validations}, {"check", &definition.checks},  {"stored", &definition.stored}};
  const Value time_column = copy.hypertable ? Value(copy.hypertable->time_column) : Value();
  for (const Row& row : read_qualified(db, "online/definition.sql", {copy.relation.oid, copy.workspace, time_column})) {
    const std::string& phase = row["phase"].text();
    const std::string& name = row["name"].text();
    const std::string& text = row["text"].text();
    if (phase == "index" || phase == "constraint") {
      definition.indexes.push_back({name, text, phase == "constraint"});
    } else if (phase == "immediate") {
      definition.immediate_keys.push_back({name, text, true});
    } else if (phase == "key") {
      definition.key.push_back({name, text});
    } else if (phase == "old_name") {
      definition.old_name = text;
    } else {
      lists.at(phase)->push_back(text);
    }
  }
  return definition;
}

std::vector<Problem> read_obstacles(Connection& db, std::uint32_t table, bool to_hypertable) {
  std::vector<Problem> problems;
  for (const Row& row : read_qualified(db, "online/obstacles.sql", {table, to_hypertable})) {
    problems.push_back({row["fact"].text(), row["remedy"].text()});
  }
  return problems;
}

std::set<std::string> read_traits(Connection& db, const QualifiedName& table) {
  std::set<std::string> traits;
  for (const Row& row : read_qualified(db, "catalog/postgres/traits.sql", {db.quote(table)}))
    traits.insert(row["trait"].text());
  return traits;
}

std::optional<std::string> read_delete_effect(Connection& db, std::uint32_t table) {
  const std::vector<Row> rows = read_qualified(db, "online/delete_effect.sql", {table});
  return rows.empty() ? std::nullopt : rows[0]["effect"].maybe_text();
}

}  // namespace ebbkeep::online
