#include "drivers/queue/row_errors.h"

#include <algorithm>

#include "drivers/queue/backend.h"

namespace ebbkeep {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t most_neighbours = 500;
constexpr auto longest_search = std::chrono::seconds{3};

/// Whether other sessions caused an error that came after `elapsed`.
bool is_transient(const Session& session, const DatabaseError& error, Contention contention, Clock::duration elapsed) {
  if (error.fault() == Fault::statement_timeout) return contention == Contention::transient;
  if (error.fault() != Fault::lock_timeout && error.fault() != Fault::conflict) return false;
  // The server takes a second to find a deadlock. An error that came sooner than any lock wait ends was raised.
  const Duration shortest_wait = std::min<Duration>(session.config.limits.lock_timeout, std::chrono::milliseconds{500});
  return contention == Contention::transient || elapsed >= shortest_wait;
}

/// False when the connection or the whole transaction is gone.
bool undo_attempt(Connection& db) {
  try {
    db.run("ROLLBACK TO SAVEPOINT attempt; RELEASE SAVEPOINT attempt");
    return true;
  } catch (const DatabaseError& error) {
    if (error.fault() == Fault::stopped) throw;
    return false;
  }
}

ErrorEvidence try_neighbours(Session& session, const DatabaseError& error, const Neighbours& neighbours,
                             Contention contention) {
  const std::vector<std::int64_t> ids = neighbours.list(most_neighbours);
  const Clock::time_point deadline = Clock::now() + longest_search;
  ErrorEvidence evidence;
  for (const std::int64_t id : ids) {
    if (evidence.neighbour_written || Clock::now() > deadline) return evidence;
    const auto rehearse = [&] {
      evidence.neighbour_written = neighbours.write(id);
      return false;
    };
    const std::optional<DatabaseError> met = try_rows(session, rehearse, contention);
    if (met && met->code() == error.code()) ++evidence.same_errors;
  }
  evidence.all_tried = ids.size() < most_neighbours;
  return evidence;
}

}  // namespace

std::optional<DatabaseError> try_rows(Session& session, const std::function<bool()>& work, Contention contention) {
  Connection& db = session.db;
  db.run("SAVEPOINT attempt");
  const Clock::time_point started = Clock::now();
  bool keep = false;
  try {
    keep = work();
  } catch (const DatabaseError& error) {
    if (is_transient(session, error, contention, Clock::now() - started) || !undo_attempt(db)) throw;
    // A trigger can raise the code of a lost connection too.
    return error.ends_session() ? DatabaseError(Fault::other, error.code(), error.what()) : error;
  }
  db.run(keep ? "RELEASE SAVEPOINT attempt" : "ROLLBACK TO SAVEPOINT attempt; RELEASE SAVEPOINT attempt");
  return std::nullopt;
}

void retry_rows(Session& session, Contention& contention, const std::function<void()>& attempt) {
  constexpr int transient_tries = 3;
  constexpr int most_tries = 7;
  int tries = 0;
  const auto counted_attempt = [&] {
    if (++tries > transient_tries) contention = Contention::persistent;
    try {
      attempt();
    } catch (const DatabaseError& error) {
      if (error.fault() != Fault::statement_timeout) throw;
      throw DatabaseError(Fault::conflict, error.code(), error.what());
    }
  };
  with_retry(session, counted_attempt, most_tries);
}

bool ErrorJudge::blames_row(Session& session, const DatabaseError& error, const Neighbours& neighbours,
                            Contention contention) {
  const auto verdict = [&](ErrorEvidence evidence) {
    evidence.kind = queue_backend(session).kind_of(error);
    evidence.written_earlier = written_;
    return is_rows_own(evidence);
  };
  if (verdict({})) return true;
  std::unique_lock guard(mutex_);
  if (const auto known = evidence_.find(error.code()); known != evidence_.end()) return verdict(known->second);
  guard.unlock();
  const ErrorEvidence found = try_neighbours(session, error, neighbours, contention);
  guard.lock();
  evidence_.insert_or_assign(error.code(), found);
  return verdict(found);
}

std::string table_error(const DatabaseError& error) {
  return std::string(error.what()) + "; no other row could be written either, so the rows stay pending";
}

}  // namespace ebbkeep
