#include "drivers/retention/key.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/retention/dialect.h"
#include "drivers/retention/refusal.h"

namespace ebbkeep::retention {
namespace {

const Column& key_column(Dialect dialect, const Relation& relation, const std::string& name) {
  const Column* column = relation.column(name, dialect);
  if (column == nullptr) throw std::runtime_error(to_string(relation.name) + " has no column " + name);
  return *column;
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
  for (const std::string& name : columns)
    fields_.push_back(dialect_of(dialect).rows.key_field(key_column(dialect, relation, name)));
}

Key Key::referring(Dialect dialect, const Relation& parent, const ForeignKey& key) {
  Key found(dialect);
  for (std::size_t i = 0; i < key.child_columns.size(); ++i) {
    Column column = key_column(dialect, parent, key.parent_columns[i]);
    column.name = key.child_columns[i];
    found.fields_.push_back(dialect_of(dialect).rows.key_field(column));
  }
  return found;
}

Key Key::address() {
  Key key(Dialect::postgres);
  key.fields_.push_back({"ctid", "ctid", false, "::tid"});
  return key;
}

Key Key::of_rows(Dialect dialect, const Relation& relation, const std::string& time_column) {
  if (const Index* index = identifying_index(relation)) return {dialect, relation, index->columns};
  Key key = time_column.empty() ? Key(dialect) : Key(dialect, relation, {time_column});
  const std::string hash = dialect_of(dialect).rows.row_hash(relation);
  key.fields_.push_back({hash, hash, true});
  return key;
}

std::string Key::columns(std::string_view suffix) const {
  std::vector<std::string> names;
  names.reserve(fields_.size());
  for (const Field& field : fields_) names.push_back(field.sql + std::string(suffix));
  return join(names);
}

std::string Key::select() const {
  std::vector<std::string> selected;
  selected.reserve(fields_.size());
  for (const Field& field : fields_) selected.push_back(field.select);
  return join(selected);
}

Tuple Key::read(const Row& row, std::size_t first) const {
  Tuple value;
  for (const Field& field : fields_) {
    const std::string& text = row.at(first + value.size()).text();
    if (field.literal && text.empty()) {
      throw Blocked({fmt::format("the server prints a value of {} in a way that it reads back as another", field.sql),
                     "set DateStyle = ISO for ebbkeep's role"});
    }
    value.push_back(field.literal ? text : quote_text(dialect_, text) + field.cast);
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

// Spelt out, because MySQL makes no index range of a row comparison. PostgreSQL makes none of an OR, so the first
// column's bound also stands alone.
std::string Key::beyond(const Tuple& value, std::string_view strict, std::string_view last) const {
  std::string sql = fmt::format("{} {} {}", fields_[value.size() - 1].sql, last, value.back());
  for (std::size_t i = value.size() - 1; i-- > 0;) {
    sql = fmt::format("({0} {1} {2} OR {0} = {2} AND {3})", fields_[i].sql, strict, value[i], sql);
  }
  return value.size() == 1 ? sql : fmt::format("({} {}= {} AND {})", fields_.front().sql, strict, value.front(), sql);
}

std::string Key::among(const std::vector<Tuple>& values, std::string_view columns) const {
  return values.empty() ? "false" : dialect_of(dialect_).rows.among(columns, values);
}

}  // namespace ebbkeep::retention
