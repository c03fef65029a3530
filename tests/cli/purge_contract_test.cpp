// What a purge does on every backend, and in clusters.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/aging.h"
#include "tests/support/clusters.h"

using namespace ebbkeep;
using namespace ebbkeep::test;

namespace {

using Kind = Platform::Kind;
using Check = std::function<void(Site&, const Platform&)>;

void on_each(const std::vector<Platform>& chosen, const Check& check) {
  for (const Platform& platform : chosen) {
    INFO(platform.name());
    check(*platform.site(), platform);
  }
}

/// For what neither TimescaleDB nor partitions make a difference to.
std::vector<Platform> plain_platforms() {
  return platforms(engines(), {Kind::distributed, Kind::reference, Kind::galera});
}

/// Creates `t`, whose columns must include `id` and `at`, in the platform's way.
void create_table(Site& site, const Platform& platform, const std::string& columns) {
  const bool partitioned = platform.kind == Kind::partitioned;
  site.sql(fmt::format("CREATE TABLE t ({}){}", columns, partitioned ? " PARTITION BY RANGE (at)" : ""));
  if (partitioned) {
    site.sql(
        fmt::format("CREATE TABLE t_old PARTITION OF t FOR VALUES FROM ({0}) TO ({1});"
                    "CREATE TABLE t_edge PARTITION OF t FOR VALUES FROM ({1}) TO ({2});"
                    "CREATE TABLE t_rest PARTITION OF t DEFAULT; CREATE INDEX ON t (at)",
                    days_ago(site, 48), days_ago(site, 44), ago(site, std::to_string(day / 2))));
  }
  platform.spread(site, "t");
}

/// Runs `check` on each platform with `t (id, at, hold)`: 600 expired rows and 400 fresh. It is a hypertable where it
/// can be.
void on_every_platform(const Check& check) {
  on_each(platforms(backends()), [&](Site& site, const Platform& platform) {
    create_table(
        site, platform,
        fmt::format("id bigint NOT NULL, at {} NOT NULL, hold boolean, PRIMARY KEY (id, at)", instant_type(site)));
    if (platform.backend == Backend::timescale || platform.backend == Backend::apache) {
      site.sql("SELECT create_hypertable('t', 'at', chunk_time_interval => interval '4 days')");
    }
    fill_aged(site, "t", 600, 400);
    check(site, platform);
  });
}

}  // namespace

TEST_CASE("purge contract: a dry run counts and changes nothing, a run deletes, and the next finds nothing") {
  on_every_platform([](Site& site, const Platform&) {
    site.configure(keeps_30_days("t") + keeps_30_days("not_there"));
    const Outcome dry = site.must({"purge", "--dry-run", "--json"});
    CHECK(dry.at("/tables/0/note") == "absent");
    CHECK(dry.number("/tables/1/expired_rows") == 600);
    CHECK(site.must({"purge", "--dry-run"}).says("would delete 600 rows from before 20"));
    CHECK(site.count("t") == 1000);
    CHECK(site.count(fmt::format("information_schema.tables WHERE table_schema = '{}' AND table_name <> 't'",
                                 site.mysql() ? site.database() : "ebbkeep")) == 0);

    const Outcome first = site.must({"purge", "--json", "--table", "t"});
    CHECK(first.size("/tables") == 1);
    // A new native job starts at once, and may get there first.
    if (site.backend() != Backend::timescale) CHECK(first.number("/tables/0/deleted_rows") == 600);
    CHECK(first.at("/tables/0/more") == "false");
    CHECK(site.text("SELECT count(*), min(id) FROM t") == "400|601");
    CHECK(site.must({"purge"}).says("nothing to delete"));
    CHECK(site.must({"status"}).says("nothing to delete"));
    CHECK(site.ebbkeep({"purge", "--table", "undeclared"}).status == 64);
  });
}

TEST_CASE("purge contract: keep_where keeps its rows, and a run removes at most batch times max_batches") {
  on_every_platform([](Site& site, const Platform& platform) {
    site.sql("UPDATE t SET hold = (id % 10 = 0) WHERE id % 2 = 0");
    // On Citus a batch counts for each shard.
    site.configure(keeps_30_days(
        "t",
        fmt::format("keep_where = 't.hold -- by court order'\nbatch = {}\nmax_batches = 3", 50 / platform.shards())));
    const Outcome one = site.must({"purge", "--json"});
    CHECK(one.at("/tables/0/mechanism") == "engine");
    CHECK(one.at("/tables/0/more") == "true");
    CHECK(one.number("/tables/0/deleted_rows") > 0);
    CHECK(one.number("/tables/0/deleted_rows") <= 150);
    CHECK(site.count("t") == 1000 - one.number("/tables/0/deleted_rows"));
    CHECK(site.must({"purge"}).says("ebbkeep purge --all"));
    site.must({"purge", "--all"});
    CHECK(site.count("t") == 460);
    CHECK(site.count("t WHERE hold AND id <= 600") == 60);
  });
}

