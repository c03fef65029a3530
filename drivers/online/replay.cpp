// Applying the log to the copy, and checking the result.
#include <mutex>

#include <fmt/format.h>

#include "core/text.h"
#include "drivers/online/job.h"
#include "drivers/throttle.h"

namespace ebbkeep::online {
namespace {

constexpr const char* mismatch = "the copy did not match it, so some change to it escaped the trigger";

/// SQL that is true where row `c` of the copy is the batch's item, in a form that an index serves.
std::string same_row(const Connection& db, const Job& job) {
  std::vector<std::string> terms{
      fmt::format("c.{0} = (b.item).{0}", job.time()),
      fmt::format(R"(ROW({})::text COLLATE "C" = ROW({})::text)", job.columns("c."), job.columns("(b.item)."))};
  if (const Index* key = job.key()) {
    for (const std::string& column : key->columns) terms.push_back(fmt::format("c.{0} = (b.item).{0}", db.quote(column)));
  } else {
    terms.push_back(job.hash("c.", true) + " = " + job.hash("(b.item).", true));
  }
  return join(terms, " AND ");
}

/// A ctid means something only within one chunk, so each chunk gets its own DELETE.
void delete_rows(Connection& db, const Job& job, std::int64_t count, const Value& earliest, const Value& latest) {
  const std::vector<Row> chunks = db.rows(fmt::format(
      "SELECT format('DELETE FROM ONLY %s WHERE ctid = ANY (%L)', chunk::regclass, array_agg(place)), count(*) "
      "FROM {} b, LATERAL (SELECT c.tableoid, c.ctid FROM {} c WHERE c.{} BETWEEN {} AND {} AND {} "
      "LIMIT greatest(-b.copies, 0)) found (chunk, place) WHERE b.copies < 0 GROUP BY chunk",
      job.part("ebbkeep_batch"), job.copy(), job.time(), db.literal(earliest), db.literal(latest), same_row(db, job)));
  std::vector<std::string> statements;
  for (const Row& chunk : chunks) {
    statements.push_back(chunk[0].text());
    count -= chunk[1].integer();
  }
  if (count != 0) throw Spoiled(mismatch);
  db.run(join(statements, ";"));
}

/// A count and a sum of hashes: equal for equal sets of rows, however they are divided.
struct Checksum {
  std::int64_t rows = 0;
  std::uint64_t hash = 0;

  void add(const Row& sums) {
    rows += sums[0].maybe_integer().value_or(0);
    hash += static_cast<std::uint64_t>(sums[1].maybe_integer().value_or(0));
  }
  bool operator==(const Checksum&) const = default;
};

/// What a range of the heap holds less what the log says of it. Only a replay changes that.
Row sum_range(Connection& db, const Job& job, std::int64_t first, std::int64_t end) {
  db.run("SET LOCAL enable_seqscan = off");
  return db
      .rows(fmt::format("SELECT sum(n)::bigint, sum(hash)::bigint FROM ("
                        "SELECT count(*), sum({0}) FROM ONLY {1} s WHERE ctid >= {2} AND ctid < {3} UNION ALL "
                        "SELECT -sum(sign), -sum(sign::bigint * {4}) FROM (SELECT sign, image::{5} AS item FROM {6} "
                        "WHERE place >= {2} AND place < {3} OFFSET 0) changes) parts (n, hash)",
                        job.hash("s.", false), job.source(), page_start(first), page_start(end),
                        job.hash("(item).", false), job.copy(), job.log()))
      .at(0);
}

/// Also gives the chunk rough statistics for its first queries. Naming the columns leaves it due for autovacuum's.
Row sum_chunk(Connection& db, const Job& job, const std::string& chunk) {
  return db
      .rows(fmt::format("SET LOCAL default_statistics_target = 10; SET LOCAL max_parallel_workers_per_gather = 0; "
                        "ANALYZE {0} ({1}); SELECT count(*), sum({2}) FROM {0} c",
                        chunk, job.columns(), job.hash("c.", false)))
      .at(0);
}

}  // namespace

std::int64_t replay(Connection& db, const Job& job) {
  // The log is mostly dead rows, and its statistics are never current.
  db.run("SET LOCAL enable_seqscan = off; SET CONSTRAINTS ALL IMMEDIATE");
  const std::string batch = job.part("ebbkeep_batch");
  const Row taken = db.rows(fmt::format(fmt::runtime(sql_file("online/take_batch.sql")), fmt::arg("log", job.log()),
                                        fmt::arg("batch", batch), fmt::arg("copy", job.copy()),
                                        fmt::arg("time", job.time()), fmt::arg("limit", replay_batch),
                                        fmt::arg("item_columns", job.columns("(item)."))))
                        .at(0);
  if (taken[1].integer() > 0) delete_rows(db, job, taken[1].integer(), taken[2], taken[3]);
  if (taken[0].integer() > 0) {
    db.run(fmt::format(
        "INSERT INTO {0} ({1}) OVERRIDING SYSTEM VALUE SELECT {2} FROM {3} b, generate_series(1, b.copies); TRUNCATE {3}",
        job.copy(), job.columns(), job.columns("(b.item)."), batch));
  }
  db.run("SET LOCAL enable_seqscan TO DEFAULT");
  return taken[0].integer();
}

void catch_up(Session& session, const Job& job) {
  Throttle throttle(session);
  for (std::int64_t done = 0, taken = 0;; done += taken) {
    throttle.wait(job.progress);
    step(session, job, [&] { taken = replay(session.db, job); });
    if (taken < replay_batch) return;
    job.report("replaying changes", done + taken);
    throttle.pace(taken);
  }
}

void verify(Session& session, const Job& job) {
  std::vector<Row> chunks;
  std::int64_t pages = 0;
  step(session, job, [&] {
    chunks = session.db.rows("SELECT inhrelid::regclass FROM pg_inherits WHERE inhparent = $1::text::regclass",
                             {job.copy()});
    pages = session.db.value("SELECT pg_relation_size($1::oid) / current_setting('block_size')::int", {job.relation.oid})
                .integer();
  });
  const std::int64_t length = pages_per_piece(job.heap, {});
  const std::int64_t ranges = pages / length + 1;
  const std::int64_t total = ranges + std::ssize(chunks);
  constexpr std::int64_t beyond_any_heap = 0xFFFFFFFF;

  std::mutex mutex;
  Checksum expected;
  Checksum found;
  std::int64_t done = 0;
  in_parallel(session, static_cast<std::size_t>(total), [&](Session& worker, std::size_t item) {
    const std::int64_t range = static_cast<std::int64_t>(item) - std::ssize(chunks);
    const std::int64_t end = range + 1 == ranges ? beyond_any_heap : (range + 1) * length;
    Row sums;
    if (range < 0) {
      step_on_copy(worker, job, [&] { sums = sum_chunk(worker.db, job, chunks[item][0].text()); });
    } else {
      step(worker, job, [&] { sums = sum_range(worker.db, job, range * length, end); });
    }
    const std::lock_guard guard(mutex);
    (range < 0 ? found : expected).add(sums);
    job.report("verifying", ++done, total);
  });
  if (found != expected) throw Spoiled(mismatch);
}

}  // namespace ebbkeep::online
