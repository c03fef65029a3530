#include <algorithm>
#include <random>

#include <doctest/doctest.h>

#include "core/partition/bounds.h"
#include "core/partition/ranges.h"

namespace ebbkeep::test {
namespace {

using namespace partition;
using namespace std::chrono_literals;

const TimeColumn utc{"at", "timestamptz", TimeKind::instant};
const TimeColumn athens{"at", "timestamptz", TimeKind::instant, {}, "Europe/Athens"};

Position at(const std::string& text) {
  return position_of(utc, text).value();
}

TEST_CASE("partition bounds: days, weeks and months follow the calendar of the declared zone") {
  const Position now = at("2026-10-24 22:30:00");
  CHECK(next_time_bound(utc, {.days = 1}, now) == at("2026-10-25"));
  CHECK(next_time_bound(utc, {.days = 7}, now) == at("2026-10-26"));
  CHECK(next_time_bound(utc, {.months = 3}, now) == at("2027-01-01"));
  CHECK(next_time_bound(athens, {.days = 1}, now) == at("2026-10-26 00:00:00+02"));
  CHECK(range_label({"at", "", athens}, at("2026-10-25 00:00:00+03")) == "p20261025");
  CHECK(range_label({"at", "", utc}, at("2026-10-25 14:00:00")) == "p20261025_1400");
}

TEST_CASE("partition bounds: they rise without a hole through every clock change") {
  for (const char* zone : {"Europe/Athens", "America/Havana", "America/Santiago", "Australia/Lord_Howe"}) {
    const TimeColumn time{"at", "timestamptz", TimeKind::instant, {}, zone};
    for (const Interval interval : {Interval{.days = 1}, from_duration(1h)}) {
      for (Position now = at("2026-01-01"); now < at("2027-01-01"); now += Duration{50min}.count()) {
        const Position next = next_time_bound(time, interval, now);
        REQUIRE(next > now);
        REQUIRE(Duration{next - now} <= nominal(interval) + 1h);
      }
    }
  }
}

TEST_CASE("partition bounds: an id range follows the rate of rows, and not a jump of the sequence") {
  const auto samples = [](std::int64_t jump) {
    std::vector<IdSample> made;
    for (const std::int64_t newer : {0, 16, 32, 64, 128, 256, 512, 1024}) {
      made.push_back({newer, 5000 - 2 * newer + (newer < 64 ? jump : 0), -newer * Duration{1min}.count()});
    }
    return made;
  };
  CHECK(ids_per_interval(samples(0), 24h, false) == 2880);
  CHECK(ids_per_interval(samples(1'000'000'000), 24h, false) == 2880);
  CHECK(ids_per_interval(samples(0), 24000h, true) == 2048 * 16);
  CHECK_FALSE(ids_per_interval({{0, 1, 0}}, 24h, true));
  CHECK(next_id_bound(2880, 5001) == 7900);
  CHECK(next_id_bound(2880, highest - 5) == highest);
}

TEST_CASE("partition key: time where every unique key has it, else the increasing id") {
  Table table{.declared = {.expiry = {.time = {"at"}}}};
  table.relation.columns = {{"tenant", "integer", TimeKind::integer},
                            {.name = "id", .type = "bigint", .time_kind = TimeKind::integer, .has_default = true},
                            {"at", "timestamptz", TimeKind::instant},
                            {"name", "text"}};
  const auto chosen = [&](const std::vector<std::vector<std::string>>& keys) {
    table.relation.indexes.clear();
    for (const auto& columns : keys) table.relation.indexes.push_back({.columns = columns, .unique = true});
    const auto choice = choose_key(table, Dialect::postgres);
    return std::holds_alternative<Key>(choice) ? std::get<Key>(choice).column : "none";
  };
  CHECK(chosen({}) == "at");
  CHECK(chosen({{"id", "at"}}) == "at");
  CHECK(chosen({{"id"}}) == "id");
  CHECK(chosen({{"tenant", "id"}}) == "id");
  CHECK(chosen({{"tenant", "name"}}) == "none");
  CHECK(chosen({{"id"}, {"name"}}) == "none");
  table.declared.partition_by = "id";
  CHECK(chosen({{"id", "at"}}) == "id");
}

TEST_CASE("partition bounds: a date beyond the range of positions comes after all others") {
  CHECK(position_of(utc, "5874897-12-31") == highest);
}

TEST_CASE("partition ranges property: changes never overlap, misplace no row, and come to an end") {
  std::mt19937 random(11);
  for (int round = 0; round < 2000; ++round) {
    CAPTURE(round);
    const auto draw = [&](unsigned below) { return static_cast<Position>(random() % below); };
    std::vector<Range> existing;
    for (Position lower = draw(30); draw(6) > 0; lower = existing.back().upper + (draw(3) == 0 ? draw(25) : 0)) {
      existing.push_back({lower, lower + 1 + draw(25)});
    }
    std::vector<Position> rows;
    for (Position count = draw(12); count > 0; --count) {
      if (const Position row = draw(200); gap_at(existing, row)) rows.push_back(row);
    }
    const Position present = draw(150);
    const CatchAll catch_all{.may_detach = draw(5) > 0, .may_copy = draw(2) > 0};
    const auto inside = [&](const Range& range) {
      return std::ranges::count_if(rows, [&](Position row) { return range.contains(row); });
    };
    const RowFinder finder{[&](const Range& range) { return inside(range) > 0; },
                           [&](const Range& range) { return inside(range) < std::ssize(rows); }};
    for (int pass = 0;; ++pass) {
      REQUIRE(pass < 16);
      const auto next = [](Position position) { return position / 10 * 10 + 10; };
      Change change = plan_change(missing_ranges(existing, present, 10, next, highest - 1), finder, catch_all);
      if (change.empty()) break;
      for (const Range& range : change.created) REQUIRE((inside(range) > 0) == change.copies_catch_all);
      if (change.copies_catch_all) REQUIRE((catch_all.may_copy && catch_all.may_detach));
      if (change.catch_all_becomes) {
        REQUIRE(catch_all.may_detach);
        REQUIRE(inside(*change.catch_all_becomes) == std::ssize(rows));
        change.created.push_back(*change.catch_all_becomes);
      }
      existing.insert(existing.end(), change.created.begin(), change.created.end());
      std::ranges::sort(existing);
      for (std::size_t i = 1; i < existing.size(); ++i) REQUIRE(existing[i - 1].upper <= existing[i].lower);
      std::erase_if(rows, [&](Position row) { return !gap_at(existing, row); });
    }
    if (catch_all.may_detach && catch_all.may_copy) REQUIRE(ranges_from(existing, present).size() >= 11);
  }
}

}  // namespace
}  // namespace ebbkeep::test
