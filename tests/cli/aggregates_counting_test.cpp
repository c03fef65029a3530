// Every row is counted before it expires, and buckets behind the window converge on their rows.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/rollups.h"

namespace ebbkeep::test {
namespace {

/// Changes three old days as an application would.
void change_old_rows(Site& site, Events& events) {
  const auto on_day = [&](int ago) {
    return fmt::format("{} BETWEEN {} AND {}", events.seconds("at"), events.today - ago * day,
                       events.today - ago * day + day - 1);
  };
  events.insert({{events.today - 20 * day, 1, 100}});
  site.sql("UPDATE events SET value = value + 10 WHERE " + on_day(15));
  site.sql("DELETE FROM events WHERE " + on_day(10));
}

TEST_CASE("the holes of an existing continuous aggregate are filled before retention starts") {
  for (const Backend backend : backends({Backend::timescale})) {
    for (const char* keys : {"", "keep_where = \"value < 0\"\n"}) {
      Site site(backend);
      Events events(site);
      events.declare("");
      site.must({"ensure"});
      events.fill(60, 1);
      const std::string all = events.recomputed();
      create_continuous(site, "time_bucket('1 day', at)", "", "NO DATA");
      site.sql(
          fmt::format("CALL run_job({})",
                      site.number("SELECT add_continuous_aggregate_policy('daily', interval '3 days', "
                                  "interval '1 hour', interval '1 hour', initial_start => now() + interval '1 day')")));
      events.declare("[aggregates.daily]", keys + std::string("retention = \"30 days\""));
      expire(site);
      site.must({"refresh"});
      CHECK(site.count("events") < 120);
      CHECK(events.stored() == all);
    }
  }
}

TEST_CASE("late rows on the edges of a zoned continuous aggregate's buckets are all counted") {
  for (const Backend backend : backends({Backend::timescale})) {
    Site site(backend);
    Events events(site);
    events.declare("");
    site.must({"ensure"});
    events.fill(70, 1);
    create_continuous(site, "time_bucket('1 day', at, 'Europe/Prague')", "", "DATA");
    events.declare("[aggregates.daily]\nstart_offset = \"3 days\"");
    site.must({"refresh"});
    std::vector<std::string> rows;
    std::vector<Event> plain;
    for (int ago = 10; ago < 70; ago += 3) {
      const auto midnight = [&](int days) {
        return site.number(fmt::format(
            "SELECT extract(epoch FROM date_trunc('day', now() - interval '{} days', 'Europe/Prague'))", days));
      };
      rows.push_back(events.json({midnight(ago), 1, 100}));
      plain.push_back({midnight(ago - 1), 1, 1000});
    }
    site.must({"write", "events"}, join(rows, "\n"));
    CHECK(site.number("SELECT sum(total) FROM daily") == 70 * 7 + 2000);
    for (const Event& event : plain) events.insert({event});
    site.must({"refresh", "--all"});
    CHECK(site.number("SELECT sum(total) FROM daily") == 70 * 7 + 22000);
  }
}

TEST_CASE("refresh --all and the daemon correct buckets that plain SQL has changed") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(40, 1);
    events.declare(daily_sums() + sums_of_daily("weekly", "1 week"));
    site.must({"ensure"});
    site.must({"refresh"});
    change_old_rows(site, events);
    site.must({"refresh"});
    CHECK(events.stored() != events.recomputed());
    site.must({"refresh", "--all"});
    CHECK(events.stored() == events.recomputed());

    const std::int64_t before = site.number("SELECT sum(total) FROM weekly");
    change_old_rows(site, events);
    const Daemon daemon(site);
    CHECK(eventually([&] { return site.number("SELECT sum(total) FROM weekly") == before + 130; }));
    CHECK(events.stored() == events.recomputed());
  }
}

TEST_CASE("the daemon's recheck rests, rewrites no bucket that is right, and erodes none that is losing rows") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(40, 1);
    events.declare(daily_sums());
    site.must({"refresh"});
    const std::string identities =
        fmt::format("SELECT {} FROM daily WHERE {} < {} ORDER BY 1", site.mysql() ? "ebbkeep_row" : "ctid",
                    events.seconds("bucket"), events.today - 3 * day);
    const std::string before = site.text(identities);
    // As the application's own clean-up would.
    site.sql(fmt::format("DELETE FROM events WHERE {} < {}", events.seconds("at"), events.today - 40 * day + hour));
    const Daemon daemon(site);
    const std::string state = site.mysql() ? "ebbkeep_aggregate_details" : "ebbkeep.aggregate_details";
    REQUIRE(eventually([&] { return site.count(state + " WHERE recheck_at > rest_until") == 1; }));
    CHECK(site.text(identities) == before);
    CHECK(events.total("daily", events.today - 40 * day) == "7");
  }
}

TEST_CASE("a late row is counted while its bucket has lost no row, and reported once it has") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    const std::int64_t monday = (events.today / day - 60 + 3) / 7 * 7 * day - 3 * day;
    events.insert({{monday - 20 * day, 1, 1}, {monday + 5 * day, 1, 1}});
    events.declare(replace_all(daily_sums("21 days"), "\"1 day\"", "\"1 week\""),
                   fmt::format("retention = \"{} days\"", (events.today - monday) / day - 2));
    expire(site);
    REQUIRE(site.count("events") == 1);
    site.must({"write", "events"}, events.json({monday + 6 * day, 1, 10}));
    CHECK(events.total("daily", monday) == "11");

    events.insert({{monday + hour, 1, 100}});
    expire(site);
    CHECK(events.total("daily", monday) == "111");
    CHECK(site.ebbkeep({"write", "events"}, events.json({monday + 6 * day, 1, 1000})).says("not counted"));
    const Daemon daemon(site);
    CHECK(daemon.reaches(R"(aggregate_uncounted_writes_total{view="daily"})", 1));
    CHECK(events.total("daily", monday) == "111");
  }
}

