#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "drivers/retention/progress.h"
#include "drivers/retention/rowwise_delete.h"

namespace ebbkeep::retention {

/// One run on one table: it drops what it may, and takes the pass on batch by batch until that ends or a limit is met.
class PurgeRun {
 public:
  PurgeRun(Session& session, const Catalog& catalog, const Table& table, Progress& progress,
           const PurgeOptions& options, PurgeReport& report);

  /// True when the pass is over. Throws Blocked.
  bool go();
  [[nodiscard]] bool met_self_reference() const { return schema_guard_.references().any(&References::Link::self); }

 private:
  enum class Step { taken, finished, stopped };
  class BulkDelete;

  bool drop_expired();
  std::vector<Part> parts_to_purge();
  bool purge_part(Part part);
  Step step(PartScan& scan);
  Step try_batch(PartScan& scan);
  void pass_window(PartScan& scan, const Window& window, Clock::time_point started);
  void note_work(const PartScan& scan, Clock::time_point started);
  Step revisit(PartScan& scan);
  void divide_leftover(PartScan& scan);
  bool delete_in_bulk(PartScan& scan);
  void end_scan(const PartScan& scan);

  bool may_remove();
  void trace(const Part& part);
  [[nodiscard]] bool out_of_time() const;
  [[nodiscard]] bool needs_rowwise(const Part& part) const;
  [[nodiscard]] std::int64_t limit(const PartScan& scan) const;
  [[nodiscard]] std::int64_t batches_left() const;
  void count(PartScan& scan, std::int64_t rows);

  Session& session_;
  const Catalog& catalog_;
  const Table& table_;
  Progress& progress_;
  Pass& pass_;
  const PurgeOptions& options_;
  PurgeReport& report_;
  Gate gate_;
  SchemaGuard schema_guard_;
  RowwiseDelete rowwise_;
  Throttle throttle_;
  Clock::time_point started_ = Clock::now();
  std::atomic<Clock::time_point> batch_started_;
  bool secured_ = false;
  bool has_work_ = false;  ///< Until then the run only looks, which costs less.
  int lock_failures_ = 0;  ///< Of drops.
  std::int64_t unpaced_ = 0;
};

}  // namespace ebbkeep::retention
