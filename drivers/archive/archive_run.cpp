#include "drivers/archive/archive_run.h"

#include <algorithm>
#include <set>
#include <utility>

#include <fmt/core.h>

#include "drivers/archive/days.h"
#include "drivers/archive/exported_removal.h"
#include "drivers/archive/staging.h"
#include "drivers/retention/pins.h"

namespace ebbkeep::archive {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using retention::Blocked;
using retention::Manner;
using retention::Part;
using retention::Scope;

constexpr auto background_slice = 10s;
/// Stopping inside a file splits its day in two, so a hold is waited out for this long.
constexpr auto hold_patience = 20s;
constexpr int most_passes = 3;

/// A part, and how far its export has got.
struct PartExport {
  Part part;
  std::optional<Day> next_day;
  std::optional<Checksum> checksum;  ///< Set while it is to be dropped: of the rows exported so far.
};

std::optional<Day> earliest_day(const std::vector<PartExport>& parts) {
  std::optional<Day> day;
  for (const PartExport& each : parts) {
    if (each.next_day && (!day || each.next_day < day)) day = each.next_day;
  }
  return day;
}

void wait_out_holds(const Session& session, Throttle& throttle) {
  const Clock::time_point give_up = Clock::now() + hold_patience;
  while (const std::optional<Hold> hold = throttle.hold()) {
    if (Clock::now() > give_up) throw retention::Held(*hold);
    session.sleep(200ms);
  }
}

class ArchiveRun {
 public:
  ArchiveRun(Session& session, const Catalog& catalog, const Table& table, const PurgeOptions& options, RunLog& log,
             PurgeReport& report)
      : session_(session),
        server_(catalog.server),
        table_(table),
        options_(options),
        report_(report),
        removal_(catalog, table, log, options),
        terms_(removal_.remover().terms(session)),
        days_(session, table, terms_),
        throttle_(session) {
    report.cutoff = terms_.cutoff;
    report.archive = terms_.expiry.archive_to;
  }

  bool go() {
    if (!is_file_archive(terms_.expiry.archive_to.value_or(""))) {
      throw Blocked({"the policy in force does not archive to files yet", "run: ebbkeep ensure --fix"});
    }
    try {
      // A later pass takes the rows that changed during the one before, and those of parts that could not be dropped.
      for (int pass = 0; pass < most_passes && std::exchange(again_, false); ++pass) {
        if (!archive_days()) return false;
      }
    } catch (const DatabaseError& error) {
      if (!error.ends_session()) salvage();
      throw;
    } catch (const std::exception&) {
      salvage();
      throw;
    }
    drop_empty_parts();
    if (unknown_) throw Blocked(*unknown_);
    return true;
  }

 private:
  /// Each day is exported while the file of the day before is staged, its rows are deleted and it is published. Only
  /// uploads overlap with nothing, so that no lock is held during one.
  bool archive_days() {
    report_.skipped = {};
    std::vector<PartExport> parts = plan_parts();
    for (;;) {
      const std::optional<Day> earliest = earliest_day(parts);
      const bool stops = earliest && !awaits_drop() && (out_of_budget() || (report_.hold = throttle_.hold()));
      const std::optional<Day> day = stops ? std::nullopt : earliest;
      if (day) prepare();
      std::list<ExportedFile> exported;
      const auto work = [&](Session& session, std::size_t task) {
        if (task == 0) {
          stage_files(session);
          for (ExportedFile& file : staged_) delete_rows(session, file, parts);
          if (!uploads()) publish_finished(session);
        } else if (day) {
          exported = export_day(session, *day, parts);
        }
      };
      has_links_ = !removal_.remover().references().links.empty();
      if (day && may_overlap(parts)) {
        in_parallel(session_, 2, work);
      } else {
        work(session_, 0);
        work(session_, 1);
      }
      publish_finished(session_);
      if (!day) return !stops;
      staged_.splice(staged_.end(), exported);
      if (uploads() || awaits_drop()) stage_files(session_);
      for (std::size_t index = 0; index < parts.size(); ++index) {
        if (parts[index].checksum && !parts[index].next_day) drop(index, parts[index]);
      }
    }
  }

  [[nodiscard]] bool uploads() const { return store_ && store_->location.bucket; }

