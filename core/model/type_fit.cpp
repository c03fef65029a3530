#include "core/model/type_fit.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <map>
#include <optional>

#include <fmt/core.h>

#include "core/model/quote.h"
#include "core/text/ascii.h"
#include "core/text/type_name.h"

namespace ebbkeep {
namespace {

enum class Family { integer, decimal, floating, text, date, wall_time, instant, time_of_day, zoned_time };

constexpr std::int64_t unbounded = INT32_MAX;

struct Capacity {
  Family family;
  std::int64_t size = 0;   ///< Digits before the point, or characters.
  std::int64_t scale = 0;  ///< Digits after the point.
};

bool is_named(std::string_view type, std::string_view names) {
  return is_among(base_type(type), names);
}

std::optional<Capacity> capacity_of(std::string_view type) {
  using enum Family;
  static const std::map<std::string_view, Capacity> plain{{"tinyint", {integer, 3}},
                                                          {"smallint", {integer, 5}},
                                                          {"mediumint", {integer, 7}},
                                                          {"int", {integer, 10}},
                                                          {"integer", {integer, 10}},
                                                          {"bigint", {integer, 19}},
                                                          {"numeric", {decimal, unbounded, unbounded}},
                                                          {"decimal", {decimal, 10}},
                                                          {"real", {floating, 6}},
                                                          {"float", {floating, 6}},
                                                          {"double", {floating, 15}},
                                                          {"char", {text, 1}},
                                                          {"character", {text, unbounded}},
                                                          {"varchar", {text, unbounded}},
                                                          {"text", {text, unbounded}},
                                                          {"mediumtext", {text, unbounded}},
                                                          {"longtext", {text, unbounded}},
                                                          {"date", {date}},
                                                          {"datetime", {wall_time}},
                                                          {"timestamp", {instant}},
                                                          {"time", {time_of_day}}};
  const auto found = plain.find(base_type(type));
  if (found == plain.end()) return std::nullopt;
  Capacity capacity = found->second;
  if (type.find("time zone") != std::string_view::npos) {
    capacity.scale = 6;
    if (capacity.family == instant && type.find("without") != std::string_view::npos) capacity.family = wall_time;
    if (capacity.family == time_of_day && type.find("without") == std::string_view::npos) capacity.family = zoned_time;
  }

  const std::size_t open = type.find('(');
  if (open == std::string_view::npos) return capacity;
  const char* const end = type.data() + type.size();
  std::int64_t first = 0;
  std::int64_t second = 0;
  const char* const after = std::from_chars(type.data() + open + 1, end, first).ptr;
  if (after != end && *after == ',') std::from_chars(after + 1, end, second);
  if (capacity.family == decimal || capacity.family == floating) return Capacity{decimal, first - second, second};
  if (capacity.family == text) capacity.size = first;
  if (capacity.family >= wall_time) capacity.scale = first;
  return capacity;
}

}  // namespace

bool narrower(std::string_view to, std::string_view from) {
  using enum Family;
  const std::optional<Capacity> target = capacity_of(to);
  const std::optional<Capacity> source = capacity_of(from);
  // MySQL's lists of values grow at the end.
  if (to.substr(0, 4) == from.substr(0, 4) && (to.starts_with("enum(") || to.starts_with("set("))) {
    return !to.starts_with(from.substr(0, from.size() - 1));
  }
  // Such as a domain, which may be anything.
  if (!target || !source) return to != from && (target ? target->family != text : source && source->family != text);
  const bool smaller = target->size < source->size || target->scale < source->scale;
  if (target->family == source->family) return smaller;
  if (target->family == text)
    return source->family == integer ? target->size <= source->size : target->size != unbounded;
  if (source->family == integer && target->family <= floating) return smaller;
  if (source->family == floating && target->family == decimal) return target->scale != unbounded;
  if (source->family == date) return target->family != wall_time && target->family != instant;
  // MySQL's two kinds of time differ only in a session that is not in UTC, and ebbkeep's are.
  if (from.starts_with("timestamp") && to.starts_with("datetime")) return smaller;
  return true;
}

bool keeps_values(std::string_view to, std::string_view from) {
  if (to == from) return true;
  if (narrower(to, from)) return false;
  // A cast from a float takes only the digits that are certain, and MySQL's `float(M,D)` is no decimal.
  constexpr std::string_view floats = "real float double";
  if (is_named(to, floats)) return to.find('(') == std::string_view::npos;
  if (is_named(from, floats)) return false;
  const auto pads = [](std::string_view type) { return type.starts_with("char(") || type.starts_with("character("); };
  if (pads(to)) return pads(from);
  if (capacity_of(to)) return true;
  if (is_named(to, "enum set")) return is_named(from, "enum set") && to.front() == from.front();
  // These refuse what does not fit.
  if (is_named(to, "varbinary tinyblob blob mediumblob longblob citext tinytext"))
    return !is_named(from, "enum set bit");
  return is_named(to, "json jsonb") && is_named(from, "json jsonb");
}

bool is_integer_type(std::string_view type) {
  const std::optional<Capacity> capacity = capacity_of(type);
  return capacity && capacity->family == Family::integer;
}

bool refuses_misfits(std::string_view to, std::string_view from) {
  const std::optional<Capacity> target = capacity_of(to);
  return (target && target->family == Family::text) || (is_integer_type(to) && is_integer_type(from));
}

bool cuts_blanks(std::string_view to, std::string_view from, std::string_view value) {
  // The blanks that pad a fixed length are no part of the value.
  if (value.empty() || blanks.find(value.back()) == std::string_view::npos || from.starts_with("character("))
    return false;
  const std::optional<Capacity> target = capacity_of(to);
  const auto starts_character = [](char c) { return (static_cast<unsigned char>(c) & 0xc0U) != 0x80U; };
  return target && target->family == Family::text && std::ranges::count_if(value, starts_character) > target->size;
}

std::string retype_sql(Dialect dialect, const QualifiedName& table, std::string_view column, std::string_view type) {
  return fmt::format(fmt::runtime(dialect == Dialect::postgres ? "ALTER TABLE {} ALTER COLUMN {} TYPE {}"
                                                               : "ALTER TABLE {} MODIFY {} {}"),
                     quote_name(dialect, table), quote_name(dialect, column), type);
}

}  // namespace ebbkeep
