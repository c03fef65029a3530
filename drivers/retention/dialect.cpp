#include "drivers/retention/dialect.h"

#include <fmt/core.h>

#include "drivers/retention/refusal.h"

namespace ebbkeep::retention {

RetentionDialect dialect_of(Dialect dialect) {
  if (dialect == Dialect::postgres) return {postgres::part_access(), postgres::row_access(), postgres::schema_checks()};
  return {mysql::part_access(), mysql::row_access(), mysql::schema_checks()};
}

std::string values_sql(const Session& session, const Relation& table, const TimeColumn& time, std::string_view rest,
                       std::string_view order, int limit) {
  return fmt::format("(SELECT {0} AS v FROM {1} {2} {0} {3} {4} LIMIT {5})", session.db.quote(time.name),
                     session.db.quote(table.name), rest, time.format ? "IS NOT NULL" : "<> 0", order, limit);
}

std::string archived_columns(Dialect dialect, const Relation& table, const Relation& archive) {
  std::vector<std::string> names;
  for (const Column& column : table.columns) {
    const Column* target = archive.column(column.name, dialect);
    if (target == nullptr ? !column.generated : !target->generated) names.push_back(column.name);
  }
  return quote_names(dialect, names);
}

void require_every_column(Session& session, const Server& server, const Relation& table) {
  if (const auto problem = dialect_of(session).checks.hidden_columns(session, server, table)) throw Blocked(*problem);
}

std::int64_t require_archived(std::int64_t deleted, std::int64_t archived, const Relation& archive) {
  if (deleted == archived) return deleted;
  throw DatabaseError(Fault::bad_row, "",
                      fmt::format("{} took {} of {} rows", to_string(archive.name), archived, deleted));
}

}  // namespace ebbkeep::retention
