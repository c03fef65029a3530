// Views and continuous aggregates that someone else made.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/late_rows.h"
#include "tests/support/rollups.h"

namespace ebbkeep::test {
namespace {

constexpr const char* refresh_jobs =
    "timescaledb_information.jobs WHERE proc_name = 'policy_refresh_continuous_aggregate'";

std::string existing(const std::string& keys = "") {
  return "[aggregates.daily]\n" + keys;
}

/// Makes `daily` by hand over the last 40 days, with all of its buckets.
void make_continuous(Site& site, Events& events, const std::string& bucket = "time_bucket('1 day', at)") {
  events.declare("");
  site.must({"ensure"});
  events.fill(40, 1);
  site.sql(
      fmt::format("CREATE MATERIALIZED VIEW daily WITH (timescaledb.continuous) AS SELECT {} AS bucket, device, "
                  "count(*) AS samples, sum(value) AS total FROM events GROUP BY 1, 2",
                  bucket));
}

std::int64_t add_policy(Site& site, const std::string& start_offset) {
  return site.number(
      fmt::format("SELECT add_continuous_aggregate_policy('daily', {}, interval '1 hour', interval '2 hours', "
                  "initial_start => now() + interval '1 day')",
                  start_offset));
}

std::string policy(Site& site) {
  return site.text(
      fmt::format("SELECT (config ->> 'start_offset')::interval, (config ->> 'end_offset')::interval, "
                  "schedule_interval, scheduled FROM {}",
                  refresh_jobs));
}

TEST_CASE("materialized views are refreshed lowest first, populated or not, and concurrently where they can be") {
  Site site(Backend::postgres);
  Events events(site);
  events.fill(2, 1);
  site.sql(
      "CREATE MATERIALIZED VIEW keyed AS SELECT value, count(*) AS n FROM events GROUP BY 1 WITH NO DATA; "
      "CREATE UNIQUE INDEX ON keyed (value); CREATE VIEW current AS SELECT * FROM keyed; "
      "CREATE MATERIALIZED VIEW above AS SELECT sum(n) AS n FROM current WITH NO DATA; "
      "CREATE UNIQUE INDEX ON above (n) WHERE n > 0");
  events.declare("[aggregates.above]\n[aggregates.current]\n[aggregates.keyed]\n[aggregates.missing]");
  const Outcome planned = site.must({"ensure"});
  CHECK(planned.says("loses what retention deletes"));
  CHECK(planned.says("no unique index"));
  CHECK(site.must({"ensure", "--table", "current", "--json"}).at("/aggregates/0/state") == "ok");
  CHECK(site.must({"refresh"}).says("always current"));
  CHECK(site.number("SELECT n FROM above") == 6);

  events.fill(3, 3);
  const auto reader = site.connect();
  {
    const Transaction reading(*reader);
    reader->run("SELECT * FROM keyed");
    site.must({"refresh"});
  }
  CHECK(site.number("SELECT n FROM above") == 9);
}

TEST_CASE("the daemon refreshes a materialized view on its schedule, and no more often") {
  Site site(Backend::postgres);
  Events events(site);
  site.sql(
      "CREATE MATERIALIZED VIEW often AS SELECT count(*) AS n FROM events; "
      "CREATE MATERIALIZED VIEW seldom AS SELECT count(*) AS n FROM events");
  events.fill(1, 1);
  events.declare("[aggregates.often]\nschedule_interval = \"300 ms\"\n[aggregates.seldom]");
  const Daemon daemon(site);
  CHECK(eventually([&] { return site.number("SELECT n FROM seldom") == 3; }));
  CHECK(eventually([&] { return daemon.metric(R"(aggregate_last_refresh_timestamp_seconds{view="seldom"})") > 0; }));
  for (const int rows : {6, 9}) {
    events.fill(1, 1);
    CHECK(eventually([&] { return site.number("SELECT n FROM often") == rows; }));
  }
  CHECK(site.number("SELECT n FROM seldom") == 3);
}

TEST_CASE("a view is replaced by the declared form only with --fix") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    Site site(backend);
    Events events(site);
    events.fill(5, 1);
    site.sql(
        fmt::format("CREATE {} VIEW daily AS SELECT count(*) AS n FROM events", site.mysql() ? "" : "MATERIALIZED"));
    events.declare(daily_sums());
    CHECK(site.must({"ensure"}).says("loses no history"));
    CHECK(site.number("SELECT n FROM daily") == 15);
    site.must({"ensure", "--fix"});
    site.must({"refresh"});
    CHECK(events.stored() == events.recomputed());
  }
}

