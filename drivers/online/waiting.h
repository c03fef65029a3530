#pragma once

#include <chrono>
#include <functional>
#include <stdexcept>
#include <string>

#include "drivers/db/session.h"

// How long an online copy waits for others, and whom it names when it gives up.
namespace ebbkeep::online {

/// `max_swap_wait` has passed. The message names the cause.
struct GaveUp : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class WaitLimit {
 public:
  using Clock = std::chrono::steady_clock;

  /// No limit.
  WaitLimit() = default;
  /// `max_swap_wait` from now.
  explicit WaitLimit(const Limits& limits) : length_(limits.max_swap_wait), start_(Clock::now()) {}

  [[nodiscard]] bool reached() const { return std::chrono::floor<Duration>(Clock::now() - start_) >= length_; }
  /// Throws GaveUp if the limit has been reached.
  void check(const std::function<std::string()>& cause) const;
  /// Runs `pause` without counting its time.
  void excluding(const std::function<void()>& pause);

 private:
  Duration length_ = Duration::max();
  Clock::time_point start_;
};

/// Runs a whole transaction on `table` again until it gets its locks, or throws GaveUp.
void retry_until_locked(Session& session, const QualifiedName& table, const WaitLimit& limit,
                        const std::function<void(int attempt)>& transaction);

/// Who holds the oldest snapshot or transaction, in words. Call it outside a transaction.
std::string oldest_snapshot(Connection& db);

}  // namespace ebbkeep::online
