// Reading the copy back: its checksum against the table's, and its first statistics.
#include <fmt/core.h>

#include "drivers/online/table_copy.h"

namespace ebbkeep::online {
namespace {

constexpr std::int64_t pieces_per_range = 8;
constexpr std::int64_t beyond_any_heap = 0xFFFFFFFF;

/// A count and a sum of hashes: equal for equal sets of rows, however they are divided.
struct Checksum {
  std::atomic<std::int64_t> rows = 0;
  std::atomic<std::uint64_t> hash = 0;

  void add(const Row& sums) {
    rows += sums[0].maybe_integer().value_or(0);
    hash += static_cast<std::uint64_t>(sums[1].maybe_integer().value_or(0));
  }
};

/// What a range of the heap holds less what the log says of it. Only a replay changes that.
Row sum_range(Connection& db, const TableCopy& job, std::int64_t first, std::int64_t end) {
  db.run("SET LOCAL enable_seqscan = off");
  return db
      .rows(fmt::format("SELECT sum(n)::bigint, sum(hash)::bigint FROM ("
                        "SELECT count(*), sum({0}) FROM ONLY {1} s WHERE ctid >= {2} AND ctid < {3} UNION ALL "
                        "SELECT -sum(sign), -sum(sign::bigint * {4}) FROM (SELECT sign, image::{5} AS item FROM {6} "
                        "WHERE place >= {2} AND place < {3} OFFSET 0) changes) parts (n, hash)",
                        job.hash("s.", false), job.source(), page_start(first), page_start(end),
                        job.hash("(item).", false), job.source(), job.log()))
      .at(0);
}

Row sum_chunk(Connection& db, const TableCopy& job, const std::string& chunk) {
  // Index builds lock the hypertable before its chunks, too.
  return db
      .rows(fmt::format("LOCK TABLE ONLY {} IN ACCESS SHARE MODE; SET LOCAL max_parallel_workers_per_gather = 0; "
                        "SELECT count(*), sum({}) FROM {} c",
                        job.copy(), job.hash("c.", false), chunk))
      .at(0);
}

std::vector<std::string> chunks_of(Connection& db, const TableCopy& job) {
  return db
      .value(
          "SELECT coalesce(json_agg(inhrelid::regclass::text), '[]') FROM pg_inherits WHERE inhparent = "
          "to_regclass($1)",
          {job.copy()})
      .list();
}

}  // namespace

void verify(Session& session, const TableCopy& job, const Tasks& indexes) {
  std::int64_t pages = 0;
  step(session, job, [&] { pages = measure_heap(session.db, job).pages; });
  Checksum expected;
  Checksum found;
  Tasks tasks;
  const std::int64_t length = pieces_per_range * pages_per_piece(job.heap, {});
  for (std::int64_t first = 0; first <= pages; first += length) {
    tasks.emplace_back([&, first, end = first + length > pages ? beyond_any_heap : first + length](Session& worker) {
      Row sums;
      step(worker, job, [&] { sums = sum_range(worker.db, job, first, end); });
      expected.add(sums);
    });
  }
  // The table is read while the first of them keeps everyone out of the copy.
  if (!indexes.empty()) {
    tasks.insert(tasks.begin(), indexes.front());
    tasks.insert(tasks.end(), indexes.begin() + 1, indexes.end());
  }
  for (const std::string& chunk : chunks_of(session.db, job)) {
    tasks.emplace_back([&, chunk](Session& worker) {
      Row sums;
      step_on_copy(worker, job, [&] { sums = sum_chunk(worker.db, job, chunk); });
      found.add(sums);
    });
  }
  run_tasks(session, job, indexes.empty() ? "verifying" : "building indexes and verifying", tasks);
  if (found.rows != expected.rows || found.hash != expected.hash) throw Spoiled::mismatch();
}

// Rough statistics serve the first queries. Naming the columns leaves each chunk due for autovacuum's proper ones.
void analyze(Session& session, const TableCopy& job) {
  Tasks tasks;
  for (const std::string& chunk : chunks_of(session.db, job)) {
    tasks.emplace_back([&, chunk](Session& worker) {
      step_on_copy(worker, job, [&] {
        worker.db.run(fmt::format("SET LOCAL default_statistics_target = 5; ANALYZE {} ({})", chunk, job.columns()));
      });
    });
  }
  run_tasks(session, job, "analysing", tasks);
}

}  // namespace ebbkeep::online
