// Aggregates that ebbkeep creates from a declaration.
#include <csignal>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/late_rows.h"
#include "tests/support/rollups.h"

namespace ebbkeep::test {
namespace {

bool settled(const Site& site) {
  return site.ebbkeep({"ensure", "--dry-run", "--detailed-exitcode"}).status == 0;
}

bool has_relation(Site& site, const std::string& name) {
  return site.count(fmt::format("information_schema.tables WHERE table_name LIKE '{}' AND table_schema = {}", name,
                                site.mysql() ? "DATABASE()" : "'public'")) > 0;
}

TEST_CASE("one declaration gives the same aggregate on every backend, and later refreshes read only the window") {
  for (const Backend backend : backends()) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(40, 0);
    events.declare(daily_sums());
    CHECK(site.must({"ensure", "--dry-run", "--json"}).at("/aggregates/0/steps/0/kind") == "create_aggregate");
    CHECK_FALSE(has_relation(site, "daily"));

    site.must({"ensure"});
    const Outcome first = site.must({"refresh", "--json"});
    CHECK(first.at("/aggregates/0/form") == (backend == Backend::timescale ? "continuous aggregate" : "rollup table"));
    CHECK(join(site.sql("SELECT * FROM daily").columns) == "bucket, device, samples, total");
    CHECK(events.stored() == events.recomputed());
    CHECK(events.total("daily", events.today - 40 * day) == "7");
    CHECK(settled(site));

    const std::int64_t old = events.today - 20 * day;
    events.insert({{old, 1, 10}, {old + 2 * day, 1, 10}, {events.today - 1, 2, 10}, {events.today + 9 * day, 1, 1}});
    site.must({"refresh"});
    CHECK(events.total("daily", events.today - day) == "17");
    CHECK(events.total("daily", old) == "7");

    site.must({"refresh", "--view", "daily", "--from", wall_time(old + hour), "--to", wall_time(old + 2 * hour)});
    CHECK(events.total("daily", old) == "17");
    CHECK(events.total("daily", old + 2 * day) == "7");

    CHECK(site.must({"refresh", "--from", "1900-01-01", "--to", "2999-01-01T00:00:00+02:00"}).says("not over yet"));
    CHECK(events.stored() == events.recomputed());
    CHECK(events.total("daily", events.today + 9 * day) == "NULL");
  }
}

TEST_CASE("aggregates bucket every kind of time column, and skip rows that have no time") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    for (const Stamp stamp : {Stamp::zoneless, Stamp::date, Stamp::seconds, Stamp::decimal}) {
      INFO(to_string(backend), " ", static_cast<int>(stamp));
      Site site(backend);
      Events events(site, stamp);
      events.fill(12, 2);
      const std::string expected = events.recomputed();
      events.declare(daily_sums());
      site.must({"ensure"});
      if (stamp >= Stamp::seconds) events.insert({{0, 1, 1}});
      if (stamp < Stamp::seconds && backend != Backend::timescale) {
        site.sql(fmt::format("INSERT INTO events (at) VALUES ('{}')", site.mysql() ? "0000-00-00" : "-infinity"));
      }
      const bool continuous = backend == Backend::timescale && stamp != Stamp::decimal;
      CHECK(site.must({"refresh"}).says(continuous ? "continuous aggregate" : "rollup table"));
      CHECK(events.stored() == expected);
      CHECK(settled(site));
    }
  }
}

TEST_CASE("buckets of any width start where time_bucket starts them, on every backend") {
  if (!available(Backend::timescale)) return;
  const std::vector<std::string> widths{"1500 ms", "7 minutes", "36 hours", "1 week", "1 month", "5 months"};
  std::string aggregates;
  for (std::size_t i = 0; i < widths.size(); ++i) {
    aggregates += fmt::format(
        "[aggregates.a{}]\nsource = \"events\"\nbucket = \"{}\"\ncolumns = {{ n = \"count(*)\" }}\n", i, widths[i]);
  }
  std::vector<Event> rows;
  for (std::int64_t second = 1'500'000'000; second < 1'600'000'000; second += 1'234'567) rows.push_back({second, 1, 1});
  // Either side of a month's end, and before the origin.
  rows.insert(rows.end(), {{1'583'020'799, 1, 1}, {1'583'020'800, 1, 1}, {900'000'000, 1, 1}});
  Site reference(Backend::timescale);
  Events truth(reference);
  truth.insert(rows);
  for (const auto& [backend, stamp] :
       {std::pair{Backend::postgres, Stamp::instant}, std::pair{Backend::postgres, Stamp::milliseconds},
        std::pair{Backend::mysql, Stamp::instant}}) {
    Site site(backend);
    if (!site.mysql()) site.admin(fmt::format("ALTER DATABASE {} SET timezone = 'America/St_Johns'", site.database()));
    Events events(site, stamp);
    events.insert(rows);
    events.declare(aggregates);
    site.must({"refresh"});
    for (std::size_t i = 0; i < widths.size(); ++i) {
      INFO(to_string(site.backend()), " ", widths[i]);
      CHECK(site.text(fmt::format("SELECT {}, n FROM a{} ORDER BY 1", events.seconds("bucket"), i)) ==
            reference.text(fmt::format("SELECT {}, count(*) FROM events GROUP BY 1 ORDER BY 1",
                                       truth.seconds(fmt::format("time_bucket('{}', at)", widths[i])))));
    }
  }
}

