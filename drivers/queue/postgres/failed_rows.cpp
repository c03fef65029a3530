#include "drivers/queue/postgres/failed_rows.h"

#include <fmt/format.h>

#include "drivers/queue/backend.h"
#include "drivers/queue/superseded.h"

namespace ebbkeep::postgres {

std::int64_t mark_failed(Connection& db, const QueuedTable& queued, const std::vector<RowFailure>& failures) {
  std::vector<std::string> values;
  values.reserve(failures.size());
  for (const RowFailure& failure : failures) {
    values.push_back(fmt::format("('{{{}}}'::bigint[], {})", fmt::join(failure.ids, ","), db.literal(failure.error)));
  }
  // Until now `targetdate` was only the writer's hint.
  constexpr std::string_view true_date =
      "coalesce(date_trunc('second', (ebbkeep.try_moment(ebbkeep.try_cast(q.data::text, NULL::jsonb) -> t.time_column, "
      "t.time_type, t.time_unit, t.time_zone) + t.rounding) AT TIME ZONE 'UTC'), targetdate)";
  return db
      .run(fmt::format(
          "UPDATE {} q SET status = 2, processedat = now(), errormessage = left(f.error, 2000), targetdate = {} "
          "FROM (VALUES {}) f (ids, error), {} t WHERE q.id = ANY (f.ids) AND q.status + 0 = 0",
          queued.queue.table, true_date, fmt::join(values, ", "), target_sql(db, queued)))
      .affected;
}

void mark_superseded(Connection& db, const QueuedTable& queued, Ids written) {
  const std::int64_t comparable = comparable_failed_rows(std::ssize(written));
  const std::int64_t failed = count_failed_keys(db, queued, comparable + 1);
  if (failed == 0) return;
  const std::string target = target_sql(db, queued);
  const std::string source = source_sql(queued, ids_sql(written));
  if (failed <= comparable) {
    db.run(fmt::format("SELECT ebbkeep.mark_superseded({}, $1, $2)", target),
           {queued.queue.table, "SELECT * FROM " + source});
  } else {
    db.run(fmt::format("INSERT INTO ebbkeep.written_keys (name, before_id, data) SELECT {}, id, {} FROM {}",
                       db.literal(queued.name()),
                       db.value(fmt::format("SELECT ebbkeep.key_json_sql({})", target)).text(), source));
  }
}

void apply_written_keys(Session& session, const QueuedTable& queued) {
  session.db.run(fmt::format("SELECT ebbkeep.apply_written_keys({})", target_sql(session.db, queued)));
}

}  // namespace ebbkeep::postgres
