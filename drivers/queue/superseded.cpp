#include "drivers/queue/superseded.h"

#include <fmt/core.h>

#include "drivers/catalog/inspect.h"
#include "drivers/queue/backend.h"
#include "drivers/state/schema.h"

namespace ebbkeep {
namespace {

/// At least as many as there are. The index gives this without reading them.
std::int64_t count_written_keys(Session& session, const std::string& table) {
  return session.db
      .value(
          fmt::format("SELECT coalesce(max(id) - min(id) + 1, 0) FROM {} WHERE name = $1", session.own("written_keys")),
          {table})
      .integer();
}

}  // namespace

// The order makes the server use the queue's index, whatever its statistics say.
std::int64_t count_failed_keys(Connection& db, const QueuedTable& queued, std::int64_t most) {
  if (queued.rule().conflict.empty()) return 0;
  return db
      .value(fmt::format("SELECT count(*) FROM (SELECT 1 FROM {} WHERE status = 2 AND tablename = $1 "
                         "ORDER BY targetdate LIMIT {}) failed",
                         queued.queue.table, most),
             {queued.name()})
      .integer();
}

std::string tables_with_written_keys_sql(const Session& session) {
  return fmt::format("SELECT name FROM {} t WHERE (SELECT min(id) FROM {} w WHERE w.name = t.name) IS NOT NULL",
                     session.own("tables"), session.own("written_keys"));
}

void apply_written_keys_when_due(Session& session, const QueuedTable& queued) {
  const std::int64_t keys = count_written_keys(session, queued.name());
  const std::int64_t comparable = comparable_failed_rows(keys);
  if (keys == 0 || count_failed_keys(session.db, queued, comparable + 1) > comparable) return;
  with_retry(session, [&] {
    Transaction transaction(session.db);
    if (!transaction.try_lock("drain " + queued.name())) return;
    queue_backend(session).apply_written_keys(session, queued);
    transaction.commit();
  });
}

void apply_written_keys(Session& session, const std::string& table) {
  if (count_written_keys(session, table) == 0) return;
  const Catalog catalog = inspect(session, table);
  const Table* found = catalog.table(table);
  const std::optional<Problem> obstacle =
      found != nullptr ? write_obstacle(*found, catalog.server) : Problem{"it is not declared", "declare it again"};
  if (obstacle) throw std::runtime_error(fmt::format("{}: {}", table, to_string(*obstacle)));
  queue_backend(session).apply_written_keys(session,
                                            {*found, catalog.server, found->time().value(), find_queue(session)});
}

void mark_all_superseded(Session& session, const std::optional<std::string>& table) {
  if (stored_format(session) != current_format) return;
  for (const Row& row : session.db.rows(tables_with_written_keys_sql(session))) {
    const std::string name = row["name"].text();
    if (table && name != *table) continue;
    with_retry(session, [&] {
      Transaction transaction(session.db);
      apply_written_keys(session, name);
      transaction.commit();
    });
  }
}

}  // namespace ebbkeep
