#include "drivers/queue/queue.h"

#include <map>

#include <fmt/format.h>

#include "core/text/text.h"
#include "drivers/queue/backend.h"
#include "drivers/queue/superseded.h"

namespace ebbkeep {
namespace {

constexpr std::string_view own_queue = "ebbkeep.deferredwrites";
constexpr std::string_view pramnos_queue = "pramnos.deferredwrites";
/// Where Pramnos kept its queue before a migration moved it.
constexpr std::string_view older_pramnos_queue = "deferredwrites";

std::optional<QueueTable> find_table(Session& session, std::string_view declared) {
  return queue_backend(session).find_table(session, session.locate(declared));
}

std::optional<Problem> denial(std::string_view declared, const QueueTable& table) {
  if (!table.missing_grant) return std::nullopt;
  return Problem{fmt::format("ebbkeep's role may not use the queue {}", declared), *table.missing_grant};
}

/// The configured queue, or why it cannot be used.
Queue find_configured(Session& session) {
  const std::string& declared = session.config.queue.table;
  const std::optional<QueueTable> found = find_table(session, declared);
  const std::optional<QueueTable> older =
      declared == pramnos_queue ? find_table(session, older_pramnos_queue) : std::nullopt;
  Queue queue;
  queue.of_application = !declared.starts_with("ebbkeep.");
  if (found) {
    queue.name = session.locate(declared);
    queue.table = found->name;
    queue.problem = denial(declared, *found);
    if (older && older->trusted && !older->missing_grant && older->name != found->name) queue.predecessor = older->name;
  } else if (!older) {
    queue.problem = {fmt::format("the queue {} does not exist", declared), "create it, or correct queue.table"};
  } else if (!older->trusted) {
    // Whoever fills the queue can write to every deferred table, and anyone may have created one of this name.
    queue.problem = {fmt::format("the queue {} does not exist, and {} belongs to another role", declared, older->name),
                     "if that is the application's queue, name it in queue.table"};
  } else {
    queue.name = session.locate(older_pramnos_queue);
    queue.table = older->name;
    queue.problem = denial(older->name, *older);
    queue.successor = session.db.quote(session.locate(declared));
  }
  return queue;
}

/// Rows that waited in another queue must not be stranded when this one takes its place.
void take_over(Session& session, const std::string& from, const Queue& queue, bool typed) {
  if (from == queue.table || session.db.rows(fmt::format("SELECT 1 FROM {} LIMIT 1", from)).empty()) return;
  Transaction transaction(session.db);
  transaction.lock("queue");
  queue_backend(session).move_rows(session, from, queue.table, typed);
  // The moved rows have new ids, and the keys written after they failed must still follow them.
  session.db.run(fmt::format("UPDATE {} SET before_id = (SELECT coalesce(max(id), 0) + 1 FROM {})",
                             session.own("written_keys"), queue.table));
  transaction.commit();
}

}  // namespace

const QueueBackend& queue_backend(const Session& session) {
  return for_dialect(session.db.dialect(), postgres::queue_backend, mysql::queue_backend);
}

Queue find_queue(Session& session) {
  Queue configured = find_configured(session);
  if (!configured.problem) return configured;
  Queue own;
  own.name = session.locate(own_queue);
  own.problem = configured.problem;
  if (const std::optional<QueueTable> found = find_table(session, own_queue)) own.table = found->name;
  return own;
}

void prepare_queue(Session& session) {
  const std::string& declared = session.config.queue.table;
  if (declared.starts_with("ebbkeep.") && !find_table(session, declared)) {
    session.db.run(
        session.sql().create_like(session.db.quote(session.locate(declared)), session.own("deferredwrites")));
  }
  const Queue queue = find_queue(session);
  const auto attempt = [&] {
    queue_backend(session).bind(session, queue);
    if (queue.predecessor) take_over(session, *queue.predecessor, queue, false);
    if (declared != own_queue)
      take_over(session, find_table(session, own_queue).value().name, queue, queue.of_application);
  };
  with_retry(session, attempt, 10);
}

std::vector<QueueCounts> count_queue(Session& session, Counted wanted) {
  const Queue queue = find_queue(session);
  if (queue.table.empty()) return {};
  const auto rows_of = [&](const std::string& table) {
    return fmt::format("SELECT tablename, status, createdat FROM {} WHERE status IN (0{})", table,
                       wanted == Counted::pending ? "" : ", 2");
  };
  const std::string oldest =
      queue_backend(session).queued_at_sql(session, "min(CASE WHEN status = 0 THEN createdat END)");
  std::vector<QueueCounts> counts;
  for (const Row& row :
       session.db.rows(fmt::format("SELECT tablename, count(CASE WHEN status = 0 THEN 1 END) AS pending, "
                                   "count(CASE WHEN status = 2 THEN 1 END) AS failed, {} AS oldest "
                                   "FROM ({}{}) queued GROUP BY tablename ORDER BY tablename",
                                   session.db.micros(oldest), rows_of(queue.table),
                                   queue.predecessor ? " UNION ALL " + rows_of(*queue.predecessor) : ""))) {
    counts.push_back({row["tablename"].maybe_text().value_or(""), row["pending"].integer(), row["failed"].integer(),
                      row["oldest"].maybe_instant()});
  }
  return counts;
}

std::vector<std::int64_t> page_of_queue(Session& session, const std::string& queue, const std::string& condition) {
  constexpr std::int64_t page_bytes = std::int64_t{2} << 20;
  std::vector<std::int64_t> ids;
  std::int64_t bytes = 0;
  // Sorting ids alone is cheap, even where the index on status is the one used.
  for (const Row& row :
       session.db.rows(fmt::format("SELECT id, coalesce(octet_length(concat(data)), 0) AS bytes FROM {0} JOIN "
                                   "(SELECT id FROM {0} WHERE {1} ORDER BY id LIMIT 2000) page USING (id) ORDER BY id",
                                   queue, condition))) {
    if (bytes > page_bytes) break;
    ids.push_back(row["id"].integer());
    bytes += row["bytes"].integer();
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
    for (const Row& row : db.rows(fmt::format(
             "SELECT id, tablename, data, errormessage, NOT ({}) AS superseded FROM {} WHERE id IN "
             "({}) AND status + 0 = 2 ORDER BY id{}",
             retriable_sql, queue.table, fmt::join(ids, ","), listing == Listing::discard ? " FOR UPDATE" : ""))) {
      page.push_back({row["id"].integer(), row["tablename"].maybe_text().value_or(""),
                      row["data"].maybe_text().value_or("null"), row["errormessage"].maybe_text().value_or(""),
                      row["superseded"].flag()});
      shown.push_back(page.back().id);
    }
    show(page);
    if (listing != Listing::discard || shown.empty()) continue;
    db.run(fmt::format("DELETE FROM {} WHERE id IN ({})", queue.table, fmt::join(shown, ",")));
    std::map<std::string, std::int64_t> by_table;
    for (const FailedRow& row : page) ++by_table[row.table];
    for (const auto& [name, rows] : by_table)
      log_action(session, "discard", name, "discarded " + counted(rows, "failed row"));
    transaction.commit();
  }
}

std::int64_t retry_failed(Session& session, const std::string& table) {
  const Queue queue = find_queue(session);
  std::int64_t retried = 0;
  const auto attempt = [&] {
    Transaction transaction(session.db);
    transaction.lock("drain " + table);
    apply_written_keys(session, table);
    retried = queue_backend(session).retry_failed(session, queue, table);
    transaction.commit();
  };
  with_retry(session, attempt, 10);
  return retried;
}

}  // namespace ebbkeep
