// The time partitions of a table that Citus distributes.
#include <doctest/doctest.h>

#include "tests/cli/ensure_scene.h"
#include "tests/support/clusters.h"
#include "tests/support/partitions.h"

namespace ebbkeep::test {

TEST_CASE(
    "partitions on Citus: they are created ahead, taken out of the catch-all and dropped, but none is converted") {
  if (!CitusCluster::available()) return;
  CitusCluster& cluster = CitusCluster::shared();
  const std::unique_ptr<Site> owned = cluster.site();
  Site& site = *owned;
  create_daily_partitions(site, 6);
  site.sql(
      "ALTER TABLE t ADD note text, ADD kind int; CREATE TABLE kinds (id int PRIMARY KEY); ALTER TABLE t_0 SET "
      "(fillfactor = 70)");
  site.sql("ALTER TABLE t ADD FOREIGN KEY (kind) REFERENCES kinds");
  site.sql("SELECT create_reference_table('kinds')");
  site.sql("SELECT create_distributed_table('t', 'id')");
  declare_partitions(site, "retention = '2 days'\npartitions_ahead = 2");
  site.must({"ensure"});
  check_in_line(site);
  CHECK(partition_count(site) == 10);
  CHECK(site.count("pg_dist_partition JOIN pg_inherits ON inhrelid = logicalrelid") == 10);
  CHECK(site.count("pg_class WHERE reloptions = '{fillfactor=70}'") == 4);
  site.must({"purge", "--all"});
  CHECK(partition_count(site) == 6);
  CHECK(site.count("t") == 3);

  // Too many rows to be read under the lock.
  site.sql("INSERT INTO t SELECT n, now() + interval '4 days', repeat('x', 900) FROM generate_series(1, 6000) n");
  CHECK(site.count("t_default") == 6000);
  declare_partitions(site, "retention = '2 days'\npartitions_ahead = 5");
  site.must({"ensure"});
  check_in_line(site);
  CHECK(site.count("t_default") == 0);
  CHECK(site.count("t WHERE at > now() + interval '3 days 12 hours' AND at < now() + interval '4 days'") == 6000);
  CHECK(partition_count(site) == 9);

  site.sql("CREATE TABLE plain (id bigint, at timestamptz)");
  site.sql("SELECT create_distributed_table('plain', 'id')");
  site.configure(declare("plain", "partition_interval = '1 day'"));
  const Outcome refused = site.ebbkeep({"ensure"});
  CHECK(refused.status == 1);
  CHECK_MESSAGE(refused.says("create a table with PARTITION BY RANGE"), refused.out);

  site.must({"uninstall", "--yes"});
  CHECK(cluster.worker(0).connect(site.database())->value("SELECT to_regnamespace('ebbkeep')").null());
  site.sql("INSERT INTO t VALUES (1, '9999-01-01')");
}

TEST_CASE("partitions on Citus: a hold that commits while a drop waits keeps its row") {
  if (!CitusCluster::available()) return;
  const std::unique_ptr<Site> owned = CitusCluster::shared().site();
  Site& site = *owned;
  create_daily_partitions(site, 3);
  site.sql("ALTER TABLE t ADD hold boolean");
  site.sql("SELECT create_distributed_table('t', 'id')");
  declare_partitions(site, "retention = '2 days'\nkeep_where = 'hold'");
  site.must({"ensure"});
  const auto application = site.connect();
  application->run("BEGIN");
  application->run("WITH held AS (UPDATE t SET hold = true WHERE id = 3 RETURNING 1) SELECT count(*) FROM held");
  Process purge = site.start({"purge", "--all"});
  REQUIRE(eventually([&] { return site.count("pg_locks WHERE NOT granted") > 0 || !purge.running(); }));
  application->run("COMMIT");
  CHECK(purge.wait().status == 0);
  CHECK(site.count("t WHERE hold") == 1);
}

}  // namespace ebbkeep::test
