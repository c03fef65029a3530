// What stops a table from becoming a hypertable, and a hypertable from being compressed.
#include <algorithm>

#include <fmt/core.h>

#include "core/model/quote.h"
#include "core/model/type_fit.h"
#include "core/plan/planner.h"
#include "core/text/text.h"

namespace ebbkeep {
namespace {

using Problems = std::vector<Problem>;

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace

Problem key_obstacle(const Relation& relation, const Index& index, const std::string& time) {
  const auto quote = [](const auto& name) { return quote_name(Dialect::postgres, name); };
  const std::string_view kind = index.primary ? "primary key" : index.exclusion ? "exclusion constraint" : "unique key";
  const std::string fact = fmt::format("{} ({}) lacks {}", kind, join(index.columns), time);
  if (index.exclusion || contains(index.columns, "") || (!index.ordered && !index.constraint)) {
    return {fmt::format("{} {} lacks {}", kind, index.name, time),
            fmt::format("recreate it with {}{} among its key columns, after: {}", quote(time),
                        index.exclusion ? " WITH =" : "",
                        index.constraint
                            ? fmt::format("ALTER TABLE {} DROP CONSTRAINT {}", quote(relation.name), quote(index.name))
                            : "DROP INDEX " + quote(QualifiedName{relation.name.schema, index.name}))};
  }
  std::vector<std::string> columns = index.columns;
  columns.push_back(time);
  const std::string list = quote_names(Dialect::postgres, columns);
  const std::string sql =
      index.constraint
          ? fmt::format("ALTER TABLE {0} DROP CONSTRAINT {1}, ADD CONSTRAINT {1} {2} ({3})", quote(relation.name),
                        quote(index.name), index.primary ? "PRIMARY KEY" : "UNIQUE", list)
          : fmt::format("DROP INDEX {}; CREATE UNIQUE INDEX {} ON {} ({})",
                        quote(QualifiedName{relation.name.schema, index.name}), quote(index.name), quote(relation.name),
                        list);
  return {fact, fmt::format("rebuild it as ({}): {}", join(columns), sql)};
}

Problems conversion_obstacles(const Table& table, const Facts& facts) {
  const Relation& relation = table.relation;
  const TimeColumn time = table.time().value();
  const std::string name = quote_name(Dialect::postgres, relation.name);
  const std::string column = quote_name(Dialect::postgres, time.name);
  Problems problems = relation.obstacles;
  if (facts.has_rows) problems.insert(problems.end(), relation.incoming_keys.begin(), relation.incoming_keys.end());
  for (const Index& index : relation.indexes) {
    if ((index.unique || index.exclusion) && !contains(index.columns, time.name)) {
      problems.push_back(key_obstacle(relation, index, time.name));
    }
  }
  if (time.is_epoch() && time.type != "bigint" && (time.type != "integer" || time.unit != TimeUnit::s)) {
    problems.push_back({fmt::format("{} has type {}, which cannot partition a hypertable", time.name, time.type),
                        retype_sql(Dialect::postgres, relation.name, time.name, "bigint")});
  }
  if (!time.is_epoch() && time.type != "date" && !time.type.ends_with(" time zone")) {
    const char* const base = time.is_instant() ? "timestamptz" : time.whole_days() ? "date" : "timestamp";
    problems.push_back(
        {fmt::format("{} has the domain type {}, which cannot partition a hypertable", time.name, time.type),
         retype_sql(Dialect::postgres, relation.name, time.name, base)});
  }
  if (relation.column(time.name)->generated) {
    problems.push_back({fmt::format("{} is generated, so it cannot partition a hypertable", time.name),
                        "remove chunk_interval and compress_after, or name another time_column"});
  }
  if (facts.undated_rows) {
    problems.push_back({fmt::format("some rows have a NULL or infinite {}", time.name),
                        fmt::format("give them a time: UPDATE {0} SET {1} = ... WHERE {1} IS NULL{2}", name, column,
                                    time.is_epoch() ? "" : fmt::format(" OR NOT isfinite({})", column))});
  }
  return problems;
}

Problems compression_obstacles(const Table& table, const Server& server) {
  const Layout& layout = table.declared.layout;
  Problems problems;
  require_columns(table.relation, "segmentby", layout.segmentby.value_or(std::vector<std::string>{}), problems);
  for (const OrderColumn& order : layout.orderby.value_or(std::vector<OrderColumn>{})) {
    require_columns(table.relation, "orderby", {order.name}, problems);
  }
  for (const Index& index : table.relation.indexes) {
    if (!index.exclusion) continue;
    problems.push_back(
        {fmt::format("exclusion constraint {} prevents compression", index.name),
         fmt::format("set compress_after = \"never\", or: ALTER TABLE {} DROP CONSTRAINT {}",
                     quote_name(Dialect::postgres, table.relation.name), quote_name(Dialect::postgres, index.name))});
  }
  for (const Column& column : table.relation.columns) {
    if (server.timescale_version >= 21600 || !column.referencing ||
        (layout.segmentby && contains(*layout.segmentby, column.name)))
      continue;
    problems.push_back(
        {fmt::format("before TimescaleDB 2.16, compression needs the foreign key column {} in segmentby", column.name),
         "add it there, or upgrade the extension"});
  }
  if (table.relation.row_security) {
    problems.push_back({"row-level security prevents compression",
                        fmt::format("set compress_after = \"never\", or: ALTER TABLE {} DISABLE ROW LEVEL SECURITY",
                                    quote_name(Dialect::postgres, table.relation.name))});
  }
  return problems;
}

}  // namespace ebbkeep
