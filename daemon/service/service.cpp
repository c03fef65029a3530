#include "daemon/service/service.h"

#include <utility>  // Asio 1.74 uses it without including it.

#include <malloc.h>
#include <systemd/sd-daemon.h>
#include <csignal>
#include <cstdlib>
#include <thread>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

#include "core/text/text.h"
#include "daemon/output/terminal.h"
#include "daemon/service/metrics_server.h"
#include "daemon/service/tasks.h"
#include "daemon/version.h"

namespace ebbkeep {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using ErrorCode = boost::system::error_code;

/// How long cancelled statements get to roll back. Past it the server does so, on finding the connection closed.
constexpr auto stop_patience = 1500ms;

void notify(const std::string& state) {
  sd_notify(0, state.c_str());
}

class Service {
 public:
  explicit Service(const Arguments& arguments) : arguments_(arguments) {}

  [[noreturn]] void run() {
    await_signal();
    const LoadedConfig loaded = load_config(arguments_.source);
    log(Severity::info, std::string("ebbkeep ") + version() + " started");
    tasks_.emplace(Loop{[this](std::function<void()> work) { asio::post(loop_, std::move(work)); },
                        [this](Duration pause, std::function<void()> work) { after(pause, std::move(work)); }},
                   metrics_, [this](const std::string& status) { set_status(status); });
    adopt(loaded);
    if (std::uint64_t period = 0; sd_watchdog_enabled(0, &period) > 0) {
      every(watchdog_, Duration{period / 3}, [] { notify("WATCHDOG=1"); });
    }
    notify("READY=1\nSTATUS=" + status_);
    loop_.run();
    stop();
  }

 private:
  void after(Duration pause, std::function<void()> work) {
    const auto timer = std::make_shared<asio::steady_timer>(loop_, pause);
    timer->async_wait([timer, work = std::move(work)](const ErrorCode&) { work(); });
  }

  /// Calling it again for a timer replaces that timer's work.
  void every(asio::steady_timer& timer, Duration period, const std::function<void()>& work) {
    timer.expires_after(period);
    timer.async_wait([this, &timer, period, work, expiry = timer.expiry()](const ErrorCode& cancelled) {
      // A wait that had already ended is not cancelled by a new expiry.
      if (cancelled || timer.expiry() != expiry) return;
      every(timer, period, work);
      work();
    });
  }

  void await_signal() {
    signals_.async_wait([this](const ErrorCode&, int number) {
      if (number != SIGHUP) return loop_.stop();
      reload();
      await_signal();
    });
  }

  void adopt(const LoadedConfig& loaded) {
    const Config& config = loaded.config;
    for (const std::string& warning : loaded.warnings) log(Severity::warning, warning);
    tasks_->configure(config);
    metrics_.set(Metric::config_last_reload_successful, {}, 1);
    for (const Task task : {Task::sample, Task::drift, Task::estimate, Task::retention, Task::drain, Task::refresh}) {
      every(timers_.try_emplace(task, loop_).first->second, period_of(task, config),
            [this, task] { tasks_->run(task); });
    }
    listen(config.daemon.listen);
  }

  /// Work matters more than its metrics, so a port that is taken only gets tried again.
  void listen(const std::optional<std::string>& address) {
    try {
      if (server_ && server_->address() != address) server_.reset();
      if (!server_ && address) server_.emplace(*address, [this] { return metrics_.exposition(); });
      rebind_.expires_at({});
      if (notices_.update("listen", {}) && address) log(Severity::info, "serving metrics on " + *address);
    } catch (const std::exception&) {
      notices_.update("listen", {{Severity::error,
                                  "cannot serve metrics on " + address.value() +
                                      ": the address is in use or not this host's; free it, or change daemon.listen"}});
      every(rebind_, 2s, [this, address] { listen(address); });
    }
  }

  void reload() {
    notify("RELOADING=1");
    std::string outcome;
    try {
      const LoadedConfig loaded = load_config(arguments_.source);
      adopt(loaded);
      log(Severity::info, "reloaded the configuration: " + counted(std::ssize(loaded.config.tables), "table") + ", " +
                              counted(std::ssize(loaded.config.aggregates), "aggregate"));
    } catch (const ConfigError& error) {
      for (const std::string& line : error.errors()) log(Severity::error, line);
      log(Severity::error, "reload failed; the previous configuration stays in force");
      metrics_.set(Metric::config_last_reload_successful, {}, 0);
      outcome = "; the last reload failed";
    }
    reload_outcome_ = outcome;
    notify("READY=1\nSTATUS=" + status_ + reload_outcome_);
  }

  void set_status(const std::string& status) {
    status_ = printable(status);
    notify("STATUS=" + status_ + reload_outcome_);
  }

  /// Ends the process itself: threads stuck on a dead network are not worth waiting for.
  [[noreturn]] void stop() {
    notify("STOPPING=1");
    log(Severity::info, "stopping");
    if (arguments_.json) print_raw("{\"ok\": true}\n");
    std::thread([] {
      std::this_thread::sleep_for(stop_patience);
      std::_Exit(EXIT_SUCCESS);
    }).detach();
    server_.reset();
    tasks_->stop();
    tasks_.reset();
    std::exit(EXIT_SUCCESS);
  }

  const Arguments& arguments_;
  asio::io_context loop_{1};
  asio::signal_set signals_{loop_, SIGHUP, SIGINT, SIGTERM};
  asio::steady_timer watchdog_{loop_};
  asio::steady_timer rebind_{loop_};
  std::map<Task, asio::steady_timer> timers_;
  Metrics metrics_;
  std::optional<MetricsServer> server_;
  Notices notices_;
  std::string status_ = "connecting to the database";
  std::string reload_outcome_;
  std::optional<Tasks> tasks_;
};

}  // namespace

void run_service(const Arguments& arguments) {
  // The threads mostly wait, so a heap for each would only hold memory.
  mallopt(M_ARENA_MAX, 2);
  // Left to adapt, this threshold rises with the largest block freed, and a drain's buffers are then never given back.
  mallopt(M_MMAP_THRESHOLD, 128 * 1024);
  std::signal(SIGPIPE, SIG_IGN);
  start_log();
  Service(arguments).run();
}

}  // namespace ebbkeep
