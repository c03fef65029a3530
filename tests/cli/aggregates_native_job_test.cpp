// Aggregates over a hypertable that has, or had, a TimescaleDB retention job.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/rollups.h"

namespace ebbkeep::test {
namespace {

constexpr const char* retention_jobs = "timescaledb_information.jobs WHERE proc_name = 'policy_retention'";
constexpr const char* users_daily = "[aggregates.daily]\nstart_offset = \"3 days\"\nend_offset = \"0 seconds\"";

bool before_2_15(Site& site) {
  return site.count("pg_extension WHERE extname = 'timescaledb' AND extversion < '2.15'") == 1;
}

/// A hypertable with 60 days of rows, and a job of the user's that has not run yet.
struct UsersJob {
  Site site{Backend::timescale};
  Events events{site};
  std::string job;

  explicit UsersJob(const std::string& setting) {
    site.sql("SELECT create_hypertable('events', 'at', chunk_time_interval => interval '7 days')");
    events.fill(60, 1);
    job = site.text(
        fmt::format("SELECT add_retention_policy('events', {}, initial_start => now() + interval '1 day')", setting));
  }
};

TEST_CASE("a hypertable loses its retention job to any aggregate, so a late row is counted with no daemon") {
  if (!available(Backend::timescale)) return;
  for (const bool defined : {false, true}) {
    for (const char* command : {"ensure", "refresh"}) {
      INFO(defined, std::string(command));
      Site site(Backend::timescale);
      Events events(site);
      events.declare("", "retention = \"50 days\"");
      site.must({"ensure"});
      REQUIRE(site.count(retention_jobs) == 1);
      events.fill(40, 1);
      if (!defined) create_continuous(site, "time_bucket('1 day', at)", "", "DATA");
      const std::string aggregate = defined ? daily_sums() : "[aggregates.daily]\nstart_offset = \"3 days\"";
      events.declare(aggregate, "retention = \"50 days\"");
      site.must({command});
      CHECK(site.count(retention_jobs) == 0);

      events.insert({{events.today - 38 * day, 1, 100}});
      events.declare(aggregate, "retention = \"20 days\"");
      site.must({"ensure", "--fix"});
      site.must({"purge"});
      CHECK(site.count(retention_jobs) == 0);
      CHECK(site.count("events WHERE value = 100") == 0);
      CHECK(events.total("daily", events.today - 38 * day) == "107");
    }
  }
}

TEST_CASE("buckets get their last refresh ahead of a retention job that is not declared") {
  for (const Backend backend : backends({Backend::timescale})) {
    Site site(backend);
    Events events(site);
    events.fill(40, 1);
    events.declare(daily_sums());
    site.must({"ensure"});
    site.sql("SELECT add_retention_policy('events', interval '30 days', initial_start => now() + interval '1 day')");
    site.must({"refresh"});
    events.insert({{events.today - 29 * day, 1, 100}});
    site.sql("UPDATE ebbkeep.aggregate_details SET ahead_of_job_at = now()");
    site.must({"refresh"});
    CHECK(events.total("daily", events.today - 29 * day) == "107");
  }
}

TEST_CASE("rows that a retention job is due to drop, and has not, are counted when it is adopted") {
  for (const Backend backend : backends({Backend::timescale})) {
    for (const bool defined : {false, true}) {
      Site site(backend);
      Events events(site);
      events.declare("");
      site.must({"ensure"});
      events.fill(60, 1);
      const std::string all = events.recomputed();
      if (!defined) create_continuous(site, "time_bucket('1 day', at)", "", "NO DATA");
      site.sql("SELECT add_retention_policy('events', interval '30 days', initial_start => now() + interval '1 day')");
      events.declare(defined ? daily_sums() : "[aggregates.daily]\nend_offset = \"0 seconds\"",
                     "retention = \"30 days\"");
      expire(site);
      site.must({"refresh", "--from", "2000-01-01", "--to", wall_time(events.today + 2 * day)});
      CHECK(site.count("events") < 120);
      CHECK(events.stored() == all);
    }
  }
}

/// A daemon that repairs nothing has run and stopped, and the days have passed in which rows of 100 to 50 days ago
/// expired.
struct StoppedDaemon {
  static constexpr const char* no_repairs = "repair = 'off'";
  Site site{Backend::timescale};
  Events events{site};
  std::string job;

