#include "daemon/service/metrics.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <sstream>

#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include "daemon/version.h"

namespace ebbkeep {
namespace {

struct Description {
  Metric metric;
  std::string_view name;
  const char* help;
};

constexpr auto descriptions = std::to_array<Description>({
    {Metric::build_info, "build_info", "Always 1; the label gives the version."},
    {Metric::database_up, "database_up", "Whether the database answered the last time it was asked."},
    {Metric::database_standby, "database_standby",
     "Whether the database is a standby or read-only, so that the daemon idles."},
    {Metric::config_last_reload_successful, "config_last_reload_successful",
     "Whether the configuration was valid when last read."},
    {Metric::task_runs_total, "task_runs_total", "Runs of each task, by result."},
    {Metric::task_last_success_timestamp_seconds, "task_last_success_timestamp_seconds",
     "When the task last succeeded; 0 for never."},
    {Metric::retention_deleted_rows_total, "retention_deleted_rows_total",
     "Expired rows that this daemon has deleted or archived."},
    {Metric::retention_backlog_rows, "retention_backlog_rows", "An estimate of the expired rows that are still there."},
    {Metric::retention_overdue_seconds, "retention_overdue_seconds",
     "How long ago the oldest of those rows should have gone."},
    {Metric::deferred_rows, "deferred_rows", "Rows in the queue."},
    {Metric::deferred_written_rows_total, "deferred_written_rows_total", "Queued rows that this daemon has written."},
    {Metric::deferred_oldest_timestamp_seconds, "deferred_oldest_timestamp_seconds",
     "When the oldest pending row was queued; 0 for none."},
    {Metric::drift_steps, "drift_steps", "Steps waiting to be applied, by risk."},
    {Metric::table_state, "table_state", "1 for the state that the table is in."},
    {Metric::table_missing, "table_missing", "Whether a table that ebbkeep has managed was renamed or dropped."},
    {Metric::table_size_bytes, "table_size_bytes", "Size with indexes, partitions and chunks."},
    {Metric::reclaimable_bytes, "reclaimable_bytes", "An estimate of the disk space that reclaim would give back."},
    {Metric::partitions_ahead, "partitions_ahead", "Partitions that are ready beyond the one being written to."},
    {Metric::compression_ratio, "compression_ratio",
     "Size of the compressed chunks before compression over their size now; 0 for none."},
    {Metric::chunks_awaiting_compression, "chunks_awaiting_compression",
     "Chunks older than compress_after that are uncompressed or partial."},
    {Metric::native_job_healthy, "native_job_healthy",
     "Whether the TimescaleDB job is scheduled, on time and succeeding."},
    {Metric::aggregate_last_refresh_timestamp_seconds, "aggregate_last_refresh_timestamp_seconds",
     "When the aggregate was last refreshed; 0 for never."},
    {Metric::aggregate_uncounted_writes_total, "aggregate_uncounted_writes_total",
     "Late writes that are missing from the aggregate, because retention had made their bucket final."},
    {Metric::throttled, "throttled", "Whether bulk work is paused for this reason."},
});

/// The label that says which table or aggregate a series is about.
const char* subject_label(Metric metric) {
  return metric == Metric::aggregate_last_refresh_timestamp_seconds ||
                 metric == Metric::aggregate_uncounted_writes_total
             ? "view"
             : "table";
}

}  // namespace

/// prometheus-cpp's registry takes about a kilobyte for each series, and searches all of them to remove one. Here
/// they are kept by table, and tables share their other labels.
struct Metrics::Store {
  using Values = std::map<std::pair<Metric, const Labels*>, double>;

  std::mutex mutex;
  std::set<Labels> label_sets;
  std::map<std::string, Values> series{{"", {}}};  ///< By declared name; the empty one is the daemon's own.
  std::map<Task, prometheus::Histogram> durations;

  /// Calls `change` with the table's series and the key of this one, unless the table is not declared.
  void update(Metric metric, Labels labels, const auto& change) {
    const auto subject = labels.extract(subject_label(metric));
    const auto values = series.find(subject ? subject.mapped() : "");
    if (values != series.end()) change(values->second, std::pair(metric, &*label_sets.insert(std::move(labels)).first));
  }

  void start(std::initializer_list<Metric> metrics, const Labels& labels) {
    for (const Metric metric : metrics)
      update(metric, labels, [](Values& values, auto key) { values.try_emplace(key); });
  }

  prometheus::MetricFamily collect(const Description& description) {
    const bool counter = description.name.ends_with("_total");
    prometheus::MetricFamily family{"ebbkeep_" + std::string(description.name), description.help,
                                    counter ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge};
    const std::lock_guard guard(mutex);
    for (const auto& [subject, values] : series) {
      for (const auto& [key, value] : values) {
        if (key.first != description.metric) continue;
        Labels labels = *key.second;
        if (!subject.empty()) labels[subject_label(key.first)] = subject;
        prometheus::ClientMetric& sample = family.metric.emplace_back();
        for (const auto& [name, text] : labels) sample.label.push_back({name, text});
        (counter ? sample.counter.value : sample.gauge.value) = value;
      }
    }
    return family;
  }

