#include "drivers/queue/postgres/chunk_backlog.h"

#include <fmt/format.h>

namespace ebbkeep::postgres {

std::vector<Chunk> list_chunks(Session& session, const Table& table) {
  std::vector<Chunk> chunks;
  if (!table.relation.hypertable) return chunks;
  const auto tick = [&](std::string_view edge, std::int64_t infinite) {
    return fmt::format("coalesce({0}_integer, CASE WHEN isfinite({0}) THEN {1} END, {2})", edge,
                       session.db.micros(edge), infinite);
  };
  for (const Row& row : session.db.rows(
           fmt::format("SELECT chunk_schema, chunk_name, {} AS first_tick, {} AS end_tick, is_compressed FROM "
                       "timescaledb_information.chunks "
                       "WHERE hypertable_schema = $1 AND hypertable_name = $2 ORDER BY first_tick, chunk_name",
                       tick("range_start", INT64_MIN + 1), tick("range_end", INT64_MAX)),
           {table.relation.name.schema, table.relation.name.name})) {
    chunks.push_back({{row["chunk_schema"].text(), row["chunk_name"].text()},
                      row["first_tick"].integer(),
                      row["end_tick"].integer(),
                      row["is_compressed"].flag()});
  }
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
