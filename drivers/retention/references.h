#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "drivers/retention/foreign_keys.h"
#include "drivers/retention/walk.h"

namespace ebbkeep::retention {

/// What deleting a table's rows would reach through foreign keys.
struct References {
  struct Node {
    Relation relation;
    /// The declarations that speak for its rows. A null one keeps them all.
    std::vector<std::shared_ptr<const Table>> keepers;
  };

  struct Link {
    ForeignKey key;
    std::size_t parent = 0;
    std::size_t child = 0;
    bool self =
        false;  ///< From the purged table to itself. Whatever its rule, a child goes before its parent or with it.
    bool guards = false;  ///< It can cascade to a row that is kept, which the server would not refuse.
    bool pins = false;    ///< It guards, or leads to a key that forbids the delete.

    [[nodiscard]] bool followed() const { return key.cascades() && !self; }
  };

  std::vector<Node> nodes;  ///< The purged table first.
  std::vector<Link> links;  ///< Each after the first link that leads to its parent.

  [[nodiscard]] bool any(bool Link::*quality) const;
};

/// Throws Blocked when a cascade could reach kept rows through a table that ebbkeep may not read.
References trace_references(Session& session, const Server& server, const Table& table);

/// SQL for the rows of a declared table that have expired; nothing when none may go.
using ExpiredIn = std::function<std::optional<std::string>(const std::shared_ptr<const Table>&)>;

enum class Check {
  forecast,  ///< Takes the table's other expired rows to be gone.
  glance,
  binding,  ///< With the rows themselves locked, no other becomes pinned by a cascade before the transaction ends.
};

/// SQL that is true for those of `rows` (from Scope::rows) that are pinned; empty when none is.
std::string find_pinned(const Scope& scope, const References& references, const std::string& rows,
                        const ExpiredIn& expired_in, Check check);

}  // namespace ebbkeep::retention
