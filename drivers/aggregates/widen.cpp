#include "drivers/aggregates/widen.h"

#include <map>

#include <fmt/core.h>

#include "core/model/type_fit.h"
#include "core/text/text.h"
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

/// The clause that keeps a text column comparing as it does, which a new type would otherwise reset.
std::string collation_sql(Session& session, const Relation& table, const std::string& column) {
  const Value collation =
      session.postgres()
          ? session.db.value(
                "SELECT nullif(attcollation, 0)::regcollation FROM pg_attribute WHERE attrelid = $1 AND attname = $2",
                {table.oid, column})
          : session.db.value(
                "SELECT COLLATION_NAME FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() "
                "AND TABLE_NAME = $1 AND COLUMN_NAME = $2",
                {table.name.name, column});
  return collation.null() ? "" : " COLLATE " + collation.text();
}

/// PostgreSQL does not change the type of a column that a view reads.
bool under_view(Session& session, const Relation& table, const std::string& column) {
  return session.postgres() &&
         !session.db
              .rows(
                  "SELECT FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid "
                  "WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass "
                  "AND refobjid = $1 AND attname = $2",
                  {table.oid, column})
              .empty();
}

}  // namespace

void widen_columns(Session& session, const Aggregate& rollup, const ColumnClock& clock) {
  const std::string query =
      empty_rollup_query(session, *rollup.made(), clock, session.db.quote(rollup.source.relation.name));
  for (const auto& [name, type] :
       session.postgres() ? postgres_types(session, rollup, query) : mysql_types(session, query)) {
    const Column* stored = rollup.relation.column(name);
    if (stored == nullptr || !narrower(stored->type, type)) continue;
    const std::string sql = retype_sql(session.db.dialect(), rollup.relation.name, name, type) +
                            collation_sql(session, rollup.relation, name);
    if (narrower(type, stored->type) && !is_integer_type(stored->type)) {
      throw std::runtime_error(
          fmt::format("its column {} is {}, and its definition now gives {}; choose a type that holds both, as in: {}",
                      name, stored->type, type, sql));
    }
    if (under_view(session, rollup.relation, name)) {
      if (refuses_misfits(stored->type, type)) continue;
      throw std::runtime_error(
          fmt::format("its column {} must become {}, and a view reads it; drop the view, refresh, and create it again",
                      name, type));
    }
    with_retry(session, [&] {
      Transaction transaction(session.db);
      session.db.run(sql);
      transaction.commit();
    });
  }
}

}  // namespace ebbkeep
