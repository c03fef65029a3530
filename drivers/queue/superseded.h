#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "drivers/queue/queued_table.h"

// A failed row is superseded once a later write of its key has been written. Rows that are written are compared with
// all of their table's failed rows at once, unless those are many. Then their keys are kept in `written_keys`, and are
// compared before any failed row is retried or listed. A drain thus costs the same beside any number of failed rows.
namespace ebbkeep {

/// The most failed rows that are worth reading for the sake of so many written ones.
inline std::int64_t comparable_failed_rows(std::int64_t written_rows) {
  return std::max<std::int64_t>(1000, written_rows);
}

/// The failed rows that a write to the table could supersede, counted up to `most`.
std::int64_t count_failed_keys(Connection& db, const QueuedTable& queued, std::int64_t most);

/// A query for the `name` of each table that has written keys.
std::string tables_with_written_keys_sql(const Session& session);

/// Compares a table's written keys with its failed rows, once the keys are enough to be worth it.
void apply_written_keys_when_due(Session& session, const QueuedTable& queued);

/// Inside a transaction: compares them at any cost. Throws if there are some and the table cannot be written.
void apply_written_keys(Session& session, const std::string& table);

/// Does that for one table or for all, each in a transaction of its own.
void mark_all_superseded(Session& session, const std::optional<std::string>& table);

}  // namespace ebbkeep
