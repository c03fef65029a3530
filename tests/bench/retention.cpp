// `purge --all` beside the ways that people delete old rows today.
#include <algorithm>
#include <csignal>
#include <fstream>

#include <fmt/core.h>

#include "tests/bench/bench.h"
#include "tests/support/aging.h"

namespace ebbkeep::bench {
namespace {

using namespace test;

struct Shape {
  Backend backend = Backend::postgres;
  std::int64_t rows = 4'000'000;  ///< Half of them expired.
  bool indexed = true;
  bool snapshot = false;  ///< An old one stays open.
  bool shuffled = false;
  bool partitioned = false;
  int width = 64;  ///< Of the payload, in bytes.
};

using Method = std::function<void(Site&)>;

std::string expired(const Site& site) {
  return "at < " + days_ago(site, 30);
}

void create(Site& site, const Shape& shape) {
  const std::string table = fmt::format(
      "CREATE TABLE t (id bigint NOT NULL, at {} NOT NULL, device int, value double precision, payload text",
      site.mysql() ? "DATETIME(6)" : "timestamptz");
  if (site.mysql()) return void(site.sql(table + ", PRIMARY KEY (id, at))"));
  const std::string still = " WITH (autovacuum_enabled = false)";
  site.sql(table + ")" + (shape.partitioned ? " PARTITION BY RANGE (at)" : still) +
           "; ALTER TABLE t ALTER payload SET STORAGE EXTERNAL");
  for (int days = 64; shape.partitioned && days > -6; days -= 7) {
    site.sql(fmt::format(
        "CREATE TABLE t{0} PARTITION OF t FOR VALUES FROM (current_date - {0}) TO (current_date - {0} + 7){1}", days,
        still));
  }
}

/// Loads a fresh table `t` and puts its retention in force. No row is within a day of the cutoff.
void load(Site& site, const Shape& shape, const std::string& more = "") {
  const std::int64_t rows = scaled(shape.rows);
  create(site, shape);
  const std::string rank = shape.shuffled ? fmt::format("(n * 1000003 % {})", rows) : "(n - 1)";
  const std::string age = fmt::format("{0} - {1} * {2:.9f} - CASE WHEN {1} >= {3} THEN {4} ELSE 0 END", 59 * day, rank,
                                      56.0 * day / static_cast<double>(rows), rows / 2, 2 * day);
  site.sql(fmt::format("INSERT INTO t SELECT n, {}, n % 200, n, repeat('x', {}) FROM {}{}", ago(site, age), shape.width,
                       series(site, rows), site.mysql() ? " ORDER BY n" : ""));
  if (!site.mysql()) site.sql("ALTER TABLE t ADD PRIMARY KEY (id, at)");
  if (shape.indexed) site.sql("CREATE INDEX by_time ON t (at)");
  site.sql(site.mysql() ? "ANALYZE TABLE t" : "VACUUM ANALYZE t");
  site.configure(keeps_30_days("t", more));
  site.must({"ensure"});
  site.admin(site.mysql() ? "FLUSH TABLES t FOR EXPORT; UNLOCK TABLES" : "CHECKPOINT");
}

/// The seconds that a method takes on a fresh table.
double measure(const Shape& shape, const Method& method, const std::string& more = "") {
  Site site(server(shape.backend), shape.backend);
  load(site, shape, more);
  const auto reader = site.connect();
  if (shape.snapshot) {
    reader->run(site.mysql()
                    ? "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT"
                    : "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
  }
  const double seconds = timed([&] { method(site); });
  const std::int64_t rows = scaled(shape.rows);
  require(site.count("t") == rows - rows / 2 && site.count("t WHERE " + expired(site)) == 0,
          "exactly the fresh rows are left");
  return seconds;
}

void purge_all(Site& site) {
  site.must({"purge", "--all"});
}

void one_delete(Site& site) {
  site.sql("DELETE FROM t WHERE " + expired(site));
}

/// On a partitioned table the usual loop deletes fresh rows, so there it also names the partition.
void limit_loop(Site& site) {
  const std::string where = expired(site);
  const std::string sql = site.mysql() ? "DELETE FROM t WHERE " + where + " LIMIT 5000"
                          : site.count("pg_partitioned_table") == 0
                              ? "DELETE FROM t WHERE ctid IN (SELECT ctid FROM t WHERE " + where + " LIMIT 5000)"
                              : "DELETE FROM t WHERE (tableoid, ctid) IN (SELECT tableoid, ctid FROM t WHERE " + where +
                                    " LIMIT 5000) AND " + where;
  while (site.sql(sql).affected > 0) continue;
}

void pt_archiver(Site& site) {
  const std::string source =
      fmt::format("h=127.0.0.1,P={},u={},D={},t=t", server(Backend::mysql).port(), site.user(), site.database());
  const Outcome outcome =
      run_program({{"pt-archiver", "--source", source, "--where", expired(site), "--purge", "--bulk-delete", "--limit",
                    "5000", "--commit-each", "--primary-key-only", "--no-check-charset", "--no-version-check"}});
  require(outcome.status == 0, "pt-archiver runs: " + outcome.err);
}

/// Where the margin to a target is narrow, it takes the medians of three rounds.
void against(const Shape& shape, const std::string& name, const Method& peer, std::optional<double> target) {
  const std::vector<double> seconds =
      in_turns(target && !shape.snapshot ? 3 : 1,
               {[&] { return measure(shape, purge_all); }, [&] { return measure(shape, peer); },
                [&] { return measure(shape, one_delete); }});
  compare("purge --all", seconds[0], name, seconds[1], target);
  compare("purge --all", seconds[0], "one DELETE", seconds[2],
          shape.backend == Backend::mysql ? std::nullopt : std::optional(1.25));
}

void against_loop(const Shape& shape, std::optional<double> target = std::nullopt) {
  against(shape, "ctid loop", limit_loop, target);
}

void against_archiver(Shape shape, std::optional<double> target = std::nullopt) {
  shape.backend = Backend::mysql;
  shape.rows /= 2;
  against(shape, "pt-archiver", pt_archiver, target);
}

void ten_times(Backend backend, std::int64_t rows) {
  std::vector<Outcome> runs;
  for (const std::int64_t size : {rows / 10, rows}) {
    measure({.backend = backend, .rows = size}, [&](Site& site) { runs.push_back(site.must({"purge", "--all"})); });
  }
  compare("ten times the backlog", runs[1].seconds, "ten small purges", runs[0].seconds * 10, 0.8);
  note("peak memory, small and large", fmt::format("{} kB, {} kB", runs[0].peak_kilobytes, runs[1].peak_kilobytes));
}

void nothing_to_do(Backend backend) {
  for (const bool indexed : {true, false}) {
    Site site(server(backend), backend);
    load(site, {.backend = backend, .rows = 1'000'000, .indexed = indexed});
    site.configure("[tables.t]\ntime_column = 'at'\nretention = '1 year'");
    site.must({"ensure"});
    Purger purger(site);
    purger.run();
    const std::string what = indexed ? "with an index" : "without an index";
    compare("purge, " + what, timed([&] { purge_all(site); }), "one DELETE",
            timed([&] { site.sql("DELETE FROM t WHERE at < " + days_ago(site, 365)); }));
    note("the daemon's next run, " + what,
         fmt::format("{:.1f} ms", static_cast<double>(purger.run().took.count()) / 1000));
    note("catalog and backlog gauge, " + what, fmt::format("{:.1f} ms", timed([&] { purger.backlog(); }) * 1000));
  }
}

/// The 99th percentile, in seconds, of pgbench's transactions on the same table while a method runs.
double latency_during(const Method& method) {
  Site site(server(Backend::postgres), Backend::postgres);
  const Shape shape;
  load(site, shape);
  const std::int64_t rows = scaled(shape.rows);
  const auto script = site.folder().write(
      "application.sql", fmt::format("\\set id random({}, {})\nUPDATE t SET value = value + 1 WHERE id = :id;\n"
                                     "INSERT INTO t VALUES (:id, now(), :client_id, 0, 'x');\n",
                                     rows / 2 + 1, rows));
  const auto log = site.folder().path() / "latency";
  Process pgbench({{postgres_program("pgbench"), "-n", "-f", script, "-c", "4", "-R", "500", "-T", "3600", "-l",
                    "--log-prefix", log, site.url()}});
  require(eventually([&] { return site.count("t WHERE at > now() - interval '1 hour'") > 200; }), "pgbench starts");
  const auto micros = [] {
    return std::chrono::time_point_cast<Duration>(std::chrono::system_clock::now()).time_since_epoch().count();
  };
  const std::int64_t start = micros();
  method(site);
  const std::int64_t end = micros();
  std::ifstream lines(log.string() + "." + std::to_string(pgbench.pid()));
  pgbench.end(SIGALRM);  // Its own signal that time is up.
  std::vector<std::int64_t> latencies;
  for (std::int64_t client = 0, number = 0, latency = 0, file = 0, second = 0, micro = 0, lag = 0;
       lines >> client >> number >> latency >> file >> second >> micro >> lag;) {
    const std::int64_t finished = second * 1'000'000 + micro;
    if (finished >= start && finished - latency <= end) latencies.push_back(latency);
  }
  require(!latencies.empty(), "pgbench logs its transactions");
  std::ranges::sort(latencies);
  return static_cast<double>(latencies[latencies.size() * 99 / 100]) / 1e6;
}

void latency() {
  const double ours = latency_during(purge_all);
  const double loop = latency_during(limit_loop);
  compare("99th percentile during purge", ours, "during the ctid loop", loop, 1);
  const double alone = latency_during([](Site& site) {
    site.folder().write("ebbkeep.d/alone.toml", "[daemon]\nworkers = 1");
    purge_all(site);
  });
  compare("the same on one connection", alone, "during the ctid loop", loop, 1);
  compare("99th percentile during purge", ours, "idle",
          latency_during([](Site& site) { site.sql("SELECT pg_sleep(3)"); }));
}

void dropping() {
  const Shape shape{.partitioned = true};
  compare("purge --all, drop_partitions", measure(shape, purge_all, "drop_partitions = true"), "one DELETE",
          measure(shape, one_delete));
}

const Workload workloads[] = {
    {"retention/postgres/index", [] { against_loop({}, 2.5); }},
    {"retention/postgres/no-index", [] { against_loop({.indexed = false}, 3); }},
    {"retention/postgres/snapshot", [] { against_loop({.snapshot = true}, 15); }},
    {"retention/postgres/random", [] { against_loop({.shuffled = true}); }},
    {"retention/postgres/wide", [] { against_loop({.rows = 200'000, .width = 4000}); }},
    {"retention/postgres/partitioned", [] { against_loop({.partitioned = true}); }},
    {"retention/postgres/drop", dropping},
    {"retention/postgres/ten-times", [] { ten_times(Backend::postgres, 10'000'000); }},
    {"retention/postgres/idle", [] { nothing_to_do(Backend::postgres); }},
    {"retention/postgres/latency", latency},
    {"retention/mysql/index", [] { against_archiver({}, 2.5); }},
    {"retention/mysql/no-index", [] { against_archiver({.indexed = false}, 3.3); }},
    {"retention/mysql/snapshot", [] { against_archiver({.snapshot = true}, 2.5); }},
    {"retention/mysql/random", [] { against_archiver({.shuffled = true}); }},
    {"retention/mysql/wide", [] { against_archiver({.rows = 400'000, .width = 4000}); }},
    {"retention/mysql/ten-times", [] { ten_times(Backend::mysql, 4'000'000); }},
    {"retention/mysql/idle", [] { nothing_to_do(Backend::mysql); }},
};

}  // namespace
}  // namespace ebbkeep::bench
