#include "drivers/db/time_sql.h"

#include <algorithm>
#include <stdexcept>
#include <vector>

#include <fmt/format.h>

#include "core/text/text.h"
#include "core/time/format.h"
#include "drivers/db/time_words.h"

namespace ebbkeep {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t micros_per_day = Duration{24h}.count();

const TimeWords& words(Dialect dialect) {
  return for_dialect(dialect, postgres::time_words, mysql::time_words);
}

template <class... Arguments>
std::string spell(std::string_view format, const Arguments&... arguments) {
  return fmt::format(fmt::runtime(format), arguments...);
}

/// A regular expression for the days from 1970 to 2099. It admits no 30 February, which a cast would raise on.
std::string date_pattern(std::string_view dash) {
  return fmt::format(
      "((19[7-9][0-9]|20[0-9][0-9]){0}((0[1-9]|1[0-2]){0}(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2]){0}(29|30)|"
      "(0[13578]|1[02]){0}31)|(19(7[26]|8[048]|9[26])|20([02468][048]|[13579][26])){0}02{0}29)",
      dash);
}

constexpr std::string_view offset_pattern = "[+-](?:0[0-9]|1[0-4])(?::?[0-5][0-9])?";

std::string iso_pattern() {
  return fmt::format("^{}([T ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]+)?)?( ?(Z|{}))?)?$", date_pattern("-"),
                     offset_pattern);
}

std::string matches(Dialect dialect, std::string_view text, std::string_view pattern) {
  return spell(words(dialect).matches, text, quote_text(dialect, pattern));
}

/// The 32 digits of a UUID.
std::string uuid_digits(Dialect dialect, const TimeColumn& time, std::string_view value) {
  if (time.type.ends_with("binary(16)")) return fmt::format("HEX({})", value);
  return fmt::format("REPLACE({}, '-', '')", spelling(dialect).as_text(value));
}

std::string uuid_bound(Dialect dialect, const TimeColumn& time, Instant cutoff) {
  const std::string digits = fmt::format("{:012x}", std::max<std::int64_t>(to_ticks(cutoff, TimeUnit::ms), 0));
  if (time.type.ends_with("binary(16)")) return fmt::format("X'{}70008000000000000000'", digits);
  const std::string text = fmt::format("{}-{}-7000-8000-000000000000", digits.substr(0, 8), digits.substr(8));
  return time.type == "uuid" ? spell(words(dialect).uuid_literal, text) : quote_text(dialect, text);
}

std::string snowflake_bound(const TimeFormat& format, Instant cutoff) {
  const std::int64_t millis = to_ticks(cutoff, TimeUnit::ms) - to_ticks(format.origin, TimeUnit::ms);
  return std::to_string(std::clamp<std::int64_t>(millis, 0, INT64_MAX >> format.shift) << format.shift);
}

std::string iso_micros(Dialect dialect, std::string_view value, Duration ahead_of_utc) {
  const Spelling& sql = spelling(dialect);
  const auto find = [&](std::string_view text, std::string_view pattern) {
    return spell(words(dialect).first_match, text, quote_text(dialect, pattern));
  };
  const std::string reading = spell(words(dialect).micros_of_text, find(value, "^.{10}(?:.[0-9:]+)?"));
  // NULLIF stays out of the reading: Oracle MySQL takes its result for a number when it is cast to a time.
  const std::string offset =
      fmt::format("NULLIF({}, '')", find(fmt::format("SUBSTR({}, 17)", value), std::string(offset_pattern) + "$"));
  const std::string digits = fmt::format("RPAD(REPLACE({}, ':', ''), 5, '0')", offset);
  const std::string hours = sql.as_integer(fmt::format("SUBSTR({}, 2, 2)", digits));
  const std::string minutes = sql.as_integer(fmt::format("SUBSTR({}, 4, 2)", digits));
  // The reading leaves out the fraction, so the value is up to a second later; a date alone is up to a day later.
  return fmt::format(
      "({0} + CASE WHEN CHAR_LENGTH({1}) = 10 THEN {2} WHEN UPPER(RIGHT({1}, 1)) = 'Z' THEN 999999 "
      "WHEN {3} IS NULL THEN {4} "
      "ELSE 999999 - ({5} * 60 + {6}) * CASE LEFT({3}, 1) WHEN '-' THEN -60000000 ELSE 60000000 END END)",
      reading, value, micros_per_day - 1 - ahead_of_utc.count(), offset, 999'999 - ahead_of_utc.count(), hours,
      minutes);
}

std::string epoch_micros(const TimeColumn& time, std::string_view value) {
  const std::int64_t rate = ticks_per_second(time.unit.value());
  return rate > 1'000'000 ? fmt::format("({}) * 0.001", value) : fmt::format("({}) * {}.0", value, 1'000'000 / rate);
}

std::string day_of(Instant reading) {
  return format_wall_time(reading).substr(0, 10);
}

}  // namespace

