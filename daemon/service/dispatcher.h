#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <set>

#include "daemon/service/worker_pool.h"

namespace ebbkeep {

/// What the dispatcher needs from the event loop. `post` may be called from any thread.
struct Loop {
  std::function<void(std::function<void()>)> post;
  std::function<void(Duration, std::function<void()>)> after;
};

/// Hands database work to threads and brings the outcome back to the loop. A unit never runs twice at once.
class Dispatcher {
 public:
  explicit Dispatcher(Loop loop) : loop_(std::move(loop)) {}
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher() { stop(); }

  /// Stops all work, and waits until the thread that samples has ended. The destructor waits for the others.
  void stop();

  /// Later work runs under this configuration.
  void configure(std::shared_ptr<const Config> config);

  /// Runs `work` on a thread and then `ended` on the loop. Does nothing while the unit is running or queued.
  void start(const Unit& unit, std::function<TaskOutcome(Session&)> work,
             std::function<void(const TaskOutcome&)> ended);
  [[nodiscard]] bool busy(const Unit& unit) const { return running_.contains(unit); }
  [[nodiscard]] std::set<Unit> running() const;
  void stop_if(const std::function<bool(const Unit&)>& condition);

 private:
  WorkerPool& pool_for(Task task);

  Loop loop_;
  std::shared_ptr<const Config> config_;
  std::map<Unit, std::stop_source> running_;
  RateLimiter rate_;
  // Reading, the drift check and the watch each have a thread of their own, so that bulk work starves none of them.
  WorkerPool reading_{1, rate_};
  WorkerPool drift_{1, rate_};
  WorkerPool watch_{1, rate_};
  /// The last has `daemon.workers` threads. Those before it finish what they were given before that setting changed.
  std::list<WorkerPool> bulk_;
};

}  // namespace ebbkeep
