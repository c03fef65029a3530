#include "drivers/online/definition.h"

#include <map>

#include "core/text/text.h"
#include "drivers/db/session.h"

namespace ebbkeep::online {
namespace {

/// The server then prints every name with its schema, and constants the same way each time.
std::vector<Row> read_qualified(Connection& db, std::string_view file, const Parameters& parameters) {
  db.run("SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL DateStyle = ISO; SET LOCAL TimeZone = UTC");
  std::vector<Row> rows = db.rows(sql_file(file), parameters);
  db.run("SET LOCAL search_path TO DEFAULT; SET LOCAL TimeZone TO DEFAULT");
  return rows;
}

}  // namespace

std::string Definition::fingerprint() const {
  std::string text = join(shape, "\n") + "\n" + join(create, "\n");
  for (const IndexStatement& index : indexes) text += "\n" + index.sql;
  return text;
}

Definition read_definition(Connection& db, std::uint32_t table, const std::string& workspace) {
  Definition definition;
  const std::map<std::string_view, std::vector<std::string>*> lists{
      {"shape", &definition.shape},         {"create", &definition.create}, {"dress", &definition.dress},
      {"parent", &definition.parents},      {"lock", &definition.locks},    {"swap", &definition.swap},
      {"validate", &definition.validations}};
  for (const Row& row : read_qualified(db, "online/definition.sql", {table, workspace})) {
    const std::string& phase = row[0].text();
    if (phase == "index" || phase == "constraint") {
      definition.indexes.push_back({row[1].text(), row[2].text(), phase == "constraint"});
    } else if (phase == "old_name") {
      definition.old_name = row[2].text();
    } else {
      lists.at(phase)->push_back(row[2].text());
    }
  }
  return definition;
}

std::vector<Problem> read_obstacles(Connection& db, std::uint32_t table) {
  std::vector<Problem> problems;
  for (const Row& row : read_qualified(db, "online/obstacles.sql", {table})) {
    problems.push_back({row[0].text(), row[1].text()});
  }
  return problems;
}

}  // namespace ebbkeep::online
