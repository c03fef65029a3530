#include "drivers/catalog/storage.h"

#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/db/probe.h"
#include "drivers/db/time_sql.h"

namespace ebbkeep {
namespace {

using Places = std::vector<std::size_t>;

std::string tree_size_query(const Relation& relation) {
  return fmt::format(
      "WITH RECURSIVE tree (id) AS (SELECT {}::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id) "
      "SELECT sum(pg_total_relation_size(id)) FROM tree",
      relation.oid);
}

/// The time by which a chunk must end to have been due for compression for `grace_periods` of the job's schedule.
/// Empty when the table is not compressed.
std::string compression_bound(const Table& table, const Server& server, int grace_periods) {
  const std::optional<NativeJob>& job = table.relation.hypertable.value().compression_job;
  const std::optional<Interval> after = table.declared.compress_after ? table.declared.compress_after
                                        : job                         ? job->after
                                                                      : std::nullopt;
  if (!after || server.timescale != Timescale::full) return "";
  const Instant bound = server.now - *after - (job ? grace_periods * nominal(job->schedule) : Duration{});
  return std::to_string(to_ticks(bound, table.declared.expiry.time.unit.value_or(TimeUnit::us)));
}

/// Returns the places of the hypertables that have compressed chunks.
Places count_chunks(Session& session, const Catalog& catalog, std::vector<Storage>& storages) {
  Places places;
  std::array<std::vector<std::string>, 4> lists;
  for (std::size_t i = 0; i < storages.size(); ++i) {
    const Table& table = catalog.tables[i];
    if (table.relation.kind != RelationKind::hypertable) continue;
    places.push_back(i);
    lists[0].push_back(table.relation.name.schema);
    lists[1].push_back(table.relation.name.name);
    lists[2].push_back(compression_bound(table, catalog.server, 0));
    lists[3].push_back(compression_bound(table, catalog.server, 2));
    storages[i].chunks = storages[i].chunks_awaiting_compression = storages[i].chunks_overdue = 0;
  }
  Places compressed;
  if (places.empty()) return compressed;
  const ReadScope scope(session.db);
  for (const Row& row :
       session.db.rows(fmt::format("SELECT * FROM ({}) counts (place, chunks, compressed, awaiting, overdue)",
                                   sql_file("catalog/timescale/chunk_counts.sql")),
                       {json_list(lists[0]), json_list(lists[1]), json_list(lists[2]), json_list(lists[3])})) {
    const std::size_t place = places.at(static_cast<std::size_t>(row["place"].integer()));
    storages[place].chunks = row["chunks"].integer();
    storages[place].chunks_awaiting_compression = row["awaiting"].integer();
    storages[place].chunks_overdue = row["overdue"].integer();
    if (row["compressed"].integer() > 0) compressed.push_back(place);
  }
  std::sort(compressed.begin(), compressed.end());
  return compressed;
}

/// TimescaleDB's size functions take far longer to plan than to run, so the tables share one statement, and are asked
/// one by one only when a lock fails that. The ratio counts the heap beside a compressed chunk, which late writes
/// fill.
void ask_compressed(Questions& questions, const Catalog& catalog, const Places& places,
                    std::vector<Storage>& storages) {
  std::vector<std::string> oids;
  for (const std::size_t place : places) oids.push_back(std::to_string(catalog.tables[place].relation.oid));
  const std::string query = fmt::format(
      "SELECT json_agg(concat(hypertable_size(t), ' ', coalesce((SELECT sum(before_compression_total_bytes)::float8 / "
      "nullif(sum(total_bytes), 0) FROM chunk_compression_stats(t) JOIN chunks_detailed_size(t) USING (chunk_schema, "
      "chunk_name) "
      "WHERE compression_status = 'Compressed'), 0)) ORDER BY n) FROM unnest('{{{}}}'::oid[]::regclass[]) WITH "
      "ORDINALITY AS u (t, n)",
      join(oids, ","));
  questions.ask(query, [&, places](const Answer& answer) {
    const std::vector<std::string> figures = answer.error ? std::vector<std::string>{} : answer.value.list();
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (answer.error && places.size() > 1) ask_compressed(questions, catalog, {places[i]}, storages);
      std::int64_t bytes = 0;
      double ratio = 0;
      if (answer.error || !(std::istringstream(figures.at(i)) >> bytes >> ratio)) continue;
      storages[places[i]].bytes = bytes;
      if (ratio > 0) storages[places[i]].compression_ratio = ratio;
    }
  });
}

/// One query for all the tables. A lock hides the figures, and is no failure.
std::vector<Storage> measure_mysql_storage(Connection& db, const Catalog& catalog) {
  std::vector<std::string> names{"''"};
  for (const Table& table : catalog.tables) names.push_back(db.literal(table.relation.name.name));
  std::map<std::string, std::optional<std::int64_t>> sizes;
  failure_of([&] {
    for (const Row& row : db.rows("SELECT TABLE_NAME AS name, DATA_LENGTH + INDEX_LENGTH AS bytes FROM "
                                  "information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME IN (" +
                                  join(names) + ")")) {
      sizes[row["name"].text()] = row["bytes"].maybe_integer();
    }
  });
  std::vector<Storage> storages;
  storages.reserve(catalog.tables.size());
  for (const Table& table : catalog.tables) storages.push_back({.bytes = sizes[table.relation.name.name]});
  return storages;
}

}  // namespace

std::string size_query(const Session& session, const Relation& relation) {
  if (!session.postgres()) {
    return "SELECT DATA_LENGTH + INDEX_LENGTH FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND "
           "TABLE_NAME = " +
           session.db.literal(relation.name.name);
  }
  if (relation.distributed) {
    return fmt::format(
        "SELECT sum(citus_total_relation_size(id)) FROM (SELECT relid FROM pg_partition_tree({0}) WHERE isleaf "
        "UNION SELECT {0}::regclass) parts (id)",
        relation.oid);
  }
  if (relation.kind == RelationKind::continuous_aggregate || (relation.hypertable && relation.hypertable->layout)) {
    return fmt::format("SELECT hypertable_size({})", relation.oid);
  }
  if (relation.hypertable || relation.has_children) return tree_size_query(relation);
  return fmt::format("SELECT pg_total_relation_size({})", relation.oid);
}

std::vector<Storage> measure_storage(Session& session, const Catalog& catalog) {
  if (!session.postgres()) return measure_mysql_storage(session.db, catalog);
  std::vector<Storage> storages(catalog.tables.size());
  const Places compressed = count_chunks(session, catalog, storages);
  Questions questions;
  if (!compressed.empty()) ask_compressed(questions, catalog, compressed, storages);
  for (std::size_t i = 0; i < storages.size(); ++i) {
    const Relation& relation = catalog.tables[i].relation;
    if (!relation.exists() || std::binary_search(compressed.begin(), compressed.end(), i)) continue;
    questions.ask(relation.kind == RelationKind::hypertable ? tree_size_query(relation) : size_query(session, relation),
                  [&storage = storages[i]](const Answer& answer) { storage.bytes = answer.value.maybe_integer(); });
  }
  questions.answer(session);
  questions.answer(session);
  return storages;
}

}  // namespace ebbkeep
