#pragma once

#include "drivers/queue/postgres/chunk_backlog.h"

namespace ebbkeep::postgres {

/// Inside a transaction: estimates what a backlog's pending rows ask of its compressed chunks.
ChunkLoad measure_load(Session& session, const QueuedTable& queued, const ChunkBacklog& backlog);

}  // namespace ebbkeep::postgres
