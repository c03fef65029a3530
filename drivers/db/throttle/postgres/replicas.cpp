#include "drivers/db/throttle/replicas.h"

#include <algorithm>

namespace ebbkeep::postgres {
namespace {

std::vector<Replica> watched_replicas(Session& session, ReplicaConnections& /*connections*/) {
  const std::vector<std::string>& named = session.config.limits.replicas;
  std::vector<Replica> replicas;
  for (const Row& row : session.db.rows(sql_file("db/throttle/postgres/replicas.sql"))) {
    const std::string& name = row["name"].text();
    if (named.empty() ? !row["physical"].flag() : std::ranges::count(named, name) == 0) continue;
    replicas.push_back({.name = name,
                        .state = row["hidden"].flag() ? Replica::State::unreadable : Replica::State::following,
                        .lag = Duration{row["lag"].integer()},
                        .reason = "the server hides it from this role",
                        .remedy = "GRANT pg_read_all_stats TO " + session.db.quote(row["role"].text())});
  }
  for (const std::string& name : named) {
    if (std::ranges::count(replicas, name, &Replica::name) == 0) {
      replicas.push_back({.name = name, .state = Replica::State::missing, .reason = "it is not connected"});
    }
  }
  return replicas;
}

}  // namespace

const ReplicaDialect replica_dialect{watched_replicas, [](Session&) { return std::optional<Problem>(); }};

}  // namespace ebbkeep::postgres
