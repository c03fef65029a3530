#include <algorithm>
#include <mutex>

#include <fmt/format.h>

#include "drivers/db/owner_rights.h"
#include "drivers/queue/backend.h"
#include "drivers/queue/postgres/chunk_backlog.h"
#include "drivers/queue/postgres/queued_sql.h"

namespace ebbkeep::postgres {
namespace {

// Bits of a chunk's status.
constexpr std::int64_t compressed_bit = 1;
constexpr std::int64_t frozen_bit = 4;
constexpr std::int64_t partial_bit = 8;

/// Below this share of replaced batches, their space is only made reusable.
constexpr double worth_rewriting = 0.2;

/// A crash that loses a step of compaction also loses the later commit that records it as done.
constexpr std::string_view commit_without_waiting = "SET LOCAL synchronous_commit = off; ";

/// A row of ebbkeep.unsettled: a range of time that a drain wrote to.
struct TouchedRange {
  std::int64_t id = 0;
  std::int64_t first_tick = 0;
  std::int64_t last_tick = 0;
  double rewritten = 0;

  [[nodiscard]] bool covers(const Chunk& chunk) const { return first_tick < chunk.end && chunk.start <= last_tick; }
};

/// The work on one chunk, and how far it got.
struct Compaction {
  Chunk chunk;
  bool due = false;  ///< The compression policy would compress it.
  double rewritten = 0;
  bool finished = true;
  bool worked = false;
  bool taken = false;  ///< Another drain is in it.
};

/// Chunks that end by this tick are the running compression policy's to compress.
std::int64_t policy_reach(Session& session, const QueuedTable& queued) {
  const auto& job = queued.table.relation.hypertable.value().compression_job;
  if (!job || job->paused) return INT64_MIN;
  const auto cutoff = session.db
                          .value("SELECT " + session.db.micros("ebbkeep.write_cutoff($1)"),
                                 {session.db.quote(queued.table.relation.name)})
                          .maybe_instant();
  return cutoff ? to_ticks(*cutoff, queued.time.unit.value_or(TimeUnit::us)) : INT64_MIN;
}

void recompress(Session& session, const QueuedTable& queued, Compaction& compaction) {
  Connection& db = session.db;
  const Parameters chunk{db.quote(compaction.chunk.name)};
  const auto needs_it = [&] {
    const auto status = db.value("SELECT _timescaledb_functions.chunk_status($1::regclass)", chunk).integer();
    compaction.chunk.compressed = (status & compressed_bit) != 0;
    return (status & frozen_bit) == 0 && (compaction.chunk.compressed ? (status & partial_bit) != 0 : compaction.due);
  };
  Transaction transaction(db);
  // Space partitions share this lock, so it is worth waiting for. If it cannot be had, `taken` stays set.
  compaction.taken = true;
  transaction.lock(chunk_lock(queued, compaction.chunk.start));
  compaction.taken = false;
  if (!needs_it()) return;
  // If the compression job got there first, compress_chunk would wait for it and then fail.
  db.run(fmt::format("{}LOCK TABLE {} IN SHARE UPDATE EXCLUSIVE MODE", commit_without_waiting, chunk.front().text()));
  if (!needs_it()) return;
  OwnerRights(db, queued.server, queued.table.relation, Access::write)
      .run("SELECT compress_chunk($1::regclass, true)", chunk);
  // Among other writers it may give up without an error.
  compaction.finished = !needs_it();
  transaction.commit();
  compaction.worked = compaction.finished;
}

/// The table that holds a chunk's batches: the other one that a plan for reading it names.
Value batches_table(Connection& db, const Chunk& chunk) {
  const ReadScope scope(db);
  const std::string plan = db.value("EXPLAIN (VERBOSE, FORMAT JSON) TABLE " + db.quote(chunk.name)).text();
  return db.value(R"(SELECT format('%I.%I', node ->> 'Schema', node ->> 'Relation Name')
                     FROM jsonb_path_query($1::jsonb, 'strict $.** ? (exists (@."Relation Name"))') node
                     WHERE node ->> 'Relation Name' <> $2)",
                  {plan, chunk.name.name});
}

/// VACUUM runs outside a transaction, where no lock timeout can be set, so it is told not to wait. It then skips a
/// table that is in use without an error.
void rewrite_table(Session& session, const std::string& table) {
  const auto file = [&] { return session.db.value("SELECT pg_relation_filenode($1::regclass)", {table}).maybe_text(); };
  const std::optional<std::string> before = file();
  session.db.run("VACUUM (FULL, SKIP_LOCKED) " + table);
  if (file() == before) throw DatabaseError(Fault::lock_timeout, "", table + " is in use");
}

// Never VACUUM FULL on the chunk itself: that would forget the default of a column added since it was compressed.
void free_dead_space(Session& session, Compaction& compaction) {
  if (!compaction.finished || !compaction.chunk.compressed) return;
  Connection& db = session.db;
  const std::string chunk = db.quote(compaction.chunk.name);
  // Once the heap is empty, an index needs two pages at most.
  const auto measure = [&] {
    const ReadScope scope(db);
    return db.row(
        "SELECT pg_relation_size($1::regclass) > 0 AS heap, EXISTS (SELECT FROM pg_index WHERE indrelid = $1::regclass "
        "AND pg_relation_size(indexrelid) > 2 * current_setting('block_size')::integer) AS indexes",
        {chunk});
  };
  Row bloated = measure();
  if (bloated["heap"].flag()) {
    db.run("VACUUM (SKIP_LOCKED) " + chunk);
    bloated = measure();
    compaction.finished = !bloated["heap"].flag();
    if (!compaction.finished) return;
    compaction.worked = true;
  }
  if (bloated["indexes"].flag()) {
    Transaction transaction(db);
    db.run(fmt::format("{}REINDEX TABLE {}", commit_without_waiting, chunk));
    transaction.commit();
  }
  const Value batches = compaction.rewritten > 0 ? batches_table(db, compaction.chunk) : Value();
  if (batches.null()) return;
  if (compaction.rewritten >= worth_rewriting) return rewrite_table(session, batches.text());
  // Vacuuming a chunk leaves its batches out.
  db.run("VACUUM (SKIP_LOCKED, TRUNCATE false) " + batches.text());
}

/// Runs a step on every compaction. What a lock prevents is left for the next drain.
void for_each_chunk(Session& session, std::vector<Compaction>& compactions, DrainReport& report,
                    const std::function<void(Session&, Compaction&)>& step) {
  std::mutex mutex;
  in_parallel(session, compactions.size(), [&](Session& own, std::size_t index) {
    try {
      with_retry(
          own, [&] { step(own, compactions[index]); }, 2);
    } catch (const DatabaseError& error) {
      if (error.ends_session()) throw;
      compactions[index].finished = false;
      // A chunk that is missing was dropped meanwhile.
      if (error.fault() == Fault::lock_timeout || error.fault() == Fault::conflict || error.fault() == Fault::missing)
        return;
      const std::lock_guard guard(mutex);
      report.error = fmt::format("chunk {}: {}", compactions[index].chunk.name.name, error.what());
    }
  });
}

std::vector<Compaction> plan_compactions(Session& session, const QueuedTable& queued,
                                         const std::vector<TouchedRange>& ranges) {
  const std::int64_t reach = policy_reach(session, queued);
  std::vector<Compaction> compactions;
  for (const Chunk& chunk : list_chunks(session, queued.table)) {
    Compaction compaction{.chunk = chunk, .due = chunk.end <= reach};
    bool touched = false;
    for (const TouchedRange& range : ranges) {
      if (!range.covers(chunk)) continue;
      touched = true;
      compaction.rewritten += range.rewritten;
    }
    if (touched && (chunk.compressed || compaction.due)) compactions.push_back(compaction);
  }
  return compactions;
}

}  // namespace

