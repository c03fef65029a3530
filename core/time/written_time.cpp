#include "core/time/written_time.h"

#include <charconv>
#include <cmath>
#include <regex>
#include <string>

#include <cctz/time_zone.h>

namespace ebbkeep {
namespace {

using namespace std::chrono;

constexpr std::size_t date_length = 10;

std::optional<Instant> parse_as(const std::string& format, std::string_view text) {
  Instant time;
  return cctz::parse(format, std::string(text), cctz::utc_time_zone(), &time) ? std::optional(time) : std::nullopt;
}

bool starts_with_year(std::string_view text) {
  return text.find_first_not_of("0123456789") == 4 && text[4] == '-';
}

std::optional<Instant> read_wall_time(std::string_view text) {
  static const std::string date = "%E4Y-%m-%d";
  static const std::string to_minutes = date + " %H:%M";
  static const std::string to_seconds = to_minutes + ":%E*S";
  if (text.size() <= date_length) return text.size() == date_length ? parse_as(date, text) : std::nullopt;
  std::string spaced(text);
  if (spaced[date_length] == 'T' || spaced[date_length] == 't') spaced[date_length] = ' ';
  const std::optional<Instant> time = parse_as(text.rfind(':') == text.find(':') ? to_minutes : to_seconds, spaced);
  // cctz cuts a fraction to microseconds, where the servers round it.
  const std::size_t point = text.find('.');
  const bool rounds_up = point != std::string_view::npos && point + 7 < text.size() && text[point + 7] >= '5';
  return time && rounds_up ? *time + Duration{1} : time;
}

std::optional<Duration> read_offset(std::string_view text) {
  if (text == "Z" || text == "z" || text == "UTC") return Duration{};
  const std::optional<Instant> midnight = parse_as("%Ez", text);
  return midnight ? std::optional(Instant{} - *midnight) : std::nullopt;
}

}  // namespace

std::optional<WrittenTime> read_iso_time(std::string_view text) {
  if (!starts_with_year(text) || text.starts_with("0000") || text.find('\0') != std::string_view::npos)
    return std::nullopt;
  const std::size_t zone = text.find_first_of("ZzU+-", date_length + 1);
  const std::optional<Instant> wall = read_wall_time(text.substr(0, zone));
  if (!wall) return std::nullopt;
  if (zone == std::string_view::npos) return WrittenTime{*wall, std::nullopt};
  const std::optional<Duration> offset = read_offset(text.substr(zone));
  return offset ? std::optional(WrittenTime{*wall, offset}) : std::nullopt;
}

bool has_ambiguous_date(std::string_view text) {
  static const std::regex year_last(R"((^|[^0-9./:+-])[0-9]{1,2}[./ -] ?[0-9]{1,2}[./ -] ?[0-9]{2})");
  return !starts_with_year(text) && std::regex_search(text.begin(), text.end(), year_last);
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
  return Instant{std::chrono::seconds{std::llround(whole)} + Duration{std::llround((since - whole) * 1e6)}};
}

}  // namespace ebbkeep
