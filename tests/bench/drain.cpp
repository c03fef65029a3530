#include <fmt/format.h>

#include "core/text/text.h"
#include "tests/bench/bench.h"

namespace ebbkeep::bench {
namespace {

using test::Backend;

/// A compressed hypertable with one row for each device and step of time.
struct Shape {
  std::int64_t chunks = 4;
  std::int64_t devices = scaled(200);
  std::int64_t steps = 2880;  ///< In each chunk.
  bool keyed = true;
  bool segmented = true;
  bool integer_time = false;
  int partitions = 1;
};

struct Backlog {
  std::int64_t rows = 0;
  std::int64_t devices = 0;  ///< All, when 0.
  std::optional<double> target;
  int corrections = 50;  ///< Per cent.
  int bad = 0;           ///< Per cent.
};

/// Three copies of a table: one for ebbkeep to drain into, and one for each baseline.
class Race {
 public:
  explicit Race(const Shape& shape) : shape_(shape), site_(server(Backend::timescale), Backend::timescale) {
    for (const char* table : {"ours", "opened", "direct"}) create(table);
    site_.sql(
        "CREATE TABLE backlog (id bigserial PRIMARY KEY, chunk integer, data jsonb); CREATE INDEX ON backlog (chunk)");
    site_.configure(fmt::format("[tables.ours]\ntime_column = \"at\"\ndeferred_writes = true\n{}{}",
                                shape.keyed ? "conflict = [\"device\", \"at\"]\n" : "",
                                shape.integer_time ? "time_unit = \"s\"" : ""));
    site_.must({"ensure"});
  }

  /// Returns ebbkeep's seconds.
  double run(const Backlog& backlog) {
    make_rows(backlog);
    site_.sql(
        "INSERT INTO ebbkeep.deferredwrites (tablename, targetdate, data) SELECT 'ours', now(), data FROM made ORDER "
        "BY n");
    site_.sql("VACUUM ANALYZE ebbkeep.deferredwrites");
    site_.admin("CHECKPOINT");
    const test::Outcome ours = site_.ebbkeep({"drain", "--json"});
    require(ours.at("/tables/0/error") == "null" && site_.number("SELECT ebbkeep.pending()") == 0, ours.out + ours.err);
    const std::string what =
        fmt::format("drain, {} ({})", counted(backlog.rows, "row"), ours.at("/tables/0/chunks/0/way"));
    const auto left = static_cast<double>(site_.number("SELECT hypertable_size('ours')"));

    compare(what, ours.seconds, "open every chunk", baseline("opened"), backlog.target);
    compare(what, ours.seconds, "direct upsert", baseline("direct"));
    const auto fresh = static_cast<double>(site_.number("SELECT hypertable_size('opened')"));
    note("size left / freshly compressed",
         fmt::format("{:.2f} (at most 1.3); the direct upsert's {:.2f}", left / fresh,
                     static_cast<double>(site_.number("SELECT hypertable_size('direct')")) / fresh));
    note("peak memory", format_bytes(ours.peak_kilobytes * 1024));
    require(checksum("ours") == checksum("opened") && checksum("ours") == checksum("direct"), "the tables differ");
    site_.sql("DELETE FROM ebbkeep.deferredwrites");
    site_.sql("VACUUM direct");
    site_.sql("REINDEX TABLE direct");
    return ours.seconds;
  }

 private:
  [[nodiscard]] std::string time_sql(std::string_view step, std::string_view shift = "0") const {
    const std::string seconds = fmt::format("(1704067200 + ({}) * {} + {})", step, 86400 / shape_.steps, shift);
    return shape_.integer_time ? seconds : "to_timestamp" + seconds;
  }

  void create(const std::string& table) {
    site_.sql(fmt::format(
        "CREATE TABLE {0} (device integer NOT NULL, at {1} NOT NULL, value float8 CHECK (value >= 0), state text{2});"
        "SELECT create_hypertable('{0}', 'at', {3}chunk_time_interval => {4});"
        "ALTER TABLE {0} SET (timescaledb.compress, timescaledb.compress_segmentby = '{5}', "
        "timescaledb.compress_orderby = 'at DESC');"
        "INSERT INTO {0} SELECT d, {6}, 20 + (hashint8(d * 100003 + s) & 63) / 10.0, 'ok' "
        "FROM generate_series(0, {7}::bigint - 1) s, generate_series(0, {8} - 1) d",
        table, shape_.integer_time ? "bigint" : "timestamptz", shape_.keyed ? ", PRIMARY KEY (device, at)" : "",
        shape_.partitions > 1 ? fmt::format("'device', {}, ", shape_.partitions) : "",
        shape_.integer_time ? "86400" : "interval '1 day'", shape_.segmented ? "device" : "", time_sql("s"),
        shape_.chunks * shape_.steps, shape_.devices));
    site_.sql(fmt::format("SELECT compress_chunk(c) FROM show_chunks('{}') c", table));
    site_.sql("VACUUM ANALYZE " + table);
  }

