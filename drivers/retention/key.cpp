#include "drivers/retention/key.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text/text.h"

namespace ebbkeep::retention {
namespace {

bool type_among(std::string_view type, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, type.substr(0, type.find_first_of("( "))) > 0;
}

}  // namespace

const Index* identifying_index(const Relation& relation) {
  const auto identifies = [&](const Index& index) {
    return index.unique && index.ordered && std::ranges::all_of(index.columns, [&](const std::string& name) {
             const Column* column = relation.column(name);
             return column != nullptr && column->not_null;
           });
  };
  if (const Index* primary = relation.primary_key(); primary != nullptr && identifies(*primary)) return primary;
  const auto found = std::ranges::find_if(relation.indexes, identifies);
  return found == relation.indexes.end() ? nullptr : &*found;
}

Key::Key(Dialect dialect, const Relation& relation, const std::vector<std::string>& columns) : dialect_(dialect) {
  for (const std::string& name : columns) {
    const Column* column = relation.column(name);
    if (column == nullptr) throw std::runtime_error(to_string(relation.name) + " has no column " + name);
    add(*column);
  }
}

void Key::add(const Column& column) {
  const std::string name = quote_name(dialect_, column.name);
  if (dialect_ == Dialect::postgres) {
    // JSON spells a time the same under every DateStyle.
    const bool time = column.time_kind >= TimeKind::instant && column.time_kind <= TimeKind::date;
    parts_.push_back({name, time ? "to_json(" + name + ") #>> '{}'" : name, Form::text, "::" + column.type});
  } else if (type_among(column.type, {"binary", "varbinary"})) {
    parts_.push_back({name, fmt::format("CONCAT('X''', HEX({}), '''')", name), Form::literal});
  } else if (type_among(column.type, {"char", "varchar"})) {
    // Some character sets do not come back from UTF-8 as they were.
    parts_.push_back({name, fmt::format("CONCAT('_', CHARSET({0}), ' X''', HEX({0}), '''')", name), Form::literal});
  } else if (type_among(column.type, {"float", "double"})) {
    parts_.push_back({name, "CAST(" + name + " AS DOUBLE)", Form::literal});
  } else if (type_among(column.type,
                        {"tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "bit", "enum", "set"})) {
    // The last three sort by their number, and compare by it only with a number.
    parts_.push_back({name, name + " + 0", Form::literal});
  } else {
    parts_.push_back({name, name});
  }
}

Key Key::address() {
  Key key(Dialect::postgres);
  key.parts_.push_back({"ctid", "ctid", Form::text, "::tid"});
  return key;
}

Key Key::of_rows(Dialect dialect, const Relation& relation, const std::string& time_column) {
  if (const Index* index = identifying_index(relation)) return {dialect, relation, index->columns};
  const bool postgres = dialect == Dialect::postgres;
  std::vector<std::string> fields;
  for (const Column& column : relation.columns) {
    const std::string name = quote_name(dialect, column.name);
    fields.push_back(postgres ? name : "CRC32(" + name + ")");
  }
  const std::string hash = postgres ? fmt::format("hashtext(ROW({})::text)", join(fields))
                                    : fmt::format("CRC32(CONCAT_WS(',', {}))", join(fields));
  Key key(dialect, relation, {time_column});
  key.parts_.push_back({hash, hash, Form::literal});
  return key;
}

std::string Key::columns(std::string_view suffix) const {
  std::vector<std::string> names;
  names.reserve(parts_.size());
  for (const Part& part : parts_) names.push_back(part.sql + std::string(suffix));
  return join(names);
}

std::string Key::select() const {
  std::vector<std::string> fields;
  fields.reserve(parts_.size());
  for (const Part& part : parts_) fields.push_back(part.select);
  return join(fields);
}

Tuple Key::read(const Row& row) const {
  Tuple value;
  for (const Part& part : parts_) {
    const std::string& text = row.at(value.size()).text();
    value.push_back(part.form == Form::literal ? text : quote_text(dialect_, text) + part.cast);
  }
  return value;
}

std::vector<Tuple> Key::fetch(Connection& db, std::string_view from_where) const {
  std::vector<Tuple> values;
  for (const Row& row : db.rows(fmt::format("SELECT {} FROM {}", select(), from_where))) {
    if (std::ranges::none_of(row, &Value::null)) values.push_back(read(row));
  }
  return values;
}

// Spelt out, because MySQL makes no index range of a row comparison.
std::string Key::beyond(const Tuple& value, std::string_view strict, std::string_view last) const {
  std::string sql = fmt::format("{} {} {}", parts_[value.size() - 1].sql, last, value.back());
  for (std::size_t i = value.size() - 1; i-- > 0;) {
    sql = fmt::format("({0} {1} {2} OR {0} = {2} AND {3})", parts_[i].sql, strict, value[i], sql);
  }
  return sql;
}

std::string Key::among(const std::vector<Tuple>& values, std::string_view columns) const {
  if (values.empty()) return "false";
  const bool composite = parts_.size() > 1;
  std::vector<std::string> items;
  items.reserve(values.size());
  for (const Tuple& value : values) items.push_back(composite ? "(" + join(value, ",") + ")" : value.front());
  // PostgreSQL would nest a list of rows into an expression too deep for its stack.
  return fmt::format("({}) IN ({}{})", columns, composite && dialect_ == Dialect::postgres ? "VALUES " : "",
                     join(items, ","));
}

}  // namespace ebbkeep::retention
