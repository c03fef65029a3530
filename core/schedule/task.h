#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/schedule/hold.h"
#include "core/time/interval.h"

namespace ebbkeep {

enum class Task {
  sample,  ///< Reads the figures behind the gauges.
  survey,  ///< Reads what decides which of the per-table tasks start.
  drift,
  watch,     ///< Looks for native jobs that keep others waiting.
  estimate,  ///< Estimates the disk space that `reclaim` would give back.
  retention,
  drain,
  refresh,
  compression_job,  ///< Runs a TimescaleDB job in the scheduler's place, as does the next.
  refresh_job,
};

/// As logs and metrics name it.
std::string_view to_string(Task task);

/// One task on one table or aggregate, or on all of them when the name is empty.
struct Unit {
  Task task = Task::sample;
  std::string name;

  auto operator<=>(const Unit&) const = default;
};

/// How one run of any task went.
struct TaskOutcome {
  enum class Interruption { none, stopped, disconnected };

  std::optional<std::string> news;  ///< A line for the log. Empty when nothing happened.
  bool worrying = false;            ///< The news is a warning.
  std::int64_t rows = 0;            ///< Deleted or written.
  bool more = false;                ///< Running again at once would do more.
  bool gave_way = false;            ///< It left work undone because others held locks.
  std::optional<Hold> hold;
  std::optional<std::string> error;
  bool blocked = false;  ///< The error lasts until someone changes the table or its declaration.
  Interruption interruption = Interruption::none;
  Duration took{};

  /// It found nothing to do, and nothing wrong.
  [[nodiscard]] bool idle() const { return !news && !more && !gave_way && !hold && !error; }
};

}  // namespace ebbkeep
