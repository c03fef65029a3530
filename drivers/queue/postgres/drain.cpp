#include <algorithm>
#include <map>
#include <mutex>

#include <fmt/format.h>

#include "drivers/queue/backend.h"
#include "drivers/queue/postgres/batch_writer.h"
#include "drivers/queue/postgres/load.h"
#include "drivers/queue/postgres/pending_rows.h"
#include "drivers/queue/postgres/queued_sql.h"

namespace ebbkeep::postgres {
namespace {

using Clock = std::chrono::steady_clock;

/// A round starts nothing new after this long, so that other tables get a turn.
constexpr auto round_time = std::chrono::seconds{10};
/// A round whose rows took long to list goes on for this many times as long.
constexpr int listings_per_round = 10;

/// What the chunks of one round share.
struct Round {
  const QueuedTable& queued;
  PendingRows pending;
  Clock::time_point deadline;
  ErrorJudge judge;
};

bool is_contention(const DatabaseError& error) {
  const Fault fault = error.fault();
  return fault == Fault::lock_timeout || fault == Fault::conflict || fault == Fault::statement_timeout;
}

/// Writes one chunk's pending rows, by the cheapest strategy that it can get the locks for.
class ChunkDrain {
 public:
  ChunkDrain(Session& session, Round& round, const ChunkBacklog& backlog)
      : session_(session),
        db_(session.db),
        round_(round),
        queued_(round.queued),
        backlog_(backlog),
        left_(backlog.ids.all()) {
    std::vector<std::string> names;
    for (const Chunk& chunk : backlog.chunks) {
      names.push_back(chunk.name.name);
      if (chunk.compressed) compressed_.push_back(db_.quote(chunk.name));
    }
    chunk_.chunk = fmt::format("{}", fmt::join(names, "+"));
    // Creating a chunk locks the hypertable and the tables that it references until the commit, so one row does that.
    if (creates_chunk()) batch_rows_ = 1;
  }

  DrainReport run(Throttle& throttle) {
    reporting_errors(report_, [&] {
      while (!left_.empty() && !report_.more && !report_.converting && !(report_.hold = throttle.hold())) {
        if ((report_.more = Clock::now() > round_.deadline)) break;
        const std::int64_t before = report_.written_rows;
        retry_rows(session_, contention_, [&] { commit_batch(); });
        throttle.pace(report_.written_rows - before);
      }
    });
    chunk_.written_rows = report_.written_rows;
    chunk_.failed_rows = report_.failed_rows;
    if (!chunk_.chunk.empty() && report_.finished_rows() > 0) report_.chunks.push_back(chunk_);
    return report_;
  }

 private:
  [[nodiscard]] bool creates_chunk() const { return backlog_.chunks.empty() && backlog_.start; }

  /// In compressed rows TimescaleDB compares keys byte by byte, so it would let an equal key in beside the stored one.
  [[nodiscard]] bool must_open() const {
    return std::ranges::any_of(queued_.table.relation.indexes,
                               [](const Index& index) { return index.unique && index.loose; });
  }

  void commit_batch() {
    Transaction transaction(db_);
    if (!claim_backlog(transaction)) return;
    use_drain_settings(session_);
    const OwnerRights rights(db_, queued_.server, queued_.table.relation, Access::write);
    if (!compressed_.empty() && !load_) {
      load_ = measure_load(session_, queued_, backlog_);
      chunk_.strategy = must_open() ? WriteStrategy::open : choose_strategy(*load_);
      chunk_.touched_share = load_->touched_share();
      batch_rows_ = most_batch_rows_ = static_cast<std::size_t>(direct_batch(*load_));
    }
    IdRange rest = left_;
    const Batch batch{session_, queued_, backlog_, rights, round_.judge, contention_};
    const DrainReport done =
        chunk_.strategy == WriteStrategy::open ? write_in_open_chunks(batch, rest) : write_directly(batch, rest);
    queued_.log_rows(session_, done);
    transaction.commit();
    left_ = rest;
    report_.add(done);
    batch_rows_ = report_.written_rows > 0 ? most_batch_rows_ : std::min(2 * batch_rows_, most_batch_rows_);
    queued_.on_done(done.finished_rows());
  }

  /// Takes the locks that keep the backlog's list of rows true. False when this drain cannot use the list now.
  bool claim_backlog(Transaction& transaction) {
    report_.converting = !hold_off_conversion(session_, queued_.table);
    report_.more = !transaction.try_lock(chunk_lock(queued_, backlog_.start));
    if (report_.converting || report_.more) return false;
    // The list is out of date if failed rows were put back, a chunk was dropped, or another drain got here first.
    report_.more = !db_.value(fmt::format("SELECT retries = $2 AND NOT EXISTS (SELECT FROM "
                                          "jsonb_array_elements_text($3) c WHERE to_regclass(c) IS NULL) "
                                          "AND EXISTS (SELECT FROM {} WHERE id = $4 AND status + 0 = 0) FROM "
                                          "ebbkeep.retry_counts WHERE name = $1 FOR SHARE",
                                          queued_.queue.table),
                              {queued_.name(), round_.pending.retries, json_list(compressed_), left_.front()})
                        .flag();
    return !report_.more;
  }

