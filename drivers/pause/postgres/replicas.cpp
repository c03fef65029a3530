#include "drivers/pause/replicas.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

namespace ebbkeep::postgres {
namespace {

LackingReplica disconnected(const std::string& name) {
  return {{fmt::format("replica {} is not connected", name),
           "start it; if it is gone for good, drop its slot and take it out of limits.replicas"},
          false};
}

LackingReplica describe(const Session& session, const Row& row) {
  const std::string& name = row["name"].text();
  if (!row["connected"].flag()) return disconnected(name);
  if (!row["hidden"].flag()) return {{fmt::format("replica {} has not received it", name), "let it catch up"}};
  return {{fmt::format("the server hides the progress of replica {} from this role", name),
           "GRANT pg_read_all_stats TO " + session.db.quote(row["role"].text())},
          false};
}

}  // namespace

FindLacking lacking_replicas(Session& session, const Pause& /*pause*/) {
  const std::vector<std::string>& named = session.config.limits.replicas;
  const Value position = session.db.value("SELECT pg_current_wal_flush_lsn()");
  // A standby that was behind and then disappears has not caught up.
  return [&session, &named, position, awaited = std::set<std::string>(named.begin(), named.end())]() mutable {
    std::vector<LackingReplica> lacking;
    std::set<std::string> missing = awaited;
    for (const Row& row : session.db.rows(sql_file("pause/postgres/standbys.sql"), {position})) {
      const std::string& name = row["name"].text();
      if (row["subscriber"].flag() && std::ranges::count(named, name) == 0) continue;
      missing.erase(name);
      if (row["has_it"].flag()) continue;
      if (row["connected"].flag()) awaited.insert(name);
      lacking.push_back(describe(session, row));
    }
    for (const std::string& name : missing) lacking.push_back(disconnected(name));
    return lacking;
  };
}

}  // namespace ebbkeep::postgres
