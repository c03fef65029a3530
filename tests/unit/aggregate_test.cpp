#include <doctest/doctest.h>
#include <rapidcheck.h>

#include "core/rollup/aggregate_planner.h"
#include "core/rollup/erosion.h"
#include "core/text/text.h"

namespace ebbkeep {
namespace {

using namespace std::chrono_literals;
namespace chrono = std::chrono;

constexpr Instant now = chrono::sys_days{2026y / 3 / 18} + 10h + 20min;

Instant on(chrono::year_month_day date) {
  return chrono::sys_days{date};
}

Grid grid(const char* width) {
  return {parse_interval(width)};
}

RefreshPolicy policy(const char* start, const char* end, const char* schedule = "1 hour") {
  return {parse_interval(start), parse_interval(end), parse_interval(schedule)};
}

/// A daily aggregate that is yet to be made, over a hypertable.
struct Scene {
  Aggregate aggregate{
      .declared = {.name = "daily",
                   .definition = AggregateDefinition{"events", parse_interval("1 day"), {}, {{"n", "count(*)"}}}},
      .is_declared = true,
      .declared_source = {.name = "events",
                          .relation = {.name = {"public", "events"},
                                       .kind = RelationKind::hypertable,
                                       .columns = {{"at", "timestamptz", TimeKind::instant}},
                                       .hypertable = Hypertable{.time_column = "at"}},
                          .declared_time = {"at"}}};
  Server server{.timescale = Timescale::full, .now = now};

