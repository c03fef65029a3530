#include "drivers/diagnosis/overview.h"

namespace ebbkeep {

QueueCounts Overview::queued(const std::string& table) const {
  const auto found = queue.find(table);
  return found == queue.end() ? QueueCounts{} : found->second;
}

Overview take_overview(Session& session, const Catalog& catalog) {
  Overview overview{.storage = measure_storage(session, catalog),
                    .backlog = measure_backlog(session, catalog),
                    .aggregates = aggregate_status(session, catalog)};
  for (const QueueCounts& counts : count_queue(session)) overview.queue.emplace(counts.table, counts);
  return overview;
}

}  // namespace ebbkeep
