// Cursors, batch sizes, gauges and [limits].
#include <algorithm>
#include <array>
#include <csignal>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/aging.h"

using namespace ebbkeep;
using namespace ebbkeep::test;

namespace {

/// Runs `check` on both engines, with and without a time index, on a table `t` whose retention is in force.
void on_each_layout(std::int64_t old, std::int64_t fresh, const std::string& more,
                    const std::function<void(Site&, bool)>& check) {
  for (const Backend backend : engines()) {
    for (const bool indexed : {false, true}) {
      INFO(to_string(backend), indexed ? " with an index" : " without an index");
      Site site(backend);
      create_aged(site, "t", old, fresh, ", pad char(100) DEFAULT 'x'");
      if (indexed) site.sql("CREATE INDEX by_time ON t (at)");
      site.sql(site.mysql() ? "ANALYZE TABLE t" : "ANALYZE t");
      site.configure(keeps_30_days("t", more));
      site.must({"ensure"});
      if (!site.mysql()) {
        // Other sessions add the pages that they read to the table's count, at the latest when they end.
        site.sql("ALTER TABLE t SET (autovacuum_enabled = false)");
        site.reconnect();
        REQUIRE(eventually([&] { return site.count("pg_stat_activity WHERE datname = current_database()") == 1; }));
      }
      check(site, indexed);
    }
  }
}

/// Pages (PostgreSQL) or rows (MySQL) of `t` that a session has read so far.
std::int64_t work_done(Session& session) {
  if (session.postgres()) {
    return session.db
        .value("SELECT pg_stat_get_blocks_fetched('t'::regclass) + pg_stat_get_xact_blocks_fetched('t'::regclass)")
        .integer();
  }
  std::int64_t rows = 0;
  for (const Row& row : session.db.rows("SHOW SESSION STATUS LIKE 'Handler_read%next'")) rows += row[1].integer();
  return rows;
}

}  // namespace

TEST_CASE("purge runs continue from the cursor") {
  on_each_layout(500, 100, "batch = 100\nmax_batches = 2", [](Site& site, bool) {
    Purger purger(site);
    for (const std::int64_t left : {400, 200}) {
      const PurgeReport report = purger.run();
      CHECK(report.deleted_rows == 200);
      CHECK(report.more);
      CHECK(site.count("t") == left);
    }
    site.sql("INSERT INTO t (id, at) VALUES (0, '2001-01-01')");
    const PurgeReport last = purger.run();
    CHECK(last.deleted_rows >= 100);
    CHECK_FALSE(last.more);
    purger.run({.background = false});
    CHECK(site.count("t") == 100);
  });
}

