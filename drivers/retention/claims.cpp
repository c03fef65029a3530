#include "drivers/retention/claims.h"

#include "drivers/state/records.h"

namespace ebbkeep::retention {

Claims::Claims(Session& session, const Server& server) {
  const Config& config = session.config;
  const auto add = [&](const std::string& name) { names_.emplace(session.locate(name), name); };
  for (const TableDeclaration& table : config.tables) add(table.name);
  for (const std::string& name : config.disabled_tables) add(name);
  for (const TableDeclaration& table : config.tables) {
    if (table.expiry.archive_to) add(*table.expiry.archive_to);
  }
  if (server.format == 0) return;
  for (const auto& [table, entry] : read_records(session)) {
    names_.emplace(table, entry.record.name);
    if (entry.in_force && entry.in_force->archive_to) add(*entry.in_force->archive_to);
  }
}

std::optional<std::string> Claims::on(const QualifiedName& table, bool visible) const {
  auto found = visible ? names_.find({"", table.name}) : names_.end();
  if (found == names_.end()) found = names_.find(table);
  return found == names_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace ebbkeep::retention
