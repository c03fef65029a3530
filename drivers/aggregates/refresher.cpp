#include "drivers/aggregates/refresher.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "core/plan/planner.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "drivers/aggregates/aggregate_state.h"
#include "drivers/aggregates/lost_rows.h"
#include "drivers/aggregates/inventory.h"
#include "drivers/aggregates/statements.h"
#include "drivers/aggregates/widen.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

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
  if (const AggregateDefinition* made = aggregate.made()) return {made->bucket};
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

Refresher::Refresher(Session& session, Aggregate& aggregate, RefreshReport& report, std::optional<Deadline> deadline)
    : session_(session),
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
        // Writers trust the window from now on, even if it has just been widened.
        const Instant floor = bounds.floor.value_or(earliest_bucket);
        progress = {std::max(std::min(progress->open_from, bounds.due.from), floor),
                    std::max(progress->refreshed_to, floor)};
      }
      computed_.reset();
      more = step(bounds);
      if (before.progress != record().progress || before.last_refresh != record().last_refresh || before.retry_at) {
        save_progress(state_session(), aggregate_, late_age(policy_in_force(aggregate_)));
      }
    });
    if (halted_) break;
    if (computed_) cursor = computed_->to;
    count_step();
    if (more && deadline_ && Clock::now() > *deadline_) report_.more = halted_ = true;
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
  std::optional<Instant> from;
  if (aggregate_.made() == nullptr) {
    // Someone else's aggregate goes on from its last bucket: what it holds is not second-guessed.
    from = session_.db.value(clock_.seek(aggregate_.storage, aggregate_.bucket_column(), all_time, 0, true))
               .maybe_instant();
    record().filled = from.has_value();
    if (from) from = std::min(*from, bounds.window.from);
  }
  if (!from) {
    const bool below_ready = !aggregate_.source.record || aggregate_.source.record->progress;
    from = below_ready ? slicer().first_row({bounds.floor.value_or(all_time.from), all_time.to}) : std::nullopt;
    if (!from) return false;
    from = std::min(grid_.floor(*from), bounds.window.from);
    record().whole_from = bounds.floor;
  }
  from = bounds.clip({*from, *from}).from;
  record().progress = {*from, *from};
  return true;
}

void Refresher::mark_refreshed(const Bounds& bounds) {
  record().filled = record().progress.has_value();
  record().last_refresh = bounds.now;
  report_.refreshed = true;
}

void Refresher::compute(const Bounds& bounds, Span span) {
  if (span.empty()) return;
  if (record().invalidated) clear_invalidations(state_session(), aggregate_.relation.name, span);
  const Span whole = bounds.clip({grid_.around(span.from).from, span.to});
  if (aggregate_.form() == Form::rollup) {
    compute_rollup(whole);
  } else {
    compute_continuous(whole);
  }
  invalidate(state_session(), aggregate_.relation.name, {whole.from, whole.to - 1us});
  if (std::optional<Progress>& progress = record().progress) progress = advanced(*progress, span, bounds.window);
  computed_ = span;
}

void Refresher::compute_rollup(Span span) {
  Connection& db = session_.db;
  const AggregateDefinition& definition = *aggregate_.made();
  const std::string table = db.quote(aggregate_.relation.name);
  db.run(fmt::format("DELETE FROM {} WHERE {}", table, clock_.within("bucket", span)));
  const std::string query = rollup_query(session_, definition, clock_, aggregate_.source.relation, span);
  written_ =
      db.run(fmt::format("INSERT INTO {} ({})\n  {}", table, result_columns(session_, definition), query)).affected;
}

void Refresher::compute_continuous(Span span) {
  Connection& db = session_.db;
  try {
    db.run(fmt::format("CALL refresh_continuous_aggregate({0}, CAST({1} AS {3}), CAST({2} AS {3}))",
                       db.literal(db.quote(aggregate_.relation.name)), clock_.literal(span.from), clock_.literal(span.to),
                       clock_.bucket_type(grid_)));
  } catch (const DatabaseError& error) {
    // Only the server knows where the buckets of someone else's aggregate start, and so whether the span holds one.
    if (grid_.aligned || std::string_view(error.what()).find("refresh window too small") == std::string_view::npos)
      throw;
  }
}