  [[nodiscard]] bool awaits_drop() const {
    return std::ranges::any_of(staged_, [](const ExportedFile& file) { return !file.dropped.empty(); });
  }

  /// Foreign keys make an export depend on the deletes before it, and deleting compressed rows locks their chunk.
  [[nodiscard]] bool may_overlap(const std::vector<PartExport>& parts) const {
    return !has_links_ &&
           std::ranges::any_of(staged_, [](const ExportedFile& file) { return file.batches.has_value(); }) &&
           std::ranges::none_of(parts, [](const PartExport& each) { return each.part.compressed && !each.checksum; });
  }

  /// Counts the batches that are staged as taken.
  [[nodiscard]] bool out_of_budget() const {
    if (options_.whole_table && !options_.background && !options_.max_batches) return false;
    std::int64_t batches = report_.batches;
    for (const ExportedFile& file : staged_) {
      if (file.batches) batches += (file.manifest.rows + batch_rows() - 1) / batch_rows();
    }
    return batches >= options_.max_batches.value_or(table_.declared.max_batches) ||
           (options_.background && report_.batches > 0 && Clock::now() - started_ > background_slice);
  }

  [[nodiscard]] std::int64_t batch_rows() const {
    return std::min({table_.declared.batch, retention::most_rowwise_rows,
                     session_.config.limits.max_rows_per_second.value_or(INT64_MAX)});
  }

  /// A store that cannot be listed blocks the table before anything is read or made final.
  void prepare() {
    if (!store_) {
      store_ = open_store(locate_archive(terms_.expiry.archive_to.value(), table_.declared.name), session_.config.s3,
                          session_.stop);
      remove_void_files(*store_);
      columns_ = archive_dialect(session_).archived_columns(session_.db, table_.relation);
    }
    removal_.remover().prepare(session_, Manner::rows);
  }

  std::vector<Part> list_parts() {
    std::vector<Part> parts;
    with_retry(session_, [&] {
      const ReadScope reading(session_.db);
      parts = retention::list_parts(session_, server_, table_, terms_);
    });
    return parts;
  }

  /// Runs `work` in a transaction that keeps the part as it was listed.
  void read(Session& session, const Part& part, const std::function<void(const Scope&)>& work) {
    const Scope scope{session, server_, table_, part, terms_};
    const ReadScope reading(session.db);
    std::ignore = retention::dialect_of(session).parts.lock(scope, Manner::rows);
    work(scope);
  }

  std::vector<PartExport> plan_parts() {
    const std::vector<Part> all = list_parts();
    unknown_ = retention::unknown_storage(all);
    std::set<QualifiedName> droppable;
    const bool has_dependents =
        !terms_.expiry.delete_with.empty() || !terms_.expiry.unlink.empty() || table_.relation.referenced;
    const bool drops = archive_dialect(session_).drops_in_transaction() && !has_dependents;
    for (const Part& part : retention::parts_to_drop(table_, all)) {
      if (drops && !part.referenced && !undroppable_.contains(part.name)) droppable.insert(part.name);
    }
    std::vector<PartExport> planned;
    for (const Part& part : retention::parts_to_delete_from(session_, server_, table_, terms_, all)) {
      // The rows of a chunk wait until it can be dropped whole.
      if (drops && retention::has_chunks(table_) && !terms_.reach && !part.wholly_expired &&
          table_.relation.hypertable.value().time_column == terms_.time.name)
        continue;
      PartExport each{part};
      with_retry(session_, [&] {
        read(session_, part, [&](const Scope& scope) { plan_part(scope, droppable.contains(part.name), each); });
      });
      if (!each.next_day) continue;
      if (part.extra_columns) {
        throw Blocked({"its child " + to_string(part.name) + " has columns of its own, which archiving would lose",
                       "declare that table separately, with its own archive_to"});
      }
      planned.push_back(std::move(each));
    }
    return planned;
  }

  void plan_part(const Scope& scope, bool droppable, PartExport& each) const {
    const auto any = [&](const std::string& condition) {
      return !session_.db.rows("SELECT 1 FROM " + scope.rows(condition) + " LIMIT 1").empty();
    };
    each.next_day = days_.next(scope, std::nullopt);
    if (!each.next_day || !droppable) return;
    const bool keeps_rows =
        terms_.reach ? any("(" + terms_.expired + ") IS NOT TRUE") : !terms_.undated.empty() && any(terms_.undated);
    if (keeps_rows) return;
    // A part that ends inside a day which has not wholly expired waits for that day.
    if (any(terms_.reach ? "(" + days_.all() + ") IS NOT TRUE" : days_.too_young())) {
      each.next_day.reset();
    } else {
      each.checksum.emplace();
    }
  }

