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
  const auto gone = [&](const std::string& name) {
    return config.table(name) == nullptr && config.aggregate(name) == nullptr;
  };
  std::erase_if(planned_, [&](const auto& entry) { return gone(entry.first); });
  unpurgeable_.clear();
  holds_.clear();
  publish_holds();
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

void Reporter::sampled(const Config& config, const Catalog& catalog, const Overview& overview) {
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

    const Hypertable live = table.relation.hypertable.value_or(Hypertable{});
    check_job(name, "compression", live.compression_job, catalog.server, notices);
    check_job(name, "retention", live.retention_job, catalog.server, notices);
  }
  for (const AggregateStatus& aggregate : overview.aggregates) {
    // An ordinary view is current at every moment.
    const std::optional<Instant> refreshed = aggregate.form == "view" ? catalog.server.now : aggregate.last_refresh;
    metrics_.set(Metric::aggregate_last_refresh_timestamp_seconds, {{"view", aggregate.name}}, unix_seconds(refreshed));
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

void Reporter::ensured(const EnsureReport& report) {
  std::vector<Notices::Notice> notices;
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
    finished("drift", name, plan.error);
  }
}

void Reporter::purged(const std::string& table, const PurgeReport& report) {
  metrics_.add(Metric::retention_deleted_rows_total, {{"table", table}}, static_cast<double>(report.deleted_rows));
  report.blocked ? void(unpurgeable_.insert(table)) : void(unpurgeable_.erase(table));
  publish_state(table);
  held("retention", table, report.hold);
  const bool troubled = report.blocked || report.error;
  if (report.deleted_rows > 0 || (!report.idle && !troubled && !report.hold))
    log(Severity::info, table + ": " + to_string(report));
  finished("retention", table, report.blocked ? to_string(*report.blocked) : report.error);
}

void Reporter::drained(const std::string& table, const DrainReport& report) {
  metrics_.add(Metric::deferred_written_rows_total, {{"table", table}}, static_cast<double>(report.written_rows));
  held("drain", table, report.hold);
  if (report.written_rows + report.failed_rows > 0 || (!report.idle && !report.error && !report.hold)) {
    log(report.failed_rows > 0 ? Severity::warning : Severity::info, table + ": " + to_string(report));
  }
  finished("drain", table, report.error);
}

void Reporter::refreshed(const std::string& aggregate, const RefreshReport& report) {
  if (!report.idle && !report.error) log(Severity::info, aggregate + ": " + to_string(report));
  finished("refresh", aggregate, report.error);
}

void Reporter::failed(const std::string& task, const std::string& name, const std::string& error) {
  finished(task, name, error);
}

void Reporter::drift_failed(const Config& config, const std::string& error) {
  notices_.update("drift", {{Severity::error, "the drift check failed: " + error}});
  for (const TableDeclaration& table : config.tables) count_run("drift", table.name, false);
}

void Reporter::locked_out(const Config& config) {
  for (const TableDeclaration& table : config.tables) {
    planned_[table.name] = State::blocked;
    publish_state(table.name);
  }
}

void Reporter::not_purged(const std::string& table) {
  held("retention", table, std::nullopt);
  if (unpurgeable_.erase(table) > 0) publish_state(table);
}

void Reporter::count_run(const std::string& task, const std::string& name, bool succeeded) {
  metrics_.add(Metric::task_runs_total,
               {{"table", name}, {"task", task}, {"result", succeeded ? "success" : "failure"}}, 1);
}

void Reporter::finished(const std::string& task, const std::string& name, const std::optional<std::string>& error) {
  count_run(task, name, !error);
  const std::string topic = fmt::format("{} of {}", task, name);
  if (error) {
    notices_.update(topic, {{Severity::error, fmt::format("{}: {} failed: {}", name, task, *error)}});
    return;
  }
  metrics_.set(Metric::task_last_success_timestamp_seconds, {{"table", name}, {"task", task}},
               unix_seconds(std::optional(std::chrono::system_clock::now())));
  if (notices_.update(topic, {})) log(Severity::info, fmt::format("{}: {} works again", name, task));
}

void Reporter::held(const std::string& task, const std::string& name, const std::optional<Hold>& hold) {
  const std::string subject = name.empty() ? task : name + ": " + task;
  if (hold) {
    holds_[{task, name}] = hold->reason;
    notices_.update("hold on " + subject, {{Severity::warning, subject + " paused: " + hold->detail, hold->reason}});
  } else if (notices_.update("hold on " + subject, {})) {
    holds_.erase({task, name});
    log(Severity::info, subject + " resumed");
  } else {
    return;
  }
  publish_holds();
}

void Reporter::publish_holds() {
  for (const char* reason : {"replica_lag", "replica_missing", "window"}) {
    const bool any =
        std::any_of(holds_.begin(), holds_.end(), [&](const auto& entry) { return entry.second == reason; });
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
