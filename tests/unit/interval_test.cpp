#include "core/time/interval.h"

#include <doctest/doctest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <stdexcept>

using namespace ebbkeep;
using namespace std::chrono_literals;

namespace {

namespace chrono = std::chrono;

constexpr Interval time_of(Duration duration) {
  return {.micros = duration.count()};
}

/// The days on which month arithmetic can differ, over leap years and the century that has none.
const std::vector<Instant>& dates() {
  static const auto all = [] {
    std::vector<Instant> days;
    for (chrono::sys_days day = 2092y / 1 / 1; day < chrono::sys_days{2110y / 1 / 1}; day += chrono::days{1}) {
      const auto of_month = chrono::year_month_day{day}.day();
      if (of_month == 1d || of_month >= 28d) days.emplace_back(day);
    }
    return days;
  }();
  return all;
}

}  // namespace

TEST_CASE("an interval is read as people and PostgreSQL write it") {
  const std::vector<std::pair<std::string, Interval>> spellings{
      {"90 days", {.days = 90}},
      {" 90 Days\t", {.days = 90}},
      {"90\u00a0days", {.days = 90}},
      {"90d", {.days = 90}},
      {"@ 90 days", {.days = 90}},
      {"90 0:00:00", {.days = 90}},
      {"P90D", {.days = 90}},
      {"2 weeks", {.days = 14}},
      {"1 mon 15 days", {1, 15}},
      {"1.5 months", {1, 15}},
      {"1 year 6 mons", {18}},
      {"1 year, 6 months", {18}},
      {"1 year and 6 months", {18}},
      {"1y6mo", {18}},
      {"1.5 years", {18}},
      {"1-6", {18}},
      {"P1Y6M", {18}},
      {"24 months", {24}},
      {"2 years", {24}},
      {"PT6M", time_of(6min)},
      {"500 ms", time_of(500ms)},
      {".5s", time_of(500ms)},
      {"1h30m", time_of(90min)},
      {"100:00:00", time_of(100h)},
      {"+1-2 +3 +4:05:06.000007", {14, 3, time_of(4h + 5min + 6s + 7us).micros}},
      {"0", {}},
      {"@ 0", {}},
      {"PT0S", {}},
  };
  for (const auto& spelling : spellings) {
    CAPTURE(spelling.first);
    CHECK(parse_interval(spelling.first) == spelling.second);
  }
  CHECK(parse_interval("1 month") != parse_interval("30 days"));
  CHECK(parse_interval("1 day") != parse_interval("24 hours"));
}

TEST_CASE("a bad interval is refused with its cause") {
  const std::vector<std::pair<const char*, std::vector<std::string>>> causes{
      {"no unit", {"90", "1 day 5", "1,000 days", "1,5 days", "1 000 days"}},
      {"ambiguous", {"6m", "6 M", "1y6m", "1d 6m"}},
      {"negative", {"-5 days", "@ 5 days ago", "1 mon -1 days", "P-1D", "-1-2", "3 -4:00:00"}},
      {"out of range", {"99999999999999999999 days", "4294967386 days", "10000 years", "9999 years 999 months"}},
      {"unknown unit", {"90 dyas", "1e3 days"}},
      {"twice", {"1 day 2 days", "1 hour 02:00:00"}},
      {"not an interval", {"", "days", "P", "P1", "P1DT", "1:60", "30-90", "1 day,", "1:30.5"}},
  };
  for (const auto& cause : causes) {
    for (const auto& text : cause.second) {
      CAPTURE(text);
      CHECK_THROWS_WITH_AS(parse_interval(text), doctest::Contains(cause.first), std::invalid_argument);
    }
  }
}

TEST_CASE("a printed interval reads back unchanged") {
  CHECK(to_string(Interval{18}) == "1 year 6 months");
  CHECK(to_string(time_of(1500ms)) == "1 second 500 milliseconds");
  CHECK(rc::check([] {
    const Interval interval{*rc::gen::inRange(0, 5000), *rc::gen::inRange(0, 100'000),
                            *rc::gen::inRange<std::int64_t>(0, 1'000'000'000'000'000)};
    RC_ASSERT(parse_interval(to_string(interval)) == interval);
  }));
}

TEST_CASE("subtracting an interval clamps the day of the month") {
  const Instant end_of_march = chrono::sys_days{2024y / 3 / 31} + 5h;
  CHECK(end_of_march - Interval{1} == chrono::sys_days{2024y / 2 / 29} + 5h);
  CHECK(end_of_march - Interval{13, 1, time_of(6h).micros} == chrono::sys_days{2023y / 2 / 26} + 23h);
}

TEST_CASE("an interval is longer only when it is so on every date") {
  CHECK_FALSE(never_shorter({.months = 1}, {.days = 30}));
  CHECK_FALSE(never_shorter({.days = 30}, {.months = 1}));
  CHECK(never_shorter({.months = 1}, {.days = 28}));
  CHECK(never_shorter({.days = 31}, {.months = 1}));
  CHECK(never_shorter({.months = 12}, {.days = 365}));
  CHECK_FALSE(never_shorter({.months = 48}, {.days = 1461}));
  CHECK(longest({.months = 12}) == chrono::days{366});
  CHECK(nominal({.months = 12}) == chrono::days{360});

  CHECK(rc::check([] {
    const auto within = [](int from, int to) { return *rc::gen::resize(100, rc::gen::inRange(from, to)); };
    const Interval a{within(0, 50), within(0, 1600), time_of(within(0, 3) * 12h).micros};
    Interval b{within(0, 50), 0, time_of(within(0, 3) * 12h).micros};
    // Close calls are the ones that can go wrong.
    b.days = std::max(0, a.days + (a.months - b.months) * 487 / 16 + within(-4, 5));
    RC_ASSERT(never_shorter(a, b) == std::ranges::all_of(dates(), [&](Instant day) { return day - a <= day - b; }));
    Duration most{};
    for (const auto day : dates()) most = std::max(most, day - (day - a));
    RC_ASSERT(longest(a).count() == most.count());
  }));
}
