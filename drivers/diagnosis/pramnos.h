#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

// What a Pramnos application keeps in its database.
namespace ebbkeep {

/// A row of a Pramnos application's `framework_policies`.
struct FrameworkPolicy {
  std::string type;
  std::string target;
  bool enabled = false;
  std::string config;  ///< JSON, as stored.
  /// Under ebbkeep's keys, and unchecked. Empty when the type has no counterpart, or `config` cannot be read.
  std::vector<std::pair<std::string, std::variant<std::string, std::int64_t>>> settings;

  [[nodiscard]] bool refreshes() const { return type == "aggregate_refresh"; }
};

/// None where the table does not exist. Throws DatabaseError when it cannot be read.
std::vector<FrameworkPolicy> read_framework_policies(Session& session, const Server& server);

/// The name for `queue.table` of a Pramnos application's queue, if the database has one.
std::optional<std::string> find_pramnos_queue(Session& session, const Server& server);

}  // namespace ebbkeep
