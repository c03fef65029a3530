#pragma once

#include <optional>
#include <string>

#include "core/model/catalog.h"

// A TimescaleDB retention job drops chunks by their bounds, outside ebbkeep's gate. These functions decide where that
// removes no row that the declaration keeps.
namespace ebbkeep {

/// The next start of a retention job while a daemon stands in for it. No jump of the clock reaches it, and it differs
/// from `infinity`, with which people pause a job.
inline constexpr Instant postponed_start = std::chrono::sys_days{std::chrono::year{9999} / 1 / 1};

inline bool postponed(const NativeJob& job) {
  return job.next_start == postponed_start;
}

/// What a table's retention job depends on, whether it has one or would get one.
struct JobEnvironment {
  std::optional<std::string> zone;  ///< The time zone that the job's owner logs in with; empty when unknown.
  /// The most by which that zone is ahead of the time column's at any time of the year; empty when unknown.
  std::optional<Duration> zone_lead;
  bool zone_has_daylight_saving = false;
  bool partitioning_function = false;     ///< The chunks' bounds are a function's results, not the column's values.
  bool tiered = false;                    ///< Some rows are in foreign storage.
  bool clock_reads_only_the_time = true;  ///< Of the `integer_now` function.
  bool stopped_by_pause = false;          ///< The job reads as paused, but `ebbkeep resume` will restart it.
  std::optional<std::string> aggregate;   ///< One that must count the table's rows before they go.
  Duration chunk_lead{};                  ///< The most by which a chunk's end can lie after its creation.
};

/// The setting of a retention job that counts from when chunks were created.
std::optional<Interval> age_from_creation(const Table& table);

/// Why a job set to the declared retention could still drop kept rows. Also judges a live job that counts from when
/// chunks were created, as it is.
std::optional<std::string> job_hazard(const Table& table, const TimeColumn& time, const JobEnvironment& environment);

}  // namespace ebbkeep