std::string cutoff_literal(const Session& session, const TimeColumn& time, Instant cutoff) {
  const Dialect dialect = session.db.dialect();
  const TimeWords& sql = words(dialect);
  // Neither dialect reads a year before 1 written this way.
  cutoff = time.is_epoch() ? cutoff : std::max<Instant>(cutoff, std::chrono::sys_days{1y / 1 / 2});
  const Instant reading = time.earliest_reading(cutoff);
  switch (time.kind) {
    case TimeKind::instant:
      return spell(sql.instant_literal, std::max(format_wall_time(cutoff), std::string(sql.least_instant)));
    case TimeKind::local:
      return spell(sql.wall_literal, format_wall_time(reading));
    case TimeKind::date:
      return spell(sql.date_literal, day_of(reading));
    case TimeKind::integer:
    case TimeKind::number:
      return std::to_string(to_ticks(cutoff, time.unit.value()));
    case TimeKind::iso8601:
      return quote_text(dialect, day_of(cutoff + farthest_ahead_of_utc + 25h));
    case TimeKind::yyyymmdd:
      return replace_all(day_of(reading), "-", "");
    case TimeKind::uuidv7:
      return uuid_bound(dialect, time, cutoff);
    case TimeKind::snowflake:
      return snowflake_bound(time.format.value(), cutoff);
    case TimeKind::none:
      break;
  }
  throw std::logic_error("the column holds no time");
}

std::string before_sql(const Session& session, const TimeColumn& time, std::string_view value, Instant cutoff) {
  const Dialect dialect = session.db.dialect();
  const std::string below = fmt::format("{} < {}", value, cutoff_literal(session, time, cutoff));
  const std::string dated = dated_sql(dialect, time, value);
  if (time.kind == TimeKind::iso8601 || time.kind == TimeKind::uuidv7) {
    // A collation may sort such values out of their order in time, so each is decoded as well.
    return fmt::format("{} AND CASE WHEN {} THEN {} < {} ELSE false END", below, dated,
                       latest_micros_sql(dialect, time, value, cutoff), to_ticks(cutoff, TimeUnit::us));
  }
  return dated.ends_with(" IS NOT NULL") ? below : below + " AND " + dated;
}

std::string dated_sql(Dialect dialect, const TimeColumn& time, std::string_view value) {
  switch (time.kind) {
    case TimeKind::instant:
      return spell(words(dialect).dated_instant, value);
    case TimeKind::local:
    case TimeKind::date:
      return spell(words(dialect).dated_wall, value);
    case TimeKind::integer:
    case TimeKind::number:
      return fmt::format("{} <> 0", value);
    case TimeKind::iso8601:
      return matches(dialect, fmt::format("RTRIM({})", value), iso_pattern());
    case TimeKind::yyyymmdd:
      return matches(dialect, spelling(dialect).as_text(value), "^" + date_pattern("") + "$");
    case TimeKind::uuidv7:
      return matches(dialect, uuid_digits(dialect, time, value), "^[0-9A-F]{12}7[0-9A-F]{3}[89AB][0-9A-F]{15}$");
    case TimeKind::snowflake:
      return fmt::format("{} >= {}", value, std::int64_t{1} << time.format.value().shift);
    case TimeKind::none:
      break;
  }
  throw std::logic_error("the column holds no time");
}

