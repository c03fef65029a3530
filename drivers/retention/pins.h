#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "drivers/retention/purge.h"
#include "drivers/retention/references.h"
#include "drivers/retention/walk.h"

namespace ebbkeep::retention {

/// SQL for the rows of a declared table that have expired; nothing when none may go.
using ExpiredIn = std::function<std::optional<std::string>(const std::shared_ptr<const Table>&)>;

/// SQL for the rows of a node that every declaration of it expires. Empty when it has none.
std::string expired_by_keepers(const References::Node& node, const ExpiredIn& expired_in);

enum class Check {
  forecast,  ///< Takes the table's other expired rows to be gone.
  glance,
  binding,  ///< With the rows themselves locked, no other becomes pinned by a cascade before the transaction ends.
};

struct Pinned {
  std::string sql;  ///< True for the rows that are pinned. Empty when none is.
  std::set<Pin> causes;
};

/// Which of `rows`, as `table WHERE ...`, cannot go. They are rows of the purged table, or of another node.
Pinned find_pinned(const Scope& scope, const References& references, const std::string& rows,
                   const ExpiredIn& expired_in, Check check, std::size_t node = 0);

}  // namespace ebbkeep::retention
