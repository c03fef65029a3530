#include "drivers/retention/purge_run.h"

#include <algorithm>
#include <utility>

#include "drivers/retention/rowwise_delete.h"

namespace ebbkeep::retention {
namespace {

constexpr Duration background_slice = std::chrono::seconds{10};
/// Each wait for a drop's lock makes others wait too, so a run soon stops asking.
constexpr int most_lock_failures = 2;
constexpr Duration longest_lock_rest = std::chrono::milliseconds{500};
constexpr int most_failed_parts = 3;
constexpr int most_part_changes = 5;
constexpr std::size_t most_second_chances = 10'000;

WindowKind kind_of(const std::optional<Window>& window) {
  if (!window) return WindowKind::end;
  return window->empty ? WindowKind::empty : window->first != 0 ? WindowKind::unaddressable : WindowKind::expired;
}

}  // namespace

PurgeRun::PurgeRun(Session& session, const Catalog& catalog, const Table& table, Progress& progress,
                   const PurgeOptions& options, RunLog& log, PurgeReport& report)
    : session_(session),
      catalog_(catalog),
      table_(table),
      progress_(progress),
      pass_(progress.pass),
      options_(options),
      report_(report),
      remover_(catalog, table, log, {.clock = options.clock, .drain_expired = options.drain_expired}),
      throttle_(session) {}

bool PurgeRun::go() {
  const ExpirySql terms = remover_.terms(session_);
  report_.cutoff = terms.cutoff;
  report_.archive = terms.expiry.archive_to;
  if (!pass_.extent) pass_.extent = plan_pass(session_, catalog_.server, table_, terms, options_.whole_table);

  std::vector<Part> parts = list();
  const std::optional<Problem> unknown = unknown_storage(parts);
  if (!drop_expired(parts)) return false;
  int failures = 0;
  for (const Part& part : parts_to_purge(report_.dropped > 0 ? list() : std::move(parts))) {
    try {
      if (!purge_part(part)) return false;
    } catch (const DatabaseError& error) {
      if (error.ends_session()) throw;
      // Someone else may have dropped it.
      if (std::ranges::count(list(), part.name, &Part::name) > 0) {
        const std::string where = part.name == table_.relation.name ? "" : to_string(part.name) + ": ";
        if (!report_.error) report_.error = where + error.what();
        pass_.failed = true;
        ++failures;
      }
    }
    pass_.finished.insert(part.identity());
    pass_.scan.reset();
    if (failures == most_failed_parts) return false;
  }
  // What could not be dropped with rows in it may be empty now.
  const bool drops = has_chunks(table_) || table_.declared.drops_partitions();
  if (pass_.deleted > 0 && drops && !drop_expired(list())) return false;
  if (unknown) throw Blocked(*unknown);
  if (!pass_.failed && !report_.error && pass_.skipped.pinned + pass_.skipped.locked == 0) {
    note_clean_pass(session_, table_, terms, *pass_.extent, pass_.deleted);
  }
  return true;
}

std::vector<Part> PurgeRun::list() {
  const ExpirySql terms = remover_.terms(session_);
  std::vector<Part> parts;
  with_retry(session_, [&] {
    const ReadScope reading(session_.db);
    parts = list_parts(session_, catalog_.server, table_, terms);
  });
  return parts;
}

bool PurgeRun::drop_expired(const std::vector<Part>& parts) {
  const std::int64_t before = report_.dropped;
  for (const Part& part : parts_to_drop(table_, parts)) {
    if (lock_failures_ == most_lock_failures) break;
    if (!may_remove(Manner::drop) || (report_.dropped > before && out_of_time())) return false;
    try {
      count(remover_.remove(session_, part, Manner::drop, &Removal::drop_part).value_or(RunChanges{}));
    } catch (const PartChanged&) {
      continue;  // If it is still the table's, its rows are deleted.
    } catch (const DatabaseError& error) {
      if (error.ends_session()) throw;
      if (met_lock(error)) ++lock_failures_;
      report_.undropped = to_string(part.name) + " could not be dropped: " + error.what();
    }
  }
  return true;
}

std::vector<Part> PurgeRun::parts_to_purge(std::vector<Part> parts) {
  const ExpirySql terms = remover_.terms(session_);
  parts = confine_to_pass(session_, terms, pass_.extent.value(),
                          parts_to_delete_from(session_, catalog_.server, table_, terms, std::move(parts)));
  std::erase_if(parts, [&](const Part& part) { return pass_.finished.contains(part.identity()); });
  // The part that the last run stopped in comes first.
  std::stable_partition(parts.begin(), parts.end(),
                        [&](const Part& part) { return pass_.scan && pass_.scan->part.identity() == part.identity(); });
  return parts;
}

bool PurgeRun::purge_part(Part part) {
  for (int changes = 0;; ++changes) {
    if (!pass_.scan || pass_.scan->part.identity() != part.identity() || pass_.scan->part.oid != part.oid ||
        pass_.scan->part.heap != part.heap) {
      pass_.scan.emplace();
    }
    pass_.scan->part = part;
    try {
      return scan_part(*pass_.scan);
    } catch (const PartChanged&) {
      pass_.scan.reset();
      const std::vector<Part> parts = parts_to_purge(list());
      const auto listed =
          std::ranges::find_if(parts, [&](const Part& each) { return each.oid == part.oid && each.band == part.band; });
      if (listed == parts.end()) return true;  // It is no longer the table's.
      if (changes == most_part_changes) throw;
      part = *listed;
    }
  }
}

bool PurgeRun::scan_part(PartScan& scan) {
  for (ScanAction last = ScanAction::look; last != ScanAction::finish;) {
    with_retry(session_, [&] {
      batch_started_ = Clock::now();
      try {
        last = step(scan);
      } catch (const DatabaseError& error) {
        if (error.fault() != Fault::statement_timeout || !progress_.size.timed_out(since(batch_started_))) throw;
        scan.too_large = !scan.leftovers.empty();
      }
    });
    throttle_.pace(std::exchange(unpaced_, 0));
    if (last == ScanAction::stop || scan.stopped || (last != ScanAction::finish && out_of_time())) {
      scan.stopped = false;
      return false;
    }
  }
  if (!options_.background && scan.deleted > 0 && scan.walk && scan.walk->rows_may_have_moved(session_, scan.part))
    pass_.rows_moved = true;
  return true;
}

ScanAction PurgeRun::step(PartScan& scan) {
  has_work_ = has_work_ || !scan.leftovers.empty() || !scan.second_chances.empty();
  const bool may = has_work_ && may_remove(Manner::rows);
  if (may && rows_may_be_costly(scan.part)) progress_.size.start_small();
  if (may && scan.part.compressed && !std::exchange(scan.segments_tried, true)) delete_segments(scan);
  const ScanState state{.has_walk = scan.walk != nullptr,
                        .walked = scan.walked,
                        .leftovers = !scan.leftovers.empty(),
                        .too_large = scan.too_large,
                        .second_chances = !scan.second_chances.empty(),
                        .bulk_will_do = !scan.careful && !needs_rowwise(scan.part),
                        .may_remove = may};
  const ScanAction action = next_action(state);
  // A hold is reported only when it stops the run.
  if (action != ScanAction::stop) report_.hold.reset();
  switch (action) {
    case ScanAction::choose_walk:
      read(scan.part, [&](const Scope& scope) { scan.walk = dialect_of(session_).rows.choose_walk(scope); });
      break;
    case ScanAction::look:
      look(scan, state);
      break;
    case ScanAction::delete_in_bulk:
      delete_in_bulk(scan);
      break;
    case ScanAction::delete_leftover:
    case ScanAction::retry_skipped:
      delete_behind_cursor(scan, action == ScanAction::delete_leftover);
      break;
    case ScanAction::divide_leftover:
      divide_leftover(scan);
      break;
    case ScanAction::stop:
    case ScanAction::finish:
      break;
  }
  return action;
}

void PurgeRun::read(const Part& part, const std::function<void(const Scope&)>& work) {
  const ExpirySql terms = remover_.terms(session_);
  const Scope scope{session_, catalog_.server, table_, part, terms};
  const ReadScope reading(session_.db);
  // Row addresses mean nothing in a chunk that has been compressed since it was listed.
  if (!part.ancestors.empty()) std::ignore = dialect_of(session_).parts.lock(scope, Manner::rows);
  work(scope);
}

void PurgeRun::look(PartScan& scan, const ScanState& state) {
  const Clock::time_point started = Clock::now();
  std::optional<Window> window;
  read(scan.part, [&](const Scope& scope) { window = scan.walk->next(scope, limit(scan)); });
  switch (after_look(state, kind_of(window))) {
    case WindowAction::end_walk:
      scan.walked = true;
      return;
    case WindowAction::pass:
      return pass_window(scan, *window, started);
    case WindowAction::ask_to_remove:
      has_work_ = may_remove(Manner::rows);
      scan.stopped = !has_work_;
      return;
    case WindowAction::walk_by_time:
      // Slow without an index, but it can step over rows.
      return read(scan.part, [&](const Scope& scope) { scan.walk = walk_times(scope); });
    case WindowAction::add_leftover:
      pass_window(scan, *window, started);
      return scan.leftovers.push_back(*window);
  }
}

void PurgeRun::pass_window(PartScan& scan, const Window& window, Clock::time_point started) {
  scan.walk->advance();
  pass_.skipped.undated += window.undated;
  note_work(scan, started);
}

void PurgeRun::note_work(const PartScan& scan, Clock::time_point started) {
  if (!scan.part.time_index) pass_.unindexed_work += since(started);
}

void PurgeRun::delete_segments(PartScan& scan) {
  if (!remover_.references().links.empty() || needs_rowwise(scan.part) || needs_locks() || report_.archive) return;
  try {
    count(scan, remover_
                    .remove(session_, scan.part, Manner::rows,
                            [&](Removal& removal) {
                              return RunChanges{.deleted_rows = dialect_of(session_).parts.delete_segments(removal)};
                            })
                    .value());
  } catch (const DatabaseError& error) {
    if (error.ends_session()) throw;  // Otherwise the rows are deleted in batches.
  }
}

void PurgeRun::delete_behind_cursor(PartScan& scan, bool first_chance) {
  const Clock::time_point started = Clock::now();
  const Window window = first_chance ? scan.leftovers.back() : scan.second_chances.back().first;
  // A lock that was refused at once gets the time to end that a wait would have given it.
  if (!first_chance)
    session_.sleep(std::min<Duration>(session_.config.limits.lock_timeout, longest_lock_rest) -
                   since(scan.last_locked));
  RowwiseResult result;
  try {
    delete_rowwise(session_, remover_, scan.part, window, limit(scan), result);
  } catch (...) {
    count(scan, result.changes);
    throw;
  }
  const std::int64_t deleted = result.changes.deleted_rows;
  count(scan, result.changes);
  note_work(scan, started);
  scan.careful = result.locked + result.pinned + result.refused > 0;
  progress_.size.finished(deleted + result.pinned + result.locked + result.refused, since(started));
  if (result.too_heavy) progress_.size.too_heavy(*result.too_heavy);
  if (result.refused > 0 && !report_.error) report_.error = "some expired rows could not be removed: " + result.refusal;
  if (result.trims > 0) return void(report_.batches += result.trims - 1);

  const Skipped counted = first_chance ? Skipped{} : scan.second_chances.back().second;
  pass_.skipped.pinned += result.pinned - counted.pinned;
  pass_.skipped.locked += result.locked - counted.locked;
  if (result.pinned > 0) pass_.pins.merge(result.pins);
  if (!first_chance) return scan.second_chances.pop_back();
  if (result.locked > 0) scan.last_locked = Clock::now();
  scan.leftovers.pop_back();
  if (scan.walk) scan.walk->learn(window, deleted);
  if ((result.locked > 0 || (result.pinned > 0 && met_self_reference())) &&
      scan.second_chances.size() < most_second_chances) {
    scan.second_chances.emplace_back(window, Skipped{.pinned = result.pinned, .locked = result.locked});
  }
}

void PurgeRun::divide_leftover(PartScan& scan) {
  const Window whole = scan.leftovers.back();
  std::vector<Window> pieces;
  read(scan.part, [&](const Scope& scope) {
    const std::string bounded = whole.by_time ? scope.terms.column + " < " + scope.terms.bound : "";
    const std::unique_ptr<Walk> walk = walk_keys(scope, whole.index, all_of({whole.where, bounded}));
    for (auto piece = walk->next(scope, limit(scan)); piece; piece = walk->next(scope, limit(scan))) {
      if (!piece->empty) pieces.push_back({.where = piece->where, .index = piece->index});
      walk->advance();
    }
  });
  scan.leftovers.pop_back();
  scan.leftovers.insert(scan.leftovers.end(), pieces.rbegin(), pieces.rend());
  scan.too_large = false;
}

/// Whether the run may remove another batch now. Call it outside a transaction.
bool PurgeRun::may_remove(Manner manner) {
  if (batches_left() <= 0) return false;
  report_.hold = throttle_.hold();
  if (report_.hold) return false;
  remover_.prepare(session_, manner);
  // Refreshing the aggregates can take long, and does not count against the run's time.
  if (!std::exchange(prepared_, true)) started_ = Clock::now();
  return true;
}

bool PurgeRun::out_of_time() const {
  return options_.background && since(started_) > background_slice;
}

bool PurgeRun::rows_may_be_costly(const Part& part) const {
  const References& references = remover_.references();
  return !references.links.empty() || references.locks_all || part.has_triggers || !part.weight.empty();
}

bool PurgeRun::needs_locks() const {
  const References& references = remover_.references();
  return references.has_dependents() || references.locks_all ||
         (report_.archive && !dialect_of(session_).rows.archives_in_bulk());
}

bool PurgeRun::needs_rowwise(const Part& part) const {
  return remover_.references().any(&References::Link::pins) || remover_.references().unlinks(0) || part.has_triggers;
}

std::int64_t PurgeRun::limit(const PartScan& scan) const {
  const std::int64_t rows =
      std::min(progress_.size.rows(), session_.config.limits.max_rows_per_second.value_or(INT64_MAX));
  const bool fetches_keys =
      scan.careful || needs_rowwise(scan.part) || needs_locks() || !remover_.references().links.empty();
  return fetches_keys ? std::min(rows, most_rowwise_rows) : rows;
}

void PurgeRun::count(const RunChanges& changes) {
  if (changes.deleted_rows == 0 && changes.dropped.empty() && changes.other_tables.empty()) return;
  ++report_.batches;
  report_.deleted_rows += changes.deleted_rows;
  report_.dropped += std::ssize(changes.dropped);
  report_.estimated = report_.estimated || changes.estimated;
  report_.add_other_tables(changes.other_tables);
  if (options_.on_deleted) options_.on_deleted(changes.deleted_rows);
}

void PurgeRun::count(PartScan& scan, const RunChanges& changes) {
  count(changes);
  pass_.deleted += changes.deleted_rows;
  scan.deleted += changes.deleted_rows;
  unpaced_ += changes.deleted_rows;
}

std::int64_t PurgeRun::batches_left() const {
  return options_.max_batches.value_or(table_.declared.max_batches) - report_.batches;
}

}  // namespace ebbkeep::retention