  [[nodiscard]] AggregatePlan plan() const {
    return plan_aggregate(aggregate, server, {.time = aggregate.declared_source.time(), .on_hypertable = true}, {});
  }
  [[nodiscard]] std::string start() const { return to_string(plan().policy.start_offset); }
  void bucket(const char* width) { aggregate.declared.definition.value().bucket = parse_interval(width); }
  void time(TimeKind kind, std::optional<TimeUnit> unit) {
    aggregate.declared_source.relation.columns[0].time_kind = kind;
    aggregate.declared_source.declared_time.unit = unit;
  }
};

TEST_CASE("weeks start on Monday, and months count from January") {
  CHECK(grid("1 week").around(now) == Span{on(2026y / 3 / 16), on(2026y / 3 / 23)});
  CHECK(grid("3 months").around(now) == Span{on(2026y / 1 / 1), on(2026y / 4 / 1)});
  CHECK(grid("1 year").around(on(1969y / 12 / 31)) == Span{on(1969y / 1 / 1), on(1970y / 1 / 1)});
  CHECK(grid("1 month").end_of(on(2026y / 3 / 1) - 2h) == on(2026y / 4 / 1) - 2h);
  CHECK(aligned_with_epoch(parse_interval("15 minutes")));
  CHECK_FALSE(aligned_with_epoch(parse_interval("1 week")));
}

TEST_CASE("local buckets tile time through every kind of clock change, and runs list exactly those buckets") {
  CHECK(Grid{.width = parse_interval("1 day"), .zone = "Europe/Prague"}.around(on(2026y / 3 / 29)) ==
        Span{on(2026y / 3 / 29) - 1h, on(2026y / 3 / 30) - 2h});
  CHECK(rc::check([] {
    const Grid local{
        .width = parse_interval(*rc::gen::element("1 hour", "90 minutes", "6 hours", "1 day", "1 week", "1 month")),
        .zone = *rc::gen::element("Europe/Prague", "America/Havana", "America/Sao_Paulo", "Australia/Lord_Howe",
                                  "Pacific/Apia"),
        .column_zone = *rc::gen::element<std::optional<std::string>>(std::nullopt, "America/New_York")};
    const Instant from =
        local.floor(on(2011y / 1 / 1) + chrono::hours{*rc::gen::resize(100, rc::gen::inRange(0, 9000))});
    Instant reached = from;
    for (const BucketRun& run : bucket_runs(local, {from, local.ceil(from + chrono::days{20})})) {
      RC_ASSERT(run.span.from == reached);
      while (reached < run.span.to) {
        const Span bucket{reached, run.single ? run.span.to : reached + nominal(local.width)};
        RC_ASSERT(local.around(bucket.from) == bucket && local.around(bucket.to - 1us) == bucket);
        reached = bucket.to;
      }
    }
  }));
}

TEST_CASE("a recheck waits for its period and for the rest that all aggregates share") {
  Aggregate aggregate{.relation = {.kind = RelationKind::continuous_aggregate},
                      .record = AggregateRecord{.filled = true}};
  CHECK(recheck_due(aggregate, now));
  aggregate.record->rechecks_rest_until = now + recheck_rest(1s);
  CHECK_FALSE(recheck_due(aggregate, now + 98s));
  CHECK(recheck_due(aggregate, now + 99s));
  aggregate.record->recheck.due_at = now + recheck_period(policy("1 year", "1 day", "1 month"));
  CHECK_FALSE(recheck_due(aggregate, now + 11h));
  CHECK(recheck_due(aggregate, now + 12h));
}

TEST_CASE("buckets tile time, and a loose grid's reach holds the true bucket") {
  CHECK(rc::check([] {
    const Instant time = now + Duration{*rc::gen::inRange<std::int64_t>(-4'000'000'000'000'000, 1'000'000'000'000'000)};
    const Grid exact = grid(*rc::gen::element("1 s", "7 minutes", "1 hour", "1 day", "1 week", "1 month", "5 months"));
    const Span bucket = exact.around(time);
    RC_ASSERT(bucket.from <= time && time < bucket.to);
    RC_ASSERT(exact.floor(bucket.to - 1us) == bucket.from && exact.floor(bucket.to) == bucket.to);
    RC_ASSERT(exact.ceil(bucket.from) == bucket.from && exact.ceil(bucket.from + 1us) == bucket.to);
    const Span reach = Grid{exact.width, false}.around(time);
    RC_ASSERT(reach.from <= bucket.from && bucket.to <= reach.to);
  }));
}

TEST_CASE("a refresh window holds whole buckets and never the open one") {
  CHECK(refresh_window(grid("1 hour"), policy("3 hours", "1 hour"), now) == Span{now - 200min, now - 80min});
  CHECK(refresh_window(grid("1 day"), policy("2 days", "0 s"), now) == Span{on(2026y / 3 / 16), on(2026y / 3 / 18)});
  CHECK(refresh_window(grid("1 month"), policy("3 days", "1 hour"), now).empty());
  CHECK(late_age(policy("3 hours", "1 hour")) == 2h);
}

TEST_CASE("progress moves only over spans that leave no gap, and stays open from the window's start") {
  const RefreshProgress before{now, now + 2h};
  const Span window{now + 5h, now + 8h};
  CHECK(advanced(before, {now, now + 8h}, window) == RefreshProgress{now + 5h, now + 8h});
  CHECK(advanced(before, {now + 2h, now + 8h}, window) == RefreshProgress{now, now + 8h});
  CHECK(advanced(before, {now + 3h, now + 8h}, window) == before);
  CHECK(advanced(before, {now - 9h, now - 8h}, window) == before);
}

TEST_CASE("late rows in neighbouring buckets make one run, and a gap ends it") {
  const std::vector<Span> late{{now, now}, {now + 1h, now + 100min}, {now + 5h, now + 5h}};
  CHECK(first_late_run(grid("1 hour"), late) == Span{now - 20min, now + 160min});
  CHECK_FALSE(first_late_run(grid("1 hour"), {}));
}

TEST_CASE("the default window is a month, widened to two buckets and shortened to fit each retention") {
  Scene scene;
  CHECK(scene.plan().policy == policy("1 month", "1 hour"));
  scene.aggregate.declared_source.retention = parse_interval("7 days");
  CHECK(scene.start() == "6 days");
  scene.aggregate.declared.retention = parse_interval("4 days");
  CHECK(scene.start() == "3 days");

  scene = {};
  scene.bucket("1 month");
  CHECK(scene.start() == "2 months 2 days 1 hour");
  CHECK(scene.plan().window);
  scene.aggregate.declared_source.retention = parse_interval("45 days");
  CHECK_FALSE(scene.plan().window);
  CHECK(scene.plan().plan.steps.size() == 1);
}

TEST_CASE("a native window never starts before the horizon") {
  CHECK(rc::check([] {
    Scene scene;
    const Instant horizon = now - chrono::minutes{*rc::gen::inRange(0, 100'000)};
    scene.aggregate.declared_source.horizon = horizon;
    if (*rc::gen::arbitrary<bool>()) scene.aggregate.declared.start_offset = Interval{.days = *rc::gen::inRange(1, 90)};
    const std::optional<NativeWindow> window = scene.plan().window;
    if (window) RC_ASSERT(now - window->start_offset.value() >= horizon);
  }));
}

TEST_CASE("the form follows the edition, the column and the bucket") {
  Scene scene;
  CHECK(scene.plan().form == Form::continuous);
  scene.time(TimeKind::integer, TimeUnit::s);
  CHECK(scene.plan().form == Form::continuous);
  scene.bucket("1 month");
  CHECK(scene.plan().form == Form::rollup);
  scene.bucket("500 ms");
  CHECK(scene.plan().plan.state() == State::blocked);
  scene.time(TimeKind::date, std::nullopt);
  scene.bucket("36 hours");
  CHECK(scene.plan().plan.state() == State::blocked);
  scene = {};
  scene.server.timescale = Timescale::apache;
  CHECK(scene.plan().form == Form::rollup);
}

TEST_CASE("stored buckets are kept up to the last that may have lost rows") {
  using enum Agreement;
  const auto last = [](const std::vector<Agreement>& agreements, bool intact) {
    std::vector<ComparedBucket> buckets;
    buckets.reserve(agreements.size());
    for (const Agreement each : agreements) buckets.push_back({now + chrono::days{buckets.size()}, each});
    const std::optional<Instant> start = last_eroded(buckets, now + chrono::days{2}, intact);
    return start ? (*start - now) / chrono::days{1} : -1;
  };
  CHECK(last({same, other_values, same}, false) == -1);
  CHECK(last({no_rows, same, fewer_rows, same}, false) == 2);
  CHECK(last({same, unknown, same, unknown}, true) == 1);
  CHECK(last({same, unknown, unknown, unknown}, true) == 3);
}

}  // namespace
}  // namespace ebbkeep
