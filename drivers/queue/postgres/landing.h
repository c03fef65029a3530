#pragma once

#include "drivers/queue/postgres/chunk_backlog.h"

namespace ebbkeep::postgres {

struct Landed {
  std::int64_t written = 0;
  std::int64_t failed = 0;
  bool complete = true;  ///< False when it ran out of time; the rest are still pending, and still in order.
};

/// Corrects the `targetdate` of rows that something else failed, so that landing rows can tell which they supersede.
void date_failed_rows(Session& session, const QueuedTable& backlog);

/// Inside a transaction: takes the first `count` of `ids` and writes them as if one by one, removes them from the
/// queue, and keeps the bad ones there as failed. Throws Fault::conflict when someone else took any of them meanwhile.
/// `make_way` is called as late as can be before the first write, so that the locks it takes are held briefly.
Landed land(Session& session, const QueuedTable& backlog, const ChunkBacklog& stretch, IdRange& ids, std::size_t count,
            const std::function<void()>& make_way);

}  // namespace ebbkeep::postgres
