// Keeping partitions ahead, emptying the catch-all, and adopting tables that others partitioned.
#include <doctest/doctest.h>

#include "core/text/text.h"
#include "tests/cli/ensure_scene.h"
#include "tests/support/bystanders.h"
#include "tests/support/partitions.h"

namespace ebbkeep::test {
namespace {

std::string bounds(Site& site) {
  return site.text(
      "SET LOCAL timezone = 'UTC'; SELECT pg_get_expr(relpartbound, oid) FROM pg_class JOIN pg_inherits ON inhrelid = "
      "oid "
      "WHERE inhparent = 't'::regclass ORDER BY 1");
}

}  // namespace

TEST_CASE("partition upkeep: rows that piled up after a jump of the sequence get a partition") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_log(site, 6000, 20);
    if (!site.mysql()) site.sql("CREATE TABLE child (t bigint REFERENCES t" + cascade_if_carried(site) + ")");
    declare_partitions(site);
    site.must({"ensure"});
    site.sql(site.mysql() ? "INSERT INTO t (id, at) VALUES (1000000000, now())"
                          : "SELECT setval('t_id_seq', 1000000000)");
    for (int copy = 0; copy < 4; ++copy)
      site.sql("INSERT INTO t (at, note) SELECT now(), note FROM t WHERE id <= 6000");
    if (!site.mysql()) site.sql("INSERT INTO child VALUES (1), (1000000001)");
    const std::string file = site.mysql() ? "" : site.text("SELECT pg_relation_filenode('t_default')");
    CHECK(steps_of(dry_run(site)) == "create_partitions:safe");
    site.must({"ensure"});
    check_in_line(site);
    CHECK(site.count("t") == (site.mysql() ? 30001 : 30000));
    CHECK(catch_all_rows(site) == 0);
    if (site.mysql()) continue;
    CHECK(misplaced_rows(site) == 0);
    CHECK(site.text("SELECT pg_relation_filenode(tableoid) FROM t WHERE id = 1000000001") == file);
    CHECK(site.count("child") == 2);
    CHECK(site.text("SELECT convalidated FROM pg_constraint WHERE conname = 'child_t_fkey'") == "t");
  }
}

TEST_CASE("partition upkeep: MySQL copies a large catch-all only when asked") {
  Site site{Backend::mysql};
  create_log(site, 300, 3);
  declare_partitions(site);
  site.must({"ensure"});
  site.sql("INSERT INTO t (at) SELECT now() FROM t a, t b WHERE b.id <= 100");
  CHECK(steps_of(dry_run(site)) == "create_partitions:attended");
  site.must({"ensure"});
  CHECK(catch_all_rows(site) == 0);
}

TEST_CASE("partition upkeep: a far-off row moves when its partition is made, and a new interval applies to new ones") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_log(site, 100, 3, "PRIMARY KEY (id, at)");
    declare_partitions(site, "partitions_ahead = 2");
    site.must({"ensure"});
    CHECK(partition_count(site) == 4);
    site.sql("INSERT INTO t (at) VALUES (now() + INTERVAL '40' DAY), ('9999-01-01')");
    check_in_line(site);
    declare_partitions(site, "partitions_ahead = 20", "1 month");
    site.must({"ensure"});
    CHECK(partition_count(site) == 22);
    CHECK(catch_all_rows(site) == 1);
    site.sql("INSERT INTO t (at) VALUES (now() + INTERVAL '16' MONTH)");
    CHECK(catch_all_rows(site) == 1);
    CHECK(misplaced_rows(site) == 0);
  }
}

TEST_CASE("partition upkeep: after a year without the daemon, and through the autumn clock change") {
  const Folder folder;
  const std::vector<std::string> clock = fake_clock(folder.write("clock", "@2026-10-23 12:00:00"));
  if (clock.empty()) return;
  DatabaseServer server{Backend::postgres, {.environment = clock}};
  Site site{server, Backend::postgres};
  create_log(site, 100, 3, "PRIMARY KEY (id, at)");
  // Neither the server's zone nor the client's has a say in the bounds.
  site.admin(fmt::format(
      "ALTER DATABASE {0} SET timezone = 'America/Los_Angeles'; ALTER DATABASE {0} SET DateStyle = 'SQL, DMY'",
      site.database()));
  declare_partitions(site, "time_zone = 'Europe/Athens'\npartitions_ahead = 2");
  site.must({"ensure"});
  CHECK(bounds(site) ==
        "DEFAULT\n"
        "FOR VALUES FROM ('2026-10-23 21:00:00+00') TO ('2026-10-24 21:00:00+00')\n"
        "FOR VALUES FROM ('2026-10-24 21:00:00+00') TO ('2026-10-25 22:00:00+00')\n"
        "FOR VALUES FROM (MINVALUE) TO ('2026-10-23 21:00:00+00')");
  site.sql("INSERT INTO t (at) SELECT generate_series(now(), now() + interval '1 year', '1 hour')");
  const std::int64_t rows = site.count("t");
  server.stop();
  folder.write("clock", "@2027-10-23 13:00:00");
  server.start();
  site.reconnect();
  site.must({"ensure"});
  CHECK(catch_all_rows(site) == 0);
  CHECK(site.count("t") == rows);
  CHECK(partition_count(site) == 7);
  CHECK(misplaced_rows(site) == 0);
}

