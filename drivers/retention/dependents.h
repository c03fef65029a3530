#pragma once

#include <optional>
#include <string>
#include <vector>

#include "drivers/retention/foreign_keys.h"

namespace ebbkeep::retention {

/// A policy's `delete_with` and `unlink`, matched with the database. Its constructor and `require_all_used` throw
/// Blocked, with the remedy, for an entry that does not fit.
class Dependents {
 public:
  struct Entry {
    std::string name;  ///< As declared.
    Relation table;
    std::optional<Relation> archive;
    std::optional<std::string> column;  ///< Set for `unlink`.
    bool keyless = false;               ///< Only the declaration says what it refers to.
    bool used = false;
  };

  /// Adds to `keys` the links that only the declaration describes.
  Dependents(Session& session, const Server& server, const Relation& table, const Expiry& policy, ForeignKeys& keys);

  /// The entry that covers a key, if any.
  Entry* find(const ForeignKey& key, bool unlinking);
  [[nodiscard]] bool deletes(const QualifiedName& table) const;
  void require_all_used() const;

 private:
  void add_deleted(const Dependent& dependent);
  void add_unlinked(const std::string& qualified_column);
  Relation look_up(std::string_view key, const std::string& name);
  void add_link(Entry& entry, const Relation& parent, const std::vector<std::pair<std::string, std::string>>& on);

  Session& session_;
  const Server& server_;
  const Relation& table_;
  ForeignKeys& keys_;
  std::vector<Entry> entries_;
};

}  // namespace ebbkeep::retention
