#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

#include "core/rollup/aggregate.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/aggregates/bucket_writer.h"
#include "drivers/aggregates/column_clock.h"
#include "drivers/aggregates/final_rows.h"
#include "drivers/aggregates/inventory.h"
#include "drivers/aggregates/refresh_slicer.h"

namespace ebbkeep {

/// Runs `work`, and turns its failure into the report's error. Returns whether the failure is likely to last.
/// Throws only errors that end the session.
bool failed(RefreshReport& report, const std::function<void()>& work);

/// Refreshes a rollup table or a continuous aggregate, step by step. Each step takes the aggregate's lock, reads the
/// horizon again and commits its own progress, so any number of processes may do this and any may be killed.
class Refresher {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  /// With a deadline it starts no step after that, and yields to another process. Throws when the source's time
  /// column is gone.
  Refresher(Session& session, const Server& server, Aggregate& aggregate, RefreshReport& report,
            std::optional<Deadline> deadline = {});

  /// Has `pause` called, outside any transaction, after each step that another follows.
  void between_steps(std::function<void()> pause) { pause_ = std::move(pause); }

  /// The scheduled refresh: history if it is the first, else from where the last one left off to the window's end.
  void refresh(bool only_if_due = false);
  /// Computes buckets that never were, up to the window's end or to `until`.
  void extend(std::optional<Instant> until = {});
  /// Recomputes the buckets of late rows, and counts the writes that came too late for theirs.
  void refresh_invalidated();
  /// Recomputes the closed and intact buckets that the span touches, and returns their span.
  Span recompute(Span span);
  /// Recomputes every intact bucket that has been computed before.
  void recompute_all();
  /// Takes a share of the pass over the buckets behind the window, if one is due, and corrects those that differ.
  void recheck();
  /// The end of the buckets that lose rows when those before `cutoff` go, unless they are all final already.
  std::optional<Instant> expiring_until(Instant cutoff, Instant now);
  /// Gives those buckets their last refresh. Throws when one cannot have it yet.
  void finalise(Instant cutoff);
  /// As FinalRows::check, with the result in the report.
  void check_final_buckets(bool thorough);
  /// As FinalRows::prepare.
  std::optional<FinalRows::Closing> count_closing_rows(Instant horizon);
  /// Sets when buckets are next finalised ahead of a native retention job.
  void schedule_ahead_of_job(Instant time);
  /// Moves the horizon past rows that someone else has removed.
  void detect_lost_rows();
  /// After the horizon has moved: remembers the oldest row in a bucket that is not final. While that row is there, the
  /// source's postponed retention job has not run.
  void note_oldest_row();

 private:
  /// The limits of a step, as read under the lock.
  struct Bounds {
    Instant now;
    std::optional<Instant> floor;   ///< No earlier bucket may be touched.
    Instant ceiling;                ///< Later buckets are still open, or not yet computed one level down.
    Span window;                    ///< Cut off at the ceiling.
    Span due;                       ///< The window as the schedule has it.
    std::optional<Instant> cursor;  ///< Where the previous step of this pass ended.

    [[nodiscard]] Span clip(Span span) const;
  };
  /// Returns whether there is more to do.
  using StepFunction = std::function<bool(const Bounds&)>;

  void repeat(const StepFunction& step);
  void count_step();
  bool may_have_lost_rows();
  bool empty_vacated_bucket();
  Bounds bounds_at(Instant now);
  std::optional<Instant> fill_behind_job(const Bounds& bounds);
  void keep_eroded_buckets(const Bounds& bounds, Span span);
  bool start(const Bounds& bounds);
  void mark_refreshed(const Bounds& bounds);
  RefreshSlicer slicer() { return {session_, aggregate_.source.relation, clock_, grid_}; }
  FinalRows final_rows() { return {session_, aggregate_, clock_, grid_}; }
  BucketWriter writer() { return {session_, server_, aggregate_, clock_, grid_}; }
  void compute(const Bounds& bounds, Span span, Recompute scope = Recompute::logged);
  Span recompute_within(Span wanted);
  bool discard_final_invalidations(const Bounds& bounds);
  void discard_uncountable_writes();
  void empty_buckets_after(Instant end);
  std::optional<Instant> loss_from(const std::optional<Instant>& floor, Instant now);
  std::optional<Instant> start_of_recheck(const Bounds& bounds);
  AggregateRecord& record() { return aggregate_.record.value(); }
  Session& state_session();

  Session& session_;
  const Server& server_;
  Aggregate& aggregate_;
  RefreshReport& report_;
  std::optional<Deadline> deadline_;
  ColumnClock clock_;
  Grid grid_;
  std::optional<AggregateDefinition> definition_;  ///< As it was when this object was made.
  std::function<void()> pause_;
  int vacated_ = 0;
  bool halted_ = false;
  bool inspected_ = false;
  bool looked_for_loss_ = false;
  std::optional<Span> computed_;  ///< By the step under way, as is the next.
  std::optional<std::int64_t> written_;
  std::unique_ptr<Connection> second_;
  std::optional<Session> second_session_;
};

/// Extends the aggregates below one, lowest first, and refreshes the buckets of their late rows.
void refresh_lower_levels(Session& session, Inventory& inventory, const Aggregate& aggregate,
                          std::optional<Instant> until, std::optional<Refresher::Deadline> deadline);

/// Gives the buckets that lose rows before `cutoff` their last refresh, lower levels first. Returns whether there
/// were any. Throws when one cannot have it.
bool finalise_before(Session& session, Inventory& inventory, Aggregate& aggregate, Instant cutoff,
                     RefreshReport& report);

}  // namespace ebbkeep
