// The parts of Refresher that keep the buckets of rows which the source has lost, or is about to, without ebbkeep's
// doing.
#include <algorithm>
#include <utility>

#include "core/plan/mechanism.h"
#include "drivers/aggregates/aggregate_state.h"
#include "drivers/aggregates/lost_rows.h"
#include "drivers/aggregates/refresher.h"
#include "drivers/aggregates/takeover.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

using namespace std::chrono_literals;

/// Ends the search should a refresh leave an emptied bucket in place.
constexpr int most_vacated_buckets = 100;

}  // namespace

/// Recomputes the oldest bucket if its rows are gone and a write has invalidated it, which means that the write moved
/// them to another time. Returns whether it did.
bool Refresher::empty_vacated_bucket() {
  if (!grid_.aligned || !aggregate_.record || !record().invalidated || aggregate_.source.record) return false;
  const std::int64_t steps = report_.steps;
  repeat([&](const Bounds& bounds) {
    const Span open = bounds.clip(all_time);
    const Value oldest = session_.db.value(clock_.seek(aggregate_.storage, aggregate_.bucket_column(), open));
    if (oldest.null()) return false;
    const Span bucket = grid_.around(oldest.instant());
    const auto invalidated_alone = [&](Span span) {
      const Duration slack = clock_.time().zone ? invalidation_slack : 0h;
      const std::vector<Span> late = read_invalidations(state_session(), aggregate_.relation.name, span.from - slack);
      return !late.empty() && late.front().from < span.to - slack && late.front().to <= span.to + slack;
    };
    if (!slicer().first_row(bucket) && invalidated_alone(bucket)) compute(bounds, bucket);
    return false;
  });
  return report_.steps > steps && ++vacated_ < most_vacated_buckets;
}

/// The horizon that keeps the buckets which have lost their rows, if there are any from `floor` on.
std::optional<Instant> Refresher::loss_from(const std::optional<Instant>& floor, Instant now) {
  const auto probe = [&](const std::optional<Instant>& from) {
    return unknown_loss(session_.db.value(lost_rows_query(aggregate_, clock_, from)), clock_, grid_);
  };
  if (!aggregate_.record || !record().progress) return probe(floor);
  const std::optional<Instant> oldest = record().recheck.oldest_row;
  const bool known = oldest && oldest >= floor;
  const bool gone = known && slicer().first_row({*oldest, all_time.to}) != oldest;
  // Someone may have run a postponed retention job by hand. Only the oldest row can show otherwise.
  std::optional<Instant> by_job;
  if (const std::optional<Interval> retention = postponed_retention(aggregate_.source);
      retention && (!known || (gone && *oldest < clock_.latest(now - *retention, aggregate_.source.relation)))) {
    by_job = now - *retention;
  }
  if (const std::optional<Instant> horizon = std::max(by_job, probe(floor))) return horizon;
  // Any rows before the one that used to be the oldest came later, and may hide emptied buckets after it.
  return gone ? probe(grid_.ceil(*oldest + 1us)) : std::nullopt;
}

void Refresher::note_oldest_row() {
  looked_for_loss_ = true;
  if (!aggregate_.record || !record().progress || !postponed_retention(aggregate_.source)) return;
  repeat([&](const Bounds& bounds) {
    std::optional<Instant>& oldest = record().recheck.oldest_row;
    if (!oldest || oldest < bounds.floor) oldest = slicer().first_row({bounds.clip(all_time).from, all_time.to});
    return false;
  });
}

void Refresher::detect_lost_rows() {
  if (std::exchange(looked_for_loss_, true)) return;
  // A row that was kept, or came late, hides any emptied buckets after it, so the search repeats from the new floor.
  const Instant now = reload(session_, {&aggregate_});
  for (std::optional<Instant> reached;; reload(session_, {&aggregate_})) {
    // A source that has just been rebuilt lacks rows only until its first refresh is over.
    const std::optional<AggregateRecord>& below = aggregate_.source.record;
    if (below && below->definition && !below->filled) return;
    const std::optional<Instant> horizon = loss_from(bounds_at(now).floor, now);
    if (horizon <= reached) return;
    if (empty_vacated_bucket()) continue;
    reached = horizon;
    session_.db.run(advance_horizon_sql(session_, aggregate_.source.relation.name, session_.db.time_literal(*horizon)));
    note_oldest_row();
  }
}

/// Looking for lost rows opens the source's oldest chunk, so it is only done where there is a reason.
bool Refresher::may_have_lost_rows() {
  const Relation& source = aggregate_.source.relation;
  if (!aggregate_.record || !aggregate_.record->progress) return aggregate_.inherited();
  const std::optional<NativeJob> job = source.hypertable ? source.hypertable->retention_job : std::nullopt;
  if (job && (job->by_creation || postponed(*job))) return true;
  if (!source.hypertable && source.index_on(clock_.time().name) == nullptr) return false;
  const Bounds bounds = bounds_at(aggregate_.record->last_refresh.value_or(aggregate_.record->progress->refreshed_to));
  const Instant from = std::min(aggregate_.record->progress->open_from, bounds.due.from);
  return !slicer().first_row(grid_.around(bounds.clip({from, from}).from));
}

/// A retention job drops whole chunks, and may never have run, so rows that it is due to drop can still be there. Their
/// buckets are computed if they are missing, which can erase nothing. Returns the start of the first.
std::optional<Instant> Refresher::fill_behind_job(const Bounds& bounds) {
  const Source& source = aggregate_.source;
  if (!bounds.floor || source.record || !native_retention(source.relation, clock_.time().unit)) return std::nullopt;
  const std::optional<Instant> newest =
      session_.db
          .value(clock_.seek(aggregate_.storage, aggregate_.bucket_column(), {all_time.from, *bounds.floor}, 0, true))
          .maybe_instant();
  const Instant from = std::max({newest ? *newest + 1us : all_time.from,
                                 source.horizon ? clock_.latest(*source.horizon, source.relation) : all_time.from});
  const std::optional<Instant> first = slicer().first_row({from, *bounds.floor});
  if (!first) return std::nullopt;
  const Span missing{grid_.ceil(std::max(from, slicer().start_of_chunk(*first))),
                     std::min(grid_.around(*bounds.floor - 1us).to, bounds.ceiling)};
  if (missing.empty()) return std::nullopt;
  for (Span rest = missing; !rest.empty();) {
    const Span step = slicer().bounded(rest);
    writer().write({std::max(grid_.around(step.from).from, missing.from), step.to}, Recompute::all);
    rest.from = step.to;
  }
  return missing.from;
}

/// The first fill of an aggregate that was taken over has no horizon to go by. So it compares the stored buckets with
/// their rows, and makes final those up to the last that may have lost any.
void Refresher::keep_eroded_buckets(const Bounds& bounds, Span span) {
  if (aggregate_.made() == nullptr || !record().kept_until || record().filled) return;
  if (record().progress) span.from = std::max(span.from, record().progress->refreshed_to);
  const Span oldest = grid_.around(record().recheck.oldest_row.value_or(span.from));
  const Instant first = bounds.clip(oldest).from;
  // A lower level loses only its oldest rows, and changes as it is filled itself.
  if (aggregate_.source.record) span.to = std::min(span.to, oldest.to);
  if (span.empty()) return;
  const std::optional<Instant> eroded =
      last_eroded(compare_buckets(session_, aggregate_, clock_, span), bounds.due.from, span.from > first);
  if (eroded) record().kept_until = grid_.end_of(*eroded);
}

}  // namespace ebbkeep
