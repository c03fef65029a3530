#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <mutex>

#include "core/time/interval.h"

namespace ebbkeep {

/// Shares a rate of rows among threads.
class RateLimiter {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// Charges for rows whose work began at `started`, and returns when the next work may begin. Idle time earns nothing.
  Time charge(Time started, std::int64_t rows, std::int64_t rows_per_second) {
    const std::lock_guard guard(mutex_);
    spent_until_ = std::max(spent_until_, started) + Duration{std::chrono::seconds{1}} * rows / rows_per_second;
    return spent_until_;
  }

 private:
  std::mutex mutex_;
  Time spent_until_;
};

}  // namespace ebbkeep
