#include "drivers/diagnosis/status.h"

#include <algorithm>
#include <map>

#include "core/diagnosis/findings.h"
#include "core/plan/job_health.h"
#include "drivers/catalog/inspect.h"
#include "drivers/ensure/ensure.h"
#include "drivers/partition/partition.h"

namespace ebbkeep {

std::vector<std::pair<std::string_view, NativeJob>> TableStatus::jobs() const {
  std::vector<std::pair<std::string_view, NativeJob>> found;
  if (refresh && refresh->job) found.emplace_back("refresh", *refresh->job);
  if (!table || !table->relation.hypertable) return found;
  const Hypertable& live = *table->relation.hypertable;
  if (live.compression_job) found.emplace_back("compression", *live.compression_job);
  if (live.retention_job) found.emplace_back("retention", *live.retention_job);
  return found;
}

std::optional<Problem> TableStatus::trouble_with(std::string_view policy, const NativeJob& job,
                                                 const Server& server) const {
  return pause && job.paused && policy == "retention" ? std::nullopt : job_trouble(job, policy, server);
}

std::vector<std::string> TableStatus::key() const {
  const Index* const index = table ? table->relation.primary_key() : nullptr;
  return index == nullptr ? std::vector<std::string>{} : index->columns;
}

bool DatabaseStatus::blocked() const {
  return (own_objects && own_objects->state() == State::blocked) ||
         std::ranges::any_of(tables, [](const TableStatus& each) { return each.plan.state() == State::blocked; });
}

DatabaseStatus read_status(Session& session, const std::optional<std::string>& only) {
  Catalog catalog = inspect(session);
  EnsureReport report = plan_database(session, catalog, Counting::cheap, only);
  if (only && session.config.aggregate(*only) == nullptr)
    std::erase_if(catalog.tables, [&](const Table& table) { return table.declared.name != *only; });
  const Overview overview = take_overview(session, catalog);
  const std::vector<Reclaimable> spaces = estimate_reclaimable(session, catalog);
  const std::vector<Pause> pauses = read_pauses(session, catalog.server);
  std::multimap<std::string, LastRun> runs;
  if (catalog.server.format > 0) {
    for (const LastRun& run : read_runs(session)) runs.emplace(run.name, run);
  }
  std::map<std::string_view, AggregateStatus> refreshes;
  for (const AggregateStatus& aggregate : overview.aggregates) refreshes[aggregate.name] = aggregate;

  DatabaseStatus database{.server = catalog.server, .notes = std::move(report.notes)};
  for (Plan& plan : one_per_name(std::move(report.plans))) {
    if (!plan.aggregate && catalog.table(plan.name) == nullptr) {
      database.own_objects = std::move(plan);
      continue;
    }
    TableStatus& status = database.tables.emplace_back(TableStatus{std::move(plan)});
    const std::string& name = status.plan.name;
    if (const auto refresh = refreshes.find(name); refresh != refreshes.end()) status.refresh = refresh->second;
    for (auto [run, end] = runs.equal_range(name); run != end; ++run) status.runs.push_back(run->second);
    const Table* const table = catalog.table(name);
    if (table == nullptr) continue;
    const auto position = static_cast<std::size_t>(table - catalog.tables.data());
    status.table = *table;
    status.storage = overview.storage.at(position);
    failure_of([&] { status.partitions_ahead = partition::count_ahead(session, catalog.server, *table); });
    status.space = spaces.at(position);
    status.backlog = overview.backlog.at(position);
    status.behind = status.backlog.overdue > retention_grace(*table, catalog.server, session.config);
    status.queue = overview.queued(name);
    const auto pause =
        std::ranges::find_if(pauses, [&](const Pause& each) { return each.covers(table->relation.name); });
    if (pause != pauses.end()) status.pause = *pause;
  }
  return database;
}

}  // namespace ebbkeep
