#include "core/schedule/schedule.h"

#include <doctest/doctest.h>

#include "core/plan/job_safety.h"
#include "core/schedule/rate_limiter.h"

namespace ebbkeep {
namespace {

using namespace std::chrono_literals;
using Action = Decision::Action;
using Decisions = std::vector<Decision>;

Unit purge_t() {
  return {Task::retention, "t"};
}

/// One plain table `t` with a retention in force.
Survey one_table() {
  const Expiry expiry{.time = {"at"}, .retention = Interval{.days = 30}};
  const Table table{.declared = {.name = "t", .expiry = expiry},
                    .relation = {.kind = RelationKind::table,
                                 .columns = {{.name = "at", .type = "timestamptz", .time_kind = TimeKind::instant}}},
                    .in_force = expiry};
  return {.catalog = {.server = {.now = Instant{24h * 20'000}}, .tables = {table}}};
}

TEST_CASE("schedule: a unit starts when it or its task is wanted, unless it is running or resting") {
  const Survey survey = one_table();
  CHECK(decide({{Task::retention}}, survey, {}) == Decisions{{purge_t()}});
  CHECK(decide({purge_t()}, survey, {}) == Decisions{{purge_t()}});
  CHECK(decide({{Task::retention, "other"}, {Task::drain}}, survey, {}).empty());
  CHECK(decide({purge_t()}, survey, {.running = {purge_t()}}).empty());
  CHECK(decide({purge_t()}, survey, {.resting = {purge_t()}}).empty());
}

TEST_CASE("schedule: a table without work is skipped only after a run that went well") {
  Survey survey = one_table();
  const Agenda was_idle{.idle = {purge_t()}};
  CHECK(decide({purge_t()}, survey, was_idle).at(0).action == Action::run);
  survey.without_work = {purge_t()};
  CHECK(decide({purge_t()}, survey, {}).at(0).action == Action::run);
  CHECK(decide({purge_t()}, survey, was_idle).at(0).action == Action::skip);
}

TEST_CASE("schedule: a retention job is postponed while the daemon does its work, or else between its runs") {
  Survey survey = one_table();
  Server& server = survey.catalog.server;
  server.timescale = Timescale::full;
  server.scheduler_running = true;
  Table& table = survey.catalog.tables[0];
  table.relation.kind = RelationKind::hypertable;
  table.relation.hypertable = {
      .time_column = "at",
      .retention_job = NativeJob{.after = Interval{.days = 30}, .schedule = {.days = 1}, .next_start = server.now}};
  NativeJob& job = table.relation.hypertable->retention_job.value();
  CHECK(decide({purge_t()}, survey, {}).at(0).action == Action::leave);
  CHECK(retention_job_start(table, server) == postponed_start);
  job.next_start = postponed_start;
  CHECK(decide({purge_t()}, survey, {}).at(0).action == Action::run);
  CHECK_FALSE(retention_job_start(table, server));

  job.by_creation = true;
  job.last_success = server.now - 23h;
  CHECK_FALSE(retention_job_start(table, server));
  job.last_success = server.now - 25h;
  CHECK(job_must_wait(table, server));
  job.after = Interval{.days = 31};
  CHECK_FALSE(job_must_wait(table, server));
  CHECK(retention_job_start(table, server) == server.now);
  for (const Expiry& longer : {Expiry{.time = {"at"}, .retention = Interval{.days = 30}, .keep_where = "hold"},
                               Expiry{.time = {"misspelt"}, .retention = Interval{.days = 365}}}) {
    Table edited = table;
    edited.declared.expiry = longer;
    edited.relation.hypertable->retention_job->by_creation = false;
    CHECK(job_must_wait(edited, server));
    CHECK_FALSE(retention_job_start(edited, server));
  }
  job.paused = true;
  CHECK_FALSE(retention_job_start(table, server));
  CHECK(decide({purge_t()}, survey, {}).at(0).action == Action::leave);
}

TEST_CASE("schedule: a hold on retention leaves the drain running") {
  for (const char* held : {"", "t"}) {
    Survey survey = one_table();
    survey.catalog.tables[0].declared.writes.deferred = true;
    survey.retention_holds[held] = {"paused", ""};
    CHECK(decide({{Task::retention}, {Task::drain}}, survey, {}) ==
          Decisions{{{Task::drain, "t"}}, {purge_t(), Action::leave}});
  }
}

TEST_CASE("schedule: a table is not purged before its retention is in force, or during a conversion") {
  Survey waiting = one_table();
  waiting.catalog.tables[0].in_force.reset();
  Survey converting = one_table();
  converting.catalog.tables[0].record = Record{.converting = true};
  for (const Survey& survey : {waiting, converting})
    CHECK(decide({purge_t()}, survey, {}).at(0).action == Action::leave);
}

TEST_CASE("schedule: a native job is run only without a scheduler or after being cancelled, and never when paused") {
  const Unit compress{Task::compression_job, "t"};
  Survey survey = one_table();
  Server& server = survey.catalog.server;
  server.timescale = Timescale::full;
  auto& job = survey.catalog.tables[0].relation.hypertable.emplace().compression_job.emplace(
      NativeJob{.next_start = server.now});
  const Agenda cancelled{.taken_over = {{compress, {}}}};
  CHECK(decide({compress}, survey, {}) == Decisions{{compress}});
  server.scheduler_running = true;
  CHECK(decide({compress}, survey, {}).empty());
  CHECK(decide({compress}, survey, cancelled) == Decisions{{compress}});
  job.paused = true;
  CHECK(decide({compress}, survey, cancelled).empty());
}

TEST_CASE("schedule: an aggregate waits for the one that it is built on") {
  Survey survey{.aggregates = {{"hourly", "t", true}, {"daily", "hourly", true}}};
  const Unit hourly{Task::refresh, "hourly"};
  CHECK(decide({{Task::refresh}}, survey, {}) == Decisions{{hourly}});
  CHECK(decide({{Task::refresh}}, survey, {.running = {hourly}}).empty());
  survey.aggregates[0].due = false;
  CHECK(decide({{Task::refresh}}, survey, {}) == Decisions{{{Task::refresh, "daily"}}});
}

TEST_CASE("schedule: how soon a unit runs again follows from how it ended") {
  const Config config;
  CHECK_FALSE(rest_after(Task::retention, {}, config));
  CHECK(rest_after(Task::retention, {.more = true, .took = 3s}, config) == 3s);
  CHECK(rest_after(Task::drain, {.more = true, .took = 3s}, config) == 0s);
  CHECK_FALSE(rest_after(Task::drain, {.more = true, .error = "failed"}, config));
  CHECK(rest_after(Task::refresh, {.hold = Hold{"replica_lag", ""}}, config) == 5s);
  CHECK(rest_after(Task::drift, {.error = "failed"}, config) == 30s);
  CHECK(rest_after(Task::drain, {.error = "lost", .interruption = TaskOutcome::Interruption::disconnected}, config) ==
        5s);
  CHECK(back_off({}, 2s, 5s) == 2s);
  CHECK(back_off(2s, 2s, 5s) == 4s);
  CHECK(back_off(4s, 2s, 5s) == 5s);
}

TEST_CASE("schedule: whenever a wait behind a job begins, the job is cancelled well within two seconds") {
  for (Duration first_look{}; first_look <= watch_period(false); first_look += 50ms) {
    Duration waited = first_look;
    while (!must_give_way({.behind = waited})) waited += watch_period(true);
    CHECK(waited <= 1200ms);
  }
  CHECK_FALSE(must_give_way({.own = 1h}));
  CHECK(must_give_way({.own = 1h, .behind = 0s}));
}

TEST_CASE("schedule: workers share a rate, and idle time earns nothing") {
  RateLimiter limiter;
  const RateLimiter::Time start{1h};
  CHECK(limiter.charge(start, 100, 100) == start + 1s);
  CHECK(limiter.charge(start, 50, 100) == start + 1500ms);
  CHECK(limiter.charge(start + 1h, 100, 100) == start + 1h + 1s);
}

}  // namespace
}  // namespace ebbkeep
