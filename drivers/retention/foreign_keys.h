#pragma once

#include <map>
#include <string>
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
  bool child_visible = false;  ///< Found without its schema.
  bool child_readable = true;  ///< Every row of it.

  [[nodiscard]] bool cascades() const { return on_delete == "CASCADE"; }
  [[nodiscard]] bool forbids() const { return on_delete == "RESTRICT"; }
};

/// How the database's tables depend on each other.
struct ForeignKeys {
  struct Relative {
    QualifiedName name;
    bool visible = false;
  };

  std::vector<ForeignKey> keys;
  /// The ancestors and descendants of a table, by partitioning or inheritance.
  std::map<QualifiedName, std::vector<Relative>> relatives;

  /// Whether two tables can hold the same row.
  [[nodiscard]] bool overlap(const QualifiedName& a, const QualifiedName& b) const;
  /// The keys that can refer to a table's rows.
  [[nodiscard]] std::vector<ForeignKey> into(const QualifiedName& table) const;
};

/// MySQL shows only the keys of tables on which the user has a privilege.
ForeignKeys read_foreign_keys(Session& session, const Server& server);

}  // namespace ebbkeep::retention
