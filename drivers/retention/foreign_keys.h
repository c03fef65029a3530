#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "drivers/db/session.h"

namespace ebbkeep::retention {

struct ForeignKey {
  std::string name;
  QualifiedName child;
  QualifiedName parent;
  std::string on_delete;  ///< `RESTRICT` (for NO ACTION too), `CASCADE`, `SET NULL` or `SET DEFAULT`.
  std::vector<std::string> child_columns;
  std::vector<std::string> parent_columns;
  bool child_visible = false;             ///< Found without its schema.
  bool compares_alike = true;             ///< The child's columns take the same values for equal as the parent's do.
  bool child_recorded_elsewhere = false;  ///< In another database, whose own ebbkeep has a record of it.
  bool child_readable = true;             ///< Every row of it.

  [[nodiscard]] bool cascades() const { return on_delete == "CASCADE"; }
  [[nodiscard]] bool forbids() const { return on_delete == "RESTRICT"; }
};

/// How the database's tables depend on each other.
struct ForeignKeys {
  struct Relative {
    QualifiedName name;
    bool visible = false;
  };

  struct Trigger {
    std::string database;
    std::string name;
    std::string event;
    bool hidden = false;  ///< The role may not read it.
  };
  using Triggers = std::multimap<std::string, Trigger>;  ///< By the name of their table.

  std::vector<ForeignKey> keys;
  /// The ancestors and descendants of a table, by partitioning or inheritance.
  std::map<QualifiedName, std::vector<Relative>> relatives;

  std::set<QualifiedName> with_triggers;  ///< On DELETE; on PostgreSQL also on UPDATE, and rules.
  Triggers triggers;                      ///< On MySQL, those of the database.
  /// Tables that a key cascades from, and whose own keys the role may not see.
  std::set<QualifiedName> out_of_sight;

  /// Whether two tables can hold the same row.
  [[nodiscard]] bool overlap(const QualifiedName& a, const QualifiedName& b) const {
    const auto line = relatives.find(a);
    return a == b || (line != relatives.end() && std::ranges::count(line->second, b, &Relative::name) > 0);
  }
  /// The key's child, and the other tables that can hold its rows.
  [[nodiscard]] std::vector<Relative> holders(const ForeignKey& key) const {
    std::vector<Relative> tables{{key.child, key.child_visible}};
    if (const auto line = relatives.find(key.child); line != relatives.end())
      tables.insert(tables.end(), line->second.begin(), line->second.end());
    return tables;
  }
  /// The tables from which a delete cascades to one of these, at any depth, and these themselves.
  [[nodiscard]] std::set<QualifiedName> cascading_to(std::set<QualifiedName> tables) const {
    for (bool grew = true; std::exchange(grew, false);) {
      for (const ForeignKey& key : keys) {
        if (key.cascades() && tables.contains(key.child) && tables.insert(key.parent).second) grew = true;
      }
    }
    return tables;
  }
};

}  // namespace ebbkeep::retention
