// Putting the copy in the table's place, and what follows that.
#include <algorithm>
#include <condition_variable>
#include <iterator>
#include <mutex>
#include <random>
#include <set>
#include <thread>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/online/table_copy.h"

namespace ebbkeep::online {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Has the caller's transaction tried again.
[[noreturn]] void try_later(const std::string& reason) {
  throw DatabaseError(Fault::conflict, "", reason);
}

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

/// pg_dump lists tables in its snapshot and then locks them by name, so it fails if one vanishes in between.
void yield_to_backups(Connection& db) {
  const bool dumping = !db.rows(
                              "SELECT pg_stat_clear_snapshot(); SELECT FROM pg_stat_activity WHERE datname = "
                              "current_database() AND application_name = 'pg_dump' AND backend_xmin IS NOT NULL")
                            .empty();
  if (dumping) try_later("pg_dump is running");
}

/// Everything that can be done before the application has to wait.
Definition prepare_swap(Connection& db, const TableCopy& copy) {
  lock_workspace(db, copy.relation.name, Sharing::exclusive);
  check_runner(db, copy);
  check_source(db, copy, true);
  yield_to_backups(db);
  Definition definition = read_definition(db, copy);
  // This lock makes autovacuum leave, and stops no reader or writer.
  std::vector<std::string> tables = definition.related;
  tables.insert(tables.end(), {copy.source(), copy.destination()});
  db.run("LOCK TABLE " + join(tables) + " IN SHARE UPDATE EXCLUSIVE MODE");
  run_generated(db, sql_file("online/private.sql"), {db.quote(copy.workspace)});
  db.run(fmt::format("GRANT SELECT, DELETE ON {} TO {}", copy.part("ebbkeep_left"), db.quote(copy.relation.owner)));
  for (const std::string& statement : definition.grants) db.run(statement);
  return definition;
}

/// Under the swap's locks: throws unless the copy can take the table's place now.
void confirm_swap(Connection& db, const TableCopy& copy, const Definition& definition) {
  if (!log_is_empty(db, copy)) try_later("a change has just been logged");
  if (!copy.left_behind.empty() && read_delete_effect(db, copy.relation.oid)) throw CopyOutdated();
  const std::vector<Problem> problems = read_obstacles(db, copy.relation.oid, copy.hypertable.has_value());
  if (!problems.empty()) throw std::runtime_error(to_string(problems.front()) + ", then run the command again");
  check_source(db, copy, false);
  if (definition.fingerprint() != copy.definition.fingerprint() || read_definition(db, copy) != definition) {
    try_later("the table's definition has just changed");
  }
}

std::string swap_sql(const Connection& db, const TableCopy& copy, const Definition& definition) {
  std::vector<std::string> statements{"DROP INDEX IF EXISTS " + copy.part("ebbkeep_finder")};
  for (const IndexStatement& key : definition.immediate_keys) {
    statements.push_back(fmt::format("ALTER TABLE {} DROP CONSTRAINT IF EXISTS {}", copy.destination(), key.name));
  }
  statements.insert(statements.end(), definition.swap.begin(), definition.swap.end());
  // The server removes a dropped table's files after it has released the locks.
  if (!copy.hypertable) {
    statements.push_back("DROP TABLE " + db.quote(QualifiedName{copy.relation.name.schema, definition.old_name}));
  }
  statements.push_back("DROP SCHEMA " + db.quote(copy.workspace) + " CASCADE");
  return join(statements, ";\n");
}

/// The swap's statements fire the database's event triggers, which can change the new table in any way.
void confirm_traits(const std::set<std::string>& before, const std::set<std::string>& after) {
  std::vector<std::string> differences;
  std::ranges::set_symmetric_difference(before, after, std::back_inserter(differences));
  if (differences.empty()) return;
  throw CopyInvalid(fmt::format("the new table would differ from it in {}, as when an event trigger changes new tables",
                                join(differences)));
}

struct Swapped {
  QualifiedName old_table;
  std::int64_t left_since_capture = 0;  ///< Rows left behind that the application added, less those that it removed.
};

Swapped swap_tables(Session& session, const TableCopy& copy, int attempt) {
  Connection& db = session.db;
  const QualifiedName& name = copy.relation.name;
  const Definition definition = prepare_swap(db, copy);
  // Taking most of these rows now leaves few to judge under the locks.
  const std::int64_t left_before_locks = take_left_behind(db, copy);
  take_locks(session, definition.locks, attempt);
  db.run("LOCK TABLE " + copy.destination());
  confirm_swap(db, copy, definition);
  Swapped swapped{{name.schema, definition.old_name}, left_before_locks + take_left_behind(db, copy)};
  const std::set<std::string> traits = read_traits(db, name);
  db.run(swap_sql(db, copy, definition));
  confirm_traits(traits, read_traits(db, name));
  db.run("UPDATE ebbkeep.conversions SET old_table = $3, validations = $4 WHERE schema_name = $1 AND table_name = $2",
         {name.schema, name.name, definition.old_name, "[" + join(definition.validations) + "]"});
  yield_to_backups(db);
  return swapped;
}

/// Copies the rows, builds the indexes and verifies the result. Returns what `verify` does.
std::int64_t build_copy(Session& session, const TableCopy& copy) {
  const Tasks indexes = index_tasks(copy);
  if (!builds_indexes_last(copy.heap, session.config.limits)) run_tasks(session, copy, "building indexes", indexes);
  copy_rows(session, copy);
  bool idle = false;
  source_transaction(session, copy, [&] { idle = log_is_empty(session.db, copy); });
  // What has been replayed is verified too, and replaying needs the indexes.
  if (!idle) {
    run_tasks(session, copy, "building indexes", indexes);
    build_replay_indexes(session, copy);
    catch_up(session, copy);
  }
  return verify(session, copy, idle ? indexes : Tasks{});
}

QualifiedName build_and_swap(Session& session, const TableCopy& copy, const SwapTransaction& transaction) {
  const std::int64_t left_at_capture = build_copy(session, copy);
  Swapped swapped;
  bool aligned = false;
  copy.swap_wait = WaitLimit(session.config.limits);
  retry_until_locked(session, copy.relation.name, copy.swap_wait, [&](int attempt) {
    if (aligned) source_transaction(session, copy, [&] { aligned = log_is_empty(session.db, copy); });
    if (!aligned) align_snapshots(session, copy);
    aligned = true;
    copy.report(attempt == 0 ? "swapping" : "waiting for a lock to swap");
    transaction([&] {
      swapped = swap_tables(session, copy, attempt);
      return left_at_capture + swapped.left_since_capture;
    });
  });
  return swapped.old_table;
}

/// While it lives, cancels the session's statement when anyone waits for the table behind it. Validating a foreign key
/// holds the lock that a write needs to create a chunk.
std::jthread cancel_when_blocking(Session& session, const std::string& table) {
  const Parameters holder{session.db.value("SELECT pg_backend_pid()"), table};
  return std::jthread([holder, observer = session.connect()](const std::stop_token& done) {
    std::mutex mutex;
    std::unique_lock guard(mutex);
    try {
      while (!std::condition_variable_any().wait_for(guard, done, 100ms, [&] { return done.stop_requested(); })) {
        const Transaction transaction(*observer);
        observer->run("SET LOCAL search_path = pg_catalog, pg_temp");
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

/// `holder` is SQL for the table that has the key: the swapped table, or one that refers to it.
void validate_key(Session& session, const QualifiedName& table, const std::string& holder, const std::string& key) {
  Connection& db = session.db;
  Transaction transaction(db);
  const Value users_path = db.value("SHOW search_path");
  lock_workspace(db, table, Sharing::exclusive);
  if (db.rows("SELECT FROM pg_constraint WHERE conrelid = to_regclass($1) AND conname = $2 AND NOT convalidated",
              {holder, key})
          .empty()) {
    return;
  }
  try {
    std::jthread watcher = cancel_when_blocking(session, holder);
    // The planner reads the functions in the table's checks.
    db.run("SELECT set_config('search_path', $1, true)", {users_path});
    db.run(fmt::format("ALTER TABLE {} VALIDATE CONSTRAINT {}", holder, db.quote(key)));
    watcher = {};
    transaction.commit();
  } catch (const DatabaseError& error) {
    if (error.fault() == Fault::statement_timeout) try_later("validating " + key + " kept giving way to writes");
    throw;
  }
}

void retry_after_swap(Session& session, const QualifiedName& table, const std::function<void(int)>& transaction) {
  try {
    retry_until_locked(session, table, WaitLimit(session.config.limits), transaction);
  } catch (const GaveUp& error) {
    throw std::runtime_error(
        fmt::format("{}; the copy is swapped in, and the next ensure validates its foreign keys", error.what()));
  }
}

}  // namespace

QualifiedName copy_and_swap(Session& session, const TableCopy& copy, const SwapTransaction& transaction) {
  const SwapTransaction plain = [&](const std::function<std::int64_t()>& swap) {
    Transaction own(session.db);
    swap();
    own.commit();
  };
  // A changed table is the likeliest cause of a statement or a copy that no longer fits, so that is reported first.
  const auto throw_if_changed = [&] { copy_transaction(session, copy, [&] { check_source(session.db, copy, true); }); };
  try {
    return build_and_swap(session, copy, transaction ? transaction : plain);
  } catch (const CopyMismatch&) {
    throw_if_changed();
    throw;
  } catch (const DatabaseError& error) {
    if (error.ends_session()) throw;
    if (error.code() == "53100") throw CopyInvalid(fmt::format("the disk is full: {}", error.what()));
    throw_if_changed();
    throw;
  }
}

void finish_swap(Session& session, const QualifiedName& table, const OnProgress& progress) {
  Connection& db = session.db;
  const Parameters name{table.schema, table.name};
  const std::string unfinished =
      " WHERE schema_name = $1 AND table_name = $2 AND old_table IS NOT NULL AND workspace IS NOT NULL";
  const Value workspace = db.value("SELECT workspace FROM ebbkeep.conversions" + unfinished, name);
  if (workspace.null()) return;
  for (const Row& key : db.rows("SELECT pair ->> 0 AS holder, pair ->> 1 AS name FROM ebbkeep.conversions, "
                                "pg_catalog.jsonb_array_elements(validations) pair" +
                                    unfinished,
                                name)) {
    if (progress) progress("validating " + key["name"].text(), 0, 0);
    retry_after_swap(session, table,
                     [&](int) { validate_key(session, table, key["holder"].text(), key["name"].text()); });
  }
  retry_after_swap(session, table, [&](int) {
    Transaction transaction(db);
    lock_workspace(db, table, Sharing::exclusive);
    // A swap made under format 2 left its workspace.
    db.run("DROP SCHEMA IF EXISTS " + db.quote(workspace.text()) + " CASCADE");
    db.run("DELETE FROM ebbkeep.conversions" + unfinished + " AND reclaiming", name);
    db.run("UPDATE ebbkeep.conversions SET workspace = NULL" + unfinished, name);
    set_converting(db, table, false);
    transaction.commit();
  });
}

}  // namespace ebbkeep::online
