#include "drivers/retention/declared_tables.h"

#include "drivers/state/records.h"

namespace ebbkeep::retention {

DeclaredTables::DeclaredTables(Session& session, const Server& server) {
  const Config& config = session.config;
  const auto add = [&](const std::string& name) { names_.emplace(session.locate(name), name); };
  for (const TableDeclaration& table : config.tables) add(table.name);
  for (const std::string& name : config.disabled_tables) add(name);
  const auto add_archives = [&](const Expiry& expiry) {
    if (expiry.archives_to_table()) add(*expiry.archive_to);
    for (const Dependent& dependent : expiry.delete_with) {
      if (!dependent.archive_to) continue;
      add(*dependent.archive_to);
      archived_dependents_.insert(session.locate(dependent.table));
    }
  };
  for (const TableDeclaration& table : config.tables) add_archives(table.expiry);
  if (server.format == 0) return;
  for (const auto& [table, entry] : read_records(session)) {
    names_.emplace(table, entry.record.name);
    add_archives(policies_[table] = entry.in_force.value_or(Expiry{.time = entry.record.time}));
  }
}

std::optional<std::string> DeclaredTables::find(const QualifiedName& table, bool visible) const {
  auto found = visible ? names_.find({"", table.name}) : names_.end();
  if (found == names_.end()) found = names_.find(table);
  return found == names_.end() ? std::nullopt : std::optional(found->second);
}

bool DeclaredTables::archived_as_dependent(const QualifiedName& table, bool visible) const {
  return archived_dependents_.contains(table) || (visible && archived_dependents_.contains({"", table.name}));
}

std::set<QualifiedName> DeclaredTables::names() const {
  std::set<QualifiedName> names;
  for (const auto& [table, name] : names_) names.insert(table);
  return names;
}

}  // namespace ebbkeep::retention
