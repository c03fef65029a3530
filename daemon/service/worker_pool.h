#pragma once

#include <functional>
#include <memory>
#include <stop_token>

#include "core/schedule/rate_limiter.h"
#include "core/schedule/task.h"
#include "drivers/db/session.h"

namespace ebbkeep {

struct Assignment {
  std::shared_ptr<const Config> config;
  std::stop_token stop;
  std::function<TaskOutcome(Session&)> work;
  /// Always called, on the pool's thread. What `work` or connecting threw is the outcome's error.
  std::function<void(const TaskOutcome&)> done;
};

/// Threads that run assignments in the order given, and the connections that they keep between assignments.
class WorkerPool {
 public:
  /// An assignment that works in parallel borrows the slots of the threads that are idle. `rate` must outlive the pool.
  WorkerPool(int threads, RateLimiter& rate);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();

  /// Waits for every assignment to end. None runs afterwards.
  void join();
  void submit(Assignment assignment);
  [[nodiscard]] bool idle() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ebbkeep
