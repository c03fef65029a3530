#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/plan.h"
#include "drivers/session.h"
#include "drivers/throttle.h"

namespace ebbkeep {

/// Where a table's purge has got to. The caller keeps it between runs.
struct PurgeCursor {};

struct PurgeReport {
  std::int64_t deleted_rows = 0;
  bool more = false;                 ///< The run ended with backlog left.
  bool idle = false;                 ///< Nothing happened that is worth a log line.
  std::optional<Hold> hold;          ///< Why it paused.
  std::optional<Problem> blocked;    ///< Why it may not delete.
  std::optional<std::string> error;  ///< Why it failed, after deleting `deleted_rows`.
};

/// One bounded retention run on one table, noted with record_run. It never sleeps on a hold, but returns. Throws only
/// errors that end the session.
PurgeReport purge(Session& session, const Catalog& catalog, const Table& table, PurgeCursor& cursor);

/// One line for a log.
std::string to_string(const PurgeReport& report);

/// How far behind a table's retention is, by its declaration.
struct Backlog {
  std::optional<std::int64_t> rows;  ///< An estimate. Empty when it could not be read, as is the next.
  std::optional<Duration> overdue;   ///< How long the oldest row that should be gone has been expired.
};

/// One Backlog for each of the catalog's tables. Never scans a large table.
std::vector<Backlog> measure_backlog(Session& session, const Catalog& catalog);

}  // namespace ebbkeep
