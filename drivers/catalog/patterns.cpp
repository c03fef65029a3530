#include "drivers/catalog/patterns.h"

#include <utility>

#include "drivers/state/records.h"
#include "drivers/state/schema.h"

namespace ebbkeep {

MatchedConfig match_patterns(Session& session) {
  if (session.config.patterns.empty()) return {session.config, {}};
  const ReadScope scope(session.db);
  const auto name_in = [](const Row& row) {
    return QualifiedName{row["schema_name"].text(), row["table_name"].text()};
  };
  TableListing listing{.folds_names = session.db.folds_names()};
  for (const Row& row : session.db.rows(session.dialect_file("catalog", "pattern_candidates.sql")))
    listing.tables.push_back({name_in(row), row["visible"].flag()});
  if (stored_format(session) > 0) {
    for (const Row& row : session.db.rows("SELECT schema_name, table_name FROM " + session.own("aggregates")))
      listing.aggregates.push_back(name_in(row));
    for (auto& [name, entry] : read_records(session)) {
      if (entry.in_force) listing.in_force.push_back(std::move(*entry.in_force));
    }
  }
  return add_pattern_matches(session.config, listing);
}

}  // namespace ebbkeep