void Refresher::detect_lost_rows() {
  if (std::exchange(looked_for_loss_, true)) return;
  // A row that was kept, or came late, ends one emptied stretch and may be followed by another.
  for (std::optional<Instant> reached;;) {
    const std::optional<Instant> floor = bounds_at(reload(session_, {&aggregate_})).floor;
    // A level below that has just been rebuilt has lost nothing that it will not fill in again.
    const std::optional<AggregateRecord>& below = aggregate_.source.record;
    if (below && below->definition && !below->filled) return;
    const std::optional<Instant> horizon =
        unknown_loss(session_.db.value(lost_rows_query(aggregate_, clock_, floor)), clock_, grid_);
    if (horizon <= reached) return;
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

void Refresher::refresh_invalidated() {
  detect_lost_rows();
  const QualifiedName& name = aggregate_.relation.name;
  // One pass, oldest first, so that a steady stream of late rows cannot keep it going.
  repeat([&](const Bounds& bounds) {
    if (!record().invalidated) return false;
    if (!record().progress) {
      clear_invalidations(state_session(), name, ever);
      return false;
    }
    // Buckets before the floor are final, and those after the window will have their turn.
    const Instant computed_to = record().progress->refreshed_to;
    if (bounds.floor) clear_invalidations(state_session(), name, {ever.from, *bounds.floor});
    clear_invalidations(state_session(), name, {std::max(computed_to, bounds.due.to), ever.to});
    const std::optional<Span> run =
        first_late_run(grid_, read_invalidations(state_session(), name, bounds.cursor.value_or(ever.from)));
    if (!run) return false;
    const Span step =
        slicer().bounded(bounds.clip({run->from, std::min(run->to, std::max(computed_to, bounds.due.to))}));
    compute(bounds, step);
    return !step.empty();
  });
}

Span Refresher::recompute(Span span) {
  if (span.empty()) return span;
  const Span wanted{grid_.floor(span.from), grid_.around(span.to - 1us).to};
  Span allowed = wanted;
  repeat([&](const Bounds& bounds) {
    allowed = bounds.clip(wanted);
    Span rest{std::max(allowed.from, bounds.cursor.value_or(allowed.from)), allowed.to};
    if (!bounds.floor && !bounds.cursor) {
      const std::optional<Instant> first = slicer().first_row({all_time.from, rest.to});
      rest.from = first ? std::max(rest.from, grid_.floor(*first)) : rest.to;
    }
    const Span step = slicer().bounded(rest);
    compute(bounds, step);
    return step.to < rest.to;
  });
  return allowed;
}

std::optional<Instant> Refresher::expiring_until(Instant cutoff, Instant now) {
  const Instant edge = clock_.latest(cutoff, aggregate_.source.relation);
  if (bounds_at(now).floor >= edge) return std::nullopt;
  return grid_.around(edge - 1us).to;
}

void Refresher::finalise(Instant end) {
  detect_lost_rows();
  const std::optional<AggregateRecord> before = aggregate_.record;
  if (!before || !before->filled) refresh();
  if (before && before->progress) {
    // Rows that were inserted directly leave no note, so ebbkeep's own aggregates read all of each bucket again.
    const Instant from = aggregate_.made() != nullptr ? all_time.from : before->progress->open_from;
    recompute({from, std::min(end, before->progress->refreshed_to)});
  }
  const std::optional<AggregateRecord>& below = aggregate_.source.record;
  if (!record().progress || (below && !below->progress)) return;
  if (record().progress->refreshed_to < end) extend(end);
  if (record().invalidated) refresh_invalidated();
  const Instant reached = record().progress.value().refreshed_to;
  if (grid_.aligned && reached < end) {
    throw std::runtime_error(fmt::format("its bucket of {} is not over yet", format_instant(reached)));
  }
}

void refresh_lower_levels(Session& session, Inventory& inventory, const Aggregate& aggregate, std::optional<Instant> until,
                      std::optional<Refresher::Deadline> deadline) {
  Aggregate* const below = inventory.aggregate_of(aggregate.source);
  if (below == nullptr || !below->maintained() || (deadline && below->job() && below->job()->paused)) return;
  refresh_lower_levels(session, inventory, *below, until, deadline);
  RefreshReport unreported;
  Refresher refresher(session, *below, unreported, deadline);
  refresher.extend(until);
  if (below->record && below->record->invalidated) refresher.refresh_invalidated();
}

}  // namespace ebbkeep
