#include "drivers/queue/drain.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/plan/planner.h"
#include "core/text/text.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/queue/backlog.h"
#include "drivers/queue/queue.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

/// As for a purge, a row is past retention only if the declaration and the policy in force both say so. Only the
/// table can tell whether `keep_where` keeps a row, so there the row lands and the purge decides.
std::optional<Instant> retention_cutoff(const Table& table, Instant now) {
  const Expiry& declared = table.declared.expiry;
  const Expiry& in_force = table.in_force ? *table.in_force : declared;
  if (!declared.retention || !in_force.retention || declared.keep_where || in_force.keep_where) return std::nullopt;
  if (declared.time != in_force.time) return std::nullopt;
  return std::min(now - *declared.retention, now - *in_force.retention);
}

void drain_table(Session& session, const Catalog& catalog, const Table& table, const OnRows& on_done,
                 DrainReport& report) {
  const Queue queue = find_queue(session);
  if (queue.problem) report.error = to_string(*queue.problem);
  const bool waiting =
      !session.db
           .rows(fmt::format("SELECT 1 FROM {} WHERE status = 0 AND tablename = $1 LIMIT 1", queue.table),
                 {table.declared.name})
           .empty();
  if (const std::optional<Problem> obstacle = write_obstacle(table, catalog.server)) {
    if (waiting) report.error = to_string(*obstacle);
    return;
  }
  const QueuedTable backlog{
      table, catalog.server, table.time().value(), queue.table, retention_cutoff(table, catalog.server.now), on_done};
  if (waiting) {
    reporting_errors(report, [&] {
      session.postgres() ? postgres::drain_round(session, backlog, report)
                         : mysql::drain_round(session, backlog, report);
    });
  }
  if (table.relation.hypertable) postgres::compact_chunks(session, backlog, report);
  refresh_late_buckets(session, catalog, table);
}

std::string describe(const std::vector<ChunkReport>& visits) {
  constexpr std::size_t named = 3;
  std::vector<std::string> parts;
  for (const WriteStrategy way : {WriteStrategy::direct, WriteStrategy::open, WriteStrategy::plain}) {
    std::vector<std::string> chunks;
    for (const ChunkReport& visit : visits) {
      if (visit.way == way) chunks.push_back(visit.chunk + (visit.fell_back ? " (too busy to open)" : ""));
    }
    if (chunks.size() > named) chunks = {counted(static_cast<std::int64_t>(chunks.size()), "chunk")};
    if (!chunks.empty()) parts.push_back(fmt::format("{}: {}", to_string(way), join(chunks)));
  }
  return join(parts, "; ");
}

}  // namespace

bool QueuedTable::key_has_time() const {
  return std::ranges::count(rule().conflict, time.name) > 0;
}

std::optional<Problem> write_obstacle(const Table& table, const Server& server) {
  if (!table.relation.exists()) return Problem{"the table does not exist", "create it"};
  if (const std::vector<Problem> found = defects(table, server); !found.empty()) return found.front();
  const auto& record = table.record;
  if (!record || record->writes != table.declared.writes || record->time != table.declared.expiry.time) {
    return Problem{"its declaration is not the one recorded in the database", "run ebbkeep ensure"};
  }
  return std::nullopt;
}

bool hold_off_conversion(Session& session, const Table& table) {
  const std::optional<RecordEntry> entry = lock_entry(session, table.relation.name);
  return !entry || !entry->record.converting;
}

std::optional<std::string> try_rows(Connection& db, const std::function<void()>& work, std::string_view also_bad) {
  db.run("SAVEPOINT attempt");
  try {
    work();
  } catch (const DatabaseError& error) {
    // 21000 is two rows that one upsert cannot both take; apart, each may be good.
    const bool bad = error.fault() == Fault::bad_row || error.code() == "21000";
    if (!bad && (also_bad.empty() || error.code() != also_bad)) throw;
    db.run("ROLLBACK TO SAVEPOINT attempt; RELEASE SAVEPOINT attempt");
    return error.what();
  }
  db.run("RELEASE SAVEPOINT attempt");
  return std::nullopt;
}

void reporting_errors(DrainReport& report, const std::function<void()>& work) {
  if (const std::optional<Failure> failure = failure_of(work)) report.error = failure->message;
}

void DrainReport::add(const DrainReport& other) {
  written_rows += other.written_rows;
  failed_rows += other.failed_rows;
  for (const ChunkReport& visit : other.visits) {
    const auto same = std::ranges::find_if(
        visits, [&](const ChunkReport& known) { return known.chunk == visit.chunk && known.way == visit.way; });
    if (same == visits.end()) {
      visits.push_back(visit);
    } else {
      same->written_rows += visit.written_rows;
      same->failed_rows += visit.failed_rows;
    }
  }
  tidied_chunks += other.tidied_chunks;
  untidy_chunks += other.untidy_chunks;
  converting |= other.converting;
  more |= other.more;
  if (other.hold) hold = other.hold;
  if (other.error) error = other.error;
}

DrainReport drain(Session& session, const Catalog& catalog, const Table& table, const OnRows& on_done) {
  DrainReport report;
  reporting_errors(report, [&] { drain_table(session, catalog, table, on_done, report); });
  const bool progressed = report.written_rows + report.failed_rows > 0;
  if (report.hold || report.converting || (report.error && !progressed)) report.more = false;
  // Another drain has the rest in hand, and may yet be killed.
  if (report.more && !progressed) session.sleep(std::chrono::milliseconds{200});
  report.idle = !progressed && report.tidied_chunks == 0 && !report.error && !report.hold;
  record_run(session, "drain", table.declared.name, !report.error, to_string(report));
  return report;
}

std::string to_string(const DrainReport& report) {
  std::string line = "wrote " + counted(report.written_rows, "row");
  if (report.failed_rows > 0) line += fmt::format(", {} failed", format_count(report.failed_rows));
  if (!report.visits.empty()) line += fmt::format(" ({})", describe(report.visits));
  if (report.visits.empty() && report.tidied_chunks > 0) line += "; tidied " + counted(report.tidied_chunks, "chunk");
  if (report.untidy_chunks > 0) {
    line += fmt::format("; {} in use, for the next drain to tidy", counted(report.untidy_chunks, "chunk"));
  }
  if (report.converting) line += "; paused until the online conversion ends";
  if (report.hold) line += "; paused: " + report.hold->detail;
  if (report.error) line += "; stopped: " + *report.error;
  return line;
}

}  // namespace ebbkeep
