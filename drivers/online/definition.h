#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "drivers/db/connection.h"

namespace ebbkeep::online {

struct TableCopy;

struct IndexStatement {
  std::string name;
  std::string sql;
  bool backs_constraint = false;

  bool operator==(const IndexStatement&) const = default;
};

struct KeyColumn {
  std::string name;
  std::string equality;  ///< The operator that the key's index serves, with its schema.

  bool operator==(const KeyColumn&) const = default;
};

/// A table's definition, as the statements that build it again and put the result in its place.
struct Definition {
  std::vector<std::string> shape;       ///< Facts about the columns, which no statement spells out.
  std::vector<std::string> stored;      ///< The stored generated columns, which the copy computes again.
  std::vector<std::string> create;      ///< The empty copy, under the table's own name in the workspace.
  std::vector<std::string> checks;      ///< Its check constraints. Adding one can run the owner's functions.
  std::vector<IndexStatement> indexes;  ///< With the constraints that they back.
  /// An immediate twin of each deferrable key, so that a mirrored row fails inside the trigger and not at the commit.
  std::vector<IndexStatement> immediate_keys;
  std::vector<KeyColumn> key;        ///< Of a unique index that tells any two rows apart. Empty without one.
  std::vector<std::string> grants;   ///< Run before the application has to wait.
  std::vector<std::string> related;  ///< The other tables that the swap locks.
  std::vector<std::string> locks;    ///< Each takes one lock that stops the application.
  std::vector<std::string> swap;
  std::vector<std::string> validations;  ///< A JSON pair for each foreign key to validate afterwards: table and name.
  std::string old_name;

  bool operator==(const Definition&) const = default;

  /// Of the parts that a copy under way was built from.
  [[nodiscard]] std::string fingerprint() const;
};

// Each of these needs a transaction, and leaves pg_catalog as its search path.

Definition read_definition(Connection& db, const TableCopy& copy);
/// What a swap could not carry over to a plain table, or to a hypertable.
std::vector<Problem> read_obstacles(Connection& db, std::uint32_t table, bool to_hypertable);
/// What the application can notice of the table of that name.
std::set<std::string> read_traits(Connection& db, const QualifiedName& table);
/// What deleting a row of the table does besides removing it, if anything.
std::optional<std::string> read_delete_effect(Connection& db, std::uint32_t table);

}  // namespace ebbkeep::online
