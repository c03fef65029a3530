// `reclaim` under writes and kills, against `purge --all` on a twin; and held at a stage while something changes.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include <array>
#include <atomic>
#include <mutex>
#include <random>
#include <thread>

#include "tests/cli/braked_site.h"

using namespace ebbkeep;
using namespace ebbkeep::test;

namespace {

const std::vector<std::string> reclaim_readings{"reclaim", "app.readings", "--json"};

std::string declare(const std::string& table, const std::string& retention = "30 days") {
  return fmt::format("[tables.{}]\ntime_column = \"at\"\nretention = \"{}\"\nkeep_where = \"held\"\n", table,
                     retention);
}

/// 500 rows, of which 150 are recent and 2 are held. Every 25th has a large value.
class ReclaimSite : public BrakedSite {
 public:
  ReclaimSite() : BrakedSite(Backend::postgres, reclaim_readings, declare("app.readings")) {
    sql(R"(
      ALTER TABLE app.readings ADD held boolean NOT NULL DEFAULT false, ADD aged boolean, ADD big bytea, ADD UNIQUE (id);
      CREATE FUNCTION noise(seed bigint) RETURNS bytea LANGUAGE sql
        AS 'SELECT string_agg(sha512((seed + i)::text::bytea), '''') FROM generate_series(1, 150) AS i';
      UPDATE app.readings SET held = id IN (1, 100), big = CASE WHEN id % 25 = 0 THEN noise(id) END,
                              at = now() - CASE WHEN id > 350 THEN interval '1 day' ELSE interval '60 days' END)");
  }
};

/// Makes each change to app.readings and, if it found the row, to `twin` in the same transaction. A connection has one
/// isolation level and ids of its own.
class ModelWriters {
 public:
  ModelWriters(Site& site, unsigned seed, bool pins) : pins_(pins) {
    for (unsigned lane = 0; lane < levels.size(); ++lane) {
      threads_.emplace_back([this, lane, seed, db = site.connect()](const std::stop_token& stop) {
        std::mt19937 random(seed * 10 + lane);
        while (!stop.stop_requested()) write(*db, lane, random);
      });
    }
  }

  [[nodiscard]] bool commits(int more) const {
    const int goal = committed_ + more;
    return eventually([&] { return committed_ >= goal; });
  }

  std::string stop() {
    threads_.clear();
    return join(errors_, "\n");
  }

 private:
  static constexpr std::array levels{"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"};
  static constexpr std::array changes{"UPDATE {0} SET value = value + 1 WHERE id = {2}",
                                      "UPDATE {0} SET held = true WHERE id = {2}",
                                      "UPDATE {0} SET held = false, aged = true WHERE id = {2}",
                                      "UPDATE {0} SET at = now() WHERE id = {2}",
                                      "UPDATE {0} SET at = '2020-01-01', aged = true WHERE id = {2}",
                                      "UPDATE {0} SET big = noise({3}) WHERE id = {2}",
                                      "DELETE FROM {0} WHERE id = {2} AND id % 2 = 0",
                                      "INSERT INTO {0} (id, at, device, value) VALUES ({2} + 999, now(), 1, {3}) ON "
                                      "CONFLICT (id) DO UPDATE SET value = {3}",
                                      "INSERT INTO {1} SELECT id FROM {0} WHERE id = {2} AND id % 2 = 1 FOR KEY SHARE"};

  void write(Connection& db, unsigned lane, std::mt19937& random) {
    const std::string change = changes.at(random() % (changes.size() - (pins_ ? 0 : 1)));
    const auto id = 102 + lane + 3 * (random() % 132);
    const auto number = random() % 1000;
    const auto apply = [&](const char* table, const char* pins) {
      return db.run(fmt::format(fmt::runtime(change), table, pins, id, number)).affected;
    };
    try {
      db.run(fmt::format("BEGIN ISOLATION LEVEL {}; SELECT 1", levels.at(lane)));
      std::this_thread::sleep_for(std::chrono::milliseconds{random() % 8});
      if (apply("app.readings", "app.pins") > 0) {
        apply("twin", "twin_pins");
      } else if (change.starts_with("UPDATE") &&
                 !db.rows("SELECT FROM twin WHERE id = $1 AND (held OR at > now() - interval '30 days')",
                          {static_cast<std::int64_t>(id)})
                      .empty()) {
        note(fmt::format("row {} is missing at {}", id, levels.at(lane)));
      }
      db.run("COMMIT");
      ++committed_;
    } catch (const DatabaseError& error) {
      // Under a snapshot, PostgreSQL refuses to change a row that a purge has deleted since.
      if (!pins_ || lane == 0 || error.fault() != Fault::conflict) note(error.what());
      db.run("ROLLBACK");
    }
  }

  void note(const std::string& error) {
    const std::lock_guard guard(mutex_);
    errors_.push_back(error);
  }

  bool pins_;
  std::atomic<int> committed_ = 0;
  std::mutex mutex_;
  std::vector<std::string> errors_;
  std::vector<std::jthread> threads_;
};

}  // namespace

TEST_CASE("reclaim: under writes and kills it leaves what purge leaves on a twin") {
  for (const unsigned seed : {1U, 2U, 3U}) {
    CAPTURE(seed);
    const bool pins = seed == 2;
    ReclaimSite site;
    site.sql(
        "CREATE TABLE twin AS TABLE app.readings; ALTER TABLE twin ADD PRIMARY KEY (id), ALTER held SET DEFAULT false");
    if (pins)
      site.sql(
          "CREATE TABLE app.pins (id bigint REFERENCES app.readings (id)); CREATE TABLE twin_pins (id bigint "
          "REFERENCES twin)");
    // Under a rate limit the pieces are so small that some hold only expired rows.
    if (seed == 3) site.configure(declare("app.readings") + "[limits]\nmax_rows_per_second = 100\n");
    const std::string schema = schema_of(site);

    ModelWriters writers(site, seed, pins);
    if (seed < 3) {
      for (const std::string& stage : {capturing, copying, indexing, verifying, swapping, validating}) {
        CAPTURE(stage);
        REQUIRE(writers.commits(10));
        site.kill_at(stage);
      }
    }
    Process last = site.start_until(indexing);
    REQUIRE(writers.commits(150));
    site.release();
    const Outcome done = last.wait();
    REQUIRE_MESSAGE(done.status == 0, done.out);
    CHECK((done.at("/purges_first") != "null") == pins);
    REQUIRE(writers.commits(30));
    CHECK(writers.stop() == "");
    CHECK(schema_changes(site, schema) == "");
    CHECK(traces(site) == 0);

    const Outcome history = site.must({"history", "--json"});
    std::int64_t removed = 0;
    for (std::size_t run = 0; run < history.size("/runs"); ++run) {
      const std::string rows = fmt::format("/runs/{}/deleted_rows", run);
      if (history.at(rows) != "<missing>" && history.at(rows) != "null") removed += history.number(rows);
    }
    CHECK(removed == site.count("twin") - site.count("app.readings"));
    CHECK(removed > 100);

    // Only a row that the application aged can have expired since the swap.
    site.configure(declare("app.readings") + declare("twin"));
    site.must({"purge", "--all", "--table", "twin"});
    CHECK(site.count("(TABLE twin EXCEPT TABLE app.readings) lost") == 0);
    CHECK(site.count("(TABLE app.readings EXCEPT TABLE twin) extra WHERE aged IS NULL") == 0);
    site.must({"purge", "--all"});
    CHECK(checksum(site, "app.readings") == checksum(site, "twin"));
  }
}

TEST_CASE("reclaim: what comes to keep a row during the copy is obeyed") {
  ReclaimSite site;
  Process reclaim = site.start_until(indexing);
  std::int64_t staying = 152;
  SUBCASE("a longer retention") {
    site.configure(declare("app.readings", "90 days"));
    site.must({"ensure"});
    staying = 500;
  }
  SUBCASE("a hold") {
    site.sql("UPDATE app.readings SET held = true WHERE id = 25");
    ++staying;
  }
  SUBCASE("a new foreign key") {
    site.sql("CREATE TABLE pins (id bigint REFERENCES app.readings (id)); INSERT INTO pins VALUES (7)");
    ++staying;
  }
  site.release();
  const Outcome done = reclaim.wait();
  CHECK_MESSAGE(done.status == 0, done.out);
  CHECK(site.count("app.readings") == staying);
  CHECK(done.number("/deleted_rows") == 500 - staying);
  CHECK(traces(site) == 0);
}

TEST_CASE("reclaim: when it cannot finish, its copy goes and the table is as it was") {
  ReclaimSite site;
  const std::string rows = checksum(site, "app.readings");
  const std::string schema = schema_of(site);
  SUBCASE("the disk fills up") {
    for (const std::string& stage : {copying, indexing})
      CHECK(site.fail_at(stage, "disk_full").says("the disk is full"));
  }
  SUBCASE("it is interrupted") {
    Process reclaim = site.start_until(indexing);
    CHECK(site.ebbkeep(reclaim_readings).says("another command is reclaiming it"));
    CHECK(reclaim.end(SIGINT).status != 0);
  }
  SUBCASE("it is killed, and ensure runs") {
    site.kill_at(indexing);
    CHECK(eventually([&] { return site.ebbkeep({"ensure"}).status == 0 && traces(site) == 0; }));
  }
  SUBCASE("deleting is paused") {
    Process reclaim = site.start_until(indexing);
    site.must({"pause"});
    site.release();
    const Outcome outcome = reclaim.wait();
    CHECK(outcome.status == 1);
    CHECK(outcome.says("paused"));
  }
  SUBCASE("the copy is damaged") {
    Process reclaim = site.start_until(copying);
    site.sql("INSERT INTO " + site.copy() + " (id, at, device) VALUES (9999, now(), 1)");
    site.release();
    CHECK(reclaim.wait().says("did not match"));
  }
  CHECK(traces(site) == 0);
  CHECK(checksum(site, "app.readings") == rows);
  CHECK(schema_changes(site, schema) == "");
}

TEST_CASE("reclaim: the aggregates count the rows before they are left behind") {
  ReclaimSite site;
  site.configure(declare("app.readings") +
                 "[aggregates.daily]\nsource = \"app.readings\"\nbucket = \"1 day\"\n"
                 "columns = { readings = \"count(*)\" }\n");
  site.must({"ensure"});
  Process reclaim = site.start_until(indexing);
  site.sql("INSERT INTO app.readings (at, device) VALUES (now() - interval '60 days', 1)");
  site.release();
  CHECK(reclaim.wait().number("/deleted_rows") == 349);
  CHECK(site.number("SELECT sum(readings) FROM daily WHERE bucket < now() - interval '30 days'") == 351);
}

TEST_CASE("reclaim: a generated value that would be computed differently is never replaced") {
  ReclaimSite site;
  site.sql(R"(
    CREATE FUNCTION day_of(timestamptz) RETURNS date IMMUTABLE LANGUAGE sql AS 'SELECT $1::date';
    ALTER TABLE app.readings ADD day date GENERATED ALWAYS AS (day_of(at)) STORED)");
  // The replay after the verification meets the row first, and then the next command's copy does.
  Process reclaim = site.start_until(verifying);
  site.connect()->run(
      "SET TimeZone = 'Asia/Tokyo'; INSERT INTO app.readings (at, device) VALUES ('2100-01-02 02:00', 1)");
  site.release();
  CHECK(reclaim.wait().says("generated column"));
  CHECK(site.ebbkeep(reclaim_readings).says("generated column"));
  CHECK(site.text("SELECT max(day) FROM app.readings") == "2100-01-02");
  CHECK(traces(site) == 0);
}

TEST_CASE("reclaim: a hold is obeyed whatever the settings of the session that places it") {
  ReclaimSite site;
  site.configure(
      "[tables.app.readings]\ntime_column = 'at'\nretention = '30 days'\n"
      R"(keep_where = """held OR note ~ '^case-\\d+$' OR big::text = '\\x41' OR quote_ident(note) = 'plain'""")");
  Process reclaim = site.start_until(verifying);
  SUBCASE("the trigger judges as ebbkeep does") {}
  SUBCASE("the trigger misjudges") {
    site.sql(fmt::format("ALTER FUNCTION {}.capture() RESET bytea_output",
                         site.text("SELECT workspace FROM ebbkeep.conversions")));
  }
  const bool misjudges = site.count("pg_proc WHERE proname = 'capture' AND proconfig::text !~ 'bytea_output'") > 0;
  const auto writer = site.connect();
  writer->run("SET standard_conforming_strings = off; SET bytea_output = escape; SET quote_all_identifiers = on");
  writer->run(
      "UPDATE app.readings SET note = 'case-17' WHERE id = 2; UPDATE app.readings SET big = 'A' WHERE id = 3; "
      "UPDATE app.readings SET note = 'plain' WHERE id = 4");
  site.release();
  const Outcome done = reclaim.wait();
  CHECK_MESSAGE(done.status == 0, done.out);
  CHECK((done.at("/purges_first") != "null") == misjudges);
  CHECK(site.count("app.readings WHERE id IN (2, 3, 4)") == 3);
  CHECK(site.count("app.readings") == 155);
}

TEST_CASE("reclaim: a hold in a virtual column is obeyed") {
  ReclaimSite site;
  const bool has_virtual = site.number("SHOW server_version_num") >= 180000;
  site.sql(fmt::format("ALTER TABLE app.readings ADD flagged boolean GENERATED ALWAYS AS (held) {}",
                       has_virtual ? "VIRTUAL" : "STORED"));
  site.configure("[tables.app.readings]\ntime_column = 'at'\nretention = '30 days'\nkeep_where = 'flagged'");
  Process reclaim = site.start_until(verifying);
  site.sql("INSERT INTO app.readings (at, device, held) VALUES ('2020-01-01', 1, true)");
  site.release();
  CHECK((reclaim.wait().at("/purges_first") != "null") == has_virtual);
  CHECK(site.count("app.readings WHERE flagged") == 3);
}

TEST_CASE("reclaim: rows that change in a piece that was skipped as expired are followed") {
  Site site(Backend::postgres);
  site.sql(R"(
    CREATE FUNCTION passes(id integer) RETURNS boolean LANGUAGE sql
      AS 'SELECT true FROM pg_advisory_xact_lock_shared(CASE id WHEN 1000 THEN 1 ELSE 2 END)';
    CREATE TABLE t (id integer PRIMARY KEY CHECK (passes(id)), at timestamptz, held boolean) WITH (fillfactor = 30);
    INSERT INTO t SELECT i, now() - interval '60 days', i = 1000 FROM generate_series(1, 1000) AS i; ANALYZE t)");
  // The rate makes each page a piece. The last one holds the copy up.
  site.configure(declare("t") + "[daemon]\nworkers = 1\n[limits]\nmax_rows_per_second = 60\n");
  site.sql("SELECT pg_advisory_lock(1)");
  Process reclaim = site.start({"reclaim", "t", "--json"});
  REQUIRE(eventually([&] { return site.count("pg_locks WHERE locktype = 'advisory' AND NOT granted") > 0; }));
  REQUIRE(site.count(site.text("SELECT workspace FROM ebbkeep.conversions") + ".ebbkeep_skipped") > 10);
  site.sql(
      "UPDATE t SET held = true WHERE id IN (5, 300); UPDATE t SET at = now() WHERE id = 600; "
      "UPDATE t SET held = false WHERE id = 300; DELETE FROM t WHERE id BETWEEN 700 AND 709; "
      "SELECT pg_advisory_unlock(1)");
  const Outcome done = reclaim.wait();
  CHECK_MESSAGE(done.at("/purges_first") == "null", done.out);
  CHECK(done.number("/deleted_rows") == 987);
  CHECK(site.text("SELECT array_agg(id ORDER BY id) FROM t") == "{5,600,1000}");
}
