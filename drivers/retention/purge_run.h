#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "core/purge/next_action.h"
#include "drivers/retention/progress.h"
#include "drivers/retention/removal.h"

namespace ebbkeep::retention {

/// One run on one table: it drops what it may, and takes the pass on batch by batch until that ends or a limit is met.
class PurgeRun {
 public:
  PurgeRun(Session& session, const Catalog& catalog, const Table& table, Progress& progress,
           const PurgeOptions& options, RunLog& log, PurgeReport& report);

  /// True when the pass is over. Throws Blocked and Held.
  bool go();

  [[nodiscard]] bool met_self_reference() const { return remover_.references().any(&References::Link::self); }
  [[nodiscard]] std::vector<std::string> uncounted() const { return remover_.uncounted(session_); }

 private:
  class BulkDelete;

  std::vector<Part> list();
  bool drop_expired(const std::vector<Part>& parts);
  std::vector<Part> parts_to_purge(std::vector<Part> parts);
  bool purge_part(Part part);
  bool scan_part(PartScan& scan);
  ScanAction step(PartScan& scan);
  void look(PartScan& scan, const ScanState& state);
  void delete_in_bulk(PartScan& scan);
  void delete_segments(PartScan& scan);
  void delete_behind_cursor(PartScan& scan, bool first_chance);
  void divide_leftover(PartScan& scan);

  /// Runs `work` in a transaction that only reads.
  void read(const Part& part, const std::function<void(const Scope&)>& work);
  void pass_window(PartScan& scan, const Window& window, Clock::time_point started);
  void note_work(const PartScan& scan, Clock::time_point started);
  bool may_remove(Manner manner);
  [[nodiscard]] bool out_of_time() const;
  /// Whether rows must be locked before they are deleted.
  [[nodiscard]] bool rows_may_be_costly(const Part& part) const;
  [[nodiscard]] bool needs_locks() const;
  /// Whether some of a window's rows are likely to stay.
  [[nodiscard]] bool needs_rowwise(const Part& part) const;
  [[nodiscard]] std::int64_t limit(const PartScan& scan) const;
  [[nodiscard]] std::int64_t batches_left() const;
  void count(const RunChanges& changes);
  void count(PartScan& scan, const RunChanges& changes);

  Session& session_;
  const Catalog& catalog_;
  const Table& table_;
  Progress& progress_;
  Pass& pass_;
  const PurgeOptions& options_;
  PurgeReport& report_;
  Remover remover_;
  Throttle throttle_;
  Clock::time_point started_ = Clock::now();
  std::atomic<Clock::time_point> batch_started_;
  bool prepared_ = false;
  bool has_work_ = false;  ///< Until then the run only looks, which costs less.
  int lock_failures_ = 0;  ///< Of drops.
  std::int64_t unpaced_ = 0;
};

}  // namespace ebbkeep::retention
