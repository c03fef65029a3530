#include "daemon/service/worker_pool.h"

#include <utility>  // Asio 1.74 uses it without including it.

#include <atomic>
#include <thread>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace ebbkeep {
namespace {

using Interruption = TaskOutcome::Interruption;

Interruption interruption_by(const DatabaseError& error) {
  if (error.fault() == Fault::stopped) return Interruption::stopped;
  return error.ends_session() ? Interruption::disconnected : Interruption::none;
}

/// One thread's connection, kept from one assignment to the next while it works and suits the configuration.
class Worker {
 public:
  TaskOutcome run(const Assignment& job, WorkerSlots& slots, RateLimiter& rate) {
    // A connection answers to one stop source for life, so a stopped one is replaced.
    if (stop_.stop_requested()) {
      db_.reset();
      stop_ = {};
    }
    const std::stop_callback link(job.stop, [this] { stop_.request_stop(); });
    try {
      if (job.stop.stop_requested()) throw DatabaseError(Fault::stopped, "", "stopped");
      prepare(*job.config);
      Session session{*db_, *job.config, stop_.get_token(), &slots, {}, &rate, "run"};
      const auto started = std::chrono::steady_clock::now();
      TaskOutcome outcome = job.work(session);
      outcome.took = std::chrono::duration_cast<Duration>(std::chrono::steady_clock::now() - started);
      return outcome;
    } catch (const DatabaseError& error) {
      db_.reset();
      return {.error = error.what(), .interruption = interruption_by(error)};
    } catch (const std::exception& error) {
      db_.reset();
      return {.error = error.what()};
    }
  }

 private:
  void prepare(const Config& config) {
    if (db_ && endpoint_ == config.database && lock_timeout_ == config.limits.lock_timeout && reusable(*db_)) return;
    db_.reset();
    endpoint_ = config.database;
    lock_timeout_ = config.limits.lock_timeout;
    db_ = connect(endpoint_, lock_timeout_, stop_.get_token());
  }

  std::stop_source stop_;
  Endpoint endpoint_;
  Duration lock_timeout_{};
  std::unique_ptr<Connection> db_;
};

}  // namespace

struct WorkerPool::State {
  State(int count, RateLimiter& limiter) : slots(count), rate(limiter), threads(static_cast<std::size_t>(count)) {}

  WorkerSlots slots;
  RateLimiter& rate;
  std::atomic<int> unfinished = 0;
  boost::asio::thread_pool threads;
};

WorkerPool::WorkerPool(int threads, RateLimiter& rate) : state_(std::make_unique<State>(threads, rate)) {}

WorkerPool::~WorkerPool() {
  join();
}

void WorkerPool::join() {
  state_->threads.join();
}

void WorkerPool::submit(Assignment assignment) {
  ++state_->unfinished;
  boost::asio::post(state_->threads, [&state = *state_, job = std::move(assignment)] {
    thread_local Worker worker;
    // Only an assignment that works in parallel takes more than its own slot, so this seldom waits.
    while (!state.slots.try_acquire()) std::this_thread::sleep_for(std::chrono::milliseconds{20});
    const TaskOutcome outcome = worker.run(job, state.slots, state.rate);
    state.slots.release();
    --state.unfinished;
    job.done(outcome);
  });
}

bool WorkerPool::idle() const {
  return state_->unfinished == 0;
}

}  // namespace ebbkeep
