#include "daemon/service/dispatcher.h"

namespace ebbkeep {
namespace {

Ending ending_of(const std::exception_ptr& failure) {
  try {
    if (failure) std::rethrow_exception(failure);
    return {};
  } catch (const DatabaseError& error) {
    return {.error = error.what(), .fault = error.fault()};
  } catch (const std::exception& error) {
    return {.error = error.what()};
  }
}

}  // namespace

Dispatcher::~Dispatcher() {
  stop_if([](const Unit&) { return true; });
}

void Dispatcher::configure(std::shared_ptr<const Config> config) {
  const int workers = config->daemon.workers;
  if (!config_ || config_->daemon.workers != workers) slots_ = std::make_shared<WorkerSlots>(workers);
  config_ = std::move(config);
  pools_[Weight::light].widen(1);
  pools_[Weight::drift].widen(1);
  pools_[Weight::heavy].widen(workers);
}

bool Dispatcher::start(const Unit& unit, Weight weight, Work work, std::function<void(const Ending&)> ended) {
  const auto [entry, fresh] = running_.try_emplace(unit);
  if (!fresh) return false;
  struct Yield {
    std::function<void()> continuation;
    Duration took{};
  };
  const auto result = std::make_shared<Yield>();
  const auto run = [result, work = std::move(work)](Session& session) {
    const auto started = std::chrono::steady_clock::now();
    result->continuation = work(session);
    result->took = std::chrono::duration_cast<Duration>(std::chrono::steady_clock::now() - started);
  };
  const auto done = [this, unit, result, ended = std::move(ended)](const std::exception_ptr& failure) {
    Ending ending = ending_of(failure);
    ending.took = result->took;
    loop_.post([this, unit, result, ended, ending] {
      running_.erase(unit);
      if (result->continuation) result->continuation();
      ended(ending);
    });
  };
  pools_.at(weight).submit({config_, weight == Weight::heavy ? slots_ : nullptr, entry->second.get_token(), run, done});
  return true;
}

void Dispatcher::stop_if(const std::function<bool(const Unit&)>& condition) {
  for (auto& [unit, stop] : running_) {
    if (condition(unit)) stop.request_stop();
  }
}

}  // namespace ebbkeep
