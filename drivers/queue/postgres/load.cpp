#include "drivers/queue/postgres/load.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/model/layout.h"
#include "drivers/queue/postgres/queued_sql.h"

namespace ebbkeep::postgres {
namespace {

/// Before this version any row whose key has to be checked decompresses its batch, whether or not the key is there.
constexpr int checks_keys_in_memory = 21600;
constexpr std::size_t sampled_keys = 24;
/// With this many sampled rows in each of its batches, a sample has found nearly all the batches that are touched.
constexpr std::int64_t saturating_rows = 10;

/// What is not declared, the server chooses for each chunk.
Layout layout_of(Connection& db, const QueuedTable& queued, const Chunk& chunk) {
  Layout layout = queued.table.relation.hypertable.value().layout.value_or(Layout{});
  if ((!layout.segmentby || layout.segmentby->empty()) && queued.server.timescale_version >= 21401) {
    const Value chosen =
        db.value("SELECT segmentby FROM timescaledb_information.chunk_compression_settings WHERE chunk = $1::regclass",
                 {db.quote(chunk.name)});
    if (!chosen.null()) layout.segmentby = parse_columns(chosen.text());
  }
  return layout;
}

std::string touches_sql(Connection& db, const QueuedTable& queued, const ChunkBacklog& backlog, Ids ids,
                        const Layout& layout, bool careful) {
  std::vector<std::string> columns = layout.segmentby.value_or(std::vector<std::string>{});
  columns.push_back(queued.time.name);
  const std::vector<ColumnSql> read = columns_sql(db, queued, columns, careful);
  std::string segment = "\"ebbkeep all\"";
  std::string match = "true";
  std::vector<std::string> values{read.back().value + " AS \"ebbkeep time\""};
  for (std::size_t i = 0; i + 1 < columns.size(); ++i) {
    const std::string column = db.quote(columns[i]);
    segment += ", " + column;
    match += fmt::format(" AND c.{0} {1} s.{0}", column, read[i].equals);
    values.push_back(fmt::format("{} AS {}", read[i].value, column));
  }

  // Where a row falls among its segment's batches, from 0 to 1. Unless they are in time order it could be anywhere.
  const bool in_time_order =
      !layout.orderby || layout.orderby->empty() || layout.orderby->front().name == queued.time.name;
  const Chunk& first = backlog.chunks.front();
  const std::string place =
      in_time_order ? fmt::format("({}::float8 - {}) / {}", tick_sql(queued.time, "\"ebbkeep time\""), first.start,
                                  static_cast<double>(first.end) - static_cast<double>(first.start))
                    : "random()";
  std::vector<std::string> chunks;
  for (const Chunk& chunk : backlog.chunks) {
    if (chunk.compressed) chunks.push_back("TABLE " + db.quote(chunk.name));
  }
  return fmt::format(fmt::runtime(sql_file("queue/postgres/touches.sql")), fmt::arg("values", fmt::join(values, ", ")),
                     fmt::arg("source", source_sql(queued, ids_sql(ids), careful)),
                     fmt::arg("stored", fmt::join(chunks, " UNION ALL ")), fmt::arg("segment", segment),
                     fmt::arg("match", match), fmt::arg("place", place), fmt::arg("batch", full_batch));
}

/// The share of a sample of the rows whose key is in the table already.
double sample_corrections(Connection& db, const QueuedTable& queued, const ChunkBacklog& backlog) {
  const std::vector<std::string>& key = queued.rule().conflict;
  const std::vector<ColumnSql> values = columns_sql(db, queued, key, true);
  std::string match = within_sql(db, queued, backlog);
  std::string selected = "q.id";
  for (std::size_t i = 0; i < key.size(); ++i) {
    selected += fmt::format(", {} AS k{}", values[i].value, i);
    match += fmt::format(" AND t.{} {} s.k{}", db.quote(key[i]), values[i].equals, i);
  }
  return db
      .value(fmt::format("SELECT coalesce(avg((SELECT count(*) FROM (SELECT FROM {} t WHERE {} LIMIT 1) found)), 1) "
                         "FROM (SELECT {} FROM {} OFFSET 0) s",
                         db.quote(queued.table.relation.name), match, selected,
                         source_sql(queued, ids_sql(backlog.ids.all().sample(sampled_keys)), true)))
      .real();
}

/// A key check goes straight to one batch only if the key holds every segmentby column and the first orderby column.
double lookups(const Index& key, const Layout& layout, double segments, double batches_per_segment) {
  const auto in_key = [&](const std::string& column) { return std::ranges::count(key.columns, column) > 0; };
  const bool finds_segment = !layout.segmentby || std::ranges::all_of(*layout.segmentby, in_key);
  const bool finds_batch = !layout.orderby || layout.orderby->empty() || in_key(layout.orderby->front().name);
  // Passing over a batch by its least and greatest values costs a small part of searching it.
  constexpr double passing = 0.02;
  return (finds_segment ? 1 : segments) * (finds_batch ? 1 + passing * batches_per_segment : batches_per_segment);
}

ChunkLoad load_of(Session& session, const QueuedTable& queued, const ChunkBacklog& backlog, Ids ids,
                  const Layout& layout) {
  Connection& db = session.db;
  ChunkLoad load;
  double segment_rows = 1;
  for (const Row& row :
       read_queued(session, [&](bool careful) { return touches_sql(db, queued, backlog, ids, layout, careful); })) {
    load.touches.push_back({row["batches"].integer(), row["due"].integer()});
    load.stored_rows = row["stored_rows"].integer();
    segment_rows = row["segment_rows"].real();
  }
  const double batches_per_segment = std::ceil(segment_rows / full_batch);
  load.batch_rows = segment_rows / batches_per_segment;

  const auto& indexes = queued.table.relation.indexes;
  const auto key = std::ranges::find(indexes, true, &Index::unique);
  if (key == indexes.end()) {
    load.corrections = load.lookups = 0;
    return load;
  }
  load.lookups = lookups(*key, layout, static_cast<double>(load.stored_rows) / segment_rows, batches_per_segment);
  if (queued.server.timescale_version < checks_keys_in_memory) return load;

  ChunkLoad all_new = load;
  all_new.corrections = 0;
  if (queued.rule().conflict.empty()) return all_new;
  if (choose_strategy(load) != choose_strategy(all_new)) load.corrections = sample_corrections(db, queued, backlog);
  return load;
}

}  // namespace

ChunkLoad measure_load(Session& session, const QueuedTable& queued, const ChunkBacklog& backlog) {
  Connection& db = session.db;
  const Layout layout = layout_of(db, queued, *std::ranges::find(backlog.chunks, true, &Chunk::compressed));
  ChunkLoad load;
  for (const std::size_t rows : {std::size_t{400}, std::size_t{4000}, most_ids}) {
    if (rows < most_ids && backlog.ids.size() <= 2 * rows) continue;
    load = load_of(session, queued, backlog, backlog.ids.all().sample(rows), layout);
    // If some of the rows are reason enough to open the chunk, all of them are.
    if (choose_strategy(load) == WriteStrategy::open) return load;
    if (std::ranges::all_of(load.touches, [](const auto& touch) { return touch.rows_each >= saturating_rows; })) break;
  }
  const std::int64_t sampled = std::max<std::int64_t>(load.queued_rows(), 1);
  // So many rows have shown which batches are touched, and the rest are taken to fall where they do.
  for (ChunkLoad::Touch& touch : load.touches) {
    touch.rows_each = touch.rows_each * static_cast<std::int64_t>(backlog.ids.size()) / sampled;
  }
  return load;
}

}  // namespace ebbkeep::postgres