TEST_CASE("partition upkeep: it gives way to a transaction that read the catch-all and then writes") {
  Site site{Backend::postgres};
  create_log(site, 100, 3, "PRIMARY KEY (id, at)");
  declare_partitions(site);
  site.must({"ensure"});
  declare_partitions(site, "partitions_ahead = 6");
  const auto application = site.connect();
  Transaction transaction(*application);
  application->run("SELECT count(*) FROM t");
  Process ensure = site.start({"ensure"});
  REQUIRE(
      eventually([&] { return site.count("pg_locks WHERE NOT granted AND relation = 't_default'::regclass") > 0; }));
  application->run("INSERT INTO t (at) VALUES (now() + interval '6 days')");
  transaction.commit();
  CHECK(ensure.wait().status == 0);
  CHECK(catch_all_rows(site) == 0);
}

TEST_CASE("partition adoption: months of rows in the default, misleading names, and a partition's own index") {
  Site site{Backend::postgres};
  site.sql(R"(
    CREATE TABLE t (id bigint, at timestamptz, note text) PARTITION BY RANGE (at);
    CREATE TABLE t_2099 PARTITION OF t FOR VALUES FROM (now() - interval '2 hours') TO (now() + interval '5 hours') WITH (fillfactor = 70);
    ALTER TABLE t_2099 ADD PRIMARY KEY (id), REPLICA IDENTITY FULL;
    CREATE TABLE t_rest PARTITION OF t DEFAULT;
    INSERT INTO t SELECT n, now() - n * interval '5 minutes', repeat('x', 200) FROM generate_series(1, 25000) n)");
  declare_partitions(site);
  site.must({"ensure"});
  check_in_line(site);
  CHECK(site.count("t") == 25000);
  CHECK(catch_all_rows(site) == 0);
  CHECK(misplaced_rows(site) == 0);
  CHECK(site.text("INSERT INTO t VALUES (1, now() + interval '2 days') RETURNING (SELECT concat_ws(' ', reloptions, "
                  "relreplident, "
                  "(SELECT count(*) FROM pg_index WHERE indrelid = oid AND indisprimary)) FROM pg_class WHERE oid = "
                  "t.tableoid)") == "{fillfactor=70} f 1");
}

TEST_CASE("partition adoption: tables that end at MAXVALUE, and that have run out") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    for (const bool open_ended : {true, false}) {
      INFO(to_string(backend), " ", open_ended);
      Site site{backend};
      if (site.mysql()) {
        site.sql(
            fmt::format("CREATE TABLE t (at datetime) PARTITION BY RANGE (TO_DAYS(at)) (PARTITION a VALUES LESS THAN "
                        "(TO_DAYS('2020-01-01')){})",
                        open_ended ? ", PARTITION catch_all VALUES LESS THAN MAXVALUE" : ""));
      } else {
        site.sql(
            "CREATE TABLE t (at date) PARTITION BY RANGE (at); CREATE TABLE a PARTITION OF t FOR VALUES FROM "
            "('2019-01-01') TO ('2020-01-01')");
        if (open_ended) site.sql("CREATE TABLE b PARTITION OF t FOR VALUES FROM ('2020-01-01') TO (MAXVALUE)");
      }
      if (open_ended) site.sql("INSERT INTO t VALUES (now()), ('2021-01-01')");
      declare_partitions(site);
      site.must({"ensure"});
      check_in_line(site);
      CHECK(partition_count(site) == 7);
      site.sql("INSERT INTO t VALUES (now()), ('9000-01-01')");
      CHECK(catch_all_rows(site) == 1);
      CHECK(misplaced_rows(site) == 0);
    }
  }
}

TEST_CASE("partition adoption: pg_partman's table is blocked until it is handed over") {
  if (!needs_extension("pg_partman")) return;
  Site site{Backend::postgres};
  site.admin(fmt::format(
      "CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman; GRANT ALL ON SCHEMA partman TO {0}; "
      "GRANT ALL ON ALL TABLES IN SCHEMA partman TO {0}",
      site.user()));
  const bool old = site.text("SELECT extversion < '5' FROM pg_extension WHERE extname = 'pg_partman'") == "t";
  site.sql(fmt::format(R"(
    CREATE TABLE t (id bigserial, at timestamptz NOT NULL) PARTITION BY RANGE (at); CREATE INDEX ON t (at);
    SELECT partman.create_parent('public.t', 'at', {}, p_premake => 2, p_start_partition => (now() - interval '20 days')::text);
    INSERT INTO t (at) SELECT now() - n * interval '1 hour' FROM generate_series(0, 479) n)",
                       old ? "'native', 'daily'" : "'1 day'"));
  const std::int64_t partitions = partition_count(site);
  declare_partitions(site, "retention = '10 days'");
  const Outcome plan = dry_run(site);
  REQUIRE(plan.size("/tables/0/problems") == 1);
  CHECK(site.ebbkeep({"ensure"}).status == 1);
  CHECK(site.ebbkeep({"purge", "--all"}).status == 1);
  CHECK(site.count("t") == 480);
  CHECK(partition_count(site) == partitions);

  const std::string remedy = plan.at("/tables/0/problems/0/remedy");
  site.sql(remedy.substr(remedy.find("DELETE")));
  site.must({"ensure"});
  CHECK(partition_count(site) == partitions + 2);
  site.must({"purge", "--all"});
  CHECK(site.count("t WHERE at > now() - interval '239 hours 30 minutes'") == 240);
  CHECK(partition_count(site) <= partitions + 2 - 9);
  check_in_line(site);
}

