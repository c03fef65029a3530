// Partitions beside pg_partman, and beside the plain table.
#include <algorithm>
#include <thread>

#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/bench/bench.h"

namespace ebbkeep::bench {
namespace {

using namespace test;

constexpr int days = 60;
const std::string columns = "(id bigserial, at timestamptz NOT NULL, device int NOT NULL, note text)";

std::int64_t log_rows() {
  return scaled(4'000'000);
}

/// Fills `t` with 60 days of rows, and gives it a key and two more indexes.
void fill(Site& site) {
  site.sql(
      fmt::format("INSERT INTO t (at, device, note) SELECT now() - interval '{0} days' * (1 - n / {1}.0), n % 1000, "
                  "repeat(md5(n::text), 2) FROM generate_series(1, {1}) n; ALTER TABLE t ADD PRIMARY KEY (id); "
                  "CREATE INDEX ON t (at); CREATE INDEX ON t (device)",
                  days, log_rows()));
  site.sql("VACUUM ANALYZE t");
  site.admin("CHECKPOINT");
}

void create_plain(Site& site) {
  site.sql("CREATE TABLE t " + columns + " WITH (autovacuum_enabled = off)");
  fill(site);
}

/// With a range of ids for each day, as it would be after 60 days under ebbkeep.
void create_partitioned(Site& site) {
  site.sql("CREATE TABLE t " + columns + " PARTITION BY RANGE (id)");
  for (int day = 0; day <= days; ++day) {
    site.sql(
        fmt::format("CREATE TABLE t_{} PARTITION OF t FOR VALUES FROM ({}) TO ({}) WITH (autovacuum_enabled = off)",
                    day, log_rows() * day / days, log_rows() * (day + 1) / days));
  }
  fill(site);
}

void declare(Site& site, const std::string& keys) {
  site.configure("[tables.t]\ntime_column = 'at'\n" + keys);
}

struct Cost {
  double seconds = 0;
  std::int64_t wal = 0;
};

Cost cost_of(Site& site, const std::function<void()>& work) {
  const std::string start = site.text("SELECT pg_current_wal_insert_lsn()");
  const double seconds = timed(work);
  return {seconds, site.number(fmt::format("SELECT pg_current_wal_insert_lsn() - '{}'", start))};
}

void note_wal(const std::string& what, std::int64_t bytes, const std::string& baseline, std::int64_t baseline_bytes) {
  note(what,
       fmt::format("{} of WAL; {} is {}, {:.0f} times as much", format_bytes(bytes), baseline,
                   format_bytes(baseline_bytes), static_cast<double>(baseline_bytes) / static_cast<double>(bytes)));
}

Cost convert_with_partman() {
  Site site(server(Backend::postgres), Backend::postgres);
  create_plain(site);
  site.admin(fmt::format(
      "CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman; GRANT ALL ON SCHEMA partman TO {0}; "
      "GRANT ALL ON ALL TABLES IN SCHEMA partman TO {0}",
      site.user()));
  const bool old = site.text("SELECT extversion < '5' FROM pg_extension WHERE extname = 'pg_partman'") == "t";
  const Cost cost = cost_of(site, [&] {
    site.sql(fmt::format(
        "ALTER TABLE t RENAME TO source; CREATE TABLE t (LIKE source INCLUDING ALL) PARTITION BY RANGE (id); "
        "SELECT partman.create_parent('public.t', 'id', {}'{}')",
        old ? "'native', " : "", log_rows() / days));
    site.sql(
        "CALL partman.partition_data_proc('public.t', p_wait => 0, p_source_table => 'public.source', p_quiet => "
        "true)");
  });
  require(site.count("t") == log_rows(), "pg_partman lost rows");
  return cost;
}

void conversion() {
  if (!needs_extension("pg_partman")) return;
  const Cost partman = convert_with_partman();
  Site site(server(Backend::postgres), Backend::postgres);
  create_plain(site);
  declare(site, "");
  site.must({"ensure"});
  const std::int64_t bytes = site.number("SELECT pg_total_relation_size('t')");
  declare(site, "partition_interval = '1 day'");
  const Cost cost = cost_of(site, [&] { site.must({"ensure"}); });
  require(site.count("t") == log_rows(), "rows are missing");
  compare("ensure", cost.seconds, "partition_data_proc", partman.seconds, 25);
  note_wal("ensure", cost.wal, "the table", bytes);
}

void conversion_under_writes() {
  Site site(server(Backend::postgres), Backend::postgres);
  create_plain(site);
  declare(site, "partition_interval = '1 day'");
  double longest = 0;
  std::int64_t written = 0;
  std::optional<Failure> failure;
  std::jthread writer([&, db = site.connect()](const std::stop_token& stop) {
    for (; !stop.stop_requested() && !failure; ++written) {
      longest = std::max(longest, timed([&] {
                           failure = failure_of([&] { db->run("INSERT INTO t (at, device) VALUES (now(), 1)"); });
                         }));
    }
  });
  site.must({"ensure"});
  writer = {};
  require(!failure && site.count("t") == log_rows() + written, "a write failed");
  compare("longest write", longest, "the limit", 0.5, 1);
}

void expiry() {
  const auto expire = [](void (*create)(Site&), const std::string& keys) {
    Site site(server(Backend::postgres), Backend::postgres);
    create(site);
    declare(site, "retention = '30 days'\n" + keys);
    site.must({"ensure"});
    site.admin("CHECKPOINT");
    const std::string young = "t WHERE at > '" + site.text("SELECT now() - interval '29 days 23 hours'") + "'";
    const std::int64_t kept = site.count(young);
    const Cost cost = cost_of(site, [&] {
      site.must({"purge", "--all"});
      if (keys.empty()) site.sql("VACUUM t");
    });
    require(site.count(young) == kept && site.count("t WHERE at < now() - interval '32 days'") == 0,
            "other rows are left");
    return cost;
  };
  const Cost plain = expire(create_plain, "");
  const Cost partitioned = expire(create_partitioned, "partition_interval = '1 day'");
  compare("purge --all", partitioned.seconds, "plain table, and VACUUM", plain.seconds, 3);
  note_wal("purge --all", partitioned.wal, "the plain table's", plain.wal);
}

void inserts() {
  Site plain(server(Backend::postgres), Backend::postgres);
  create_plain(plain);
  Site partitioned(server(Backend::postgres), Backend::postgres);
  create_partitioned(partitioned);
  declare(partitioned, "partition_interval = '1 day'");
  partitioned.must({"ensure"});
  for (const int rows : {1, 1000}) {
    const auto insert = [&](Site& site) {
      const std::string sql = fmt::format(
          "INSERT INTO t (at, device, note) SELECT now(), n, repeat('x', 64) FROM generate_series(1, {}) n", rows);
      return timed([&] {
        for (std::int64_t left = scaled(rows == 1 ? 4000 : 40); left > 0; --left) site.sql(sql);
      });
    };
    const std::vector<double> seconds =
        in_turns(5, {[&] { return insert(partitioned); }, [&] { return insert(plain); }});
    compare("inserts of " + counted(rows, "row"), seconds[0], "the plain table", seconds[1], 0.9);
  }
}

/// The seconds to create four more partitions beside `count`, and to drop those.
std::pair<double, double> upkeep_and_drops(std::int64_t count) {
  Site site(server(Backend::postgres), Backend::postgres);
  site.sql("CREATE TABLE t (at timestamptz PRIMARY KEY) PARTITION BY RANGE (at)");
  for (std::int64_t day = 0; day <= count; ++day) {
    site.sql(fmt::format(
        "CREATE TABLE t_{0} PARTITION OF t FOR VALUES FROM (current_date - {0}) TO (current_date - {0} + 1); "
        "INSERT INTO t_{0} VALUES (current_date - {0})",
        day));
  }
  declare(site, "partition_interval = '1 day'");
  const double upkeep = site.must({"ensure"}).seconds;
  declare(site, "partition_interval = '1 day'\nretention = '1 second'");
  site.must({"ensure", "--fix"});
  const double drops = site.must({"purge", "--all"}).seconds;
  require(site.count("pg_inherits WHERE inhparent = 't'::regclass") == 6, "partitions are left");
  return {upkeep, drops};
}

void many_partitions() {
  const auto [few_upkeep, few_drops] = upkeep_and_drops(scaled(500));
  const auto [upkeep, drops] = upkeep_and_drops(scaled(5000));
  const std::string many = counted(scaled(5000), "partition");
  compare("upkeep beside " + many, upkeep, "10 times a tenth of them", 10 * few_upkeep, 0.8);
  compare("dropping " + many, drops, "10 times a tenth of them", 10 * few_drops, 0.8);
}

const Workload convert{"partitions/convert/idle", conversion};
const Workload writes{"partitions/convert/writes", conversion_under_writes};
const Workload expire{"partitions/expire", expiry};
const Workload insert{"partitions/insert", inserts};
const Workload many{"partitions/many", many_partitions};

}  // namespace
}  // namespace ebbkeep::bench
