#pragma once

#include <map>
#include <string>
#include <vector>

#include "drivers/aggregates/aggregates.h"
#include "drivers/catalog/storage.h"
#include "drivers/queue/queue.h"
#include "drivers/retention/purge.h"

namespace ebbkeep {

/// The figures behind `status` and the gauges.
struct Overview {
  std::vector<Storage> storage;  ///< One for each of the catalog's tables, as is the next.
  std::vector<Backlog> backlog;
  std::map<std::string, QueueCounts> queue;
  std::vector<AggregateStatus> aggregates;

  [[nodiscard]] QueueCounts queued(const std::string& table) const;
};

/// Changes nothing, and scans no large table.
Overview take_overview(Session& session, const Catalog& catalog);

}  // namespace ebbkeep
