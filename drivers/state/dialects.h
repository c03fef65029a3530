#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/plan/plan.h"
#include "drivers/db/session.h"

// The dialects' halves of schema.h.
namespace ebbkeep {

struct SchemaAccess {
  bool installed = false;
  bool lacks_routines = false;     ///< As on a logical subscriber that has taken over.
  std::optional<Problem> problem;  ///< Keeps this role from reading.
  std::optional<Problem> write_problem;
};

struct SchemaDialect {
  SchemaAccess (*access)(Session& session);
  /// Creates what Transaction::lock needs, if anything.
  void (*prepare_locks)(Session& session);
  /// Runs the scripts that follow the format `stored`, in the caller's transaction.
  void (*migrate)(Session& session, int stored);
  void (*plan)(Session& session, const Server& server, Plan& plan);
  /// The statement that lets the role create ebbkeep's tables.
  std::string (*grant_to_create)(const Server& server);
};

/// The dialect's `schema/N_*.sql` for each format after `stored`, in order.
std::vector<std::string_view> schema_scripts(const Session& session, int stored);
/// The dialect's scripts whose paths start with `prefix`, in order.
std::vector<std::string_view> state_scripts(const Session& session, std::string_view prefix);

namespace postgres {
extern const SchemaDialect schema_dialect;
}
namespace mysql {
extern const SchemaDialect schema_dialect;
}

}  // namespace ebbkeep
