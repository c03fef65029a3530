#include <algorithm>
#include <map>
#include <mutex>

#include <fmt/format.h>

#include "drivers/queue/postgres/landing.h"
#include "drivers/queue/postgres/load.h"
#include "drivers/queue/postgres/queued_sql.h"
#include "drivers/queue/postgres/survey.h"

namespace ebbkeep::postgres {
namespace {

using Clock = std::chrono::steady_clock;

/// A round starts nothing new after this long, so that other tables get a turn, unless it has yet to repay its survey.
constexpr auto round_time = std::chrono::seconds{10};
constexpr int surveys_per_round = 10;

/// Takes one stretch's rows in, by the cheapest way that it can get the locks for.
class Visit {
 public:
  Visit(Session& session, const QueuedTable& backlog, const PendingRows& pending, const ChunkBacklog& stretch)
      : session_(session),
        db_(session.db),
        backlog_(backlog),
        pending_(pending),
        stretch_(stretch),
        left_(stretch.ids.all()) {
    std::vector<std::string> names;
    for (const Chunk& chunk : stretch.chunks) {
      names.push_back(chunk.name.name);
      if (chunk.compressed) compressed_.push_back(db_.quote(chunk.name));
    }
    visit_.chunk = fmt::format("{}", fmt::join(names, "+"));
    // Creating a chunk locks the hypertable and the tables that it references until the commit, so one row does that.
    if (creates_chunk()) batch_ = 1;
  }

  DrainReport run(Throttle& throttle, Clock::time_point deadline) {
    reporting_errors(report_, [&] {
      while (!left_.empty() && !report_.more && !report_.converting && !(report_.hold = throttle.hold())) {
        if ((report_.more = Clock::now() > deadline)) break;
        const std::int64_t before = visit_.written_rows;
        with_retry(
            session_, [&] { transact(); }, 6);
        throttle.pace(visit_.written_rows - before);
      }
    });
    report_.written_rows = visit_.written_rows;
    report_.failed_rows = visit_.failed_rows;
    if (!visit_.chunk.empty() && visit_.written_rows + visit_.failed_rows > 0) report_.visits.push_back(visit_);
    return report_;
  }

 private:
  [[nodiscard]] bool creates_chunk() const { return stretch_.chunks.empty() && stretch_.start; }

  /// In compressed rows TimescaleDB compares keys byte by byte, so it would let an equal key in beside the stored one.
  [[nodiscard]] bool must_open() const {
    return std::ranges::any_of(backlog_.table.relation.indexes,
                               [](const Index& index) { return index.unique && index.loose; });
  }

  void transact() {
    Transaction transaction(db_);
    if (!admit(transaction)) return;
    use_drain_settings(session_);
    if (!compressed_.empty() && !load_) {
      load_ = measure_load(session_, backlog_, stretch_);
      visit_.way = must_open() ? WriteStrategy::open : choose_strategy(*load_);
      visit_.touched_share = load_->touched_share();
      batch_ = static_cast<std::size_t>(direct_batch(*load_));
    }
    IdRange rest = left_;
    const Landed landed = visit_.way == WriteStrategy::open ? land_in_open_chunks(rest) : land_directly(rest);
    transaction.commit();
    left_ = rest;
    visit_.written_rows += landed.written;
    visit_.failed_rows += landed.failed;
    report_.more = !landed.complete;
    if (creates_chunk()) batch_ = visit_.written_rows > 0 ? most_ids : std::min(2 * batch_, most_ids);
    backlog_.on_done(landed.written + landed.failed);
  }

  /// Takes the locks that keep the survey true. False when there is nothing to do with it now.
  bool admit(Transaction& transaction) {
    report_.converting = !hold_off_conversion(session_, backlog_.table);
    report_.more = !transaction.try_lock(stretch_lock(backlog_, stretch_.start));
    if (report_.converting || report_.more) return false;
    // The survey is out of date if failed rows were put back, a chunk was dropped, or another drain got here first.
    const Row state = db_.rows(fmt::format("SELECT retries = $2 AND NOT EXISTS (SELECT FROM "
                                           "jsonb_array_elements_text($3) c WHERE to_regclass(c) IS NULL) "
                                           "AND EXISTS (SELECT FROM {} WHERE id = $4 AND status + 0 = 0) FROM "
                                           "ebbkeep.retry_counts WHERE name = $1 FOR SHARE",
                                           backlog_.queue),
                               {backlog_.name(), pending_.retries, json_list(compressed_), left_.front()})
                          .at(0);
    report_.more = !state[0].flag();
    return !report_.more;
  }

