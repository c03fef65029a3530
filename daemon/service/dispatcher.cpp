#include "daemon/service/dispatcher.h"

namespace ebbkeep {

void Dispatcher::stop() {
  stop_if([](const Unit&) { return true; });
  reading_.join();
}

void Dispatcher::configure(std::shared_ptr<const Config> config) {
  if (!config_ || config_->daemon.workers != config->daemon.workers) bulk_.emplace_back(config->daemon.workers, rate_);
  config_ = std::move(config);
}

WorkerPool& Dispatcher::pool_for(Task task) {
  if (task == Task::sample || task == Task::survey) return reading_;
  return task == Task::drift || task == Task::estimate ? drift_ : task == Task::watch ? watch_ : bulk_.back();
}

void Dispatcher::start(const Unit& unit, std::function<TaskOutcome(Session&)> work,
                       std::function<void(const TaskOutcome&)> ended) {
  const auto [entry, fresh] = running_.try_emplace(unit);
  if (!fresh) return;
  const auto done = [this, unit, ended = std::move(ended)](const TaskOutcome& outcome) {
    loop_.post([this, unit, ended, outcome] {
      running_.erase(unit);
      while (bulk_.size() > 1 && bulk_.front().idle()) bulk_.pop_front();
      ended(outcome);
    });
  };
  pool_for(unit.task).submit({config_, entry->second.get_token(), std::move(work), done});
}

std::set<Unit> Dispatcher::running() const {
  std::set<Unit> units;
  for (const auto& [unit, stop] : running_) units.insert(units.end(), unit);
  return units;
}

void Dispatcher::stop_if(const std::function<bool(const Unit&)>& condition) {
  for (auto& [unit, stop] : running_) {
    if (condition(unit)) stop.request_stop();
  }
}

}  // namespace ebbkeep
