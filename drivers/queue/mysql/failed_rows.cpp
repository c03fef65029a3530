#include "drivers/queue/mysql/failed_rows.h"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>

#include "core/text/text.h"

namespace ebbkeep::mysql {
namespace {

using namespace std::chrono_literals;

using Visitor = std::function<void(const JsonRow& failed, const Value& targetdate)>;

std::string true_date_sql(Connection& db, RowSql& sql, const JsonRow& row) {
  const std::optional<Instant> time = sql.readable_moment(row);
  // The column may be a TIMESTAMP, with no room for a time outside these.
  const bool storable = time && *time > Instant{1s} && *time < Instant{std::chrono::seconds{INT32_MAX}};
  return storable ? db.time_literal(std::chrono::floor<std::chrono::seconds>(*time)) : "targetdate";
}

/// The ids of the table's failed rows. `rest` ends the WHERE clause.
std::vector<std::int64_t> failed_ids(Connection& db, const QueuedTable& queued, std::string_view rest) {
  std::vector<std::int64_t> ids;
  for (const Row& row : db.rows(fmt::format("SELECT id FROM {} WHERE status = 2 AND tablename = {} {}",
                                            queued.queue.table, db.literal(queued.name()), rest))) {
    ids.push_back(row["id"].integer());
  }
  std::ranges::sort(ids);
  return ids;
}

/// Visits those of the failed rows that can be read and are not yet superseded.
void for_each_failed(Session& session, const QueuedTable& queued, std::span<const std::int64_t> ids,
                     const Visitor& visit) {
  while (!ids.empty()) {
    const auto wanted = ids.first(std::min<std::size_t>(ids.size(), 500));
    const std::vector<std::int64_t> page =
        page_of_queue(session, queued.queue.table, fmt::format("id IN ({})", fmt::join(wanted, ",")));
    ids = {page.empty() ? wanted.end() : std::ranges::upper_bound(ids, page.back()), ids.end()};
    if (page.empty()) continue;
    for (const Row& failed : session.db.rows(fmt::format(
             "SELECT id, data, LEFT(targetdate, 19) AS hint FROM {} FORCE INDEX (PRIMARY) WHERE id IN ({}) AND {}",
             queued.queue.table, fmt::join(page, ","), retriable_sql))) {
      try {
        visit(read_queued_row(queued.queue, failed), failed["hint"]);
      } catch (const std::invalid_argument&) {
        // A row that is not JSON has no key.
      } catch (const DatabaseError& error) {
        // Nor has one whose key the table cannot hold or compare.
        if (error.fault() != Fault::bad_row && error.fault() != Fault::other) throw;
      }
    }
  }
}

}  // namespace

void mark_failed(Connection& db, const QueuedTable& queued, RowSql& sql, const JsonRow& row, std::string_view error) {
  db.run(fmt::format("UPDATE IGNORE {} SET status = 2, processedat = NOW(), errormessage = LEFT($1, 2000), "
                     "targetdate = {} WHERE id = {}",
                     queued.queue.table, true_date_sql(db, sql, row), row.place),
         {error});
}

void redate_failed_rows(Session& session, const QueuedTable& queued, RowSql& sql) {
  if (!queued.key_has_time()) return;
  Connection& db = session.db;
  Transaction transaction(db);
  const auto redate = [&](const JsonRow& failed, const Value& hint) {
    const std::vector<std::string> marks = sql.marks(failed);
    if (marks.empty() || std::ranges::count(marks, hint.maybe_text()) > 0) return;
    db.run(fmt::format("UPDATE {} SET targetdate = {} WHERE id = {}", queued.queue.table,
                       true_date_sql(db, sql, failed), failed.place));
  };
  for_each_failed(session, queued, failed_ids(db, queued, fmt::format("LIMIT {}", most_redated_rows)), redate);
  transaction.commit();
}

void mark_superseded(Session& session, const QueuedTable& queued, RowSql& sql, JsonRows written) {
  Connection& db = session.db;
  if (written.empty() || queued.rule().conflict.empty() || failed_ids(db, queued, "LIMIT 1").empty()) return;
  // Rows can share a key only if they share this.
  const auto second_of = [&](const JsonRow& row) {
    const Instant time = queued.key_has_time() ? sql.readable_moment(row).value_or(Instant{}) : Instant{};
    return std::chrono::floor<std::chrono::seconds>(time);
  };
  std::multimap<Instant, const JsonRow*> by_second;
  std::set<std::string> marks;
  for (const JsonRow& row : written) {
    by_second.emplace(second_of(row), &row);
    for (std::string& mark : sql.marks(row)) marks.insert(std::move(mark));
  }
  if (queued.key_has_time() && marks.empty()) return;

  // The table compares the keys, since only it knows their types and collations.
  const auto mark_if_superseded = [&](const JsonRow& failed, const Value&) {
    std::vector<std::string> later;
    for (auto [each, end] = by_second.equal_range(second_of(failed)); each != end; ++each) {
      if (each->second->place < failed.place) continue;
      if (const auto key = sql.key_sql(*each->second)) later.push_back(*key);
    }
    const std::optional<std::string> key = sql.key_sql(failed);
    if (!key || later.empty()) return;
    const std::string same = fmt::format("SELECT 1 FROM {} WHERE {} AND ({}) LIMIT 1",
                                         db.quote(queued.table.relation.name), *key, join(later, " OR "));
    if (db.rows(same).empty()) return;
    db.run(fmt::format("UPDATE {} SET errormessage = CONCAT($1, coalesce(errormessage, '')) WHERE id = {}",
                       queued.queue.table, failed.place),
           {superseded_note});
  };
  const std::string near =
      queued.key_has_time() ? fmt::format("AND targetdate IN ('{}')", fmt::join(marks, "','")) : "";
  for_each_failed(session, queued, failed_ids(db, queued, near), mark_if_superseded);
}

}  // namespace ebbkeep::mysql
