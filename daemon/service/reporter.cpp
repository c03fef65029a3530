#include "daemon/service/reporter.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/plan/job_health.h"
#include "core/text/text.h"
#include "daemon/output/plan_text.h"

namespace ebbkeep {
namespace {

template <class Clock>
double unix_seconds(const std::optional<Clock>& time) {
  return time ? std::chrono::duration<double>(time->time_since_epoch()).count() : 0;
}

void describe_plan(const Plan& plan, std::vector<Notices::Notice>& notices) {
  const std::string prefix = plan.name + ": ";
  for (const Step& step : plan.steps) {
    if (step.applied) {
      log(Severity::info, prefix + "applied: " + step.summary);
    } else {
      notices.push_back(
          {Severity::warning, prefix + "waiting: " + describe_waiting(plan, step), prefix + step.summary});
    }
  }
  if (plan.absent) notices.push_back({Severity::info, prefix + "absent"});
  for (const Problem& problem : plan.problems) notices.push_back({Severity::error, prefix + to_string(problem)});
  for (const std::string& note : plan.notes) notices.push_back({Severity::warning, prefix + note});
}

}  // namespace

void Reporter::declare(const Config& config) {
  metrics_.declare(config);
  if (config.patterns.empty()) {
    forget_unless(
        [&](const std::string& name) { return config.table(name) != nullptr || config.aggregate(name) != nullptr; });
  }
  unpurgeable_.clear();
  holds_.clear();
  publish_holds();
}

void Reporter::keep_only(const std::vector<Plan>& plans) {
  std::set<std::string_view> names;
  for (const Plan& plan : plans) {
    names.insert(plan.name);
    if (!planned_.contains(plan.name)) metrics_.declare(plan.name);
  }
  forget_unless([&](const std::string& name) { return names.contains(name); });
}

void Reporter::forget_unless(const std::function<bool(const std::string&)>& kept) {
  metrics_.keep_if(kept);
  std::erase_if(planned_, [&](const auto& entry) { return !kept(entry.first); });
}

void Reporter::check_job(const std::string& name, const std::string& policy, const std::optional<NativeJob>& job,
                         const Server& server, std::vector<Notices::Notice>& notices) {
  const Labels labels{{"table", name}, {"policy", policy}};
  if (!job) return metrics_.remove(Metric::native_job_healthy, labels);
  const std::optional<Problem> trouble = job_trouble(*job, policy, server);
  metrics_.set(Metric::native_job_healthy, labels, trouble ? 0 : 1);
  // The plan's notes already tell of a pause.
  if (trouble && !job->paused)
    notices.push_back({Severity::warning, name + ": " + to_string(*trouble), name + policy + trouble->remedy});
}

void Reporter::sampled(const Config& config, const Catalog& catalog, const Overview& overview,
                       const std::vector<Pause>& pauses) {
  note_pauses(config, pauses);
  std::vector<Notices::Notice> notices;
  for (std::size_t i = 0; i < catalog.tables.size(); ++i) {
    const Table& table = catalog.tables[i];
    const std::string& name = table.declared.name;
    const Labels labels{{"table", name}};
    // A figure that a lock hid keeps its last value.
    const auto set = [&](Metric gauge, const auto& value, bool applies) {
      if (value || !applies) metrics_.set(gauge, labels, value ? static_cast<double>(*value) : 0);
    };
    const Storage& storage = overview.storage[i];
    const Backlog& backlog = overview.backlog[i];
    const bool exists = table.relation.exists();
    const bool expires = exists && table.declared.expiry.retention;
    set(Metric::table_size_bytes, storage.bytes, exists);
    set(Metric::compression_ratio, storage.compression_ratio, exists && !storage.bytes);
    set(Metric::chunks_awaiting_compression, storage.chunks_awaiting_compression, exists && !storage.bytes);
    set(Metric::retention_backlog_rows, backlog.rows, expires);
    set(Metric::retention_overdue_seconds,
        backlog.overdue ? std::optional(std::chrono::duration<double>(*backlog.overdue).count()) : std::nullopt,
        expires);

    const QueueCounts queued = overview.queued(name);
    metrics_.set(Metric::deferred_rows, {{"table", name}, {"state", "pending"}}, static_cast<double>(queued.pending));
    metrics_.set(Metric::deferred_rows, {{"table", name}, {"state", "failed"}}, static_cast<double>(queued.failed));
    metrics_.set(Metric::deferred_oldest_timestamp_seconds, labels, unix_seconds(queued.oldest));

    Hypertable live = table.relation.hypertable.value_or(Hypertable{});
    // Under a pause a retention job is meant to stand still, and the pause has an alert of its own.
    if (hold_of(pauses, {table.relation.name})) live.retention_job.reset();
    check_job(name, "compression", live.compression_job, catalog.server, notices);
    check_job(name, "retention", live.retention_job, catalog.server, notices);
  }
  for (const AggregateStatus& aggregate : overview.aggregates) {
    // An ordinary view is current at every moment.
    const std::optional<Instant> refreshed = aggregate.form == "view" ? catalog.server.now : aggregate.last_refresh;
    metrics_.set(Metric::aggregate_last_refresh_timestamp_seconds, {{"view", aggregate.name}}, unix_seconds(refreshed));
    metrics_.set(Metric::aggregate_uncounted_writes_total, {{"view", aggregate.name}},
                 static_cast<double>(aggregate.uncounted_writes));
    check_job(aggregate.name, "refresh", aggregate.job, catalog.server, notices);
  }
  for (const auto& [name, queued] : overview.queue) {
    const TableDeclaration* declared = config.table(name);
    if (queued.pending == 0 || (declared != nullptr && declared->writes.deferred)) continue;
    notices.push_back({Severity::warning,
                       fmt::format("{}: {} queued, but it is not declared with deferred_writes, so nothing drains it",
                                   name, counted(queued.pending, "row")),
                       "queue " + name});
  }
  notices_.update("sample", notices);
}

void Reporter::note_pauses(const Config& config, const std::vector<Pause>& pauses) {
  std::vector<Notices::Notice> notices;
  notices.reserve(pauses.size());
  for (const Pause& pause : pauses) {
    notices.push_back(
        {Severity::warning, fmt::format("deleting from {} is {}; end that with: {}", pause.name.value_or("every table"),
                                        to_string(pause), resume_command_for(pause, config))});
  }
  if (notices_.update("pauses", notices) && pauses.empty()) log(Severity::info, "deleting is no longer paused");
  paused_ = !pauses.empty();
  publish_holds();
}

void Reporter::checked(const DriftCheck& check) {
  const EnsureReport& report = check.ensured;
  for (const std::string& line : check.news) log(Severity::info, line);
  std::vector<Notices::Notice> notices;
  for (const std::string& line : check.troubles) notices.push_back({Severity::error, line});
  for (const std::string& name : check.missing) {
    notices.push_back(
        {Severity::warning,
         name +
             ": it was renamed or dropped, so nothing ages it; declare it under its new name, or remove its section"});
  }
  for (const std::string& note : report.notes) notices.push_back({Severity::info, note});
  const std::vector<Plan> plans = one_per_name(report.plans);
  for (const Plan& plan : plans) describe_plan(plan, notices);
  notices_.update("drift", notices);
  for (const Plan& plan : plans) {
    const std::string& name = plan.name;
    for (const Risk risk : all_risks) {
      const auto waiting = std::count_if(plan.steps.begin(), plan.steps.end(),
                                         [&](const Step& step) { return !step.applied && step.risk == risk; });
      metrics_.set(Metric::drift_steps, {{"table", name}, {"risk", std::string(to_string(risk))}},
                   static_cast<double>(waiting));
    }
    planned_[name] = plan.state();
    publish_state(name);
    if (!plan.aggregate) metrics_.set(Metric::table_missing, {{"table", name}}, check.missing.contains(name) ? 1 : 0);
    const auto ahead = check.partitions_ahead.find(name);
    ahead == check.partitions_ahead.end()
        ? metrics_.remove(Metric::partitions_ahead, {{"table", name}})
        : metrics_.set(Metric::partitions_ahead, {{"table", name}}, static_cast<double>(ahead->second));
    note_result({Task::drift, name}, plan.error);
  }
}

void Reporter::finished(const Unit& unit, const TaskOutcome& outcome) {
  const auto rows = static_cast<double>(outcome.rows);
  if (unit.task == Task::drain) metrics_.add(Metric::deferred_written_rows_total, {{"table", unit.name}}, rows);
  if (unit.task == Task::retention) {
    metrics_.add(Metric::retention_deleted_rows_total, {{"table", unit.name}}, rows);
    outcome.blocked ? void(unpurgeable_.insert(unit.name)) : void(unpurgeable_.erase(unit.name));
    publish_state(unit.name);
  }
  held(unit, outcome.hold);
  if (outcome.news) log(outcome.worrying ? Severity::warning : Severity::info, unit.name + ": " + *outcome.news);
  note_result(unit, outcome.error);
}

void Reporter::drift_failed(const Config& config, const std::string& error) {
  notices_.update("drift", {{Severity::error, "the drift check failed: " + error}});
  for (const TableDeclaration& table : config.tables) count_run({Task::drift, table.name}, false);
}

void Reporter::locked_out(const Config& config) {
  for (const TableDeclaration& table : config.tables) {
    planned_[table.name] = State::blocked;
    publish_state(table.name);
  }
}

void Reporter::left(const Unit& unit) {
  held(unit, std::nullopt);
  if (unpurgeable_.erase(unit.name) > 0) publish_state(unit.name);
}

void Reporter::count_run(const Unit& unit, bool succeeded) {
  metrics_.add(Metric::task_runs_total,
               {{"table", unit.name},
                {"task", std::string(to_string(unit.task))},
                {"result", succeeded ? "success" : "failure"}},
               1);
}

void Reporter::note_result(const Unit& unit, const std::optional<std::string>& error) {
  count_run(unit, !error);
  const std::string task(to_string(unit.task));
  const std::string topic = fmt::format("{} of {}", task, unit.name);
  if (error) {
    notices_.update(topic, {{Severity::error, fmt::format("{}: {} failed: {}", unit.name, task, *error)}});
    return;
  }
  metrics_.set(Metric::task_last_success_timestamp_seconds, {{"table", unit.name}, {"task", task}},
               unix_seconds(std::optional(std::chrono::system_clock::now())));
  if (notices_.update(topic, {})) log(Severity::info, fmt::format("{}: {} works again", unit.name, task));
}

void Reporter::clock_judged(const std::optional<Hold>& hold) {
  const Unit everything{Task::sample};
  if (hold) {
    holds_[everything] = hold->reason;
    notices_.update("clock", {{Severity::error, "all work is held: " + hold->detail, hold->reason}});
  } else if (notices_.update("clock", {})) {
    holds_.erase(everything);
  }
  publish_holds();
}

void Reporter::held(const Unit& unit, const std::optional<Hold>& hold) {
  const std::string subject = (unit.name.empty() ? "" : unit.name + ": ") + std::string(to_string(unit.task));
  if (hold) {
    holds_[unit] = hold->reason;
    notices_.update("hold on " + subject, {{Severity::warning, subject + " paused: " + hold->detail, hold->reason}});
  } else if (notices_.update("hold on " + subject, {})) {
    holds_.erase(unit);
    // A purge that met a pause stops there, and the end of the pause has a line of its own.
    if (!paused_ || unit.task != Task::retention) log(Severity::info, subject + " resumed");
  } else {
    return;
  }
  publish_holds();
}

void Reporter::publish_holds() {
  for (const std::string reason : hold_reasons) {
    const bool any = reason == "paused"
                         ? paused_
                         : std::ranges::any_of(holds_, [&](const auto& entry) { return entry.second == reason; });
    metrics_.set(Metric::throttled, {{"reason", reason}}, any ? 1 : 0);
  }
}

void Reporter::publish_state(const std::string& name) {
  const auto planned = planned_.find(name);
  if (planned == planned_.end()) return;
  const State current = unpurgeable_.contains(name) ? State::blocked : planned->second;
  for (const State state : all_states) {
    metrics_.set(Metric::table_state, {{"table", name}, {"state", std::string(to_string(state))}},
                 state == current ? 1 : 0);
  }
}

}  // namespace ebbkeep