TEST_CASE("purge contract: archive_to moves each row once, and a row that the archive refuses stays") {
  on_every_platform([](Site& site, const Platform& platform) {
    site.sql(fmt::format("CREATE TABLE cold (hold boolean, note int DEFAULT 7, at {} NULL, id bigint PRIMARY KEY)",
                         instant_type(site)));
    platform.spread(site, "cold");
    site.sql("CREATE TABLE twin AS SELECT * FROM t; INSERT INTO cold (id) VALUES (300)");
    site.configure(keeps_30_days("t", "archive_to = 'cold'\nbatch = 128"));
    const Outcome refused = site.ebbkeep({"purge", "--all"});
    CHECK(refused.status == 1);
    CHECK(refused.says("moved 599 rows to cold"));
    CHECK(refused.says("could not be removed"));
    CHECK(site.text("SELECT id FROM t WHERE id <= 600") == "300");
    site.sql("DELETE FROM cold WHERE id = 300");
    site.must({"purge"});
    CHECK(site.count("t") == 400);
    CHECK(site.count("cold") == 600);
    CHECK(site.count("cold JOIN twin USING (id, at) WHERE note = 7") == 600);
  });
}

TEST_CASE("purge contract: a shortened retention waits for ensure --fix, and 0 days is an error") {
  on_every_platform([](Site& site, const Platform&) {
    const auto keep = [&](const std::string& retention) {
      site.configure("[tables.t]\ntime_column = 'at'\nretention = '" + retention + "'");
    };
    keep("90 days");
    site.must({"purge"});
    keep("0 days");
    CHECK(site.ebbkeep({"purge"}).status == 78);
    keep("9 days");
    CHECK(site.must({"purge", "--dry-run", "--json"}).number("/tables/0/expired_rows") == 0);
    CHECK(site.must({"purge", "--all"}).says("ebbkeep ensure --fix"));
    CHECK(site.count("t") == 1000);
    site.must({"ensure", "--fix"});
    site.must({"purge"});
    CHECK(site.count("t") == 400);
  });
}

TEST_CASE("purge contract: a table that is blocked loses nothing, gets a remedy, and stops no other") {
  on_every_platform([](Site& site, const Platform&) {
    for (const char* table : {"a", "b", "c"}) create_aged(site, table, 5, 5, ", label varchar(9)");
    site.configure(
        keeps_30_days("t") + keeps_30_days("c", "keep_where = 'no_such_column'") +
        "[tables.a]\ntime_column = 'ta'\nretention = '1 day'\n[tables.b]\ntime_column = 'label'\nretention = '1 day'");
    const Outcome outcome = site.ebbkeep({"purge", "--json"});
    CHECK(outcome.status == 1);
    CHECK(outcome.at("/tables/0/blocked/remedy") == "set time_column to at");
    CHECK(outcome.at("/tables/1/blocked/fact").find("holds no time") != std::string::npos);
    CHECK(outcome.at("/tables/2/blocked/fact").find("no_such_column") != std::string::npos);
    CHECK(site.ebbkeep({"purge", "--dry-run"}).status == 1);
    CHECK(site.count("a") + site.count("b") + site.count("c") == 30);
    CHECK(site.count("t") == 400);
  });
}

TEST_CASE("purge contract: the daemon works a backlog off, and its metrics follow") {
  on_every_platform([](Site& site, const Platform&) {
    site.configure(keeps_30_days(
        "t", site.backend() == Backend::timescale ? "keep_where = 'hold'" : "batch = 100\nmax_batches = 2"));
    const Daemon daemon(site);
    CHECK(daemon.reaches("retention_backlog_rows{table=\"t\"}", 600));
    CHECK(daemon.metric("retention_overdue_seconds{table=\"t\"}") > 15 * day);
    CHECK(site.count("t") == 1000);
    site.must({"ensure"});
    CHECK(daemon.reaches("retention_deleted_rows_total{table=\"t\"}", 600));
    CHECK(daemon.reaches("retention_backlog_rows{table=\"t\"}", 0));
    CHECK(daemon.reaches("retention_overdue_seconds{table=\"t\"}", 0));
    CHECK(site.count("t") == 400);
  });
}