TEST_CASE("a late row on a column with a declared zone refreshes the bucket of its wall time") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site, Stamp::zoneless);
    events.fill(12, 2);
    events.declare(daily_sums(), "time_zone = \"Asia/Tokyo\"");
    site.must({"refresh"});
    site.must({"write", "events"}, events.json({events.today - 8 * day + 3 * hour, 1, 10}));
    if (!site.mysql()) {
      site.sql("SELECT ebbkeep.write('events', $1)", {events.json({events.today - 10 * day + 3 * hour, 1, 10})});
      site.must({"refresh"});
    }
    CHECK(events.total("daily", events.today - 8 * day) == "17");
    CHECK(events.stored() == events.recomputed());
  }
}

TEST_CASE("field case: a 20-day-old row is drained under a 3-day window, and every level equals the raw query") {
  for (const Backend backend : backends()) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(40, 1);
    // The upper level's name sorts first.
    events.declare(daily_sums() + sums_of_daily("biweekly", "14 days"));
    site.must({"ensure"});
    site.must({"refresh"});
    const std::int64_t before = site.number("SELECT sum(total) FROM biweekly");

    enqueue(site, {events.json({events.today - 20 * day, 7, 100})}, "events");
    site.must({"drain"});
    CHECK(events.total("daily", events.today - 20 * day) == "107");
    CHECK(events.stored() == events.recomputed());
    CHECK(site.number("SELECT sum(total) FROM biweekly") == before + 100);
    CHECK(site.count(site.mysql() ? "ebbkeep_late_buckets" : "ebbkeep.late_buckets") == 0);
  }
}

TEST_CASE("the refresh that a drained row is owed survives a kill, and the daemon makes it") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(30, 1);
    events.declare(daily_sums());
    site.must({"refresh"});
    enqueue(site, {events.json({events.today - 20 * day, 7, 100})}, "events");
    {
      const auto blocker = site.connect();
      const Transaction holding(*blocker);
      blocker->run("SELECT * FROM daily FOR UPDATE");
      Process drain = site.start({"drain"});
      REQUIRE(eventually([&] { return site.count("events WHERE device = 7") == 1; }));
      drain.end(SIGKILL);
    }
    CHECK(events.total("daily", events.today - 20 * day) == "7");
    const Daemon daemon(site);
    CHECK(eventually([&] { return events.stored() == events.recomputed(); }));
  }
}

TEST_CASE("a row that was inside the window when written is refreshed even after the window has moved on") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(40, 1);
    // Shorter offsets stand in for the passing of time.
    events.declare(daily_sums("30 days", "25 days"));
    site.must({"ensure"});
    site.must({"refresh"});
    CHECK(events.total("daily", events.today - 20 * day) == "NULL");
    events.insert({{events.today - 28 * day, 1, 10}});

    events.declare(daily_sums());
    CHECK(site.must({"ensure", "--json"}).at("/aggregates/0/steps/0/kind") == "refresh_policy");
    site.must({"refresh"});
    CHECK(events.stored() == events.recomputed());
  }
}