std::string undated_sql(Dialect dialect, const TimeColumn& time, std::string_view value, bool nullable) {
  const std::string_view zero = time.kind == TimeKind::instant ? words(dialect).zero_instant
                                : is_temporal(time.kind)       ? words(dialect).zero_wall
                                : time.is_epoch()              ? "{} = 0"
                                                               : "";
  std::vector<std::string> cases;
  if (nullable) cases.push_back(fmt::format("{} IS NULL", value));
  if (!zero.empty()) cases.push_back(spell(zero, value));
  return cases.empty() ? "" : "(" + join(cases, " OR ") + ")";
}

std::string instant_sql(Dialect dialect, const TimeColumn& time, std::string_view value) {
  const TimeWords& sql = words(dialect);
  if (time.format) return spell(sql.instant_of_micros, latest_micros_sql(dialect, time, value, Instant{}));
  if (time.is_epoch()) {
    const std::int64_t rate = ticks_per_second(time.unit.value());
    return time.kind == TimeKind::integer && rate <= 1000 ? spell(sql.instant_of_ticks, value, rate)
                                                          : spell(sql.instant_of_micros, epoch_micros(time, value));
  }
  if (!time.zoneless()) return std::string(value);
  return time.zone.value_or("UTC") == "UTC" ? spell(sql.instant_of_utc, value)
                                            : spell(sql.instant_of_wall, value, quote_text(dialect, *time.zone));
}

std::string latest_micros_sql(Dialect dialect, const TimeColumn& time, std::string_view value, Instant around) {
  const TimeWords& sql = words(dialect);
  const Duration ahead_of_utc = time.earliest_reading(around) - around;
  const std::int64_t correction = (time.whole_days() ? micros_per_day - 1 : 0) - ahead_of_utc.count();
  switch (time.kind) {
    case TimeKind::instant:
    case TimeKind::local:
    case TimeKind::date:
      return fmt::format("({} + {})", spell(sql.micros_of_time, value), correction);
    case TimeKind::integer:
    case TimeKind::number:
      return "(" + epoch_micros(time, value) + ")";
    case TimeKind::iso8601:
      return iso_micros(dialect, fmt::format("RTRIM({})", value), ahead_of_utc);
    case TimeKind::yyyymmdd:
      return fmt::format("({} + {})", spell(sql.micros_of_text, spelling(dialect).as_text(value)), correction);
    case TimeKind::uuidv7:
      return fmt::format("({} * 1000 + 999)",
                         spell(sql.number_of_hex, fmt::format("LEFT({}, 12)", uuid_digits(dialect, time, value))));
    case TimeKind::snowflake:
      return fmt::format("((({}) >> {}) * 1000.0 + {})", value, time.format.value().shift,
                         to_ticks(time.format->origin, TimeUnit::us) + 999);
    case TimeKind::none:
      break;
  }
  throw std::logic_error("the column holds no time");
}

std::string seconds_sql(Dialect dialect, std::string_view value) {
  return spell(words(dialect).number, value);
}

Duration server_offset(Session& session, Instant instant) {
  const std::string sql = spell(words(session.db.dialect()).server_offset, session.db.time_literal(instant));
  return std::chrono::seconds{session.db.value(sql).integer()};
}

Instant wall_cutoff(Session& session, const TimeColumn& time, Instant cutoff) {
  if (time.zone) return time.earliest_reading(cutoff);
  return cutoff + std::min({Duration{}, server_offset(session, cutoff), server_offset(session, cutoff + 2h)});
}

}  // namespace ebbkeep
