#include "daemon/service/metrics.h"

#include <set>

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include "daemon/version.h"

namespace ebbkeep {
namespace {

struct Description {
  Metric metric;
  std::string_view name;
  const char* help;
};

constexpr std::array<Description, 20> descriptions{{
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
    {Metric::table_size_bytes, "table_size_bytes", "Size with indexes, partitions and chunks."},
    {Metric::compression_ratio, "compression_ratio",
     "Size of the compressed chunks before compression over their size now; 0 for none."},
    {Metric::chunks_awaiting_compression, "chunks_awaiting_compression",
     "Chunks older than compress_after that are uncompressed or partial."},
    {Metric::native_job_healthy, "native_job_healthy",
     "Whether the TimescaleDB job is scheduled, on time and succeeding."},
    {Metric::aggregate_last_refresh_timestamp_seconds, "aggregate_last_refresh_timestamp_seconds",
     "When the aggregate was last refreshed; 0 for never."},
    {Metric::throttled, "throttled", "Whether bulk work is paused for this reason."},
}};

/// A family that can list its series, which prometheus-cpp's cannot.
template <class Kind>
struct Series {
  prometheus::Family<Kind>* family = nullptr;
  std::map<Labels, Kind*> members;

  Kind& at(const Labels& labels) {
    Kind*& member = members[labels];
    if (member == nullptr) member = &family->Add(labels);
    return *member;
  }

  void remove(const Labels& labels) {
    if (const auto node = members.extract(labels)) family->Remove(node.mapped());
  }
};

}  // namespace

struct Metrics::Families {
  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  std::map<Metric, Series<prometheus::Gauge>> gauges;
  std::map<Metric, Series<prometheus::Counter>> counters;
  std::map<std::string, prometheus::Histogram*> durations;
  std::set<std::string> names;
  std::optional<std::string> address;
  std::unique_ptr<prometheus::Exposer> exposer;

  [[nodiscard]] bool declared(const Labels& labels) const {
    const auto label = labels.contains("view") ? labels.find("view") : labels.find("table");
    return label == labels.end() || names.contains(label->second);
  }

  template <class Map>
  void remove_undeclared(Map& families) {
    for (auto& [metric, series] : families) {
      for (auto next = series.members.begin(); next != series.members.end();) {
        const Labels labels = (next++)->first;
        if (!declared(labels)) series.remove(labels);
      }
    }
  }

  void start(std::initializer_list<Metric> metrics, const Labels& labels) {
    for (const Metric metric : metrics) {
      gauges.contains(metric) ? void(gauges[metric].at(labels)) : void(counters.at(metric).at(labels));
    }
  }

  void start_task(const std::string& name, const std::string& task) {
    start({Metric::task_last_success_timestamp_seconds}, {{"table", name}, {"task", task}});
    for (const char* result : {"success", "failure"}) {
      start({Metric::task_runs_total}, {{"table", name}, {"task", task}, {"result", result}});
    }
  }

  void start_planned(const std::string& name) {
    names.insert(name);
    start_task(name, "drift");
    for (const Risk risk : all_risks)
      start({Metric::drift_steps}, {{"table", name}, {"risk", std::string(to_string(risk))}});
    for (const State state : all_states)
      start({Metric::table_state}, {{"table", name}, {"state", std::string(to_string(state))}});
  }
};

Metrics::Metrics() : state_(std::make_unique<Families>()) {
  prometheus::Registry& registry = *state_->registry;
  for (const auto& [metric, name, help] : descriptions) {
    const std::string full_name = "ebbkeep_" + std::string(name);
    if (name.ends_with("_total")) {
      state_->counters[metric].family = &prometheus::BuildCounter().Name(full_name).Help(help).Register(registry);
    } else {
      state_->gauges[metric].family = &prometheus::BuildGauge().Name(full_name).Help(help).Register(registry);
    }
  }
  auto& durations = prometheus::BuildHistogram()
                        .Name("ebbkeep_task_duration_seconds")
                        .Help("How long runs of each task took.")
                        .Register(registry);
  for (const char* task : {"retention", "drain", "refresh", "drift", "sample"}) {
    state_->durations[task] =
        &durations.Add({{"task", task}}, prometheus::Histogram::BucketBoundaries{0.01, 0.1, 1, 10, 60, 600, 3600});
  }
  set(Metric::build_info, {{"version", version()}}, 1);
  state_->start({Metric::database_up, Metric::database_standby, Metric::config_last_reload_successful}, {});
}

Metrics::~Metrics() = default;

void Metrics::declare(const Config& config) {
  Families& state = *state_;
  state.names.clear();
  for (const TableDeclaration& table : config.tables) {
    state.start_planned(table.name);
    state.start_task(table.name, "retention");
    if (table.writes.deferred) state.start_task(table.name, "drain");
    state.start(
        {Metric::retention_deleted_rows_total, Metric::retention_backlog_rows, Metric::retention_overdue_seconds,
         Metric::deferred_written_rows_total, Metric::deferred_oldest_timestamp_seconds, Metric::table_size_bytes,
         Metric::compression_ratio, Metric::chunks_awaiting_compression},
        {{"table", table.name}});
    for (const char* row_state : {"pending", "failed"})
      state.start({Metric::deferred_rows}, {{"table", table.name}, {"state", row_state}});
  }
  for (const AggregateDeclaration& aggregate : config.aggregates) {
    state.start_planned(aggregate.name);
    state.start_task(aggregate.name, "refresh");
    state.start({Metric::aggregate_last_refresh_timestamp_seconds}, {{"view", aggregate.name}});
  }
  state.remove_undeclared(state.gauges);
  state.remove_undeclared(state.counters);
}

void Metrics::listen(const std::optional<std::string>& address) {
  if (address == state_->address) return;
  state_->exposer.reset();
  state_->address.reset();
  if (!address) return;
  // The server wants a numeric address. A client that sends nothing holds one of its threads until the timeout.
  const std::string numeric =
      address->starts_with("localhost:") ? "127.0.0.1" + address->substr(address->find(':')) : *address;
  state_->exposer = std::make_unique<prometheus::Exposer>(
      std::vector<std::string>{"listening_ports", numeric, "num_threads", "4", "request_timeout_ms", "5000"});
  state_->exposer->RegisterCollectable(state_->registry);
  state_->address = address;
}

void Metrics::set(Metric gauge, const Labels& labels, double value) {
  if (state_->declared(labels)) state_->gauges.at(gauge).at(labels).Set(value);
}

void Metrics::add(Metric counter, const Labels& labels, double amount) {
  if (state_->declared(labels)) state_->counters.at(counter).at(labels).Increment(amount);
}

void Metrics::remove(Metric gauge, const Labels& labels) {
  state_->gauges.at(gauge).remove(labels);
}

void Metrics::observe_duration(const std::string& task, double seconds) {
  state_->durations.at(task)->Observe(seconds);
}

}  // namespace ebbkeep