TEST_CASE("purge names the GRANT that it lacks") {
  on_each(plain_platforms(), [](Site& site, const Platform& platform) {
    create_aged(site, "t", 5, 5);
    platform.spread(site, "t");
    site.configure(keeps_30_days("t"));
    site.must({"ensure"});
    site.admin(site.mysql() ? fmt::format("REVOKE DELETE ON {0}.* FROM {0}", site.user())
                            : "REVOKE DELETE ON t FROM " + site.user());
    const Outcome outcome = site.ebbkeep({"purge"});
    CHECK(outcome.status == 1);
    CHECK(outcome.says("GRANT DELETE ON"));
    CHECK(site.count("t") == 10);
  });
}

TEST_CASE("purge: zoneless times an hour each side of the cutoff, with the host in Tokyo and the server in New York") {
  for (const Backend backend : engines()) {
    INFO(to_string(backend));
    DatabaseServer server(
        backend, {.settings = {backend == Backend::mysql ? "default-time-zone=-05:00" : "timezone=America/New_York"}});
    Site site(server, backend);
    // Each table's rows are in the wall time of the zone in its name.
    for (const auto& [table, hours] : {std::pair{"kolkata", 5.5}, {"plain_utc", 0.0}, {"plain_york", -5.0}}) {
      const auto wall = [&, offset = hours](double shift) {
        const std::string time = ago(site, std::to_string(30.0 * day - (offset + shift) * 3600));
        return site.mysql() ? time : time + " AT TIME ZONE 'UTC'";
      };
      site.sql(fmt::format("CREATE TABLE {0} (id int, at {1}); INSERT INTO {0} VALUES (1, {2}), (2, {3}), (3, {4})",
                           table, site.mysql() ? "DATETIME" : "timestamp", wall(-12.1), wall(-1), wall(1.1)));
    }
    site.configure(keeps_30_days("kolkata", "time_zone = 'Asia/Kolkata'") + keeps_30_days("plain_utc") +
                   keeps_30_days("plain_york"));
    CHECK(run_program({{binary(), "-c", site.config_file(), "purge"}, "", {"TZ=Asia/Tokyo"}}).status == 0);
    CHECK(site.text("SELECT id FROM kolkata") == "3");
    CHECK(site.text("SELECT id FROM plain_utc ORDER BY id") == "2\n3");
    // Without a declared zone, a row goes once it has expired twelve hours behind UTC, whatever the server's zone.
    CHECK(site.text("SELECT id FROM plain_york ORDER BY id") == "2\n3");
  }
}

TEST_CASE("purge: epoch seconds declared as ms block the table, even with one stray row in ms") {
  on_each(plain_platforms(), [](Site& site, const Platform& platform) {
    const std::int64_t now = std::time(nullptr);
    site.sql(
        fmt::format("CREATE TABLE t (at bigint); INSERT INTO t VALUES ({}000); INSERT INTO t SELECT {} - n FROM {}",
                    now, now, series(site, 99)));
    platform.spread(site, "t", "at");
    site.configure(keeps_30_days("t", "time_unit = 'ms'"));
    const Outcome outcome = site.ebbkeep({"purge", "--all"});
    CHECK(outcome.status == 1);
    CHECK(outcome.says("time_unit = \"s\""));
    CHECK(site.count("t") == 100);
  });
}

TEST_CASE("purge: a date expires once its whole day has, and rows with no time are kept and counted") {
  for (const Platform& platform : plain_platforms()) {
    for (const std::string layout : {"", "CREATE INDEX {0}_at ON {0} (at);", "ALTER TABLE {0} ADD PRIMARY KEY (id);"}) {
      INFO(platform.name(), " ", layout);
      const std::shared_ptr<Site> held = platform.site();
      Site& site = *held;
      site.sql(fmt::format(
          fmt::runtime("CREATE TABLE {0} (id int, at date); " + layout +
                       "INSERT INTO {0} VALUES (1, CAST({1} AS date)), (2, CAST({2} AS date)), (3, NULL), (4, {3})"),
          "d", days_ago(site, 32), ago(site, std::to_string(30 * day - 300)), site.mysql() ? "'0000-00-00'" : "NULL"));
      site.sql(fmt::format(fmt::runtime("CREATE TABLE {0} (id int, at decimal(14, 3)); " + layout +
                                        "INSERT INTO {0} VALUES (1, 1e9), (2, {1}.5), (3, 0), (4, NULL)"),
                           "e", std::time(nullptr)));
      for (const char* table : {"d", "e"}) platform.spread(site, table);
      site.configure(keeps_30_days("d") + keeps_30_days("e", "time_unit = 's'"));
      for (const Outcome& outcome : {site.must({"purge", "--dry-run", "--json"}), site.must({"purge", "--json"})}) {
        CHECK(outcome.number("/tables/0/undated_rows") == 2);
        CHECK(outcome.number("/tables/1/undated_rows") == 2);
      }
      CHECK(site.text("SELECT id FROM d ORDER BY id") == "2\n3\n4");
      CHECK(site.text("SELECT id FROM e ORDER BY id") == "2\n3\n4");
    }
  }
}