  /// The day's rows, less those that a foreign key keeps from going.
  std::string free_rows(const Scope& scope, Day day) {
    std::string rows = days_.on(day);
    if (!has_links_) return rows;
    const retention::References& references = removal_.remover().references();
    if (!references.any(&retention::References::Link::pins)) return rows;
    const auto expired_in = [&](const std::shared_ptr<const Table>& other) -> std::optional<std::string> {
      const auto expected = expected_expiry_sql(scope.session, *other, terms_.now);
      const auto* const terms = std::get_if<ExpirySql>(&expected);
      return terms != nullptr && !terms->expiry.archive_to ? std::optional(terms->expired) : std::nullopt;
    };
    retention::Pinned pinned =
        retention::find_pinned(scope, references, scope.rows(rows), expired_in, retention::Check::forecast);
    if (pinned.sql.empty()) return rows;
    report_.skipped.pinned +=
        scope.session.db.value("SELECT count(*) FROM " + scope.rows(all_of({rows, "(" + pinned.sql + ")"}))).integer();
    report_.pins.merge(pinned.causes);
    return all_of({rows, "(" + pinned.sql + ") IS NOT TRUE"});
  }

  std::list<ExportedFile> export_day(Session& session, Day day, std::vector<PartExport>& parts) {
    DayExport files(*store_, {.name = {day},
                              .database = server_.database,
                              .table = table_.declared.name,
                              .dialect = server_.dialect,
                              .time_column = terms_.time.name,
                              .columns = columns_});
    for (std::size_t index = 0; index < parts.size(); ++index) {
      PartExport& each = parts[index];
      if (each.next_day != day) continue;
      read(session, each.part, [&](const Scope& scope) {
        archive_dialect(session).use_archive_formats(session.db);
        each.checksum ? files.add_for_drop(scope, index, days_.on(day), *each.checksum)
                      : files.add_batches(scope, index, free_rows(scope, day), batch_rows());
        files.cover(days_.times(scope, day));
        each.next_day = days_.next(scope, day);
      });
    }
    return files.finish();
  }

  void stage_files(Session& session) {
    for (ExportedFile& file : staged_) {
      if (file.content) stage(session, *store_, table_.relation.name, file.manifest, *file.content);
      file.content.reset();
    }
  }

  void delete_rows(Session& session, ExportedFile& file, const std::vector<PartExport>& parts) {
    if (!file.batches) return;
    Throttle throttle(session);
    file.batches->rewind();
    while (std::optional<Batch> batch = read_batch(*file.batches)) {
      batch->where = find_rows_sql(*batch, !file.unordered.contains(batch->part));
      wait_out_holds(session, throttle);
      retention::RowwiseResult result;
      try {
        with_retry(session, [&] {
          removal_.remover().prepare(session, Manner::rows);
          removal_.delete_batch(session, parts.at(batch->part).part, file.manifest.name, *batch, result);
        });
      } catch (const retention::PartChanged&) {
        again_ = true;
      } catch (...) {
        count(result.changes);
        throw;
      }
      count(result.changes);
      report_.skipped.pinned += result.pinned;
      report_.skipped.locked += result.locked;
      report_.pins.merge(result.pins);
      if (result.refused > 0 && !report_.error)
        report_.error = "some expired rows could not be removed: " + result.refusal;
      const std::int64_t deleted = result.changes.deleted_rows;
      const std::int64_t changed = batch->rows - (deleted + result.pinned + result.locked + result.refused);
      // A row that the application keeps changing is reported as one that it keeps locked.
      report_.skipped.locked += std::max<std::int64_t>(changed, 0);
      again_ = again_ || changed > 0 || (deleted > 0 && result.pinned + result.locked > 0);
      throttle.pace(deleted);
    }
    file.batches.reset();
  }

