#include "drivers/queue/backend.h"

#include <fmt/core.h>

namespace ebbkeep::mysql {
namespace {

std::optional<QueueTable> find_table(Session& session, const QualifiedName& name) {
  const std::vector<Row> found = session.db.rows(
      "SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1", {name.name});
  return found.empty() ? std::nullopt : std::optional(QueueTable{session.db.quote(name), std::nullopt});
}

void move_rows(Session& session, const std::string& from, const std::string& to, bool typed) {
  // The note goes in as text, because the server's JSON functions would round long numbers.
  const std::string data =
      typed ? fmt::format(R"(IF(data LIKE '{{"%', CONCAT('{{"{}":true,', SUBSTRING(data, 2)), data))", typed_note)
            : "data";
  const std::string last = session.db.value("SELECT coalesce(max(id), 0) FROM " + from).text();
  session.db.run(
      fmt::format("INSERT INTO {1} ({2}, data) SELECT {2}, {3} FROM {0} WHERE id <= {4} ORDER BY id FOR UPDATE; "
                  "DELETE FROM {0} WHERE id <= {4}",
                  from, to, queue_columns, data, last));
}

std::string queued_at_sql(Session&, std::string_view created) {
  return std::string(created);
}

std::int64_t retry_failed(Session& session, const Queue& queue, const std::string& table) {
  return session.db
      .run(fmt::format("UPDATE {} SET status = 0, processedat = NULL, errormessage = NULL WHERE {} AND tablename = $1",
                       queue.table, retriable_sql),
           {table})
      .affected;
}

// A SIGNAL has the number 1644 unless it names its own. The servers' own numbers are below 5000.
ErrorKind kind_of(const DatabaseError& error) {
  if (error.fault() != Fault::bad_row) return ErrorKind::other;
  const int number = error.code().empty() ? 1000 : std::stoi(error.code());
  const bool servers_own = (number >= 1000 && number < 2000 && number != 1644) || (number >= 3000 && number < 5000);
  return servers_own ? ErrorKind::bad_data : ErrorKind::raised;
}

}  // namespace

const QueueBackend queue_backend{find_table,
                                 [](Session&, const Queue&) {},
                                 move_rows,
                                 queued_at_sql,
                                 retry_failed,
                                 apply_written_keys,
                                 kind_of,
                                 drain_round,
                                 [](Session&, const QueuedTable&, DrainReport&) {},
                                 row_writer};

}  // namespace ebbkeep::mysql
