#include "drivers/aggregates/refresher.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "core/plan/planner.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "drivers/aggregates/aggregate_state.h"
#include "drivers/aggregates/inventory.h"
#include "drivers/aggregates/lost_rows.h"
#include "drivers/aggregates/widen.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Ends the search should a refresh leave an emptied bucket in place.
constexpr int most_vacated_buckets = 100;

TimeColumn usable_time(const Source& source) {
  if (!source.relation.rights.sees_every_row)
    throw std::runtime_error(to_string(hidden_rows(source.relation, "CURRENT_USER")));
  if (std::optional<TimeColumn> time = source.time()) return *time;
  if (!source.relation.exists()) throw std::runtime_error(fmt::format("its source {} does not exist", source.name));
  throw std::runtime_error(fmt::format(
      "its source {} has no usable time column {}; declare that table, with a time_unit if it counts in numbers",
      source.name, source.declared_time.column));
}

Grid grid_of(Session& session, const Aggregate& aggregate) {
  if (const AggregateDefinition* made = aggregate.made()) return grid_for(*made, usable_time(aggregate.source));
  const std::optional<Interval> width =
      read_length(session.db.value(width_query(session, aggregate)), aggregate.source.declared_time.unit);
  if (!width) throw std::runtime_error("the width of its buckets cannot be read from its definition");
  return {*width, false};
}

}  // namespace

bool failed(RefreshReport& report, const std::function<void()>& work) {
  const std::optional<Failure> failure = failure_of(work);
  if (!failure) return false;
  if (!report.error) report.error = failure->message;
  report.more = false;
  return failure->fault != Fault::lock_timeout;
}

Span Refresher::Bounds::clip(Span span) const {
  return {std::max(span.from, floor.value_or(span.from)), std::min(span.to, ceiling)};
}

Refresher::Refresher(Session& session, const Server& server, Aggregate& aggregate, RefreshReport& report,
                     std::optional<Deadline> deadline)
    : session_(session),
      server_(server),
      aggregate_(aggregate),
      report_(report),
      deadline_(deadline),
      clock_(session, usable_time(aggregate.source)),
      grid_(grid_of(session, aggregate)),
      definition_(aggregate.record ? aggregate.record->definition : std::nullopt) {}

// A continuous aggregate cannot be refreshed inside a transaction, so a second connection holds the lock meanwhile.
Session& Refresher::state_session() {
  if (aggregate_.form() == Form::rollup) return session_;
  if (!second_session_) {
    second_ = session_.connect();
    second_session_.emplace(Session{*second_, session_.config, session_.stop});
  }
  return *second_session_;
}

void Refresher::repeat(const StepFunction& step) {
  if (!std::exchange(inspected_, true)) {
    if (aggregate_.form() == Form::rollup) widen_columns(session_, aggregate_, clock_);
    if (!looked_for_loss_ && may_have_lost_rows()) detect_lost_rows();
  }

  std::optional<Instant> cursor;
  for (bool more = true; more && !halted_;) {
    halted_ = !with_locks(state_session(), {aggregate_.relation.name}, !deadline_, [&] {
      if (second_) second_->run("SET LOCAL idle_in_transaction_session_timeout = 0");
      const Instant now = reload(state_session(), {&aggregate_});
      if (!aggregate_.record) aggregate_.record.emplace();
      const AggregateRecord before = record();
      if (before.definition != definition_) {
        throw std::runtime_error("it was rebuilt meanwhile; refresh it again");
      }
      Bounds bounds = bounds_at(now);
      bounds.cursor = cursor;
      if (std::optional<Progress>& progress = record().progress; progress) {
        // Writers record no invalidations inside the window, even one that has just been widened, so all of it is
        // open. Progress beyond the present was stored under a wrong clock.
        const Instant floor = bounds.floor.value_or(earliest_bucket);
        progress = {std::max(std::min(progress->open_from, bounds.due.from), floor),
                    std::max(std::min(progress->refreshed_to, grid_.floor(clock_.earliest(now))), floor)};
      }
      computed_.reset();
      more = step(bounds);
      if (before.progress != record().progress || before.last_refresh != record().last_refresh || before.retry_at) {
        save_progress(state_session(), aggregate_, late_age(policy_in_force(aggregate_)));
      }
      if (before.recheck != record().recheck || before.ahead_of_job_at != record().ahead_of_job_at) {
        save_details(state_session(), aggregate_);
      }
    });
    if (halted_) break;
    if (computed_) cursor = computed_->to;
    count_step();
    if (more && deadline_ && Clock::now() > *deadline_) report_.more = halted_ = true;
    if (more && pause_) pause_();
  }
}

