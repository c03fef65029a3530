#include <csignal>
#include <random>

#include "tests/cli/ensure_scene.h"
#include "tests/support/aging.h"

namespace ebbkeep::test {
namespace {

/// The sums over a history's entries.
struct Totals {
  explicit Totals(const Outcome& history) {
    for (std::size_t run = 0; run < history.size("/runs"); ++run) {
      const std::string entry = fmt::format("/runs/{}", run);
      ++outcomes[history.at(entry + "/outcome")];
      if (history.at(entry + "/cutoff") == "<missing>") continue;
      deleted[history.at(entry + "/table")] += history.number(entry + "/deleted_rows");
      dropped += static_cast<std::int64_t>(history.size(entry + "/dropped"));
      for (std::size_t i = 0; i < history.size(entry + "/other_tables"); ++i) {
        const std::string other = fmt::format("{}/other_tables/{}", entry, i);
        elsewhere += history.number(other + "/deleted_rows");
      }
    }
  }

  std::map<std::string, int> outcomes;
  std::map<std::string, std::int64_t> deleted;
  std::int64_t dropped = 0;
  std::int64_t elsewhere = 0;
};

Totals totals(const Site& site) {
  return Totals(site.must({"history", "--json"}));
}

/// Kills a purge a few times, each time after a random number of rows of `t` has gone, and then lets one finish.
void purge_with_kills(Site& site, std::int64_t most_between_kills, const std::function<void(const Totals&)>& check) {
  std::mt19937 random(19);
  for (int kill = 0; kill < 3; ++kill) {
    const std::int64_t goal =
        site.count("t") - std::uniform_int_distribution<std::int64_t>(1, most_between_kills)(random);
    Process purge = site.start({"purge", "--all"});
    REQUIRE(eventually([&] { return site.count("t") <= goal; }));
    purge.end(SIGKILL);
    REQUIRE(eventually([&] { return totals(site).outcomes["running"] == 0; }));
    check(totals(site));
  }
  CHECK(totals(site).outcomes["interrupted"] > 0);
  site.folder().write("ebbkeep.d/faster.toml", "[limits]\nmax_rows_per_second = 1000000\n");
  site.must({"purge", "--all"});
  check(totals(site));
}

TEST_CASE("history: after kills, its counts equal the rows that are gone, dependents included") {
  for (const Backend backend : engines()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_aged(site, "t", 3000, 10);
    site.sql(
        "CREATE TABLE child (id bigint PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE);"
        "INSERT INTO child SELECT id FROM t WHERE id % 2 = 0;"
        "CREATE TABLE dependent (id bigint PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id));"
        "INSERT INTO dependent SELECT id FROM t WHERE id % 5 = 0");
    site.configure(keeps_30_days("t", "batch = 20\ndelete_with = [\"dependent\"]") +
                   "[limits]\nmax_rows_per_second = 500\n");
    site.must({"ensure"});
    purge_with_kills(site, 100, [&](Totals sums) {
      CHECK(sums.deleted["t"] == 3010 - site.count("t"));
      CHECK(sums.elsewhere == 1505 - site.count("child") + 602 - site.count("dependent"));
    });
    CHECK(site.count("t") == 10);
  }
}

TEST_CASE("history: after kills, its counts equal the partitions that are gone and their rows") {
  Site site{Backend::postgres};
  site.sql(R"(CREATE TABLE t (at timestamptz NOT NULL) PARTITION BY RANGE (at);
    DO $$ BEGIN FOR day IN 1..200 LOOP
      EXECUTE format('CREATE TABLE t_%s PARTITION OF t FOR VALUES FROM (%L) TO (%L)', day, date '2020-01-01' + day, date '2020-01-02' + day);
    END LOOP; END $$;
    INSERT INTO t SELECT date '2020-01-02' + n % 200 FROM generate_series(1, 600) n)");
  site.configure(keeps_30_days("t", "drop_partitions = true"));
  site.must({"ensure"});
  // Each drop takes long enough for a kill to come before the last.
  site.admin(
      R"(CREATE FUNCTION slow() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.01); END $$;
                CREATE EVENT TRIGGER slow ON sql_drop EXECUTE FUNCTION slow())");
  purge_with_kills(site, 9, [&](Totals sums) {
    CHECK(sums.deleted["t"] == 600 - site.count("t"));
    CHECK(sums.dropped == 200 - site.count("pg_inherits WHERE inhparent = 't'::regclass"));
  });
}

TEST_CASE("history: after kills, its counts equal MySQL's partitions that are gone, although DDL commits by itself") {
  Site site{Backend::mysql};
  std::string partitions;
  for (int end = 1; end <= 80; ++end)
    partitions += fmt::format("PARTITION p{0} VALUES LESS THAN (1600000000 + {0}), ", end);
  site.sql("CREATE TABLE t (at timestamp NOT NULL) PARTITION BY RANGE (UNIX_TIMESTAMP(at)) (" + partitions +
           "PARTITION rest VALUES LESS THAN MAXVALUE);"
           "INSERT INTO t SELECT FROM_UNIXTIME(1600000000 + n % 80) FROM " +
           series(site, 240));
  site.configure(keeps_30_days("t", "drop_partitions = true"));
  site.must({"ensure"});
  purge_with_kills(site, 6, [&](Totals sums) {
    CHECK(sums.deleted["t"] == 240 - site.count("t"));
    CHECK(sums.dropped ==
          81 - site.count("information_schema.PARTITIONS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 't'"));
  });
}

TEST_CASE("history: after kills, its counts equal the chunks that are gone and their rows") {
  if (!available(Backend::apache)) return;
  Site site{Backend::apache};
  site.sql("CREATE TABLE t (at timestamptz NOT NULL)");
  site.configure(keeps_30_days("t", "chunk_interval = '1 day'"));
  site.must({"ensure"});
  site.sql("INSERT INTO t SELECT date '2020-01-02' + n % 150 FROM generate_series(1, 450) n");
  // A drop that takes this long leaves time for a kill before the last.
  site.sql(
      R"(CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.01); RETURN NULL; END';
              CREATE TRIGGER slow AFTER INSERT ON ebbkeep.history EXECUTE FUNCTION slow())");
  purge_with_kills(site, 9, [&](Totals sums) {
    CHECK(sums.deleted["t"] == 450 - site.count("t"));
    CHECK(sums.dropped == 150 - site.count("timescaledb_information.chunks"));
  });
}

TEST_CASE("history: it counts the rows that a reclaim left behind, and none for one that was killed") {
  for (const Backend backend : engines()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_aged(site, "t", 2000, 2000);
    site.configure(keeps_30_days("t", "batch = 50") + "[limits]\nmax_rows_per_second = 1000\n");
    site.must({"ensure"});
    Process reclaim = site.start({"reclaim", "t"});
    REQUIRE(eventually([&] { return site.mysql() ? site.count("t") < 4000 : site.count("ebbkeep.conversions") == 1; }));
    reclaim.end(SIGKILL);
    REQUIRE(eventually([&] { return totals(site).outcomes["running"] == 0; }));
    CHECK(totals(site).deleted["t"] == 4000 - site.count("t"));
    site.configure(keeps_30_days("t"));
    site.must({"reclaim", "t"});
    CHECK(site.count("t") == 2000);
    CHECK(totals(site).deleted["t"] == 2000);
  }
}

TEST_CASE("history: it lists steps and runs with who ran them, stays bounded, and an idle daemon adds nothing") {
  for (const Backend backend : engines()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    const std::string table = site.mysql() ? "ebbkeep_history" : "ebbkeep.history";
    create_aged(site, "t", 30, 1);
    create_aged(site, "other", 0, 1);
    site.configure(keeps_30_days("t", "batch = 5\ndeferred_writes = true") + keeps_30_days("other"));
    CHECK(site.must({"history", "--json"}).size("/runs") == 0);
    site.must({"ensure"});
    must_run({.command = {binary(), "-c", site.config_file(), "purge"}, .environment = {"SUDO_USER=alice"}});

    const Outcome history = site.must({"history", "--table", "t", "--json"});
    const std::string last = fmt::format("/runs/{}/", history.size("/runs") - 1);
    CHECK(history.at("/runs/0/task") == "ensure");
    CHECK(history.at(last + "task") == "retention");
    CHECK(history.at(last + "outcome") == "success");
    CHECK(history.number(last + "deleted_rows") == 30);
    CHECK(history.at(last + "user").starts_with("alice@"));
    CHECK(history.size("/runs") == static_cast<std::size_t>(site.count(table + " WHERE name = 't'")));
    CHECK(site.must({"history", "--json", "--since", history.at(last + "finished_at")}).size("/runs") == 1);
    CHECK(site.must({"history", "--since", "1 hour"}).says("deleted 30 rows"));
    CHECK(site.ebbkeep({"history", "--since", "lately"}).status == 64);

    site.sql("UPDATE " + table +
             " SET run = concat('0000', substr(run, 5)), finished_at = finished_at - INTERVAL '401' DAY WHERE name = "
             "'other'");
    const std::int64_t recent = site.count(table + " WHERE name = 't'");
    const Daemon daemon(site);
    CHECK(
        eventually([&] { return daemon.metric(R"(task_runs_total{result="success",table="t",task="drain"})") >= 5; }));
    CHECK(eventually([&] { return site.count(table + " WHERE name = 'other'") == 0; }));
    CHECK(site.count(table) == recent);
  }
}

TEST_CASE("history: chunks that a native job dropped are listed once, and those that a purge dropped are not its") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  create_days(site, "t", 3);
  site.sql("INSERT INTO t VALUES (50, now() - interval '50 days', 1), (60, now() - interval '60 days', 1)");
  site.configure(declare("t", "chunk_interval = \"1 day\"\nretention = \"30 days\""));
  site.must({"ensure"});
  REQUIRE(eventually([&] { return site.count("t") == 3; }));
  CHECK(site.must({"history"}).says("2 chunks dropped by TimescaleDB's job"));

  site.sql("INSERT INTO t VALUES (50, now() - interval '50 days', 1)");
  site.must({"history"});
  site.must({"purge"});
  CHECK(totals(site).dropped == 1);
  CHECK(site.count("ebbkeep.history WHERE task = 'retention job'") == 1);
}

}  // namespace
}  // namespace ebbkeep::test
