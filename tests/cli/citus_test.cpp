// Purging, draining and rolling up tables whose rows are on Citus workers.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/aging.h"
#include "tests/support/archives.h"
#include "tests/support/clusters.h"
#include "tests/support/late_rows.h"
#include "tests/support/purging.h"

namespace ebbkeep::test {
namespace {

enum class Shape { distributed, indexed, partitioned, reference };

/// 3,000 rows over 60 days, in ties of 50 that are never within an hour of a whole number of days old.
void create_spread(Site& site, const std::string& table, Shape shape) {
  site.sql(fmt::format("CREATE TABLE {} (id bigint, at timestamptz NOT NULL, kind int, PRIMARY KEY (id, at)){}", table,
                       shape == Shape::partitioned ? " PARTITION BY RANGE (at)" : ""));
  for (int days = 70; shape == Shape::partitioned && days > -20; days -= 20) {
    site.sql(fmt::format(
        "CREATE TABLE {0}_{1} PARTITION OF {0} FOR VALUES FROM (current_date - ({2})) TO (current_date - ({2}) + 20)",
        table, days + 10, days));
  }
  if (shape == Shape::indexed) site.sql(fmt::format("CREATE INDEX ON {} (at)", table));
  site.sql(fmt::format(fmt::runtime(shape == Shape::reference ? "SELECT create_reference_table('{}')"
                                                              : "SELECT create_distributed_table('{}', 'id')"),
                       table));
  site.sql(
      fmt::format("INSERT INTO {} SELECT n, now() - (n % 60 + 0.5) * interval '24 hours', n % 7 "
                  "FROM generate_series(1, 3000) n",
                  table));
}

}  // namespace

TEST_CASE("citus: each shape of table loses exactly its expired rows") {
  if (!CitusCluster::available()) return;
  const auto site = CitusCluster::shared().emptied_site();
  struct Case {
    std::string table;
    Shape shape;
    std::string more;
    std::string stays = "id % 60 < 30";
  };
  const std::vector<Case> cases{
      {"plain", Shape::distributed, ""},
      {"tied", Shape::indexed, "batch = 20"},
      {"kept", Shape::indexed, "keep_where = 'kind = 3'", "id % 60 < 30 OR id % 7 = 3"},
      {"ruled", Shape::indexed, "rules = [{ where = 'kind = 1', retention = '10 days' }]",
       "id % 60 < CASE id % 7 WHEN 1 THEN 10 ELSE 30 END"},
      {"moved", Shape::indexed, "archive_to = 'cold'"},
      {"filed", Shape::indexed, fmt::format("archive_to = 'file://{}/files'", site->folder().path().string()), ""},
      {"parted", Shape::partitioned, ""},
      {"dropped", Shape::partitioned, "drop_partitions = true"},
      {"copied", Shape::reference, "keep_where = 'kind = 3'", "id % 60 < 30 OR id % 7 = 3"}};
  std::string toml;
  for (const Case& each : cases) {
    create_spread(*site, each.table, each.shape);
    toml += keeps_30_days(each.table, each.more) + "\n";
  }
  site->sql("CREATE TABLE cold (LIKE moved)");
  site->sql("SELECT create_distributed_table('cold', 'id')");
  site->configure(toml);
  const Outcome ensured = site->ebbkeep({"ensure"});
  const Outcome status = site->ebbkeep({"status"});
  const Outcome purged = site->ebbkeep({"purge", "--all"});
  INFO(ensured.out, ensured.err, status.out, status.err, purged.out, purged.err);
  CHECK(ensured.status == 0);
  CHECK(purged.status == 0);
  for (const Case& each : cases) {
    if (each.stays.empty()) continue;
    CAPTURE(each.table);
    CHECK(site->text("SELECT count(*), sum(id) FROM " + each.table) ==
          site->text("SELECT count(*), sum(id) FROM generate_series(1, 3000) id WHERE " + each.stays));
  }
  CHECK(site->count("cold") == 1500);
  // Files take whole days only.
  CHECK(site->count("filed WHERE id % 60 < 30") == 1500);
  CHECK(site->count("filed WHERE id % 60 > 30") == 0);
  site->must({"restore", "filed", "--into", "back"});
  CHECK(site->count("back") + site->count("filed") == 3000);
  CHECK(site->text("SELECT to_regclass('dropped_80')") == "NULL");

  // The workers could judge this one otherwise than the coordinator does.
  create_spread(*site, "zoned", Shape::indexed);
  site->configure(keeps_30_days("zoned", "keep_where = 'at::date = current_date - 40'"));
  CHECK(site->ebbkeep({"ensure"}).says("use only IMMUTABLE functions"));
  CHECK(site->ebbkeep({"purge"}).says("blocked"));
  CHECK(site->count("zoned") == 3000);

  // These need row locks.
  for (const std::string more : {"keep_where = 'EXISTS (SELECT FROM kept k WHERE k.id = zoned.id)'",
                                 "delete_with = [{ table = 'cold', on = { id = 'id' } }]"}) {
    site->configure(keeps_30_days("zoned", more));
    const Outcome plan = site->ebbkeep({"ensure", "--fix"});
    const Outcome refused = site->ebbkeep({"purge"});
    INFO(plan.out, refused.out, refused.err);
    CHECK(plan.says("Citus cannot lock"));
    CHECK(refused.says("blocked"));
    CHECK(site->count("zoned") == 3000);
  }
  CHECK(site->ebbkeep({"reclaim", "plain"}).says("VACUUM FULL"));
}

TEST_CASE("citus: no transaction takes more than a batch from each shard, however the rows bunch up") {
  if (!CitusCluster::available()) return;
  const auto site = CitusCluster::shared().emptied_site();
  // One row an hour, then 12,000 in twelve seconds, then 6,000 at one time, then ten that stay.
  const std::string age =
      "CASE WHEN n <= 6000 THEN interval '400 days' - n * interval '1 hour' "
      "WHEN n <= 18000 THEN interval '100 days' - n * interval '1 ms' "
      "WHEN n <= 24000 THEN interval '50 days' ELSE interval '1 day' END";
  for (const std::string table : {"indexed", "bare"}) {
    CAPTURE(table);
    site->sql(
        fmt::format("CREATE TABLE {0} (id bigint, at timestamptz); SELECT create_distributed_table('{0}', 'id');"
                    "INSERT INTO {0} SELECT n, now() - {1} FROM generate_series(1, 24010) n;"
                    "CREATE TABLE {0}_cold (LIKE {0}, batch bigint DEFAULT txid_current())",
                    table, age));
    if (table == "indexed") site->sql("CREATE INDEX ON indexed (at)");
    site->configure(keeps_30_days(table, fmt::format("archive_to = '{}_cold'\nbatch = 500", table)));
    CHECK(site->must({"purge", "--dry-run", "--json"}).number("/tables/0/expired_rows") == 24'000);
    site->must({"purge", "--all"});
    CHECK(site->count(table) == 10);
    CHECK(site->count(table + "_cold") == 24'000);
    const std::int64_t largest =
        site->number(fmt::format("SELECT count(*) FROM {}_cold GROUP BY batch ORDER BY 1 DESC LIMIT 1", table));
    CHECK(largest > 500);
    CHECK(largest <= 4 * 500);
  }
}

TEST_CASE("citus: batches are bounded by bytes too") {
  if (!CitusCluster::available()) return;
  const auto site = CitusCluster::shared().emptied_site();
  site->sql(
      "CREATE TABLE t (id int PRIMARY KEY, at timestamptz, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;"
      "SELECT create_distributed_table('t', 'id');"
      "INSERT INTO t SELECT n, '2020-01-01', repeat('x', 3000000) FROM generate_series(1, 12) n;"
      "CREATE TABLE cold (LIKE t, batch bigint DEFAULT txid_current())");
  site->configure(keeps_30_days("t", "archive_to = 'cold'"));
  site->must({"purge"});
  CHECK(site->number("SELECT count(DISTINCT batch) FROM cold") > 1);
  CHECK(site->count("t") == 0);
}

TEST_CASE("citus: the copies of a reference table stay alike, though they store its rows in different places") {
  if (!CitusCluster::available()) return;
  CitusCluster& cluster = CitusCluster::shared();
  for (const std::string key : {"PRIMARY KEY", ""}) {
    CAPTURE(key);
    const auto site = cluster.emptied_site();
    site->sql(fmt::format("CREATE TABLE t (id int {}, at date); SELECT create_reference_table('t')", key));
    site->sql("INSERT INTO t SELECT n, '2020-01-01' FROM generate_series(1, 900) n; DELETE FROM t WHERE id <= 600");
    const std::string shard =
        site->text("SELECT shard_name('t', shardid) FROM pg_dist_shard WHERE logicalrelid = 't'::regclass");
    const auto copy = [&](std::size_t worker) { return cluster.worker(worker).connect(site->database()); };
    copy(0)->run("VACUUM FULL " + shard);
    site->configure(keeps_30_days("t", "batch = 40\nmax_batches = 2"));
    for (const std::vector<std::string>& command : {std::vector<std::string>{"purge"}, {"purge", "--all"}}) {
      site->must(command);
      const std::string sum = "SELECT coalesce(sum(id), 0) FROM ";
      for (const std::size_t worker : {0U, 1U}) CHECK(copy(worker)->value(sum + shard).text() == site->text(sum + "t"));
    }
    CHECK(site->count("t") == 0);
  }
}

TEST_CASE("citus: a trigger on the coordinator cannot take kept rows from the workers") {
  if (!CitusCluster::available()) return;
  const auto site = CitusCluster::shared().emptied_site();
  create_aged(*site, "t", 5, 0);
  create_aged(*site, "kept", 0, 5);
  site->sql("SELECT create_distributed_table('kept', 'id')");
  after_delete(*site, "tidy", "t", "DELETE FROM kept WHERE id = old.id");
  site->configure(keeps_30_days("t") + keeps_30_days("kept"));
  CHECK(site->ebbkeep({"purge"}).says("through the trigger tidy"));
  CHECK(site->count("kept") == 5);
  CHECK(site->count("t") == 5);
}

TEST_CASE("citus: a row that changes after its export is archived as it was last") {
  if (!CitusCluster::available()) return;
  const auto site = CitusCluster::shared().emptied_site();
  site->sql(
      "CREATE TABLE t (id int PRIMARY KEY, at timestamptz NOT NULL, n bigint, span interval);"
      "SELECT create_distributed_table('t', 'id');"
      "INSERT INTO t SELECT n, '2020-01-01', 1, '1 month' FROM generate_series(1, 200) n");
  const std::string table =
      keeps_30_days("t", fmt::format("archive_to = 'file://{}/files'", site->folder().path().string()));
  site->configure(table + "[limits]\nmax_rows_per_second = 50");
  Process purge = site->start({"purge", "--all"});
  REQUIRE(eventually([&] { return site->count("t") < 200; }));
  // PostgreSQL's own hash functions take each of these for the value that it replaces.
  const std::int64_t changed = site->sql("UPDATE t SET n = 4294967296 WHERE id % 2 = 0").affected +
                               site->sql("UPDATE t SET span = '30 days' WHERE id % 2 = 1").affected;
  CHECK(changed > 0);
  purge.wait();
  site->configure(table);
  site->must({"purge", "--all"});
  site->must({"restore", "t", "--into", "back"});
  CHECK(site->count("back") == 200);
  CHECK(site->count("back WHERE n > 1 OR span::text = '30 days'") == changed);
}

TEST_CASE("citus: a value that moves to another row between a partition's export and its drop is archived there") {
  if (!CitusCluster::available()) return;
  const auto site = CitusCluster::shared().emptied_site();
  site->sql(
      "CREATE TABLE swapped (id int, at timestamptz, winner bool, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);"
      "CREATE TABLE old PARTITION OF swapped FOR VALUES FROM ('2020-01-01Z') TO ('2020-01-02Z');"
      "CREATE TABLE young PARTITION OF swapped FOR VALUES FROM ('2020-01-02Z') TO (MAXVALUE)");
  site->sql("SELECT create_distributed_table('swapped', 'id')");
  site->sql("INSERT INTO swapped SELECT n, '2020-01-01Z', n = 1 FROM generate_series(1, 3) n");
  site->sql("INSERT INTO swapped VALUES (0, now())");
  declare(*site, keeps_30_days("swapped", to_folder(*site) + "drop_partitions = true"));
  const auto staging = site->connect();
  Transaction delay(*staging);
  staging->run("LOCK ebbkeep.staged_files IN SHARE MODE");
  Process purge = site->start({"purge", "--all"});
  REQUIRE(eventually([&] { return site->count("pg_locks WHERE NOT granted AND locktype = 'relation'") > 0; }));
  site->sql("UPDATE swapped SET winner = (id = 2) WHERE id IN (1, 2)");
  delay.commit();
  CHECK(purge.wait().status == 0);
  site->must({"restore", "swapped", "--into", "back"});
  CHECK(site->text("SELECT id FROM back WHERE winner") == "2");
}

TEST_CASE("citus: rows are archived exactly, however each node would print their values") {
  if (!CitusCluster::available()) return;
  CitusCluster& cluster = CitusCluster::shared();
  const auto site = cluster.site();
  // The composite type makes the workers answer in text.
  site->sql("CREATE TYPE pair AS (a int, b text)");
  for (const std::string table : {"filed", "moved"}) {
    site->sql(fmt::format(
        "CREATE TABLE {} (id int PRIMARY KEY, at timestamptz NOT NULL, p pair, f float8, fs float8[], span tstzrange, "
        "days daterange, waits interval[], bytes bytea[])",
        table));
    site->sql("SELECT create_distributed_table($1, 'id')", {table});
    site->sql(
        fmt::format("INSERT INTO {} SELECT n, '2020-01-01', '(1,a)', '0.30000000000000004', '{{0.30000000000000004}}', "
                    "'[2020-03-04,2020-03-05)', '[2020-03-04,2020-03-05)', '{{-1 day +2 hours}}', '{{a}}' FROM "
                    "generate_series(1, 4) n",
                    table));
  }
  site->sql("CREATE TABLE cold (LIKE moved)");
  const std::string expected = site->text("SELECT * FROM filed ORDER BY id");
  for (const std::size_t worker : {0U, 1U}) {
    const auto node = cluster.worker(worker).connect(site->database());
    node->run("SET citus.enable_ddl_propagation = off");
    for (const char* setting : {"extra_float_digits = 0", "TimeZone = 'Asia/Tokyo'", "DateStyle = 'SQL, DMY'",
                                "IntervalStyle = sql_standard", "bytea_output = escape"})
      node->run(fmt::format("ALTER DATABASE {} SET {}", site->database(), setting));
  }
  declare(*site, keeps_30_days("filed", to_folder(*site)) + keeps_30_days("moved", "archive_to = 'cold'"));
  site->must({"purge", "--all"});
  CHECK(site->count("filed") == 0);
  CHECK(site->text("SELECT * FROM cold ORDER BY id") == expected);
  site->must({"restore", "filed", "--into", "back"});
  CHECK(site->text("SELECT * FROM back ORDER BY id") == expected);
}

TEST_CASE("citus: sizes and backlogs cover all shards") {
  if (!CitusCluster::available()) return;
  const auto site = CitusCluster::shared().emptied_site();
  std::string toml;
  for (const std::string table : {"bare", "indexed"}) {
    create_aged(*site, table, 30'000, 10'000);
    site->sql("SELECT create_distributed_table($1, 'id')", {table});
    site->sql("SELECT truncate_local_data_after_distributing_table($1)", {table});
    toml += keeps_30_days(table);
  }
  site->sql("CREATE INDEX ON indexed (at)");
  site->sql("VACUUM ANALYZE bare, indexed");
  site->configure(toml);
  const Daemon daemon(*site);
  for (const std::string table : {"bare", "indexed"}) {
    const auto metric = [&](const std::string& name) {
      return daemon.metric(fmt::format(R"({}{{table="{}"}})", name, table));
    };
    INFO(table);
    REQUIRE(eventually([&] { return metric("retention_backlog_rows") > 0 && metric("table_size_bytes") > 0; }));
    CHECK(metric("retention_backlog_rows").value_or(0) == doctest::Approx(30'000).epsilon(0.2));
    CHECK(metric("table_size_bytes") == site->number(fmt::format("SELECT citus_total_relation_size('{}')", table)));
  }
}

TEST_CASE("citus: a row that is locked on a worker is left for later, and holds up no other") {
  if (!CitusCluster::available()) return;
  const auto site = CitusCluster::shared().emptied_site();
  site->sql("CREATE TABLE t (id bigint, at timestamptz); SELECT create_distributed_table('t', 'id')");
  fill_aged(*site, "t", 40, 5);
  site->configure(keeps_30_days("t") + "[limits]\nlock_timeout = '100 ms'");
  const auto application = site->connect();
  {
    const Transaction open(*application);
    application->run("SELECT 1 FROM t WHERE id = 7 FOR UPDATE");
    CHECK(site->ebbkeep({"purge", "--json"}).number("/tables/0/locked_rows") == 1);
    CHECK(site->text("SELECT id FROM t WHERE id <= 40") == "7");
  }
  site->must({"purge"});
  CHECK(site->count("t") == 5);
}

TEST_CASE("citus: the cutoff reaches the workers unchanged, whatever the session's date style and zone") {
  if (!CitusCluster::available()) return;
  const auto site = CitusCluster::shared().emptied_site();
  site->sql(
      "CREATE TABLE t (id int, at timestamptz); SELECT create_distributed_table('t', 'id');"
      "INSERT INTO t SELECT n, now() - (720.5 - n) * interval '1 hour' FROM generate_series(-19, 20) n");
  site->configure(keeps_30_days("t"));
  // The workers would read China's CST as America's.
  must_run({{binary(), "-c", site->config_file(), "purge"}, "", {"PGDATESTYLE=SQL, MDY", "PGTZ=Asia/Shanghai"}});
  CHECK(site->text("SELECT count(*), min(id) FROM t") == "20|1");
}

TEST_CASE("citus: a role with rights on a partitioned table alone purges all its partitions") {
  if (!CitusCluster::available()) return;
  const auto site = CitusCluster::shared().emptied_site();
  const std::string owner = site->user() + "_owner";
  create_spread(*site, "t", Shape::partitioned);
  site->admin("CREATE ROLE " + owner);
  for (const Row& table : site->sql("SELECT relid FROM pg_partition_tree('t')").rows)
    site->admin(fmt::format("ALTER TABLE {} OWNER TO {}", table["relid"].text(), owner));
  site->admin("GRANT SELECT, DELETE ON t TO " + site->user());
  site->configure(keeps_30_days("t"));
  const Outcome purged = site->ebbkeep({"purge", "--json"});
  INFO(purged.out, purged.err);
  CHECK(purged.status == 0);
  CHECK(site->text("SELECT count(*), max(id % 60) FROM t") == "1500|29");
  site->admin("DROP TABLE t");
}

TEST_CASE("citus: a node that dies in mid-purge and mid-drain fails the run, and nothing is lost or repeated") {
  if (!CitusCluster::available()) return;
  // A commit that does not wait for the disk is certain to be lost in a crash.
  CitusCluster cluster({.settings = {"wal_writer_delay=10s", "citus.recover_2pc_interval=500ms"}});
  const auto site = cluster.site();
  create_spread(*site, "t", Shape::indexed);
  // Nothing but ebbkeep keeps a row from landing twice in these. The archive is on the coordinator.
  site->sql("CREATE TABLE cold (LIKE t); CREATE TABLE late (LIKE t); SELECT create_distributed_table('late', 'id')");
  const auto rollup = [](const std::string& table) {
    return fmt::format("[aggregates.{0}_daily]\nsource = '{0}'\nbucket = '1 day'\ncolumns = {{ n = 'count(*)' }}\n",
                       table);
  };
  const std::string tables = keeps_30_days("t", "archive_to = 'cold'\nbatch = 20") +
                             "[tables.late]\ntime_column = 'at'\ndeferred_writes = true\n" + rollup("t") +
                             rollup("late");
  site->configure(tables + "[limits]\nmax_rows_per_second = 100\n");
  site->must({"ensure"});
  std::vector<std::string> late;
  const std::string at = site->text("SELECT now() - interval '5 days'");
  for (int id = 1; id <= 12'000; ++id) late.push_back(fmt::format(R"({{"id":{},"at":"{}"}})", id, at));
  enqueue(*site, late, "late");

  {
    Process purge = site->start({"purge", "--all"});
    REQUIRE(eventually([&] { return site->count("cold") > 100; }));
    cluster.coordinator().crash();
    CHECK(purge.wait().status != 0);
    cluster.coordinator().start();
    site->reconnect();
    CHECK(eventually([&] { return site->count("cold") + site->count("t") == 3000; }));
  }

  const std::int64_t archived = site->count("cold");
  Process purge = site->start({"purge", "--all"});
  REQUIRE(eventually([&] { return site->count("cold") > archived; }));
  site->configure(tables + "[limits]\nmax_rows_per_second = 2000\n");
  Process drain = site->start({"drain"});
  REQUIRE(eventually([&] { return site->count("late") > 0; }));
  cluster.worker(1).crash();
  for (Process* process : {&purge, &drain}) {
    const Outcome interrupted = process->wait();
    INFO(interrupted.out, interrupted.err);
    CHECK(interrupted.status != 0);
  }
  CHECK(site->number("SELECT ebbkeep.failed()") == 0);

  site->configure(tables);
  const Daemon daemon(*site);
  cluster.worker(1).start();
  site->reconnect();
  CHECK(eventually([&] { return site->count("t") == 1500 && site->count("late") >= 12'000; }));
  CHECK(site->text("SELECT count(*), count(DISTINCT id) FROM cold") == "1500|1500");
  CHECK(site->text("SELECT count(*), count(DISTINCT id) FROM late") == "12000|12000");
  CHECK(site->count(queue_table(*site)) == 0);
  CHECK(eventually([&] { return site->text("SELECT sum(n) FROM late_daily") == "12000"; }));
  CHECK(site->number("SELECT sum(n) FROM t_daily WHERE bucket < now() - interval '3 days'") ==
        site->count("t WHERE date_trunc('day', at) < now() - interval '3 days'") + 1500);
}

}  // namespace ebbkeep::test
