#include "drivers/queue/postgres/chunk_backlog.h"

#include <algorithm>

#include <fmt/format.h>

#include "drivers/catalog/partitions.h"

namespace ebbkeep::postgres {

std::vector<Chunk> list_chunks(Session& session, const Table& table) {
  std::vector<Chunk> chunks;
  if (!table.relation.hypertable) return chunks;
  for (const Partition& chunk : ebbkeep::list_partitions(session, table.relation)) {
    if (chunk.storage == Partition::Storage::unknown) continue;
    chunks.push_back({chunk.name, chunk.lower_ticks.value_or(INT64_MIN + 1), chunk.upper_ticks.value_or(INT64_MAX),
                      chunk.storage == Partition::Storage::compressed});
  }
  std::ranges::stable_sort(chunks, {}, &Chunk::start);
  return chunks;
}

std::string chunk_lock(const QueuedTable& queued, std::optional<std::int64_t> start) {
  return fmt::format("drain {} {}", queued.name(), start ? std::to_string(*start) : "");
}

std::string tick_sql(const TimeColumn& time, std::string_view value) {
  if (time.is_epoch()) return fmt::format("{}::bigint", value);
  return fmt::format(
      "CASE WHEN {0} BETWEEN '0001-01-01' AND '9999-01-01' THEN (date_part('epoch', {0}) * 1e6)::bigint END", value);
}

std::string within_sql(const Connection& db, const QueuedTable& queued, const ChunkBacklog& backlog) {
  if (!queued.key_has_time() || !backlog.oldest) return "true";
  return fmt::format("t.{} BETWEEN {} AND {}", db.quote(queued.time.name), db.literal(backlog.oldest),
                     db.literal(backlog.newest));
}

}  // namespace ebbkeep::postgres
