#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "drivers/db/session.h"

// How each dialect finds out how far behind the replicas are.
namespace ebbkeep {

struct Replica {
  enum class State { following, stopped, overloaded, missing, unreadable };

  std::string name;
  State state = State::following;
  Duration lag{};
  std::string reason;  ///< Why it is missing or unreadable.
  std::string remedy;  ///< What would make it readable.
};

/// One for each of `limits.replicas`, once reached.
using ReplicaConnections = std::vector<std::unique_ptr<Connection>>;

struct ReplicaDialect {
  std::vector<Replica> (*watched)(Session& session, ReplicaConnections& connections);
  /// Set when the server may have replicas that `watched` cannot find.
  std::optional<Problem> (*unwatched)(Session& session);
};

namespace postgres {
extern const ReplicaDialect replica_dialect;
}
namespace mysql {
extern const ReplicaDialect replica_dialect;
/// A replica has the primary's accounts, so its URL need not repeat them.
Endpoint replica_endpoint(const std::string& url, const Endpoint& primary);
}  // namespace mysql

}  // namespace ebbkeep
