// Transactions and backups whose snapshot is older than a change of partitions.
#include <atomic>
#include <csignal>
#include <thread>

#include <doctest/doctest.h>

#include "tests/cli/ensure_scene.h"
#include "tests/support/partitions.h"

namespace ebbkeep::test {
namespace {

/// A table partitioned by id whose catch-all holds 6,000 rows after a jump of the sequence, and two strays.
void pile_up_beside_strays(Site& site) {
  // While `public` is open to all, as up to PostgreSQL 14, a connection cannot choose its isolation level.
  site.admin(
      fmt::format("REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT CREATE ON SCHEMA public TO {}", site.user()));
  create_log(site, 600, 20);
  declare_partitions(site);
  site.must({"ensure"});
  site.sql(
      "SELECT setval('t_id_seq', 1000000); INSERT INTO t (at) SELECT now() FROM generate_series(1, 6000); "
      "INSERT INTO t (id) VALUES (8000000000), (9000000000)");
}

/// The rows that a query by key finds among those, and then the rows of the whole table.
std::string visible_rows(Connection& db) {
  return db
      .value(
          "SELECT concat_ws(' ', (SELECT count(*) FROM t WHERE id BETWEEN 1000001 AND 1006000), "
          "(SELECT count(*) FROM t WHERE id > 7000000000), (SELECT count(*) FROM t))")
      .text();
}

const std::string all_visible = "6000 2 6602";

std::int64_t unattached_tables(Site& site) {
  return site.count("pg_class WHERE relkind = 'r' AND NOT relispartition AND starts_with(relname, 't_')");
}

/// `mysqldump --single-transaction`, which stalls in a table that comes before `t` until its output is read.
class SlowDump {
 public:
  SlowDump(DatabaseServer& server, Site& site) : go_(site.folder().path() / "go"), site_(site) {
    std::filesystem::remove(go_);
    site.sql("CREATE TABLE IF NOT EXISTS a AS SELECT repeat('x', 3000000) AS filler");
    process_.emplace(Launch{
        .command = {
            "/bin/bash", "-c",
            R"(set -o pipefail; "$0" --no-defaults -h127.0.0.1 -P"$1" -uroot --single-transaction --loose-set-gtid-purged=OFF "${@:3}" |
           { head -c 100000 >/dev/null; echo reading; until [ -e "$2" ]; do sleep 0.05; done; tail -c 100000; })",
            mysql_program("mysqldump").string(), std::to_string(server.port()), go_.string(), site.database(), "a",
            "t"}});
    REQUIRE(eventually([&] { return process_->output().find("reading") != std::string::npos; }));
  }

  Outcome finish() {
    site_.folder().write("go", "");
    return process_->wait();
  }

 private:
  std::filesystem::path go_;
  Site& site_;
  std::optional<Process> process_;
};

}  // namespace

