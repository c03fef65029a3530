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

/// Corrects the `targetdate` of a bounded number of failed rows, which another program may have failed.
void redate_failed_rows(Session& session, const QueuedTable& queued);

/// Whether a write to the table could supersede a failed row.
bool has_failed_keys(Connection& db, const QueuedTable& queued);

/// Inside a transaction, while the `written` rows are still queued: marks the earlier failed rows of their keys.
void mark_superseded(Session& session, const QueuedTable& queued, Ids written);

}  // namespace ebbkeep::postgres
