// Making the copy right for every snapshot, and not only for the latest.
//
// A REPEATABLE READ transaction can take its snapshot before the swap and first touch the table after it. It then sees
// the copy as it was at that snapshot, without whatever was replayed later, and its updates would miss those rows. So
// nothing may be replayed after the oldest live snapshot. For that to be possible while writes go on, the trigger
// mirrors each change into the copy in the writer's own transaction.
#include <algorithm>

#include <fmt/core.h>

#include "drivers/online/table_copy.h"

namespace ebbkeep::online {
namespace {

using namespace std::chrono_literals;

constexpr int most_collisions = 20;

/// The transactions of other users of this database that hold a snapshot. Every role may see this much.
constexpr std::string_view snapshot_holders =
    "FROM pg_stat_activity a JOIN pg_locks l ON l.pid = a.pid AND l.locktype = 'virtualxid' AND l.granted "
    "WHERE a.datname = current_database() AND a.backend_xmin IS NOT NULL AND a.usesysid IS NOT NULL "
    "AND a.pid <> pg_backend_pid() AND a.pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)";

Value ask(Connection& db, const std::string& query, const Parameters& parameters = {}) {
  const Transaction transaction(db);
  db.run("SET LOCAL search_path = pg_catalog, pg_temp");
  return db.value(query, parameters);
}

/// Waits until the snapshots that exist now have ended. Calls `go_on` after each look, and gives up if that is false.
bool outlast_snapshots(Session& session, const TableCopy& copy, const std::function<bool()>& go_on) {
  const Value old = ask(session.db, fmt::format("SELECT array_agg(l.virtualxid) {}", snapshot_holders));
  const std::string remaining =
      fmt::format("SELECT string_agg(DISTINCT a.pid::text, ', ') {} AND l.virtualxid = ANY ($1)", snapshot_holders);
  for (Duration pause = 10ms;; pause = std::min<Duration>(pause * 2, 1s)) {
    const Value processes = old.null() ? old : ask(session.db, remaining, {old});
    if (!go_on()) return false;
    if (processes.null()) return true;
    copy.report("waiting for the older snapshot of process " + processes.text());
    session.sleep(pause);
  }
}

bool outlast_with_empty_log(Session& session, const TableCopy& copy) {
  return outlast_snapshots(session, copy, [&] {
    bool empty = false;
    source_transaction(session, copy, [&] { empty = log_is_empty(session.db, copy); });
    return empty;
  });
}

/// Empties the log while writers mirror. A writer whose snapshot is older than a replay cannot see the replayed row, so
/// its change is logged, and a row that is written all the time would stay in the log for ever. Removing the row's
/// stale version first, and then pausing, lets its next writer mirror it.
void replay_beside_writers(Session& session, const TableCopy& copy, Duration pause) {
  source_transaction(session, copy, [&] { replay(session.db, copy, Changes::all_removals); });
  session.sleep(pause);
  source_transaction(session, copy, [&] { replay(session.db, copy, Changes::all); });
}

}  // namespace

void align_snapshots(Session& session, const TableCopy& copy) {
  bool mirroring = false;
  copy_transaction(session, copy, [&] { mirroring = is_mirroring(session.db, copy); });
  if (!mirroring) {
    if (outlast_with_empty_log(session, copy)) return;
    build_replay_indexes(session, copy);
    // Mirroring costs the writers more than logging does, so long readers are waited for first.
    outlast_snapshots(session, copy, [&] {
      catch_up(session, copy);
      return true;
    });
    source_transaction(session, copy, [&] { define_capture(session.db, copy, Capture::mirroring); });
  }
  // A mirrored write can take a key, or one of several equal rows, between a replay's reading of the log and its change
  // to the copy. Only a failure that keeps coming back shows a fault in the copy.
  int collisions = 0;
  for (Duration pause = 5ms;; pause = std::min<Duration>(pause * 2, 1s)) {
    copy.report("replaying the last changes");
    try {
      replay_beside_writers(session, copy, pause);
      collisions = 0;
    } catch (const CopyMismatch&) {
      if (++collisions == most_collisions) throw;
    } catch (const DatabaseError& error) {
      const bool key_taken = error.code() == "23505" || error.code() == "23P01";
      if (!key_taken || ++collisions == most_collisions) throw;
    }
    if (outlast_with_empty_log(session, copy)) return;
  }
}

}  // namespace ebbkeep::online