  /// Distinct keys, in no order, spread evenly over the chunks. A new row falls between two stored ones.
  void make_rows(const Backlog& backlog) {
    const std::int64_t devices = backlog.devices > 0 ? backlog.devices : shape_.devices;
    site_.sql(
        fmt::format("DROP TABLE IF EXISTS made; CREATE TABLE made AS SELECT n, n % {0} AS chunk, bad, "
                    "jsonb_build_object('device', cell % {1}, 'at', {2}, 'value', CASE WHEN bad THEN -1 ELSE n % 97 "
                    "END, 'state', 'late') AS data "
                    "FROM generate_series(0, {3}::bigint - 1) n, LATERAL (SELECT (n / {0} * 1000003 + n % {0} * 7919) "
                    "% {4} AS cell, "
                    "abs(hashint8(n) % 100) < {5} AS corrects, abs(hashint8(-n) % 100) < {6} AS bad) chosen",
                    shape_.chunks, devices,
                    time_sql(fmt::format("n % {} * {} + cell / {}", shape_.chunks, shape_.steps, devices),
                             fmt::format("CASE WHEN corrects THEN 0 ELSE {} END", ++backlogs_)),
                    backlog.rows, devices * shape_.steps, backlog.corrections, backlog.bad));
  }

  /// One transaction for each stretch of time, on a new connection as ebbkeep's are. It is spared the bad rows.
  double baseline(const std::string& table) {
    site_.sql(
        "TRUNCATE backlog; INSERT INTO backlog (chunk, data) SELECT chunk, data FROM made WHERE NOT bad ORDER BY n");
    site_.sql("VACUUM ANALYZE backlog");
    site_.admin("CHECKPOINT");
    return timed([&] {
      const auto db = site_.connect();
      db->run("SET timescaledb.max_tuples_decompressed_per_dml_transaction = 0; SET jit = off");
      int number = 0;
      for (const Row& row :
           db->rows("SELECT array_agg(format('%I.%I', chunk_schema, chunk_name)) FROM timescaledb_information.chunks "
                    "WHERE hypertable_name = $1 GROUP BY range_start, range_start_integer "
                    "ORDER BY range_start, range_start_integer",
                    {table})) {
        Transaction transaction(*db);
        if (table == "opened") db->run("SELECT decompress_chunk(c) FROM unnest($1::regclass[]) c", {row[0]});
        db->run(fmt::format(
            "WITH moved AS (DELETE FROM backlog WHERE chunk = {1} RETURNING data) "
            "INSERT INTO {0} SELECT r.* FROM moved, jsonb_populate_record(NULL::{0}, data) r {2}",
            table, number++,
            shape_.keyed ? "ON CONFLICT (device, at) DO UPDATE SET value = excluded.value, state = excluded.state"
                         : ""));
        db->run("SELECT compress_chunk(c, true) FROM unnest($1::regclass[]) c", {row[0]});
        transaction.commit();
      }
    });
  }

  std::string checksum(const std::string& table) {
    return site_.text("SELECT count(*), sum(hash_record_extended(ROW(device, at, value, state), 0)) FROM " + table);
  }

  Shape shape_;
  test::Site site_;
  int backlogs_ = 0;
};

/// These workloads share their tables, which take longer to fill than to drain into.
void run_standard(const Backlog& backlog, bool with_bad_rows = false) {
  if (!test::available(Backend::timescale)) return;
  static Race race{Shape{}};
  const double clean = race.run(backlog);
  if (!with_bad_rows) return;
  Backlog spoiled = backlog;
  spoiled.bad = 1;
  spoiled.target.reset();
  compare("drain, 1% bad rows", race.run(spoiled), "the same without", clean, 0.5);
}

void run_shape(const Shape& shape, const std::vector<Backlog>& backlogs) {
  if (!test::available(Backend::timescale)) return;
  Race race(shape);
  for (const Backlog& backlog : backlogs) race.run(backlog);
}

void run_few_and_many(Shape shape) {
  shape.chunks = 2;
  run_shape(shape, {{.rows = scaled(200)}, {.rows = scaled(20'000)}});
}

const Workload sparse{"drain/standard/1-sparse", [] { run_standard({.rows = scaled(400), .target = 15}, true); }};
const Workload few{"drain/standard/2-few-devices",
                   [] { run_standard({.rows = scaled(10'000), .devices = 2, .target = 25}); }};
const Workload spread{"drain/standard/3-spread", [] { run_standard({.rows = scaled(20'000), .target = 2}); }};
const Workload dense{"drain/standard/4-dense", [] { run_standard({.rows = scaled(200'000), .target = 1.5}, true); }};
const Workload between{"drain/standard/5-between", [] { run_standard({.rows = scaled(3000)}); }};
const Workload only_new{"drain/standard/6-no-corrections",
                        [] { run_standard({.rows = scaled(20'000), .corrections = 0}); }};

const Workload no_key{"drain/shape/no-key", [] { run_few_and_many({.keyed = false}); }};
const Workload no_segmentby{"drain/shape/no-segmentby", [] { run_few_and_many({.segmented = false}); }};
const Workload integer_time{"drain/shape/integer-time", [] { run_few_and_many({.integer_time = true}); }};
const Workload space{"drain/shape/space-dimension", [] { run_few_and_many({.partitions = 3}); }};
const Workload many_chunks{"drain/shape/many-chunks", [] {
                             run_shape({.chunks = scaled(300), .devices = 10, .steps = 360}, {{.rows = scaled(300)}});
                           }};
const Workload huge{"drain/two-million", [] { run_shape({}, {{.rows = scaled(2'000'000)}}); }};

}  // namespace
}  // namespace ebbkeep::bench