  void call_on_chunks(std::string_view function) {
    db_.run(fmt::format("SELECT {}(c::regclass, true) FROM jsonb_array_elements_text($1) c", function),
            {json_list(compressed_)});
  }

  // Here and below, an error that a change of plan may cure is thrown as a conflict, to be retried.
  Landed land_in_open_chunks(IdRange& ids) {
    try {
      const Landed landed =
          land(session_, backlog_, stretch_, ids, ids.size(), [&] { call_on_chunks("decompress_chunk"); });
      call_on_chunks("compress_chunk");
      return landed;
    } catch (const DatabaseError& error) {
      const Fault fault = error.fault();
      if (must_open()) throw;
      if (fault != Fault::lock_timeout && fault != Fault::conflict && fault != Fault::statement_timeout) throw;
      visit_.way = WriteStrategy::direct;
      visit_.fell_back = true;
      throw DatabaseError(Fault::conflict, error.code(), error.what());
    }
  }

  void enter_compressed_chunks(std::size_t rows) {
    if (!load_) return;
    // A key check can miss a row that the compression job is moving. This keeps the job out, and no application.
    db_.run(fmt::format("LOCK TABLE {} IN SHARE UPDATE EXCLUSIVE MODE", fmt::join(compressed_, ", ")));
    const double part = static_cast<double>(rows) / static_cast<double>(stretch_.ids.size());
    db_.run(
        "INSERT INTO ebbkeep.unsettled (name, first_tick, last_tick, rewritten) VALUES ($1, $2, $3, $4)",
        {backlog_.name(), stretch_.first_tick, stretch_.last_tick, fmt::format("{:f}", load_->touched_share() * part)});
  }

  Landed land_directly(IdRange& ids) {
    const std::size_t rows = std::min(ids.size(), batch_);
    try {
      return land(session_, backlog_, stretch_, ids, rows, [&] { enter_compressed_chunks(rows); });
    } catch (const DatabaseError& error) {
      if (error.fault() != Fault::statement_timeout || rows == 1) throw;
      batch_ = (rows + 7) / 8;
      throw DatabaseError(Fault::conflict, error.code(), error.what());
    }
  }

  Session& session_;
  Connection& db_;
  const QueuedTable& backlog_;
  const PendingRows& pending_;
  const ChunkBacklog& stretch_;
  std::vector<std::string> compressed_;  ///< Quoted.
  IdRange left_;
  std::size_t batch_ = most_ids;  ///< Rows in a transaction that opens nothing.
  std::optional<ChunkLoad> load_;
  ChunkReport visit_;
  DrainReport report_;
};

}  // namespace

void drain_round(Session& session, const QueuedTable& backlog, DrainReport& report) {
  const Clock::time_point started = Clock::now();
  PendingRows found;
  with_retry(session, [&] {
    date_failed_rows(session, backlog);
    found = sort_pending_rows(session, backlog);
  });
  report.more = found.partial;
  const Clock::time_point surveyed = Clock::now();
  const auto deadline = surveyed + std::max<Clock::duration>(round_time, surveys_per_round * (surveyed - started));

  // Creating a chunk locks the hypertable against creating another, so rows without one are taken in turn.
  std::vector<const ChunkBacklog*> independent;
  Throttle throttle(session);
  for (const ChunkBacklog& stretch : found.stretches) {
    if (stretch.chunks.empty()) {
      report.add(Visit(session, backlog, found, stretch).run(throttle, deadline));
    } else {
      independent.push_back(&stretch);
    }
  }
  std::mutex mutex;
  std::map<const Session*, Throttle> throttles;
  in_parallel(session, independent.size(), [&](Session& own, std::size_t index) {
    std::unique_lock guard(mutex);
    Throttle& own_throttle = throttles.try_emplace(&own, own).first->second;
    guard.unlock();
    const DrainReport share = Visit(own, backlog, found, *independent[index]).run(own_throttle, deadline);
    guard.lock();
    report.add(share);
  });
}

}  // namespace ebbkeep::postgres
