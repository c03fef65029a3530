#include "core/time/written_time.h"

#include <charconv>
#include <cmath>

#include "core/text/ascii.h"

namespace ebbkeep {
namespace {

using namespace std::chrono;

/// Takes exactly `width` digits that make at most `most`; -1 when they are not there.
int take_number(std::string_view& text, std::size_t width, int most) {
  if (text.size() < width) return -1;
  int number = 0;
  for (const char c : text.substr(0, width)) {
    if (!is_digit(c)) return -1;
    number = number * 10 + (c - '0');
  }
  text.remove_prefix(width);
  return number <= most ? number : -1;
}

Duration take_fraction(std::string_view& text) {
  const std::string_view digits = consume_while(text, is_digit);
  std::int64_t tenths = 0;  // Of a microsecond.
  for (std::size_t place = 0; place < 7; ++place)
    tenths = tenths * 10 + (place < digits.size() ? digits[place] - '0' : 0);
  return Duration{(tenths + 5) / 10};
}

std::optional<Duration> take_time_of_day(std::string_view& text) {
  const int hour = take_number(text, 2, 23);
  const int minute = consume(text, ":") ? take_number(text, 2, 59) : -1;
  const bool has_seconds = consume(text, ":");
  const int second = has_seconds ? take_number(text, 2, 59) : 0;
  if (hour < 0 || minute < 0 || second < 0) return std::nullopt;
  const Duration fraction = has_seconds && consume(text, ".") ? take_fraction(text) : Duration{};
  return hours{hour} + minutes{minute} + seconds{second} + fraction;
}

std::optional<Duration> read_offset(std::string_view text) {
  consume(text, " ");
  if (text == "Z" || text == "z" || text == "UTC") return Duration{};
  const bool behind = consume(text, "-");
  if (!behind && !consume(text, "+")) return std::nullopt;
  const int hour = take_number(text, 2, 15);
  const int minute = consume(text, ":") || !text.empty() ? take_number(text, 2, 59) : 0;
  if (hour < 0 || minute < 0 || !text.empty()) return std::nullopt;
  return (hours{hour} + minutes{minute}) * (behind ? -1 : 1);
}

}  // namespace

std::optional<WrittenTime> read_iso_time(std::string_view text) {
  const int y = take_number(text, 4, 9999);
  const int m = consume(text, "-") ? take_number(text, 2, 12) : -1;
  const int d = consume(text, "-") ? take_number(text, 2, 31) : -1;
  const year_month_day date = year{y} / m / d;
  if (y < 1 || !date.ok()) return std::nullopt;
  WrittenTime time{sys_days{date}, std::nullopt};
  if (text.empty()) return time;

  if (!consume(text, "T") && !consume(text, "t") && !consume(text, " ")) return std::nullopt;
  const auto time_of_day = take_time_of_day(text);
  if (!time_of_day) return std::nullopt;
  time.wall += *time_of_day;
  if (text.empty()) return time;

  time.offset = read_offset(text);
  return time.offset ? std::optional(time) : std::nullopt;
}

std::optional<Instant> read_unix_time(std::string_view text, std::int64_t ticks_per_second) {
  double ticks = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), ticks);
  const double since = ticks / static_cast<double>(ticks_per_second);
  constexpr double year_1 = -62'135'596'800;
  constexpr double year_10000 = 253'402'300'800;
  if (error != std::errc{} || end != text.data() + text.size() || !(since >= year_1 && since < year_10000)) {
    return std::nullopt;
  }
  const double whole = std::floor(since);
  return Instant{seconds{std::llround(whole)} + Duration{std::llround((since - whole) * 1e6)}};
}

}  // namespace ebbkeep