TEST_CASE("a refresh policy is added, then changed in place; a pause and what is not declared are left") {
  for (const Backend backend : backends({Backend::timescale})) {
    Site site(backend);
    Events events(site);
    make_continuous(site, events);
    events.declare(existing(), "retention = \"60 days\"");
    site.must({"ensure", "--fix"});
    CHECK(policy(site) == "1 mon|01:00:00|01:00:00|t");

    const std::int64_t job = site.number(fmt::format("SELECT job_id FROM {}", refresh_jobs));
    site.sql(fmt::format(R"(SELECT alter_job(job_id, scheduled => false, schedule_interval => '3 hours', )"
                         R"(config => config || '{{"start_offset": "P10D", "end_offset": "@ 2 hours"}}') FROM {})",
                         refresh_jobs));
    events.declare(existing("start_offset = \"10 days\""), "retention = \"60 days\"");
    const Outcome same = site.must({"ensure"});
    CHECK(same.says("is paused"));
    CHECK_FALSE(same.says("refresh policy:"));

    events.declare(existing("start_offset = \"5 days\""), "retention = \"60 days\"");
    CHECK(site.ebbkeep({"ensure", "--dry-run", "--detailed-exitcode"}).status == 2);
    CHECK(site.must({"ensure"}).says("start_offset 10 days -> 5 days"));
    CHECK(policy(site) == "5 days|02:00:00|03:00:00|f");
    CHECK(site.number(fmt::format("SELECT job_id FROM {}", refresh_jobs)) == job);
    CHECK(site.ebbkeep({"ensure", "--dry-run", "--detailed-exitcode"}).status == 0);
  }
}

TEST_CASE("a superseded declaration of a refresh policy is reported, and only ensure puts it back") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale})) {
    Site site(backend);
    Events events(site);
    events.declare(daily_sums("5 days"));
    const std::string other = site.folder().path() / "other.toml";
    std::filesystem::copy_file(site.config_file(), other);
    const auto from_other = [&](const std::string& command) { return run_program({{binary(), "-c", other, command}}); };
    CHECK(from_other("refresh").status == 0);
    events.declare(daily_sums("9 days"));
    site.must({"refresh"});

    CHECK(from_other("refresh").says("waiting"));
    CHECK(site.text("SELECT start_offset FROM ebbkeep.aggregates") == "9 days");
    CHECK(from_other("ensure").status == 0);
    CHECK(site.text("SELECT start_offset FROM ebbkeep.aggregates") == "5 days");
  }
}

TEST_CASE("field case: daily sums, 7-day retention and a 30-day refresh window are refused") {
  for (const Backend backend : backends({Backend::timescale})) {
    Site site(backend);
    Events events(site);
    make_continuous(site, events);
    const auto refused = [&](const std::string& aggregates) {
      events.declare(aggregates, "retention = \"7 days\"");
      const Outcome planned = site.ebbkeep({"ensure", "--dry-run"});
      const Outcome applied = site.ebbkeep({"ensure", "--fix"});
      INFO(planned.out, applied.out);
      CHECK(planned.says("would erase buckets"));
      CHECK(applied.status == 1);
      CHECK(site.count("timescaledb_information.jobs WHERE proc_name = 'policy_retention'") == 0);
    };
    refused(existing("start_offset = \"30 days\""));
    CHECK(policy(site).empty());
    add_policy(site, "interval '30 days'");
    refused(existing());
    refused("");
    site.ebbkeep({"purge"});
    CHECK(site.count("events") == 120);

    events.declare(existing("start_offset = \"3 days\""), "retention = \"7 days\"");
    const std::string before = events.stored();
    expire(site);
    CHECK(site.count("events") < 50);
    CHECK(events.stored() == before);
  }
  Site site(Backend::postgres);
  Events events(site);
  events.declare(daily_sums("30 days"), "retention = \"7 days\"");
  CHECK(site.ebbkeep({"ensure"}).status == 78);
  CHECK(site.count("pg_namespace WHERE nspname = 'ebbkeep'") == 0);
}