  void start_task(const std::string& name, const std::string& task) {
    start({Metric::task_last_success_timestamp_seconds}, {{"table", name}, {"task", task}});
    for (const char* result : {"success", "failure"}) {
      start({Metric::task_runs_total}, {{"table", name}, {"task", task}, {"result", result}});
    }
  }

  void start_planned(const std::string& name) {
    series.try_emplace(name);
    start_task(name, "drift");
    for (const Risk risk : all_risks)
      start({Metric::drift_steps}, {{"table", name}, {"risk", std::string(to_string(risk))}});
    for (const State state : all_states)
      start({Metric::table_state}, {{"table", name}, {"state", std::string(to_string(state))}});
  }
};

Metrics::Metrics() : state_(std::make_unique<Store>()) {
  for (const Task task : {Task::retention, Task::drain, Task::refresh, Task::drift, Task::sample}) {
    state_->durations.try_emplace(task, prometheus::Histogram::BucketBoundaries{0.01, 0.1, 1, 10, 60, 600, 3600});
  }
  set(Metric::build_info, {{"version", version()}}, 1);
  state_->start({Metric::database_up, Metric::database_standby, Metric::config_last_reload_successful}, {});
}

Metrics::~Metrics() = default;

void Metrics::declare(const Config& config) {
  Store& state = *state_;
  const std::lock_guard guard(state.mutex);
  for (const TableDeclaration& table : config.tables) {
    state.start_planned(table.name);
    state.start_task(table.name, "retention");
    if (table.writes.deferred) state.start_task(table.name, "drain");
    state.start({Metric::retention_deleted_rows_total, Metric::retention_backlog_rows,
                 Metric::retention_overdue_seconds, Metric::deferred_written_rows_total,
                 Metric::deferred_oldest_timestamp_seconds, Metric::table_size_bytes, Metric::table_missing,
                 Metric::reclaimable_bytes, Metric::compression_ratio, Metric::chunks_awaiting_compression},
                {{"table", table.name}});
    for (const char* row_state : {"pending", "failed"})
      state.start({Metric::deferred_rows}, {{"table", table.name}, {"state", row_state}});
  }
  for (const AggregateDeclaration& aggregate : config.aggregates) {
    state.start_planned(aggregate.name);
    state.start_task(aggregate.name, "refresh");
    state.start({Metric::aggregate_last_refresh_timestamp_seconds}, {{"view", aggregate.name}});
  }
}

void Metrics::declare(const std::string& name) {
  const std::lock_guard guard(state_->mutex);
  state_->start_planned(name);
}

void Metrics::keep_if(const std::function<bool(const std::string&)>& kept) {
  const std::lock_guard guard(state_->mutex);
  std::erase_if(state_->series, [&](const auto& entry) { return !entry.first.empty() && !kept(entry.first); });
}

std::string Metrics::exposition() const {
  std::ostringstream text;
  const prometheus::TextSerializer serializer;
  for (const Description& description : descriptions) {
    std::vector<prometheus::MetricFamily> families;
    if (!families.emplace_back(state_->collect(description)).metric.empty()) serializer.Serialize(text, families);
  }
  prometheus::MetricFamily durations{"ebbkeep_task_duration_seconds", "How long runs of each task took.",
                                     prometheus::MetricType::Histogram};
  for (const auto& [task, histogram] : state_->durations) {
    durations.metric.emplace_back(histogram.Collect()).label = {{"task", std::string(to_string(task))}};
  }
  serializer.Serialize(text, {durations});
  return std::move(text).str();
}

void Metrics::set(Metric gauge, const Labels& labels, double value) {
  const std::lock_guard guard(state_->mutex);
  state_->update(gauge, labels, [&](Store::Values& values, auto key) { values[key] = value; });
}

void Metrics::add(Metric counter, const Labels& labels, double amount) {
  const std::lock_guard guard(state_->mutex);
  state_->update(counter, labels, [&](Store::Values& values, auto key) { values[key] += amount; });
}

void Metrics::remove(Metric gauge, const Labels& labels) {
  const std::lock_guard guard(state_->mutex);
  state_->update(gauge, labels, [](Store::Values& values, auto key) { values.erase(key); });
}

void Metrics::observe_duration(Task task, Duration took) {
  const auto histogram = state_->durations.find(task);
  if (histogram != state_->durations.end()) histogram->second.Observe(std::chrono::duration<double>(took).count());
}

}  // namespace ebbkeep
