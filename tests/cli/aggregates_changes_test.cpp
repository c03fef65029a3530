// What others do to a source must not cost its aggregates their history or their precision.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/process.h"
#include "tests/support/rollups.h"

namespace ebbkeep::test {
namespace {

void remove_by_hand(Site& site, Events& events, int days) {
  site.sql(fmt::format("DELETE FROM events WHERE {} < {}", events.seconds("at"), events.today - days * day));
}

}  // namespace

TEST_CASE("rows that someone else removed cost no bucket, at a late row among them or at the next purge") {
  for (const Backend backend : backends()) {
    for (const bool late_row : {false, true}) {
      INFO(to_string(backend), " ", late_row);
      Site site(backend);
      Events events(site);
      events.fill(40, 1);
      const std::string all = events.recomputed();
      events.declare(daily_sums(), "retention = \"60 days\"");
      site.must({"ensure"});
      site.must({"refresh"});
      remove_by_hand(site, events, 20);
      if (late_row) {
        site.must({"write", "events"}, events.json({events.today - 35 * day, 1, 100}));
        site.must({"drain"});
      }
      events.declare(daily_sums(), "retention = \"15 days\"");
      site.must({"ensure", "--fix"});
      expire(site);
      CHECK(events.stored() == all);
    }
  }
}

TEST_CASE("a late row in the oldest bucket does not hide that someone else removed the rows after it") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(40, 1);
    events.declare(daily_sums());
    site.must({"refresh"});
    const std::string all = events.stored();
    remove_by_hand(site, events, 20);
    events.insert({{events.today - 40 * day + hour, 1, 100}});
    site.must({"refresh", "--all"});
    CHECK(events.stored() == all);
  }
}

TEST_CASE("a partition with a retention of its own takes no history from its parent's aggregate") {
  Site site(Backend::postgres);
  site.sql(
      "CREATE TABLE t (kind text, at timestamptz, seen timestamptz) PARTITION BY LIST (kind); "
      "CREATE TABLE noise PARTITION OF t FOR VALUES IN ('noise'); CREATE TABLE rest PARTITION OF t DEFAULT; "
      "INSERT INTO t SELECT kind, now() - n * interval '1 day', now() - n * interval '1 day' "
      "FROM generate_series(3, 42) n, unnest('{noise,other}'::text[]) kind");
  const auto declare = [&](const std::string& column) {
    site.configure("[tables.t]\ntime_column = 'at'\n[tables.noise]\nretention = '7 days'\ntime_column = '" + column +
                   "'\n[aggregates.daily]\nsource = 't'\nbucket = '1 day'\ncolumns = { n = 'count(*)' }");
    site.ebbkeep({"ensure", "--fix"});
  };
  declare("seen");
  CHECK(site.ebbkeep({"purge", "--all"}).says("another time column"));
  declare("at");
  site.must({"purge", "--all"});
  CHECK(site.count("noise") == 4);
  site.must({"refresh", "--all"});
  CHECK(site.number("SELECT sum(n) FROM daily") == 80);
}

TEST_CASE("a refresh neither repeats rows that it cannot delete nor erases a column that someone else fills") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(5, 1);
    events.declare(daily_sums());
    site.must({"refresh"});
    site.sql("ALTER TABLE daily ADD note text; UPDATE daily SET note = 'by hand'");
    CHECK(site.ebbkeep({"refresh"}).says("did not make"));
    CHECK(site.count("daily WHERE note = 'by hand'") == 10);
    site.sql("ALTER TABLE daily DROP note");
    site.must({"refresh"});
    if (site.mysql()) continue;
    site.sql(
        "ALTER TABLE daily ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; "
        "CREATE POLICY writes ON daily FOR INSERT WITH CHECK (true)");
    CHECK(site.ebbkeep({"refresh"}).status == 1);
    site.sql("CREATE POLICY reads ON daily FOR SELECT USING (true)");
    CHECK(site.ebbkeep({"refresh"}).status == 1);
    CHECK(events.stored() == events.recomputed());
  }
}

TEST_CASE("a source that is renamed keeps its horizon") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  Events events(site);
  events.fill(40, 1);
  const std::string all = events.recomputed();
  events.declare(daily_sums(), "retention = \"10 days\"\nkeep_where = \"device IS NULL\"");
  expire(site);
  site.sql("ALTER TABLE events RENAME TO renamed");
  site.folder().write("ebbkeep.toml", replace_all(read_file(site.config_file()), "events", "renamed"));
  site.must({"ensure"});
  site.must({"purge"});
  site.ebbkeep({"refresh", "--from", wall_time(events.today - 60 * day), "--to", wall_time(events.today)});
  CHECK(events.stored() == all);
}

