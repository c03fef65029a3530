#include "drivers/retention/purge.h"

#include <algorithm>
#include <utility>

#include "core/plan/planner.h"
#include "drivers/pause/pause.h"
#include "drivers/retention/postgres/walk_shards.h"
#include "drivers/retention/purge_run.h"

namespace ebbkeep {
namespace {

using retention::Clock;
using retention::Progress;

constexpr int rest_factor = 100;
constexpr Duration longest_rest = std::chrono::hours{24};

Progress& progress_for(Session& session, const Table& table, PurgeCursor& cursor) {
  const std::int64_t batch = retention::postgres::batch_rows(session, table);
  Progress::Basis basis{table.relation.oid, table.declared.expiry, table.in_force, batch};
  for (const Index& index : table.relation.indexes) basis.indexes.push_back(index.name);
  if (!cursor.progress || cursor.progress->basis != basis) {
    cursor.progress = std::make_shared<Progress>(Progress{.basis = std::move(basis), .size = BatchSize(batch)});
  }
  return *cursor.progress;
}

void end_pass(const Table& table, Progress& progress, bool self_referring, PurgeReport& report) {
  const retention::Pass& pass = progress.pass;
  // A writer that never stops could feed passes for ever, so they go on only while each is far smaller than the last.
  const bool converging = !progress.last_deleted || pass.deleted * 2 <= *progress.last_deleted;
  report.unsettled =
      pass.deleted > 0 && ((pass.rows_moved && converging) || (self_referring && pass.skipped.pinned > 0));
  progress.last_deleted = pass.deleted;
  if (!pass.failed && table.relation.index_on(table.declared.expiry.time.column) == nullptr) {
    progress.rest_until = Clock::now() + std::min(pass.unindexed_work * rest_factor, longest_rest);
  }
  // Locks come and go, but rows that stay pinned or undated are news only once.
  const Skipped before = std::exchange(progress.last_skipped, pass.skipped);
  if (pass.skipped != before && pass.skipped != Skipped{}) report.idle = false;
}

void run_once(Session& session, const Catalog& catalog, const Table& table, Progress& progress,
              const PurgeOptions& options, RunLog& log, PurgeReport& report) {
  try {
    const std::vector<Problem> problems = defects(table, catalog.server);
    if (!problems.empty()) throw retention::Blocked(problems.front());
    if (options.export_expired && is_file_archive(table.declared.expiry.archive_to.value_or(""))) {
      report.more = !options.export_expired(session, catalog, table, options, log, report);
      progress.pass.skipped = report.skipped;
      progress.pass.pins = report.pins;
    } else {
      retention::PurgeRun run(session, catalog, table, progress, options, log, report);
      report.more = !run.go();
      for (std::string& sentence : run.uncounted()) report.uncounted.insert(std::move(sentence));
      if (!report.more) end_pass(table, progress, run.met_self_reference(), report);
    }
  } catch (const retention::Blocked& blocked) {
    report.blocked = blocked.problem();
  } catch (const retention::Held& held) {
    report.hold = held.hold();
    report.more = true;
  } catch (const DatabaseError& error) {
    if (error.ends_session()) throw;
    report.error = error.what();
  } catch (const std::exception& error) {
    report.error = error.what();
  }
  report.skipped = progress.pass.skipped;
  if (report.skipped.pinned > 0) report.pins = progress.pass.pins;
  if (!report.more) progress.pass = {};
}

}  // namespace

bool awaits_queued_writes(const Table& table) {
  const WriteRule& writes = table.declared.writes;
  const Expiry& declared = table.declared.expiry;
  return writes.deferred && !writes.conflict.empty() &&
         (declared.needs_engine() || table.in_force.value_or(Expiry{}).needs_engine() ||
          std::ranges::count(writes.conflict, declared.time.column) == 0);
}

std::optional<std::string> left_alone(Session& session, const Table& table, const Server& server) {
  if (!defects(table, server).empty()) return std::nullopt;
  if (!table.relation.exists()) return "absent";
  const Mechanism by = mechanism(table, server);
  if (by == Mechanism::none) return "no retention";
  const auto& hypertable = table.relation.hypertable;
  if (hypertable && hypertable->retention_job && hypertable->retention_job->paused && by != Mechanism::engine &&
      !stopped_by_ebbkeep(session, server, hypertable->retention_job->id)) {
    return "left alone, because its retention job is paused";
  }
  if (by == Mechanism::native && hypertable->retention_job && hypertable->retention_job->by_creation) {
    return "left to its retention job, which counts from when chunks were created";
  }
  return std::nullopt;
}

PurgeReport purge(Session& session, const Catalog& catalog, const Table& table, PurgeCursor& cursor,
                  const PurgeOptions& options) {
  const Clock::time_point started = Clock::now();
  PurgeReport report{
      .chunks = retention::has_chunks(table), .idle = true, .note = left_alone(session, table, catalog.server)};
  if (report.note) return report;
  Progress& progress = progress_for(session, table, cursor);
  if (options.background && started < progress.rest_until) {
    report.skipped = progress.last_skipped;
    return report;
  }
  report.deleted_rows = std::exchange(cursor.unreported_rows, 0);
  RunLog log("retention", table.declared.name);
  try {
    run_once(session, catalog, table, progress, options, log, report);
    report.took = retention::since(started);
    if (report.deleted_rows > 0 || report.batches > 0 || report.hold || report.blocked || report.error)
      report.idle = false;
    if (catalog.server.format > 0) {
      PurgeReport whole = options.earlier != nullptr ? *options.earlier : report;
      if (options.earlier != nullptr) whole.extend(report);
      log.close(session, !report.blocked && !report.error, to_string(report));
      log.make_last_run(session, !whole.blocked && !whole.error, to_string(whole));
    }
  } catch (const DatabaseError& error) {
    if (error.ends_session()) {
      cursor.unreported_rows = report.deleted_rows;
      throw;
    }
    if (!report.error) report.error = error.what();
    report.idle = false;
  }
  return report;
}

}  // namespace ebbkeep
