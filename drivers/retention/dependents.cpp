#include "drivers/retention/dependents.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/model/type_fit.h"
#include "core/plan/planner.h"
#include "core/text/type_name.h"
#include "drivers/catalog/inspect.h"
#include "drivers/retention/dialect.h"
#include "drivers/retention/refusal.h"

namespace ebbkeep::retention {
namespace {

/// Between other types a server may round a value, take text for its leading digits, or an ENUM for its position.
bool compares_exactly(const Column& referring, const Column& referred) {
  if (is_numeric(referring.time_kind) && is_numeric(referred.time_kind))
    return (referring.is_integer() && referred.is_integer()) || keeps_values(referring.type, referred.type);
  return referring.type == referred.type || (is_text_type(referring.type) && is_text_type(referred.type));
}

}  // namespace

Dependents::Dependents(Session& session, const Server& server, const Relation& table, const Expiry& policy,
                       ForeignKeys& keys)
    : session_(session), server_(server), table_(table), keys_(keys) {
  for (const Dependent& dependent : policy.delete_with) add_deleted(dependent);
  for (const std::string& column : policy.unlink) add_unlinked(column);
}

Relation Dependents::look_up(std::string_view key, const std::string& name) {
  Relation found = observe(session_, server_, {session_.locate(name)}).at(0);
  if (found.kind != RelationKind::table && found.kind != RelationKind::partitioned &&
      found.kind != RelationKind::hypertable) {
    throw Blocked({fmt::format("{} names {}, which {}", key, name, found.exists() ? "is no table" : "does not exist"),
                   fmt::format("correct {}", key)});
  }
  if (!found.transactional || !table_.transactional) {
    const Relation& culprit = found.transactional ? table_ : found;
    throw Blocked(
        {fmt::format("{} cannot roll back, so {} could leave a row half removed", to_string(culprit.name), key),
         fmt::format("ALTER TABLE {} ENGINE = InnoDB", session_.db.quote(culprit.name))});
  }
  if (!found.rights.sees_every_row || !found.rights.removes_every_row) throw Blocked(hidden_rows(found, server_.user));
  if (!found.rights.select || !(key == "unlink" ? found.rights.update : found.rights.remove)) {
    throw Blocked(
        {fmt::format("{} may not read, lock and change {}, which {} names", server_.user, name, key),
         fmt::format("GRANT SELECT, UPDATE, DELETE ON {} TO {}", session_.db.quote(found.name), server_.user)});
  }
  return found;
}

void Dependents::add_link(Entry& entry, const Relation& parent,
                          const std::vector<std::pair<std::string, std::string>>& on) {
  ForeignKey key{.child = entry.table.name,
                 .parent = parent.name,
                 .on_delete = "RESTRICT",
                 .child_visible = entry.name.find('.') == std::string::npos};
  const auto column = [&](const Relation& table, const std::string& name) {
    const Column* found = table.column(name, server_.dialect);
    if (found == nullptr)
      throw Blocked({fmt::format("delete_with names the column {}, which {} lacks", name, to_string(table.name)),
                     "correct its on"});
    return *found;
  };
  for (const auto& [own, parents] : on) {
    const Column referring = column(entry.table, own);
    const Column referred = column(parent, parents);
    if (!compares_exactly(referring, referred)) {
      throw Blocked({fmt::format("{} of {} is {}, and cannot be compared exactly with {}, which is {}", own, entry.name,
                                 referring.type, parents, referred.type),
                     "link two integer columns, two text columns, or two of the same type"});
    }
    key.child_columns.push_back(referring.name);
    key.parent_columns.push_back(referred.name);
  }
  entry.keyless = true;
  keys_.keys.push_back(key);
}

void Dependents::add_deleted(const Dependent& dependent) {
  Entry entry{.name = dependent.table, .table = look_up("delete_with", dependent.table)};
  if (keys_.overlap(entry.table.name, table_.name)) {
    throw Blocked({"delete_with names the table itself", "to free rows that other rows of it refer to, use unlink"});
  }
  if (dependent.archive_to) {
    require_every_column(session_, server_, entry.table);
    entry.archive = observe(session_, server_, {session_.locate(*dependent.archive_to)}).at(0);
    const std::vector<Problem> problems = archive_defects(entry.table, *entry.archive, *dependent.archive_to, server_);
    if (!problems.empty()) throw Blocked(problems.front());
    if (entry.table.inherited_from()) {
      throw Blocked({entry.name + " has children by inheritance, whose own columns archiving would lose",
                     "name each child in delete_with"});
    }
  }
  if (!dependent.on.empty())
    add_link(entry, dependent.parent ? look_up("delete_with", *dependent.parent) : table_, dependent.on);
  entries_.push_back(std::move(entry));
}

void Dependents::add_unlinked(const std::string& qualified_column) {
  const std::size_t dot = qualified_column.rfind('.');
  Entry entry{.name = qualified_column, .table = look_up("unlink", qualified_column.substr(0, dot))};
  const Column* const column = entry.table.column(qualified_column.substr(dot + 1), server_.dialect);
  if (column == nullptr)
    throw Blocked({fmt::format("unlink names {}, which is no column", qualified_column), "correct unlink"});
  if (column->not_null) {
    throw Blocked({fmt::format("unlink names {}, which is NOT NULL", qualified_column),
                   "let it hold NULL, or name its table in delete_with"});
  }
  entry.column = column->name;
  const bool has_key = std::ranges::any_of(keys_.keys, [&](const ForeignKey& key) {
    return keys_.overlap(key.child, entry.table.name) && std::ranges::count(key.child_columns, column->name) > 0;
  });
  const Index* const primary = table_.primary_key();
  if (!has_key && primary != nullptr && primary->columns.size() == 1)
    add_link(entry, table_, {{column->name, primary->columns[0]}});
  entries_.push_back(std::move(entry));
}

Dependents::Entry* Dependents::find(const ForeignKey& key, bool unlinking) {
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    if (entry.column.has_value() != unlinking || entry.keyless != key.name.empty() ||
        !keys_.overlap(key.child, entry.table.name))
      return false;
    return !unlinking || std::ranges::count(key.child_columns, *entry.column) > 0;
  });
  if (found == entries_.end()) return nullptr;
  if (std::ranges::count(found->table.ancestors, key.child) > 0) {
    throw Blocked({fmt::format("{} names a part of {}, whose key {} is for the whole table",
                               unlinking ? "unlink" : "delete_with", to_string(key.child), key.name),
                   "name the whole table, or describe the part's link with on"});
  }
  return &*found;
}

bool Dependents::deletes(const QualifiedName& table) const {
  return std::ranges::any_of(
      entries_, [&](const Entry& entry) { return !entry.column && keys_.overlap(table, entry.table.name); });
}

void Dependents::require_all_used() const {
  for (const Entry& entry : entries_) {
    if (entry.used) continue;
    if (entry.column)
      throw Blocked(
          {fmt::format("unlink names {}, which refers to no row that is deleted", entry.name), "correct unlink"});
    throw Blocked(
        {fmt::format("delete_with names {}, which no foreign key links to the table or to its other dependents",
                     entry.name),
         fmt::format(
             R"(name the tables in between too, or describe the link: {{ table = "{}", on = {{ its_column = "id" }} }})",
             entry.name)});
  }
}

}  // namespace ebbkeep::retention
