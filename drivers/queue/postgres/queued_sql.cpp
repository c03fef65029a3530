#include "drivers/queue/postgres/queued_sql.h"

#include <charconv>

#include <fmt/format.h>

#include "drivers/queue/row_errors.h"

namespace ebbkeep::postgres {

void use_drain_settings(Session& session) {
  // A deferred constraint must name its row now, rather than fail the commit.
  std::string sql =
      "SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL work_mem = '64MB'; SET LOCAL maintenance_work_mem = '256MB'; "
      "SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL array_nulls = on; "
      "SET LOCAL timescaledb.max_tuples_decompressed_per_dml_transaction = 0";
  if (const auto& zone = session.config.queue.time_zone) sql += "; SET LOCAL TimeZone = " + session.db.literal(*zone);
  session.db.run(sql);
}

std::vector<Row> read_queued(Session& session, const std::function<std::string(bool careful)>& sql) {
  std::vector<Row> rows;
  const auto read = [&] {
    rows = session.db.rows(sql(false));
    return true;
  };
  if (try_rows(session, read)) rows = session.db.rows(sql(true));
  return rows;
}

// An application's queue may hold `json`, which admits more than `jsonb` does.
std::string_view data_sql(bool careful) {
  return careful ? "CASE WHEN pg_typeof(data) = 'jsonb'::regtype THEN data::jsonb "
                   "ELSE ebbkeep.try_cast(data::text, NULL::jsonb) END"
                 : "data::jsonb";
}

// The planner is told neither how many ids there are nor that an index covers status, so it always goes by id.
std::string source_sql(const QueuedTable& queued, std::string_view ids, bool careful) {
  return fmt::format("(SELECT id, {} FROM {} WHERE id = ANY ({}) AND status + 0 = 0 ORDER BY id OFFSET 0) q (id, data)",
                     data_sql(careful), queued.queue.table, ids);
}

std::string ids_sql(Ids ids) {
  return fmt::format("(SELECT '{{{}}}'::bigint[])::bigint[]", fmt::join(ids, ","));
}

std::vector<std::int64_t> parse_ids(std::string_view array) {
  std::vector<std::int64_t> ids;
  const char* const end = array.data() + array.size();
  for (const char* at = array.data() + 1; at < end; ++at) at = std::from_chars(at, end, ids.emplace_back()).ptr;
  return ids;
}

std::string target_sql(const Connection& db, const QueuedTable& queued) {
  return fmt::format("ebbkeep.target_of({}::regclass)", db.literal(db.quote(queued.table.relation.name)));
}

std::vector<ColumnSql> columns_sql(Connection& db, const QueuedTable& queued, const std::vector<std::string>& columns,
                                   bool careful) {
  std::vector<ColumnSql> values;
  for (const Row& row : db.rows(fmt::format("SELECT * FROM ebbkeep.columns_sql({}, $1, $2)", target_sql(db, queued)),
                                {json_list(columns), careful})) {
    values.push_back({row["value"].text(), row["equals"].text()});
  }
  return values;
}

}  // namespace ebbkeep::postgres