TEST_CASE("the first refresh of a large table goes in bounded steps, and resumes after a kill") {
  Site site(Backend::postgres);
  Events events(site);
  site.sql(fmt::format("INSERT INTO events SELECT to_timestamp({} - n * 4), n % 2, 1 FROM generate_series(1, 300000) n",
                       events.today));
  events.declare(daily_sums());
  site.must({"ensure"});
  site.sql(
      fmt::format("CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS "
                  "'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END'; "
                  "CREATE TRIGGER hold BEFORE INSERT ON daily FOR EACH ROW "
                  "WHEN (NEW.bucket = to_timestamp({})) EXECUTE FUNCTION hold(); SELECT pg_advisory_lock(1)",
                  events.today - day));
  Process refresh = site.start({"refresh"});
  REQUIRE(eventually([&] { return site.count("daily") > 0; }));
  refresh.end(SIGKILL);
  CHECK(site.number("SELECT sum(samples) FROM daily") <= 250'000);
  site.sql("SELECT pg_advisory_unlock(1)");

  CHECK(site.must({"refresh", "--json"}).number("/aggregates/0/rows") <= 6);
  CHECK(events.stored() == events.recomputed());
}

TEST_CASE("refreshes that run at once compute each bucket once, over a source without an index too") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(backend == Backend::timescale ? 30 : 2500, 1);
    events.declare(daily_sums());
    if (backend == Backend::timescale) {
      site.must({"ensure", "--table", "events"});
    } else {
      site.sql(site.mysql() ? "DROP INDEX events_at ON events" : "DROP INDEX events_at");
      CHECK(site.must({"ensure", "--dry-run"}).says("CREATE INDEX"));
    }
    std::vector<Process> racers;
    racers.reserve(3);
    for (int i = 0; i < 3; ++i) racers.push_back(site.start({"refresh"}));
    for (Process& racer : racers) {
      const Outcome outcome = racer.wait();
      CHECK_MESSAGE(outcome.status == 0, outcome.out, outcome.err);
    }
    CHECK(events.stored() == events.recomputed());
  }
}

TEST_CASE("a refresh of a rollup table that fails midway leaves the window as it was") {
  Site site(Backend::postgres);
  Events events(site);
  events.fill(5, 1);
  events.declare(replace_all(daily_sums(), "sum(value)", "sum(4 / value)"));
  site.must({"refresh"});
  const std::string before = events.stored();
  events.insert({{events.today - 1, 1, 0}});
  const Outcome failed = site.ebbkeep({"refresh", "--json"});
  CHECK(failed.status == 1);
  CHECK(failed.at("/aggregates/0/error").find("division by zero") != std::string::npos);
  CHECK(events.stored() == before);
}

TEST_CASE("a definition that the server refuses is reported by the dry run, and nothing is made") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    const auto refused = [&](const std::string& aggregates, const std::string& reason) {
      events.declare(aggregates);
      const Outcome planned = site.ebbkeep({"ensure", "--dry-run"});
      INFO(planned.out);
      return planned.status == 1 && planned.says("the server refuses its definition") && planned.says(reason);
    };
    CHECK(
        refused(daily_sums() + replace_all(sums_of_daily("weekly", "1 week"), "sum(total)", "sum(tottal)"), "tottal"));
    CHECK(refused(replace_all(daily_sums(), "sum(value)", "value"), "GROUP BY"));
    CHECK(refused(replace_all(daily_sums(), "\"device\"", "\"devise\""), "devise"));
    CHECK(refused(replace_all(daily_sums(), "sum(value)", "summ(value)") + sums_of_daily("weekly", "1 week"), "summ"));
    CHECK(site.ebbkeep({"refresh"}).status == 1);
    CHECK_FALSE(has_relation(site, "daily"));
    CHECK_FALSE(has_relation(site, "weekly"));
    CHECK_FALSE(has_relation(site, "ebbkeep_new%"));

    events.declare(replace_all(daily_sums(), "\"events\"", "\"weekly\"") + sums_of_daily("weekly", "1 day"));
    CHECK(site.ebbkeep({"ensure", "--dry-run"}).status == 78);
  }
}

TEST_CASE("a table that has an aggregate's name is never taken for it") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    Site site(backend);
    Events events(site);
    events.fill(3, 1);
    site.sql(
        "CREATE TABLE daily (bucket date, device integer, samples integer, total integer); "
        "INSERT INTO daily VALUES (CURRENT_DATE, 1, 1, 1)");
    events.declare(daily_sums());
    CHECK(site.ebbkeep({"ensure", "--fix"}).says("did not make"));
    CHECK(site.ebbkeep({"refresh"}).status == 1);
    CHECK(site.count("daily") == 1);
  }
}

