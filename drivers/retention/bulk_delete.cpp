// The quick way: one transaction for each window. A command puts its spare workers to it as well. They
// take turns at the walk, and delete side by side.
#include <algorithm>
#include <mutex>

#include "drivers/retention/purge_run.h"
#include "drivers/retention/reach_delete.h"
#include "drivers/retention/rowwise_delete.h"

namespace ebbkeep::retention {

class PurgeRun::BulkDelete {
 public:
  BulkDelete(PurgeRun& run, PartScan& scan, bool splits) : run_(run), scan_(scan), splits_(splits) {}

  void work(Session& session) {
    const bool first = &session == &run_.session_;
    try {
      while (batch(session)) {
        // The run itself paces and pauses, between two calls.
        if (first && (session.config.limits.max_rows_per_second || run_.throttle_.hold())) break;
      }
    } catch (...) {
      end();
      throw;
    }
    end();
  }

 private:
  /// One window on its way through a transaction.
  struct Batch {
    std::optional<Window> window;
    std::int64_t limit = 0;
    Clock::time_point started;
    Duration took{};
  };

  void end() {
    const std::lock_guard lock(mutex_);
    over_ = true;
  }

  /// False when this worker should stop.
  bool batch(Session& session) {
    run_.batch_started_ = Clock::now();
    Batch batch;
    std::optional<RunChanges> changes;
    try {
      changes = run_.remover_.remove(session, scan_.part, Manner::rows, [&](Removal& removal) {
        return take_window(removal.scope(), batch) ? delete_window(removal, batch) : std::nullopt;
      });
    } catch (const DatabaseError& error) {
      if (!batch.window || batch.window->empty) throw;
      // Row by row gets past bad rows, and past locked ones unless it too would have to scan the whole table.
      const bool rowwise = error.fault() == Fault::bad_row || (met_lock(error) && !run_.remover_.stale());
      give_back(*batch.window, rowwise);
      if (rowwise) return false;
      throw;
    } catch (...) {
      if (batch.window && !batch.window->empty) give_back(*batch.window, false);
      throw;
    }
    if (!batch.window || batch.window->empty) return batch.window.has_value();
    if (!changes) return give_back(*batch.window, true);
    const std::lock_guard lock(mutex_);
    --under_way_;
    run_.progress_.size.finished(changes->deleted_rows, batch.took);
    scan_.walk->learn(*batch.window, changes->deleted_rows);
    run_.note_work(scan_, batch.started);
    run_.count(scan_, *changes);
    return true;
  }

  /// Moves the cursor past the next window. False unless that has expired rows.
  bool take_window(const Scope& scope, Batch& batch) {
    const std::lock_guard lock(mutex_);
    if (over_ || run_.batches_left() <= under_way_ || run_.out_of_time()) return false;
    batch.limit = run_.limit(scan_);
    const Clock::time_point looked = Clock::now();
    batch.window = scan_.walk->next(scope, batch.limit);
    if (!batch.window) scan_.walked = over_ = true;
    if (batch.window) run_.pass_window(scan_, *batch.window, looked);
    if (!batch.window || batch.window->empty) return false;
    if (!splits_) batch.window->split.reset();
    ++under_way_;
    return true;
  }

  /// Nothing when the window holds more than one transaction should take.
  std::optional<RunChanges> delete_window(Removal& removal, Batch& batch) const {
    const Window& window = batch.window.value();
    batch.started = Clock::now();
    // If a crash loses the last batches, their rows are still there. The run ends with a durable commit.
    dialect_of(removal.scope().session).rows.commit_lazily(removal.scope().session);
    const std::optional<RunChanges> changes = !run_.needs_locks() ? delete_unlocked(removal, window)
                                              : window.first == 0 ? delete_all_locked(removal, window, batch.limit)
                                                                  : std::nullopt;
    batch.took = since(batch.started);
    // Rows may have arrived after the window was found.
    return changes && changes->deleted_rows > batch.limit ? std::nullopt : changes;
  }

  static std::optional<RunChanges> delete_unlocked(Removal& removal, const Window& window) {
    const Scope& scope = removal.scope();
    const std::string rows = scope.rows(window.with(scope.terms.expired), window.index);
    const std::optional<Reach> reach = find_reach(scope, removal.references(), 0, rows, most_reached_rows(scope.table));
    if (!reach || too_many_bytes(scope, rows) || (window.first != 0 && !reach->empty())) return std::nullopt;
    return delete_with_reach(removal, *reach, "", [&] {
      RunChanges changes;
      for (const Window& piece : window.pieces()) changes.deleted_rows += removal.delete_rows(piece);
      return changes;
    });
  }

  /// Leaves a window that is already behind the cursor to be tried again.
  bool give_back(const Window& window, bool careful) {
    const std::lock_guard lock(mutex_);
    scan_.careful = scan_.careful || careful;
    if (window.first == 0) {
      scan_.leftovers.push_back(window);
    } else {
      scan_.walk.reset();  // It has no place to go back to.
    }
    over_ = true;
    return false;
  }

  PurgeRun& run_;
  PartScan& scan_;
  bool splits_;
  std::mutex mutex_;  ///< Over all that follows, and the state of the run and the scan.
  bool over_ = false;
  std::int64_t under_way_ = 0;
};

void PurgeRun::delete_in_bulk(PartScan& scan) {
  const bool splits = dialect_of(session_).rows.locks_beyond_window();
  const bool keeps_apart = !splits || (scan.walk->splits_windows() && !remover_.references().locks_all);
  // More workers would only get in each other's way where they share a scan, locks, compressed rows or cascades.
  // Citus runs one DELETE across shards at a time.
  const bool shared = !options_.background && !session_.config.limits.max_rows_per_second && !scan.part.compressed &&
                      !table_.relation.distributed && keeps_apart &&
                      (scan.part.heap || scan.part.time_index || identifying_index(table_.relation) != nullptr) &&
                      std::ranges::all_of(remover_.references().links, &References::Link::listed);
  BulkDelete bulk(*this, scan, shared && splits);
  in_parallel(session_, shared ? static_cast<std::size_t>(session_.config.daemon.workers) : 1,
              [&](Session& own, std::size_t) { bulk.work(own); });
}

}  // namespace ebbkeep::retention
