#pragma once

#include <string>
#include <vector>

#include "drivers/queue/postgres/queued_sql.h"

// Queued rows that could not be written. Later writes find them by `targetdate`, so it must be the row's own time.
namespace ebbkeep::postgres {

struct RowFailure {
  std::vector<std::int64_t> ids;
  std::string error;
};

/// Inside a transaction: marks pending rows as failed, and returns how many of them were still pending.
std::int64_t mark_failed(Connection& db, const QueuedTable& queued, const std::vector<RowFailure>& failures);

/// Inside a transaction, while the `written` rows are still queued: marks the earlier failed rows of their keys, or
/// keeps the keys to do so later.
void mark_superseded(Connection& db, const QueuedTable& queued, Ids written);

}  // namespace ebbkeep::postgres
