#include "core/schedule/schedule.h"

#include <algorithm>
#include <array>

#include "core/model/expiry.h"
#include "core/plan/mechanism.h"
#include "core/plan/planner.h"

namespace ebbkeep {
namespace {

using namespace std::chrono_literals;
using Action = Decision::Action;

/// How soon work that a hold or a lost connection ended is tried again, at most.
constexpr Duration retry_pause = 5s;
constexpr Duration longest_wait_behind_job = 700ms;

/// A table whose retention step is waiting is left alone: that shows as drift, and is no failed run.
bool may_purge(const Table& table, const Server& server) {
  return table.relation.exists() && !(table.record && table.record->converting) &&
         std::holds_alternative<Expiry>(common_expiry(table.declared.expiry, table.in_force, server.now));
}

class Decider {
 public:
  Decider(const std::set<Unit>& wanted, const Survey& survey, const Agenda& agenda)
      : wanted_(wanted), survey_(survey), agenda_(agenda), server_(survey.catalog.server) {}

  std::vector<Decision> decide() {
    for (const Table& table : survey_.catalog.tables) consider(table);
    for (const AggregateWork& aggregate : survey_.aggregates) consider(aggregate);
    return std::move(decisions_);
  }

 private:
  /// `timer` is the task whose timer wants the unit.
  [[nodiscard]] bool due(const Unit& unit, Task timer) const {
    return (wanted_.contains({timer, ""}) || wanted_.contains(unit)) && !agenda_.resting.contains(unit) &&
           !agenda_.running.contains(unit);
  }

  [[nodiscard]] bool runs_here(const Unit& unit, const std::optional<NativeJob>& job) const {
    return job && (needs_running(*job, server_) || (agenda_.taken_over.contains(unit) && !job->paused));
  }

  [[nodiscard]] bool purges_here(const Unit& unit, const Table& table) const {
    if (!may_purge(table, server_)) return false;
    if (mechanism(table, server_) != Mechanism::native) return true;
    const std::optional<NativeJob>& job = table.relation.hypertable.value().retention_job;
    return runs_here(unit, job) || (job && postponed(*job) && !job->paused);
  }

  /// Only a real run finds what is wrong with a table, or clears what was, so one must have gone well first.
  void run_unless_idle(const Unit& unit) {
    const bool idle = survey_.without_work.contains(unit) && agenda_.idle.contains(unit);
    decisions_.push_back({unit, idle ? Action::skip : Action::run});
  }

  void consider(const Table& table) {
    const std::string& name = table.declared.name;
    const Unit drain{Task::drain, name};
    if (due(drain, Task::drain) && table.declared.writes.deferred && table.relation.exists()) run_unless_idle(drain);

    const auto everyone = survey_.retention_holds.find("");
    const bool held = everyone != survey_.retention_holds.end() || survey_.retention_holds.contains(name);
    if (const Unit purge{Task::retention, name}; due(purge, Task::retention)) {
      !held&& purges_here(purge, table) ? run_unless_idle(purge) : decisions_.push_back({purge, Action::leave});
    }

    const Unit compress{Task::compression_job, name};
    const bool outside_window = everyone != survey_.retention_holds.end() && everyone->second.reason == "window";
    if (due(compress, Task::retention) && !outside_window && table.relation.hypertable &&
        runs_here(compress, table.relation.hypertable->compression_job)) {
      decisions_.push_back({compress});
    }
  }

  /// An aggregate waits for its source, whose refresh starts another round when it ends.
  void consider(const AggregateWork& aggregate) {
    const Unit source{Task::refresh, aggregate.source.value_or("")};
    if (agenda_.running.contains(source) || std::ranges::count(decisions_, source, &Decision::unit) > 0) return;
    const Unit unit{aggregate.due ? Task::refresh : Task::refresh_job, aggregate.name};
    if (due(unit, Task::refresh) && (aggregate.due || runs_here(unit, aggregate.job))) decisions_.push_back({unit});
  }

