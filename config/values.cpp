#include "config/values.h"

#include <arpa/inet.h>
#include <cctz/time_zone.h>
#include <fmt/format.h>

#include <array>
#include <charconv>
#include <set>
#include <stdexcept>

#include "core/model/catalog.h"
#include "core/model/layout.h"
#include "core/text/ascii.h"
#include "core/text/text.h"
#include "core/time/written_time.h"

namespace ebbkeep::conf {
namespace {

[[noreturn]] void refuse(const std::string& why) {
  throw std::invalid_argument(why);
}

template <class T>
const T& expect(const Value& value, std::string_view wanted) {
  if (const auto* const found = std::get_if<T>(&value)) return *found;
  constexpr std::array types{"a string", "a number", "true or false", "an array", "a table", "an array of tables"};
  const auto* const other = std::get_if<OtherValue>(&value);
  refuse(fmt::format("expected {}, not {}", wanted, other != nullptr ? other->type : types.at(value.index())));
}

const std::string& usable(const std::string& text) {
  if (trimmed(text).empty()) refuse("must not be empty");
  if (text.find('\0') != std::string::npos) refuse("must not contain a NUL character");
  return text;
}

bool says(const Value& value, std::string_view words) {
  return std::holds_alternative<std::string>(value) && is_among(as_word(value), words);
}

std::optional<int> whole_number(std::string_view text, int most) {
  int number = -1;
  const bool read = std::from_chars(text.begin(), text.end(), number).ptr == text.end();
  return read && number >= 0 && number <= most ? std::optional{number} : std::nullopt;
}

std::optional<std::chrono::minutes> time_of_day(std::string_view text) {
  const auto fields = split_at(trimmed(text), ':');
  if (fields.size() != 2 || fields[1].size() != 2) return std::nullopt;
  const auto hour = whole_number(fields[0], 24);
  const auto minute = whole_number(fields[1], hour == 24 ? 0 : 59);
  if (!hour || !minute) return std::nullopt;
  return std::chrono::minutes{*hour * 60 + *minute};
}

bool is_ip_address(std::string_view host) {
  const bool bracketed = host.ends_with(']') && consume(host, "[");
  if (bracketed) host.remove_suffix(1);
  in6_addr address{};
  return inet_pton(bracketed ? AF_INET6 : AF_INET, std::string{host}.c_str(), &address) == 1;
}

std::optional<std::string> member(const StringTable& table, std::string_view key) {
  const auto found = std::ranges::find(table, key, &AggregateColumn::name);
  return found == table.end() ? std::nullopt : std::optional{usable(found->expression)};
}

/// Refuses an item with other keys than `strings` and `tables`, which are separated by spaces.
void expect_keys(const Item& item, std::string_view strings, std::string_view tables, std::string_view example) {
  const auto check = [&](const std::string& key, std::string_view valid) {
    if (key.empty() || !is_among(key, valid)) refuse(fmt::format("has a wrong key, {:.50}; write {}", key, example));
  };
  for (const auto& [key, value] : item.strings) check(key, strings);
  for (const auto& [key, value] : item.tables) check(key, tables);
}

/// Reads each item of an array, and names the one that is wrong.
template <class Reader>
auto read_items(const Value& value, std::string_view example, Reader reader) {
  Items items;
  if (std::holds_alternative<Strings>(value) || std::holds_alternative<std::string>(value)) {
    for (const auto& text : as_strings(value)) items.push_back({text});
  } else {
    items = expect<Items>(value, fmt::format("an array such as [{}]", example));
  }
  std::vector<decltype(reader(Item{}))> read;
  for (const Item& item : items) {
    try {
      read.push_back(reader(item));
    } catch (const std::invalid_argument& error) {
      refuse(fmt::format("item {}: {}", read.size() + 1, error.what()));
    }
  }
  return read;
}

}  // namespace

const std::string& as_string(const Value& value) {
  return expect<std::string>(value, "a string in quotes");
}

const std::string& as_text(const Value& value) {
  return usable(as_string(value));
}

std::string as_word(const Value& value) {
  return lower_case(trimmed(as_string(value)));
}

Strings as_strings(const Value& value) {
  if (std::holds_alternative<std::string>(value)) return {as_text(value)};
  const auto& texts = expect<Strings>(value, "a string or an array of strings");
  for (std::set<std::string_view> seen; const auto& text : texts) {
    if (!seen.insert(usable(text)).second) refuse(fmt::format("item {} repeats an earlier one", seen.size() + 1));
  }
  return texts;
}

bool as_flag(const Value& value) {
  return expect<bool>(value, "true or false without quotes");
}

std::int64_t as_integer(const Value& value) {
  return expect<std::int64_t>(value, "a whole number without quotes");
}

std::int64_t as_integer(const Value& value, std::int64_t least, std::int64_t most) {
  const auto number = as_integer(value);
  if (number < least || number > most) refuse(fmt::format("must be from {} to {}", least, format_count(most)));
  return number;
}

Interval as_offset(const Value& value) {
  const auto interval = parse_interval(expect<std::string>(value, R"(an interval with its unit, such as "90 days")"));
  if (nominal(interval) > nominal({.months = 12'000})) refuse("must be at most 1,000 years");
  return interval;
}

Interval as_interval(const Value& value) {
  const auto interval = as_offset(value);
  if (interval == Interval{}) refuse("must be longer than zero");
  return interval;
}

std::optional<Interval> as_retention(const Value& value) {
  if (says(value, "forever")) return std::nullopt;
  if (says(value, "never none off infinite infinity unlimited") || as_offset(value) == Interval{}) {
    refuse(R"(must be an interval longer than zero, or "forever" to delete nothing)");
  }
  return as_offset(value);
}

std::optional<Interval> as_compress_after(const Value& value) {
  if (says(value, "never")) return std::nullopt;
  if (says(value, "forever none off")) refuse(R"(must be an interval, or "never" for no compression)");
  return as_offset(value);
}

Interval as_bucket(const Value& value) {
  const auto bucket = as_interval(value);
  if (bucket.months != 0 && bucket != Interval{.months = bucket.months}) {
    refuse("a bucket of months or years cannot have days or hours as well");
  }
  return bucket;
}

Duration as_duration(const Value& value) {
  const auto duration = nominal(as_interval(value));
  // PostgreSQL's timeouts are a 32-bit count of milliseconds, in which zero means no limit.
  if (duration < std::chrono::milliseconds{1} || duration > std::chrono::days{24})
    refuse("must be from 1 ms to 24 days");
  return duration;
}

const std::string& as_table_name(const Value& value) {
  const auto& name = as_text(value);
  if (name.starts_with('.') || name.ends_with('.')) refuse("a name cannot start or end with a dot");
  return name;
}

Strings as_columns(const Value& value) {
  const auto* const text = std::get_if<std::string>(&value);
  return as_strings(text != nullptr ? parse_columns(*text) : value);
}

std::vector<OrderColumn> as_order(const Value& value) {
  return parse_order(join(as_strings(value)));
}

std::vector<AggregateColumn> as_aggregate_columns(const Value& value) {
  const auto& columns = expect<std::vector<AggregateColumn>>(value, R"x(a table such as { samples = "count(*)" })x");
  if (columns.empty()) refuse("needs at least one column");
  for (const auto& [name, expression] : columns) {
    usable(name);
    usable(expression);
  }
  return columns;
}

std::string as_archive(const Value& value) {
  if (const auto* const table = std::get_if<StringTable>(&value)) {
    const auto database = member(*table, "database");
    const auto name = member(*table, "table");
    if (!database || !name || table->size() != 2 || database->find('/') != std::string::npos) {
      refuse(R"(expected { database = "cold", table = "log" })");
    }
    return name_in_database(*database, *name);
  }
  const auto& text = as_text(value);
  if (text.find("://") == std::string::npos) return as_table_name(value);
  const bool named = text.starts_with("s3://") ? text.size() > 5 && text[5] != '/' : text.starts_with("file:///");
  if (!named) refuse(R"(expected a table's name, "file:///absolute/folder" or "s3://bucket/prefix")");
  return text;
}

std::vector<RetentionRule> as_rules(const Value& value) {
  constexpr std::string_view example = R"({ where = "level = 'debug'", retention = "7 days" })";
  return read_items(value, example, [&](const Item& item) {
    expect_keys(item, "where retention", "", example);
    const auto where = member(item.strings, "where");
    const auto retention = member(item.strings, "retention");
    if (!where || !retention) refuse(fmt::format("needs both where and retention, as in {}", example));
    return RetentionRule{*where, as_retention(*retention)};
  });
}

std::vector<Dependent> as_dependents(const Value& value) {
  constexpr std::string_view example = R"("steps", { table = "logs", on = { job_id = "id" } })";
  return read_items(value, example, [&](const Item& item) {
    expect_keys(item, "table parent archive_to", "on archive_to", example);
    const auto table = item.text ? item.text : member(item.strings, "table");
    if (!table) refuse(fmt::format("names no table; write {}", example));
    Dependent dependent{.table = as_table_name(*table), .parent = member(item.strings, "parent")};
    if (const auto archive = member(item.strings, "archive_to")) dependent.archive_to = as_archive(*archive);
    for (const auto& [key, inner] : item.tables) {
      if (key == "archive_to") dependent.archive_to = as_archive(inner);
      if (key != "on") continue;
      if (inner.empty()) refuse("on needs at least one column");
      for (const auto& [own, parents] : inner) dependent.on.emplace_back(usable(own), usable(parents));
    }
    if (dependent.parent && dependent.on.empty()) refuse("parent goes with on; a foreign key names its own parent");
    if (is_file_archive(dependent.archive_to.value_or(""))) refuse("a dependent's archive_to must name a table");
    return dependent;
  });
}

Strings as_qualified_columns(const Value& value) {
  Strings columns = as_strings(value);
  for (const auto& column : columns) {
    if (as_table_name(column).find('.') == std::string::npos) refuse(R"(write each as "table.column")");
  }
  return columns;
}

TimeKind as_time_format(const Value& value) {
  const auto kind = parse_format_name(as_word(value));
  if (!kind) refuse(R"(must be "iso8601", "yyyymmdd", "uuidv7" or "snowflake")");
  return *kind;
}

Instant as_instant(const Value& value) {
  const auto time = read_iso_time(trimmed(expect<std::string>(value, R"(a date in quotes, such as "2015-01-01")")));
  if (!time) refuse(R"(expected a date such as "2015-01-01", or a time such as "2010-11-04T01:42:54.657Z")");
  return time->wall - time->offset.value_or(Duration{});
}

TimeUnit as_time_unit(const Value& value) {
  const auto unit = parse_time_unit(as_word(value));
  if (!unit) refuse(R"(must be "s", "ms", "us" or "ns")");
  return *unit;
}

std::string as_time_zone(const Value& value) {
  if (says(value, "utc gmt z")) return "UTC";
  std::string name{trimmed(as_text(value))};
  // Servers disagree about offsets and abbreviations such as CET, and cctz would take a path for a zone.
  const auto plain = [](char c) {
    return is_letter(c) || is_digit(c) || std::string_view{"/_+-"}.find(c) != std::string::npos;
  };
  cctz::time_zone zone;
  if (name[0] < 'A' || name[0] > 'Z' || name.find('/') == std::string::npos || !std::ranges::all_of(name, plain) ||
      !cctz::load_time_zone(name, &zone)) {
    refuse(R"(unknown time zone; write "UTC", or a name such as "Europe/Athens" with its capitals)");
  }
  return name;
}

Repair as_repair(const Value& value) {
  const auto word = as_word(value);
  if (!is_among(word, "off safe all")) refuse(R"(must be "off", "safe" or "all")");
  return word == "off" ? Repair::off : word == "safe" ? Repair::safe : Repair::all;
}

DailyWindow as_window(const Value& value) {
  const auto text = replace_all(as_string(value), "\u2013", "-");
  const auto ends = split_at(text, '-');
  const auto opens = time_of_day(ends.front());
  const auto closes = time_of_day(ends.back());
  if (ends.size() != 2 || !opens || !closes) refuse(R"(expected two 24-hour times, such as "22:00-06:00")");
  const DailyWindow window{*opens % std::chrono::days{1}, *closes};
  if (window.opens == window.closes) refuse("opens and closes at the same time; leave the key out to work all day");
  return window;
}

std::optional<std::string> as_listen(const Value& value) {
  const auto text = as_word(value);
  if (text == "off") return std::nullopt;
  const auto colon = text.rfind(':');
  auto host = text.substr(0, colon);
  if (host == "localhost") host = "127.0.0.1";
  const auto port = whole_number(text.substr(colon + 1), 65535).value_or(0);
  if (!is_ip_address(host) || port == 0) {
    refuse(R"(expected an IP address and a port, such as "127.0.0.1:19841" or "0.0.0.0:19841", or "off")");
  }
  return fmt::format("{}:{}", host, port);
}

}  // namespace ebbkeep::conf