TEST_CASE("buckets whose chunks were dropped before ebbkeep came are safe from every refresh") {
  for (const Backend backend : backends({Backend::timescale})) {
    Site site(backend);
    Events events(site);
    make_continuous(site, events);
    site.sql("SELECT drop_chunks('events', interval '14 days')");
    const std::string before = events.stored();
    events.declare(existing("start_offset = \"35 days\""));
    CHECK(site.must({"ensure", "--dry-run"}).says("are gone"));
    site.must({"ensure"});
    site.sql(fmt::format("CALL run_job({})", site.number(fmt::format("SELECT job_id FROM {}", refresh_jobs))));
    site.must({"write", "events"}, events.json({events.today - 30 * day, 1, 100}));
    site.must({"refresh"});
    CHECK(site.must({"refresh", "--from", "2000-01-01", "--to", wall_time(events.today)}).says("stay as they are"));
    CHECK(events.stored() == before);
    CHECK(site.ebbkeep({"ensure", "--dry-run", "--detailed-exitcode"}).status == 0);
  }
}

TEST_CASE("a late row refreshes its bucket in an existing continuous aggregate, however that is aligned") {
  for (const Backend backend : backends({Backend::timescale})) {
    for (const auto& [stamp, bucket] : {std::pair{Stamp::instant, "time_bucket('1 day', at, 'Asia/Kolkata')"},
                                        std::pair{Stamp::milliseconds, "time_bucket(86400000::bigint, at)"}}) {
      const std::string expression = bucket;
      INFO(expression);
      Site site(backend);
      Events events(site, stamp);
      if (stamp == Stamp::milliseconds) {
        site.sql(
            "SELECT create_hypertable('events', 'at', chunk_time_interval => 604800000); "
            "CREATE FUNCTION ms() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT (extract(epoch FROM now()) * "
            "1000)::bigint'; "
            "SELECT set_integer_now_func('events', 'public.ms')");
      }
      make_continuous(site, events, expression);
      events.declare(existing("start_offset = \"3 days\""));
      site.must({"refresh"});
      enqueue(site,
              {events.json({events.today - 20 * day, 1, 100}), events.json({events.today - 10 * day - 1, 1, 100})},
              "events");
      site.must({"drain"});
      CHECK(site.number("SELECT sum(total) FROM daily") == site.number("SELECT sum(value) FROM events"));
      CHECK(site.ebbkeep({"ensure", "--dry-run", "--detailed-exitcode"}).status == 0);
    }
  }
}

TEST_CASE("existing continuous aggregates on top of each other are refreshed lowest first, whatever their columns") {
  for (const Backend backend : backends({Backend::timescale})) {
    Site site(backend);
    Events events(site);
    make_continuous(site, events);
    // The source starts on the last day of a month, which must not pass for a loss of that month's other days.
    const std::int64_t month_end =
        site.number("SELECT extract(epoch FROM date_trunc('month', now() - interval '70 days', 'UTC'))") - 1;
    events.insert({{month_end, 1, 1}});
    site.sql("CALL refresh_continuous_aggregate('daily', NULL, NULL)");
    site.sql(
        "CREATE MATERIALIZED VIEW all_months WITH (timescaledb.continuous) AS "
        "SELECT time_bucket('1 month', bucket) AS month, sum(total) AS total FROM daily GROUP BY 1");
    events.declare(existing() + "[aggregates.all_months]");
    site.must({"refresh"});
    site.must({"write", "events"}, events.json({month_end, 1, 100}));
    CHECK(site.number("SELECT total FROM all_months ORDER BY month LIMIT 1") == 101);
  }
}

TEST_CASE("the daemon closes the hole that a native job's missed runs leave, unless the job is paused") {
  for (const Backend backend : backends({Backend::timescale})) {
    Site site(backend);
    Events events(site);
    make_continuous(site, events);
    site.sql("DELETE FROM events WHERE at > now() - interval '20 days'");
    site.sql("CALL refresh_continuous_aggregate('daily', NULL, NULL)");
    events.fill(19, 2);
    const std::int64_t job = add_policy(site, "interval '3 days'");
    site.sql(
        fmt::format("SELECT alter_job({}, scheduled => false); "
                    "CREATE MATERIALIZED VIEW witness AS SELECT clock_timestamp() AS at",
                    job));
    events.declare(existing() + "[aggregates.witness]\nschedule_interval = \"100 ms\"");
    const Daemon daemon(site);
    for (int round = 0; round < 2; ++round) {
      const std::string last = site.text("SELECT at FROM witness");
      CHECK(eventually([&] { return site.text("SELECT at FROM witness") != last; }));
    }
    CHECK(events.total("daily", events.today - 10 * day) == "NULL");
    site.sql(fmt::format("SELECT alter_job({}, scheduled => true)", job));
    CHECK(eventually([&] { return events.stored() == events.recomputed(); }));
  }
}

}  // namespace
}  // namespace ebbkeep::test
