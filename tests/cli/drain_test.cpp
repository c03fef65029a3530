#include <doctest/doctest.h>
#include <fmt/format.h>

#include "tests/support/late_rows.h"

namespace ebbkeep::test {
namespace {

const std::vector<Backend> writable = {Backend::postgres, Backend::timescale, Backend::mysql};

std::string stored(Site& site) {
  return site.text("SELECT device, value, note FROM readings ORDER BY device, at");
}

std::string errors(Site& site) {
  return site.text(fmt::format("SELECT errormessage FROM {} WHERE status = 2 ORDER BY id", queue_table(site)));
}

bool has(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

}  // namespace

TEST_CASE("drain: rows end as if applied one by one, partial rows included") {
  for (const Backend backend : backends()) {
    CAPTURE(to_string(backend));
    Site site(backend);
    declare_readings(site);
    enqueue(site, {reading(1, 0, R"("value":1,"note":"first")"), reading(1, 0, R"("value":2)"),
                   R"({"at":"2024-01-01T02:00:00+02:00","device":"1","value":3})", reading(2, 0, R"("value":4)"),
                   R"({"device":2,"at":1704067200,"note":"only the note"})", reading(3, 0, R"("value":5)"),
                   reading(3, 0, R"("value":-1)"), reading(3, 0, R"("note":null)"),
                   reading(4, 0, R"("note":"no value yet")"), reading(4, 0, R"("value":6)")});
    const Outcome drained = site.ebbkeep({"drain", "--json"});
    CHECK(drained.status == 1);
    CHECK(drained.number("/tables/0/written") == 8);
    CHECK(drained.number("/tables/0/failed") == 2);
    CHECK(stored(site) == "1|3|first\n2|4|only the note\n3|5|NULL\n4|6|none");
    CHECK(site.count(queue_table(site)) == 2);
    CHECK(untidy_chunks(site) == 0);
    CHECK(site.must({"drain", "--json"}).number("/tables/0/failed") == 0);
  }
}

TEST_CASE("drain: one row of three names an unknown column, and other bad rows cost only themselves") {
  for (const Backend backend : backends(writable)) {
    CAPTURE(to_string(backend));
    Site site(backend);
    declare_readings(site);
    enqueue(site, {reading(1, 0, R"("value":1)"), reading(2, 0, R"("value":2,"colour":"red")"),
                   reading(3, 0, R"("value":3)")});
    CHECK(site.ebbkeep({"drain"}).says("wrote 2 rows, 1 failed"));
    CHECK(has(errors(site), "\"colour\" does not exist"));

    enqueue(site, {"[]", "null", "{}", R"({"device":"x","at":"2024-01-01T00:00:00Z","value":1})",
                   R"({"device":5,"at":"soon","value":1})", R"({"device":5,"at":1e30,"value":1})",
                   reading(5, 0, R"("value":"many")"),
                   reading(5, 0, R"("value":1,"note":"far too long for this column")"), reading(6, 0, R"("value":6)")});
    CHECK(site.ebbkeep({"drain"}).says("wrote 1 row, 8 failed"));
    CHECK(stored(site) == "1|1|none\n3|3|none\n6|6|none");
  }
}

TEST_CASE("drain: conflict_update, a second unique key, and no key at all") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site(backend);
    declare_readings(
        site,
        "conflict_update = [\"value\"]\n[tables.log]\ntime_column = \"at\"\ntime_unit = \"s\"\ndeferred_writes = true");
    site.sql("CREATE UNIQUE INDEX one_value ON readings (value); CREATE TABLE log (at bigint, line text)");
    // Device 2 can take the value 1 only because device 1 has just given it up.
    enqueue(site, {reading(1, 0, R"("value":1,"note":"kept")"), reading(1, 0, R"("value":2,"note":"ignored")"),
                   reading(2, 0, R"("value":1,"note":"second")"), reading(3, 0, R"("value":2,"note":"clashes")")});
    enqueue(site, {R"({"at":1700000000,"line":"twice"})", R"({"at":1700000000,"line":"twice"})"}, "log");
    CHECK(site.ebbkeep({"drain"}).says("wrote 3 rows, 1 failed"));
    CHECK(stored(site) == "1|2|kept\n2|1|second");
    CHECK(site.count("log") == 2);
  }
}