TEST_CASE("a rollup table follows its source's columns when they are widened") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    site.sql("CREATE TABLE t (at timestamp NULL, g decimal(4, 1), v int, d decimal(10, 2))");
    site.sql("INSERT INTO t VALUES (now() - INTERVAL '5' HOUR, 1.5, 1, 1)");
    site.configure(
        "[tables.t]\ntime_column = 'at'\n[aggregates.hourly]\nsource = 't'\nbucket = '1 hour'\ngroup_by = ['g']\n"
        "columns = { top = 'max(v)', total = 'sum(d)' }");
    site.must({"refresh"});
    site.sql(site.mysql()
                 ? "ALTER TABLE t MODIFY g decimal(8, 3), MODIFY v double, MODIFY d decimal(14, 5)"
                 : "ALTER TABLE t ALTER g TYPE decimal(8, 3), ALTER v TYPE float8, ALTER d TYPE decimal(14, 5)");
    site.sql("INSERT INTO t VALUES (now() - INTERVAL '4' HOUR, 1.234, 1.25, 0.00412)");
    site.must({"refresh"});
    CHECK(site.text("SELECT * FROM hourly ORDER BY bucket").ends_with("|1.234|1.25|0.00412"));
  }
}

TEST_CASE("a widened column keeps its collation, and a view stops only a widening that matters") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    const std::string exact = site.mysql() ? " COLLATE utf8mb4_bin" : " COLLATE \"C\"";
    site.sql("CREATE TABLE t (at timestamp NULL, g varchar(5)" + exact + ", v int)");
    site.sql("INSERT INTO t VALUES (now() - INTERVAL '5' HOUR, 'a', 1), (now() - INTERVAL '5' HOUR, 'B', 1)");
    site.configure(
        "[tables.t]\ntime_column = 'at'\n[aggregates.hourly]\nsource = 't'\nbucket = '1 hour'\ngroup_by = ['g']\n"
        "columns = { top = 'max(v)' }");
    site.must({"refresh"});
    site.sql((site.mysql() ? "ALTER TABLE t MODIFY g varchar(20)" : "ALTER TABLE t ALTER g TYPE varchar(20)") + exact);
    site.must({"refresh"});
    CHECK(site.text(site.mysql()
                        ? "SELECT COLLATION(g) FROM hourly LIMIT 1"
                        : "SELECT COLLATION FOR (g) FROM hourly LIMIT 1") == (site.mysql() ? "utf8mb4_bin" : "\"C\""));
    if (site.mysql()) continue;
    site.sql("CREATE VIEW dash AS TABLE hourly; ALTER TABLE t ALTER g TYPE varchar(40), ALTER v TYPE bigint");
    site.must({"refresh"});
    site.sql("ALTER TABLE t ALTER v TYPE numeric");
    CHECK(site.ebbkeep({"refresh"}).says("drop the view"));
  }
}

TEST_CASE("a native job that would erase what a truncated source has lost is removed") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  Events events(site);
  events.fill(10, 1);
  const std::string all = events.recomputed();
  events.declare(daily_sums("30 days"));
  site.must({"ensure"});
  site.must({"refresh"});
  site.sql("TRUNCATE events");
  site.must({"refresh"});
  site.must({"ensure"});
  CHECK(site.count("timescaledb_information.jobs WHERE proc_name ~ 'refresh'") == 0);
  CHECK(site.ebbkeep({"ensure", "--dry-run", "--detailed-exitcode"}).status == 0);
  CHECK(events.stored() == all);
}

TEST_CASE("a late row inside one level's window reaches a level above whose window is shorter") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(12, 1);
    events.declare(daily_sums("30 days") + sums_of_daily("above", "1 day") + "\nstart_offset = \"3 days\"\n");
    site.must({"ensure"});
    site.must({"refresh"});
    site.must({"write", "events"}, events.json({events.today - 10 * day, 1, 100}));
    site.must({"drain"});
    CHECK(events.stored("above") == events.recomputed());
  }
}

TEST_CASE("on MySQL a rollup table has a key of its own, and gets late rows after it has left the configuration") {
  Site site(Backend::mysql);
  Events events(site);
  events.fill(12, 1);
  events.declare(daily_sums());
  site.must({"refresh"});
  CHECK(site.sql("SHOW INDEX FROM daily WHERE Key_name = 'PRIMARY'").rows.size() == 1);
  CHECK(site.sql("SELECT * FROM daily").columns == std::vector<std::string>{"bucket", "device", "samples", "total"});
  events.declare("");
  site.must({"write", "events"}, events.json({events.today - 10 * day, 1, 100}));
  CHECK(events.stored() == events.recomputed());
}

}  // namespace ebbkeep::test
