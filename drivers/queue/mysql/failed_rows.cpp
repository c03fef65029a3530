#include "drivers/queue/mysql/failed_rows.h"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "core/text/text.h"
#include "drivers/queue/backend.h"
#include "drivers/queue/superseded.h"

namespace ebbkeep::mysql {
namespace {

using namespace std::chrono_literals;

using Visitor = std::function<void(const JsonRow& failed)>;

std::string true_date_sql(Connection& db, RowSql& sql, const JsonRow& row) {
  const std::optional<Instant> time = sql.readable_moment(row);
  // The column may be a TIMESTAMP, with no room for a time outside these.
  const bool storable = time && *time > Instant{1s} && *time < Instant{std::chrono::seconds{INT32_MAX}};
  return storable ? db.time_literal(std::chrono::floor<std::chrono::seconds>(*time)) : "targetdate";
}

/// Visits the table's failed rows that can be read and are not yet superseded.
void for_each_failed(Session& session, const QueuedTable& queued, const Visitor& visit) {
  std::vector<std::int64_t> all;
  for (const Row& row : session.db.rows(
           fmt::format("SELECT id FROM {} WHERE status = 2 AND tablename = $1", queued.queue.table), {queued.name()})) {
    all.push_back(row["id"].integer());
  }
  std::ranges::sort(all);
  std::span<const std::int64_t> ids = all;
  while (!ids.empty()) {
    const auto wanted = ids.first(std::min<std::size_t>(ids.size(), 500));
    const std::vector<std::int64_t> page =
        page_of_queue(session, queued.queue.table, fmt::format("id IN ({})", fmt::join(wanted, ",")));
    ids = {page.empty() ? wanted.end() : std::ranges::upper_bound(ids, page.back()), ids.end()};
    if (page.empty()) continue;
    for (const Row& failed :
         session.db.rows(fmt::format("SELECT id, data FROM {} FORCE INDEX (PRIMARY) WHERE id IN ({}) AND {}",
                                     queued.queue.table, fmt::join(page, ","), retriable_sql))) {
      try {
        visit(read_queued_row(queued.queue, failed));
      } catch (const std::invalid_argument&) {
        // A row that is not JSON has no key.
      } catch (const DatabaseError& error) {
        // Nor has one whose key the table cannot hold or compare.
        if (error.fault() != Fault::bad_row && error.fault() != Fault::other) throw;
      }
    }
  }
}

void note_superseded(Connection& db, const QueuedTable& queued, const JsonRow& failed) {
  db.run(fmt::format("UPDATE {} SET errormessage = CONCAT($1, coalesce(errormessage, '')) WHERE id = {} AND {}",
                     queued.queue.table, failed.place, retriable_sql),
         {superseded_note});
}

/// SQL for a digest of a stored row's key. Keys that the table holds equal find the same row, and so the same digest.
std::string digest_sql(const Connection& db, const QueuedTable& queued) {
  std::vector<std::string> parts;
  parts.reserve(queued.rule().conflict.size());
  for (const std::string& column : queued.rule().conflict) {
    parts.push_back(fmt::format("HEX(CAST({} AS BINARY))", db.quote(column)));
  }
  return fmt::format("UNHEX(SHA2(CONCAT_WS(',', {}), 256))", join(parts));
}

void keep_written_keys(Session& session, const QueuedTable& queued, RowSql& sql, JsonRows written) {
  constexpr std::size_t statement_rows = 200;
  Connection& db = session.db;
  const std::int64_t next_id = db.value("SELECT coalesce(max(id), 0) + 1 FROM " + queued.queue.table).integer();
  const std::string digest = digest_sql(db, queued);
  for (std::size_t first = 0; first < written.size(); first += statement_rows) {
    std::vector<std::string> lookups;
    for (const JsonRow& row : written.subspan(first, std::min(statement_rows, written.size() - first))) {
      if (const std::optional<std::string> key = sql.key_sql(row)) {
        lookups.push_back(fmt::format("SELECT {}, {}, {} FROM {} WHERE {}", db.literal(queued.name()),
                                      std::min(row.place, next_id), digest, db.quote(queued.table.relation.name),
                                      *key));
      }
    }
    if (lookups.empty()) continue;
    db.run(fmt::format("INSERT INTO {} (name, before_id, digest) {}", session.own("written_keys"),
                       join(lookups, " UNION ALL ")));
  }
}

}  // namespace

void mark_failed(Connection& db, const QueuedTable& queued, RowSql& sql, const JsonRow& row, std::string_view error) {
  db.run(fmt::format("UPDATE IGNORE {} SET status = 2, processedat = NOW(), errormessage = LEFT($1, 2000), "
                     "targetdate = {} WHERE id = {}",
                     queued.queue.table, true_date_sql(db, sql, row), row.place),
         {error});
}

void mark_superseded(Session& session, const QueuedTable& queued, RowSql& sql, JsonRows written) {
  Connection& db = session.db;
  const std::int64_t comparable = comparable_failed_rows(std::ssize(written));
  const std::int64_t failed_rows = written.empty() ? 0 : count_failed_keys(db, queued, comparable + 1);
  if (failed_rows == 0) return;
  if (failed_rows > comparable) return keep_written_keys(session, queued, sql, written);

  // Rows can share a key only if they share this.
  const auto second_of = [&](const JsonRow& row) {
    const Instant time = queued.key_has_time() ? sql.readable_moment(row).value_or(Instant{}) : Instant{};
    return std::chrono::floor<std::chrono::seconds>(time);
  };
  std::multimap<Instant, const JsonRow*> by_second;
  for (const JsonRow& row : written) by_second.emplace(second_of(row), &row);

  // The table compares the keys, since only it knows their types and collations.
  for_each_failed(session, queued, [&](const JsonRow& failed) {
    std::vector<std::string> later;
    for (auto [each, end] = by_second.equal_range(second_of(failed)); each != end; ++each) {
      if (each->second->place < failed.place) continue;
      if (const auto key = sql.key_sql(*each->second)) later.push_back(*key);
    }
    const std::optional<std::string> key = sql.key_sql(failed);
    if (!key || later.empty()) return;
    const std::string same = fmt::format("SELECT 1 FROM {} WHERE {} AND ({}) LIMIT 1",
                                         db.quote(queued.table.relation.name), *key, join(later, " OR "));
    if (!db.rows(same).empty()) note_superseded(db, queued, failed);
  });
}

void apply_written_keys(Session& session, const QueuedTable& queued) {
  Connection& db = session.db;
  const std::string keys = session.own("written_keys");
  // Keys that commit from now on may come too late for some failed rows, so they stay.
  db.run(fmt::format("UPDATE {} SET compared = TRUE WHERE name = $1", keys), {queued.name()});
  RowSql sql(session, queued, session.config.queue.time_zone);
  for_each_failed(session, queued, [&](const JsonRow& failed) {
    const std::optional<std::string> key = sql.key_sql(failed);
    if (!key) return;
    const std::string later = fmt::format(
        "SELECT 1 FROM {} WHERE name = {} AND before_id > {} AND digest = (SELECT {} FROM {} WHERE {} LIMIT 1) LIMIT 1",
        keys, db.literal(queued.name()), failed.place, digest_sql(db, queued), db.quote(queued.table.relation.name),
        *key);
    if (!db.rows(later).empty()) note_superseded(db, queued, failed);
  });
  db.run(fmt::format("DELETE FROM {} WHERE name = $1 AND compared", keys), {queued.name()});
}

}  // namespace ebbkeep::mysql
