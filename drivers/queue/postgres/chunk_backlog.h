#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/drain/id_list.h"
#include "drivers/queue/queued_table.h"

// Where queued rows go. A tick is a time in the chunks' own terms: microseconds since 1970, or the value of an integer
// time column.
namespace ebbkeep::postgres {

struct Chunk {
  QualifiedName name;
  std::int64_t start = 0;  ///< In ticks, as is `end`, which is not in it.
  std::int64_t end = 0;
  bool compressed = false;
};

/// In time order. None, unless the table is a hypertable.
std::vector<Chunk> list_chunks(Session& session, const Table& table);

/// The name of the lock that keeps two drains out of the chunks that start at this tick.
std::string chunk_lock(const QueuedTable& queued, std::optional<std::int64_t> start);

/// Queued rows that go to the same place.
struct ChunkBacklog {
  IdList ids;
  bool expired = false;
  std::vector<Chunk> chunks;          ///< Several with a space dimension; none where there is no chunk yet.
  std::optional<std::int64_t> start;  ///< Of the chunks, present or to come.
  std::optional<std::int64_t> first_tick;
  std::optional<std::int64_t> last_tick;
  std::optional<std::string> oldest;  ///< As the time column reads it, as is `newest`.
  std::optional<std::string> newest;
};

/// SQL for a value of the time column in ticks; NULL when it is out of range.
std::string tick_sql(const TimeColumn& time, std::string_view value);
/// SQL that is true for the table's rows, as `t`, that can share a key with the backlog's.
std::string within_sql(const Connection& db, const QueuedTable& queued, const ChunkBacklog& backlog);

}  // namespace ebbkeep::postgres
