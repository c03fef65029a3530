#pragma once

#include <memory>
#include <string>

#include "tests/support/site.h"

namespace ebbkeep::test {

/// Work for a daemon, laid out so that a lost or repeated row shows: expired rows of `events` to move to `archive`,
/// and queued rows for `late`. Neither target has a key. On TimescaleDB the late rows go into a compressed chunk.
class Backlog {
 public:
  static constexpr int expired = 300;
  static constexpr int kept = 100;
  static constexpr int queued = 200;

  /// Configures the site, with `extra` at the end of the file, and runs `ensure`.
  explicit Backlog(Site& site, const std::string& extra = "");

  /// Until released, or the server restarts, the statement that reaches the middle row of either kind does not end.
  void brake();
  void release() { brake_.reset(); }
  /// How many statements the brake holds.
  [[nodiscard]] std::int64_t held();
  /// Waits until it holds both the purge and the drain.
  [[nodiscard]] bool in_mid_batch();

  /// The counts that matter, as a sentence; and that sentence before any work and after all of it.
  [[nodiscard]] static std::string state(Connection& db);
  [[nodiscard]] static std::string untouched();
  [[nodiscard]] static std::string finished();
  /// Waits until the work is finished, and returns the state.
  [[nodiscard]] static std::string settled(Connection& db);
  [[nodiscard]] std::string settled() { return settled(*site_.connect()); }

 private:
  Site& site_;
  std::unique_ptr<Connection> brake_;
};

/// The default queue's name in SQL.
std::string queue_table(Dialect dialect);

}  // namespace ebbkeep::test