void compact_chunks(Session& session, const QueuedTable& queued, DrainReport& report) {
  if (!queued.table.relation.hypertable) return;
  std::vector<TouchedRange> ranges;
  for (const Row& row : session.db.rows("SELECT id, first_tick, last_tick, rewritten FROM ebbkeep.unsettled "
                                        "WHERE name = $1 ORDER BY id LIMIT 20000",
                                        {queued.name()})) {
    ranges.push_back(
        {row["id"].integer(), row["first_tick"].integer(), row["last_tick"].integer(), row["rewritten"].real()});
  }
  if (ranges.empty()) return;

  std::vector<Compaction> compactions = plan_compactions(session, queued, ranges);
  for_each_chunk(session, compactions, report,
                 [&](Session& own, Compaction& compaction) { recompress(own, queued, compaction); });
  // Only now, because one worker's transaction would keep another's dead rows from being vacuumed.
  for_each_chunk(session, compactions, report, free_dead_space);

  for (const Compaction& compaction : compactions) {
    report.more |= compaction.taken;
    report.compacted_chunks += compaction.finished && compaction.worked ? 1 : 0;
    if (compaction.finished) continue;
    ++report.uncompacted_chunks;
    std::erase_if(ranges, [&](const TouchedRange& range) { return range.covers(compaction.chunk); });
  }
  std::vector<std::int64_t> finished(ranges.size());
  std::ranges::transform(ranges, finished.begin(), &TouchedRange::id);
  session.db.run(fmt::format("DELETE FROM ebbkeep.unsettled WHERE id = ANY ({})", ids_sql(finished)));
}

}  // namespace ebbkeep::postgres
