#include "daemon/service/tasks.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "core/plan/authorship.h"
#include "daemon/service/run_task.h"
#include "drivers/catalog/inspect.h"
#include "drivers/state/schema.h"
#include "drivers/timescale/native_job_schedule.h"

namespace ebbkeep {
namespace {

using namespace std::chrono_literals;
using Interruption = TaskOutcome::Interruption;

/// A table without a backlog is looked at only in one sample of this many, since that costs a query for each table.
constexpr int samples_per_full_sample = 20;

struct Sample {
  std::optional<std::string> lockout;  ///< Why the catalog cannot be read, when that will not pass by itself.
  Catalog catalog;
  std::optional<Hold> clock_hold;
  std::vector<std::string> job_troubles;
  std::vector<Pause> pauses;
  Overview overview;
};

TaskOutcome leave(Session& session) {
  for (const std::string& table : leave_database(session))
    log(Severity::info,
        table + ": its retention job stays postponed, since it could drop rows that are kept or not yet counted");
  return {};
}

bool applied_any(const EnsureReport& report) {
  return std::ranges::any_of(report.plans,
                             [](const Plan& plan) { return !plan.steps.empty() && plan.steps.front().applied; });
}

}  // namespace

Tasks::Tasks(const Loop& loop, Metrics& metrics, std::function<void(const std::string&)> on_status)
    : loop_(loop), metrics_(metrics), reporter_(metrics), on_status_(std::move(on_status)), dispatcher_(loop) {}

void Tasks::configure(const Config& config) {
  loaded_ = std::make_shared<const Config>(config);
  adopt(config);
}

void Tasks::adopt(const Config& config) {
  const std::shared_ptr<const Config> previous = std::exchange(config_, std::make_shared<const Config>(config));
  const bool same_database =
      previous && previous->database == config.database && previous->table_prefix == config.table_prefix;
  const auto outdated = [&](const std::string& name) {
    if (!same_database) return true;
    const TableDeclaration* was = previous->table(name);
    const TableDeclaration* is = config.table(name);
    return was != nullptr &&
           (is == nullptr || fingerprint(*was) != fingerprint(*is) || was->drop_partitions != is->drop_partitions);
  };
  dispatcher_.stop_if([&](const Unit& unit) { return outdated(unit.name); });
  if (previous && previous->database != config.database && holds_jobs_)
    dispatcher_.start({Task::sample, "leaving"}, leave, [](const TaskOutcome&) {});
  jobs_reviewed_ = false;
  std::erase_if(cursors_, [&](const auto& entry) { return outdated(entry.first); });
  std::erase_if(agenda_.taken_over, [&](const auto& entry) { return outdated(entry.first.name); });
  agenda_.idle.clear();
  caught_up_.clear();
  dispatcher_.configure(config_);
  reporter_.declare(config);
  if (!same_database) health_ = Health::unknown;
  if (!same_database) clock_ = std::make_shared<ClockWatch>(true);
  ensured_ = false;
  run(Task::sample);
  run_all();
}

void Tasks::stop() {
  dispatcher_.stop();
  if (!holds_jobs_ || health_ == Health::down) return;
  try {
    const std::unique_ptr<Connection> db = connect(config_->database, config_->limits.lock_timeout, {});
    Session session{*db, *config_, {}};
    leave(session);
  } catch (const std::exception& error) {
    log(Severity::error, std::string("the retention jobs stay postponed until the daemon runs again: ") + error.what());
  }
}

void Tasks::run_all() {
  for (const Task task : {Task::drift, Task::estimate, Task::retention, Task::drain, Task::refresh}) run(task);
}

void Tasks::run(Task task) {
  if (task == Task::sample) return sample();
  if (health_ != Health::working) return;
  if (task == Task::drift) return start_drift_check();
  if (task == Task::estimate) return estimate();
  if (task == Task::refresh && config_->aggregates.empty()) return;
  wanted_.insert({task, ""});
  // Timers with the same period fire together, and then share one survey.
  loop_.after(1ms, [this] { survey(); });
}

void Tasks::sample() {
  if (reconnecting_ || dispatcher_.busy({Task::sample})) return;
  if (++samples_ % samples_per_full_sample == 0) caught_up_.clear();
  const auto result = std::make_shared<Sample>();
  const auto work = [this, config = config_, clock = clock_, caught_up = caught_up_,
                     reviewed = std::exchange(jobs_reviewed_, true), result](Session& session) -> TaskOutcome {
    const auto read = [&] {
      result->catalog = inspect(session);
      result->clock_hold = check_clock(session, result->catalog.server, *clock);
    };
    if (const auto failure = failure_of(read)) {
      // A lock or a timeout passes.
      if (failure->fault != Fault::privilege && failure->fault != Fault::other) return {.error = failure->message};
      result->lockout = failure->message;
      return {};
    }
    const Server& server = result->catalog.server;
    holds_jobs_ = server.timescale == Timescale::full && server.format == current_format && !result->clock_hold;
    if (holds_jobs_) {
      // A daemon that was killed, or had another file, may have postponed the jobs of tables that this one lacks.
      if (!reviewed) failure_of([&] { reschedule_undeclared_jobs(session, result->catalog); });
      result->job_troubles = postpone_retention_jobs(session, result->catalog);
    }
    // The tasks need not wait for the figures.
    loop_.post([this, config, result] {
      if (config->database == config_->database) note_server(result->catalog.server, result->clock_hold);
      if (config == config_) watch(result->catalog);
    });
    result->pauses = read_pauses(session, result->catalog.server);
    result->overview = sample_figures(session, result->catalog, caught_up);
    return {};
  };
  dispatcher_.start({Task::sample}, work, [this, config = config_, result](const TaskOutcome& outcome) {
    if (outcome.error || health_ != Health::working) jobs_reviewed_ = false;
    if (result->lockout) {
      lock_out(*result->lockout);
    } else if (!outcome.error) {
      reporter_.sampled(*config, result->catalog, result->overview, result->pauses);
      metrics_.observe_duration(Task::sample, outcome.took);
      note_pauses(result->pauses);
      note_job_troubles(result->job_troubles);
      for (std::size_t i = 0; config == config_ && i < result->catalog.tables.size(); ++i) {
        const Table& table = result->catalog.tables[i];
        if (table.relation.exists() && result->overview.backlog[i].rows == 0) caught_up_.insert(table.declared.name);
      }
    }
    note_reading("sampling", outcome);
  });
}

/// When a pause ends, the drift check restarts the native jobs, and the purges follow it.
void Tasks::note_pauses(const std::vector<Pause>& pauses) {
  std::vector<QualifiedName> paused;
  std::ranges::transform(pauses, std::back_inserter(paused), &Pause::table);
  if (std::exchange(paused_, paused) == paused) return;
  ensured_ = false;
  drift_wanted_ = true;
  run(Task::drift);
}

void Tasks::note_job_troubles(const std::vector<std::string>& troubles) {
  std::vector<Notices::Notice> notices;
  notices.reserve(troubles.size());
  for (const std::string& trouble : troubles) notices.push_back({Severity::warning, trouble});
  notices_.update("retention jobs", notices);
}

void Tasks::start_drift_check() {
  const Unit unit{Task::drift};
  if (dispatcher_.busy(unit)) return;
  drift_wanted_ = false;
  const auto check = std::make_shared<DriftCheck>();
  const auto work = [check, loaded = loaded_, clock = clock_](Session& session) -> TaskOutcome {
    *check = check_drift(session, *loaded, *clock);
    return {.error = check->refusal};
  };
  dispatcher_.start(unit, work, [this, unit, config = config_, check](const TaskOutcome& outcome) {
    if (check->clock_hold) return sample();
    if (check->refusal) reporter_.locked_out(*config);
    if (check->rematched) {
      check->rematched->loaded_at = config_->loaded_at;
      return config == config_ ? adopt(*check->rematched) : run(Task::drift);
    }
    if (!outcome.error) {
      if (config == config_) reporter_.keep_only(check->ensured.plans);
      reporter_.checked(*check);
      metrics_.observe_duration(Task::drift, outcome.took);
    } else if (outcome.interruption != Interruption::stopped) {
      reporter_.drift_failed(*config, *outcome.error);
    }
    if (config != config_) {
      // What this check applied must not pass for a later edit of the file than the one now loaded.
      Config current = *config_;
      current.loaded_at = std::chrono::steady_clock::now();
      dispatcher_.configure(config_ = std::make_shared<const Config>(std::move(current)));
      return run(Task::drift);
    }
    if (const std::optional<Duration> rest = rest_after(Task::drift, outcome, *config_)) {
      again(unit, *rest);
      return sample();
    }
    if (!std::exchange(ensured_, true) || applied_any(check->ensured)) {
      for (const Task task : {Task::sample, Task::retention, Task::drain, Task::refresh}) run(task);
    }
    if (drift_wanted_) run(Task::drift);
  });
}

void Tasks::estimate() {
  const auto bytes = std::make_shared<std::map<std::string, std::int64_t>>();
  const auto work = [bytes](Session& session) -> TaskOutcome {
    *bytes = reclaimable_bytes(session);
    return {};
  };
  dispatcher_.start({Task::estimate}, work, [this, bytes](const TaskOutcome& outcome) {
    for (const auto& [name, gain] : *bytes)
      metrics_.set(Metric::reclaimable_bytes, {{"table", name}}, static_cast<double>(gain));
    note_reading("estimating reclaimable space", outcome);
  });
}

void Tasks::survey() {
  if (wanted_.empty() || health_ != Health::working || dispatcher_.busy({Task::survey})) return;
  const std::set<Unit> wanted = std::exchange(wanted_, {});
  const auto result = std::make_shared<Survey>();
  const auto work = [wanted, result, clock = clock_](Session& session) -> TaskOutcome {
    *result = take_survey(session, wanted, *clock);
    return {};
  };
  dispatcher_.start({Task::survey}, work, [this, config = config_, wanted, result](const TaskOutcome& outcome) {
    if (config != config_) {
      wanted_.insert(wanted.begin(), wanted.end());
    } else if (!outcome.error) {
      note_server(result->catalog.server, result->clock_hold);
      if (result->clock_hold) sample();
      if (health_ == Health::working && result->catalog.server.format == current_format) carry_out(wanted, result);
    }
    note_reading("reading the catalog", outcome);
    survey();
  });
}

void Tasks::carry_out(const std::set<Unit>& wanted, const SurveyPtr& survey) {
  if (std::ranges::count(wanted, Task::retention, &Unit::task) > 0) {
    const auto hold = survey->retention_holds.find("");
    reporter_.held({Task::retention},
                   hold == survey->retention_holds.end() ? std::nullopt : std::optional(hold->second));
  }
  agenda_.running = dispatcher_.running();
  for (const auto& [unit, action] : decide(wanted, *survey, agenda_)) {
    if (action == Decision::Action::run) start(unit, survey);
    if (action == Decision::Action::skip) reporter_.finished(unit, {});
    if (action == Decision::Action::leave) reporter_.left(unit);
  }
}

void Tasks::start(const Unit& unit, const SurveyPtr& survey) {
  std::shared_ptr<PurgeCursor>& cursor = cursors_[unit.name];
  if (!cursor) cursor = std::make_shared<PurgeCursor>();
  const auto work = [unit, survey, cursor, clock = clock_, taken_over = agenda_.taken_over.contains(unit)](
                        Session& session) { return run_task(session, unit, *survey, *cursor, *clock, taken_over); };
  dispatcher_.start(unit, work, [this, unit](const TaskOutcome& outcome) { finish(unit, outcome); });
}

void Tasks::finish(const Unit& unit, const TaskOutcome& outcome) {
  if (outcome.interruption != Interruption::stopped) reporter_.finished(unit, outcome);
  if (!outcome.error) metrics_.observe_duration(unit.task, outcome.took);
  outcome.idle() ? void(agenda_.idle.insert(unit)) : void(agenda_.idle.erase(unit));
  if (unit.task == Task::retention && !outcome.idle()) caught_up_.erase(unit.name);
  if (outcome.interruption == Interruption::disconnected) sample();
  if (unit.task == Task::refresh && !outcome.error && (outcome.more || outcome.news)) run(Task::refresh);

  if (const std::optional<Duration> rest = rest_after(unit.task, outcome, *config_)) return again(unit, *rest);
  const auto taken_over = agenda_.taken_over.find(unit);
  if (taken_over == agenda_.taken_over.end()) return;
  if (!outcome.error && !outcome.gave_way) return void(agenda_.taken_over.erase(taken_over));
  // Each attempt makes the application wait for a lock timeout, so they grow rarer.
  taken_over->second = back_off(taken_over->second, 2s, std::max<Duration>(period_of(unit.task, *config_), 2s));
  again(unit, taken_over->second);
}

void Tasks::watch(const Catalog& catalog) {
  WatchedTables tables;
  for (const Table& table : catalog.tables) {
    if (health_ == Health::working && catalog.server.timescale == Timescale::full && table.relation.exists() &&
        (table.relation.hypertable || table.declared.wants_hypertable())) {
      tables.emplace(table.relation.name, table.declared.name);
    }
  }
  if (std::exchange(watched_, tables) != tables) {
    dispatcher_.stop_if([](const Unit& unit) { return unit.task == Task::watch; });
    jobs_reviewed_ = false;
  }
  start_watch();
}

void Tasks::start_watch() {
  if (watched_.empty() || health_ != Health::working) return;
  const auto cancelled = std::make_shared<std::vector<CancelledJob>>();
  const auto work = [tables = watched_, cancelled](Session& session) -> TaskOutcome {
    *cancelled = watch_native_jobs(session, tables);
    return {};
  };
  dispatcher_.start({Task::watch}, work, [this, cancelled](const TaskOutcome& outcome) {
    for (const auto& [unit, id] : *cancelled) {
      log(Severity::warning,
          fmt::format("{}: cancelled job {}, which kept other sessions waiting; ebbkeep will do its work", unit.name,
                      id));
      agenda_.taken_over.try_emplace(unit);
      again(unit, 1s);
    }
    std::vector<Notices::Notice> troubles;
    if (outcome.error && outcome.interruption == Interruption::none) {
      troubles.push_back({Severity::error, "cannot keep native jobs from holding others up: " + *outcome.error});
    }
    notices_.update("watch", troubles);
    loop_.after(watch_period(!outcome.error || outcome.interruption == Interruption::stopped),
                [this] { start_watch(); });
  });
}

void Tasks::again(const Unit& unit, Duration rest) {
  if (!agenda_.resting.insert(unit).second) return;
  loop_.after(rest, [this, unit] {
    agenda_.resting.erase(unit);
    if (unit.task == Task::drift) return run(Task::drift);
    wanted_.insert(unit);
    survey();
  });
}

void Tasks::note_reading(const std::string& topic, const TaskOutcome& outcome) {
  if (outcome.interruption == Interruption::stopped) return sample();
  if (outcome.interruption == Interruption::none) {
    if (outcome.error) metrics_.set(Metric::database_up, {}, 1);
    notices_.update(topic, outcome.error
                               ? std::vector<Notices::Notice>{{Severity::error, topic + " failed: " + *outcome.error}}
                               : std::vector<Notices::Notice>{});
    return;
  }
  notices_.update("connection", {{Severity::error, "cannot reach the database: " + outcome.error.value()}});
  set_health(Health::down, "waiting for the database");
  if (std::exchange(reconnecting_, true)) return;
  reconnect_pause_ = back_off(reconnect_pause_, 250ms, std::clamp<Duration>(config_->daemon.sample_every, 2s, 30s));
  loop_.after(reconnect_pause_, [this] {
    reconnecting_ = false;
    sample();
  });
}

void Tasks::lock_out(const std::string& reason) {
  notices_.update("connection", {{Severity::error, "cannot work: " + reason}});
  reporter_.locked_out(*config_);
  set_health(Health::locked_out, "cannot work: " + reason);
}

void Tasks::note_server(const Server& server, const std::optional<Hold>& clock_hold) {
  reconnect_pause_ = {};
  notices_.update("connection", {});
  reporter_.clock_judged(clock_hold);
  if (server.read_only) return set_health(Health::standby, "idle: the database is a standby or read-only");
  if (server.restoring) return set_health(Health::restoring, "idle: timescaledb.restoring is on");
  if (clock_hold) return set_health(Health::clock_ahead, "idle: the database's clock has jumped ahead");
  set_health(Health::working, "working on the database " + server.database);
}

void Tasks::set_health(Health health, const std::string& status) {
  metrics_.set(Metric::database_up, {}, health == Health::down ? 0 : 1);
  if (std::exchange(health_, health) == health) return;
  on_status_(status);
  if (health == Health::down || health == Health::locked_out) return;
  metrics_.set(Metric::database_standby, {}, health == Health::standby ? 1 : 0);
  log(Severity::info, status);
  ensured_ = false;
  run_all();
}

}  // namespace ebbkeep
