#pragma once

#include "drivers/queue/postgres/survey.h"

namespace ebbkeep::postgres {

struct Landed {
  std::int64_t written = 0;
  std::int64_t failed = 0;
  bool complete = true;  ///< False when time ran out; the rest are still pending, and still in order.
};

/// Inside a transaction: writes some of a stretch's rows as if one by one in id order, removes them from the queue,
/// and keeps the bad ones there as failed. Throws Fault::conflict when someone else took any of them meanwhile.
Landed land(Session& session, const QueuedTable& backlog, const Stretch& stretch, Ids ids);

}  // namespace ebbkeep::postgres
