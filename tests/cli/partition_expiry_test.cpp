// Dropping the partitions that ebbkeep keeps.
#include <array>
#include <atomic>
#include <thread>

#include <doctest/doctest.h>

#include "tests/cli/ensure_scene.h"
#include "tests/support/partitions.h"

namespace ebbkeep::test {

TEST_CASE("partition expiry: partitions are dropped beside a steady stream of readers") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_daily_partitions(site, 6);
    declare_partitions(site, "retention = '2 days'");
    site.must({"ensure"});
    const std::int64_t before = partition_count(site);
    std::atomic<int> reads = 0;
    std::atomic<int> errors = 0;
    {
      const auto read = [&](const std::stop_token& stop) {
        const auto db = site.connect();
        for (; !stop.stop_requested(); ++reads) {
          errors += failure_of([&] {
            db->run(site.mysql() ? "SELECT max(id), sleep(0.05) FROM t" : "SELECT max(id), pg_sleep(0.05) FROM t");
          })
                        ? 1
                        : 0;
        }
      };
      const std::array readers{std::jthread(read), std::jthread(read), std::jthread(read)};
      REQUIRE(eventually([&] { return reads > 3; }));
      CHECK(eventually([&] {
        site.must({"purge", "--all"});
        return partition_count(site) == before - 4;
      }));
    }
    CHECK(errors == 0);
    CHECK(site.count("t") == 3);
  }
}

TEST_CASE("partition expiry: a slow detach is given up, so that it does not keep the table locked") {
  Site site{Backend::postgres};
  create_daily_partitions(site, 3);
  site.sql("CREATE TABLE child (id bigint, at timestamptz, FOREIGN KEY (id, at) REFERENCES t)");
  declare_partitions(site, "retention = '2 days'");
  site.must({"ensure"});
  site.admin(
      "CREATE FUNCTION stall() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1200); END'; "
      "CREATE EVENT TRIGGER stall ON ddl_command_end WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION stall()");
  CHECK(site.must({"purge", "--all"}).says("could not be dropped"));
  CHECK(site.count("t") == 3);
}

TEST_CASE("partition expiry: a writer that waits for a partition being read is not made a deadlock's victim") {
  Site site{Backend::postgres};
  create_daily_partitions(site, 3);
  site.sql(
      "CREATE FUNCTION slow(id bigint) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$BEGIN "
      "PERFORM pg_sleep(0.7) FROM pg_locks WHERE relation = 't_3'::regclass AND mode IN ('ShareLock', "
      "'ExclusiveLock'); "
      "RETURN false; END$$");
  declare_partitions(site, "retention = '2 days'\nkeep_where = 'slow(id)'");
  site.must({"ensure"});
  Process purge = site.start({"purge", "--all"});
  REQUIRE(eventually([&] {
    return site.count("pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()") > 0;
  }));
  CHECK_NOTHROW(site.sql("UPDATE t SET id = 10 WHERE id = 0"));
  CHECK(purge.wait().status == 0);
  CHECK(site.count("t") == 3);
}

TEST_CASE("partition expiry: rows that a trigger protects stay") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_daily_partitions(site, 4);
    site.sql(
        site.mysql()
            ? "CREATE TRIGGER g BEFORE DELETE ON t FOR EACH ROW IF OLD.id = 4 THEN SIGNAL SQLSTATE '45000'; END IF"
            : "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN IF OLD.id = 4 THEN RETURN NULL; END IF; "
              "RETURN OLD; END'; CREATE TRIGGER g BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION f()");
    declare_partitions(site, "retention = '2 days'");
    site.must({"ensure"});
    site.ebbkeep({"purge", "--all"});
    CHECK(site.text("SELECT id FROM t WHERE id > 2") == "4");
  }
}

TEST_CASE("partition expiry: a kept row that a partition's own policy hides stays") {
  Site site{Backend::postgres};
  create_daily_partitions(site, 3);
  site.sql(
      "INSERT INTO t SELECT 9, at FROM t_3; ALTER TABLE t_3 ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; "
      "CREATE POLICY p ON t_3 USING (id <> 9)");
  declare_partitions(site, "retention = '2 days'\nkeep_where = 'id = 9'");
  site.must({"ensure"});
  site.must({"purge", "--all"});
  CHECK(site.text("SELECT id FROM t WHERE id > 2") == "9");
}

TEST_CASE("partition expiry: on MySQL, a kept row of a prepared transaction stays") {
  Site site{Backend::mysql};
  create_daily_partitions(site, 3);
  declare_partitions(site, "retention = '2 days'\nkeep_where = 'id = 9'");
  site.must({"ensure"});
  const std::string xid = "'" + site.database() + "'";
  site.connect()->run(fmt::format(
      "XA START {0}; INSERT INTO t VALUES (9, now() - INTERVAL '99' DAY); XA END {0}; XA PREPARE {0}", xid));
  site.ebbkeep({"purge", "--all"});
  site.admin("XA COMMIT " + xid);
  CHECK(site.count("t WHERE id = 9") == 1);
}

TEST_CASE("partition expiry: on MySQL, the ids of a dropped partition are not given out again") {
  Site site{Backend::mysql};
  create_daily_partitions(site, 3);
  site.sql("UPDATE t SET id = id + 1 ORDER BY id DESC; ALTER TABLE t MODIFY id bigint AUTO_INCREMENT");
  declare_partitions(site, "retention = '2 days'");
  site.must({"ensure"});
  const std::int64_t before = partition_count(site);
  const auto backup = site.connect();
  backup->run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT");
  site.must({"purge", "--all"});
  CHECK(partition_count(site) == before - 1);
  CHECK(backup->value("SELECT count(at) FROM t").integer() == 3);
  backup->run("COMMIT");
  site.admin("FLUSH TABLES t");
  site.sql("INSERT INTO t (at) VALUES (now())");
  CHECK(site.number("SELECT max(id) FROM t") == 5);
}

}  // namespace ebbkeep::test
