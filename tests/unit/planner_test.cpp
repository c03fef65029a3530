#include "core/plan/planner.h"

#include <array>
#include <random>

#include <doctest/doctest.h>

#include "core/model/expiry.h"
#include "core/plan/authorship.h"
#include "core/plan/job_health.h"
#include "core/text/text.h"
#include "core/time/format.h"

namespace ebbkeep::test {
namespace {

using namespace std::chrono_literals;

constexpr Instant today = std::chrono::sys_days{2026y / 3 / 31};

Expiry keeping(const char* retention) {
  return {.time = {"at"}, .retention = parse_interval(retention)};
}

Table recorded(const Expiry& declared, const std::optional<Expiry>& in_force) {
  Table table{.declared = {.name = "t", .expiry = declared}, .in_force = in_force};
  table.relation = {.name = {"public", "t"}, .kind = RelationKind::table};
  table.relation.columns = {{"at", "timestamptz", TimeKind::instant}, {"other", "timestamptz", TimeKind::instant}};
  table.record = Record{.name = "t", .time = declared.time};
  return table;
}

Table with_job(Table table, const std::optional<NativeJob>& job) {
  table.relation.kind = RelationKind::hypertable;
  table.relation.hypertable = Hypertable{.time_column = "at", .retention_job = job};
  return table;
}

/// `risk/job change` of the retention step, or `none`.
std::string verdict(const Table& table, bool expires_rows = true, const JobEnvironment& job = {}) {
  const Plan plan =
      plan_table(table, {.timescale = Timescale::full}, {.expires_rows = expires_rows, .job = job}, Config{});
  const Step* step = plan.step(StepKind::retention);
  if (step == nullptr) return "none";
  return std::string(to_string(step->risk)) +
         std::array{"", "/add", "/alter", "/remove"}.at(static_cast<std::size_t>(step->job));
}

TEST_CASE("planner: a first retention is attended only when it would expire rows") {
  CHECK(verdict(recorded(keeping("30 days"), std::nullopt)) == "attended");
  CHECK(verdict(recorded(keeping("30 days"), std::nullopt), false) == "safe");
}

TEST_CASE("planner: whatever expires rows sooner is destructive, even with no row at stake") {
  Expiry guarded = keeping("30 days");
  guarded.keep_where = "hold";
  guarded.archive_to = "cold";
  const std::vector<void (*)(Expiry&)> edits{[](Expiry& e) { e.retention = parse_interval("29 days"); },
                                             [](Expiry& e) { e.retention = parse_interval("1 month"); },
                                             [](Expiry& e) { e.time.column = "other"; },
                                             [](Expiry& e) { e.time.zone = "Asia/Tokyo"; },
                                             [](Expiry& e) { e.keep_where = "hold AND true"; },
                                             [](Expiry& e) { e.keep_where.reset(); },
                                             [](Expiry& e) { e.archive_to.reset(); }};
  for (const auto edit : edits) {
    Expiry edited = guarded;
    edit(edited);
    CAPTURE(describe_change(guarded, edited));
    CHECK(verdict(recorded(edited, guarded), false) == "destructive");
  }
  CHECK(verdict(recorded(keeping("30 days"), Expiry{.time = {"at"}}), false) == "destructive");
  CHECK(verdict(recorded(guarded, keeping("30 days"))) == "safe");
  CHECK(verdict(recorded(keeping("31 days"), keeping("1 month"))) == "safe");
  CHECK(verdict(recorded(Expiry{.time = {"at"}}, guarded)) == "safe");
  CHECK(verdict(recorded(keeping("2 years"), keeping("24 months"))) == "none");
}

TEST_CASE("planner: a live job counts as a policy in force") {
  const NativeJob year{.id = 1, .after = parse_interval("1 year")};
  NativeJob paused = year;
  paused.paused = true;
  CHECK(verdict(with_job(recorded(keeping("12 months"), std::nullopt), year)) == "safe");
  CHECK(verdict(with_job(recorded(keeping("2 years"), std::nullopt), year)) == "safe/alter");
  CHECK(verdict(with_job(recorded(keeping("90 days"), std::nullopt), year)) == "destructive/alter");
  CHECK(verdict(with_job(recorded(keeping("90 days"), keeping("90 days")), year)) == "destructive/alter");
  CHECK(verdict(with_job(recorded(keeping("1 year"), keeping("1 year")), paused)) == "none");
  CHECK(verdict(with_job(recorded(keeping("1 year"), keeping("1 year")), NativeJob{.by_creation = true})) == "none");

  Expiry guarded = keeping("1 year");
  guarded.keep_where = "hold";
  CHECK(verdict(with_job(recorded(guarded, keeping("1 year")), year)) == "safe/remove");
  CHECK(verdict(with_job(recorded(guarded, keeping("1 year")), paused)) == "attended/remove");

  Table stripped = with_job(recorded(keeping("1 year"), keeping("1 year")), std::nullopt);
  CHECK(verdict(stripped) == "safe/add");
  stripped.record->owns_retention_job = true;
  CHECK(verdict(stripped) == "attended/add");
}

TEST_CASE("planner: a zoneless column gets a native job only where the job would not come early") {
  Table table = with_job(recorded(keeping("1 year"), keeping("1 year")), std::nullopt);
  table.relation.columns[0] = {"at", "timestamp", TimeKind::local};
  CHECK(verdict(table, true, {.zone = "UTC"}) == "none");
  CHECK(mechanism(table, {.timescale = Timescale::full}) == Mechanism::chunks);
  table.declared.expiry.time.zone = table.in_force->time.zone = table.record->time.zone = "Europe/Athens";
  const JobEnvironment athens{.zone = "Europe/Athens", .zone_lead = 1h, .zone_has_daylight_saving = true};
  CHECK(verdict(table, true, athens) == "safe/add");
  CHECK(verdict(table, true, {.zone = "UTC", .zone_lead = -2h}) == "safe/add");
  CHECK(verdict(table, true, {.zone = "Asia/Tokyo", .zone_lead = 7h}) == "none");
  CHECK(verdict(table, true, {}) == "none");
  table.declared.expiry.retention = table.in_force->retention = parse_interval("6 hours");
  CHECK(verdict(table, true, athens) == "none");
  table.record->owns_retention_job = true;
  CHECK(verdict(table, true, athens) == "attended");
}

TEST_CASE("planner: a job that could drop a kept row is removed") {
  const Table table =
      with_job(recorded(keeping("30 days"), keeping("30 days")), NativeJob{.after = Interval{.days = 30}});
  CHECK(verdict(table) == "none");
  CHECK(verdict(table, true, {.tiered = true}) == "safe/remove");
  CHECK(verdict(table, true, {.partitioning_function = true}) == "safe/remove");

  const auto after_creation = [&](int days) {
    return verdict(with_job(table, NativeJob{.after = Interval{.days = days}, .by_creation = true}), true,
                   {.chunk_lead = std::chrono::days{7}});
  };
  CHECK(after_creation(30) == "safe/remove");
  CHECK(after_creation(35) == "destructive");
  CHECK(after_creation(40) == "none");
}

TEST_CASE("planner: the engine goes on while the loss of keep_where waits") {
  Expiry guarded = keeping("1 year");
  guarded.keep_where = "hold";
  CHECK(mechanism(with_job(recorded(keeping("1 year"), guarded), std::nullopt), {.timescale = Timescale::full}) ==
        Mechanism::engine);
}

TEST_CASE("planner: the engine covers a hypertable that a foreign key references") {
  Table table = with_job(recorded(keeping("1 year"), keeping("1 year")), NativeJob{.after = parse_interval("1 year")});
  table.relation.referenced = true;
  CHECK(verdict(table) == "safe/remove");
  CHECK(mechanism(table, {.timescale = Timescale::full}) == Mechanism::engine);
}

TEST_CASE("planner: enabling compression names the columns whose equal values would get one spelling") {
  Table table = with_job(recorded(keeping("30 days"), keeping("30 days")), std::nullopt);
  table.declared.compress_after = parse_interval("7 days");
  table.declared.layout.segmentby = {{"rate"}};
  table.relation.columns.insert(table.relation.columns.end(),
                                {{"mail", "citext"}, {"rate", "numeric"}, {"sum", "numeric"}});
  const Plan plan = plan_table(table, {.timescale = Timescale::full}, {}, Config{});
  const Step* step = plan.step(StepKind::enable_compression);
  REQUIRE(step != nullptr);
  REQUIRE(step->consequences.size() == 2);
  CHECK(step->consequences[0].what.starts_with("values of mail"));
  CHECK(step->consequences[1].what.starts_with("values of rate"));
}

TEST_CASE("expiry: what two rules have in common reaches no further than either, on any date") {
  std::mt19937 random(7);
  const auto draw = [&] {
    return Expiry{.time = {"at"},
                  .retention = Interval{static_cast<int>(random() % 14), 1 + static_cast<int>(random() % 70)}};
  };
  for (int round = 0; round < 2000; ++round) {
    const Expiry mine = draw();
    const Expiry theirs = draw();
    const Instant now = today + std::chrono::days{random() % 1500};
    const Instant cutoff = now - *std::get<Expiry>(common_expiry(mine, theirs, now)).retention;
    REQUIRE(cutoff == std::min(now - *mine.retention, now - *theirs.retention));
    if (!expires_sooner(mine, theirs)) REQUIRE(now - *mine.retention <= now - *theirs.retention);
  }
}

TEST_CASE("authorship: a replaced declaration stays replaced until its own file is read again") {
  // Planning may come long after the clock was read.
  const Server server{.now = today, .seen_at = std::chrono::steady_clock::now() - 10min};
  const Config first{.origin = "a:/etc/one.toml", .loaded_at = server.seen_at - 1h};
  const Config second{.origin = "b:/etc/two.toml", .loaded_at = first.loaded_at};
  Record record{.applied_at = today - 1min};
  sign(record, "A", first);
  CHECK_FALSE(superseded(record, "B", second, server));
  sign(record, "B", second);
  CHECK(superseded(record, "A", first, server));
  CHECK_FALSE(superseded(record, "B", second, server));
  // The second file is edited and applied by a command, while its daemon still holds the old text.
  sign(record, "C", second);
  CHECK(superseded(record, "B", second, server));
  CHECK_FALSE(superseded(record, "B", Config{.origin = second.origin, .loaded_at = server.seen_at}, server));
}

TEST_CASE("job health: each trouble is named") {
  const Server server{.scheduler_running = true, .now = today};
  const auto trouble = [](const NativeJob& job, const Server& on) {
    return job_trouble(job, "retention", on).value_or(Problem{"fine"}).fact;
  };
  CHECK(trouble({.id = 7, .next_start = today - 1min}, server) == "fine");
  CHECK(trouble({.id = 7, .next_start = today - 3h}, server) == "retention job 7 is 3 h overdue");
  CHECK(trouble({.id = 7, .running = true, .next_start = today - 3h}, server) == "fine");
  CHECK(trouble({.id = 7, .paused = true}, server) == "retention job 7 is paused");
  CHECK(trouble({.id = 7, .failing = true, .error = "no"}, server) == "retention job 7 failed its last run: no");
  CHECK(trouble({.id = 7}, {}) == "retention job 7 has no scheduler to run it");
}

TEST_CASE("text: figures read as people write them") {
  CHECK(format_count(-1234567) == "-1,234,567");
  CHECK(format_count(999) == "999");
  CHECK(counted(2, "batch") == "2 batches");
  CHECK(format_bytes(1536) == "1.5 kB");
  CHECK(format_bytes(in_place_limit) == "100 MB");
  CHECK(format_instant(today + 1500ms) == "2026-03-31T00:00:01.500000Z");
  CHECK(printable("a\nb\033[0m") == "a\\nb\\x1b[0m");
  CHECK(shell_word("it's") == "'it'\\''s'");
}

}  // namespace
}  // namespace ebbkeep::test