TEST_CASE("purge: under an old snapshot late batches cost what early ones do") {
  on_each_layout(12'000, 3000, "batch = 200", [](Site& site, bool) {
    const auto reader = site.connect();
    reader->run(site.mysql()
                    ? "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT"
                    : "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    Purger purger(site);
    // InnoDB counts the deleted rows that a scan steps over only in its page requests.
    const auto work = [&] {
      return site.mysql()
                 ? site.sql("SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_read_requests'").rows.at(0).at(1).integer() +
                       work_done(purger.session())
                 : work_done(purger.session());
    };
    std::vector<std::int64_t> marks;
    purger.run({.background = false, .on_deleted = [&](std::int64_t) { marks.push_back(work()); }});
    REQUIRE(marks.size() >= 60);
    // PostgreSQL 14's count dips while a session's share is on its way to the collector, so there only medians tell.
    if (site.mysql() || site.number("SELECT current_setting('server_version_num')") >= 150000)
      CHECK(marks[58] - marks[48] <= (marks[11] - marks[1]) * 3 / 2);
    const auto usual_cost = [&](std::size_t first) {
      std::array<std::int64_t, 11> costs{};
      for (std::size_t i = 0; i < costs.size(); ++i) costs.at(i) = marks[first + i + 1] - marks[first + i];
      std::ranges::sort(costs);
      return costs[costs.size() / 2];
    };
    CHECK(usual_cost(47) <= usual_cost(1) * 3 / 2);
    CHECK(reader->value("SELECT count(*) FROM t").integer() == 15'000);
    CHECK(site.count("t") == 3000);
  });
}

TEST_CASE("purge: a run with nothing to do reads little, or is not soon repeated") {
  on_each_layout(0, 20'000, "", [](Site& site, bool indexed) {
    // One row that is slow to judge makes the pass, and so the rest after it, long on any machine.
    site.sql("UPDATE t SET at = '2001-01-01' WHERE id = 1");
    site.configure(keeps_30_days("t", fmt::format("keep_where = 'CASE WHEN id = 1 THEN {}(0.1) IS NOT NULL END'",
                                                  site.mysql() ? "sleep" : "pg_sleep")));
    Purger purger(site);
    const std::int64_t before = work_done(purger.session());
    CHECK(purger.run().idle);
    if (indexed) CHECK(work_done(purger.session()) - before < (site.mysql() ? 5000 : 20));
    site.sql("INSERT INTO t (id, at) VALUES (0, '2001-01-01')");
    const PurgeReport next = purger.run();
    CHECK(next.deleted_rows == (indexed ? 1 : 0));
    CHECK(next.idle == !indexed);
    purger.run({.background = false});
    CHECK(site.count("t") == 20'000);
  });
}

TEST_CASE("purge: the backlog gauge estimates a large table without scanning it") {
  on_each_layout(40'000, 30'000, "", [](Site& site, bool indexed) {
    Purger purger(site);
    const std::int64_t before = work_done(purger.session());
    const Backlog backlog = purger.backlog();
    CHECK(work_done(purger.session()) - before <
          (site.mysql() ? 35'000 : site.number("SELECT pg_relation_size('t') / 8192 * 2 / 3")));
    CHECK(backlog.rows >= 20'000);
    CHECK(backlog.rows <= 70'000);
    CHECK(backlog.overdue > std::chrono::days{19});
    CHECK(backlog.overdue < std::chrono::days{21});
    if (site.mysql() && indexed) return;
    purger.run({.background = false});
    CHECK(purger.backlog().rows == 0);
  });
}

TEST_CASE("purge: a longer retention takes effect in mid-purge") {
  on_each_layout(1000, 10, "batch = 100", [](Site& site, bool) {
    Purger purger(site);
    site.configure("[tables.t]\ntime_column = 'at'\nretention = '47 days'");
    int batches = 0;
    purger.run({.background = false, .on_deleted = [&](std::int64_t) {
                  if (++batches == 1) site.must({"ensure"});
                }});
    CHECK(site.text("SELECT count(*), min(id) FROM t") == "710|301");
  });
}

TEST_CASE("purge: more than a batch of rows that share one time still go a batch at a time") {
  on_each_layout(0, 4000, "batch = 50", [](Site& site, bool) {
    site.sql(
        "UPDATE t SET at = CASE WHEN id <= 300 THEN '2001-01-01' WHEN id <= 310 THEN '2002-01-01' WHEN id <= 500 THEN "
        "'2003-01-01' ELSE at END WHERE id <= 500");
    Purger(site).run({.background = false, .on_deleted = [](std::int64_t rows) { CHECK(rows <= 50); }});
    CHECK(site.text("SELECT count(*), min(id) FROM t") == "3500|501");
  });
}

TEST_CASE("purge: rows that a rewrite or an update moves behind the cursor are found") {
  Site site(Backend::postgres);
  create_aged(site, "t", 3000, 10);
  site.configure(keeps_30_days("t", "batch = 1000"));
  site.must({"ensure"});
  int batches = 0;
  const PurgeReport report = Purger(site).run({.background = false, .on_deleted = [&](std::int64_t) {
                                                 if (++batches == 1) site.sql("VACUUM FULL t");
                                               }});
  CHECK(report.deleted_rows == 3000);
  CHECK(report.unsettled);

  site.sql(
      "TRUNCATE t;"
      "CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE t SET id = id WHERE id > 2000; RETURN "
      "NULL; END';"
      "CREATE TRIGGER touch AFTER DELETE ON t FOR EACH ROW WHEN (old.id = 1) EXECUTE FUNCTION touch()");
  fill_aged(site, "t", 3000, 10);
  site.must({"purge", "--all"});
  CHECK(site.count("t") == 10);
}

TEST_CASE("purge: the first 80% of the heap is empty, and another table always fails") {
  Site site(Backend::postgres);
  create_aged(site, "t", 45'000, 5000);
  create_aged(site, "a", 500, 1);
  site.sql(
      "DELETE FROM t WHERE id <= 40000;"
      "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''append only''; END';"
      "CREATE TRIGGER refuse BEFORE DELETE ON a FOR EACH ROW EXECUTE FUNCTION refuse()");
  site.sql("VACUUM t");
  site.configure(keeps_30_days("a") + keeps_30_days("t", "batch = 100\nmax_batches = 25"));
  const Outcome outcome = site.ebbkeep({"purge", "--json"});
  CHECK(outcome.status == 1);
  CHECK(outcome.at("/tables/0/error").find("append only") != std::string::npos);
  CHECK(outcome.number("/tables/1/deleted_rows") == 2500);
  Purger purger(site);
  std::vector<std::int64_t> marks;
  purger.run({.background = false, .on_deleted = [&](std::int64_t) { marks.push_back(work_done(purger.session())); }});
  CHECK(marks.at(20) - marks.at(10) < 1500);  // A page for each row deleted, and few besides.
}

TEST_CASE("purge: 100 kB rows and a short statement_timeout on the role") {
  Site site(Backend::postgres);
  create_aged(site, "t", 400, 1, ", body text");
  // The sleep in keep_where stands for a slow disk: no machine deletes these rows in one statement within the timeout.
  site.sql(
      "ALTER TABLE t ALTER body SET STORAGE EXTERNAL; UPDATE t SET body = repeat('x', 100000); CREATE INDEX ON t (at)");
  site.configure(keeps_30_days("t", "keep_where = 'pg_sleep(0.002) IS NULL'"));
  site.must({"ensure"});
  site.admin("ALTER ROLE " + site.user() + " SET statement_timeout = '700 ms'");
  const Outcome outcome = site.must({"purge", "--all", "--json"});
  CHECK(outcome.number("/tables/0/deleted_rows") == 400);
  CHECK(outcome.number("/tables/0/batches") > 1);
}

TEST_CASE("purge: max_rows_per_second bounds the rate of all workers together") {
  Site site(Backend::postgres);
  for (const char* table : {"a", "b"}) create_aged(site, table, 1500, 1);
  site.configure("[limits]\nmax_rows_per_second = 3000\n" + keeps_30_days("a") + keeps_30_days("b"));
  CHECK(site.must({"purge"}).seconds >= 1);
  CHECK(site.count("a") + site.count("b") == 2);
}

TEST_CASE("purge: the window holds the daemon back, but not the command") {
  Site site(Backend::postgres);
  create_aged(site, "t", 10, 1);
  const std::int64_t hour = std::time(nullptr) / 3600;
  const auto window = [&](int from, int to) {
    site.configure(fmt::format("[limits]\nwindow = '{:02}:00-{:02}:00'\n", (hour + from) % 24, (hour + to) % 24) +
                   keeps_30_days("t"));
  };
  window(8, 11);
  site.must({"ensure"});
  {
    const Daemon daemon(site, "", {"TZ=UTC"});
    CHECK(daemon.reaches("throttled{reason=\"window\"}", 1));
    CHECK(site.count("t") == 11);
    CHECK(site.must({"purge"}).says("deleted 10 rows"));
  }
  site.sql("UPDATE t SET at = '2001-01-01'");
  CHECK(Daemon(site, "", {"TZ=Asia/Tokyo"}).logs("deleted 1 row"));
}

TEST_CASE("purge: a replica stops applying in mid-purge") {
  for (const Backend backend : engines()) {
    INFO(to_string(backend));
    const bool mysql = backend == Backend::mysql;
    DatabaseServer primary(backend, {.settings = {mysql ? "log-bin=log" : "wal_level=replica"}});
    const auto replica = primary.replica("standby1");
    Site site(primary, backend);
    create_aged(site, "t", 1500, 10);
    const auto configure = [&](const std::string& replicas) {
      site.configure("[limits]\nmax_replica_lag = '200 ms'\nmax_rows_per_second = 50\n" + replicas + "\n" +
                     keeps_30_days("t", "batch = 5"));
    };
    configure("");
    site.must({"ensure"});
    CHECK(unreadable_lag(Purger(site).session()).has_value());
    if (!mysql) site.admin("GRANT pg_read_all_stats TO " + site.user());
    configure("replicas = ['" + (mysql ? replica->url("mysql") : "standby1") + "']");
    CHECK_FALSE(unreadable_lag(Purger(site).session()).has_value());

    Process purge = site.start({"purge", "--all"});
    REQUIRE(eventually([&] { return site.count("t") < 1510; }));
    const std::size_t mark = purge.output().size();
    replica->connect()->run(mysql ? "STOP REPLICA SQL_THREAD" : "SELECT pg_wal_replay_pause()");
    REQUIRE(eventually([&] { return purge.output().find("paused: replica", mark) != std::string::npos; }));
    PurgeReport held;
    REQUIRE(eventually([&] { return (held = Purger(site).run({.max_batches = 1})).hold.has_value(); }));
    CHECK(held.hold.value_or(Hold{}).reason == "replica_lag");
    CHECK(held.more);
    CHECK(held.deleted_rows == 0);
    const std::int64_t left = site.count("t");
    replica->connect()->run(mysql ? "START REPLICA SQL_THREAD" : "SELECT pg_wal_replay_resume()");
    CHECK(eventually([&] { return site.count("t") < left - 5; }));
    CHECK(purge.end(SIGINT).says("interrupted after"));

    site.sql("DELETE FROM t WHERE id <= 1500");
    replica->stop();
    CHECK(Purger(site).run().idle);
    site.sql("UPDATE t SET at = '2001-01-01'");
    CHECK(eventually([&] { return Purger(site).run().hold.value_or(Hold{}).reason == "replica_missing"; }));
  }
}

TEST_CASE("purge: a cascade to a declared table that is added in mid-run takes no kept row") {
  on_each_layout(300, 10, "batch = 100\n[tables.z]\ntime_column = 'at'", [](Site& site, bool) {
    site.sql("CREATE TABLE z (up bigint, at date); INSERT INTO z VALUES (150, current_date)");
    int batches = 0;
    const PurgeReport report =
        Purger(site).run({.background = false, .on_deleted = [&](std::int64_t) {
                            if (++batches == 1)
                              site.sql("ALTER TABLE z ADD FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE");
                          }});
    CHECK(report.deleted_rows == 299);
    CHECK(report.skipped.pinned == 1);
    CHECK(site.count("z") == 1);
  });
}

TEST_CASE("purge: a time column that changes type in mid-run ends the run") {
  on_each_layout(300, 10, "batch = 100", [](Site& site, bool) {
    const PurgeReport report = Purger(site).run({.background = false, .on_deleted = [&](std::int64_t) {
                                                   site.sql(site.mysql() ? "ALTER TABLE t MODIFY at date"
                                                                         : "ALTER TABLE t ALTER at TYPE date");
                                                 }});
    CHECK(report.deleted_rows == 100);
    CHECK(report.error.value_or("").find("its columns changed") != std::string::npos);
    CHECK(site.count("t") == 210);
  });
}

TEST_CASE("purge: a walk along MySQL's key misses nothing across gaps and repeats in its numbers") {
  Site site(Backend::mysql);
  site.sql(
      "CREATE TABLE t (id bigint, part int, at datetime, PRIMARY KEY (id, part));"
      "INSERT INTO t SELECT CASE WHEN n < 3000 THEN n WHEN n < 4000 THEN 3000 ELSE n * n END, n, "
      "CASE WHEN n BETWEEN 2990 AND 3500 OR n = 5000 THEN '2001-01-01' WHEN n % 1000 = 7 THEN NULL ELSE now() END "
      "FROM " +
      series(site, 5000));
  site.configure(keeps_30_days("t", "batch = 20"));
  site.must({"ensure"});
  const PurgeReport report =
      Purger(site).run({.background = false, .on_deleted = [](std::int64_t rows) { CHECK(rows <= 20); }});
  CHECK(report.deleted_rows == 512);
  CHECK(report.skipped.undated == 4);
}
