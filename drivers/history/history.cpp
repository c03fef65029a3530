#include "drivers/history/history.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "core/text/text.h"

namespace ebbkeep {
namespace {

constexpr int first_format_with_history = 3;
constexpr int page_runs = 1000;
/// Behind a pooler a connection outlives its client, so a run that has been silent for this long counts as over.
constexpr Duration longest_silence = std::chrono::minutes{10};

std::set<std::int64_t> live_connections(Session& session) {
  std::set<std::int64_t> ids;
  for (const Row& row : session.db.rows(session.dialect_file("history", "connections.sql"))) {
    ids.insert(row.front().integer());
  }
  return ids;
}

/// One statement reads all of a run's rows, so it sees them either before they are folded or after.
std::vector<Row> read_page(Session& session, const HistoryFilter& filter, const std::string& after) {
  const Connection& db = session.db;
  std::string wanted = "run > " + db.literal(after);
  if (filter.name) wanted += " AND name = " + db.literal(*filter.name);
  if (filter.since) wanted += " AND finished_at >= " + db.time_literal(*filter.since);
  return session.db.rows(fmt::format(
      "SELECT run, name, task, {2} AS started, {3} AS finished, outcome, summary, os_user, db_user, command, "
      "connection_id, changes FROM {0} JOIN (SELECT DISTINCT run FROM {0} WHERE {1} ORDER BY run LIMIT {4}) page "
      "USING (run) ORDER BY run, part",
      session.own("history"), wanted, db.micros("started_at"), db.micros("finished_at"), page_runs));
}

HistoryEntry start_entry(const Row& row) {
  return {.name = row["name"].text(),
          .task = row["task"].text(),
          .started_at = row["started"].instant(),
          .outcome = row["outcome"].maybe_text().value_or("interrupted"),
          .summary = row["summary"].maybe_text(),
          .os_user = row["os_user"].text(),
          .db_user = row["db_user"].text(),
          .command = row["command"].text()};
}

}  // namespace

void read_history(Session& session, const Server& server, const HistoryFilter& filter,
                  const std::function<void(const HistoryEntry&)>& show) {
  if (server.format < first_format_with_history) return;
  for (std::string run;;) {
    const std::vector<Row> rows = read_page(session, filter, run);
    if (rows.empty()) return;
    const std::set<std::int64_t> live = live_connections(session);
    for (auto row = rows.begin(); row != rows.end();) {
      run = (*row)["run"].text();
      HistoryEntry entry = start_entry(*row);
      for (; row != rows.end() && (*row)["run"].text() == run; ++row) {
        const Row& part = *row;
        entry.changes.add(decode_changes(part["changes"].text()));
        entry.finished_at = std::max(entry.finished_at, part["finished"].instant());
        if (part["outcome"].null() && live.contains(part["connection_id"].integer()) &&
            server.now - entry.finished_at < longest_silence) {
          entry.outcome = "running";
        }
      }
      show(entry);
    }
  }
}

void prune_history(Session& session, Instant cutoff) {
  const std::string table = session.own("history");
  // A run's id starts with when it began, so the key leads to the old entries without a scan.
  const std::string old_runs = fmt::format(
      "SELECT run FROM {} WHERE run < '{:018}' GROUP BY run HAVING max(finished_at) < {} ORDER BY run LIMIT {}", table,
      cutoff.time_since_epoch().count(), session.db.time_literal(cutoff), page_runs);
  for (std::vector<Row> rows = session.db.rows(old_runs); !rows.empty(); rows = session.db.rows(old_runs)) {
    std::vector<std::string> runs;
    runs.reserve(rows.size());
    for (const Row& row : rows) runs.push_back(session.db.literal(row["run"]));
    session.db.run(fmt::format("DELETE FROM {} WHERE run IN ({})", table, join(runs)));
  }
}

}  // namespace ebbkeep
