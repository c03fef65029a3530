// Rows that ebbkeep writes behind the refresh window.
#include <algorithm>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/aggregates/aggregate_state.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/aggregates/refresher.h"
#include "drivers/db/time_sql.h"

namespace ebbkeep {

bool feeds_aggregates(Session& session, const Table& source) {
  return std::ranges::count(list_recorded(session), source.relation.name, &RecordedAggregate::source) > 0;
}

void note_late_rows(Session& session, const Table& source, Instant oldest, Instant newest) {
  const std::optional<TimeColumn> time = source.time();
  const auto point = [&](Instant instant, Duration slack) {
    instant = std::clamp(instant, all_time.from, all_time.to - std::chrono::days{2});
    return time && time->zone ? instant + zone_offset(*time->zone, instant) + slack : instant;
  };
  invalidate(session, source.relation.name,
             {point(oldest, -invalidation_slack), point(std::max(oldest, newest), invalidation_slack)});
}

std::vector<std::string> refresh_late_buckets(Session& session, const Catalog& catalog, const Table& source) {
  Inventory observed = inventory(session, catalog.server, source.relation.name);
  std::vector<std::string> failures;
  std::vector<std::string> uncounted;
  for (Aggregate& aggregate : observed.aggregates) {
    if (aggregate.record && aggregate.record->invalidated && !aggregate.incremental()) {
      clear_invalidations(session, aggregate.relation.name, ever);
    }
    if (!aggregate.maintained()) continue;
    // The level below has just invalidated buckets of this one.
    if (observed.aggregate_of(aggregate.source) != nullptr) reload(session, {&aggregate});
    if (!aggregate.record || !aggregate.record->invalidated) continue;
    RefreshReport report;
    failed(report, [&] {
      Refresher refresher(session, observed.server, aggregate, report);
      refresher.extend();
      refresher.refresh_invalidated();
    });
    if (report.uncounted_before) {
      uncounted.push_back(fmt::format("{}: {}", aggregate.declared.name, describe_uncounted(*report.uncounted_before)));
    }
    if (report.error)
      failures.push_back(fmt::format("{} could not be refreshed: {}", aggregate.declared.name, *report.error));
  }
  if (!failures.empty()) throw std::runtime_error(join(failures, "; "));
  return uncounted;
}

}  // namespace ebbkeep
