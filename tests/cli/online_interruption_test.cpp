// An online conversion held at a chosen stage while something happens to it.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include <csignal>

#include "tests/cli/braked_site.h"

using namespace ebbkeep;
using namespace ebbkeep::test;

TEST_CASE("online: killed at each stage in turn, it resumes and loses nothing") {
  if (!available(Backend::timescale)) return;
  BrakedSite site;
  const std::string schema = schema_of(site);
  site.sql("CREATE TABLE twin AS TABLE app.readings");
  std::string copy;
  for (const std::string& stage : {capturing, copying, indexing, replaying, verifying, swapping, validating}) {
    CAPTURE(stage);
    site.kill_at(stage);
    CHECK(is_hypertable(site) == (stage == validating));
    if (stage == copying) copy = site.text("SELECT '" + site.copy() + "'::regclass::oid");
    for (const char* table : {"app.readings", "twin"}) {
      site.sql(fmt::format(
          "UPDATE {0} SET value = value + 1 WHERE id < 9; DELETE FROM {0} WHERE id = (SELECT max(id) FROM {0})",
          table));
    }
  }
  site.must(ensure_online);
  CHECK(site.text("SELECT 'app.readings'::regclass::oid") == copy);
  CHECK(checksum(site, "app.readings") == checksum(site, "twin"));
  CHECK(site.count("pg_constraint WHERE NOT convalidated") == 0);
  CHECK(site.count("ebbkeep.tables WHERE converting") == 0);
  site.must({"cleanup", "app.readings"});
  CHECK(schema_changes(site, schema) == "");
  CHECK(traces(site) == 0);
}

TEST_CASE("online: purge pauses until cleanup abandons it, which leaves no trace") {
  if (!available(Backend::timescale)) return;
  BrakedSite site("retention = \"1 day\"\n");
  const std::string schema = schema_of(site);
  site.kill_at(verifying);
  site.ebbkeep({"purge", "--all"});
  CHECK(site.count("app.readings") == 500);
  CHECK(site.ebbkeep({"ensure", "--in-place"}).status == 1);

  CHECK(site.must({"cleanup", "app.readings", "--json"}).at("/abandoned") == "true");
  CHECK(schema_changes(site, schema) == "");
  CHECK(traces(site) == 0);
  CHECK(site.count("timescaledb_information.chunks") == 0);
  site.must({"purge", "--all"});
  CHECK(site.count("app.readings") == 0);
}

TEST_CASE("online: the drain pauses, while ebbkeep.write goes on through the swap") {
  if (!available(Backend::timescale)) return;
  BrakedSite site("deferred_writes = true\n");
  const auto write = [&](int id) {
    site.sql(
        fmt::format(R"(SELECT ebbkeep.write('app.readings', '{{"id": {}, "at": "2024-01-09", "device": 1}}'))", id));
  };
  Process conversion = site.start_until(indexing);
  write(-1);
  site.sql(R"(INSERT INTO ebbkeep.deferredwrites (tablename, targetdate, data)
              VALUES ('app.readings', '2024-01-02', '{"id": -2, "at": "2024-01-02", "device": 1}'))");
  site.ebbkeep({"drain"});
  CHECK(site.text("SELECT id FROM app.readings WHERE id < 0") == "-1");
  site.release();
  CHECK(conversion.wait().status == 0);
  write(-3);
  site.must({"drain"});
  CHECK(site.count("app.readings WHERE id < 0") == 3);
}

TEST_CASE("online: a TRUNCATE or a rewrite meanwhile is followed") {
  if (!available(Backend::timescale)) return;
  for (const char* change : {"TRUNCATE app.readings", "CLUSTER app.readings USING readings_at_idx"}) {
    BrakedSite site;
    Process conversion = site.start_until(indexing);
    site.sql(change);
    site.sql("INSERT INTO app.readings (at, device) VALUES ('2024-02-02', 1)");
    const std::string rows = checksum(site, "app.readings");
    site.release();
    CHECK(conversion.wait().status == 0);
    CHECK(is_hypertable(site));
    CHECK(checksum(site, "app.readings") == rows);
  }
}

