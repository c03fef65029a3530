#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "core/plan/plan.h"
#include "core/schedule/task.h"

namespace ebbkeep {

enum class Metric {
  build_info,
  database_up,
  database_standby,
  config_last_reload_successful,
  task_runs_total,
  task_last_success_timestamp_seconds,
  retention_deleted_rows_total,
  retention_backlog_rows,
  retention_overdue_seconds,
  deferred_rows,
  deferred_written_rows_total,
  deferred_oldest_timestamp_seconds,
  drift_steps,
  table_state,
  table_missing,
  table_size_bytes,
  reclaimable_bytes,
  partitions_ahead,
  compression_ratio,
  chunks_awaiting_compression,
  native_job_healthy,
  aggregate_last_refresh_timestamp_seconds,
  aggregate_uncounted_writes_total,
  throttled,
};

inline constexpr std::array all_risks{Risk::safe, Risk::attended, Risk::destructive};
inline constexpr std::array all_states{State::ok, State::absent, State::blocked, State::pending};

using Labels = std::map<std::string, std::string>;

/// The metrics, in memory. One thread changes them.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  /// Starts a configuration's series at zero.
  void declare(const Config& config);
  /// Starts the series that any table with a plan has.
  void declare(const std::string& name);
  /// Removes the series of every other table and aggregate.
  void keep_if(const std::function<bool(const std::string&)>& kept);
  /// The body of /metrics. Any thread may call it.
  [[nodiscard]] std::string exposition() const;

  // A series for a table or an aggregate that is not declared is ignored.
  void set(Metric gauge, const Labels& labels, double value);
  void add(Metric counter, const Labels& labels, double amount);
  void remove(Metric gauge, const Labels& labels);
  void observe_duration(Task task, Duration took);

 private:
  struct Store;
  std::unique_ptr<Store> state_;
};

}  // namespace ebbkeep