TEST_CASE("drain: failed rows are shown, retried unless superseded, and printed before they are discarded") {
  for (const Backend backend : backends(writable)) {
    CAPTURE(to_string(backend));
    Site site(backend);
    declare_readings(site);
    enqueue(site, {reading(1, 0, R"("value":1,"extra":12345678901234567890.10)"),
                   reading(2, 0, R"("value":1,"extra":2)"), reading(3, 0, R"("value":1,"extra":3)")});
    CHECK(site.ebbkeep({"drain"}).status == 1);
    CHECK(site.must({"drain", "--status", "--json"}).number("/tables/0/failed") == 3);
    CHECK(site.must({"drain", "--show-failed", "--json"}).size("/failed") == 3);

    site.must({"write", "readings"}, reading(1, 0, R"("value":7)"));
    // As if another program had failed them, and left its own hint of their time.
    site.sql("UPDATE " + queue_table(site) + " SET targetdate = '2001-01-01' WHERE status = 2");
    site.must({"drain"});
    site.sql("ALTER TABLE readings ADD COLUMN extra numeric(30, 2)");
    const Outcome retried = site.must({"drain", "--retry-failed", "--json"});
    CHECK(retried.number("/retried") == 2);
    CHECK(retried.size("/superseded") == 1);
    CHECK(retried.at("/superseded/0/row/device") == "1");
    CHECK(site.must({"drain", "--status", "--json"}).number("/tables/0/pending") == 2);
    site.must({"drain"});
    CHECK(site.text("SELECT value, extra FROM readings ORDER BY device") == "7|NULL\n1|2.00\n1|3.00");

    const Outcome lost =
        run_program({{"sh", "-c", R"("$0" -c "$1" drain --discard-failed >/dev/full)", binary(), site.config_file()}});
    CHECK(lost.status == 1);
    CHECK(site.count(queue_table(site)) == 1);
    const Outcome discarded = site.must({"drain", "--discard-failed", "--table", "readings"});
    CHECK(has(discarded.out, "12345678901234567890.10"));
    CHECK(discarded.at("/superseded") == "true");
    CHECK(site.count(queue_table(site)) == 0);
  }
}

TEST_CASE("drain: rows past retention fail, undeclared tables are reported, and a conversion pauses it") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site(backend);
    declare_readings(site, "retention = \"30 days\"");
    const std::string records = site.mysql() ? "ebbkeep_tables" : "ebbkeep.tables";
    enqueue(site, {reading(1, 0, R"("value":1)"),
                   fmt::format(R"({{"device":2,"at":{},"value":2}})", std::time(nullptr) - 86400)});
    enqueue(site, {"{}"}, "stranger");

    site.sql("UPDATE " + records + " SET converting = true");
    CHECK(site.must({"drain"}).says("paused until the online conversion ends"));
    CHECK(site.count("readings") == 0);
    site.sql("UPDATE " + records + " SET converting = false");

    const Outcome drained = site.ebbkeep({"drain", "--json"});
    CHECK(stored(site) == "2|2|none");
    CHECK(has(errors(site), "older than the table's retention"));
    CHECK(drained.at("/undeclared/0/table") == "stranger");
    CHECK(drained.says("stranger: 1 row left in the queue"));
    CHECK(site.must({"drain", "--status", "--table", "stranger"}).says("not declared with deferred_writes"));
    CHECK(site.ebbkeep({"drain", "--table", "nobody"}).status == 64);
  }
}

TEST_CASE("drain: an error that is not the row's fault leaves it pending") {
  Site site(Backend::postgres);
  declare_readings(site);
  site.sql(
      "CREATE FUNCTION broken() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM FROM gone; RETURN NEW; END';"
      "CREATE TRIGGER broken BEFORE INSERT ON readings FOR EACH ROW EXECUTE FUNCTION broken()");
  enqueue(site, {reading(1, 0, R"("value":1)"), reading(2, 0, R"("value":2)")});
  const Outcome stopped = site.ebbkeep({"drain"});
  CHECK(stopped.status == 1);
  CHECK(stopped.says("\"gone\" does not exist"));
  CHECK(site.number("SELECT ebbkeep.pending()") == 2);

  // A deadlock on the first try, and then a deferred foreign key that only one row breaks.
  site.sql(
      "CREATE SEQUENCE tries; CREATE OR REPLACE FUNCTION broken() RETURNS trigger LANGUAGE plpgsql AS "
      "$$BEGIN IF nextval('tries') = 1 THEN RAISE deadlock_detected; END IF; RETURN NEW; END$$;"
      "CREATE TABLE devices (id integer PRIMARY KEY); INSERT INTO devices VALUES (1);"
      "ALTER TABLE readings ADD FOREIGN KEY (device) REFERENCES devices DEFERRABLE INITIALLY DEFERRED");
  CHECK(site.ebbkeep({"drain"}).says("wrote 1 row, 1 failed"));
  CHECK(has(errors(site), "foreign key"));
}

TEST_CASE("drain: MySQL refuses a table that cannot roll back") {
  Site site(Backend::mysql);
  declare_readings(site);
  site.sql("ALTER TABLE readings ENGINE = MyISAM");
  enqueue(site, {reading(1, 0, R"("value":1)")});
  CHECK(site.ebbkeep({"drain"}).says("ENGINE = InnoDB"));
  CHECK(site.count("readings") == 0);
}