TEST_CASE("online: DDL meanwhile aborts it, and never fails the application") {
  if (!available(Backend::timescale)) return;
  BrakedSite site;
  const char* const unseen_delete =
      "DISABLE TRIGGER USER; DELETE FROM app.readings WHERE id = 7; "
      "ALTER TABLE app.readings ENABLE ALWAYS TRIGGER ebbkeep_capture";
  for (const std::string change : {"ADD extra integer DEFAULT 5", "DROP note", "ALTER value TYPE numeric",
                                   "RENAME at TO renamed", unseen_delete}) {
    CAPTURE(change);
    Process conversion = site.start_until(indexing);
    site.sql("UPDATE app.readings SET device = 2 WHERE id = 2");
    site.sql("ALTER TABLE app.readings " + change);
    site.sql("UPDATE app.readings SET device = 3 WHERE id = 3");
    const std::string rows = checksum(site, "app.readings");
    site.release();
    const Outcome outcome = conversion.wait();
    CHECK(outcome.status == 1);
    CHECK_MESSAGE(outcome.says("definition changed"), outcome.out);
    CHECK(checksum(site, "app.readings") == rows);
    CHECK(traces(site) == 0);
    if (site.count("pg_attribute WHERE attname = 'renamed'") > 0)
      site.sql("ALTER TABLE app.readings RENAME renamed TO at");
  }
  // A change while nothing runs makes the next run start afresh.
  site.kill_at(indexing);
  site.sql("ALTER TABLE app.readings ADD later text DEFAULT 'kept'");
  site.must(ensure_online);
  CHECK(site.count("app.readings WHERE later = 'kept'") == 499);
}

TEST_CASE("online: a copy that differs from the table is never swapped in") {
  if (!available(Backend::timescale)) return;
  BrakedSite site;
  for (const char* damage : {"DELETE FROM {} WHERE id = 9", "UPDATE {} SET value = value + 1e-9 WHERE id = 9",
                             "UPDATE {} SET device = 21 - device WHERE id IN (9, 10)"}) {
    site.kill_at(indexing);
    site.sql(fmt::format(fmt::runtime(damage), site.copy()));
    const Outcome outcome = site.ebbkeep(ensure_online);
    CHECK(outcome.status == 1);
    CHECK_MESSAGE(outcome.says("did not match"), outcome.out);
    CHECK_FALSE(is_hypertable(site));
    CHECK(traces(site) == 0);
  }
}

TEST_CASE("online: without a key, duplicates and awkward values are replayed exactly") {
  if (!available(Backend::timescale)) return;
  BrakedSite site;
  site.sql(R"(
    ALTER TABLE app.readings DROP CONSTRAINT readings_pkey, ALTER at DROP NOT NULL, ADD doc json, ADD spot point,
      ADD span interval, ADD day date, ADD list text[], ADD exact numeric, ADD big bytea, ADD item text, ADD s integer;
    INSERT INTO app.readings SELECT r.* FROM app.readings r, generate_series(1, 2))");
  site.kill_at(indexing);
  // An application with unusual settings, and more changes than one batch takes.
  site.connect()->run(R"(
    SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard; SET extra_float_digits = -10; SET TimeZone = 'Asia/Kolkata';
    DELETE FROM app.readings WHERE ctid IN (SELECT min(ctid) FROM app.readings WHERE id % 2 = 0 GROUP BY id);
    UPDATE app.readings SET doc = '{"a":  "\u0000", "a": 1}', spot = point(1 / 3.0, 2), span = '-1 day +2 hours',
      day = '2024-02-03', list = ARRAY[NULL, 'NULL', 'a,"b'], exact = 1.500, value = pi() WHERE id % 3 > 0;
    UPDATE app.readings SET big = (SELECT string_agg(sha512(i::text::bytea), '') FROM generate_series(1, 500) AS i) WHERE id = 5;
    UPDATE app.readings SET at = at + '20 days' WHERE id % 5 = 0;
    UPDATE app.readings SET s = 1; UPDATE app.readings SET s = NULL WHERE id > 100;
    INSERT INTO app.readings (at, device) VALUES (NULL, 1))");
  const Outcome refused = site.ebbkeep(ensure_online);
  CHECK(refused.status == 1);
  CHECK(refused.says("NULL"));

  site.sql("UPDATE app.readings SET at = '2024-03-01' WHERE at IS NULL");
  const std::string rows = checksum(site, "app.readings");
  site.must(ensure_online);
  CHECK(checksum(site, "app.readings") == rows);
  CHECK(site.count("pg_indexes WHERE tablename = 'readings'") == 2);
}

