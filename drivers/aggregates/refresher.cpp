#include "drivers/aggregates/refresher.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "core/plan/planner.h"
#include "core/text/text.h"
#include "drivers/aggregates/aggregate_state.h"
#include "drivers/aggregates/inventory.h"
#include "drivers/aggregates/widen.h"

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
      if (std::optional<RefreshProgress>& progress = record().progress; progress) {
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
      if (before.recheck != record().recheck || before.ahead_of_job_at != record().ahead_of_job_at ||
          before.kept_until != record().kept_until) {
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
                .floor = std::max({clock_.intact_from(grid_, source.relation, source.horizon, now),
                                   clock_.intact_from(grid_, aggregate_.relation, aggregate_.horizon, now),
                                   aggregate_.kept_until()}),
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
  const std::optional<Instant> filled_from = fill_behind_job(bounds);
  const bool below_ready = !aggregate_.source.record || aggregate_.source.record->progress;
  std::optional<Instant> from =
      below_ready ? slicer().first_row({bounds.floor.value_or(all_time.from), all_time.to}) : std::nullopt;
  if (!from) return false;
  record().recheck.oldest_row = from;
  // Someone else's aggregate may have holes anywhere, so it is filled from the start too. It may also hold buckets
  // from before the floor, which a level above can use.
  const std::optional<Instant> whole_from = filled_from ? filled_from : bounds.floor;
  const bool has_history =
      aggregate_.inherited() && whole_from &&
      !session_.db.value(clock_.seek(aggregate_.storage, aggregate_.bucket_column(), {all_time.from, *whole_from}))
           .null();
  if (!has_history) record().whole_from = whole_from;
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
  keep_eroded_buckets(bounds, span);
  const Span whole =
      bounds.clip({std::max(grid_.around(span.from).from, aggregate_.kept_until().value_or(all_time.from)), span.to});
  written_.reset();
  if (!whole.empty()) {
    written_ = writer().write(whole, scope);
    invalidate(state_session(), aggregate_.relation.name, {whole.from, whole.to - 1us});
  }
  if (std::optional<RefreshProgress>& progress = record().progress) progress = advanced(*progress, span, bounds.window);
  computed_ = span;
}

void Refresher::refresh(bool only_if_due) {
  repeat([&](const Bounds& bounds) {
    if (only_if_due && !schedule_due(aggregate_, bounds.now)) return false;
    if (!start(bounds)) {
      mark_refreshed(bounds);
      return false;
    }
    const RefreshProgress progress = record().progress.value();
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

}  // namespace ebbkeep
