#include "drivers/catalog/mysql/snapshots.h"

#include <map>
#include <utility>

#include <fmt/core.h>

#include "drivers/db/throttle/replicas.h"

namespace ebbkeep::mysql {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr Duration patience = 3s;

/// Those that may hold a snapshot. Throws Fault::privilege without PROCESS.
std::vector<Row> open_transactions(const Session& session, Connection& db) {
  // The server refreshes the list only after 100 ms without a reader.
  session.sleep(110ms);
  return db.rows(
      "SELECT trx_mysql_thread_id AS thread, trx_started AS started FROM information_schema.INNODB_TRX "
      "WHERE trx_isolation_level NOT LIKE 'READ%' AND trx_mysql_thread_id <> 0");
}

/// Looks in the server's list for a moment without an older transaction. On a server that has none, it settles for one
/// at which all are young.
std::optional<std::string> lasting_transaction(const Session& session, Connection& db) {
  const Clock::time_point start = Clock::now();
  std::map<std::pair<std::int64_t, std::string>, Clock::time_point> first_seen;
  for (;;) {
    const std::vector<Row> open = open_transactions(session, db);
    const Clock::time_point now = Clock::now();
    const bool first_look = first_seen.empty();
    const bool last_look = now > start + patience;
    std::optional<std::int64_t> older;
    for (const Row& row : open) {
      const std::int64_t thread = row["thread"].integer();
      const Clock::time_point seen = first_seen.try_emplace({thread, row["started"].text()}, now).first->second;
      if (first_look || seen < (last_look ? now - patience / 2 : now)) older = thread;
    }
    if (!older) return std::nullopt;
    if (last_look) return fmt::format("the transaction of connection {}, perhaps a backup", *older);
  }
}

/// Needs no privilege. InnoDB keeps a deleted row in its index until no snapshot is older than the deletion. While the
/// row is there, two locking reads of it conflict. Afterwards they lock only the gap, which they can share.
bool older_snapshots_end(const Session& session) {
  const std::unique_ptr<Connection> first = session.connect();
  const std::unique_ptr<Connection> second = session.connect();
  const std::string table = session.own("snapshot_probe");
  const std::string token = first->literal(first->value("SELECT UUID()"));
  Transaction deletion(*first);
  first->run(fmt::format("INSERT INTO {0} VALUES ({1}); DELETE FROM {0} WHERE token = {1}", table, token));
  deletion.commit();

  const std::string lock = fmt::format("SELECT 1 FROM {} WHERE token = {} FOR UPDATE NOWAIT", table, token);
  for (Connection* db : {first.get(), second.get()}) db->run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ");
  for (const auto deadline = Clock::now() + patience; Clock::now() < deadline; session.sleep(20ms)) {
    const Transaction holding(*first);
    try {
      first->run(lock);
      second->run(lock);
      return true;
    } catch (const DatabaseError& error) {
      if (error.fault() != Fault::lock_timeout) throw;
    }
  }
  return false;
}

std::optional<std::string> lasting_on_replicas(const Session& session) {
  for (const std::string& url : session.config.limits.replicas) {
    const Endpoint endpoint = replica_endpoint(url, session.config.database);
    try {
      const std::unique_ptr<Connection> db = connect(endpoint, session.config.limits.lock_timeout, session.stop);
      if (const auto found = lasting_transaction(session, *db)) return *found + ", on " + to_string(endpoint);
    } catch (const DatabaseError& error) {
      if (error.fault() != Fault::privilege && error.fault() != Fault::connection) throw;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> lasting_snapshot(Session& session) {
  if (std::optional<std::string> found = lasting_on_replicas(session)) return found;
  try {
    return lasting_transaction(session, session.db);
  } catch (const DatabaseError& error) {
    if (error.fault() != Fault::privilege) throw;
  }
  if (older_snapshots_end(session)) return std::nullopt;
  return "an older transaction, perhaps a backup, or for InnoDB's purge to catch up; with the PROCESS privilege "
         "ebbkeep "
         "can tell which";
}

bool sees_snapshot(Session& session) {
  try {
    return !open_transactions(session, session.db).empty();
  } catch (const DatabaseError& error) {
    if (error.fault() != Fault::privilege) throw;
    return false;
  }
}

}  // namespace ebbkeep::mysql
