#pragma once

#include <chrono>
#include <mutex>
#include <optional>

#include "core/time/interval.h"

// Whether the database's clock can be believed. A clock that jumps ahead makes young rows look old.
namespace ebbkeep {

/// A clock may be this far ahead of what is expected.
inline constexpr Duration clock_tolerance = std::chrono::hours{1};
/// After a longer time with no daemon, the clock may have jumped unseen.
inline constexpr Duration longest_gap = std::chrono::days{7};

/// The row of `ebbkeep.clock`.
struct StoredClock {
  std::optional<Instant> believed_at;  ///< The latest time that a daemon believed.
  std::optional<Instant> accepted_at;  ///< When `ensure` last ran, by the database's clock.
  Duration accepted_lead{};            ///< How far that clock was then ahead of the host's.
};

/// Three clocks, read together.
struct ClockReading {
  Instant database;
  Instant host;
  std::chrono::steady_clock::time_point steady;
};

struct ClockVerdict {
  std::optional<Duration> ahead;  ///< Set when nothing may be deleted.
  std::optional<Duration> gap;    ///< Set when no table may be emptied.
};

/// Follows the database's clock for the life of a process. Thread-safe.
class ClockWatch {
 public:
  /// Only a process that is meant to run all the time can take a gap for a sign of trouble.
  explicit ClockWatch(bool continuous = false) : continuous_(continuous) {}

  [[nodiscard]] bool continuous() const { return continuous_; }
  ClockVerdict judge(const ClockReading& reading, const StoredClock& stored);

 private:
  bool continuous_;
  std::mutex mutex_;
  std::optional<ClockReading> believed_;
  std::optional<Instant> accepted_at_;  ///< The acceptance that has been taken into account.
  std::optional<Duration> gap_;
};

}  // namespace ebbkeep