  explicit StoppedDaemon(const std::string& aggregate) {
    events.fill(100, 1);
    events.declare(aggregate, "retention = \"200 days\"");
    site.must({"ensure"});
    site.must({"refresh", "--all"});
    job = site.text("SELECT add_retention_policy('events', interval '200 days')");
    const std::string postponed = "timescaledb_information.jobs WHERE next_start > '9000-01-01' AND job_id = " + job;
    Daemon daemon(site, no_repairs);
    REQUIRE(eventually([&] { return site.count(postponed) == 1; }));
    REQUIRE(daemon.stop() == 0);
    REQUIRE(site.count(postponed) == 1);
    site.sql(fmt::format(
        R"(SELECT alter_job(job_id, config => config || '{{"drop_after": "50 days"}}', next_start => next_start) FROM {}; )"
        "UPDATE ebbkeep.retention SET retention = '50 days'",
        postponed));
    events.declare(aggregate, "retention = \"50 days\"");
  }
};

TEST_CASE("rows that arrive and expire while the daemon is stopped are counted before they go") {
  if (!available(Backend::timescale)) return;
  StoppedDaemon scene(daily_sums());
  scene.events.insert({{scene.events.today - 70 * day, 1, 100}});
  const std::string all = scene.events.recomputed();
  const Daemon daemon(scene.site, StoppedDaemon::no_repairs);
  CHECK(eventually([&] { return scene.site.count("events") < 180; }));
  CHECK(scene.events.stored() == all);
  CHECK(scene.site.count("ebbkeep.aggregate_details JOIN events ON at = oldest_row") == 1);
}

TEST_CASE("a postponed retention job erases no history when it is run by hand, or put back on its schedule") {
  if (!available(Backend::timescale)) return;
  for (const bool by_hand : {true, false}) {
    for (const bool job_stays : {true, false}) {
      INFO(by_hand, job_stays);
      // The job leaves a bucket half empty, and a late row hides that the oldest has lost its rows.
      StoppedDaemon scene(replace_all(daily_sums("20 days"), "\"1 day\"", "\"45 days\""));
      Site& site = scene.site;
      const std::string all = scene.events.stored();
      site.sql(fmt::format(fmt::runtime(by_hand ? "CALL run_job({})" : "SELECT alter_job({}, next_start => now())"),
                           scene.job));
      REQUIRE(eventually([&] { return site.count("events") < 180; }));
      scene.events.insert({{scene.events.today - 100 * day + hour, 1, 100}});
      if (job_stays) {
        const Daemon daemon(site, StoppedDaemon::no_repairs);
        CHECK(eventually([&] { return site.count("events WHERE value = 100") == 0; }));
      }
      site.must({"refresh", "--all"});
      CHECK(site.count(retention_jobs) == 0);
      CHECK(scene.events.stored() == all);
    }
  }
}

TEST_CASE("the rows that a removed job has left are all counted, whatever its setting and state") {
  if (!available(Backend::timescale)) return;
  for (const std::string setting :
       {"interval '5 days'", "interval '30 days'", "drop_created_before => interval '90 days'"}) {
    for (const bool paused : {false, true}) {
      for (const bool defined : {false, true}) {
        INFO(setting, paused, defined);
        UsersJob scene(setting);
        Site& site = scene.site;
        const std::string all = scene.events.recomputed();
        // Those versions cannot alter such a job.
        if (paused && setting.starts_with("drop_created") && before_2_15(site)) continue;
        if (paused) site.sql("SELECT alter_job(" + scene.job + ", scheduled => false)");
        if (!defined) create_continuous(site, "time_bucket('1 day', at)", "", "NO DATA");
        scene.events.declare(defined ? daily_sums() : users_daily, "retention = \"30 days\"");
        expire(site);
        site.must({"refresh"});
        CHECK(site.count(retention_jobs) == 0);
        CHECK(site.count("events") < 120);
        CHECK(scene.events.stored() == all);
      }
    }
  }
}

TEST_CASE(
    "a late row is counted in a chunk that the removed job had not dropped, and erases nothing in one that it had") {
  if (!available(Backend::timescale)) return;
  UsersJob scene("interval '20 days'");
  Site& site = scene.site;
  Events& events = scene.events;
  create_continuous(site, "time_bucket('1 day', at)", "", "DATA");
  site.sql("SELECT drop_chunks('events', interval '40 days')");
  // As if the rows had been written as time passed.
  site.admin("UPDATE _timescaledb_catalog.chunk SET creation_time = now() - interval '60 days'");
  events.insert({{events.today - 60 * day, 1, 100}, {events.today - 30 * day, 1, 100}});
  events.declare(users_daily, "retention = \"20 days\"");
  expire(site);
  site.must({"refresh", "--all"});
  CHECK(site.count("events WHERE value = 100") == 0);
  CHECK(events.total("daily", events.today - 60 * day) == "7");
  CHECK(events.total("daily", events.today - 55 * day) == "7");
  CHECK(events.total("daily", events.today - 30 * day) == (before_2_15(site) ? "7" : "107"));
}

TEST_CASE("a retention shorter than a job by creation time still waits for --fix once that job is removed") {
  if (!available(Backend::timescale)) return;
  UsersJob scene("drop_created_before => interval '90 days'");
  Site& site = scene.site;
  scene.events.declare(daily_sums(), "retention = \"30 days\"");
  const std::int64_t rows = site.count("events");
  for (const char* command : {"ensure", "ensure", "purge"}) site.ebbkeep({command});
  CHECK(site.count(retention_jobs) == 0);
  CHECK(site.count("events") == rows);
}

TEST_CASE("refresh removes the job that an ensure of the aggregate alone has left") {
  if (!available(Backend::timescale)) return;
  UsersJob scene("interval '90 days'");
  scene.events.declare(daily_sums(), "retention = \"90 days\"");
  scene.site.must({"ensure", "--table", "daily"});
  scene.site.must({"refresh"});
  CHECK(scene.site.count(retention_jobs) == 0);
}

}  // namespace
}  // namespace ebbkeep::test
