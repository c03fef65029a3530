// Finding the chunks to sample, and what their columns hold.
#include <algorithm>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/catalog/storage.h"
#include "drivers/compression/sample.h"
#include "drivers/timescale/chunk_grid.h"

namespace ebbkeep::compression {
namespace {

constexpr double sampled_bytes = 16e6;
constexpr double profiled_rows = 30'000;
constexpr double most_chunks = 3;

std::vector<Chunk> hypertable_chunks(Connection& db, const Relation& relation) {
  std::vector<Chunk> chunks;
  for (const Row& row : db.rows(sql_file("compression/chunks.sql"), {relation.name.schema, relation.name.name})) {
    chunks.push_back({.from_where = row["name"].text() + " WHERE true", .bytes = row["uncompressed_bytes"].real()});
  }
  return chunks;
}

/// A few pages tell where the rows lie in time, without statistics or an index.
std::vector<Chunk> future_chunks(Session& session, const Relation& relation, const std::string& time, double length) {
  Connection& db = session.db;
  const std::string table = db.quote(relation.name);
  const std::string column = db.quote(time);
  const TimeKind kind = relation.column(time)->time_kind;
  const bool ticks = kind == TimeKind::integer;
  const double bytes = db.value(size_query(session, relation)).real();
  const double heap =
      relation.has_children ? bytes : db.value("SELECT pg_relation_size($1::oid)", {relation.oid}).real();
  const double share = std::min(1.0, sampled_bytes / std::max(heap, 1.0));
  const std::vector<Row> rows =
      db.rows(fmt::format("SELECT {} AS number, count(*) AS rows, sum(count(*)) OVER () AS total FROM {} TABLESAMPLE "
                          "SYSTEM ({}) REPEATABLE (0) "
                          "WHERE {} GROUP BY 1 ORDER BY 1",
                          chunk_number_sql(kind, column, length), table, 100 * share,
                          ticks ? column + " IS NOT NULL" : "isfinite(" + column + ")"));
  const auto bound = [&](double number) {
    return ticks ? fmt::format("{:.0f}", number * length) : fmt::format("to_timestamp({})", number * length);
  };
  std::vector<Chunk> chunks;
  chunks.reserve(rows.size());
  for (const Row& row : rows) {
    chunks.push_back({.from_where = fmt::format("{0} WHERE {1} >= {2} AND {1} < {3}", table, column,
                                                bound(row["number"].real()), bound(row["number"].real() + 1)),
                      .rows = row["rows"].real() / share,
                      .bytes = bytes * row["rows"].real() / row["total"].real()});
  }
  return chunks;
}

}  // namespace

void in_discarded_transaction(Session& session, const std::function<void()>& work) {
  with_retry(session, [&] {
    const Transaction transaction(session.db);
    session.db.run(
        "SET LOCAL statement_timeout = 0; SET LOCAL TimeZone = UTC; SET LOCAL work_mem = '128MB'; "
        "SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL max_parallel_maintenance_workers = 0");
    work();
  });
}

Source choose_chunks(Session& session, const Relation& relation, const std::string& time, double chunk_length) {
  Source source;
  in_discarded_transaction(session, [&] {
    std::vector<Chunk> chunks = relation.hypertable ? hypertable_chunks(session.db, relation)
                                                    : future_chunks(session, relation, time, chunk_length);
    source = {.relation = relation, .time = time, .chunk_count = chunks.size()};
    std::vector<double> weights;
    for (const Chunk& chunk : chunks) {
      weights.push_back(chunk.bytes);
      source.bytes += chunk.bytes;
    }
    // About a tenth of the table is read. A chunk that turns out to be empty gives its turn to the others.
    const auto wanted = static_cast<std::size_t>(std::clamp(static_cast<double>(chunks.size()) / 10, 1.0, most_chunks));
    for (bool again = true; again;) {
      again = false;
      source.chunks.clear();
      for (const std::size_t position : spread_by_weight(weights, wanted)) {
        Chunk& chunk = chunks[position];
        if (chunk.rows == 0) chunk.rows = session.db.value("SELECT count(*) FROM " + chunk.from_where).real();
        source.chunks.push_back(chunk);
        if (chunk.rows > 0) continue;
        weights[position] = 0;
        again = true;
      }
    }
  });
  return source;
}

std::vector<double> count_distinct(Session& session, const Chunk& chunk,
                                   const std::vector<std::vector<std::string>>& lists) {
  if (lists.empty()) return {};
  std::vector<std::string> columns;
  std::vector<std::string> counts;
  for (const std::vector<std::string>& list : lists) {
    for (const std::string& column : list) {
      if (std::ranges::count(columns, column) == 0) columns.push_back(column);
    }
    counts.push_back(fmt::format(
        "SELECT {}, coalesce(sum(n), 0) AS rows, count(*) AS groups, count(*) FILTER (WHERE n = 1) AS singles "
        "FROM (SELECT count(*) FROM sample GROUP BY ({})) groups (n)",
        counts.size(), quote_names(Dialect::postgres, list)));
  }
  std::vector<double> distinct;
  in_discarded_transaction(session, [&] {
    for (const Row& row : session.db.rows(fmt::format(
             "SELECT setseed(0); WITH sample AS MATERIALIZED (SELECT {} FROM {} AND random() < {}) {} ORDER BY 1",
             quote_names(Dialect::postgres, columns), chunk.from_where, profiled_rows / chunk.rows,
             join(counts, " UNION ALL ")))) {
      distinct.push_back(
          estimate_distinct(chunk.rows, row["rows"].real(), row["groups"].real(), row["singles"].real()));
    }
  });
  return distinct;
}

}  // namespace ebbkeep::compression
