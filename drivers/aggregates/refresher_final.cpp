// The parts of Refresher that give buckets their last refresh, and report the rows that come after it.
#include <algorithm>

#include <fmt/core.h>

#include "core/plan/mechanism.h"
#include "core/time/format.h"
#include "drivers/aggregates/aggregate_state.h"
#include "drivers/aggregates/refresher.h"

namespace ebbkeep {

using namespace std::chrono_literals;

/// Returns whether any of them stood for a write.
bool Refresher::discard_final_invalidations(const Bounds& bounds) {
  if (!bounds.floor) return false;
  const QualifiedName& name = aggregate_.relation.name;
  // A bucket that the aggregate's own retention has removed misses nothing.
  const Instant kept_from =
      clock_.intact_from(grid_, aggregate_.relation, aggregate_.horizon, bounds.now).value_or(ever.from);
  const Span closed{kept_from, *bounds.floor - (clock_.time().zone ? invalidation_slack : 0h)};
  // Every refresh of a lower level invalidates the one above, so only a table's invalidations stand for writes.
  const std::int64_t writes =
      aggregate_.source.record || closed.empty() ? 0 : count_invalidations(state_session(), name, closed);
  clear_invalidations(state_session(), name, {ever.from, *bounds.floor});
  if (writes == 0) return false;
  add_uncounted_writes(state_session(), aggregate_, writes);
  report_.uncounted_before = bounds.floor;
  return true;
}

/// A write that has recorded its invalidation is reported for that, and must not be reported again for its row.
void Refresher::discard_uncountable_writes() {
  if (!aggregate_.record || !record().invalidated || !record().progress) return;
  repeat([&](const Bounds& bounds) {
    discard_final_invalidations(bounds);
    return false;
  });
}

void Refresher::check_final_buckets(bool thorough) {
  discard_uncountable_writes();
  report_.uncounted_before = std::max(report_.uncounted_before, final_rows().check(thorough));
}

std::optional<FinalRows::Closing> Refresher::count_closing_rows(Instant horizon) {
  discard_uncountable_writes();
  return final_rows().prepare(horizon);
}

std::optional<Instant> Refresher::expiring_until(Instant cutoff, Instant now) {
  const Instant edge = clock_.latest(cutoff, aggregate_.source.relation);
  const bool begun = aggregate_.record && record().progress;
  const bool behind_job = !begun && native_retention(aggregate_.source.relation, clock_.time().unit);
  if (bounds_at(now).floor >= edge && !behind_job) return std::nullopt;
  return grid_.around(edge - 1us).to;
}

/// Removes the buckets between `end` and the next row, whose rows plain SQL has deleted. Once the rows before them have
/// expired, they could no longer be told from buckets whose rows someone else has expired.
void Refresher::empty_buckets_after(Instant end) {
  const Instant computed_to = record().progress.value().refreshed_to;
  const Span empty{end, grid_.floor(slicer().first_row({end, computed_to}).value_or(computed_to))};
  if (empty.empty() || session_.db.value(clock_.seek(aggregate_.storage, aggregate_.bucket_column(), empty)).null())
    return;
  recompute(empty);
}

void Refresher::finalise(Instant cutoff) {
  const Instant last_row = clock_.latest(cutoff, aggregate_.source.relation) - 1us;
  const Instant end = grid_.around(last_row).to;
  detect_lost_rows();
  const std::optional<AggregateRecord> before = aggregate_.record;
  if (!before || !before->filled) refresh();
  const std::optional<AggregateRecord>& below = aggregate_.source.record;
  if (!record().progress || (below && !below->progress)) return;
  if (record().progress->refreshed_to < end) extend(end);
  // Plain SQL records no invalidation, so all rows of each bucket are read again, unless that has only just happened.
  if (aggregate_.made() == nullptr) {
    recompute({all_time.from, last_row + 1us});
  } else if (before && before->progress) {
    recompute({all_time.from, std::min(end, before->progress->refreshed_to)});
  }
  empty_buckets_after(grid_.ceil(last_row + 1us));
  if (record().invalidated) refresh_invalidated();
  const Instant reached = record().progress.value().refreshed_to;
  if (reached < (grid_.aligned ? end : last_row + nominal(grid_.width))) {
    throw std::runtime_error(
        fmt::format("its bucket of {} is not over yet", format_instant(std::min(reached, last_row))));
  }
}

void Refresher::schedule_ahead_of_job(Instant time) {
  repeat([&](const Bounds&) {
    record().ahead_of_job_at = time;
    return false;
  });
}

bool finalise_before(Session& session, Inventory& inventory, Aggregate& aggregate, Instant cutoff,
                     RefreshReport& report) {
  Refresher refresher(session, inventory.server, aggregate, report);
  const std::optional<Instant> end = refresher.expiring_until(cutoff, inventory.now);
  if (!end) return false;
  refresh_lower_levels(session, inventory, aggregate, {}, {});
  refresh_lower_levels(session, inventory, aggregate, end, {});
  // The rows that go are buckets of the level below, and this is their last chance to count a change too.
  if (Aggregate* const below = inventory.aggregate_of(aggregate.source); below != nullptr && below->maintained()) {
    RefreshReport unreported;
    Refresher lower(session, inventory.server, *below, unreported);
    lower.detect_lost_rows();
    lower.recompute({all_time.from, *end});
  }
  refresher.finalise(cutoff);
  return true;
}

}  // namespace ebbkeep
