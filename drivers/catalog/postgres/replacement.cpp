#include "drivers/catalog/postgres/replacement.h"

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/db/session.h"

namespace ebbkeep::postgres {

std::string replacement_sql(std::string_view path) {
  std::string sql{sql_file(path)};
  for (const std::string_view name : {"replacement_statements", "replacement_obstacles"}) {
    sql = replace_all(sql, fmt::format(":{}", name),
                      fmt::format("(\n{}\n) AS {}", sql_file(fmt::format("catalog/postgres/{}.sql", name)), name));
  }
  return sql;
}

}  // namespace ebbkeep::postgres
