// Purging, draining and rolling up tables whose rows are on Citus workers.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/aging.h"
#include "tests/support/clusters.h"
#include "tests/support/late_rows.h"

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
  CitusCluster cluster;
  const auto site = cluster.site();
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
  site->ebbkeep({"ensure"});
  CHECK(site->ebbkeep({"purge"}).says("STABLE functions"));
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
}

TEST_CASE("citus: a worker that dies fails the run, and nothing is lost or repeated") {
  if (!CitusCluster::available()) return;
  CitusCluster cluster;
  const auto site = cluster.site();
  create_spread(*site, "t", Shape::indexed);
  site->sql("CREATE TABLE cold (LIKE t)");
  site->sql("SELECT create_distributed_table('cold', 'id')");
  site->configure(keeps_30_days("t", "archive_to = 'cold'\ndeferred_writes = true") +
                  "\n[aggregates.daily]\nsource = 't'\nbucket = '1 day'\ncolumns = { n = 'count(*)' }\n"
                  "[limits]\nmax_rows_per_second = 500\n");
  site->must({"ensure"});
  std::vector<std::string> late;
  const std::string at = site->text("SELECT now() - interval '5 days'");
  for (int id = 5001; id <= 5100; ++id) late.push_back(fmt::format(R"({{"id":{},"at":"{}"}})", id, at));
  enqueue(*site, late, "t");

  Process purge = site->start({"purge", "--all"});
  REQUIRE(eventually([&] { return site->count("cold") > 0 || !purge.running(); }));
  cluster.worker(1).crash();
  const Outcome interrupted = purge.wait();
  INFO(interrupted.out, interrupted.err);
  CHECK(interrupted.status != 0);
  CHECK(site->ebbkeep({"drain"}).status != 0);
  CHECK(site->number("SELECT ebbkeep.failed()") == 0);

  cluster.worker(1).start();
  site->reconnect();
  site->admin("SELECT recover_prepared_transactions()");
  site->must({"purge", "--all"});
  site->must({"drain"});
  site->must({"refresh"});
  CHECK(site->text("SELECT count(*), count(DISTINCT id) FROM cold") == "1500|1500");
  CHECK(site->text("SELECT count(*), count(DISTINCT id) FROM t") == "1600|1600");
  CHECK(site->number("SELECT sum(n) FROM daily WHERE bucket < now() - interval '3 days'") ==
        site->count("t WHERE date_trunc('day', at) < now() - interval '3 days'") + 1500);
}

}  // namespace ebbkeep::test
