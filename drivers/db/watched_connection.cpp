#include <sys/socket.h>

#include <algorithm>
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>

#include "drivers/db/wire.h"

namespace ebbkeep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// How often a long statement is checked for life. Two failed checks in a row end it.
constexpr auto life_check_period = 5s;

/// The second connection, through which a long statement is observed.
class Observer {
 public:
  Observer(Dial dial, Endpoint endpoint, Duration lock_timeout)
      : dial_(dial), endpoint_(std::move(endpoint)), lock_timeout_(lock_timeout) {}

  /// A server that refuses the observer is alive, and gets the benefit of the doubt. One that stays silent does not.
  Activity look_at(const Wire& wire) {
    Activity activity = Activity::gone;
    const bool answered = ask([&](Wire& observer) { activity = wire.activity(observer); });
    return answered || Clock::now() - used_ >= connect_timeout - 1s ? activity : Activity::working;
  }

  void evict(const Wire& wire) {
    if (wire_) ask([&](Wire& observer) { wire.evict(observer); });
  }

  void close_if_unused() {
    if (Clock::now() - used_ > 2 * life_check_period) wire_.reset();
  }

 private:
  bool ask(const std::function<void(Wire&)>& question) {
    used_ = Clock::now();
    try {
      if (!wire_) wire_ = dial_(endpoint_, lock_timeout_);
      const int socket = wire_->socket();
      auto answer = std::async(std::launch::async, [&] { question(*wire_); });
      if (answer.wait_for(connect_timeout) == std::future_status::timeout) ::shutdown(socket, SHUT_RDWR);
      answer.get();
      return true;
    } catch (const DatabaseError&) {
      wire_.reset();
      return false;
    }
  }

  Dial dial_;
  Endpoint endpoint_;
  Duration lock_timeout_;
  std::unique_ptr<Wire> wire_;
  Clock::time_point used_;
};

class WatchedConnection final : public Connection {
 public:
  WatchedConnection(Dial dial, const Endpoint& endpoint, Duration lock_timeout, std::stop_token stop)
      : dialect_(endpoint.dialect),
        lock_timeout_(lock_timeout),
        stop_(std::move(stop)),
        wire_(dial(endpoint, lock_timeout)),
        observer_(dial, endpoint, lock_timeout),
        watcher_([this](const std::stop_token& closing) { keep_watch(closing); }) {}

  [[nodiscard]] Dialect dialect() const override { return dialect_; }
  [[nodiscard]] bool in_transaction() const override { return in_transaction_; }
  [[nodiscard]] bool folds_names() const override { return wire_->folds_names(); }

  Result run(std::string_view sql, const Parameters& parameters) override {
    Result result;
    use([&](Wire& wire) { result = wire.execute(sql, parameters); });
    return result;
  }

  void use(const std::function<void(Wire&)>& work, bool stoppable = true) {
    if (stoppable && stop_.stop_requested()) throw DatabaseError(Fault::stopped, "", "stopped");
    const auto now = Clock::now();
    const bool bound_locks = stoppable && !wire_->bounds_lock_waits();
    start({.running = true, .stoppable = stoppable, .bound_locks = bound_locks, .unblocked = now, .checked = now});
    try {
      work(*wire_);
    } catch (const DatabaseError& error) {
      const Statement failed = finish();
      if (stoppable && stop_.stop_requested()) throw DatabaseError(Fault::stopped, error.code(), "stopped");
      if (failed.misses >= 2) throw DatabaseError(Fault::connection, "", "the server stopped answering");
      if (failed.timed_out && error.fault() == Fault::statement_timeout) {
        throw DatabaseError(Fault::lock_timeout, error.code(), "canceling statement due to lock timeout");
      }
      throw;
    } catch (...) {
      finish();
      throw;
    }
    finish();
  }

 private:
  struct Statement {
    bool running = false;
    bool stoppable = false;
    bool bound_locks = false;
    Clock::time_point unblocked;  ///< When it was last known not to wait for a lock.
    Clock::time_point checked;
    int misses = 0;
    bool timed_out = false;
  };

  void begin() override {
    if (in_transaction_) throw std::logic_error("a transaction is already open");
    use([](Wire& wire) { wire.begin(); });
    in_transaction_ = true;
  }

  void end(bool commit) override {
    in_transaction_ = false;
    use([&](Wire& wire) { wire.end(commit); }, false);
  }

  bool lock(std::string_view name, bool wait) override {
    bool taken = false;
    use([&](Wire& wire) { taken = wire.lock(name, wait); });
    return taken;
  }

  void start(const Statement& statement) {
    const std::lock_guard guard(mutex_);
    statement_ = statement;
    ++serial_;
  }

  Statement finish() {
    const std::lock_guard guard(mutex_);
    statement_.running = false;
    return statement_;
  }

  void keep_watch(const std::stop_token& closing) {
    const Duration tick = std::clamp<Duration>(lock_timeout_ / 4, 10ms, 125ms);
    std::unique_lock guard(mutex_);
    std::condition_variable_any never;
    while (!never.wait_for(guard, closing, tick, [&] { return closing.stop_requested(); })) {
      if (!statement_.running) {
        observer_.close_if_unused();
      } else if (statement_.stoppable && stop_.stop_requested()) {
        cancel();
      } else if (Clock::now() - statement_.checked >= (statement_.bound_locks ? tick : life_check_period)) {
        const std::uint64_t serial = serial_;
        guard.unlock();
        const Activity activity = observer_.look_at(*wire_);
        guard.lock();
        if (statement_.running && serial == serial_) judge(activity);
      }
    }
  }

  void judge(Activity activity) {
    const auto now = Clock::now();
    if (activity == Activity::gone) {
      // `checked` stays, so that a statement not yet seen by the server is not given up within moments.
      if (now - statement_.checked < life_check_period) return;
      if (++statement_.misses >= 2) {
        ::shutdown(wire_->socket(), SHUT_RDWR);
        observer_.evict(*wire_);
      }
    } else {
      statement_.misses = 0;
    }
    statement_.checked = now;
    if (activity != Activity::waiting_for_lock) {
      statement_.unblocked = now;
    } else if (statement_.bound_locks && now - statement_.unblocked >= lock_timeout_) {
      statement_.timed_out = true;
      cancel();
    }
  }

  /// Called with the mutex held, so that a late cancellation cannot hit the next statement.
  void cancel() {
    try {
      wire_->cancel();
    } catch (const DatabaseError&) {
      // The next tick tries again.
    }
  }

  Dialect dialect_;
  Duration lock_timeout_;
  std::stop_token stop_;
  std::unique_ptr<Wire> wire_;
  bool in_transaction_ = false;
  Observer observer_;
  std::mutex mutex_;
  Statement statement_;
  std::uint64_t serial_ = 0;
  std::jthread watcher_;
};

}  // namespace

std::unique_ptr<Connection> watch(Dial dial, const Endpoint& endpoint, Duration lock_timeout,
                                  const std::stop_token& stop) {
  return std::make_unique<WatchedConnection>(dial, endpoint, lock_timeout, stop);
}

void use_wire(Connection& db, const std::function<void(Wire&)>& work) {
  dynamic_cast<WatchedConnection&>(db).use(work);
}

}  // namespace ebbkeep
