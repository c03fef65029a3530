// Aggregates outlive the rows that they were computed from.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/rollups.h"

namespace ebbkeep::test {
namespace {

TEST_CASE("history is filled before retention starts, and no refresh of any kind erases it") {
  for (const Backend backend : backends()) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(40, 1);
    const std::string all = events.recomputed();
    events.declare(daily_sums(), "retention = \"10 days\"");
    expire(site);
    CHECK(site.count("events") <= 3 * 18);
    CHECK(events.stored() == all);

    const std::string long_ago = wall_time(events.today - 60 * day);
    CHECK(site.must({"refresh", "--from", long_ago, "--to", wall_time(events.today)}).says("stay as they are"));
    const Outcome expired = site.ebbkeep({"refresh", "--from", long_ago, "--to", wall_time(events.today - 20 * day)});
    CHECK(expired.status == 1);
    CHECK(expired.says("nothing in that span was refreshed"));

    events.declare(daily_sums("35 days"), "retention = \"1 year\"");
    site.must({"ensure"});
    site.must({"write", "events"}, events.json({events.today - 30 * day, 1, 100}));
    site.must({"refresh"});
    if (backend == Backend::timescale) {
      const std::int64_t job =
          site.number("SELECT job_id FROM timescaledb_information.jobs WHERE proc_name ~ 'refresh'");
      site.sql(fmt::format("CALL run_job({})", job));
    }
    CHECK(events.stored() == all);
    const Outcome planned = site.ebbkeep({"ensure", "--dry-run", "--detailed-exitcode"});
    CHECK_MESSAGE(planned.status == 0, planned.out);
  }
}

TEST_CASE("a bucket is refreshed one last time before its first row goes, and a failing rollup holds retention") {
  for (const Backend backend : backends({Backend::postgres, Backend::apache, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(40, 1);
    events.declare(daily_sums());
    site.must({"ensure"});
    site.must({"refresh"});
    events.insert({{events.today - 30 * day, 1, 10}, {events.today - 9 * day - 1, 1, 10}});
    const std::string all = events.recomputed();

    site.sql("ALTER TABLE events RENAME COLUMN value TO amount");
    events.declare(daily_sums(), "retention = \"9 days 23 hours 59 minutes\"");
    site.must({"ensure", "--fix"});
    const Outcome held = site.ebbkeep({"purge"});
    CHECK(held.status == 1);
    CHECK(held.says("aggregate daily"));
    CHECK(site.count("events") == 122);

    site.sql("ALTER TABLE events RENAME COLUMN amount TO value");
    events.declare(daily_sums(), "retention = \"9 days\"");
    expire(site);
    CHECK(site.count("events") <= 3 * 17);
    CHECK(events.stored() == all);
  }
}

TEST_CASE("retention waits for an aggregate that could not be made, and serves one that only another file declares") {
  Site site(Backend::postgres);
  Events events(site);
  events.fill(20, 1);
  events.declare(replace_all(daily_sums(), "sum(value)", "sum(valeu)"), "retention = \"5 days\"");
  const Outcome held = site.ebbkeep({"purge"});
  CHECK(held.status == 1);
  CHECK(held.says("has not been built"));
  CHECK(site.count("events") == 60);

  const std::string all = events.recomputed();
  events.declare(daily_sums(), "retention = \"5 days\"");
  site.must({"ensure"});
  events.declare("", "retention = \"5 days\"");
  site.must({"purge"});
  CHECK(site.count("events") < 20);
  CHECK(events.stored() == all);
}

TEST_CASE("an aggregate made after rows have expired starts at its first whole bucket, and so does the one above") {
  Site site(Backend::postgres);
  Events events(site);
  events.fill(60, 1);
  events.declare("", "retention = \"30 days 12 hours\"");
  expire(site);
  events.declare(daily_sums() + sums_of_daily("weekly", "1 week"), "retention = \"30 days 12 hours\"");
  site.must({"refresh"});
  CHECK(site.count("daily") >= 58);
  CHECK(site.count("(SELECT FROM daily GROUP BY bucket HAVING sum(total) <> 7) partial") == 0);
  CHECK(site.count("weekly") >= 6);
  CHECK(site.count("(SELECT FROM weekly GROUP BY bucket HAVING sum(total) <> 49) partial") == 0);
}

TEST_CASE("rows that go by cascade from another table's purge have had their last refresh") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(30, 20);
    site.sql(
        "CREATE TABLE devices (id integer PRIMARY KEY, seen date); INSERT INTO devices VALUES (1, '2020-01-01'); "
        "ALTER TABLE events ADD FOREIGN KEY (device) REFERENCES devices (id) ON DELETE CASCADE");
    const std::string all = events.recomputed();
    events.declare(daily_sums() + "[tables.devices]\ntime_column = \"seen\"\nretention = \"1 year\"",
                   "retention = \"10 days\"");
    expire(site);
    site.must({"refresh"});
    CHECK(site.count("events") == 0);
    CHECK(events.stored() == all);
  }
}

TEST_CASE("a manual or widened refresh keeps the buckets of rows that someone else removed") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(20, 1);
    events.declare(daily_sums());
    site.must({"ensure"});
    site.must({"refresh"});
    const std::string all = events.stored();
    const auto remove = [&](int days) {
      site.sql(fmt::format("DELETE FROM events WHERE {} < {}", events.seconds("at"), events.today - days * day + hour));
    };
    remove(16);
    site.must({"refresh", "--from", "2000-01-01", "--to", wall_time(events.today)});
    CHECK(events.stored() == all);

