#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "drivers/db/connection.h"

namespace ebbkeep::online {

struct IndexStatement {
  std::string name;
  std::string sql;
  bool backs_constraint = false;

  bool operator==(const IndexStatement&) const = default;
};

/// A table's definition, as the statements that build it again and put the result in its place.
struct Definition {
  std::vector<std::string> shape;       ///< Facts about the columns, which no statement spells out.
  std::vector<std::string> create;      ///< The empty copy, under the table's own name in the workspace.
  std::vector<IndexStatement> indexes;  ///< With the constraints that they back.
  std::vector<std::string> dress;       ///< What the copy gets just before the swap: grants, mostly.
  std::vector<std::string> parents;     ///< Referenced tables that this role may lock.
  std::vector<std::string> locks;       ///< Each takes one lock that stops the application.
  std::vector<std::string> swap;
  std::vector<std::string> validations;  ///< The foreign keys to validate afterwards.
  std::string old_name;

  bool operator==(const Definition&) const = default;

  /// Of the parts that a copy under way was built from.
  [[nodiscard]] std::string fingerprint() const;
};

// Both need a transaction.
Definition read_definition(Connection& db, std::uint32_t table, const std::string& workspace);
std::vector<Problem> read_obstacles(Connection& db, std::uint32_t table);

}  // namespace ebbkeep::online
