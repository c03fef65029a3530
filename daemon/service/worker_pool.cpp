#include "daemon/service/worker_pool.h"

#include "core/schedule/rate_limiter.h"

namespace ebbkeep {
namespace {

RateLimiter rate;

/// One thread's connection, kept from job to job while it works and suits the job's configuration.
class Worker {
 public:
  std::exception_ptr run(const Assignment& job) {
    // A connection answers to one stop source for life, so a stopped one is replaced.
    if (stop_.stop_requested()) {
      db_.reset();
      stop_ = {};
    }
    const std::stop_callback link(job.stop, [this] { stop_.request_stop(); });
    try {
      if (job.stop.stop_requested()) throw DatabaseError(Fault::stopped, "", "stopped");
      prepare(*job.config);
      Session session{*db_, *job.config, stop_.get_token(), job.slots.get(), {}, &rate, "run"};
      job.work(session);
      return nullptr;
    } catch (...) {
      db_.reset();
      return std::current_exception();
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

void WorkerPool::widen(int threads) {
  while (std::ssize(threads_) < threads)
    threads_.emplace_back([this](const std::stop_token& closing) { serve(closing); });
}

void WorkerPool::submit(Assignment job) {
  const std::lock_guard guard(mutex_);
  jobs_.push_back(std::move(job));
  arrived_.notify_one();
}

void WorkerPool::serve(const std::stop_token& closing) {
  Worker worker;
  std::unique_lock guard(mutex_);
  while (arrived_.wait(guard, closing, [this] { return !jobs_.empty(); }) && !closing.stop_requested()) {
    const Assignment job = std::move(jobs_.front());
    jobs_.pop_front();
    guard.unlock();
    // Only a job that works in parallel takes more than its own slot, so this seldom waits.
    while (job.slots && !job.slots->try_acquire()) std::this_thread::sleep_for(std::chrono::milliseconds{20});
    const std::exception_ptr failure = worker.run(job);
    if (job.slots) job.slots->release();
    job.done(failure);
    guard.lock();
  }
}

}  // namespace ebbkeep
