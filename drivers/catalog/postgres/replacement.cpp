#include "drivers/catalog/postgres/replacement.h"

#include <fmt/core.h>

#include "core/purge/predicate.h"
#include "core/text/text.h"

namespace ebbkeep::postgres {

std::string replacement_sql(std::string_view path) {
  std::string sql{sql_file(path)};
  for (const std::string_view name : {"replacement_statements", "replacement_obstacles"}) {
    sql = replace_all(sql, fmt::format(":{}", name),
                      fmt::format("(\n{}\n) AS {}", sql_file(fmt::format("catalog/postgres/{}.sql", name)), name));
  }
  return sql;
}

std::vector<Problem> identity_obstacles(const Config& config, const QualifiedName& table) {
  std::vector<Problem> problems;
  for (const TableDeclaration& declared : config.tables) {
    const bool own = declared.name == table.name || declared.name == table.schema + "." + table.name;
    for (const std::string& sql : users_sql(declared.expiry)) {
      if (!reads_table_oids(sql) || !(own || sql.find(table.name) != std::string::npos)) continue;
      problems.push_back({fmt::format(R"(the declared SQL "{}" may know it by its OID, which would change)", sql),
                          "store and compare the table's name as text"});
    }
  }
  return problems;
}

}  // namespace ebbkeep::postgres
