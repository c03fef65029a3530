#include "drivers/queue/write.h"

#include <future>

#include "core/drain/bisect.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/db/throttle.h"
#include "drivers/queue/backend.h"
#include "drivers/queue/row_errors.h"

namespace ebbkeep {
namespace {

/// Commits the rows before the first bad one, and returns the report as it then stands.
WriteReport commit_rows(Session& session, RowWriter& writer, JsonRows rows, Contention contention,
                        WriteReport& report) {
  WriteReport after = report;
  Transaction transaction(session.db);
  writer.prepare();
  const auto attempt = [&](std::size_t first, std::size_t last) {
    const JsonRows tried = rows.subspan(first, last - first);
    RowCounts counts;
    const auto write = [&] {
      counts = writer.write(tried);
      return true;
    };
    const std::optional<DatabaseError> error = try_rows(session, write, contention);
    if (!error) {
      after.written_rows += counts.written;
      after.queued_rows += counts.queued;
      after.skipped_rows += std::ssize(tried) - counts.written - counts.queued;
      after.committed_line = tried.back().place;
    } else if (tried.size() == 1) {
      after.error = error->what();
      after.bad_line = tried.front().place;
      after.committed_line = tried.front().place - 1;
    }
    return !error;
  };
  bisect_failures(rows.size(), rows.size(), attempt, [&] { return !after.error; });
  try {
    transaction.commit();
  } catch (const DatabaseError& error) {
    if (error.fault() == Fault::commit_unknown) report.unsure_line = after.committed_line;
    throw;
  }
  return after;
}

void write_batches(Session& session, const QueuedTable& queued, JsonLines& lines,
                   const std::optional<std::string>& zone, const OnProgress& progress, WriteReport& report) {
  const auto writer = queue_backend(session).row_writer(session, queued, zone);
  Throttle throttle(session);
  // A file is parsed while the server works. A pipe is not, since a read of it could outlast an error.
  const std::launch when = lines.bytes_in_all() > 0 ? std::launch::async : std::launch::deferred;
  std::future<LineBatch> next = std::async(when, &JsonLines::next, &lines);
  while (next.valid() && !report.error) {
    const LineBatch batch = next.get();
    if (!batch.ended) next = std::async(when, &JsonLines::next, &lines);
    throttle.wait(progress);
    // A table that cannot roll back keeps what a failed statement had written, so there each row goes alone.
    const std::size_t step = queued.table.relation.transactional ? batch.rows.size() : 1;
    for (JsonRows left = batch.rows; !left.empty() && !report.error; left = left.subspan(step)) {
      Contention contention = Contention::transient;
      retry_rows(session, contention,
                 [&] { report = commit_rows(session, *writer, left.first(step), contention, report); });
    }
    if (report.error) return;
    report.committed_line = batch.last_line;
    report.error = batch.error;
    if (batch.error) report.bad_line = batch.last_line + 1;
    throttle.pace(std::ssize(batch.rows));
    if (progress) progress("bytes", batch.bytes_read, lines.bytes_in_all());
  }
}

}  // namespace

WriteReport write_lines(Session& session, const Catalog& catalog, const Table& table, JsonLines& lines,
                        const std::optional<std::string>& zone, const OnProgress& progress) {
  WriteReport report;
  if (const std::optional<Problem> obstacle = write_obstacle(table, catalog.server)) {
    report.error = to_string(*obstacle);
    return report;
  }
  try {
    write_batches(session, {table, catalog.server, table.time().value(), find_queue(session)}, lines, zone, progress,
                  report);
    if (report.written_rows > 0) report.uncounted = refresh_late_buckets(session, catalog, table);
  } catch (const std::runtime_error& error) {
    if (!report.error) report.error = error.what();
  }
  return report;
}

}  // namespace ebbkeep