TEST_CASE("purge takes awkward names as they are") {
  on_each(plain_platforms(), [](Site& site, const Platform& platform) {
    const auto db = site.connect();
    const std::string table = db->quote("Odd \"t`$1{}");
    const std::string column = db->quote("when? {0}");
    site.sql(
        fmt::format("CREATE TABLE {0} ({1} {2} NULL, {3} int PRIMARY KEY); INSERT INTO {0} VALUES ({4}, 1), (now(), 2)",
                    table, column, instant_type(site), db->quote("key"), days_ago(site, 40)));
    platform.spread(site, table, "key");
    site.configure("[tables.'Odd \"t`$1{}']\ntime_column = 'when? {0}'\nretention = '30 days'");
    CHECK(site.must({"purge"}).says("deleted 1 row"));
    CHECK(site.count(table) == 1);
  });
}

TEST_CASE("purge refuses to archive from a MySQL table that cannot roll back, but deletes from one") {
  Site site(Backend::mysql);
  create_aged(site, "t", 5, 5);
  site.sql("CREATE TABLE cold LIKE t; ALTER TABLE t ENGINE = MyISAM");
  site.configure(keeps_30_days("t", "archive_to = 'cold'"));
  CHECK(site.ebbkeep({"purge"}).says("cannot roll back"));
  CHECK(site.count("t") == 10);
  site.configure(keeps_30_days("t"));
  site.must({"purge"});
  CHECK(site.count("t") == 5);
}

TEST_CASE("purge archives generated, identity and zero ids exactly") {
  for (const Backend backend : engines()) {
    Site site(backend);
    site.sql(
        site.mysql()
            ? "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, at datetime, y int AS (year(at)) STORED);"
              "CREATE TABLE cold LIKE t; INSERT INTO t (at) VALUES ('2001-01-01'); UPDATE t SET id = 0"
            : "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY (MINVALUE 0 START 0), at timestamp, "
              "y int GENERATED ALWAYS AS (extract(year FROM at)) STORED); CREATE TABLE cold (LIKE t INCLUDING ALL);"
              "ALTER TABLE cold ALTER id RESTART 5; INSERT INTO t (at) VALUES ('2001-01-01')");
    site.configure(keeps_30_days("t", "archive_to = 'cold'"));
    site.must({"purge"});
    CHECK(site.text("SELECT id, y FROM cold") == "0|2001");
  }
}

TEST_CASE("purge loses no row to a trigger that swallows it, and does not call a kept row deleted") {
  Site site(Backend::postgres);
  create_aged(site, "t", 50, 5);
  site.sql(
      "CREATE TABLE cold (LIKE t);"
      "CREATE FUNCTION swallow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';"
      "CREATE TRIGGER a BEFORE INSERT ON cold FOR EACH ROW WHEN (new.id = 7) EXECUTE FUNCTION swallow();"
      "CREATE TRIGGER b BEFORE DELETE ON t FOR EACH ROW WHEN (old.id = 9) EXECUTE FUNCTION swallow()");
  site.configure(keeps_30_days("t", "archive_to = 'cold'"));
  const Outcome outcome = site.ebbkeep({"purge", "--all", "--json"});
  CHECK(outcome.status == 1);
  CHECK(outcome.number("/tables/0/deleted_rows") == 48);
  CHECK(outcome.number("/tables/0/pinned_rows") == 1);
  CHECK(site.text("SELECT id FROM t WHERE id <= 50 ORDER BY id") == "7\n9");
}

TEST_CASE("purge contract: an aggregate outlives its source, until its own retention") {
  on_each(platforms(backends()), [](Site& site, const Platform& platform) {
    create_table(site, platform, fmt::format("id bigint, at {} NOT NULL", instant_type(site)));
    site.sql(fmt::format("INSERT INTO t VALUES (1, {}), (2, {}), (3, now())", days_ago(site, 900), days_ago(site, 50)));
    site.configure(
        keeps_30_days("t", "chunk_interval = '1 day'") +
        "[aggregates.daily]\nsource = 't'\nbucket = '1 day'\ncolumns = { total = 'sum(id)' }\nretention = '1 year'");
    site.must({"ensure"});
    site.must({"purge", "--table", "t"});
    site.must({"purge", "--dry-run"});
    site.must({"purge"});
    CHECK(site.text("SELECT id FROM t") == "3");
    CHECK(site.text("SELECT total FROM daily WHERE bucket < " + days_ago(site, 2)) == "2");
  });
}
