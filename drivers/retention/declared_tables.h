#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "drivers/db/session.h"

namespace ebbkeep::retention {

/// The tables whose rows some declaration speaks for: those in the configuration, enabled or not, those recorded
/// from elsewhere, and their archives. Purging one table must not reach into another of them.
class DeclaredTables {
 public:
  DeclaredTables(Session& session, const Server& server);

  /// The declared name. `visible` says that the table is found without its schema.
  [[nodiscard]] std::optional<std::string> find(const QualifiedName& table, bool visible) const;
  /// All of them, without a schema where the configuration gives none.
  [[nodiscard]] std::set<QualifiedName> names() const;
  [[nodiscard]] bool several() const { return names_.size() > 1; }
  /// Whether some table's `delete_with` archives its rows.
  [[nodiscard]] bool archived_as_dependent(const QualifiedName& table, bool visible) const;
  /// The recorded tables, each with its policy in force.
  [[nodiscard]] const std::map<QualifiedName, Expiry>& policies() const { return policies_; }

 private:
  std::set<QualifiedName> archived_dependents_;
  std::map<QualifiedName, Expiry> policies_;
  std::map<QualifiedName, std::string> names_;
};

}  // namespace ebbkeep::retention
