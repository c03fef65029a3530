#include "drivers/aggregates/removal_tally.h"

#include <fmt/core.h>

#include "drivers/aggregates/aggregate_state.h"
#include "drivers/aggregates/refresher.h"

namespace ebbkeep {

RemovalTally::RemovalTally(Session& session, const Relation& source) {
  for (const QualifiedName& name : with_ancestors(source))
    uncounted_writes_.merge(read_uncounted_writes(session, name));
}

std::string RemovalTally::sql(const Session& session, const RunChanges& changes) const {
  if (changes.deleted_rows == 0) return "";
  const std::optional<std::int64_t> rows = changes.estimated ? std::nullopt : std::optional(changes.deleted_rows);
  std::string statements;
  for (const auto& [aggregate, writes] : uncounted_writes_)
    statements += subtract_final_rows_sql(session, aggregate, rows) + ";";
  return statements;
}

std::vector<std::string> RemovalTally::finish(Session& session, const Server& server) const {
  std::vector<std::string> sentences;
  for (const auto& [name, before] : uncounted_writes_) {
    Inventory observed = inventory(session, server, name);
    Aggregate* const found = observed.aggregate_of({.relation = {.name = name}});
    if (found == nullptr || !found->maintained()) continue;
    Aggregate& aggregate = *found;
    // A failure costs nothing, since the next check finds the same rows.
    RefreshReport report;
    failed(report, [&] { Refresher(session, server, aggregate, report).check_final_buckets(false); });
    const std::optional<AggregateRecord>& record = aggregate.record;
    if (!record || (!report.uncounted_before && record->uncounted_writes <= before)) continue;
    sentences.push_back(fmt::format("{}: {}", aggregate.declared.name,
                                    describe_uncounted(record->final_count.until.value_or(observed.now))));
  }
  return sentences;
}

}  // namespace ebbkeep
