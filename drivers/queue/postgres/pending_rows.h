#pragma once

#include "drivers/queue/postgres/chunk_backlog.h"

namespace ebbkeep::postgres {

struct PendingRows {
  std::vector<ChunkBacklog> backlogs;  ///< Expired rows first, then the largest.
  std::int64_t retries = 0;  ///< The table's count in ebbkeep.retry_counts. If that changes, the lists are stale.
  bool partial = false;      ///< More rows are waiting.
};

/// Sorts a table's pending rows by chunk: the first of them, as many as a few megabytes can list.
PendingRows sort_pending_rows(Session& session, const QueuedTable& queued);

}  // namespace ebbkeep::postgres
