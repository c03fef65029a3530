#include "drivers/pause/replicas.h"

#include <memory>

#include <fmt/core.h>

#include "drivers/db/throttle/replicas.h"
#include "drivers/state/records.h"

namespace ebbkeep::mysql {
namespace {

/// Whether anything reads the binary log. MariaDB tells any user; MySQL only one who has PROCESS.
bool has_replicas(Connection& db) {
  const std::vector<Row> status = db.rows("SHOW GLOBAL STATUS LIKE 'Slaves_connected'");
  if (!status.empty()) return status[0]["Value"].integer() > 0;
  return !db.rows("SELECT 1 FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'").empty();
}

}  // namespace

FindLacking lacking_replicas(Session& session, const Pause& pause) {
  Connection& db = session.db;
  // The pause's row is the last thing written, so a replica that has this version of it has the rest.
  const std::string query =
      fmt::format("SELECT {} FROM {}.{} WHERE {}", db.micros("paused_at"),
                  db.quote(db.value("SELECT DATABASE()").text()), session.own("pauses"), key_sql(session, pause.table));
  const std::optional<Instant> written = db.value(query).maybe_instant();
  const std::vector<std::string>& urls = session.config.limits.replicas;
  const auto connections = std::make_shared<ReplicaConnections>(urls.size());
  return [&session, &urls, query, written, connections] {
    std::vector<LackingReplica> lacking;
    if (urls.empty() && has_replicas(session.db)) {
      lacking.push_back(
          {{"the server has replicas that ebbkeep cannot look at", "list their URLs in limits.replicas"}, false});
    }
    for (std::size_t i = 0; i < urls.size(); ++i) {
      const Endpoint endpoint = replica_endpoint(urls[i], session.config.database);
      std::unique_ptr<Connection>& replica = connections->at(i);
      try {
        if (!replica) replica = connect(endpoint, session.config.limits.lock_timeout, session.stop);
        if (replica->value(query).maybe_instant() >= written) continue;
      } catch (const DatabaseError& error) {
        if (error.fault() == Fault::stopped) throw;
        // A table that is missing may be on its way, with the pause.
        if (error.fault() != Fault::missing) {
          replica.reset();
          lacking.push_back({{fmt::format("replica {} cannot be read: {}", to_string(endpoint), error.what()),
                              "mend that, or take it out of limits.replicas"},
                             false});
          continue;
        }
      }
      lacking.push_back({{fmt::format("replica {} has not applied it", to_string(endpoint)), "let it catch up"}});
    }
    return lacking;
  };
}

}  // namespace ebbkeep::mysql
