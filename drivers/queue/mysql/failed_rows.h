#pragma once

#include <string_view>
#include <vector>

#include "drivers/queue/mysql/row_sql.h"

// Queued rows that could not be written. Later writes find them by `targetdate`, so it must be the row's own time.
namespace ebbkeep::mysql {

/// Inside a transaction: marks a pending row as failed.
void mark_failed(Connection& db, const QueuedTable& queued, RowSql& sql, const JsonRow& row, std::string_view error);

/// Inside the transaction that wrote rows: marks the failed rows of their keys whose ids are below their places, or
/// keeps the keys to do so later.
void mark_superseded(Session& session, const QueuedTable& queued, RowSql& sql, JsonRows written);

}  // namespace ebbkeep::mysql