  /// A corrected row that finds room on its own page needs no new index entries. So for many rows, a chunk is
  /// decompressed into pages that are not full.
  std::vector<Row> chunks_to_space_out() {
    constexpr std::size_t many_rows = 10'000;
    if (left_.size() < many_rows || queued_.rule().conflict.empty()) return {};
    return db_.rows(sql_file("queue/postgres/fillfactor.sql"), {json_list(compressed_)});
  }

  /// After contention the next try writes directly, which needs no lock that readers hold up.
  DrainReport write_in_open_chunks(const Batch& batch, IdRange& ids) {
    const auto call_on_chunks = [&](std::string_view function) {
      batch.rights.run(
          fmt::format("SELECT {}(c::regclass, true) FROM jsonb_array_elements_text($1::jsonb) c", function),
          {json_list(compressed_)});
    };
    try {
      const std::vector<Row> spaced = chunks_to_space_out();
      const auto alter_spaced = [&](std::string_view change) {
        for (const Row& row : spaced) db_.run(fmt::format("ALTER TABLE {} {}", row["chunk"].text(), change));
      };
      DrainReport done = write_batch(batch, ids, ids.size(), [&] {
        alter_spaced("SET (fillfactor = 90)");
        call_on_chunks("decompress_chunk");
      });
      alter_spaced("RESET (fillfactor)");
      call_on_chunks("compress_chunk");
      return done;
    } catch (const DatabaseError& error) {
      if (is_contention(error) && !must_open()) {
        chunk_.strategy = WriteStrategy::direct;
        chunk_.fell_back = true;
      }
      throw;
    }
  }

  /// Locks the compressed chunks, and records the rows' range for compaction. That commits with the rows, because
  /// another drain may have compacted the chunks and removed the record that was made when the rows were listed.
  void prepare_direct_write(std::size_t rows) {
    const auto& hypertable = queued_.table.relation.hypertable;
    if (!hypertable || !hypertable->layout || !backlog_.first_tick || backlog_.expired) return;
    // A key check can miss a row that the compression job is moving. This keeps the job out, and no application.
    if (load_) db_.run(fmt::format("LOCK TABLE {} IN SHARE UPDATE EXCLUSIVE MODE", fmt::join(compressed_, ", ")));
    const double part = static_cast<double>(rows) / static_cast<double>(backlog_.ids.size());
    db_.run(
        "INSERT INTO ebbkeep.unsettled (name, first_tick, last_tick, rewritten) VALUES ($1, $2, $3, $4)",
        {queued_.name(), backlog_.first_tick, backlog_.last_tick, fmt::format("{:f}", chunk_.touched_share * part)});
  }

  /// After a timeout the next try takes an eighth of the rows, and later batches half as many as before.
  DrainReport write_directly(const Batch& batch, IdRange& ids) {
    const std::size_t rows = std::min(ids.size(), batch_rows_);
    try {
      return write_batch(batch, ids, rows, [&] { prepare_direct_write(rows); });
    } catch (const DatabaseError& error) {
      if (error.fault() == Fault::statement_timeout ||
          (is_contention(error) && contention_ == Contention::persistent)) {
        batch_rows_ = (rows + 7) / 8;
        most_batch_rows_ = std::max(batch_rows_, most_batch_rows_ / 2);
      }
      throw;
    }
  }

  Session& session_;
  Connection& db_;
  Round& round_;
  const QueuedTable& queued_;
  const ChunkBacklog& backlog_;
  std::vector<std::string> compressed_;  ///< Quoted.
  IdRange left_;
  std::size_t batch_rows_ = most_ids;  ///< For the next transaction that opens no chunk.
  std::size_t most_batch_rows_ = most_ids;
  Contention contention_ = Contention::transient;
  std::optional<ChunkLoad> load_;
  ChunkReport chunk_;
  DrainReport report_;
};

}  // namespace

void drain_round(Session& session, const QueuedTable& queued, DrainReport& report) {
  const Clock::time_point started = Clock::now();
  Round round{queued, {}, {}, {}};
  with_retry(session, [&] { round.pending = sort_pending_rows(session, queued); });
  report.more = round.pending.partial;
  const Clock::time_point listed = Clock::now();
  round.deadline = listed + std::max<Clock::duration>(round_time, listings_per_round * (listed - started));

  // Creating a chunk locks the hypertable against creating another, so rows without one are taken in turn.
  std::vector<const ChunkBacklog*> independent;
  Throttle throttle(session);
  for (const ChunkBacklog& backlog : round.pending.backlogs) {
    if (backlog.chunks.empty()) {
      report.add(ChunkDrain(session, round, backlog).run(throttle));
    } else {
      independent.push_back(&backlog);
    }
  }
  std::mutex mutex;
  std::map<const Session*, Throttle> throttles;
  in_parallel(session, independent.size(), [&](Session& own, std::size_t index) {
    std::unique_lock guard(mutex);
    Throttle& own_throttle = throttles.try_emplace(&own, own).first->second;
    guard.unlock();
    const DrainReport share = ChunkDrain(own, round, *independent[index]).run(own_throttle);
    guard.lock();
    report.add(share);
  });
}

}  // namespace ebbkeep::postgres
