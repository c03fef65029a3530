// Where aggregates meet the purge and the drain.
#include <algorithm>

#include <fmt/core.h>

#include "core/rollup/aggregate_planner.h"
#include "core/text/text.h"
#include "drivers/aggregates/aggregate_state.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/aggregates/refresher.h"
#include "drivers/db/time_sql.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

/// What is wrong before any bucket is looked at.
std::optional<Problem> unprotected(const Aggregate& aggregate, const Table& source, Instant cutoff, Instant now) {
  const QualifiedName& name = source.relation.name;
  if (!aggregate.incremental()) {
    if (!aggregate.declared.definition || aggregate.declared_source.relation.name != name) return std::nullopt;
    return Problem{
        fmt::format("its aggregate {} has not been built, and would miss the expired rows", aggregate.declared.name),
        fmt::format("run ebbkeep ensure{} --table {}", aggregate.relation.exists() ? " --fix" : "",
                    shell_word(aggregate.declared.name))};
  }
  const std::optional<Interval>& retention = source.declared.expiry.retention;
  if (aggregate.source.relation.name != name || !retention) return std::nullopt;
  std::vector<NativeWindow> windows = aggregate.windows;
  if (aggregate.declared.start_offset) windows.push_back({.start_offset = aggregate.declared.start_offset});
  for (const NativeWindow& window : windows) {
    // A longer retention than the declared one may still be in force.
    if (window.start_offset && now - longest(*window.start_offset) >= cutoff) continue;
    if (auto problem = reaches_expired(aggregate.declared.name, aggregate.source, window, *retention)) return problem;
  }
  return std::nullopt;
}

/// Whether the purge moves the aggregate's floor.
bool finalise(Session& session, Inventory& observed, Aggregate& aggregate, Instant cutoff, RefreshReport& report) {
  Refresher refresher(session, aggregate, report);
  const std::optional<Instant> end = refresher.expiring_until(cutoff, observed.now);
  if (!end) return false;
  refresh_lower_levels(session, observed, aggregate, {}, {});
  refresh_lower_levels(session, observed, aggregate, end, {});
  refresher.finalise(*end);
  return true;
}

Problem held_by(Session& session, const Aggregate& aggregate, const RefreshReport& report) {
  const std::string& name = aggregate.declared.name;
  record_run(session, "refresh", name, false, to_string(report));
  return {fmt::format("its aggregate {} could not be given its last refresh ({}), so retention waits", name,
                      report.error.value()),
          aggregate.is_declared ? "put that right, and check it with ebbkeep refresh --view " + shell_word(name)
                                : "put that right, or drop the aggregate"};
}

}  // namespace

std::optional<Problem> secure_aggregates(Session& session, const Catalog& catalog, const Table& source,
                                         Instant cutoff) {
  const QualifiedName& name = source.relation.name;
  Inventory observed = inventory(session, catalog.server, name);
  for (const Aggregate& aggregate : observed.aggregates) {
    if (std::optional<Problem> problem = unprotected(aggregate, source, cutoff, observed.now)) return problem;
  }
  std::vector<QualifiedName> moved;
  for (Aggregate& aggregate : observed.aggregates) {
    if (!aggregate.maintained() || aggregate.source.relation.name != name) continue;
    RefreshReport report;
    failed(report, [&] {
      if (finalise(session, observed, aggregate, cutoff, report)) moved.push_back(aggregate.relation.name);
    });
    if (report.error) return held_by(session, aggregate, report);
  }
  // Under their locks, so that no step which read the old horizon is still running when rows begin to go.
  with_locks(session, moved, true,
             [&] { session.db.run(advance_horizon_sql(session, name, session.db.time_literal(cutoff))); });
  return std::nullopt;
}

bool feeds_aggregates(Session& session, const Table& source) {
  return std::ranges::count(list_recorded(session), source.relation.name, &RecordedAggregate::source) > 0;
}

void note_late_rows(Session& session, const Table& source, Instant oldest, Instant newest) {
  const std::optional<TimeColumn> time = source.time();
  const auto point = [&](Instant instant, Duration slack) {
    instant = std::clamp(instant, all_time.from, all_time.to - std::chrono::days{2});
    // A wall time that the clocks skip or repeat does not come back from an instant exactly.
    return time && time->zone ? instant + zone_offset(*time->zone, instant) + slack : instant;
  };
  constexpr std::chrono::hours hour{1};
  invalidate(session, source.relation.name, {point(oldest, -hour), point(std::max(oldest, newest), hour)});
}

void refresh_late_buckets(Session& session, const Catalog& catalog, const Table& source) {
  Inventory observed = inventory(session, catalog.server, source.relation.name);
  std::vector<std::string> failures;
  for (Aggregate& aggregate : observed.aggregates) {
    if (aggregate.record && aggregate.record->invalidated && !aggregate.incremental()) {
      clear_invalidations(session, aggregate.relation.name, ever);
    }
    if (!aggregate.maintained()) continue;
    // The level below has just added to what this one owes.
    if (observed.aggregate_of(aggregate.source) != nullptr) reload(session, {&aggregate});
    if (!aggregate.record || !aggregate.record->invalidated) continue;
    RefreshReport report;
    failed(report, [&] {
      Refresher refresher(session, aggregate, report);
      refresher.extend();
      refresher.refresh_invalidated();
    });
    if (report.error)
      failures.push_back(fmt::format("{} could not be refreshed: {}", aggregate.declared.name, *report.error));
  }
  if (!failures.empty()) throw std::runtime_error(join(failures, "; "));
}

}  // namespace ebbkeep
