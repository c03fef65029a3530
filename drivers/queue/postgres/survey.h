#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "drivers/queue/backlog.h"

// Sorting a table's backlog by chunk. Only ids come to the client. A tick is a time in the chunks' own terms:
// microseconds since 1970, or the value of an integer time column.
namespace ebbkeep::postgres {

using Ids = std::span<const std::int64_t>;

struct Chunk {
  QualifiedName name;
  std::int64_t start = 0;  ///< In ticks, as is `end`, which is not in it.
  std::int64_t end = 0;
  bool compressed = false;
};

/// In time order. None, unless the table is a hypertable.
std::vector<Chunk> list_chunks(Session& session, const Table& table);

/// The name of the lock that keeps two drains out of one stretch of time.
std::string stretch_lock(const QueuedTable& backlog, std::optional<std::int64_t> start);

/// Queued rows that go to the same place.
struct Stretch {
  std::vector<std::int64_t> ids;  ///< Ascending.
  bool expired = false;
  std::vector<Chunk> chunks;          ///< Several with a space dimension; none where there is no chunk yet.
  std::optional<std::int64_t> start;  ///< Of the chunks, present or to come.
  std::optional<std::int64_t> first_tick;
  std::optional<std::int64_t> last_tick;
  std::optional<std::string> oldest;  ///< As the time column reads it, as is `newest`.
  std::optional<std::string> newest;
};

struct Survey {
  std::vector<Stretch> stretches;  ///< Expired rows first, then the largest.
  std::int64_t retries = 0;        ///< The table's count in ebbkeep.retry_counts. The survey holds while that does.
  bool partial = false;            ///< More rows are waiting.
};

/// The first so many pending rows.
Survey survey(Session& session, const QueuedTable& backlog);

/// Inside a transaction: the settings under which queued rows are read and written.
void use_drain_settings(Session& session);

/// Inside a transaction: runs the query that `sql` makes for rows that are all readable, and if one is not, the slower
/// one that it makes when told to be careful.
std::vector<Row> read_queued(Connection& db, const std::function<std::string(bool careful)>& sql);

/// A FROM item `q (id, data)` for those of the rows that are still pending, in id order.
std::string source_sql(const QueuedTable& backlog, std::string_view ids, bool careful = false);
/// The `ids` of source_sql.
std::string ids_sql(Ids ids);
std::vector<std::int64_t> parse_ids(std::string_view array);

/// SQL for the table as the SQL functions take it.
std::string target_sql(const Connection& db, const QueuedTable& backlog);
/// SQL for each column's value in q.data.
std::vector<std::string> values_sql(Connection& db, const QueuedTable& backlog, const std::vector<std::string>& columns,
                                    bool careful);
std::string tick_sql(const TimeColumn& time, std::string_view value);
/// SQL that is true for the table's rows, as `t`, that can share a key with the stretch's.
std::string within_sql(const Connection& db, const QueuedTable& backlog, const Stretch& stretch);

}  // namespace ebbkeep::postgres