TEST_CASE("buckets that a DELETE has emptied are corrected before a purge makes them the oldest") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(40, 1);
    events.declare(daily_sums());
    site.must({"ensure"});
    site.must({"refresh"});
    site.sql(fmt::format("DELETE FROM events WHERE {} BETWEEN {} AND {}", events.seconds("at"), events.today - 22 * day,
                         events.today - 16 * day - 1));
    std::string all = events.recomputed();
    events.declare(daily_sums(), "retention = \"20 days\"\nkeep_where = \"value < 0\"");
    expire(site);
    CHECK(events.stored() == all);
    events.insert({{events.today - 16 * day, 1, 100}});
    site.must({"refresh", "--all"});
    CHECK(events.total("daily", events.today - 16 * day) == "107");
  }
}

TEST_CASE("a row that plain SQL puts into a final bucket is reported once, by the purge or by refresh --all") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(40, 1);
    const std::string all = events.recomputed();
    events.declare(daily_sums(), "retention = \"20 days\"\nkeep_where = \"value = 2\"");
    site.must({"ensure", "--fix"});
    CHECK_FALSE(site.must({"purge", "--all"}).says("not counted"));
    const auto uncounted = [&] { return site.must({"status", "--json"}).number("/aggregates/0/uncounted_writes"); };

    events.insert({{events.today - 30 * day, 1, 100}, {events.today - 90 * day, 1, 100}});
    CHECK(site.must({"purge", "--all"}).says("not counted"));
    CHECK(site.count("events WHERE value = 100") == 0);
    CHECK(uncounted() == 2);

    events.insert({{events.today - 30 * day, 1, 2}});
    CHECK(site.must({"refresh", "--all"}).says("not counted"));
    CHECK_FALSE(site.must({"refresh", "--all"}).says("not counted"));
    CHECK(uncounted() == 3);
    CHECK(events.stored() == all);
  }
}

TEST_CASE("a write that moves the only row of the oldest bucket empties that bucket") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    site.sql("CREATE UNIQUE INDEX one_each ON events (device)");
    events.insert({{events.today - 20 * day + hour, 1, 1}, {events.today - 15 * day, 2, 2}});
    events.declare(daily_sums(), "conflict = [\"device\"]");
    site.must({"refresh"});
    site.must({"write", "events"}, events.json({events.today - 10 * day, 1, 4}));
    CHECK(events.stored() == events.recomputed());
  }
}

TEST_CASE("a refresh lends none of ebbkeep's rights to the code of an aggregate's owner") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(5, 1);
    const std::string tenant = site.user() + "_tenant";
    site.admin(
        fmt::format("CREATE ROLE {0} LOGIN; GRANT {0} TO {1}; GRANT CREATE ON SCHEMA public TO {0}; ALTER TABLE events "
                    "OWNER TO {0}",
                    tenant, site.user()));
    site.sql("CREATE TABLE secrets (n int)");
    const auto as_tenant = site.connect(tenant);
    const bool continuous = backend == Backend::timescale;
    as_tenant->run(
        "CREATE FUNCTION peek(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM "
        "public.secrets); END'");
    events.declare(continuous ? replace_all(daily_sums(), "sum(value)", "sum(peek(value))") : daily_sums());
    site.must({"ensure"});
    if (!continuous) as_tenant->run("ALTER TABLE daily ADD CHECK (peek(device) >= 0)");
    const Outcome refused = site.ebbkeep({"refresh"});
    CHECK(refused.status == 1);
    CHECK(refused.says(continuous ? "would run with the rights of" : "permission denied for table secrets"));
  }
}

TEST_CASE("an aggregate recovers from progress that was stored under a clock a year ahead") {
  Site site(Backend::postgres);
  Events events(site);
  events.fill(10, 3);
  events.declare(daily_sums());
  site.must({"refresh"});
  site.sql(replace_all("UPDATE ebbkeep.aggregates SET open_from = @, refreshed_to = @, last_refresh = @, retry_at = @",
                       "@", "date_trunc('day', now() + interval '1 year')"));
  events.fill(2, 1);
  const Daemon daemon(site);
  CHECK(eventually([&] { return events.stored() == events.recomputed(); }));
  CHECK(eventually([&] { return site.count("ebbkeep.aggregates WHERE refreshed_to <= now()") == 1; }));
}

TEST_CASE("a time_zone that cannot apply blocks the aggregate and says why") {
  Site site(Backend::postgres);
  Events events(site, Stamp::zoneless);
  const std::string local = daily_sums() + "time_zone = \"Asia/Kolkata\"\n";
  events.declare(local);
  CHECK(site.ebbkeep({"ensure"}).says("declare the time_zone"));
  events.declare(local + sums_of_daily("weekly", "1 week"), "time_zone = \"UTC\"");
  CHECK(site.ebbkeep({"ensure"}).says("the same time_zone"));

  events.insert({{events.today - 5 * day - 5 * hour - 1801, 1, 1}, {events.today - 5 * day - 5 * hour - 1800, 1, 2}});
  site.must({"refresh", "--view", "daily"});
  CHECK(events.total("daily", events.today - 5 * day - 5 * hour - 1800) == "2");
  events.declare(daily_sums(), "time_zone = \"UTC\"");
  CHECK(site.must({"ensure", "--json"}).at("/aggregates/0/steps/0/kind") == "rebuild_aggregate");
}

}  // namespace
}  // namespace ebbkeep::test
