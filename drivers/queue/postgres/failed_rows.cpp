#include "drivers/queue/postgres/failed_rows.h"

#include <fmt/format.h>

namespace ebbkeep::postgres {
namespace {

/// SQL for the instant of the row whose JSON is `data`, for the table `t`.
std::string moment_sql(std::string_view data) {
  return fmt::format("ebbkeep.try_moment({} -> t.time_column, t.time_type, t.time_unit, t.time_zone) + t.rounding",
                     data);
}

/// SQL for the `targetdate` that the queued row `q` should have. Until now it was only the writer's hint.
std::string true_date_sql() {
  return fmt::format("coalesce(date_trunc('second', ({}) AT TIME ZONE 'UTC'), targetdate)",
                     moment_sql("ebbkeep.try_cast(q.data::text, NULL::jsonb)"));
}

/// SQL that is true for the failed rows that may share a key with a written one.
std::string candidates_sql(Connection& db, const QueuedTable& queued, const std::string& written) {
  std::string failed = fmt::format("{} AND tablename = {}", retriable_sql, db.literal(queued.name()));
  if (!queued.key_has_time()) return failed;
  return fmt::format(
      "id = ANY (ARRAY(SELECT id FROM (SELECT DISTINCT unnest(ebbkeep.queue_marks({}, current_setting('TimeZone'), "
      "t.time_zone)) FROM {} t, {}) marks (mark), LATERAL (SELECT id FROM {} WHERE {} "
      "AND targetdate >= mark AND targetdate < mark + interval '1 {}' OFFSET 0) found))",
      moment_sql("q.data"), target_sql(db, queued), written, queued.queue.table, failed,
      queued.time.whole_days() ? "day" : "second");
}

}  // namespace

std::int64_t mark_failed(Connection& db, const QueuedTable& queued, const std::vector<RowFailure>& failures) {
  std::vector<std::string> values;
  values.reserve(failures.size());
  for (const RowFailure& failure : failures) {
    values.push_back(fmt::format("('{{{}}}'::bigint[], {})", fmt::join(failure.ids, ","), db.literal(failure.error)));
  }
  return db
      .run(fmt::format(
          "UPDATE {} q SET status = 2, processedat = now(), errormessage = left(f.error, 2000), targetdate = {} "
          "FROM (VALUES {}) f (ids, error), {} t WHERE q.id = ANY (f.ids) AND q.status + 0 = 0",
          queued.queue.table, true_date_sql(), fmt::join(values, ", "), target_sql(db, queued)))
      .affected;
}

void redate_failed_rows(Session& session, const QueuedTable& queued) {
  if (!queued.key_has_time() || !has_failed_keys(session.db, queued)) return;
  Transaction transaction(session.db);
  use_drain_settings(session);
  session.db.run(
      fmt::format(
          "UPDATE {0} q SET targetdate = {1} FROM {2} t WHERE q.id = ANY (ARRAY(SELECT id FROM {0} WHERE status = 2 "
          "AND tablename = $1 LIMIT {3})) AND q.status + 0 = 2 AND targetdate IS DISTINCT FROM {1}",
          queued.queue.table, true_date_sql(), target_sql(session.db, queued), most_redated_rows),
      {queued.name()});
  transaction.commit();
}

// The order makes the server use the queue's index, whatever its statistics say.
bool has_failed_keys(Connection& db, const QueuedTable& queued) {
  return !queued.rule().conflict.empty() &&
         !db.rows(fmt::format("SELECT FROM {} WHERE status = 2 AND tablename = $1 ORDER BY targetdate LIMIT 1",
                              queued.queue.table),
                  {queued.name()})
              .empty();
}

void mark_superseded(Session& session, const QueuedTable& queued, Ids written) {
  Connection& db = session.db;
  if (!has_failed_keys(db, queued)) return;
  const auto keys = [&](bool careful) {
    return db.row(fmt::format("SELECT * FROM ebbkeep.keys_sql({}, $1)", target_sql(db, queued)), {careful});
  };
  const Row failed_key = keys(true);
  const std::string source = source_sql(queued, ids_sql(written));
  read_queued(session, [&](bool careful) {
    return fmt::format(fmt::runtime(sql_file("queue/postgres/supersede.sql")), fmt::arg("queue", queued.queue.table),
                       fmt::arg("names", failed_key["names"].text()), fmt::arg("failed_key", failed_key["list"].text()),
                       fmt::arg("failed", candidates_sql(db, queued, source)),
                       fmt::arg("written_key", keys(careful)["list"].text()), fmt::arg("written", source),
                       fmt::arg("note", db.literal(superseded_note)));
  });
}

}  // namespace ebbkeep::postgres