TEST_CASE("partition snapshots: a pile beside strays is sorted out, and no snapshot misses a row or sees it twice") {
  Site site{Backend::postgres};
  pile_up_beside_strays(site);
  site.sql(R"(
    CREATE TABLE child (t bigint REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (1000001), (9000000000);
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''fired''; END';
    CREATE TRIGGER g AFTER INSERT OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION refuse();
    ALTER TABLE t ADD CONSTRAINT noted CHECK (note IS NOT NULL) NOT VALID;
    ALTER TABLE t_default REPLICA IDENTITY FULL)");
  std::atomic<int> reads = 0;
  std::atomic<int> wrong = 0;
  {
    const auto read = [&](const std::stop_token& stop) {
      const auto db = site.connect();
      for (; !stop.stop_requested(); ++reads) {
        const auto failure = failure_of([&] {
          db->run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_sleep(0.03)");
          wrong += visible_rows(*db) == all_visible ? 0 : 1;
          db->run("COMMIT");
        });
        wrong += failure ? 1 : 0;
      }
    };
    const std::jthread first(read);
    const std::jthread second(read);
    REQUIRE(eventually([&] { return reads > 2; }));
    CHECK(eventually([&] { return site.ebbkeep({"ensure"}).status == 0 && catch_all_rows(site) == 2; }));
  }
  CHECK(wrong == 0);
  check_in_line(site);
  CHECK(misplaced_rows(site) == 0);
  CHECK(unattached_tables(site) == 0);
  CHECK(site.count("child") == 2);
  CHECK(site.count("pg_constraint WHERE conname = 'child_t_fkey' AND convalidated") == 1);
  CHECK(site.text("SELECT relreplident, obj_description(oid) FROM pg_class WHERE relname = 't_default'") == "f|NULL");
}

TEST_CASE("partition snapshots: the copy waits for an older snapshot, and the other partitions are made") {
  Site site{Backend::postgres};
  pile_up_beside_strays(site);
  const auto reader = site.connect();
  reader->run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
  CHECK(site.must({"ensure"}).says("an older transaction"));
  CHECK(partition_count(site) == 10);
  CHECK(unattached_tables(site) == 0);
  CHECK(visible_rows(*reader) == all_visible);
  reader->run("COMMIT");
  site.must({"ensure"});
  CHECK(catch_all_rows(site) == 2);
}

TEST_CASE("partition snapshots: a hot standby's snapshot misses no row") {
  for (const std::string feedback : {"on", "off"}) {
    CAPTURE(feedback);
    DatabaseServer server{Backend::postgres, {.settings = {"wal_level=replica", "max_wal_senders=4"}}};
    Site site{server, Backend::postgres};
    pile_up_beside_strays(site);
    const auto standby = server.replica("standby");
    const auto reader = standby->connect(site.database());
    reader->run("ALTER SYSTEM SET hot_standby_feedback = " + feedback);
    reader->run("ALTER SYSTEM SET max_standby_streaming_delay = 0");
    reader->run("SELECT pg_reload_conf()");
    reader->run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    if (feedback == "on")
      REQUIRE(eventually([&] { return site.count("pg_stat_replication WHERE backend_xmin IS NOT NULL") == 1; }));
    site.must({"ensure"});
    const std::string replayed =
        "SELECT pg_last_wal_replay_lsn() >= '" + site.text("SELECT pg_current_wal_flush_lsn()") + "'";
    REQUIRE(eventually([&] { return standby->connect()->value(replayed).flag(); }));
    CHECK(catch_all_rows(site) == (feedback == "on" ? 6002 : 2));
    // Without feedback the standby ends such a transaction, as it does after any vacuum.
    if (feedback == "on") CHECK(visible_rows(*reader) == all_visible);
    if (feedback == "off") CHECK_THROWS(visible_rows(*reader));
  }
}

TEST_CASE("partition snapshots: a write or a kill between the copy and its use loses nothing") {
  for (const bool killed : {false, true}) {
    CAPTURE(killed);
    Site site{Backend::postgres};
    pile_up_beside_strays(site);
    // A reader of the parent alone lets the other partitions be made, and holds up only the exchange.
    const auto application = site.connect();
    application->run("BEGIN; LOCK TABLE ONLY t IN ACCESS SHARE MODE");
    Process ensure = site.start({"ensure"});
    REQUIRE_MESSAGE(
        eventually([&] { return site.count("pg_locks WHERE NOT granted AND relation = 't'::regclass") > 0; }),
        ensure.output());
    if (killed) ensure.end(SIGKILL);
    application->run("UPDATE t SET note = 'late' WHERE id = 1000001; COMMIT");
    if (!killed) CHECK(ensure.wait().says("being written to"));
    CHECK(unattached_tables(site) == (killed ? 2 : 0));
    site.must({"ensure"});
    CHECK(unattached_tables(site) == 0);
    CHECK(catch_all_rows(site) == 2);
    CHECK(site.count("t WHERE note = 'late'") == 1);
    CHECK(visible_rows(*application) == all_visible);
  }
}

TEST_CASE("partition snapshots: a catch-all that a copy would change stays as it is") {
  for (const std::string change :
       {"CREATE VIEW v AS TABLE t_default", "CREATE PUBLICATION p FOR ALL TABLES WITH (publish_via_partition_root)",
        "CREATE FUNCTION tax(bigint) RETURNS bigint IMMUTABLE LANGUAGE sql AS 'SELECT 19'; "
        "ALTER TABLE t ADD tax bigint GENERATED ALWAYS AS (tax(id)) STORED; "
        "CREATE OR REPLACE FUNCTION tax(bigint) RETURNS bigint IMMUTABLE LANGUAGE sql AS 'SELECT 25'"}) {
    CAPTURE(change);
    Site site{Backend::postgres};
    pile_up_beside_strays(site);
    site.admin(change);
    site.must({"ensure"});
    check_in_line(site);
    CHECK(catch_all_rows(site) == 6002);
    CHECK(partition_count(site) == 10);
  }
}

TEST_CASE("partition snapshots: no table is replaced or dropped while pg_dump has yet to lock it") {
  Site site{Backend::postgres};
  create_daily_partitions(site, 3);
  declare_partitions(site, "retention = '2 days'");
  site.must({"ensure"});
  const std::int64_t before = partition_count(site);
  site.sql("INSERT INTO t VALUES (9, now() + interval '6 days')");
  declare_partitions(site, "retention = '2 days'\npartitions_ahead = 7");
  const auto dump = site.connect();
  dump->run("SET application_name = 'pg_dump'");
  CHECK(site.ebbkeep({"ensure"}).says("pg_dump is running"));
  CHECK(site.must({"purge", "--all"}).says("pg_dump is running"));
  CHECK(partition_count(site) == before);
  dump->run("RESET application_name");
  site.must({"ensure"});
  site.must({"purge", "--all"});
  CHECK(partition_count(site) == before + 2);
}

TEST_CASE("partition snapshots: on MySQL, converting and creating wait for a dump, with or without PROCESS") {
  for (const bool process : {false, true}) {
    CAPTURE(process);
    Site site{Backend::mysql};
    if (process) site.admin("GRANT PROCESS ON *.* TO " + site.user());
    create_log(site, 100, 3, "PRIMARY KEY (id, at)");
    declare_partitions(site, "partitions_ahead = 1");
    if (process) site.must({"ensure"});
    declare_partitions(site, "partitions_ahead = 9");
    SlowDump dump(DatabaseServer::shared(Backend::mysql), site);
    const Outcome waited = site.ebbkeep({"ensure"});
    CHECK_MESSAGE(waited.says("perhaps a backup"), waited.out);
    CHECK(partition_count(site) == (process ? 3 : 0));
    const Outcome dumped = dump.finish();
    CHECK_MESSAGE(dumped.status == 0, dumped.err);
    CHECK(dumped.says("(100,'"));
    site.must({"ensure"});
    CHECK(partition_count(site) == 11);
  }
}

TEST_CASE(
    "partition snapshots: on MySQL, a drop fails no dump, and takes from it no row that has been archived since") {
  for (const bool archived : {false, true}) {
    CAPTURE(archived);
    Site site{Backend::mysql};
    create_daily_partitions(site, 3);
    site.sql("CREATE TABLE cold (id bigint, at datetime)");
    declare_partitions(site, std::string("retention = '2 days'\n") + (archived ? "archive_to = 'cold'" : ""));
    site.must({"ensure"});
    const std::int64_t before = partition_count(site);
    SlowDump dump(DatabaseServer::shared(Backend::mysql), site);
    site.must({"purge", "--all"});
    CHECK(site.count("t") == 3);
    CHECK(partition_count(site) == before - (archived ? 0 : 1));
    const Outcome dumped = dump.finish();
    CHECK_MESSAGE(dumped.status == 0, dumped.err);
    CHECK(dumped.says("(2,'"));
    CHECK(dumped.says("(3,'") == archived);
    site.must({"purge", "--all"});
    CHECK(partition_count(site) == before - 1);
  }
}

TEST_CASE("partition snapshots: on MySQL, new partitions wait for a dump on a watched replica") {
  DatabaseServer server{Backend::mysql, {.settings = {"log-bin=binlog"}}};
  const auto replica = server.replica("replica");
  Site site{server, Backend::mysql};
  site.admin("GRANT PROCESS ON *.* TO " + site.user());
  create_log(site, 100, 3);
  declare_partitions(site, fmt::format("[limits]\nreplicas = ['{}']", site.url_at(replica->port())));
  const auto backup = replica->connect();
  REQUIRE(eventually(
      [&] { return !failure_of([&] { backup->run(fmt::format("SELECT 1 FROM {}.t", site.database())); }); }));
  backup->run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT");
  CHECK(site.ebbkeep({"ensure"}).says("perhaps a backup, on "));
  CHECK(partition_count(site) == 0);
}

}  // namespace ebbkeep::test
