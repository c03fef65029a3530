// Putting the copy in the table's place, and what follows that.
#include <algorithm>
#include <condition_variable>
#include <random>
#include <thread>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/online/table_copy.h"

namespace ebbkeep::online {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// The transactions of other users of this database that hold a snapshot. Every role may see this much.
constexpr std::string_view snapshot_holders =
    "FROM pg_stat_activity a JOIN pg_locks l ON l.pid = a.pid AND l.locktype = 'virtualxid' AND l.granted "
    "WHERE a.datname = current_database() AND a.backend_xmin IS NOT NULL AND a.usesysid IS NOT NULL "
    "AND a.pid <> pg_backend_pid() AND a.pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)";

/// An application's transactions take these locks in orders of their own, and one that takes them against ours
/// defeats the attempt. So later attempts try other orders.
void take_locks(Session& session, std::vector<std::string> locks, int attempt) {
  if (attempt > 0) std::ranges::shuffle(locks, std::mt19937(static_cast<unsigned>(attempt)));
  const auto deadline = Clock::now() + lock_budget(session, attempt);
  const auto limit_to_deadline = [&] {
    limit_lock_waits(session.db, std::chrono::ceil<Duration>(deadline - Clock::now()));
  };
  for (const std::string& lock : locks) {
    limit_to_deadline();
    session.db.run(lock);
  }
  limit_to_deadline();
}

/// Everything that can be done before the application has to wait.
Definition prepare_swap(Connection& db, const TableCopy& job) {
  enter(db, job.relation.name, true);
  check_runner(db, job);
  // With its chunks, so that autovacuum has left them all.
  db.run("LOCK TABLE " + job.copy());
  check_source(db, job, true);
  Definition definition = read_definition(db, job.relation.oid, job.workspace);
  for (const std::string& statement : definition.dress) db.run(statement);
  std::vector<std::string> tables = definition.parents;
  tables.push_back(job.source());
  db.run("LOCK TABLE " + join(tables) + " IN SHARE UPDATE EXCLUSIVE MODE");
  return definition;
}

std::int64_t replay_rest(Connection& db, const TableCopy& job) {
  const std::int64_t changes = replay(db, job);
  if (changes >= replay_batch) throw DatabaseError(Fault::conflict, "", "too many changes to replay at once");
  return changes;
}

/// Each round replays what was written during the one before, until that stops getting less.
void narrow_gap(Connection& db, const TableCopy& job) {
  for (std::int64_t before = replay_batch; before > 0;) {
    const std::int64_t changes = replay_rest(db, job);
    before = changes < before * 3 / 4 ? changes : 0;
  }
}

QualifiedName try_swap(Session& session, const TableCopy& job, int attempt) {
  Connection& db = session.db;
  Transaction transaction(db);
  const Definition definition = prepare_swap(db, job);
  narrow_gap(db, job);

  take_locks(session, definition.locks, attempt);
  if (const std::vector<Problem> problems = read_obstacles(db, job.relation.oid); !problems.empty()) {
    throw std::runtime_error(to_string(problems.front()) + ", then run ensure --online again");
  }
  check_source(db, job, false);
  if (definition.fingerprint() != job.definition.fingerprint() ||
      read_definition(db, job.relation.oid, job.workspace) != definition) {
    throw DatabaseError(Fault::conflict, "", "the table's definition has just changed");
  }
  replay_rest(db, job);
  db.run(fmt::format("DROP TABLE {}; DROP INDEX IF EXISTS {}; {}", job.part("ebbkeep_batch"),
                     job.part("ebbkeep_finder"), join(definition.swap, ";\n")));
  db.run("UPDATE ebbkeep.conversions SET old_table = $3, validations = $4 WHERE schema_name = $1 AND table_name = $2",
         {job.relation.name.schema, job.relation.name.name, definition.old_name, json_list(definition.validations)});
  transaction.commit();
  return {job.relation.name.schema, definition.old_name};
}

/// While it lives, cancels the session's statement when anyone waits for the table behind it. Validating a foreign key
/// holds the lock that a write needs to create a chunk.
std::jthread give_way(Session& session, const QualifiedName& table) {
  const Parameters holder{session.db.value("SELECT pg_backend_pid()"), session.db.quote(table)};
  return std::jthread([holder, observer = session.connect()](const std::stop_token& done) {
    std::mutex mutex;
    std::unique_lock guard(mutex);
    try {
      while (!std::condition_variable_any().wait_for(guard, done, 100ms, [&] { return done.stop_requested(); })) {
        observer->run(
            "SELECT pg_cancel_backend($1) FROM pg_locks WHERE relation = to_regclass($2) AND NOT granted "
            "AND $1 = ANY (pg_blocking_pids(pid)) LIMIT 1",
            holder);
      }
    } catch (const DatabaseError&) {
      // The session that is being watched meets the same fault and reports it.
    }
  });
}

void validate(Session& session, const QualifiedName& table, const std::string& key) {
  Connection& db = session.db;
  Transaction transaction(db);
  enter(db, table, true);
  if (db.rows("SELECT FROM pg_constraint WHERE conrelid = to_regclass($1) AND conname = $2 AND NOT convalidated",
              {db.quote(table), key})
          .empty()) {
    return;
  }
  try {
    std::jthread courtesy = give_way(session, table);
    db.run(fmt::format("ALTER TABLE {} VALIDATE CONSTRAINT {}", db.quote(table), db.quote(key)));
    courtesy = {};
    transaction.commit();
  } catch (const DatabaseError& error) {
    if (error.fault() == Fault::statement_timeout) throw DatabaseError(Fault::conflict, "", "gave way to a write");
    throw;
  }
}

}  // namespace

