#include "drivers/queue/drain.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/plan/planner.h"
#include "core/text/text.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/queue/backend.h"
#include "drivers/queue/superseded.h"
#include "drivers/retention/expiry_sql.h"
#include "drivers/retention/refusal.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

void drain_table(Session& session, const Catalog& catalog, const Table& table, const OnRows& on_done, RunLog& log,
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
  const QueuedTable queued{
      table, catalog.server, table.time().value(), queue, certain_cutoff(session, table, catalog.server.now), on_done,
      &log};
  if (waiting) reporting_errors(report, [&] { queue_backend(session).drain_round(session, queued, report); });
  queue_backend(session).compact(session, queued, report);
  apply_written_keys_when_due(session, queued);
  for (std::string& note : refresh_late_buckets(session, catalog, table)) report.uncounted.insert(std::move(note));
}

std::string describe(const std::vector<ChunkReport>& chunks) {
  constexpr std::size_t most_named = 3;
  std::vector<std::string> parts;
  for (const WriteStrategy strategy : {WriteStrategy::direct, WriteStrategy::open, WriteStrategy::plain}) {
    std::vector<std::string> names;
    for (const ChunkReport& each : chunks) {
      if (each.strategy == strategy) names.push_back(each.chunk + (each.fell_back ? " (too busy to open)" : ""));
    }
    if (names.size() > most_named) names = {counted(std::ssize(names), "chunk")};
    if (!names.empty()) parts.push_back(fmt::format("{}: {}", to_string(strategy), join(names)));
  }
  return join(parts, "; ");
}

}  // namespace

bool QueuedTable::key_has_time() const {
  return std::ranges::count(rule().conflict, time.name) > 0;
}

void QueuedTable::log_rows(Session& session, const DrainReport& batch) const {
  if (batch.finished_rows() > 0) log->add(session, {.written_rows = batch.written_rows});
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

void reporting_errors(DrainReport& report, const std::function<void()>& work) {
  if (const std::optional<Failure> failure = failure_of(work)) report.error = failure->message;
}

void DrainReport::add(const DrainReport& other) {
  written_rows += other.written_rows;
  failed_rows += other.failed_rows;
  skipped_rows += other.skipped_rows;
  for (const ChunkReport& added : other.chunks) {
    const auto same = std::ranges::find_if(chunks, [&](const ChunkReport& known) {
      return known.chunk == added.chunk && known.strategy == added.strategy;
    });
    if (same == chunks.end()) {
      chunks.push_back(added);
    } else {
      same->written_rows += added.written_rows;
      same->failed_rows += added.failed_rows;
    }
  }
  compacted_chunks += other.compacted_chunks;
  uncompacted_chunks += other.uncompacted_chunks;
  uncounted.insert(other.uncounted.begin(), other.uncounted.end());
  converting |= other.converting;
  more |= other.more;
  if (other.hold) hold = other.hold;
  if (other.error) error = other.error;
}

DrainReport drain(Session& session, const Catalog& catalog, const Table& table, const OnRows& on_done) {
  DrainReport report;
  RunLog log("drain", table.declared.name);
  reporting_errors(report, [&] { drain_table(session, catalog, table, on_done, log, report); });
  const bool progressed = report.finished_rows() > 0;
  if (report.hold || report.converting || (report.error && !progressed)) report.more = false;
  // Another drain holds the remaining rows. This one keeps asking, in case that one is killed.
  if (report.more && !progressed) session.sleep(std::chrono::milliseconds{200});
  report.idle =
      !progressed && report.compacted_chunks == 0 && !report.error && !report.hold && report.uncounted.empty();
  if (!progressed && report.compacted_chunks > 0) log.add(session, {});
  log.finish(session, !report.error, to_string(report));
  return report;
}

void drain_expired(Session& session, const Catalog& catalog, const Table& table, Instant cutoff) {
  std::string pending = fmt::format("{} WHERE status = 0 AND tablename = {}", find_queue(session).table,
                                    session.db.literal(table.declared.name));
  // A key that lacks the time can be any row's. An application's `targetdate` is on its own clock.
  if (std::ranges::count(table.declared.writes.conflict, table.declared.expiry.time.column) > 0)
    pending += " AND targetdate < " + session.db.time_literal(cutoff + std::chrono::days{2});
  const Value last = session.db.value("SELECT max(id + 0) FROM " + pending);
  if (last.null()) return;
  for (;;) {
    const DrainReport report = drain(session, catalog, table);
    if (session.db.rows(fmt::format("SELECT 1 FROM {} AND id <= {} LIMIT 1", pending, last.text())).empty()) return;
    if (report.hold) throw retention::Held(*report.hold);
    if (!report.more) {
      throw retention::Blocked({"queued writes may keep some of its rows, and the drain " + to_string(report),
                                "run ebbkeep drain, and put right what stops it"});
    }
  }
}

std::set<std::string> tables_to_drain(Session& session, const Catalog& catalog) {
  std::vector<const Table*> deferred;
  for (const Table& table : catalog.tables) {
    if (table.declared.writes.deferred && table.relation.exists()) deferred.push_back(&table);
  }
  if (deferred.empty()) return {};
  const Queue queue = find_queue(session);
  std::string sql = fmt::format("SELECT DISTINCT tablename AS name FROM {} WHERE status = 0 UNION {}", queue.table,
                                tables_with_written_keys_sql(session));
  if (catalog.server.has_hypertables()) sql += " UNION SELECT name FROM " + session.own("unsettled");
  std::set<std::string> waiting;
  for (const Row& row : session.db.rows(sql)) waiting.insert(row["name"].maybe_text().value_or(""));
  // Late buckets are recorded by aggregate, and any of them may be over a deferred table.
  const bool all =
      queue.problem || !session.db.rows("SELECT 1 FROM " + session.own("late_buckets") + " LIMIT 1").empty();
  std::set<std::string> names;
  for (const Table* table : deferred) {
    if (all || waiting.contains(table->declared.name)) names.insert(table->declared.name);
  }
  return names;
}

std::string to_string(const DrainReport& report) {
  std::string line = "wrote " + counted(report.written_rows, "row");
  if (report.failed_rows > 0) line += fmt::format(", {} failed", format_count(report.failed_rows));
  if (report.skipped_rows > 0) line += fmt::format(", {} skipped by a trigger", format_count(report.skipped_rows));
  if (!report.chunks.empty()) line += fmt::format(" ({})", describe(report.chunks));
  if (report.chunks.empty() && report.compacted_chunks > 0)
    line += "; compacted " + counted(report.compacted_chunks, "chunk");
  if (report.uncompacted_chunks > 0) {
    line += fmt::format("; {} in use, for the next drain to compact", counted(report.uncompacted_chunks, "chunk"));
  }
  for (const std::string& note : report.uncounted) line += "; " + note;
  if (report.converting) line += "; paused until the online conversion ends";
  if (report.hold) line += "; paused: " + report.hold->detail;
  if (report.error) line += "; stopped: " + *report.error;
  return line;
}

}  // namespace ebbkeep
