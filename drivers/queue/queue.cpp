#include "drivers/queue/queue.h"

#include <algorithm>

#include <fmt/format.h>

#include "drivers/catalog/inspect.h"
#include "drivers/state/schema.h"

namespace ebbkeep {
namespace {

constexpr std::string_view own_queue = "ebbkeep.deferredwrites";
constexpr std::string_view queue_columns = "tablename, targetdate, data, status, createdat, processedat, errormessage";

/// The quoted name, and the grants that our role lacks on it, if any. No row when the table does not exist.
std::vector<Row> look_up(Session& session, const QualifiedName& name) {
  if (!session.postgres()) {
    return session.db.rows(
        "SELECT $2, NULL FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1",
        {name.name, session.db.quote(name)});
  }
  return session.db.rows(sql_file("queue/look_up.sql"), {name.schema, name.name});
}

/// Rows that waited in ebbkeep's own queue must not be stranded when another takes its place.
void hand_over(Session& session, const std::string& queue) {
  const std::string own = session.own("deferredwrites");
  if (look_up(session, session.locate(own_queue)).at(0)[0].text() == queue) return;
  if (session.db.rows(fmt::format("SELECT 1 FROM {} LIMIT 1", own)).empty()) return;
  Transaction transaction(session.db);
  transaction.lock("queue");
  if (session.postgres()) session.db.run(fmt::format("LOCK TABLE {} IN EXCLUSIVE MODE", own));
  const std::string last = session.db.value(fmt::format("SELECT coalesce(max(id), 0) FROM {}", own)).text();
  session.db.run(
      fmt::format("INSERT INTO {0} ({1}) SELECT {1} FROM {2} WHERE id <= {3} ORDER BY id FOR UPDATE; "
                  "DELETE FROM {2} WHERE id <= {3}",
                  queue, queue_columns, own, last));
  transaction.commit();
}

void bind_functions(Session& session, const std::string& queue) {
  Connection& db = session.db;
  const std::string zone =
      session.config.queue.time_zone.value_or(db.value("SELECT current_setting('TimeZone')").text());
  const std::string binding =
      fmt::format("Format {}: {}, where applications write times in {}", current_format, queue, zone);
  const auto bound = [&] {
    return db.value("SELECT obj_description(to_regclass('ebbkeep.queue'), 'pg_class')").maybe_text() == binding;
  };
  if (bound()) return;
  const std::string marks = fmt::format(
      "SELECT ARRAY[date_trunc('second', moment AT TIME ZONE 'UTC'), date_trunc('second', moment AT TIME ZONE {}), "
      "date_trunc('second', moment AT TIME ZONE zone)]",
      db.literal(zone));
  Transaction transaction(db);
  transaction.lock("queue");
  if (bound()) return;
  act_as_keeper(db);
  db.run(fmt::format(fmt::runtime(sql_file("queue/bind.sql")), fmt::arg("queue", queue),
                     fmt::arg("binding", db.literal(binding)), fmt::arg("zone", db.literal(zone)),
                     fmt::arg("marks", db.literal(marks))));
  transaction.commit();
}

}  // namespace

Queue find_queue(Session& session) {
  const std::string& declared = session.config.queue.table;
  const std::vector<Row> found = look_up(session, session.locate(declared));
  if (!found.empty() && found[0][1].null()) return {found[0][0].text(), std::nullopt};

  const std::vector<Row> own = look_up(session, session.locate(own_queue));
  Queue queue{own.empty() ? "" : own[0][0].text(), std::nullopt};
  if (found.empty()) {
    queue.problem = {fmt::format("the queue {} does not exist", declared), "create it, or correct queue.table"};
  } else {
    queue.problem = {fmt::format("ebbkeep's role may not use the queue {}", declared), found[0][1].text()};
  }
  return queue;
}

void prepare_queue(Session& session) {
  const std::string& declared = session.config.queue.table;
  if (declared.starts_with("ebbkeep.") && look_up(session, session.locate(declared)).empty()) {
    session.db.run(fmt::format(fmt::runtime(session.postgres() ? "CREATE TABLE IF NOT EXISTS {} (LIKE {} INCLUDING ALL)"
                                                               : "CREATE TABLE IF NOT EXISTS {} LIKE {}"),
                               session.db.quote(session.locate(declared)), session.own("deferredwrites")));
  }
  const Queue queue = find_queue(session);
  with_retry(
      session,
      [&] {
        if (session.postgres()) bind_functions(session, queue.table);
        if (declared != own_queue) hand_over(session, queue.table);
      },
      10);
}

std::vector<QueueCounts> count_queue(Session& session) {
  const Queue queue = find_queue(session);
  if (queue.table.empty()) return {};
  // `createdat` has no zone on PostgreSQL: it is on the applications' clock.
  const std::string oldest =
      session.postgres()
          ? fmt::format(
                "min(createdat) FILTER (WHERE status = 0) AT TIME ZONE coalesce({}, current_setting('TimeZone'))",
                session.db.literal(session.config.queue.time_zone))
          : "min(CASE WHEN status = 0 THEN createdat END)";
  std::vector<QueueCounts> counts;
  for (const Row& row : session.db.rows(fmt::format(
           "SELECT tablename, count(CASE WHEN status = 0 THEN 1 END), count(CASE WHEN status = 2 THEN 1 END),"
           " {} FROM {} WHERE status IN (0, 2) GROUP BY tablename ORDER BY tablename",
           session.db.micros(oldest), queue.table))) {
    counts.push_back({row[0].maybe_text().value_or(""), row[1].integer(), row[2].integer(), row[3].maybe_instant()});
  }
  return counts;
}

std::vector<std::int64_t> page_of_queue(Session& session, const std::string& queue, const std::string& condition) {
  constexpr std::int64_t page_bytes = std::int64_t{2} << 20;
  std::vector<std::int64_t> ids;
  std::int64_t bytes = 0;
  // Sorting ids alone is cheap, even where the index on status is the one used.
  for (const Row& row :
       session.db.rows(fmt::format("SELECT id, coalesce(octet_length(concat(data)), 0) FROM {0} JOIN "
                                   "(SELECT id FROM {0} WHERE {1} ORDER BY id LIMIT 2000) page USING (id) ORDER BY id",
                                   queue, condition))) {
    if (bytes > page_bytes) break;
    ids.push_back(row[0].integer());
    bytes += row[1].integer();
  }
  return ids;
}

void list_failed(Session& session, const std::optional<std::string>& table, Listing listing,
                 const std::function<void(const std::vector<FailedRow>&)>& show) {
  Connection& db = session.db;
  const Queue queue = find_queue(session);
  if (queue.table.empty()) return;
  const std::string wanted =
      fmt::format("status = 2{}{}", table ? " AND tablename = " + db.literal(*table) : "",
                  listing == Listing::superseded ? fmt::format(" AND NOT ({})", retriable_sql) : "");
  for (std::int64_t after = INT64_MIN + 1;;) {
    const std::vector<std::int64_t> ids =
        page_of_queue(session, queue.table, fmt::format("{} AND id > {}", wanted, after));
    if (ids.empty()) return;
    after = ids.back();
    Transaction transaction(db);
    std::vector<FailedRow> page;
    std::vector<std::int64_t> shown;
    for (const Row& row : db.rows(fmt::format("SELECT id, tablename, data, errormessage, NOT ({}) FROM {} WHERE id IN "
                                              "({}) AND status + 0 = 2 ORDER BY id{}",
                                              retriable_sql, queue.table, fmt::join(ids, ","),
                                              listing == Listing::discard ? " FOR UPDATE" : ""))) {
      page.push_back({row[0].integer(), row[1].maybe_text().value_or(""), row[2].maybe_text().value_or("null"),
                      row[3].maybe_text().value_or(""), row[4].flag()});
      shown.push_back(page.back().id);
    }
    show(page);
    if (listing != Listing::discard || shown.empty()) continue;
    db.run(fmt::format("DELETE FROM {} WHERE id IN ({})", queue.table, fmt::join(shown, ",")));
    transaction.commit();
  }
}

std::int64_t retry_failed(Session& session, const std::string& table) {
  const Queue queue = find_queue(session);
  std::int64_t retried = 0;
  with_retry(
      session,
      [&] {
        Transaction transaction(session.db);
        if (session.postgres()) {
          retried = session.db.value("SELECT ebbkeep.retry_failed($1)", {table}).integer();
        } else {
          transaction.lock("drain " + table);
          retried = session.db
                        .run(fmt::format("UPDATE {} SET status = 0, processedat = NULL, errormessage = NULL "
                                         "WHERE {} AND tablename = $1",
                                         queue.table, retriable_sql),
                             {table})
                        .affected;
        }
        transaction.commit();
      },
      10);
  return retried;
}

}  // namespace ebbkeep