void Refresher::count_step() {
  if (!computed_) return;
  const Span all = report_.span.value_or(*computed_);
  report_.span = {std::min(all.from, computed_->from), std::max(all.to, computed_->to)};
  if (written_) report_.rows = report_.rows.value_or(0) + *written_;
  ++report_.steps;
}

Refresher::Bounds Refresher::bounds_at(Instant now) {
  const Source& source = aggregate_.source;
  const Instant present = clock_.earliest(now);
  Bounds bounds{.now = now,
                .floor = std::max(clock_.intact_from(grid_, source.relation, source.horizon, now),
                                  clock_.intact_from(grid_, aggregate_.relation, aggregate_.horizon, now)),
                .ceiling = grid_.floor(present)};
  if (const std::optional<AggregateRecord>& below = source.record) {
    if (below->whole_from) bounds.floor = std::max(bounds.floor, std::optional(grid_.ceil(*below->whole_from)));
    bounds.ceiling =
        std::min(bounds.ceiling, below->progress ? grid_.floor(below->progress->refreshed_to) : earliest_bucket);
  }
  const Span window = refresh_window(grid_, policy_in_force(aggregate_), present);
  bounds.window = {std::min(window.from, bounds.ceiling), std::min(window.to, bounds.ceiling)};
  bounds.due = window;
  return bounds;
}

/// Places the cursors of an aggregate that has none. False while there is nothing to aggregate.
bool Refresher::start(const Bounds& bounds) {
  if (record().progress) return true;
  const bool below_ready = !aggregate_.source.record || aggregate_.source.record->progress;
  std::optional<Instant> from =
      below_ready ? slicer().first_row({bounds.floor.value_or(all_time.from), all_time.to}) : std::nullopt;
  if (!from) return false;
  record().recheck.oldest_row = from;
  // Someone else's aggregate may have holes anywhere, so it is filled from the start too. It may also hold buckets
  // from before the floor, which a level above can use.
  const bool has_history =
      aggregate_.made() == nullptr && bounds.floor &&
      !session_.db.value(clock_.seek(aggregate_.storage, aggregate_.bucket_column(), {all_time.from, *bounds.floor}))
           .null();
  if (!has_history) record().whole_from = bounds.floor;
  from = std::min(grid_.floor(*from), bounds.window.from);
  from = bounds.clip({*from, *from}).from;
  record().progress = {*from, *from};
  return true;
}

void Refresher::mark_refreshed(const Bounds& bounds) {
  record().filled = record().progress.has_value();
  record().last_refresh = bounds.now;
  report_.refreshed = true;
}

void Refresher::compute(const Bounds& bounds, Span span, Recompute scope) {
  if (span.empty()) return;
  if (!record().filled || span.to <= bounds.due.from) report_.behind_window = true;
  if (record().invalidated) {
    clear_invalidations(state_session(), aggregate_.relation.name, span);
    scope = Recompute::all;
  }
  const Span whole = bounds.clip({grid_.around(span.from).from, span.to});
  written_ = writer().write(whole, scope);
  invalidate(state_session(), aggregate_.relation.name, {whole.from, whole.to - 1us});
  if (std::optional<Progress>& progress = record().progress) progress = advanced(*progress, span, bounds.window);
  computed_ = span;
}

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
std::optional<Instant> Refresher::loss_from(const std::optional<Instant>& floor) {
  const auto probe = [&](const std::optional<Instant>& from) {
    return unknown_loss(session_.db.value(lost_rows_query(aggregate_, clock_, from)), clock_, grid_);
  };
  if (const std::optional<Instant> horizon = probe(floor)) return horizon;
  // If the row that used to be the oldest has gone, older rows came later, and may hide emptied buckets after it.
  const std::optional<Instant> oldest = aggregate_.record ? record().recheck.oldest_row : std::nullopt;
  if (!oldest || oldest < floor || slicer().first_row({*oldest, all_time.to}) == oldest) return std::nullopt;
  return probe(grid_.ceil(*oldest + 1us));
}

