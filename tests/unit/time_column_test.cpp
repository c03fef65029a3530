#include "core/time/time_column.h"

#include <doctest/doctest.h>

namespace ebbkeep {
namespace {

using namespace std::chrono_literals;
using std::chrono::sys_days;

TimeColumn wall_time_in(const std::string& zone) {
  return {.kind = TimeKind::local, .zone = zone};
}

}  // namespace

TEST_CASE("a month has passed only once it has on the calendars of both UTC and the declared zone") {
  const Instant now = sys_days{2027y / 3 / 28} + 16h;
  const Interval month{.months = 1};
  CHECK(TimeColumn{}.cutoff(now, month) == sys_days{2027y / 2 / 28} + 16h);
  // It is 29 March there, and February has no such day.
  CHECK(wall_time_in("Asia/Tokyo").cutoff(now, month) == sys_days{2027y / 2 / 27} + 16h);
  // It is still 31 March there.
  CHECK(wall_time_in("America/Lima").cutoff(sys_days{2027y / 4 / 1} + 1h, month) == sys_days{2027y / 3 / 1} + 1h);
  // Its clocks were an hour further ahead in July.
  CHECK(wall_time_in("Europe/Athens").cutoff(sys_days{2027y / 1 / 4} + 17h, {.months = 6}) ==
        sys_days{2026y / 7 / 4} + 16h);
  CHECK(wall_time_in("Asia/Tokyo").cutoff(now, {.days = 28}) == now - 28 * 24h);
}

TEST_CASE("a zone's past lag covers daylight saving and moves of the zone") {
  const Instant july = sys_days{2026y / 7 / 1};
  CHECK(wall_time_in("UTC").past_lag(july) == 0h);
  CHECK(wall_time_in("America/New_York").past_lag(july) == 1h);
  CHECK(wall_time_in("America/New_York").past_lag(sys_days{2026y / 1 / 1}) == 0h);
  CHECK(wall_time_in("Pacific/Apia").past_lag(july) == 24h + 30min);
}

}  // namespace ebbkeep
