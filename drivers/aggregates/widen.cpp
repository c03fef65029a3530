#include "drivers/aggregates/widen.h"

#include <fmt/core.h>

#include "core/model/type_fit.h"
#include "drivers/aggregates/dialect.h"
#include "drivers/aggregates/statements.h"

namespace ebbkeep {

void widen_columns(Session& session, const Aggregate& rollup, const ColumnClock& clock) {
  const std::string query =
      empty_rollup_query(session, *rollup.made(), clock, session.db.quote(rollup.source.relation.name));
  const AggregateDialect& dialect = dialect_of(session);
  for (const auto& [name, type] : dialect.result_types(session, rollup, query)) {
    const Column* stored = rollup.relation.column(name);
    if (stored == nullptr || !narrower(stored->type, type)) continue;
    // A new type would reset the collation.
    const Value collation = dialect.collation(session, rollup.relation, name);
    const std::string sql = retype_sql(session.db.dialect(), rollup.relation.name, name, type) +
                            (collation.null() ? "" : " COLLATE " + collation.text());
    if (narrower(type, stored->type) && !is_integer_type(stored->type)) {
      throw std::runtime_error(
          fmt::format("its column {} is {}, and its definition now gives {}; choose a type that holds both, as in: {}",
                      name, stored->type, type, sql));
    }
    if (dialect.pinned_by_view(session, rollup.relation, name)) {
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
