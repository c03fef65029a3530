#include "core/model/catalog.h"

#include <algorithm>

#include "core/text/ascii.h"

namespace ebbkeep {
namespace {

constexpr std::string_view other_database = "mysql:///";

template <class Item, class Predicate>
const Item* first(const std::vector<Item>& items, Predicate predicate) {
  const auto found = std::find_if(items.begin(), items.end(), predicate);
  return found == items.end() ? nullptr : &*found;
}

}  // namespace

std::string name_in_database(std::string_view database, std::string_view table) {
  return std::string(other_database).append(database).append("/").append(table);
}

QualifiedName locate(std::string_view declared, Dialect dialect, std::string_view prefix) {
  if (consume(declared, other_database)) {
    const std::size_t slash = declared.find('/');
    return {std::string(declared.substr(0, slash)), std::string(declared.substr(slash + 1))};
  }
  const std::size_t dot = declared.find('.');
  std::string name(declared);
  if (dot != std::string_view::npos) {
    if (dialect == Dialect::postgres) return {name.substr(0, dot), name.substr(dot + 1)};
    name[dot] = '_';
  }
  return {"", std::string(prefix) + name};
}

std::string to_string(const QualifiedName& name) {
  return name.schema.empty() ? name.name : name.schema + "." + name.name;
}

std::string to_string(const Problem& problem) {
  return problem.remedy.empty() ? problem.fact : problem.fact + "; " + problem.remedy;
}

std::string_view to_string(RelationKind kind) {
  switch (kind) {
    case RelationKind::absent:
      return "absent";
    case RelationKind::table:
      return "table";
    case RelationKind::partitioned:
      return "partitioned table";
    case RelationKind::hypertable:
      return "hypertable";
    case RelationKind::view:
      return "view";
    case RelationKind::materialized_view:
      return "materialized view";
    case RelationKind::continuous_aggregate:
      return "continuous aggregate";
    case RelationKind::other:
      break;
  }
  return "special relation";
}

const Column* Relation::column(std::string_view column_name) const {
  return first(columns, [&](const Column& candidate) { return candidate.name == column_name; });
}

const Column* Relation::column(std::string_view column_name, Dialect dialect) const {
  if (dialect == Dialect::postgres) return column(column_name);
  return first(columns, [&](const Column& candidate) { return lower_case(candidate.name) == lower_case(column_name); });
}

const Index* Relation::primary_key() const {
  return first(indexes, [](const Index& index) { return index.primary; });
}

const Index* Relation::index_on(std::string_view column_name) const {
  return first(indexes, [&](const Index& index) { return index.ordered && index.columns.front() == column_name; });
}

std::optional<TimeColumn> Table::time() const {
  const TimeDeclaration& wanted = declared.expiry.time;
  const Column* column = relation.column(wanted.column);
  return column == nullptr ? std::nullopt : match_time(wanted, column->type, column->time_kind);
}

const Table* Catalog::table(std::string_view name) const {
  const auto found = std::partition_point(tables.begin(), tables.end(),
                                          [&](const Table& candidate) { return candidate.declared.name < name; });
  return found != tables.end() && found->declared.name == name ? &*found : nullptr;
}

}  // namespace ebbkeep
