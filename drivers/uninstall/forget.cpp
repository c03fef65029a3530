#include <algorithm>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/catalog/inspect.h"
#include "drivers/history/run_log.h"
#include "drivers/queue/queue.h"
#include "drivers/state/records.h"
#include "drivers/timescale/native_job_schedule.h"
#include "drivers/uninstall/dialects.h"

namespace ebbkeep {
namespace {

struct Recorded {
  QualifiedName relation;
  std::string name;
};

/// Tables and aggregates recorded under the name, or at the place that it names.
std::vector<Recorded> find_records(Session& session, const std::string& name) {
  std::vector<Recorded> found;
  for (const Row& row : session.db.rows(
           fmt::format("SELECT schema_name, table_name, name FROM {0} WHERE name = $1 OR ({2}) "
                       "UNION SELECT schema_name, table_name, name FROM {1} WHERE name = $1 OR ({2})",
                       session.own("tables"), session.own("aggregates"), key_sql(session, session.locate(name))),
           {name})) {
    found.push_back({{row["schema_name"].text(), row["table_name"].text()}, row["name"].text()});
  }
  return found;
}

std::optional<Problem> obstacle_to(Session& session, const Catalog& catalog, const Recorded& record) {
  const bool declared =
      std::ranges::any_of(catalog.tables, [&](const Table& table) { return table.relation.name == record.relation; });
  if (declared || catalog.table(record.name) != nullptr || session.config.aggregate(record.name) != nullptr) {
    return Problem{"it is still declared", "remove it from the configuration and reload the daemon first"};
  }
  const std::optional<RecordEntry> entry = lock_entry(session, record.relation);
  if (entry && entry->record.converting) {
    return Problem{"a conversion is under way", "abandon it with ebbkeep cleanup " + shell_word(record.name)};
  }
  if (!session.db
           .rows(
               fmt::format("SELECT 1 FROM {} WHERE {}", session.own("staged_files"), key_sql(session, record.relation)))
           .empty()) {
    return Problem{"one of its archive files is not published yet", "declare it again and run ebbkeep purge"};
  }
  for (const QueueCounts& queued : count_queue(session)) {
    if (queued.table != record.name) continue;
    return Problem{"it has " + counted(queued.pending + queued.failed, "row") + " queued",
                   "declare it again and run ebbkeep drain"};
  }
  return std::nullopt;
}

void remove_record(Session& session, const Server& server, const Recorded& record, Forgotten& result) {
  const auto remove = [&](std::string_view table, const std::string& condition) {
    session.db.run(fmt::format("DELETE FROM {} WHERE {}", session.own(table), condition));
  };
  const std::string key = key_sql(session, record.relation);
  for (const char* table :
       {"tables", "retention", "confirmed_units", "passes", "aggregates", "aggregate_details", "late_buckets"}) {
    remove(table, key);
  }
  const std::set<std::string> own = own_names(session, fmt::format("state/{}/", session.sql().folder()));
  for (const char* table : {"runs", "seen_chunks", "retry_counts", "unsettled"}) {
    if (own.contains(table)) remove(table, "name = " + session.db.literal(record.name));
  }
  // The horizon says that old rows are gone. Without it, a refresh would erase their buckets from an aggregate.
  const Relation relation = observe(session, server, {record.relation}).at(0);
  if (!relation.exists()) remove("horizons", key);
  if (relation.hypertable && relation.hypertable->retention_job) {
    result.notes.push_back(fmt::format("its native retention job stays; to remove it: SELECT delete_job({})",
                                       relation.hypertable->retention_job->id));
  }
  log_action(session, "forget", record.name, "removed its record");
}

}  // namespace

Forgotten forget(Session& session, const Server& server, const std::string& name) {
  Forgotten result;
  with_retry(session, [&] {
    Transaction transaction(session.db);
    const Catalog catalog = inspect(session);
    const std::vector<Recorded> records = find_records(session, name);
    result = {.found = !records.empty()};
    for (const Recorded& record : records) {
      claim_entry(session, record.relation);
      if (const auto obstacle = obstacle_to(session, catalog, record)) return result.obstacles.push_back(*obstacle);
    }
    for (const Recorded& record : records) remove_record(session, server, record, result);
    for (const std::string& sql : reschedule_jobs_sql(session, server, catalog.tables)) session.db.run(sql);
    transaction.commit();
  });
  return result;
}

}  // namespace ebbkeep
