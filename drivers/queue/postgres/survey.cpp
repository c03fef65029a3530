#include "drivers/queue/postgres/survey.h"

#include <algorithm>
#include <charconv>

#include <fmt/format.h>

#include "drivers/time_sql.h"

namespace ebbkeep::postgres {
namespace {

/// The most rows in one round: it bounds both a transaction and the ids held in memory.
constexpr std::size_t round_rows = 250'000;

/// The starts and ends of the stretches of time that have chunks. Chunks of different space partitions that overlap
/// share a stretch.
std::vector<std::int64_t> boundaries(const std::vector<Chunk>& chunks) {
  std::vector<std::int64_t> bounds;
  for (const Chunk& chunk : chunks) {
    if (!bounds.empty() && chunk.start < bounds.back()) {
      bounds.back() = std::max(bounds.back(), chunk.end);
    } else {
      bounds.insert(bounds.end(), {chunk.start, chunk.end});
    }
  }
  return bounds;
}

std::int64_t chunk_length(const Table& table) {
  const auto& hypertable = table.relation.hypertable;
  if (!hypertable) return 1;
  return hypertable->chunk_ticks.value_or(hypertable->chunk_length.value_or(Duration{1}).count());
}

/// An application's queue may hold `json`, which admits more than `jsonb` does.
std::string_view data_sql(bool careful) {
  return careful ? "CASE WHEN pg_typeof(data) = 'jsonb'::regtype THEN data::jsonb "
                   "ELSE ebbkeep.try_cast(data::text, NULL::jsonb) END"
                 : "data::jsonb";
}

std::string survey_sql(Session& session, const QueuedTable& backlog, const std::vector<std::int64_t>& bounds,
                       bool careful) {
  Connection& db = session.db;
  const std::string source = fmt::format(
      "(SELECT id, {} FROM (SELECT id, data FROM {} WHERE status = 0 AND tablename = {} ORDER BY id LIMIT {}) first "
      "OFFSET 0) q (id, data)",
      data_sql(careful), backlog.queue, db.literal(backlog.name()), round_rows);
  const std::string expired = backlog.cutoff ? fmt::format("{} AND t < {}", dated_sql(db.dialect(), backlog.time, "t"),
                                                           cutoff_literal(session, backlog.time, *backlog.cutoff))
                                             : "false";
  return fmt::format(fmt::runtime(sql_file("queue/postgres/survey.sql")),
                     fmt::arg("time", values_sql(db, backlog, {backlog.time.name}, careful).at(0)),
                     fmt::arg("source", source), fmt::arg("expired", expired),
                     fmt::arg("tick", backlog.table.relation.hypertable ? tick_sql(backlog.time, "t") : "NULL::bigint"),
                     fmt::arg("bounds", fmt::join(bounds, ",")), fmt::arg("length", chunk_length(backlog.table)));
}

Stretch read_stretch(const Row& row, const std::vector<Chunk>& chunks, const std::vector<std::int64_t>& bounds) {
  Stretch stretch{.ids = parse_ids(row[0].text()),
                  .expired = row[1].flag(),
                  .start = row[3].maybe_integer(),
                  .first_tick = row[4].maybe_integer(),
                  .last_tick = row[5].maybe_integer(),
                  .oldest = row[6].maybe_text(),
                  .newest = row[7].maybe_text()};
  if (const auto slot = static_cast<std::size_t>(row[2].maybe_integer().value_or(0)); slot % 2 == 1) {
    stretch.start = bounds[slot - 1];
    stretch.chunks.assign(std::ranges::lower_bound(chunks, bounds[slot - 1], {}, &Chunk::start),
                          std::ranges::lower_bound(chunks, bounds[slot], {}, &Chunk::start));
  }
  return stretch;
}

}  // namespace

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

Survey survey(Session& session, const QueuedTable& backlog) {
  Connection& db = session.db;
  Transaction transaction(db);
  use_drain_settings(session);
  db.run("INSERT INTO ebbkeep.retry_counts VALUES ($1) ON CONFLICT DO NOTHING", {backlog.name()});
  Survey found;
  found.retries = db.value("SELECT retries FROM ebbkeep.retry_counts WHERE name = $1", {backlog.name()}).integer();

  const std::vector<Chunk> chunks = list_chunks(session, backlog.table);
  const std::vector<std::int64_t> bounds = boundaries(chunks);
  std::size_t rows = 0;
  std::vector<std::string> notes;
  for (const Row& row : read_queued(db, [&](bool careful) { return survey_sql(session, backlog, bounds, careful); })) {
    const Stretch& stretch = found.stretches.emplace_back(read_stretch(row, chunks, bounds));
    rows += stretch.ids.size();
    if (stretch.first_tick && stretch.last_tick && !stretch.expired) {
      notes.push_back(fmt::format("($1, {}, {}, 0)", *stretch.first_tick, *stretch.last_tick));
    }
  }
  found.partial = rows == round_rows;
  // Noted before any visit, because one that is rolled back leaves dead space too.
  if (!notes.empty() && backlog.table.relation.hypertable.value().layout) {
    db.run(fmt::format("INSERT INTO ebbkeep.unsettled (name, first_tick, last_tick, rewritten) VALUES {}",
                       fmt::join(notes, ", ")),
           {backlog.name()});
  }
  transaction.commit();
  return found;
}

void use_drain_settings(Session& session) {
  // A deferred constraint must name its row now, rather than fail the commit.
  std::string sql =
      "SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL work_mem = '64MB'; SET LOCAL maintenance_work_mem = '256MB'; "
      "SET LOCAL max_parallel_workers_per_gather = 0; "
      "SET LOCAL timescaledb.max_tuples_decompressed_per_dml_transaction = 0";
  if (const auto& zone = session.config.queue.time_zone) sql += "; SET LOCAL TimeZone = " + session.db.literal(*zone);
  session.db.run(sql);
}

std::vector<Row> read_queued(Connection& db, const std::function<std::string(bool careful)>& sql) {
  std::vector<Row> rows;
  if (try_rows(db, [&] { rows = db.rows(sql(false)); })) rows = db.rows(sql(true));
  return rows;
}

// The planner is told neither how many ids there are nor that an index covers status, so it always goes by id.
std::string source_sql(const QueuedTable& backlog, std::string_view ids, bool careful) {
  return fmt::format("(SELECT id, {} FROM {} WHERE id = ANY ({}) AND status + 0 = 0 ORDER BY id OFFSET 0) q (id, data)",
                     data_sql(careful), backlog.queue, ids);
}

std::string ids_sql(Ids ids) {
  return fmt::format("(SELECT '{{{}}}'::bigint[])::bigint[]", fmt::join(ids, ","));
}

std::vector<std::int64_t> parse_ids(std::string_view array) {
  std::vector<std::int64_t> ids;
  const char* const end = array.data() + array.size();
  for (const char* at = array.data() + 1; at < end; ++at) at = std::from_chars(at, end, ids.emplace_back()).ptr;
  return ids;
}

std::string target_sql(const Connection& db, const QueuedTable& backlog) {
  return fmt::format("ebbkeep.target({})", db.literal(backlog.name()));
}

std::vector<std::string> values_sql(Connection& db, const QueuedTable& backlog, const std::vector<std::string>& columns,
                                    bool careful) {
  std::vector<std::string> values;
  for (const Row& row : db.rows(fmt::format("SELECT ebbkeep.key_sql(t, key, $2) FROM {} t, "
                                            "jsonb_array_elements_text($1) WITH ORDINALITY k (key, n) ORDER BY n",
                                            target_sql(db, backlog)),
                                {json_list(columns), careful})) {
    values.push_back(row[0].text());
  }
  return values;
}

std::string tick_sql(const TimeColumn& time, std::string_view value) {
  if (time.is_epoch()) return fmt::format("{}::bigint", value);
  return fmt::format(
      "CASE WHEN {0} BETWEEN '0001-01-01' AND '9999-01-01' THEN (date_part('epoch', {0}) * 1e6)::bigint END", value);
}

std::string within_sql(const Connection& db, const QueuedTable& backlog, const Stretch& stretch) {
  if (!backlog.key_has_time() || !stretch.oldest) return "true";
  return fmt::format("t.{} BETWEEN {} AND {}", db.quote(backlog.time.name), db.literal(stretch.oldest),
                     db.literal(stretch.newest));
}

}  // namespace ebbkeep::postgres
