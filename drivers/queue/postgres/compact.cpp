#include <algorithm>
#include <mutex>

#include <fmt/format.h>

#include "drivers/db/time_sql.h"
#include "drivers/queue/postgres/chunk_backlog.h"
#include "drivers/queue/postgres/queued_sql.h"

namespace ebbkeep::postgres {
namespace {

// Bits of a chunk's status.
constexpr std::int64_t compressed_bit = 1;
constexpr std::int64_t frozen_bit = 4;
constexpr std::int64_t partial_bit = 8;

/// Below this share of replaced batches, their space is left for autovacuum to make reusable.
constexpr double worth_rewriting = 0.12;

struct Note {
  std::int64_t id = 0;
  std::int64_t first_tick = 0;
  std::int64_t last_tick = 0;
  double rewritten = 0;

  [[nodiscard]] bool covers(const Chunk& chunk) const { return first_tick < chunk.end && chunk.start <= last_tick; }
};

struct Chore {
  Chunk chunk;
  bool due = false;  ///< The compression policy would compress it.
  double rewritten = 0;
  bool finished = true;
  bool worked = false;
  bool taken = false;  ///< Another drain is in it.
};

/// Chunks that end by this tick are the running compression policy's to compress.
std::int64_t policy_reach(Session& session, const QueuedTable& backlog) {
  const auto& job = backlog.table.relation.hypertable.value().compression_job;
  if (!job || job->paused) return INT64_MIN;
  const auto cutoff =
      session.db.value("SELECT " + session.db.micros("ebbkeep.write_cutoff($1)"), {backlog.name()}).maybe_instant();
  return cutoff ? to_ticks(*cutoff, backlog.time.unit.value_or(TimeUnit::us)) : INT64_MIN;
}

void recompress(Session& session, const QueuedTable& backlog, Chore& chore) {
  Connection& db = session.db;
  const Parameters chunk{db.quote(chore.chunk.name)};
  const auto needs_it = [&] {
    const auto status = db.value("SELECT _timescaledb_functions.chunk_status($1::regclass)", chunk).integer();
    chore.chunk.compressed = (status & compressed_bit) != 0;
    return (status & frozen_bit) == 0 && (chore.chunk.compressed ? (status & partial_bit) != 0 : chore.due);
  };
  Transaction transaction(db);
  // Space partitions share this lock, so it is worth waiting for. If it cannot be had, `taken` stays set.
  chore.taken = true;
  transaction.lock(stretch_lock(backlog, chore.chunk.start));
  chore.taken = false;
  if (!needs_it()) return;
  // If the compression job got there first, compress_chunk would wait for it and then fail.
  db.run("LOCK TABLE " + chunk.front().text() + " IN SHARE UPDATE EXCLUSIVE MODE");
  if (!needs_it()) return;
  db.run("SELECT compress_chunk($1::regclass, true)", chunk);
  // Among other writers it may give up without an error.
  chore.finished = !needs_it();
  transaction.commit();
  chore.worked = chore.finished;
}

/// The table that holds a chunk's batches: the other one that a plan for reading it names.
Value batches_table(Connection& db, const Chunk& chunk) {
  const std::string plan = db.value("EXPLAIN (VERBOSE, FORMAT JSON) TABLE " + db.quote(chunk.name)).text();
  return db.value(R"(SELECT format('%I.%I', node ->> 'Schema', node ->> 'Relation Name')
                     FROM jsonb_path_query($1::jsonb, 'strict $.** ? (exists (@."Relation Name"))') node
                     WHERE node ->> 'Relation Name' <> $2)",
                  {plan, chunk.name.name});
}

// Never VACUUM FULL on the chunk itself: that would forget the default of a column added since it was compressed.
void reclaim(Session& session, Chore& chore) {
  if (!chore.finished || !chore.chunk.compressed) return;
  Connection& db = session.db;
  const std::string chunk = db.quote(chore.chunk.name);
  const auto measure = [&] {
    const ReadScope scope(db);
    return db
        .rows(
            "SELECT pg_relation_size($1::regclass) > 0, EXISTS (SELECT FROM pg_index "
            "WHERE indrelid = $1::regclass AND pg_relation_size(indexrelid) > 32768)",
            {chunk})
        .at(0);
  };
  Row bloated = measure();
  if (bloated[0].flag()) {
    db.run("VACUUM " + chunk);
    bloated = measure();
    chore.finished = !bloated[0].flag();
    if (!chore.finished) return;
    chore.worked = true;
  }
  if (bloated[1].flag()) db.run("REINDEX TABLE " + chunk);
  if (chore.rewritten < worth_rewriting) return;
  if (const Value batches = batches_table(db, chore.chunk); !batches.null()) {
    db.run("VACUUM FULL " + batches.text());
  }
}

/// Runs a step on every chore. What a lock prevents is left for the next drain.
void for_each_chore(Session& session, std::vector<Chore>& chores, DrainReport& report,
                    const std::function<void(Session&, Chore&)>& step) {
  std::mutex mutex;
  in_parallel(session, chores.size(), [&](Session& own, std::size_t index) {
    try {
      with_retry(
          own, [&] { step(own, chores[index]); }, 2);
    } catch (const DatabaseError& error) {
      if (error.ends_session()) throw;
      chores[index].finished = false;
      // A chunk that is missing was dropped meanwhile.
      if (error.fault() == Fault::lock_timeout || error.fault() == Fault::conflict || error.fault() == Fault::missing)
        return;
      const std::lock_guard guard(mutex);
      report.error = fmt::format("chunk {}: {}", chores[index].chunk.name.name, error.what());
    }
  });
}

std::vector<Chore> chores_for(Session& session, const QueuedTable& backlog, const std::vector<Note>& notes) {
  const std::int64_t reach = policy_reach(session, backlog);
  std::vector<Chore> chores;
  for (const Chunk& chunk : list_chunks(session, backlog.table)) {
    Chore chore{.chunk = chunk, .due = chunk.end <= reach};
    bool noted = false;
    for (const Note& note : notes) {
      if (!note.covers(chunk)) continue;
      noted = true;
      chore.rewritten += note.rewritten;
    }
    if (noted && (chunk.compressed || chore.due)) chores.push_back(chore);
  }
  return chores;
}

}  // namespace

