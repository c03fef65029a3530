// Applying the log to the copy.
#include <fmt/format.h>

#include "core/text/text.h"
#include "drivers/db/throttle.h"
#include "drivers/online/table_copy.h"
#include "drivers/timescale/chunk_grid.h"

namespace ebbkeep::online {
namespace {

/// SQL that is true where row `c` of the copy is the batch's item, in a form that an index serves.
std::string same_row(const Connection& db, const TableCopy& job) {
  std::vector<std::string> terms{
      fmt::format("c.{0} = (b.item).{0}", job.time()),
      fmt::format(R"(ROW({})::text COLLATE "C" = ROW({})::text)", job.columns("c."), job.columns("(b.item)."))};
  if (const Index* key = job.key()) {
    for (const std::string& column : key->columns)
      terms.push_back(fmt::format("c.{0} = (b.item).{0}", db.quote(column)));
  } else {
    terms.push_back(job.hash("c.", true) + " = " + job.hash("(b.item).", true));
  }
  return join(terms, " AND ");
}

/// Deletes the batch's removed rows, one chunk's span of time after another: constant bounds spare the server a look
/// at every other chunk. A ctid means something only within its chunk, so each DELETE names the chunk.
void delete_rows(Connection& db, const TableCopy& job, std::int64_t count) {
  const std::string batch = job.part("ebbkeep_batch");
  const std::string time = "(item)." + job.time();
  const std::string match = same_row(db, job);
  const TimeKind kind = job.relation.column(job.time_column)->time_kind;
  std::vector<std::string> statements;
  for (const Row& span :
       db.rows(fmt::format("SELECT min({0}), max({0}), array_agg(ctid) FROM {1} WHERE copies < 0 GROUP BY {2}", time,
                           batch, chunk_number_sql(kind, time, job.chunk_length)))) {
    for (const Row& chunk : db.rows(fmt::format(
             "SELECT format('DELETE FROM ONLY %s WHERE ctid = ANY (%L)', chunk::regclass, array_agg(place)), count(*) "
             "FROM {} b, LATERAL (SELECT c.tableoid, c.ctid FROM {} c WHERE c.{} BETWEEN {} AND {} AND {} "
             "LIMIT -b.copies) found (chunk, place) WHERE b.ctid = ANY ({}) GROUP BY chunk",
             batch, job.copy(), job.time(), db.literal(span[0]), db.literal(span[1]), match, db.literal(span[2])))) {
      statements.push_back(chunk[0].text());
      count -= chunk[1].integer();
    }
  }
  if (count != 0) throw Spoiled::mismatch();
  db.run(join(statements, ";"));
}

}  // namespace

std::int64_t replay(Connection& db, const TableCopy& job) {
  // The log is mostly dead rows, and its statistics are never current.
  db.run("SET LOCAL enable_seqscan = off; SET CONSTRAINTS ALL IMMEDIATE");
  const std::string batch = job.part("ebbkeep_batch");
  const Row taken =
      db.rows(fmt::format(fmt::runtime(sql_file("online/take_batch.sql")), fmt::arg("log", job.log()),
                          fmt::arg("batch", batch), fmt::arg("copy", job.copy()), fmt::arg("limit", replay_batch),
                          fmt::arg("item_columns", job.columns("(item)."))))
          .at(0);
  if (taken[1].integer() > 0) delete_rows(db, job, taken[1].integer());
  if (taken[0].integer() > 0) {
    db.run(
        fmt::format("INSERT INTO {0} ({1}) OVERRIDING SYSTEM VALUE SELECT {2} FROM {3} b, generate_series(1, "
                    "b.copies); TRUNCATE {3}",
                    job.copy(), job.columns(), job.columns("(b.item)."), batch));
  }
  db.run("SET LOCAL enable_seqscan TO DEFAULT");
  return taken[0].integer();
}

void catch_up(Session& session, const TableCopy& job) {
  Throttle throttle(session);
  for (std::int64_t done = 0, taken = 0;; done += taken) {
    throttle.wait(job.progress);
    step(session, job, [&] { taken = replay(session.db, job); });
    if (taken < replay_batch) return;
    job.report("replaying changes", done + taken);
    throttle.pace(taken);
  }
}

}  // namespace ebbkeep::online