void outlast_snapshots(Session& session, const TableCopy& job) {
  const Value old = session.db.value(fmt::format("SELECT array_agg(l.virtualxid) {}", snapshot_holders));
  const std::string remaining =
      fmt::format("SELECT string_agg(DISTINCT a.pid::text, ', ') {} AND l.virtualxid = ANY ($1)", snapshot_holders);
  for (Duration pause = 10ms;; pause = std::min<Duration>(pause * 2, 1s)) {
    const Value processes = session.db.value(remaining, {old});
    if (processes.null()) return;
    job.report("waiting for the older snapshot of process " + processes.text());
    session.sleep(pause);
    catch_up(session, job);
  }
}

QualifiedName swap(Session& session, const TableCopy& job) {
  QualifiedName old_table;
  persist(session, [&](int attempt) {
    catch_up(session, job);
    job.report(attempt == 0 ? "swapping" : "waiting for a lock to swap");
    old_table = try_swap(session, job, attempt);
  });
  return old_table;
}

void finish(Session& session, const QualifiedName& table, const OnProgress& progress) {
  Connection& db = session.db;
  const Parameters key{table.schema, table.name};
  const std::string swapped = " WHERE schema_name = $1 AND table_name = $2 AND old_table IS NOT NULL";
  const std::vector<Row> found =
      db.rows("SELECT workspace, validations FROM ebbkeep.conversions" + swapped + " AND workspace IS NOT NULL", key);
  if (found.empty()) return;
  for (const std::string& constraint : found[0][1].list()) {
    if (progress) progress("validating " + constraint, 0, 0);
    persist(session, [&](int) { validate(session, table, constraint); });
  }
  persist(session, [&](int) {
    Transaction transaction(db);
    enter(db, table, true);
    db.run("DROP SCHEMA IF EXISTS " + db.quote(found[0][0].text()) + " CASCADE");
    db.run("UPDATE ebbkeep.conversions SET workspace = NULL" + swapped, key);
    set_converting(db, table, false);
    transaction.commit();
  });
}

}  // namespace ebbkeep::online