  void drop(std::size_t index, PartExport& each) {
    wait_out_holds(session_, throttle_);
    std::optional<RunChanges> changes;
    try {
      with_retry(
          session_, [&] { changes = removal_.drop(session_, each.part, index, each.checksum.value(), staged_); }, 2);
    } catch (const retention::PartChanged& error) {
      report_.undropped = error.what();
    } catch (const DatabaseError& error) {
      if (error.ends_session()) throw;
      report_.undropped = to_string(each.part.name) + " could not be dropped: " + error.what();
    }
    if (changes) {
      count(*changes);
    } else {
      undroppable_.insert(each.part.name);
      again_ = true;
    }
    each.checksum.reset();
    for (ExportedFile& file : staged_) file.dropped.erase(index);
  }

  /// Parts that were empty, or have been emptied by DELETE.
  void drop_empty_parts() {
    if (!retention::has_chunks(table_) && !table_.declared.drops_partitions()) return;
    for (const Part& part : retention::parts_to_drop(table_, list_parts())) {
      try {
        removal_.remover().prepare(session_, Manner::drop);
        count(removal_.drop_if_empty(session_, part).value_or(RunChanges{}));
      } catch (const retention::PartChanged&) {
        continue;  // The next run lists it anew.
      } catch (const DatabaseError& error) {
        if (error.ends_session()) throw;
        report_.undropped = to_string(part.name) + " could not be dropped: " + error.what();
        return;
      }
    }
  }

  void publish_finished(Session& session) {
    for (auto file = staged_.begin(); file != staged_.end();) {
      const bool finished = file->dropped.empty() && !file->batches;
      if (finished) publish(session, *store_, file->manifest.name);
      file = finished ? staged_.erase(file) : std::next(file);
    }
  }

  /// After a failure: publishes the rows that have left the table, or leaves that to the next run.
  void salvage() {
    bool store_works = true;
    for (const ExportedFile& file : staged_) {
      store_works = store_works && !failure_of([&] { publish(session_, *store_, file.manifest.name); });
      if (!store_works) abandon(session_, file.manifest.name);
    }
  }

  void count(const RunChanges& changes) {
    if (changes.deleted_rows == 0 && changes.dropped.empty() && changes.other_tables.empty()) return;
    ++report_.batches;
    report_.deleted_rows += changes.deleted_rows;
    report_.dropped += std::ssize(changes.dropped);
    report_.add_other_tables(changes.other_tables);
    if (options_.on_deleted) options_.on_deleted(changes.deleted_rows);
  }

  Session& session_;
  const Server& server_;
  const Table& table_;
  const PurgeOptions& options_;
  PurgeReport& report_;
  ExportedRemover removal_;
  ExpirySql terms_;
  ExpiredDays days_;
  Throttle throttle_;
  std::unique_ptr<Store> store_;
  std::vector<ArchivedColumn> columns_;
  std::list<ExportedFile> staged_;  ///< Also those that are about to be.
  std::set<QualifiedName> undroppable_;
  std::optional<Problem> unknown_;
  Clock::time_point started_ = Clock::now();
  bool again_ = true;
  bool has_links_ = false;  ///< Foreign keys or dependents refer to the table.
};

Location location_of(const Table& table) {
  return locate_archive(table.declared.expiry.archive_to.value(), table.declared.name);
}

Problem problem_of(const StoreError& error, const Table& table) {
  const std::string advice = sandbox_advice(location_of(table), error.cause);
  return {error.what(), advice.empty() ? "check archive_to, its free space, and ebbkeep's access to it" : advice};
}

}  // namespace

bool archive_expired(Session& session, const Catalog& catalog, const Table& table, const PurgeOptions& options,
                     RunLog& log, PurgeReport& report) {
  try {
    if (!publish_abandoned(session, table.relation.name)) {
      throw retention::Held({"archiving", "another ebbkeep process is archiving this table"});
    }
    return ArchiveRun(session, catalog, table, options, log, report).go();
  } catch (const StoreError& error) {
    throw Blocked(problem_of(error, table));
  }
}

std::optional<Problem> store_problem(const Session& session, const Table& table) {
  const Expiry& expiry = table.declared.expiry;
  if (!expiry.retention || !is_file_archive(expiry.archive_to.value_or(""))) return std::nullopt;
  try {
    open_store(location_of(table), session.config.s3, session.stop)->check_access();
    return std::nullopt;
  } catch (const StoreError& error) {
    return problem_of(error, table);
  }
}

}  // namespace ebbkeep::archive
