#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/drain/blame.h"
#include "drivers/queue/queue.h"
#include "drivers/queue/queued_table.h"
#include "drivers/queue/row_writer.h"

namespace ebbkeep {

/// A table that may serve as the queue.
struct QueueTable {
  std::string name;                          ///< Quoted.
  std::optional<std::string> missing_grant;  ///< The statements that would let ebbkeep's role use it.
  bool trusted = true;  ///< Its owner is ebbkeep's role, a role that it inherits, or the database's owner.
};

/// What each dialect does in its own way. postgres/ and mysql/ hold one each.
struct QueueBackend {
  std::optional<QueueTable> (*find_table)(Session&, const QualifiedName&);
  /// Points the SQL functions, where there are any, at the queue.
  void (*bind)(Session&, const Queue&);
  /// Inside a transaction: moves the rows of one queue to another, adding the note `typed_note` if asked.
  void (*move_rows)(Session&, const std::string& from, const std::string& to, bool typed);
  /// SQL for the instant of a value of `createdat`.
  std::string (*queued_at_sql)(Session&, std::string_view created);
  /// Inside a transaction: makes a table's retriable rows pending again, and returns how many.
  std::int64_t (*retry_failed)(Session&, const Queue&, const std::string& table);
  /// Inside a transaction: marks the failed rows that a table's written keys supersede, and removes those keys.
  void (*apply_written_keys)(Session&, const QueuedTable&);
  ErrorKind (*kind_of)(const DatabaseError&);
  /// Writes a bounded share of a table's pending rows.
  void (*drain_round)(Session&, const QueuedTable&, DrainReport&);
  /// Leaves each chunk that a drain has touched compressed and without dead space, as far as locks allow.
  void (*compact)(Session&, const QueuedTable&, DrainReport&);
  std::unique_ptr<RowWriter> (*row_writer)(Session&, const QueuedTable&, const std::optional<std::string>& zone);
};

const QueueBackend& queue_backend(const Session& session);

namespace postgres {
extern const QueueBackend queue_backend;
void apply_written_keys(Session& session, const QueuedTable& queued);
void drain_round(Session& session, const QueuedTable& queued, DrainReport& report);
void compact_chunks(Session& session, const QueuedTable& queued, DrainReport& report);
std::unique_ptr<RowWriter> row_writer(Session& session, const QueuedTable& queued,
                                      const std::optional<std::string>& zone);
}  // namespace postgres

namespace mysql {
extern const QueueBackend queue_backend;
void apply_written_keys(Session& session, const QueuedTable& queued);
void drain_round(Session& session, const QueuedTable& queued, DrainReport& report);
std::unique_ptr<RowWriter> row_writer(Session& session, const QueuedTable& queued,
                                      const std::optional<std::string>& zone);
}  // namespace mysql

}  // namespace ebbkeep
