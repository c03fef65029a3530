#include "core/partition/key.h"

#include <algorithm>
#include <charconv>

#include <cctz/time_zone.h>
#include <fmt/core.h>

#include "core/model/quote.h"
#include "core/text/text.h"

namespace ebbkeep::partition {
namespace {

bool lacks(const Index& index, const std::string& column) {
  return index.unique && std::ranges::count(index.columns, column) == 0;
}

bool in_every_key(const Relation& relation, const std::string& column) {
  return std::ranges::none_of(relation.indexes, [&](const Index& index) { return lacks(index, column); });
}

/// An integer that is in every unique key, and is either generated or a key by itself.
const Column* id_column(const Relation& relation) {
  const Column* found = nullptr;
  for (const Column& column : relation.columns) {
    if (!column.is_integer() || column.generated || !in_every_key(relation, column.name)) continue;
    const auto is_whole_key = [&](const Index& index) {
      return index.unique && index.columns == std::vector{column.name};
    };
    if (std::ranges::any_of(relation.indexes, is_whole_key)) return &column;
    if (column.has_default) found = &column;
  }
  return found;
}

std::vector<Problem> keys_without(const Relation& relation, const std::string& column, Dialect dialect) {
  std::vector<Problem> problems;
  for (const Index& index : relation.indexes) {
    if (!lacks(index, column)) continue;
    std::vector<std::string> columns = index.columns;
    columns.push_back(column);
    const std::string_view kind = index.primary ? "PRIMARY KEY" : "UNIQUE";
    const std::string table = quote_name(dialect, relation.name);
    const std::string add = fmt::format("ADD {} ({})", kind, quote_names(dialect, columns));
    const std::string drop =
        index.primary && dialect == Dialect::mysql ? "PRIMARY KEY" : "CONSTRAINT " + quote_name(dialect, index.name);
    const std::string sql =
        index.constraint
            ? fmt::format("ALTER TABLE {} DROP {}, {}", table, drop, add)
            : fmt::format("DROP INDEX {}; ALTER TABLE {} {}",
                          quote_name(dialect, QualifiedName{relation.name.schema, index.name}), table, add);
    problems.push_back({fmt::format("it cannot be partitioned by {0}: {1} {2} ({3}) lacks {0}", column,
                                    index.primary ? "primary key" : "unique key", index.name, join(index.columns)),
                        std::ranges::count(index.columns, "") > 0
                            ? fmt::format("create it again with {} among its columns", column)
                            : "if that weaker key is enough: " + sql});
  }
  return problems;
}

std::optional<std::int64_t> leading_integer(std::string_view text, int base = 10) {
  std::int64_t number = 0;
  const std::errc error = std::from_chars(text.data(), text.data() + text.size(), number, base).ec;
  if (error == std::errc::result_out_of_range) return text.starts_with('-') ? lowest : highest;
  return error == std::errc{} ? std::optional(number) : std::nullopt;
}

std::optional<Position> read_time(const std::string& format, const std::string& text) {
  // Microseconds overflow 292,000 years from 1970, and a date can lie further off.
  std::chrono::sys_seconds whole;
  if (!cctz::parse(format, text, cctz::utc_time_zone(), &whole)) return std::nullopt;
  constexpr std::chrono::sys_seconds last{std::chrono::floor<std::chrono::seconds>(Duration::max())};
  if (whole >= last) return highest;
  if (whole.time_since_epoch() <= -last.time_since_epoch()) return lowest;
  Instant instant;
  if (!cctz::parse(format, text, cctz::utc_time_zone(), &instant)) return std::nullopt;
  return instant.time_since_epoch().count();
}

std::optional<Position> calendar_position(std::string text) {
  if (text == "infinity") return highest;
  if (text == "-infinity" || text.ends_with(" BC")) return lowest;
  std::ranges::replace(text, 'T', ' ');
  for (const char* format : {"%Y-%m-%d %H:%M:%E*S%E*z", "%Y-%m-%d %H:%M:%E*S", "%Y-%m-%d", "%E4Y%m%d"}) {
    if (const std::optional<Position> position = read_time(format, text)) return position;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Key> key_of(const Table& table, const std::string& column) {
  const Column* found = table.relation.column(column);
  if (found == nullptr) return std::nullopt;
  Key key{found->name, found->type};
  if (column == table.declared.expiry.time.column) {
    key.time = table.time();
    // Text need not sort in the order of its times.
    return key.time && key.time->kind != TimeKind::iso8601 ? std::optional(key) : std::nullopt;
  }
  if (is_temporal(found->time_kind)) key.time = match_time({.column = column}, found->type, found->time_kind);
  return key.time || found->is_integer() ? std::optional(key) : std::nullopt;
}

std::variant<Key, std::vector<Problem>> choose_key(const Table& table, Dialect dialect) {
  const Relation& relation = table.relation;
  std::string column = table.declared.partition_by.value_or(table.declared.expiry.time.column);
  if (!table.declared.partition_by && !(in_every_key(relation, column) && key_of(table, column))) {
    if (const Column* id = id_column(relation)) column = id->name;
  }
  const std::optional<Key> key = key_of(table, column);
  if (!key || relation.column(column)->generated) {
    return std::vector<Problem>{
        {fmt::format("it cannot be partitioned by {}, which is no plain time or integer column of it", column),
         "set partition_by to one that is, or remove partition_interval"}};
  }
  if (in_every_key(relation, column)) return *key;
  return keys_without(relation, column, dialect);
}

std::optional<Position> position_of(const std::optional<TimeColumn>& time, const std::string& text) {
  if (!time) return leading_integer(text);
  if (time->kind == TimeKind::uuidv7) {
    const std::optional<std::int64_t> millis = leading_integer(replace_all(text, "-", "").substr(0, 12), 16);
    return millis ? std::optional(*millis * 1000) : std::nullopt;
  }
  if (!time->is_epoch() && time->kind != TimeKind::snowflake) return calendar_position(text);
  const std::optional<std::int64_t> number = leading_integer(text);
  if (!number) return std::nullopt;
  if (time->unit) return nominal(from_ticks(*number, *time->unit)).count();
  const TimeFormat& format = time->format.value();
  return (format.origin.time_since_epoch() + nominal(from_ticks(*number >> format.shift, TimeUnit::ms))).count();
}

Position present_position(const TimeColumn& time, Instant now) {
  if (time.zoneless() && time.zone) now += zone_offset(*time.zone, now);
  return now.time_since_epoch().count();
}

Position greatest_bound(const Key& key) {
  const std::string& type = key.type;
  if ((key.time && !key.time->is_epoch()) || type.find("int") == std::string::npos || type.starts_with("bigint")) {
    return highest - 1;
  }
  const int bits = type.starts_with("tiny") ? 8 : type.starts_with("small") ? 16 : type.starts_with("medium") ? 24 : 32;
  const std::int64_t greatest = (std::int64_t{1} << (type.find("unsigned") == std::string::npos ? bits - 1 : bits)) - 1;
  return position_of(key.time, std::to_string(greatest)).value();
}

}  // namespace ebbkeep::partition
