#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/settings.h"

// Readers of one value. Each throws std::invalid_argument saying what to write instead, and never repeats text that
// could be a password put in the wrong place.
namespace ebbkeep::conf {

const std::string& as_string(const Value& value);
/// A string that is not blank.
const std::string& as_text(const Value& value);
/// A string in lower case, to compare with fixed words.
std::string as_word(const Value& value);
/// A string or an array of different ones.
Strings as_strings(const Value& value);
bool as_flag(const Value& value);
std::int64_t as_integer(const Value& value);
std::int64_t as_integer(const Value& value, std::int64_t least, std::int64_t most);

/// An interval that may be zero.
Interval as_offset(const Value& value);
Interval as_interval(const Value& value);
/// Empty for `"forever"`.
std::optional<Interval> as_retention(const Value& value);
/// Empty for `"never"`.
std::optional<Interval> as_compress_after(const Value& value);
Interval as_bucket(const Value& value);
Duration as_duration(const Value& value);

/// `table` or `schema.table`.
const std::string& as_table_name(const Value& value);
/// `"a, b"`, or an array of exact names.
Strings as_columns(const Value& value);
std::vector<OrderColumn> as_order(const Value& value);
std::vector<AggregateColumn> as_aggregate_columns(const Value& value);

/// A table's name, a `file://` or `s3://` URL, or `{ database = "...", table = "..." }`.
std::string as_archive(const Value& value);
std::vector<RetentionRule> as_rules(const Value& value);
std::vector<Dependent> as_dependents(const Value& value);
/// Each is `table.column`.
Strings as_qualified_columns(const Value& value);

TimeKind as_time_format(const Value& value);
/// A date, or a date and time, which is in UTC unless it has an offset.
Instant as_instant(const Value& value);
TimeUnit as_time_unit(const Value& value);
std::string as_time_zone(const Value& value);
Repair as_repair(const Value& value);
DailyWindow as_window(const Value& value);
/// `address:port`; empty for `"off"`.
std::optional<std::string> as_listen(const Value& value);

}  // namespace ebbkeep::conf
