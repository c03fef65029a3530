#include "drivers/storage.h"

#include <fmt/core.h>

#include "drivers/probe.h"
#include "drivers/time_sql.h"

namespace ebbkeep {
namespace {

std::string chunk_counts_query(const Session& session, const Server& server, const Table& table) {
  const Connection& db = session.db;
  const Relation& relation = table.relation;
  const std::optional<NativeJob>& job = relation.hypertable.value().compression_job;
  const std::optional<Interval> after = table.declared.compress_after ? table.declared.compress_after
                                        : job                         ? job->after
                                                                      : std::nullopt;
  const std::optional<TimeUnit>& unit = table.declared.expiry.time.unit;
  const auto waiting = [&](Duration grace) -> std::string {
    if (!after || server.timescale != Timescale::full) return "NULL";
    const Instant cutoff = server.now - *after - grace;
    // Status 1 is compressed, and 8 partial.
    return fmt::format(
        "count(*) FILTER (WHERE CASE WHEN {} THEN "
        "_timescaledb_functions.chunk_status(format('%I.%I', chunk_schema, chunk_name)::regclass) & 9 <> 1 END)",
        unit ? fmt::format("range_end_integer <= {}", to_ticks(cutoff, *unit))
             : "range_end <= " + db.time_literal(cutoff));
  };
  return fmt::format(
      "SELECT json_build_array(count(*)::text, coalesce({}::text, ''), coalesce({}::text, '')) "
      "FROM timescaledb_information.chunks WHERE hypertable_schema = {} AND hypertable_name = {}",
      waiting({}), waiting(job ? 2 * nominal(job->schedule) : Duration{}), db.literal(relation.name.schema),
      db.literal(relation.name.name));
}

/// The heap beside a compressed chunk counts too: late writes leave it there.
std::string ratio_query(const Relation& relation) {
  return fmt::format(
      "SELECT sum(before_compression_total_bytes)::float8 / nullif(sum(total_bytes), 0) "
      "FROM chunk_compression_stats({0}) JOIN chunks_detailed_size({0}) USING (chunk_schema, chunk_name) "
      "WHERE compression_status = 'Compressed'",
      relation.oid);
}

}  // namespace

std::string size_query(const Session& session, const Relation& relation) {
  if (!session.postgres()) {
    return "SELECT DATA_LENGTH + INDEX_LENGTH FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND "
           "TABLE_NAME = " +
           session.db.literal(relation.name.name);
  }
  if (relation.hypertable) return fmt::format("SELECT hypertable_size({})", relation.oid);
  if (!relation.has_children) return fmt::format("SELECT pg_total_relation_size({})", relation.oid);
  return fmt::format(
      "WITH RECURSIVE tree (id) AS (SELECT {}::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id) "
      "SELECT sum(pg_total_relation_size(id)) FROM tree",
      relation.oid);
}

std::vector<Storage> measure_storage(Session& session, const Catalog& catalog) {
  std::vector<Storage> storages(catalog.tables.size());
  Questions questions;
  for (std::size_t i = 0; i < storages.size(); ++i) {
    const Table& table = catalog.tables[i];
    Storage& storage = storages[i];
    if (!table.relation.exists()) continue;
    questions.ask(size_query(session, table.relation),
                  [&](const Answer& answer) { storage.bytes = answer.value.maybe_integer(); });
    if (table.relation.kind != RelationKind::hypertable) continue;
    questions.ask(chunk_counts_query(session, catalog.server, table), [&](const Answer& answer) {
      if (answer.value.null()) return;
      const std::vector<std::string> counts = answer.value.list();
      const auto count = [&](std::size_t place) {
        return counts.at(place).empty() ? std::nullopt : Value(counts[place]).maybe_integer();
      };
      storage.chunks = count(0);
      storage.chunks_awaiting_compression = count(1);
      storage.chunks_overdue = count(2);
    });
    if (!table.relation.hypertable->layout) continue;
    questions.ask(ratio_query(table.relation), [&](const Answer& answer) {
      if (!answer.value.null()) storage.compression_ratio = answer.value.real();
    });
  }
  questions.answer(session);
  return storages;
}

}  // namespace ebbkeep
