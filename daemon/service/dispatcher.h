#pragma once

#include <compare>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "daemon/service/worker_pool.h"

namespace ebbkeep {

/// What the dispatcher needs from the event loop. `post` may be called from any thread.
struct Loop {
  std::function<void(std::function<void()>)> post;
  std::function<void(Duration, std::function<void()>)> after;
};

/// One task on one table or aggregate, or on all of them when the name is empty.
struct Unit {
  std::string task;
  std::string name;

  auto operator<=>(const Unit&) const = default;
};

/// How a unit's work went.
struct Ending {
  Duration took{};
  std::optional<std::string> error;
  std::optional<Fault> fault;
};

/// Hands database work to threads and brings the outcome back to the loop. A unit never runs twice at once.
class Dispatcher {
 public:
  /// Light work and the drift check each have a connection of their own, so that heavy work starves neither.
  enum class Weight { light, drift, heavy };
  /// Runs on a thread, and returns what to do on the loop with its result.
  using Work = std::function<std::function<void()>(Session&)>;

  explicit Dispatcher(Loop loop) : loop_(std::move(loop)) {}
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  /// Stops all work and waits for the threads.
  ~Dispatcher();

  /// Later work runs under this configuration.
  void configure(std::shared_ptr<const Config> config);

  /// False, doing nothing, while the unit is running or queued. `ended` follows the work's own continuation.
  bool start(const Unit& unit, Weight weight, Work work, std::function<void(const Ending&)> ended);
  [[nodiscard]] bool busy(const Unit& unit) const { return running_.contains(unit); }
  void stop_if(const std::function<bool(const Unit&)>& condition);

 private:
  Loop loop_;
  std::shared_ptr<const Config> config_;
  std::shared_ptr<WorkerSlots> slots_;
  std::map<Unit, std::stop_source> running_;
  std::map<Weight, WorkerPool> pools_;
};

}  // namespace ebbkeep