TEST_CASE("an aggregate's names are quoted, and its schema is created") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(3, 2);
    events.declare(R"toml([aggregates."Re ports.it's \"daily\" $1"]
source = "events"
bucket = "1 day"
columns = { "The `sum`" = "sum(value) -- of all devices" })toml");
    site.must({"ensure"});
    site.must({"refresh"});
    CHECK(site.number(site.mysql() ? "SELECT sum(`The ``sum```) FROM `Re ports_it's \"daily\" $1`"
                                   : R"(SELECT sum("The `sum`") FROM "Re ports"."it's ""daily"" $1")") == 14);
    CHECK(settled(site));
  }
}

TEST_CASE("a continuous aggregate waits for its source's conversion; what TimescaleDB refuses is a rollup table") {
  for (const Backend backend : backends({Backend::timescale})) {
    Site site(backend);
    Events events(site);
    events.fill(5, 1);
    events.declare(daily_sums());
    const Outcome early = site.ebbkeep({"refresh"});
    CHECK(early.status == 1);
    CHECK(early.says("ebbkeep ensure"));
    CHECK_FALSE(has_relation(site, "daily"));

    site.must({"ensure", "--table", "events"});
    events.declare(replace_all(daily_sums(), "sum(value)", "sum(value) + (SELECT 0)"));
    CHECK(site.must({"ensure", "--dry-run"}).says("cannot be a continuous aggregate"));
    CHECK(site.must({"refresh"}).says("rollup table"));
    CHECK(events.stored() == events.recomputed());
  }
}

TEST_CASE("refresh refuses an unknown view and a bad span before it connects") {
  Site site(Backend::postgres);
  CHECK(site.ebbkeep({"refresh", "--view", "nope"}).status == 64);
  CHECK(site.ebbkeep({"refresh", "--from", "2026-02-30", "--to", "2026-03-05"}).status == 64);
  CHECK(site.ebbkeep({"refresh", "--from", "yesterday", "--to", "2026-03-05"}).status == 64);
  CHECK(site.ebbkeep({"refresh", "--from", "2026-03-05 01:00+02", "--to", "2026-03-04T23:00Z"}).says("earlier"));
  CHECK(site.count("pg_namespace WHERE nspname = 'ebbkeep'") == 0);
  CHECK(site.must({"refresh", "--json"}).size("/aggregates") == 0);
}

TEST_CASE("only a role that may insert into a table can have its buckets refreshed, and fresh rows leave no note") {
  Site site(Backend::postgres);
  Events events(site);
  events.fill(30, 1);
  events.declare(daily_sums());
  site.must({"refresh"});
  site.admin(fmt::format("CREATE ROLE {0}_app LOGIN; CREATE ROLE {0}_other LOGIN; GRANT INSERT ON events TO {0}_app",
                         site.user()));
  const auto other = site.connect(site.user() + "_other");
  other->run("SELECT ebbkeep.note_late('events', '-infinity', 'infinity')");
  CHECK_THROWS(
      other->run("INSERT INTO ebbkeep.late_buckets (schema_name, table_name, oldest, newest) "
                 "VALUES ('public', 'daily', now(), now())"));
  const auto app = site.connect(site.user() + "_app");
  CHECK_THROWS(app->run("DELETE FROM ebbkeep.late_buckets"));
  app->run("SELECT ebbkeep.write('events', $1)", {events.json({events.today - 1, 1, 10})});
  CHECK(site.count("ebbkeep.late_buckets") == 0);

  app->run("SELECT ebbkeep.write('events', $1)", {events.json({events.today - 20 * day, 1, 10})});
  CHECK(site.count("ebbkeep.late_buckets") == 1);
  app->run("SELECT ebbkeep.note_late('events', '-infinity', 'infinity')");
  site.must({"refresh"});
  CHECK(events.stored() == events.recomputed());
  CHECK(site.count("ebbkeep.late_buckets") == 0);
}

TEST_CASE("a late row whose transaction spans a refresh is not missed") {
  Site site(Backend::postgres);
  Events events(site);
  events.fill(30, 1);
  events.declare(daily_sums());
  site.must({"refresh"});
  const std::string row = events.json({events.today - 20 * day, 1, 10});
  site.sql("SELECT ebbkeep.write('events', $1)", {row});
  const auto slow = site.connect();
  Transaction transaction(*slow);
  slow->run("SELECT ebbkeep.write('events', $1)", {row});
  site.must({"refresh"});
  transaction.commit();
  site.must({"refresh"});
  CHECK(events.total("daily", events.today - 20 * day) == "27");
}

}  // namespace
}  // namespace ebbkeep::test