void compact_chunks(Session& session, const QueuedTable& backlog, DrainReport& report) {
  std::vector<Note> notes;
  for (const Row& row : session.db.rows("SELECT id, first_tick, last_tick, rewritten FROM ebbkeep.unsettled "
                                        "WHERE name = $1 ORDER BY id LIMIT 20000",
                                        {backlog.name()})) {
    notes.push_back({row[0].integer(), row[1].integer(), row[2].integer(), row[3].real()});
  }
  if (notes.empty()) return;

  std::vector<Chore> chores = chores_for(session, backlog, notes);
  for_each_chore(session, chores, report, [&](Session& own, Chore& chore) { recompress(own, backlog, chore); });
  // Only now, because one worker's transaction would keep another's dead rows from being vacuumed.
  for_each_chore(session, chores, report, reclaim);

  for (const Chore& chore : chores) {
    report.more |= chore.taken;
    report.tidied_chunks += chore.finished && chore.worked ? 1 : 0;
    if (chore.finished) continue;
    ++report.untidy_chunks;
    std::erase_if(notes, [&](const Note& note) { return note.covers(chore.chunk); });
  }
  std::vector<std::int64_t> settled(notes.size());
  std::ranges::transform(notes, settled.begin(), &Note::id);
  session.db.run(fmt::format("DELETE FROM ebbkeep.unsettled WHERE id = ANY ({})", ids_sql(settled)));
}

}  // namespace ebbkeep::postgres
