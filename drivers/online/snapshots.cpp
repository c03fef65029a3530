// Making the copy right for every snapshot, and not only for the latest.
//
// A REPEATABLE READ transaction can take its snapshot before the swap and first touch the table after it. It then sees
// the copy as it was at that snapshot, without whatever was replayed later, and its updates would miss those rows. So
// nothing may be replayed after the oldest live snapshot. For that to be possible while writes go on, the trigger
// mirrors each change into the copy in the writer's own transaction.
//
// The primary cannot list its standbys' snapshots, but vacuum has to respect them. So a marker row is written after the
// last replay, and the swap waits until VACUUM has frozen it. That happens once no snapshot is older than the marker,
// here or on a standby that sends feedback. Any other standby meets the freezing in the WAL before the swap, and first
// waits for its older snapshots or cancels them, as it does for every vacuum.
#include <algorithm>

#include <fmt/core.h>

#include "drivers/online/table_copy.h"

namespace ebbkeep::online {
namespace {

using namespace std::chrono_literals;

constexpr int most_collisions = 20;

bool freeze_marker(Session& session, const TableCopy& copy, const Value& marker) {
  const std::string markers = copy.part("ebbkeep_markers");
  // Truncating would take an exclusive lock, on standbys too.
  session.db.run("VACUUM (FREEZE, SKIP_LOCKED, TRUNCATE false) " + markers);
  bool frozen = false;
  copy_transaction(session, copy, [&] {
    frozen = session.db
                 .value("SELECT age(relfrozenxid) < age($1::xid) FROM pg_class WHERE oid = to_regclass($2)",
                        {marker, markers})
                 .flag();
  });
  return frozen;
}

/// Waits until the snapshots that exist now have ended. Calls `go_on` after each look, and gives up if that is false.
bool outlast_snapshots(Session& session, const TableCopy& copy, const std::function<bool()>& go_on) {
  Value marker;
  copy_transaction(session, copy, [&] {
    // A standby cannot report a later snapshot before it has received this commit.
    marker = session.db.value(
        fmt::format("SET LOCAL synchronous_commit = local; INSERT INTO {} DEFAULT VALUES RETURNING xmin",
                    copy.part("ebbkeep_markers")));
  });
  for (Duration pause = 10ms;; pause = std::min<Duration>(pause * 2, 1s)) {
    const bool outlasted = freeze_marker(session, copy, marker);
    if (!go_on()) return false;
    if (outlasted) return true;
    const std::string holder = oldest_snapshot(session.db);
    copy.swap_wait.check([&] { return holder + " is older than the copy"; });
    copy.report("waiting for " + holder);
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
    copy.swap_wait.check([] { return "the application kept making changes that could not be mirrored in the copy"; });
  }
}

}  // namespace ebbkeep::online
