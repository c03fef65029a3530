// Tables and rows that few applications have, and that must still land rightly or fail alone.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/late_rows.h"

namespace ebbkeep::test {
namespace {

void check_one_fails(Site& site, const std::string& bad, const std::string& reason) {
  enqueue(site, {reading(1, 0, R"("value":1)"), reading(2, 0, bad), reading(3, 0, R"("value":1)")});
  CHECK(site.ebbkeep({"drain"}).says("wrote 2 rows, 1 failed"));
  CHECK(site.must({"drain", "--discard-failed"}).says(reason));
}

std::string declare_keyed(const std::string& table, const std::string& more = "") {
  return fmt::format("[tables.{}]\ntime_column = 'at'\ndeferred_writes = true\nconflict = ['k', 'at']\n{}\n", table,
                     more);
}

const std::string compressed = "chunk_interval = '1 day'\ncompress_after = '7 days'\n";

}  // namespace

TEST_CASE("drain: a trigger fails its own row, whatever code it raises") {
  Site postgres(Backend::postgres);
  declare_readings(postgres);
  postgres.sql(R"(CREATE FUNCTION picky() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
                    IF NEW.value = 2 THEN RAISE 'not two' USING ERRCODE = 'AP001'; END IF;
                    IF NEW.value = 3 THEN SELECT 1 INTO STRICT NEW.value WHERE false; END IF;
                    RETURN NEW; END$$;
                  CREATE TRIGGER picky BEFORE INSERT ON readings FOR EACH ROW EXECUTE FUNCTION picky())");
  check_one_fails(postgres, R"("value":2)", "not two");
  check_one_fails(postgres, R"("value":3)", "no rows");

  Site mysql(Backend::mysql);
  declare_readings(mysql);
  mysql.sql(
      "CREATE TRIGGER picky BEFORE INSERT ON readings FOR EACH ROW IF NEW.value = 2 THEN "
      "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not two', MYSQL_ERRNO = 30001; END IF");
  check_one_fails(mysql, R"("value":2)", "not two");
  check_one_fails(mysql, R"("value":1.5)", "not a whole number");
}

TEST_CASE("drain: on MySQL a row too large for a statement fails alone") {
  DatabaseServer server(Backend::mysql, {.settings = {"max-allowed-packet=1M"}});
  Site site(server, Backend::mysql);
  declare_readings(site);
  site.sql("ALTER TABLE readings MODIFY note longtext");
  site.sql(R"(INSERT INTO ebbkeep_deferredwrites (tablename, targetdate, data) VALUES ('readings', now(),
              CONCAT('{"device":2,"at":"2024-01-01T00:00:00Z","value":1,"note":"', REPEAT('''', 600000), '"}')))");
  enqueue(site, {reading(1, 0, R"("value":1)")});
  CHECK(site.ebbkeep({"drain"}).says("wrote 1 row, 1 failed"));
  CHECK(site.text("SELECT errormessage LIKE '%max_allowed_packet%' FROM ebbkeep_deferredwrites") == "1");
}

TEST_CASE("write: on MySQL a default that collides in another unique key updates no other row") {
  Site site(Backend::mysql);
  site.sql("CREATE TABLE t (id int DEFAULT 7 PRIMARY KEY, k decimal(6, 2), at datetime, v int, UNIQUE (k, at))");
  site.configure(declare_keyed("t"));
  const auto row = [](const char* k, int v) {
    return fmt::format(R"({{"k":{},"at":"2024-01-01","v":{}}})", k, v) + "\n";
  };
  const Outcome stopped = site.ebbkeep({"write", "t"}, row("1.001", 1) + row("1.001", 2) + row("2", 3));
  CHECK(stopped.says("line 3: Duplicate entry"));
  CHECK(site.text("SELECT k, v FROM t") == "1.00|2");
}

TEST_CASE("drain: a new chunk is committed with its first row, so the application does not wait for the rest") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  site.sql("ALTER TABLE readings ADD writer xid8; ALTER TABLE readings ALTER writer SET DEFAULT pg_current_xact_id()");
  std::vector<std::string> rows;
  for (int device = 1; device <= 50; ++device) rows.push_back(reading(device, 0, R"("value":1)"));
  enqueue(site, rows);
  site.must({"drain"});
  CHECK(site.text("SELECT count(*) FROM readings GROUP BY writer::text ORDER BY min(device)") == "1\n49");
}

TEST_CASE("drain: a key under a collation that ignores case is not stored twice in a compressed chunk") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  if (site.count("pg_collation WHERE collprovider = 'i'") == 0) {
    MESSAGE("this PostgreSQL was built without ICU, so it has no such collation");
    return;
  }
  site.sql(R"(CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
              CREATE TABLE t (k text COLLATE blind, at timestamptz, g int DEFAULT 0, v int, PRIMARY KEY (k, at));
              INSERT INTO t SELECT 'a' || n, '2024-01-01Z', n % 10, 0 FROM generate_series(1, 5000) n)");
  site.configure(declare_keyed("t", compressed + "segmentby = 'g'"));
  site.must({"ensure"});
  site.sql("SELECT compress_chunk(c, true) FROM show_chunks('t') c");
  enqueue(site, {R"({"k":"A8","at":"2024-01-01Z","g":8,"v":1})"}, "t");
  site.must({"drain"});
  CHECK(site.text("SELECT count(*), sum(v) FROM t") == "5000|1");
}

TEST_CASE("write: the later write wins where the column rounds both into one second") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  site.sql("CREATE TABLE t (k int, at timestamptz(0), v int, PRIMARY KEY (k, at))");
  site.configure(declare_keyed("t", compressed));
  site.must({"ensure"});
  const std::string write = "SELECT ebbkeep.write('t', jsonb_build_object('k', 1, 'at', current_date || ";
  site.sql(write + "' 00:00:00.7', 'v', 1), '2020-01-01')");
  site.sql(write + "' 00:00:01', 'v', 2))");
  site.must({"drain"});
  CHECK(site.text("SELECT v FROM t") == "2");
}

TEST_CASE("write: a backlog that the statistics know nothing of is not read") {
  Site site(Backend::postgres);
  declare_readings(site);
  site.sql(R"(ALTER TABLE ebbkeep.deferredwrites SET (autovacuum_enabled = false);
              INSERT INTO ebbkeep.deferredwrites (tablename, targetdate, data)
              SELECT 'readings', '2020-01-01'::timestamp + n * interval '1 s', '{}' FROM generate_series(1, 5000) n)");
  CHECK(site.connect()
            ->value(
                "SELECT ebbkeep.write('readings', '" + reading(1, 0, R"("value":1)") +
                "'); SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname ~ '^deferredwrites'")
            .integer() == 0);
}

TEST_CASE("write: how long a row has been queued does not depend on its writer's zone") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  site.sql("SET LOCAL TimeZone = 'America/Los_Angeles'; SELECT ebbkeep.write('readings', '" +
           reading(1, 0, R"("value":1)") + "')");
  const std::string queued = site.must({"drain", "--status", "--json"}).at("/tables/0/oldest_queued_at");
  CHECK(site.text("SELECT now() - '" + queued + "'::timestamptz BETWEEN '0' AND '30 min'") == "t");
}

TEST_CASE("write: an array can be part of the key, and a key that no upsert can name blocks the table") {
  Site site(Backend::postgres);
  site.sql("CREATE TABLE t (k text[], at timestamptz, v int, PRIMARY KEY (k, at))");
  site.configure(declare_keyed("t"));
  const std::string row = R"({"k":["a","b"],"at":"2024-01-01Z","v":)";
  site.must({"write", "t"}, row + "1}\n" + row + "2}\n");
  CHECK(site.text("SELECT k, v FROM t") == "{a,b}|2");
  for (const char* change : {"ALTER TABLE t DROP CONSTRAINT t_pkey, ADD UNIQUE (k, at) DEFERRABLE",
                             "CREATE UNIQUE INDEX ON t (k, at) WHERE v > 0"}) {
    site.sql(change);
    CHECK(site.ebbkeep({"ensure"}).says("no unique key matches conflict"));
  }
}

}  // namespace ebbkeep::test