void Refresher::detect_lost_rows() {
  if (std::exchange(looked_for_loss_, true)) return;
  // A row that was kept, or came late, hides any emptied buckets after it, so the search repeats from the new floor.
  for (std::optional<Instant> reached;;) {
    const std::optional<Instant> floor = bounds_at(reload(session_, {&aggregate_})).floor;
    // A source that has just been rebuilt lacks rows only until its first refresh is over.
    const std::optional<AggregateRecord>& below = aggregate_.source.record;
    if (below && below->definition && !below->filled) return;
    const std::optional<Instant> horizon = loss_from(floor);
    if (horizon <= reached) return;
    if (empty_vacated_bucket()) continue;
    reached = horizon;
    session_.db.run(advance_horizon_sql(session_, aggregate_.source.relation.name, session_.db.time_literal(*horizon)));
  }
}

/// Looking for lost rows opens the source's oldest chunk, so it is only done where there is a reason.
bool Refresher::may_have_lost_rows() {
  const Relation& source = aggregate_.source.relation;
  if (!aggregate_.record || !aggregate_.record->progress) return aggregate_.made() == nullptr;
  if (source.hypertable && source.hypertable->retention_job && source.hypertable->retention_job->by_creation)
    return true;
  if (!source.hypertable && source.index_on(clock_.time().name) == nullptr) return false;
  const Bounds bounds = bounds_at(aggregate_.record->last_refresh.value_or(aggregate_.record->progress->refreshed_to));
  const Instant from = std::min(aggregate_.record->progress->open_from, bounds.due.from);
  return !slicer().first_row(grid_.around(bounds.clip({from, from}).from));
}

void Refresher::refresh(bool only_if_due) {
  repeat([&](const Bounds& bounds) {
    if (only_if_due && !schedule_due(aggregate_, bounds.now)) return false;
    if (!start(bounds)) {
      mark_refreshed(bounds);
      return false;
    }
    const Progress progress = record().progress.value();
    const Span window = bounds.clip(bounds.window);
    Span step{std::min(progress.open_from, window.from), window.to};
    // The last step of the first fill is an ordinary refresh, since rows may have reached the window meanwhile.
    const Span fill = record().filled ? step : slicer().bounded({progress.refreshed_to, window.to});
    if (fill.to < window.to) {
      step = fill;
    } else if (const Span behind = slicer().bounded(bounds.clip({step.from, window.from}));
               behind.to < window.from && !behind.empty()) {
      step = behind;
    }
    compute(bounds, step);
    if (step.to < window.to) return true;
    mark_refreshed(bounds);
    return false;
  });
}

void Refresher::extend(std::optional<Instant> until) {
  repeat([&](const Bounds& bounds) {
    if (!start(bounds)) return false;
    const Span rest = bounds.clip({record().progress->refreshed_to, until.value_or(bounds.window.to)});
    const Span step = slicer().bounded(rest);
    compute(bounds, step);
    return step.to < rest.to;
  });
}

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

void Refresher::refresh_invalidated() {
  detect_lost_rows();
  const QualifiedName& name = aggregate_.relation.name;
  bool discarded = false;
  // One pass, oldest first, so that a steady stream of late rows cannot keep it going.
  repeat([&](const Bounds& bounds) {
    if (!record().invalidated) return false;
    if (!record().progress) {
      clear_invalidations(state_session(), name, ever);
      return false;
    }
    // This commits at once, since a purge writes to the same record.
    if (discard_final_invalidations(bounds) && !std::exchange(discarded, true)) return true;
    // A later scheduled refresh computes the buckets after the window.
    const Instant computed_to = record().progress->refreshed_to;
    clear_invalidations(state_session(), name, {std::max(computed_to, bounds.due.to), ever.to});
    const std::optional<Span> run =
        first_late_run(grid_, read_invalidations(state_session(), name, bounds.cursor.value_or(ever.from)));
    if (!run) return false;
    const Span step =
        slicer().bounded(bounds.clip({run->from, std::min(run->to, std::max(computed_to, bounds.due.to))}));
    compute(bounds, step);
    return !step.empty();
  });
  // A write may have had more rows than one.
  if (report_.uncounted_before) final_rows().check(false);
}

Span Refresher::recompute(Span span) {
  return span.empty() ? span : recompute_within({grid_.floor(span.from), grid_.around(span.to - 1us).to});
}

