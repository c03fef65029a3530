#include "drivers/db/throttle/replicas.h"

#include <algorithm>
#include <map>

#include "drivers/db/mysql/cluster.h"

namespace ebbkeep::mysql {
namespace {

/// MySQL learnt the first spelling in 8.0.22 and forgot the second in 8.4.
Result replica_status(Connection& db) {
  try {
    return db.run("SHOW REPLICA STATUS");
  } catch (const DatabaseError& error) {
    if (error.code() != "1064") throw;
    return db.run("SHOW SLAVE STATUS");
  }
}

void read_lag(const Result& status, Replica& replica) {
  for (const Row& channel : status.rows) {
    const auto seconds =
        channel[channel.has("Seconds_Behind_Source") ? "Seconds_Behind_Source" : "Seconds_Behind_Master"]
            .maybe_integer();
    if (!seconds) replica.state = Replica::State::stopped;
    replica.lag = std::max<Duration>(replica.lag, std::chrono::seconds{seconds.value_or(0)});
  }
}

/// Galera's status variables; none on a server that belongs to no cluster.
std::map<std::string, std::string> galera_status(Connection& db) {
  std::map<std::string, std::string> status;
  for (const Row& row : db.rows("SHOW GLOBAL STATUS WHERE Variable_name IN ('wsrep_cluster_state_uuid', 'wsrep_ready', "
                                "'wsrep_cluster_status', 'wsrep_flow_control_active')")) {
    status[row["Variable_name"].text()] = row["Value"].maybe_text().value_or("");
  }
  if (status["wsrep_cluster_state_uuid"].empty()) status.clear();
  return status;
}

/// A Galera node has no lag in seconds.
void read_galera_node(std::map<std::string, std::string> status, Replica& replica) {
  if (status["wsrep_cluster_status"] != "Primary" || status["wsrep_ready"] != "ON") {
    replica.state = Replica::State::stopped;
  }
}

void read_state(Session& session, Connection& db, Replica& replica) {
  const auto node = galera_status(db);
  if (!node.empty() && node.at("wsrep_cluster_state_uuid") == galera_status(session.db)["wsrep_cluster_state_uuid"]) {
    return read_galera_node(node, replica);
  }
  const Result status = replica_status(db);
  if (!status.rows.empty()) return read_lag(status, replica);
  replica.state = Replica::State::missing;
  replica.reason = "it does not replicate from anywhere";
}

Replica look_at(Session& session, const std::string& url, std::unique_ptr<Connection>& db) {
  const Endpoint endpoint = replica_endpoint(url, session.config.database);
  Replica replica{.name = to_string(endpoint)};
  try {
    if (!db) db = connect(endpoint, session.config.limits.lock_timeout, session.stop);
    read_state(session, *db, replica);
  } catch (const DatabaseError& error) {
    if (error.fault() == Fault::stopped) throw;
    const bool denied = db && error.fault() == Fault::privilege;
    replica.state = denied ? Replica::State::unreadable : Replica::State::missing;
    replica.reason = error.what();
    replica.remedy = "on the replica, GRANT REPLICATION CLIENT (MariaDB: SLAVE MONITOR) ON *.* to ebbkeep's user";
    if (!denied) db.reset();
  }
  return replica;
}

std::vector<Replica> watched_replicas(Session& session, ReplicaConnections& connections) {
  const std::vector<std::string>& urls = session.config.limits.replicas;
  connections.resize(urls.size());
  std::vector<Replica> replicas;
  replicas.reserve(urls.size());
  for (std::size_t i = 0; i < urls.size(); ++i) replicas.push_back(look_at(session, urls[i], connections[i]));
  // Flow control holds up commits on every node of a Galera cluster, whichever node asked for it.
  if (in_cluster(session.db) && galera_status(session.db)["wsrep_flow_control_active"] == "true")
    replicas.push_back({.state = Replica::State::overloaded});
  return replicas;
}

std::optional<Problem> unwatched_replicas(Session& session) {
  // Without the PROCESS privilege other users' threads are hidden, so the binary log is the only sign of replicas.
  if (!session.config.limits.replicas.empty() || !session.db.value("SELECT @@log_bin").flag()) return std::nullopt;
  return Problem{"the binary log is on, but no replica is watched, so lag pauses nothing",
                 "list the replicas' URLs in limits.replicas"};
}

}  // namespace

Endpoint replica_endpoint(const std::string& url, const Endpoint& primary) {
  Endpoint endpoint = parse_endpoint(url);
  if (const auto user = primary.settings.find("user"); user != primary.settings.end()) {
    const bool same_user = endpoint.settings.insert(*user).first->second == user->second;
    if (same_user && endpoint.password.empty()) endpoint.password = primary.password;
  }
  return endpoint;
}

const ReplicaDialect replica_dialect{watched_replicas, unwatched_replicas};

}  // namespace ebbkeep::mysql
