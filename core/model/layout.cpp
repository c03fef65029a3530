#include "core/model/layout.h"

#include <fmt/format.h>

#include <set>
#include <stdexcept>

#include "core/text/ascii.h"
#include "core/text/text.h"

namespace ebbkeep {
namespace {

/// The words that PostgreSQL does not read as a bare column name, and those that end an order item here.
constexpr std::string_view reserved_words =
    "all analyse analyze and any array as asc asymmetric authorization binary both case cast check collate collation "
    "column concurrently constraint create cross current_catalog current_date current_role current_schema current_time "
    "current_timestamp current_user default deferrable desc distinct do else end except false fetch first for foreign "
    "freeze from full grant group having ilike in initially inner intersect into is isnull join last lateral leading "
    "left like limit localtime localtimestamp natural not notnull null nulls offset on only or order outer overlaps "
    "placing primary references returning right select session_user similar some symmetric system_user table "
    "tablesample then to trailing true union unique user using variadic verbose when where window with";

/// Removes a double-quoted name from the front of `text`.
std::string consume_quoted(std::string_view& text) {
  std::string name;
  while (consume(text, "\"")) {
    name += consume_while(text, [](char c) { return c != '"'; });
    if (!consume(text, "\"")) throw std::invalid_argument("a quoted column name is not closed");
    if (text.starts_with('"')) name += '"';
  }
  return name;
}

/// Removes `word` from the end of `text`, where it stands alone.
bool consume_last(std::string_view& text, std::string_view word) {
  const auto start = text.find_last_of(blanks) + 1;
  if (lower_case(text.substr(start)) != word) return false;
  text = trimmed(text.substr(0, start));
  return true;
}

void consume_direction(std::string_view& text, OrderColumn& column) {
  auto shorter = text;
  const bool first = consume_last(shorter, "first");
  const bool places_nulls = (first || consume_last(shorter, "last")) && consume_last(shorter, "nulls");
  if (places_nulls) text = shorter;
  column.descending = consume_last(text, "desc");
  if (!column.descending) consume_last(text, "asc");
  column.nulls_first = places_nulls ? first : column.descending;
}

OrderColumn consume_column(std::string_view& text, bool ordered) {
  text = trimmed(text);
  OrderColumn column{.name = consume_quoted(text)};
  auto rest = trimmed(consume_while(text, [](char c) { return c != ','; }));
  if (ordered) consume_direction(rest, column);
  if (column.name.empty()) {
    column.name = rest;
  } else if (!rest.empty()) {
    throw std::invalid_argument(fmt::format("unexpected text after \"{}\"; put a comma between columns", column.name));
  }
  if (column.name.empty()) throw std::invalid_argument("a column name is missing");
  return column;
}

std::vector<OrderColumn> parse_list(std::string_view text, bool ordered) {
  std::vector<OrderColumn> columns;
  if (trimmed(text).empty()) return columns;
  std::set<std::string> seen;
  do {
    const auto& name = columns.emplace_back(consume_column(text, ordered)).name;
    if (!seen.insert(name).second) throw std::invalid_argument(fmt::format("column \"{}\" is listed twice", name));
  } while (consume(text, ","));
  return columns;
}

std::string format_name(std::string_view name) {
  const auto plain = [](char c) { return (c >= 'a' && c <= 'z') || c == '_' || is_digit(c); };
  if (!name.empty() && !is_digit(name[0]) && std::ranges::all_of(name, plain) && !is_among(name, reserved_words)) {
    return std::string{name};
  }
  return fmt::format("\"{}\"", fmt::join(split_at(name, '"'), "\"\""));
}

}  // namespace

std::vector<std::string> parse_columns(std::string_view text) {
  std::vector<std::string> names;
  for (auto& column : parse_list(text, false)) names.push_back(std::move(column.name));
  return names;
}

std::vector<OrderColumn> parse_order(std::string_view text) {
  return parse_list(text, true);
}

std::string format_columns(const std::vector<std::string>& columns) {
  std::string text;
  for (const auto& column : columns) text += (text.empty() ? "" : ", ") + format_name(column);
  return text;
}

std::string format_order(const std::vector<OrderColumn>& columns) {
  std::string text;
  for (const auto& column : columns) {
    text += (text.empty() ? "" : ", ") + format_name(column.name);
    if (column.descending) text += " DESC";
    if (column.nulls_first != column.descending) text += column.nulls_first ? " NULLS FIRST" : " NULLS LAST";
  }
  return text;
}

bool satisfies(const Layout& live, const Layout& declared, std::string_view time_column) {
  if (declared.segmentby && *declared.segmentby != live.segmentby.value_or(std::vector<std::string>{})) return false;
  if (!declared.orderby) return true;
  auto order = live.orderby.value_or(std::vector<OrderColumn>{});
  if (order.size() == declared.orderby->size() + 1 && order.back().name == time_column) order.pop_back();
  return order == *declared.orderby;
}

std::string describe(const Layout& layout) {
  std::vector<std::string> parts;
  if (layout.segmentby)
    parts.push_back("segmentby " + (layout.segmentby->empty() ? "nothing" : format_columns(*layout.segmentby)));
  if (layout.orderby) parts.push_back("orderby " + format_order(*layout.orderby));
  return parts.empty() ? "layout chosen by the server" : join(parts, "; ");
}

}  // namespace ebbkeep