void Refresher::recompute_all() {
  detect_lost_rows();
  // Someone else's aggregate holds buckets before ebbkeep's first refresh of it.
  if (aggregate_.made() == nullptr) extend();
  if (aggregate_.record && record().progress) recompute_within({all_time.from, record().progress->refreshed_to});
  check_final_buckets(true);
}

Span Refresher::recompute_within(Span wanted) {
  Span allowed = wanted;
  repeat([&](const Bounds& bounds) {
    allowed = bounds.clip(wanted);
    Span rest{std::max(allowed.from, bounds.cursor.value_or(allowed.from)), allowed.to};
    if (!bounds.floor && !bounds.cursor) {
      const std::optional<Instant> first = slicer().first_row({all_time.from, rest.to});
      rest.from = first ? std::max(rest.from, grid_.floor(*first)) : rest.to;
    }
    const Span step = slicer().bounded(rest);
    compute(bounds, step, Recompute::all);
    std::optional<Instant>& oldest_row = record().recheck.oldest_row;
    if (oldest_row >= wanted.from && oldest_row < step.to) oldest_row = slicer().first_row(bounds.clip(all_time));
    return step.to < rest.to;
  });
  return allowed;
}

/// Where a new pass starts. When the oldest row has gone, someone else is expiring the source's rows, and recomputing
/// the bucket that is losing them would erode it. That bucket is then left out.
std::optional<Instant> Refresher::start_of_recheck(const Bounds& bounds) {
  const Span open = bounds.clip(all_time);
  const std::optional<Instant> first = slicer().first_row(open);
  std::optional<Instant>& oldest_row = record().recheck.oldest_row;
  if (!first) return std::nullopt;
  if (oldest_row >= open.from && oldest_row < first) return grid_.around(*first).to;
  oldest_row = first;
  return grid_.floor(*first);
}

void Refresher::recheck() {
  constexpr auto share = 500ms;
  if (halted_ || !recheck_due(aggregate_, reload(session_, {&aggregate_}))) return;
  const Clock::time_point started = Clock::now();
  detect_lost_rows();
  if (!record().recheck.resume_from) check_final_buckets(true);
  bool begun = false;
  repeat([&](const Bounds& bounds) {
    if (!record().progress || (!begun && !recheck_due(aggregate_, bounds.now))) return false;
    const Clock::time_point step_started = Clock::now();
    Recheck& pass = record().recheck;
    const Instant end = std::min(record().progress->open_from, bounds.window.from);
    const std::optional<Instant> from = pass.resume_from ? pass.resume_from : start_of_recheck(bounds);
    const Span rest = bounds.clip({from.value_or(end), end});
    const Span step = slicer().bounded(rest);
    if (!step.empty() && !writer().up_to_date(step)) {
      compute(bounds, step, aggregate_.made() != nullptr ? Recompute::all : Recompute::logged);
    }
    const auto since = [](Clock::time_point then) { return std::chrono::ceil<Duration>(Clock::now() - then); };
    const Instant now = bounds.now + since(step_started);
    pass.resume_from = step.to < rest.to ? std::optional(step.to) : std::nullopt;
    if (!pass.resume_from) pass.due_at = now + recheck_period(policy_in_force(aggregate_));
    rest_rechecks(state_session(), aggregate_, now + recheck_rest(since(started)));
    begun = true;
    return pass.resume_from && since(started) < share;
  });
}

std::optional<Instant> Refresher::expiring_until(Instant cutoff, Instant now) {
  const Instant edge = clock_.latest(cutoff, aggregate_.source.relation);
  if (bounds_at(now).floor >= edge) return std::nullopt;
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

void refresh_lower_levels(Session& session, Inventory& inventory, const Aggregate& aggregate,
                          std::optional<Instant> until, std::optional<Refresher::Deadline> deadline) {
  Aggregate* const below = inventory.aggregate_of(aggregate.source);
  if (below == nullptr || !below->maintained() || (deadline && below->job() && below->job()->paused)) return;
  refresh_lower_levels(session, inventory, *below, until, deadline);
  RefreshReport unreported;
  Refresher refresher(session, inventory.server, *below, unreported, deadline);
  refresher.extend(until);
  if (below->record && below->record->invalidated) refresher.refresh_invalidated();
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
