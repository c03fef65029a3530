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
           fmt::format("SELECT chunk_schema, chunk_name, {}, {}, is_compressed FROM timescaledb_information.chunks "
                       "WHERE hypertable_schema = $1 AND hypertable_name = $2 ORDER BY 3, 2",
                       tick("range_start", INT64_MIN + 1), tick("range_end", INT64_MAX)),
           {table.relation.name.schema, table.relation.name.name})) {
    chunks.push_back({{row[0].text(), row[1].text()}, row[2].integer(), row[3].integer(), row[4].flag()});
  }
  return chunks;
}

std::string stretch_lock(const QueuedTable& backlog, std::optional<std::int64_t> start) {
  return fmt::format("drain {} {}", backlog.name(), start ? std::to_string(*start) : "");
}

std::string tick_sql(const TimeColumn& time, std::string_view value) {
  if (time.is_epoch()) return fmt::format("{}::bigint", value);
  return fmt::format(
      "CASE WHEN {0} BETWEEN '0001-01-01' AND '9999-01-01' THEN (date_part('epoch', {0}) * 1e6)::bigint END", value);
}

std::string within_sql(const Connection& db, const QueuedTable& backlog, const ChunkBacklog& stretch) {
  if (!backlog.key_has_time() || !stretch.oldest) return "true";
  return fmt::format("t.{} BETWEEN {} AND {}", db.quote(backlog.time.name), db.literal(stretch.oldest),
                     db.literal(stretch.newest));
}

}  // namespace ebbkeep::postgres
