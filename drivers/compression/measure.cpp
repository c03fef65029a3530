// Compressing a sample of one chunk under one layout.
#include <algorithm>
#include <chrono>
#include <cmath>

#include <fmt/core.h>

#include "core/model/layout.h"
#include "core/text/text.h"
#include "drivers/compression/sample.h"
#include "drivers/timescale/ddl.h"

namespace ebbkeep::compression {
namespace {

constexpr int lookup_runs = 3;
/// Sizes come in whole pages, so a sample that compresses to fewer than these eight is taken again, larger.
constexpr double least_sample_bytes = 8 * 8192;
constexpr double resample_factor = 8;

std::string quoted(const std::vector<std::string>& columns) {
  return quote_names(Dialect::postgres, columns);
}

/// True for about `share` of the columns' distinct values.
std::string hash_share(const std::vector<std::string>& columns, double share) {
  return fmt::format("hashtext(ROW({})::text) & 1048575 < {}", quoted(columns), std::ceil(share * 1048576));
}

std::string filtered_rows(const Source& source, const Chunk& chunk, const Layout& layout, const SamplePlan& plan) {
  std::string sql = chunk.from_where;
  if (plan.segments < 1) sql += " AND " + hash_share(layout.segmentby.value(), plan.segments);
  if (plan.rows >= 1) return sql;
  // Rows that are adjacent in the layout's order compress well together, so the sample keeps runs of them.
  const std::vector<OrderColumn>& order = layout.orderby.value();
  if (!order.empty() && order.front().name != source.time)
    return sql + " AND " + hash_share({order.front().name}, plan.rows);
  return fmt::format(
      "{0} AND {1} <= (SELECT percentile_disc({2}) WITHIN GROUP (ORDER BY {1}) FROM {3} AND random() < {4})", sql,
      quoted({source.time}), plan.rows, chunk.from_where, 100'000 / chunk.rows);
}

/// Lays the rows out as compression would, and keeps the batches that start in evenly spaced stripes.
std::string sample_query(const Source& source, const Chunk& chunk, const Layout& layout, const SamplePlan& plan) {
  std::vector<std::string> names;
  for (const Column& column : source.relation.columns) names.push_back(column.name);
  const std::string rows = filtered_rows(source, chunk, layout, plan);
  if (plan.batches >= 1) return fmt::format("SELECT {} FROM {}", quoted(names), rows);
  const std::string segments = quoted(layout.segmentby.value());
  const std::string order =
      layout.orderby.value().empty() ? quoted({source.time}) : format_order(layout.orderby.value());
  return fmt::format(
      "SELECT {0} FROM (SELECT {0}, row_number() OVER (ORDER BY {1}{2}) - 1 AS ebbkeep_place, "
      "row_number() OVER ({3} ORDER BY {2}) - 1 AS ebbkeep_rank FROM {4}) numbered "
      "WHERE (ebbkeep_place - ebbkeep_rank % {5}) % {6} < {5}",
      quoted(names), segments.empty() ? "" : segments + ", ", order, segments.empty() ? "" : "PARTITION BY " + segments,
      rows, batch_rows, std::llround(batch_rows / plan.batches));
}

/// A hypertable like the source whose one chunk takes whatever it is given.
QualifiedName create_scratch(Connection& db, const Source& source) {
  QualifiedName scratch{"ebbkeep", "advise_" + db.value("SELECT pg_backend_pid()").text()};
  const Column& time = *source.relation.column(source.time);
  const char* span = !time.is_integer()        ? "INTERVAL '365000 days'"
                     : time.type == "smallint" ? "32767"
                     : time.type == "integer"  ? "2147483647"
                                               : "4611686018427387904";
  db.run(fmt::format(
      "CREATE TABLE {} (LIKE {}); "
      "SELECT create_hypertable({}, {}::name, chunk_time_interval => {}, create_default_indexes => false)",
      db.quote(scratch), db.quote(source.relation.name), db.literal(db.quote(scratch)), db.literal(time.name), span));
  return scratch;
}

struct Compressed {
  double bytes = 0;
  double map_bytes = 0;  ///< Free-space and visibility maps, which hardly grow with the rows. Not in `bytes`.
  double seconds = 0;
};

Compressed compress(Connection& db, const QualifiedName& scratch, const Layout& layout) {
  const Parameters name{db.quote(scratch)};
  db.run(layout_sql(scratch, layout));
  const auto start = std::chrono::steady_clock::now();
  db.run("SELECT compress_chunk(chunk) FROM show_chunks($1::text::regclass) AS chunk", name);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  // The relations that this transaction has created are those that it holds exclusively.
  const Row sizes =
      db.rows(
            "SELECT sum(after_compression_total_bytes) AS total, (SELECT sum(pg_relation_size(relation, 'fsm') + "
            "pg_relation_size(relation, 'vm')) FROM pg_locks WHERE pid = pg_backend_pid() AND mode = "
            "'AccessExclusiveLock') AS maps "
            "FROM chunk_compression_stats($1::text::regclass)",
            name)
          .at(0);
  return {.bytes = sizes["total"].real() - sizes["maps"].real(),
          .map_bytes = sizes["maps"].real(),
          .seconds = taken.count()};
}

/// What a chunk costs however few rows it has, which must not be scaled up with the sample.
Compressed overhead(Connection& db, const QualifiedName& scratch, const Layout& layout) {
  db.run("SAVEPOINT whole; DELETE FROM " + db.quote(scratch) + " WHERE ctid <> '(0,1)'");
  const Compressed one_row = compress(db, scratch, layout);
  db.run("ROLLBACK TO whole");
  return one_row;
}

/// Conditions that find a typical value of each column, or the latest hundredth of the rows.
std::vector<std::string> lookup_conditions(Connection& db, const Source& source, const QualifiedName& scratch,
                                           const std::vector<std::string>& columns, std::int64_t rows) {
  std::vector<std::string> conditions;
  for (const std::string& name : columns) {
    const bool time = name == source.time;
    const std::string column = db.quote(name);
    const Value value = db.value(fmt::format("SELECT {} FROM {} {} OFFSET {} LIMIT 1", column, db.quote(scratch),
                                             time ? "ORDER BY 1 DESC" : "", rows / (time ? 100 : 2)));
    conditions.push_back(column + (value.null() ? " IS NULL" : (time ? " >= " : " = ") + db.literal(value)));
  }
  return conditions;
}

/// The server's own best time, so that neither the network nor a busy moment counts.
Duration time_lookup(Connection& db, const QualifiedName& scratch, const std::string& condition) {
  const std::string explain =
      "EXPLAIN (ANALYZE, TIMING OFF) SELECT * FROM " + db.quote(scratch) + " WHERE " + condition;
  Duration best = Duration::max();
  for (int run = 0; run < lookup_runs; ++run) {
    const std::string line = db.rows(explain).back().at(0).text();  // Execution Time: 1.234 ms
    best = std::min(best, Duration{std::llround(1000 * std::stod(line.substr(line.find(':') + 1)))});
  }
  return best;
}

}  // namespace

Measurement measure(Session& session, const Source& source, const Chunk& chunk, const Layout& layout,
                    const std::vector<std::string>& lookups) {
  Connection& db = session.db;
  const std::vector<std::string>& segmentby = layout.segmentby.value();
  const bool counts_segments = chunk.rows > most_sorted_rows && !segmentby.empty();
  const double segments = counts_segments ? count_distinct(session, chunk, {segmentby}).at(0) : 1;
  SamplePlan plan = plan_sample(chunk.rows, chunk.bytes / chunk.rows, segments);

  Measurement result;
  double sample_bytes = 0;
  const auto take_sample = [&] {
    const QualifiedName scratch = create_scratch(db, source);
    const std::string name = db.quote(scratch);
    const std::int64_t rows = db.run("INSERT INTO " + name + " " + sample_query(source, chunk, layout, plan)).affected;
    if (rows == 0) throw std::runtime_error("the rows to be sampled are gone; run advise again");
    const std::vector<std::string> conditions = lookup_conditions(db, source, scratch, lookups, rows);
    const Value batches =
        db.value(fmt::format("SELECT sum(ceil(n / {}.0)) FROM (SELECT count(*) FROM {} GROUP BY ({})) s (n)",
                             batch_rows, name, quoted(segmentby)));
    const Compressed fixed = overhead(db, scratch, layout);
    // Recent versions give compressed batches a filter for each indexed column.
    for (const Index& index : source.relation.indexes) {
      if (index.ordered && std::ranges::count(index.columns, "") == 0) {
        db.run(fmt::format("CREATE INDEX ON {} ({})", name, quoted(index.columns)));
      }
    }
    const Compressed sample = compress(db, scratch, layout);
    sample_bytes = std::max(sample.bytes - fixed.bytes, 0.0);
    const double scale = chunk.rows / static_cast<double>(rows);
    result = {.stored_bytes = fixed.bytes + sample.map_bytes + sample_bytes * scale,
              .compress_seconds = sample.seconds * scale,
              .rows_per_batch = static_cast<double>(rows) / batches.real()};
    for (const std::string& condition : conditions) result.lookups.push_back(time_lookup(db, scratch, condition));
  };
  in_discarded_transaction(session, take_sample);
  if (sample_bytes < least_sample_bytes && plan.batches < 1) {
    plan.batches = std::min(1.0, plan.batches * resample_factor);
    in_discarded_transaction(session, take_sample);
  }
  return result;
}

}  // namespace ebbkeep::compression