    events.declare(daily_sums("30 days"));
    for (const int days : {12, 8}) {
      remove(days);
      site.must({"refresh"});
      CHECK(events.stored() == all);
    }
  }
}

TEST_CASE("a purge's own deletions do not close the buckets that come after its cutoff") {
  Site site(Backend::postgres);
  Events events(site);
  events.fill(30, 25);
  events.fill(5, 1);
  events.declare(daily_sums(), "retention = \"20 days\"");
  expire(site);
  site.must({"refresh", "--from", "2000-01-01", "--to", wall_time(events.today)});
  site.must({"write", "events"}, events.json({events.today - 10 * day, 1, 100}));
  CHECK(events.total("daily", events.today - 10 * day) == "100");
}

TEST_CASE("an aggregate's own retention spares the level above it, and its buckets do not come back") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site, backend == Backend::postgres ? Stamp::milliseconds : Stamp::instant);
    events.fill(200, 20);
    events.declare(daily_sums() + "retention = \"30 days\"\n" + sums_of_daily("weekly", "1 week"));
    site.must({"ensure"});
    site.must({"refresh"});
    expire(site, "daily");
    const std::int64_t kept = site.count("daily");
    CHECK(kept <= 2 * 100);
    CHECK(site.number("SELECT sum(total) FROM weekly") == 181 * 7);

    site.must({"write", "events"}, events.json({events.today - 190 * day, 1, 100}));
    site.must({"refresh", "--from", "2000-01-01", "--to", wall_time(events.today)});
    CHECK(site.count("daily") == kept);
    CHECK(site.number("SELECT sum(total) FROM weekly") == 181 * 7);
  }
}

TEST_CASE("a level that is refreshed while the one below awaits its refill does not close that one's history") {
  Site site(Backend::postgres);
  Events events(site);
  events.fill(60, 1);
  const std::string weekly = sums_of_daily("weekly", "1 week");
  events.declare(daily_sums() + weekly);
  site.must({"refresh"});
  events.declare(replace_all(daily_sums(), "sum(value)", "sum(4 / value)") + weekly);
  site.must({"ensure", "--fix"});
  events.insert({{events.today - 60 * day, 1, 0}});
  CHECK(site.ebbkeep({"refresh"}).status == 1);
  site.sql("DELETE FROM events WHERE value = 0");
  site.must({"refresh"});
  CHECK(site.count("daily") == 120);
}

TEST_CASE("a changed definition waits for --fix and says how much history a rebuild loses") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(60, 1);
    const std::string weekly = sums_of_daily("weekly", "1 week");
    const std::string retention = "retention = \"25 days\"";
    events.declare(daily_sums() + weekly, retention);
    expire(site);
    site.must({"refresh"});
    const std::string all = events.stored();
    const std::int64_t weeks = site.count("weekly");

    events.declare(replace_all(daily_sums(), "sum(value)", "sum(value * 2)") + weekly, retention);
    const Outcome waiting = site.must({"ensure", "--json"});
    CHECK(waiting.at("/aggregates/0/steps/0/kind") == "rebuild_aggregate");
    CHECK(waiting.at("/aggregates/0/steps/0/risk") == "destructive");
    CHECK(waiting.says("loses its history before"));
    CHECK(site.must({"refresh"}).says("ensure --fix"));
    CHECK(events.stored() == all);

    site.must({"ensure", "--fix"});
    site.must({"refresh"});
    CHECK(std::abs(120 - waiting.number("/aggregates/0/steps/0/rows") - site.count("daily")) <= 2);
    CHECK(events.total("daily", events.today - 2 * day) == "14");
    CHECK(site.count("(SELECT 1 AS one FROM weekly GROUP BY bucket HAVING sum(total) = 98) doubled") >= 2);
    // A rollup table does not depend on the level below, and so keeps its own history.
    CHECK((site.count("weekly") == weeks) == (backend != Backend::timescale));
    CHECK(site.ebbkeep({"ensure", "--dry-run", "--detailed-exitcode"}).status == 0);
  }
}

}  // namespace
}  // namespace ebbkeep::test