TEST_CASE("partitioned tables: rollups, the queue, keep_where and archives go on working") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_log(site, 400, 20);
    site.sql("CREATE TABLE cold (LIKE t)");
    const std::string rest =
        "deferred_writes = true\nconflict = ['id']\n[aggregates.daily]\nsource = 't'\nbucket = '1 day'\n"
        "columns = { n = 'count(*)' }";
    site.configure(declare("t", (site.mysql() ? "time_zone = 'UTC'\n" : "") + rest));
    site.must({"ensure"});
    declare_partitions(site, "retention = '10 days'\nkeep_where = 'id = 3'\narchive_to = 'cold'\n" + rest);
    site.must({"ensure", "--fix"});
    const std::string day = site.text("SELECT CAST(now() - INTERVAL '3' DAY AS date)");
    site.must({"write", "t"}, fmt::format(R"({{"id": 405, "at": "{} 12:00:00"}})", day));
    site.must({"drain"});
    site.must({"refresh"});
    site.must({"purge", "--all"});
    CHECK(site.count("t") == 202);
    CHECK(site.count("cold") == 199);
    CHECK(site.number(fmt::format("SELECT n FROM daily WHERE CAST(bucket AS date) = '{}'", day)) == 21);
    check_in_line(site);
  }
}

TEST_CASE("partitioned tables: conversion, upkeep and expiry harm no bystander") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Bystanders bystanders(backend);
    if (backend == Backend::mysql) bystanders.site().admin("GRANT PROCESS ON *.* TO " + bystanders.site().user());
    for (const int ahead : {2, 4}) {
      bystanders.site().configure(
          declare("events", fmt::format("time_zone = 'UTC'\nretention = '30 days'\npartition_interval = '1 day'\n"
                                        "partitions_ahead = {}",
                                        ahead)));
      bystanders.run({"ensure"});
    }
    bystanders.run({"purge", "--all"});
    CHECK(join(bystanders.finish().harm, "\n") == "");
  }
}

TEST_CASE("partition upkeep: a catch-all that is declared itself keeps its name and its rows") {
  Site site{Backend::postgres};
  create_daily_partitions(site, 1);
  site.sql("CREATE TABLE legacy PARTITION OF t DEFAULT; INSERT INTO t VALUES (9, now() - interval '400 days')");
  declare_partitions(site, "retention = '2 years'\n" + declare("legacy", "retention = '10 years'"));
  site.must({"ensure"});
  check_in_line(site);
  CHECK(site.count("legacy") == 1);
  CHECK(partition_count(site) == 7);
}

TEST_CASE("partition upkeep: partitions that a subscription writes to by name are left as they are") {
  DatabaseServer server{Backend::postgres, {.settings = {"wal_level=logical", "max_wal_senders=4"}}};
  Site publisher{server, Backend::postgres};
  Site site{server, Backend::postgres};
  for (Site* each : {&publisher, &site})
    each->sql("CREATE TABLE t (at timestamptz) PARTITION BY RANGE (at); CREATE TABLE t_default PARTITION OF t DEFAULT");
  publisher.sql("INSERT INTO t VALUES (now()); CREATE PUBLICATION p FOR TABLE t");
  publisher.admin("SELECT pg_create_logical_replication_slot('s', 'pgoutput')");
  const auto superuser = server.connect(site.database());
  superuser->run(fmt::format("CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION p WITH (create_slot = false)",
                             server.url(publisher.database())));
  REQUIRE(eventually([&] { return site.count("t") == 1; }));
  declare_partitions(site);
  CHECK(site.ebbkeep({"ensure"}).says("a subscription writes to its partitions"));
  publisher.sql("INSERT INTO t VALUES (now())");
  CHECK(eventually([&] { return site.count("t") == 2; }));
  superuser->run("DROP SUBSCRIPTION s");
}

TEST_CASE("partition upkeep: a catch-all with a default of its own is not replaced by a copy") {
  Site site{Backend::postgres};
  site.sql(R"(CREATE TABLE t (at timestamptz, note text) PARTITION BY RANGE (at);
              CREATE TABLE t_default PARTITION OF t (note DEFAULT 'stray') DEFAULT; INSERT INTO t VALUES (now()), (NULL))");
  declare_partitions(site);
  site.must({"ensure"});
  CHECK(site.text("INSERT INTO t_default (at) VALUES (NULL) RETURNING note") == "stray");
}

}  // namespace ebbkeep::test
