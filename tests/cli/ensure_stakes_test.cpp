// What the plan says a step puts at stake, and what it foresees would fail.
#include <doctest/doctest.h>

#include "tests/cli/ensure_scene.h"

namespace ebbkeep::test {

TEST_CASE("plan: a published table without a key is blocked until it has a replica identity") {
  Site site{Backend::postgres};
  site.sql(R"(CREATE TABLE t (at timestamptz); INSERT INTO t VALUES ('2001-01-01');
              CREATE TABLE u (at timestamptz) PARTITION BY RANGE (at); CREATE TABLE u_rest PARTITION OF u DEFAULT;
              CREATE TABLE v (LIKE t);
              CREATE PUBLICATION changes FOR TABLE t, u WITH (publish_via_partition_root);
              CREATE PUBLICATION inserts FOR TABLE v WITH (publish = 'insert'))");
  const std::string month = "retention = '30 days'";
  site.configure(declare("t", month) + declare("u", month) + declare("v", month));
  const Outcome plan = dry_run(site);
  CHECK(plan.at("/tables/0/problems/0/remedy").ends_with("ALTER TABLE public.t REPLICA IDENTITY FULL"));
  CHECK(plan.at("/tables/1/problems/0/remedy").ends_with("ALTER TABLE public.u_rest REPLICA IDENTITY FULL"));
  CHECK(plan.at("/tables/2/state") == "pending");
  site.sql("ALTER TABLE t REPLICA IDENTITY FULL; ALTER TABLE u_rest REPLICA IDENTITY FULL");
  site.must({"purge"});
  CHECK(site.count("t") == 0);
}

TEST_CASE("plan: a first retention under a declared materialized view waits for --fix") {
  Site site{Backend::postgres};
  create_days(site, "t", 60);
  site.sql("CREATE VIEW w AS TABLE t; CREATE MATERIALIZED VIEW daily AS SELECT at::date, count(*) FROM w GROUP BY 1");
  site.configure(declare("t", "retention = '30 days'") + "[aggregates.daily]\n");
  CHECK(steps_of(dry_run(site)) == "record:safe retention:destructive");
  CHECK(site.must({"ensure"}).says("materialized view daily loses its history"));
  site.ebbkeep({"purge", "--all"});
  CHECK(site.count("t") == 60);
  site.must({"ensure", "--fix"});
  site.must({"purge", "--all"});
  CHECK(site.count("t") == 30);
}

TEST_CASE("plan: rows are counted in more partitions than the server can lock at once") {
  DatabaseServer server{Backend::postgres, {.settings = {"max_locks_per_transaction=10", "max_connections=10"}}};
  Site site{server, Backend::postgres};
  site.sql("CREATE TABLE t (at timestamptz, a int) PARTITION BY RANGE (at)");
  for (int index = 0; index < 8; ++index) site.sql("CREATE INDEX ON t (at, a)");
  for (int day = 1; day <= 300; ++day) {
    site.sql(fmt::format(
        "CREATE TABLE t_{0} PARTITION OF t FOR VALUES FROM (current_date - {0}) TO (current_date - {0} + 1);"
        "INSERT INTO t_{0} VALUES (current_date - {0})",
        day));
  }
  REQUIRE_THROWS(site.count("t"));
  site.configure(declare("t", "retention = '10 days'"));
  CHECK(dry_run(site).at("/tables/0/steps/1/rows") == "291");
}

TEST_CASE("plan: status and the dry run agree that a step on a large table expires nothing") {
  Site site{Backend::postgres};
  site.sql(R"(CREATE TABLE t (at timestamptz, filler char(1000)) WITH (autovacuum_enabled = off);
              CREATE INDEX ON t (at); INSERT INTO t SELECT now(), '' FROM generate_series(1, 35000))");
  site.configure(declare("t", "retention = '60 days'"));
  site.must({"ensure"});
  site.configure(declare("t", "retention = '30 days'"));
  CHECK(dry_run(site).at("/tables/0/steps/0/rows") == "0");
  CHECK(site.ebbkeep({"status"}).says("expires 0 rows"));
  site.sql("DROP INDEX t_at_idx");
  CHECK_FALSE(site.ebbkeep({"status"}).says("expires about"));
}

TEST_CASE("plan: TimescaleDB is mentioned only for keys that need it, and a long step widens no other line") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    Site site{backend};
    create_days(site, "t", 3);
    create_days(site, "u", 3);
    const std::string long_predicate = "v = 1" + std::string(200, ' ') + "OR v = 2";
    site.configure(declare("t", "retention = '1 day'") +
                   declare("u", "retention = '1 day'\nkeep_where = '" + long_predicate + "'"));
    const Outcome plan = site.must({"ensure", "--dry-run"});
    CHECK_FALSE(plan.says("TimescaleDB"));
    CHECK(plan.says("retention 1 day  expires 2 rows"));
    site.configure(declare("t", "compress_after = '1 day'"));
    CHECK(site.must({"ensure", "--dry-run"}).says("TimescaleDB"));
  }
}

}  // namespace ebbkeep::test
