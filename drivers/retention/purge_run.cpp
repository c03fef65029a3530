#include "drivers/retention/purge_run.h"

#include <algorithm>
#include <utility>

#include "core/plan/planner.h"
#include "core/text/text.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/retention/drop.h"

namespace ebbkeep::retention {
namespace {

constexpr Duration background_slice = std::chrono::seconds{10};
/// Each wait for a drop's lock makes others wait too, so a run soon stops asking.
constexpr int most_lock_failures = 2;
constexpr int most_failed_parts = 3;
constexpr std::size_t most_second_chances = 10'000;

}  // namespace

PurgeRun::PurgeRun(Session& session, const Catalog& catalog, const Table& table, Progress& progress,
                   const PurgeOptions& options, PurgeReport& report)
    : session_(session),
      catalog_(catalog),
      table_(table),
      progress_(progress),
      pass_(progress.pass),
      options_(options),
      report_(report),
      gate_(table, catalog.server.now),
      schema_guard_(catalog.server, table),
      rowwise_(session, catalog.server, table, gate_, schema_guard_),
      throttle_(session) {}

bool PurgeRun::go() {
  if (!drop_expired()) return false;
  int failures = 0;
  for (const Part& part : parts_to_purge()) {
    try {
      if (!purge_part(part)) return false;
    } catch (const DatabaseError& error) {
      if (error.ends_session()) throw;
      // Someone else may have dropped it.
      if (std::ranges::count(parts_to_purge(), part.oid, &Part::oid) > 0) {
        const std::string where = part.name == table_.relation.name ? "" : to_string(part.name) + ": ";
        if (!report_.error) report_.error = where + error.what();
        pass_.failed = true;
        ++failures;
      }
    }
    pass_.finished.insert(part.oid);
    pass_.scan.reset();
    if (failures == most_failed_parts) return false;
  }
  // What could not be dropped with rows in it may be empty now.
  return pass_.deleted == 0 || drop_expired();
}

bool PurgeRun::drop_expired() {
  if (!has_chunks(table_) && !table_.declared.drop_partitions) return true;
  std::vector<Part> parts;
  with_retry(session_, [&] {
    Transaction transaction(session_.db);
    const Permit permit = require_permit(session_, gate_, transaction);
    report_.cutoff = permit.cutoff();
    parts = list_droppable(session_, catalog_.server, table_, expiry_sql(session_, table_, permit));
  });
  const std::int64_t before = report_.dropped;
  for (const Part& part : parts) {
    if (lock_failures_ == most_lock_failures) break;
    if (!may_remove() || (report_.dropped > before && out_of_time())) return false;
    try {
      const std::optional<Dropped> dropped = drop_part(session_, catalog_.server, table_, gate_, part);
      if (!dropped) continue;
      ++report_.dropped;
      ++report_.batches;
      report_.estimated = report_.estimated || dropped->estimated;
      report_.deleted_rows += dropped->rows;
      if (options_.on_deleted) options_.on_deleted(dropped->rows);
    } catch (const DatabaseError& error) {
      if (error.ends_session()) throw;
      if (met_lock(error)) ++lock_failures_;
      report_.undropped = to_string(part.name) + " could not be dropped: " + error.what();
    }
  }
  return true;
}

std::vector<Part> PurgeRun::parts_to_purge() {
  std::vector<Part> parts;
  with_retry(session_, [&] {
    Transaction transaction(session_.db);
    const Permit permit = require_permit(session_, gate_, transaction);
    report_.cutoff = permit.cutoff();
    report_.archive = permit.expiry().archive_to;
    parts = list_parts(session_, catalog_.server, table_, expiry_sql(session_, table_, permit));
  });
  const bool by_rows = mechanism(table_, catalog_.server) == Mechanism::engine;
  std::erase_if(parts, [&](const Part& part) {
    return !part.holds_rows || pass_.finished.contains(part.oid) || !(by_rows || part.wholly_expired);
  });
  // The part that the last run stopped in comes first.
  std::stable_partition(parts.begin(), parts.end(),
                        [&](const Part& part) { return pass_.scan && pass_.scan->part.oid == part.oid; });
  return parts;
}

bool PurgeRun::purge_part(Part part) {
  if (!pass_.scan || pass_.scan->part.oid != part.oid || pass_.scan->part.heap != part.heap) pass_.scan.emplace();
  PartScan& scan = *pass_.scan;
  scan.part = std::move(part);
  for (Step last = Step::taken; last != Step::finished;) {
    last = step(scan);
    throttle_.pace(std::exchange(unpaced_, 0));
    if (last == Step::stopped || (last == Step::taken && out_of_time())) return false;
  }
  end_scan(scan);
  return true;
}

PurgeRun::Step PurgeRun::step(PartScan& scan) {
  Step result = Step::taken;
  with_retry(session_, [&] {
    batch_started_ = Clock::now();
    try {
      result = try_batch(scan);
    } catch (const DatabaseError& error) {
      if (error.fault() != Fault::statement_timeout || !progress_.size.timed_out(since(batch_started_))) throw;
      scan.too_large = !scan.leftovers.empty();
    }
  });
  return result;
}

/// Finds the next window and sees to it, or to as many as follow without trouble.
PurgeRun::Step PurgeRun::try_batch(PartScan& scan) {
  if (!scan.leftovers.empty() || (scan.walked && !scan.second_chances.empty())) return revisit(scan);
  if (scan.walked) return Step::finished;
  const bool ready = has_work_ && may_remove();
  report_.hold.reset();  // It counts only if there turns out to be something to hold.
  if (ready) trace(scan.part);
  const bool plain = !scan.careful && !needs_rowwise(scan.part);
  if (ready && plain && scan.walk && delete_in_bulk(scan)) return Step::taken;

  const Clock::time_point started = Clock::now();
  std::optional<Transaction> transaction(std::in_place, session_.db);
  const ExpirySql terms = expiry_sql(session_, table_, require_permit(session_, gate_, *transaction));
  if (!lock_if_uncompressed(session_, table_, scan.part)) {
    scan = {.part = list_parts(session_, catalog_.server, table_, terms, scan.part.oid).at(0)};
    return Step::taken;
  }
  const Scope scope{session_, table_, scan.part, terms};
  if (!scan.walk) {
    scan.walk = choose_walk(scope);
    return Step::taken;
  }
  const std::optional<Window> window = scan.walk->next(scope, limit(scan));
  transaction.reset();
  scan.walked = !window;
  if (!window) return Step::taken;
  if (!window->empty && !ready) {
    // The window will be found again, since what is learnt of foreign keys can change its size.
    has_work_ = may_remove();
    return has_work_ ? Step::taken : Step::stopped;
  }
  if (!window->empty && plain) return Step::taken;  // The next sprint starts here.
  if (window->first != 0) {
    scan.walk = walk_times(scope);  // Slow without an index, but it can step over rows.
    return Step::taken;
  }
  pass_window(scan, *window, started);
  if (!window->empty) scan.leftovers.push_back(*window);
  return Step::taken;
}

void PurgeRun::pass_window(PartScan& scan, const Window& window, Clock::time_point started) {
  scan.walk->advance();
  pass_.skipped.undated += window.undated;
  note_work(scan, started);
}

void PurgeRun::note_work(const PartScan& scan, Clock::time_point started) {
  if (!scan.part.time_index) pass_.unindexed_work += since(started);
}

/// Sifts one window that is behind the cursor.
PurgeRun::Step PurgeRun::revisit(PartScan& scan) {
  if (!may_remove()) return Step::stopped;
  trace(scan.part);
  if (scan.too_large) {
    divide_leftover(scan);
    return Step::taken;
  }
  const Clock::time_point started = Clock::now();
  const bool first_chance = !scan.leftovers.empty();
  const Window window = first_chance ? scan.leftovers.back() : scan.second_chances.back().first;
  RowwiseResult result;
  try {
    rowwise_.delete_window(scan.part, window, limit(scan), result);
  } catch (...) {
    count(scan, result.deleted);
    throw;
  }
  count(scan, result.deleted);
  note_work(scan, started);
  scan.careful = result.locked + result.pinned + result.refused > 0;
  progress_.size.finished(result.deleted + result.pinned + result.locked + result.refused, since(started));
  if (result.refused > 0 && !report_.error) report_.error = "some expired rows could not be removed: " + result.refusal;

  const Skipped counted = first_chance ? Skipped{} : scan.second_chances.back().second;
  pass_.skipped.pinned += result.pinned - counted.pinned;
  pass_.skipped.locked += result.locked - counted.locked;
  if (!first_chance) {
    scan.second_chances.pop_back();
    return Step::taken;
  }
  scan.leftovers.pop_back();
  scan.walk->learn(window, result.deleted);
  if ((result.locked > 0 || (result.pinned > 0 && met_self_reference())) &&
      scan.second_chances.size() < most_second_chances) {
    scan.second_chances.emplace_back(window, Skipped{.pinned = result.pinned, .locked = result.locked});
  }
  return Step::taken;
}

void PurgeRun::divide_leftover(PartScan& scan) {
  Transaction transaction(session_.db);
  const ExpirySql terms = expiry_sql(session_, table_, require_permit(session_, gate_, transaction));
  const Scope scope{session_, table_, scan.part, terms};
  const Window whole = scan.leftovers.back();
  const std::unique_ptr<Walk> walk =
      walk_keys(scope, whole.index, all_of({whole.where, whole.by_time ? terms.column + " < " + terms.bound : ""}));
  std::vector<Window> pieces;
  for (auto piece = walk->next(scope, limit(scan)); piece; piece = walk->next(scope, limit(scan))) {
    if (!piece->empty) pieces.push_back({.where = piece->where, .index = piece->index});
    walk->advance();
  }
  scan.leftovers.pop_back();
  scan.leftovers.insert(scan.leftovers.end(), pieces.rbegin(), pieces.rend());
  scan.too_large = false;
}

void PurgeRun::end_scan(const PartScan& scan) {
  if (options_.background || scan.deleted == 0 || !scan.walk->by_address()) return;
  // The count of updates lags a little, so a table that is cheap to look over again is not trusted to it.
  pass_.rows_moved = pass_.rows_moved ||
                     session_.db
                         .value(
                             "SELECT pg_stat_get_tuples_updated($1::oid) > 0 OR pg_relation_size($1::oid) < 2 ^ 24 "
                             "OR NOT current_setting('track_counts')::boolean",
                             {scan.part.oid})
                         .flag();
}

/// Whether the run may remove another batch now. Call it outside a transaction.
bool PurgeRun::may_remove() {
  if (batches_left() <= 0) return false;
  report_.hold = throttle_.hold();
  if (report_.hold) return false;
  if (!secured_) {
    if (const auto problem = secure_aggregates(session_, catalog_, table_, report_.cutoff.value()))
      throw Blocked(*problem);
    secured_ = true;
    started_ = Clock::now();
  }
  return true;
}

void PurgeRun::trace(const Part& part) {
  schema_guard_.refresh(session_);
  if (!schema_guard_.references().links.empty() || part.has_triggers) progress_.size.start_small();
}

bool PurgeRun::out_of_time() const {
  return options_.background && since(started_) > background_slice;
}

bool PurgeRun::needs_rowwise(const Part& part) const {
  return schema_guard_.references().any(&References::Link::pins) || part.has_triggers ||
         (report_.archive && !session_.postgres());
}

std::int64_t PurgeRun::limit(const PartScan& scan) const {
  const std::int64_t rows =
      std::min(progress_.size.rows(), session_.config.limits.max_rows_per_second.value_or(INT64_MAX));
  return scan.careful || needs_rowwise(scan.part) ? std::min(rows, RowwiseDelete::most_rows) : rows;
}

void PurgeRun::count(PartScan& scan, std::int64_t rows) {
  if (rows == 0) return;
  ++report_.batches;
  report_.deleted_rows += rows;
  pass_.deleted += rows;
  scan.deleted += rows;
  unpaced_ += rows;
  if (options_.on_deleted) options_.on_deleted(rows);
}

std::int64_t PurgeRun::batches_left() const {
  return options_.max_batches.value_or(table_.declared.max_batches) - report_.batches;
}

}  // namespace ebbkeep::retention
