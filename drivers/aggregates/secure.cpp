// Retention removes a row only after every aggregate has counted it.
#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "core/rollup/aggregate_planner.h"
#include "core/text/text.h"
#include "drivers/aggregates/aggregate_state.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/aggregates/refresher.h"
#include "drivers/history/run_log.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

/// Why retention must wait whatever the buckets hold: the aggregate is not built, tells the time another way, or has a
/// job that would erase buckets. `name` is the source or an ancestor of it.
std::optional<Problem> unprotected(const Aggregate& aggregate, const QualifiedName& name, const Table& source,
                                   Instant cutoff, Instant now) {
  if (!aggregate.incremental()) {
    if (!aggregate.declared.definition || aggregate.declared_source.relation.name != name) return std::nullopt;
    return Problem{
        fmt::format("its aggregate {} has not been built, and would miss the expired rows", aggregate.declared.name),
        fmt::format("run ebbkeep ensure{} --table {}", aggregate.relation.exists() ? " --fix" : "",
                    shell_word(aggregate.declared.name))};
  }
  const std::optional<Interval>& retention = source.declared.expiry.retention;
  if (aggregate.source.relation.name != name || !retention) return std::nullopt;
  if (name != source.relation.name) {
    if (aggregate.source.declared_time == source.declared.expiry.time) return std::nullopt;
    return Problem{fmt::format("its rows are counted by {}, which reads {} by another time column, unit or zone",
                               aggregate.declared.name, aggregate.source.name),
                   "declare the same for both tables"};
  }
  std::vector<NativeWindow> windows = aggregate.windows;
  if (aggregate.declared.start_offset) windows.push_back({.start_offset = aggregate.declared.start_offset});
  for (const NativeWindow& window : windows) {
    // A longer retention than the declared one may still be in force.
    if (window.start_offset && now - longest(*window.start_offset) >= cutoff) continue;
    if (auto problem = reaches_expired(aggregate.declared.name, aggregate.source, window, *retention)) return problem;
  }
  return std::nullopt;
}

/// Whether the rows that the table holds now are all that the cutoff will remove. A native job goes on by itself, and
/// a lower aggregate may not be filled yet.
bool may_tighten(const Aggregate& aggregate, const Table& source) {
  const std::optional<Hypertable>& chunks = source.relation.hypertable;
  const bool native = chunks && chunks->retention_job;
  return !native && !source.declared.of_aggregate && aggregate.source.declared_time == source.declared.expiry.time;
}

/// A cutoff that removes the same rows as `cutoff` and lies just after the newest of them, so that a bucket which
/// loses no row does not become final. Empty when no row goes.
std::optional<Instant> tightest_cutoff(Session& session, const Table& source, Instant cutoff) {
  const ColumnClock clock(session, source.time().value());
  const Span expired{all_time.from, clock.latest(cutoff, source.relation)};
  const std::optional<Instant> newest =
      session.db.value(clock.seek(source.relation.name, clock.time().name, expired, 0, true)).maybe_instant();
  if (!newest) return std::nullopt;
  const Instant tight = clock.instant(*newest + Duration{1});
  return clock.latest(tight, source.relation) > *newest ? std::min(tight, cutoff) : cutoff;
}

Problem held_by(Session& session, const Aggregate& aggregate, const RefreshReport& report) {
  const std::string& name = aggregate.declared.name;
  RunLog("refresh", name).finish(session, false, to_string(report));
  return {fmt::format("its aggregate {} could not be given its last refresh ({}), so retention waits", name,
                      report.error.value()),
          aggregate.is_declared ? "put that right, and check it with ebbkeep refresh --view " + shell_word(name)
                                : "put that right, or drop the aggregate"};
}

/// For the aggregates that read `name`, which is the source or an ancestor of it.
std::optional<Problem> secure_readers(Session& session, const Catalog& catalog, const QualifiedName& name,
                                      const Table& source, Instant cutoff) {
  Inventory observed = inventory(session, catalog.server, name);
  for (const Aggregate& aggregate : observed.aggregates) {
    if (source.declared.of_aggregate && aggregate.relation.name == source.relation.name && !aggregate.incremental()) {
      return Problem{"it is not the aggregate that its retention is declared for",
                     "see what ebbkeep ensure says of it"};
    }
    if (std::optional<Problem> problem = unprotected(aggregate, name, source, cutoff, observed.now)) return problem;
  }
  std::vector<QualifiedName> finalised;
  std::map<QualifiedName, FinalRows::Closing> closing;
  std::optional<Instant> horizon = cutoff;
  bool tightened = false;
  for (Aggregate& aggregate : observed.aggregates) {
    if (!aggregate.maintained() || aggregate.source.relation.name != name) continue;
    RefreshReport report;
    failed(report, [&] {
      Refresher refresher(session, observed.server, aggregate, report);
      const bool expiring = horizon && refresher.expiring_until(*horizon, observed.now);
      if (expiring && may_tighten(aggregate, source) && !std::exchange(tightened, true)) {
        horizon = tightest_cutoff(session, source, cutoff);
      }
      if (!horizon) return;
      if (const std::optional<FinalRows::Closing> rows = refresher.count_closing_rows(*horizon))
        closing.emplace(aggregate.relation.name, *rows);
      if (expiring && finalise_before(session, observed, aggregate, *horizon, report))
        finalised.push_back(aggregate.relation.name);
    });
    if (report.error) return held_by(session, aggregate, report);
  }
  if (!horizon) return std::nullopt;
  // Under their locks, so that no step which read the old horizon is still running when rows begin to go.
  with_locks(session, finalised, true, [&] {
    session.db.run(advance_horizon_sql(session, name, session.db.time_literal(*horizon)));
    for (const auto& [aggregate, each] : closing) add_final_rows(session, aggregate, each.span, each.rows);
  });
  for (Aggregate& aggregate : observed.aggregates) {
    if (std::ranges::count(finalised, aggregate.relation.name) == 0) continue;
    RefreshReport report;
    failed(report, [&] { Refresher(session, observed.server, aggregate, report).note_oldest_row(); });
    if (report.error) return held_by(session, aggregate, report);
  }
  return std::nullopt;
}

}  // namespace

std::map<QualifiedName, std::string> aggregate_sources(Session& session, const Server& server,
                                                       const std::optional<QualifiedName>& around) {
  std::map<QualifiedName, std::string> sources;
  for (const Aggregate& aggregate : inventory(session, server, around).aggregates) {
    if (aggregate.maintained()) sources.emplace(aggregate.source.relation.name, aggregate.declared.name);
    if (aggregate.declared.definition)
      sources.emplace(aggregate.declared_source.relation.name, aggregate.declared.name);
  }
  return sources;
}

std::vector<Table> tables_under_aggregates(Session& session, const Catalog& catalog) {
  const std::map<QualifiedName, std::string> sources = aggregate_sources(session, catalog.server);
  std::vector<Table> tables = catalog.tables;
  std::erase_if(tables, [&](const Table& table) { return !sources.contains(table.relation.name); });
  return tables;
}

std::optional<Problem> secure_aggregates(Session& session, const Catalog& catalog, const Table& source,
                                         Instant cutoff) {
  for (const QualifiedName& name : with_ancestors(source.relation)) {
    if (std::optional<Problem> problem = secure_readers(session, catalog, name, source, cutoff)) return problem;
  }
  return std::nullopt;
}

}  // namespace ebbkeep
