#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include "drivers/db/session.h"

namespace ebbkeep {

struct Assignment {
  std::shared_ptr<const Config> config;
  std::shared_ptr<WorkerSlots> slots;  ///< One is held while it runs. May be empty.
  std::stop_token stop;
  std::function<void(Session&)> work;
  /// Always called, on the lane's thread, with what `work` or connecting threw.
  std::function<void(std::exception_ptr)> done;
};

/// Threads that run jobs in the order given, each with a connection of its own, made when needed.
class WorkerPool {
 public:
  /// Starts threads until there are this many.
  void widen(int threads);
  void submit(Assignment job);

 private:
  void serve(const std::stop_token& closing);

  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Assignment> jobs_;
  std::vector<std::jthread> threads_;
};

}  // namespace ebbkeep