TEST_CASE("drain: a Pramnos queue is taken over as it is") {
  for (const Backend backend : backends(writable)) {
    CAPTURE(to_string(backend));
    Site site(backend);
    declare_readings(site, "[queue]\ntable = \"pramnos.deferredwrites\"\ntime_zone = \"Europe/Athens\"");
    const std::string queue = site.mysql() ? "pramnos_deferredwrites" : "pramnos.deferredwrites";
    const Outcome absent = site.ebbkeep({"drain"});
    CHECK(absent.status == 1);
    CHECK(absent.says("the queue pramnos.deferredwrites does not exist"));

    enqueue(site, {reading(9, 0, R"("value":9)")});
    if (!site.mysql()) site.sql("CREATE SCHEMA pramnos");
    site.sql(fmt::format(
        "CREATE TABLE {0} (id serial PRIMARY KEY, tablename varchar(100), targetdate {1}, data json, "
        "status smallint DEFAULT 0, createdat timestamp DEFAULT now(), processedat {1} NULL, errormessage text)",
        queue, site.mysql() ? "datetime" : "timestamp"));
    const std::string insert =
        "INSERT INTO " + queue + " (tablename, targetdate, data) VALUES ('readings', '2024-07-01 03:00:00', $1)";
    site.sql(insert, {R"({"device":1,"at":"2024-07-01 03:00:00","value":1})"});
    if (!site.mysql()) site.sql(insert, {R"({"device":2,"at":"2024-07-01 03:00:00","value":1,"note":"\u0000"})"});

    // The same instant as the application's row, so it must land after it.
    CHECK(site.must({"write", "readings", "--json"}, R"({"device":1,"at":"2024-07-01T00:00:00Z","value":2})")
              .number("/queued") == 1);
    CHECK(site.ebbkeep({"drain", "--json"}).number("/tables/0/written") == 3);
    CHECK(stored(site) == "1|2|none\n9|9|none");
    CHECK(site.count(queue + " WHERE status = 2") == (site.mysql() ? 0 : 1));
    CHECK(site.count(queue + " WHERE status = 0") + site.count(queue_table(site)) == 0);
  }
}

TEST_CASE("drain: a queue that ebbkeep's role may not use is reported with the grants that open it") {
  Site site(Backend::postgres);
  site.admin(
      "CREATE SCHEMA app; CREATE TABLE app.queue (id serial PRIMARY KEY, tablename text, targetdate timestamp, "
      "data json, status smallint DEFAULT 0, createdat timestamp, processedat timestamp, errormessage text)");
  declare_readings(site, "[queue]\ntable = \"app.queue\"");
  const Outcome denied = site.ebbkeep({"drain", "--status"});
  REQUIRE(denied.status == 1);
  site.admin(denied.err.substr(denied.err.find("GRANT")));
  enqueue(site, {reading(1, 0, R"("value":1)")});
  CHECK(site.must({"drain"}).says("wrote 1 row"));
}

TEST_CASE("drain: late rows reach their aggregate before the command returns") {
  for (const Backend backend : backends(writable)) {
    CAPTURE(to_string(backend));
    Site site(backend);
    declare_readings(site);
    site.must({"write", "readings"}, reading(1, 0, R"("value":1)"));
    site.must({"drain"});
    site.folder().write("ebbkeep.d/daily.toml",
                        "[aggregates.daily]\nsource = \"readings\"\nbucket = \"1 day\"\n"
                        "columns = { total = \"sum(value)\" }\nstart_offset = \"5 days\"\n");
    site.must({"ensure"});
    site.must({"refresh"});
    enqueue(site, {reading(2, 0, R"("value":10)")});
    site.must({"drain"});
    CHECK(site.number("SELECT sum(total) FROM daily") == 11);
    if (backend == Backend::timescale) continue;
    site.must({"write", "readings"}, reading(3, 0, R"("value":100)"));
    site.must({"write", "readings"}, reading(3, 0, R"("value":200)"));
    CHECK(site.number("SELECT sum(total) FROM daily") == 211);
    if (site.mysql()) continue;
    site.sql("SELECT ebbkeep.write('readings', $1)", {reading(4, 0, R"("value":1000)")});
    site.must({"drain"});
    CHECK(site.number("SELECT sum(total) FROM daily") == 1211);
  }
}

TEST_CASE("drain: it pauses while a watched replica is missing") {
  Site site(Backend::postgres);
  declare_readings(site, "[limits]\nreplicas = [\"standby\"]");
  enqueue(site, {reading(1, 0, R"("value":1)")});
  const Daemon daemon(site);
  CHECK(daemon.reaches(R"(throttled{reason="replica_missing"})", 1));
  CHECK(site.count("readings") == 0);
}

TEST_CASE("drain: --status and --show-failed create nothing") {
  Site site(Backend::postgres);
  site.configure("");
  CHECK(site.must({"drain", "--status"}).says("no rows are queued"));
  CHECK(site.must({"drain", "--show-failed"}).out.empty());
  CHECK(site.count("pg_namespace WHERE nspname = 'ebbkeep'") == 0);
}

}  // namespace ebbkeep::test
