#include "drivers/queue/backend.h"

#include <fmt/core.h>

namespace ebbkeep::postgres {
namespace {

std::optional<QueueTable> find_table(Session& session, const QualifiedName& name) {
  for (const Row& row : session.db.rows(sql_file("queue/postgres/find_table.sql"), {name.schema, name.name})) {
    return QueueTable{row["name"].text(), row["missing_grant"].maybe_text(), row["trusted"].flag()};
  }
  return std::nullopt;
}

void bind(Session& session, const Queue& queue) {
  const std::string_view differs =
      "(queue, successor, time_zone) IS DISTINCT FROM ($1::text, $2::text, coalesce($3, current_setting('TimeZone')))";
  const Parameters wanted{queue.table, queue.successor, session.config.queue.time_zone};
  Transaction transaction(session.db);
  if (session.db.rows(fmt::format("SELECT FROM ebbkeep.queue_binding WHERE {}", differs), wanted).empty()) return;
  session.db.run(
      "UPDATE ebbkeep.queue_binding SET queue = $1, successor = $2, time_zone = coalesce($3, "
      "current_setting('TimeZone'))",
      wanted);
  transaction.commit();
}

void move_rows(Session& session, const std::string& from, const std::string& to, bool typed) {
  const std::string data = typed ? fmt::format("data || '{{\"{}\": true}}'::jsonb", typed_note) : "data";
  session.db.run(
      fmt::format("LOCK TABLE {0} IN EXCLUSIVE MODE; WITH moved AS (DELETE FROM {0} RETURNING *) "
                  "INSERT INTO {1} ({2}, data) SELECT {2}, {3} FROM moved ORDER BY id",
                  from, to, queue_columns, data));
}

// The column has no zone, and is on the applications' clock.
std::string queued_at_sql(Session& session, std::string_view created) {
  return fmt::format("{} AT TIME ZONE coalesce({}, current_setting('TimeZone'))", created,
                     session.db.literal(session.config.queue.time_zone));
}

std::int64_t retry_failed(Session& session, const Queue&, const std::string& table) {
  return session.db.value("SELECT ebbkeep.retry_failed($1)", {table}).integer();
}

ErrorKind kind_of(const DatabaseError& error) {
  if (error.fault() != Fault::bad_row) return ErrorKind::other;
  for (const std::string_view data_class : {"22", "23", "42", "54"}) {
    if (error.code().starts_with(data_class)) return ErrorKind::bad_data;
  }
  return ErrorKind::raised;
}

}  // namespace

const QueueBackend queue_backend{find_table,         bind,    move_rows,   queued_at_sql,  retry_failed,
                                 apply_written_keys, kind_of, drain_round, compact_chunks, row_writer};

}  // namespace ebbkeep::postgres
