// The quick way: one transaction and one DELETE for each window. A command puts its spare workers to it as well. They
// take turns at the walk, and delete side by side.
#include <mutex>

#include "drivers/retention/purge_run.h"
#include "drivers/retention/remove.h"

namespace ebbkeep::retention {

class PurgeRun::BulkDelete {
 public:
  BulkDelete(PurgeRun& run, PartScan& scan) : run_(run), visit_(scan), gate_(run.gate_) {}

  [[nodiscard]] bool advanced() const { return advanced_; }

  void work(Session& session) {
    const bool first = &session == &run_.session_;
    Gate own_gate = gate_;
    try {
      while (batch(session, first ? run_.gate_ : own_gate)) {
        // The run paces itself between sprints.
        if (first && (session.config.limits.max_rows_per_second || run_.throttle_.hold())) break;
      }
    } catch (...) {
      end();
      throw;
    }
    end();
  }

 private:
  void end() {
    const std::lock_guard lock(mutex_);
    over_ = true;
  }

  /// False when the sprint should end.
  bool batch(Session& session, Gate& gate) {
    run_.batch_started_ = Clock::now();
    Transaction transaction(session.db);
    const Permit permit = require_permit(session, gate, transaction);
    if (!lock_if_uncompressed(session, run_.table_, visit_.part)) return false;
    const ExpirySql terms = expiry_sql(session, run_.table_, permit);
    const Scope scope{session, run_.table_, visit_.part, terms};

    std::unique_lock lock(mutex_);
    if (over_ || run_.batches_left() <= under_way_ || run_.out_of_time()) return false;
    const std::int64_t limit = run_.limit(visit_);
    const Clock::time_point looked = Clock::now();
    const std::optional<Window> window = visit_.walk->next(scope, limit);
    if (!window) return false;
    advanced_ = true;
    run_.pass_window(visit_, *window, looked);
    if (window->empty) return true;
    ++under_way_;
    lock.unlock();

    const Clock::time_point started = Clock::now();
    std::int64_t rows = 0;
    Duration took{};
    try {
      rows = remove_rows(scope, permit, *window);
      took = since(started);
      if (rows > limit) return give_back(*window, true);  // Rows arrived after the window was found.
      run_.schema_guard_.confirm(session, permit);
      transaction.commit();
    } catch (const DatabaseError& error) {
      // The sieve gets past bad rows, and past locked ones unless it too would have to scan the whole table.
      const bool siftable = error.fault() == Fault::bad_row || (met_lock(error) && window->first == 0);
      give_back(*window, siftable);
      if (siftable) return false;
      throw;
    }
    lock.lock();
    --under_way_;
    run_.progress_.size.finished(rows, took);
    visit_.walk->learn(*window, rows);
    run_.note_work(visit_, started);
    run_.count(visit_, rows);
    return true;
  }

  /// Leaves a window that is already behind the cursor to be tried again.
  bool give_back(const Window& window, bool careful) {
    const std::lock_guard lock(mutex_);
    visit_.careful = visit_.careful || careful;
    if (window.first == 0) {
      visit_.leftovers.push_back(window);
    } else {
      visit_.walk.reset();  // It has no place to go back to.
    }
    over_ = true;
    return false;
  }

  PurgeRun& run_;
  PartScan& visit_;
  const Gate gate_;
  std::mutex mutex_;  ///< Over all that follows, and the state of the run and the visit.
  bool over_ = false;
  bool advanced_ = false;
  std::int64_t under_way_ = 0;
};

/// False when it could not even start.
bool PurgeRun::delete_in_bulk(PartScan& scan) {
  // More workers would only get in each other's way where they share a scan, compressed rows or cascades.
  const bool shared = !options_.background && !session_.config.limits.max_rows_per_second && !scan.part.compressed &&
                      (session_.postgres() || scan.part.time_index || identifying_index(table_.relation) != nullptr) &&
                      schema_guard_.references().links.empty();
  BulkDelete delete_in_bulk(*this, scan);
  in_parallel(session_, shared ? static_cast<std::size_t>(session_.config.daemon.workers) : 1,
              [&](Session& own, std::size_t) { delete_in_bulk.work(own); });
  return delete_in_bulk.advanced();
}

}  // namespace ebbkeep::retention
