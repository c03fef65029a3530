#pragma once

#include "drivers/db/owner_rights.h"
#include "drivers/queue/postgres/chunk_backlog.h"
#include "drivers/queue/row_errors.h"

namespace ebbkeep::postgres {

/// What one transaction of a drain works with.
struct Batch {
  Session& session;
  const QueuedTable& queued;
  const ChunkBacklog& backlog;
  const OwnerRights& rights;
  ErrorJudge& judge;
  Contention contention;
};

/// Inside a transaction: takes the first `count` of `ids` and writes them as if one by one, removes them from the
/// queue, and keeps the bad ones there as failed. `lock_chunks` is called as late as can be before the first write.
///
/// The report has `more` set when it stopped early, for lack of time or with an `error` that is no row's own; the
/// remaining rows are then still pending, and still in order. Throws Fault::conflict when someone else took any of the
/// rows meanwhile.
DrainReport write_batch(const Batch& batch, IdRange& ids, std::size_t count, const std::function<void()>& lock_chunks);

}  // namespace ebbkeep::postgres
