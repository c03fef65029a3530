#include "drivers/aggregates/widen.h"

#include <map>

#include <fmt/core.h>

#include "core/text.h"
#include "core/type_fit.h"
#include "drivers/aggregates/statements.h"

namespace ebbkeep {
namespace {

using Types = std::map<std::string, std::string>;

/// A group has its source column's type, modifier and all. What an aggregate function returns has no modifier.
Types postgres_types(Session& session, const Aggregate& rollup, const std::string& query) {
  const AggregateDefinition& definition = *rollup.made();
  std::vector<std::string> fields;
  for (const AggregateColumn& column : definition.columns) {
    fields.push_back(fmt::format("pg_typeof(q.{})", session.db.quote(column.name)));
  }
  const ReadScope scope(session.db);
  const Row row =
      session.db.rows(fmt::format("SELECT {} FROM (SELECT) one LEFT JOIN ({}) q ON true", join(fields), query)).at(0);
  Types types;
  for (std::size_t i = 0; i < row.size(); ++i) {
    const Column& stored = *rollup.relation.column(definition.columns[i].name);
    // So a modifier there comes from a cast in the definition, and still holds.
    if (stored.type.find('(') == std::string::npos) types[stored.name] = row[i].text();
  }
  for (const std::string& group : definition.group_by) {
    if (const Column* column = rollup.source.relation.column(group)) types[group] = column->type;
  }
  return types;
}

Types mysql_types(Session& session, const std::string& query) {
  session.db.run(fmt::format(
      "DROP TEMPORARY TABLE IF EXISTS ebbkeep_types; CREATE TEMPORARY TABLE ebbkeep_types ({}) {}", hidden_key, query));
  Types types;
  for (const Row& row : session.db.rows("SHOW COLUMNS FROM ebbkeep_types")) types[row[0].text()] = row[1].text();
  types.erase("bucket");
  return types;
}

}  // namespace

void widen_columns(Session& session, const Aggregate& rollup, const Axis& axis) {
  const std::string query =
      empty_rollup_query(session, *rollup.made(), axis, session.db.quote(rollup.source.relation.name));
  for (const auto& [name, type] :
       session.postgres() ? postgres_types(session, rollup, query) : mysql_types(session, query)) {
    const Column* stored = rollup.relation.column(name);
    if (stored == nullptr || !narrower(stored->type, type)) continue;
    const std::string sql = retype_sql(session.db.dialect(), rollup.relation.name, name, type);
    if (narrower(type, stored->type) && !is_integer_type(stored->type)) {
      throw std::runtime_error(
          fmt::format("its column {} is {}, and its definition now gives {}; choose a type that holds both, as in: {}",
                      name, stored->type, type, sql));
    }
    with_retry(session, [&] {
      Transaction transaction(session.db);
      session.db.run(sql);
      transaction.commit();
    });
  }
}

}  // namespace ebbkeep
