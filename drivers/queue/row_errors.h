#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/drain/blame.h"
#include "drivers/db/session.h"

// Trying rows so that an error costs only them, and finding out whose error it is.
namespace ebbkeep {

/// What a lock timeout, a deadlock or a statement timeout is taken for.
enum class Contention {
  transient,   ///< Other sessions' doing. It is thrown, for the transaction to be retried.
  persistent,  ///< Retrying did not help, so a row may be its cause. It is thrown only after a wait for a lock.
};

/// Inside a transaction: runs `work` under a savepoint, and undoes it if it returns false or meets an error. The error
/// is returned, unless it is contention or the transaction is lost.
std::optional<DatabaseError> try_rows(Session& session, const std::function<bool()>& work,
                                      Contention contention = Contention::transient);

/// Runs `attempt`, which holds a whole transaction, until contention stops failing it. `contention` becomes persistent
/// after the first few tries, and stays so.
void retry_rows(Session& session, Contention& contention, const std::function<void()>& attempt);

/// The table's other pending rows, to try beside one that met an error.
struct Neighbours {
  /// At most so many ids.
  std::function<std::vector<std::int64_t>(std::size_t most)> list;
  /// Writes one of them, to be undone. False when there was nothing to write.
  std::function<bool(std::int64_t id)> write;
};

/// Decides whose errors are, for one round of one table's drain. Its connections share it.
class ErrorJudge {
 public:
  void note_written() { written_ = true; }
  /// Inside a transaction, for an error that a row met on its own: whether the row is to be marked as failed.
  bool blames_row(Session& session, const DatabaseError& error, const Neighbours& neighbours, Contention contention);

 private:
  std::atomic<bool> written_ = false;
  std::mutex mutex_;
  std::map<std::string, ErrorEvidence> evidence_;  ///< By code, so that neighbours are tried once for each.
};

/// What to report of an error that is not a row's own.
std::string table_error(const DatabaseError& error);

}  // namespace ebbkeep
