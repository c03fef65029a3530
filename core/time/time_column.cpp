#include "core/time/time_column.h"

#include <algorithm>
#include <array>
#include <sstream>
#include <stdexcept>
#include <utility>

#include <cctz/time_zone.h>
#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/type_name.h"

namespace ebbkeep {
namespace {

struct UnitFacts {
  TimeUnit unit;
  std::string_view name;
  std::int64_t ticks_per_second;
};

constexpr std::array time_units{
    UnitFacts{TimeUnit::s, "s", 1},
    UnitFacts{TimeUnit::ms, "ms", 1'000},
    UnitFacts{TimeUnit::us, "us", 1'000'000},
    UnitFacts{TimeUnit::ns, "ns", 1'000'000'000},
};

const UnitFacts& facts(TimeUnit unit) {
  return *std::ranges::find(time_units, unit, &UnitFacts::unit);
}

using FormatName = std::pair<TimeKind, std::string_view>;

constexpr std::array format_names{FormatName{TimeKind::iso8601, "iso8601"}, FormatName{TimeKind::yyyymmdd, "yyyymmdd"},
                                  FormatName{TimeKind::uuidv7, "uuidv7"}, FormatName{TimeKind::snowflake, "snowflake"}};

/// No zone has ever put its clocks back by more than this for daylight saving.
constexpr std::chrono::hours longest_repeat{2};

cctz::time_zone load_zone(const std::string& name) {
  cctz::time_zone zone;
  if (!cctz::load_time_zone(name, &zone)) throw std::runtime_error("unknown time zone " + name);
  return zone;
}

bool format_fits(TimeKind format, std::string_view type, TimeKind type_kind) {
  const bool text = is_text_type(type);
  if (format == TimeKind::iso8601) return text;
  if (format == TimeKind::uuidv7) return text || type == "uuid" || type == "binary(16)" || type == "varbinary(16)";
  return type_kind == TimeKind::integer;
}

}  // namespace

std::string_view to_string(TimeUnit unit) {
  return facts(unit).name;
}

std::optional<TimeUnit> parse_time_unit(std::string_view text) {
  const auto* const found = std::ranges::find(time_units, text, &UnitFacts::name);
  return found == time_units.end() ? std::nullopt : std::optional{found->unit};
}

std::int64_t ticks_per_second(TimeUnit unit) {
  return facts(unit).ticks_per_second;
}

std::int64_t ticks_in(Duration duration, TimeUnit unit) {
  const std::int64_t rate = ticks_per_second(unit);
  if (rate > 1'000'000) return std::min<std::int64_t>(duration.count(), INT64_MAX / 1000) * 1000;
  const std::int64_t micros_per_tick = 1'000'000 / rate;
  return (duration.count() + micros_per_tick - 1) / micros_per_tick;
}

Interval from_ticks(std::int64_t ticks, TimeUnit unit) {
  const std::int64_t rate = ticks_per_second(unit);
  constexpr std::int64_t ten_thousand_years = std::chrono::seconds{std::chrono::years{10'000}}.count();
  const std::chrono::seconds whole{std::clamp(ticks / rate, -ten_thousand_years, ten_thousand_years)};
  return from_duration(whole + Duration{ticks % rate * 1'000'000 / rate});
}

std::int64_t to_ticks(Instant instant, TimeUnit unit) {
  const auto whole = std::chrono::floor<std::chrono::seconds>(instant.time_since_epoch());
  const std::int64_t rate = ticks_per_second(unit);
  // Nanoseconds overflow 292 years from 1970.
  const std::int64_t reach = INT64_MAX / rate - 1;
  return std::clamp<std::int64_t>(whole.count(), -reach, reach) * rate +
         (instant.time_since_epoch() - whole).count() * rate / 1'000'000;
}

bool is_temporal(TimeKind kind) {
  return kind == TimeKind::instant || kind == TimeKind::local || kind == TimeKind::date;
}

bool is_numeric(TimeKind kind) {
  return kind == TimeKind::integer || kind == TimeKind::number;
}

std::string_view format_name(TimeKind kind) {
  return std::ranges::find(format_names, kind, &FormatName::first)->second;
}

std::optional<TimeKind> parse_format_name(std::string_view text) {
  const auto* const found = std::ranges::find(format_names, text, &FormatName::second);
  return found == format_names.end() ? std::nullopt : std::optional{found->first};
}

std::optional<std::string> stored_unit(const TimeDeclaration& time) {
  if (time.unit) return std::string(to_string(*time.unit));
  if (!time.format) return std::nullopt;
  if (time.format->kind != TimeKind::snowflake) return std::string(format_name(time.format->kind));
  return fmt::format("snowflake {} {}", to_ticks(time.format->origin, TimeUnit::ms), time.format->shift);
}

TimeDeclaration stored_time(std::string column, const std::optional<std::string>& unit,
                            std::optional<std::string> zone) {
  TimeDeclaration time{.column = std::move(column), .zone = std::move(zone)};
  std::istringstream words(unit.value_or(""));
  std::string word;
  words >> word;
  time.unit = parse_time_unit(word);
  if (const std::optional<TimeKind> kind = parse_format_name(word)) {
    time.format = TimeFormat{*kind};
    if (std::int64_t origin = 0; words >> origin >> time.format->shift) {
      time.format->origin = Instant{std::chrono::milliseconds{origin}};
    }
  }
  return time;
}

bool TimeColumn::zoneless() const {
  return kind == TimeKind::local || whole_days() || kind == TimeKind::iso8601;
}

Instant TimeColumn::earliest_reading(Instant instant) const {
  if (!zoneless()) return instant;
  if (!zone) return instant - farthest_behind_utc;
  return instant + std::min(zone_offset(*zone, instant), zone_offset(*zone, instant + longest_repeat));
}

Duration TimeColumn::past_lag(Instant instant) const {
  if (!zoneless() || !zone) return {};
  const cctz::time_zone rules = load_zone(*zone);
  const Duration present = earliest_reading(instant) - instant;
  Duration least = present;
  cctz::time_point<cctz::seconds> at = std::chrono::sys_days{std::chrono::year{1900} / 1 / 1};
  for (cctz::time_zone::civil_transition next; at <= instant; at = rules.lookup(next.to).trans) {
    least = std::min<Duration>(least, std::chrono::seconds{rules.lookup(at).offset});
    if (!rules.next_transition(at, &next)) break;
  }
  return present - least;
}

Instant TimeColumn::cutoff(Instant now, const Interval& period) const {
  if (!zone || period.months == 0) return now - period;
  return std::min(now - period, instant_of_reading(*zone, now + zone_offset(*zone, now) - period));
}

std::optional<TimeColumn> match_time(const TimeDeclaration& declared, const std::string& type, TimeKind type_kind) {
  const bool fits = declared.format ? format_fits(declared.format->kind, type, type_kind)
                    : declared.unit ? is_numeric(type_kind)
                                    : is_temporal(type_kind);
  if (!fits) return std::nullopt;
  const TimeKind kind = declared.format ? declared.format->kind : type_kind;
  return TimeColumn{declared.column, type, kind, declared.unit, declared.zone, declared.format};
}

Duration zone_offset(const std::string& name, Instant instant) {
  return std::chrono::seconds{load_zone(name).lookup(std::chrono::floor<std::chrono::seconds>(instant)).offset};
}

Instant instant_of_reading(const std::string& zone, Instant reading) {
  return reading - zone_offset(zone, reading - zone_offset(zone, reading));
}

}  // namespace ebbkeep
