#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <semaphore>
#include <stop_token>
#include <string>
#include <string_view>

#include "core/model/declaration.h"
#include "drivers/db/connection.h"

namespace ebbkeep {

/// How many more connections may do heavy work.
using WorkerSlots = std::counting_semaphore<>;

class RateLimiter;

/// What every operation works with.
struct Session {
  Connection& db;
  const Config& config;
  std::stop_token stop;
  WorkerSlots* spare = nullptr;
  /// Left by in_parallel for its next call, since a new connection is slow until its caches are warm.
  std::vector<std::unique_ptr<Connection>> idle = {};
  RateLimiter* rate = nullptr;    ///< Shared by all work that `max_rows_per_second` limits together.
  std::string_view command = {};  ///< The ebbkeep command that this session works for.

  [[nodiscard]] bool postgres() const { return db.dialect() == Dialect::postgres; }
  [[nodiscard]] const Spelling& sql() const { return db.sql(); }
  /// The embedded SQL file `<folder>/<dialect>/<name>`, below drivers/.
  [[nodiscard]] std::string_view dialect_file(std::string_view folder, std::string_view name) const;
  /// Where a declared name points.
  [[nodiscard]] QualifiedName locate(std::string_view declared) const;
  /// The quoted name of one of ebbkeep's own tables: `own("tables")`.
  [[nodiscard]] std::string own(std::string_view table) const;
  /// Throws Fault::stopped when a stop is requested meanwhile.
  void sleep(Duration duration) const;
  /// Another connection to the same database.
  [[nodiscard]] std::unique_ptr<Connection> connect() const;
};

/// Whether a connection that has lain idle is still good: the server may have closed it, and one made during a
/// TimescaleDB restore has the extension switched off for life.
bool reusable(Connection& db);

/// Runs `attempt`, which holds a whole transaction, again with back-off after a lock timeout, a deadlock or a
/// serialization failure. The last such error is thrown.
void with_retry(const Session& session, const std::function<void()>& attempt, int attempts = 4);

/// Calls `work` for 0 to `count` - 1, on this session and on as many more connections as there are spare slots.
/// After an exception no more calls start, and it is rethrown once the running ones end.
void in_parallel(Session& session, std::size_t count, const std::function<void(Session&, std::size_t)>& work);

/// An embedded SQL file, by its path below drivers/.
std::string_view sql_file(std::string_view path);

/// Progress of a long command: units done, and the total when known (else 0).
using OnProgress = std::function<void(std::string_view stage, std::int64_t done, std::int64_t total)>;

}  // namespace ebbkeep
