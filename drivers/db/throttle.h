#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/schedule/hold.h"
#include "core/schedule/rate_limiter.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// Applies [limits] to one stretch of bulk work. Call it between transactions.
class Throttle {
 public:
  explicit Throttle(Session& session) : session_(session) {}

  /// What holds work back now. Cheap enough to call before every batch.
  std::optional<Hold> hold();
  /// Sleeps until nothing holds work back, reporting the reason as the stage.
  void wait(const OnProgress& progress);
  /// Counts rows just done, and sleeps as long as `max_rows_per_second` asks. All work with the same `Session::rate`
  /// shares it.
  void pace(std::int64_t rows);

 private:
  using Clock = std::chrono::steady_clock;

  Session& session_;
  std::vector<std::unique_ptr<Connection>> replicas_;  ///< MySQL: one for each of `limits.replicas`, once reached.
  Clock::time_point clear_until_;
  Clock::time_point working_since_ = Clock::now();
};

/// A hold while the host's clock is outside `limits.window`.
std::optional<Hold> outside_window(const Limits& limits);

/// Set when there are or may be replicas whose lag cannot be read.
std::optional<Problem> unreadable_lag(Session& session);

}  // namespace ebbkeep