  const std::set<Unit>& wanted_;
  const Survey& survey_;
  const Agenda& agenda_;
  const Server& server_;
  std::vector<Decision> decisions_;
};

/// Aggregates keep their own schedules; this is how often the daemon looks for one that is due.
Duration refresh_period(const Config& config) {
  Duration period = std::min<Duration>(config.daemon.sample_every, 1min);
  for (const AggregateDeclaration& aggregate : config.aggregates) {
    if (!aggregate.schedule_interval) continue;
    period = std::min(period, std::max<Duration>(nominal(*aggregate.schedule_interval) / 4, 100ms));
  }
  return period;
}

}  // namespace

std::string_view to_string(Task task) {
  constexpr std::array names{"sample",    "survey", "drift",   "watch",           "estimate",
                             "retention", "drain",  "refresh", "compression job", "refresh job"};
  return names.at(static_cast<std::size_t>(task));
}

std::vector<Decision> decide(const std::set<Unit>& wanted, const Survey& survey, const Agenda& agenda) {
  if (survey.clock_hold) return {};
  return Decider(wanted, survey, agenda).decide();
}

Duration period_of(Task task, const Config& config) {
  switch (task) {
    case Task::drift:
      return config.daemon.drift_every;
    case Task::retention:
    case Task::compression_job:
      return config.daemon.retention_every;
    case Task::drain:
      return config.daemon.drain_every;
    case Task::refresh:
    case Task::refresh_job:
      return refresh_period(config);
    case Task::estimate:
      return 6 * config.daemon.drift_every;
    case Task::sample:
    case Task::survey:
    case Task::watch:
      break;
  }
  return config.daemon.sample_every;
}

std::optional<Duration> rest_after(Task task, const TaskOutcome& outcome, const Config& config) {
  if (outcome.interruption == TaskOutcome::Interruption::stopped) return Duration{};
  if (outcome.hold || outcome.interruption == TaskOutcome::Interruption::disconnected) {
    return std::min(period_of(task, config), retry_pause);
  }
  if (task == Task::drift && outcome.error) return std::min(period_of(task, config), 6 * retry_pause);
  // The end of a refresh starts a new round of all aggregates, which keeps their order.
  if (outcome.error || !outcome.more || task == Task::refresh) return std::nullopt;
  // A purge leaves the server half of the time.
  return task == Task::retention ? outcome.took : Duration{};
}

Duration back_off(Duration previous, Duration shortest, Duration longest) {
  return std::min(std::max(2 * previous, shortest), longest);
}

bool needs_running(const NativeJob& job, const Server& server) {
  return server.timescale == Timescale::full && !server.scheduler_running && !server.restoring && !job.paused &&
         job.next_start <= server.now;
}

bool job_must_wait(const Table& table, const Server& server) {
  JobEnvironment environment{.stopped_by_pause = true};
  // The planner judged the owner's zone when it put this time column in force.
  if (table.in_force && table.in_force->time == table.declared.expiry.time) environment.zone_lead = Duration{};
  return job_overreaches(table, server, environment);
}

std::optional<Instant> retention_job_start(const Table& table, const Server& server) {
  const std::optional<Hypertable>& live = table.relation.hypertable;
  if (server.timescale != Timescale::full || server.restoring || server.read_only || !table.relation.rights.owner ||
      !live || !live->retention_job) {
    return std::nullopt;
  }
  const NativeJob& job = *live->retention_job;
  if (job.paused || job.running) return std::nullopt;
  if (job_must_wait(table, server)) return postponed(job) ? std::nullopt : std::optional(postponed_start);
  if (!table.declared.expiry.retention) return std::nullopt;
  const bool stands_in = !job.by_creation && may_purge(table, server) && defects(table, server).empty();
  const bool done_for_now = !job.failing && job.last_success && *job.last_success + nominal(job.schedule) > server.now;
  if (postponed(job) == (stands_in || done_for_now)) return std::nullopt;
  return postponed(job) ? server.now : postponed_start;
}

bool must_give_way(const JobWaits& waits) {
  return waits.behind && std::max(waits.own, waits.behind) >= longest_wait_behind_job;
}

Duration watch_period(bool job_running) {
  return job_running ? 200ms : 1000ms;
}

}  // namespace ebbkeep