TEST_CASE("online: the swap waits for an older snapshot, and for a reader without holding up writes") {
  if (!available(Backend::timescale)) return;
  BrakedSite site;
  const auto old = site.connect();
  old->run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
  Process conversion = site.start(ensure_online);
  // Changes are replayed while it waits, so it has had time to swap once several have been.
  const auto keeps_replaying = [&] {
    REQUIRE(eventually([&] { return !site.copy().empty(); }));
    for (int round = 0; round < 4; ++round) {
      const std::string id = site.text("INSERT INTO app.readings (at, device) VALUES ('2024-01-05', 1) RETURNING id");
      REQUIRE(eventually([&] { return site.count(site.copy() + " WHERE id = " + id) == 1; }));
    }
  };
  keeps_replaying();
  CHECK(old->value("SELECT count(*) FROM app.readings").integer() == 500);

  const auto reader = site.connect();
  reader->run("BEGIN; LOCK TABLE app.readings IN ACCESS SHARE MODE");
  old->run("COMMIT");
  keeps_replaying();
  CHECK_FALSE(is_hypertable(site));
  reader->run("COMMIT");
  CHECK(conversion.wait().status == 0);
  CHECK(site.count("app.readings") == 508);
}

TEST_CASE("online: views and grants made meanwhile are carried over, and a new obstacle stops the swap") {
  if (!available(Backend::timescale)) return;
  BrakedSite site;
  Process conversion = site.start_until(indexing);
  site.sql(
      "CREATE VIEW app.late AS TABLE app.readings; GRANT SELECT ON app.readings TO PUBLIC; "
      "CREATE MATERIALIZED VIEW app.bound AS SELECT count(*) FROM app.readings");
  site.release();
  CHECK(conversion.wait().says("app.bound"));
  CHECK_FALSE(is_hypertable(site));
  site.sql("DROP MATERIALIZED VIEW app.bound");
  site.must(ensure_online);
  site.must({"cleanup", "app.readings"});
  CHECK(site.count("app.late") == 500);
  CHECK(site.text("SELECT has_table_privilege('public', 'app.readings', 'SELECT')") == "t");
}

TEST_CASE("online: validating a foreign key gives way to a write that needs a new chunk") {
  if (!available(Backend::timescale)) return;
  BrakedSite site;
  Process conversion = site.start_until(validating);
  site.sql("INSERT INTO app.readings (at, device) VALUES ('2031-01-01', 1)");
  site.release();
  CHECK(conversion.wait().status == 0);
  CHECK(site.count("pg_constraint WHERE NOT convalidated") == 0);
}

TEST_CASE("online: a missing replica pauses it, and a second command takes over") {
  if (!available(Backend::timescale)) return;
  BrakedSite site("[limits]\nreplicas = [\"absent\"]\n");
  Process paused = site.start(ensure_online);
  REQUIRE(eventually([&] {
    return site.count(
               "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() "
               "AND query LIKE '%pg_stat_replication%'") > 0;
  }));
  CHECK(site.count(site.copy()) == 0);
  CHECK(paused.end(SIGTERM).status != 0);

  site.configure(declared_readings + "[limits]\nmax_rows_per_second = 100\n");
  Process slow = site.start(ensure_online);
  REQUIRE(eventually([&] { return site.count(site.copy()) > 0; }));
  site.configure(declared_readings);
  site.must(ensure_online);
  CHECK(slow.wait().says("taken over"));
  CHECK(site.count("app.readings") == 500);
}

TEST_CASE("online: cleanup stops a running conversion, and the next outlives a crash of the server") {
  if (!available(Backend::timescale)) return;
  DatabaseServer server(Backend::timescale);
  Site site(server, Backend::timescale);
  create_readings(site, 3000);
  const std::string rows = checksum(site, "app.readings");
  site.configure(declared_readings + "[limits]\nmax_rows_per_second = 70\n");
  const auto start_copying = [&] {
    Process process = site.start(ensure_online);
    REQUIRE(eventually([&] { return site.count("timescaledb_information.chunks") > 0; }));
    return process;
  };
  Process abandoned = start_copying();
  site.must({"cleanup", "app.readings"});
  CHECK(abandoned.wait().says("abandoned"));
  CHECK(traces(site) == 0);

  Process crashed = start_copying();
  server.crash();
  CHECK(crashed.wait().status == 1);
  server.start();
  site.reconnect();
  site.configure(declared_readings);
  site.must(ensure_online);
  CHECK(is_hypertable(site));
  CHECK(checksum(site, "app.readings") == rows);
}
