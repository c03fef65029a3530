#include "core/plan/job_safety.h"

#include <fmt/core.h>

namespace ebbkeep {
namespace {

/// The job subtracts its interval from the wall clock of its owner's zone.
std::optional<std::string> zone_hazard(const TimeColumn& time, const Interval& retention,
                                       const JobEnvironment& environment) {
  if (!time.zone) {
    return fmt::format("a native job would read {} in its owner's time zone, and no time_zone says which is right",
                       time.name);
  }
  // Wall-clock hours are not elapsed hours across a clock change, but wall-clock days are calendar days.
  const bool same_calendar =
      environment.zone == time.zone && (retention.micros == 0 || !environment.zone_has_daylight_saving);
  if (same_calendar || (environment.zone_lead && *environment.zone_lead <= Duration{})) return std::nullopt;
  return fmt::format("a native job would read {} in its owner's time zone, {}, which can be ahead of {}", time.name,
                     environment.zone.value_or("unknown"), *time.zone);
}

}  // namespace

std::optional<Interval> age_from_creation(const Table& table) {
  const std::optional<Hypertable>& live = table.relation.hypertable;
  return live && live->retention_job && live->retention_job->by_creation ? live->retention_job->after : std::nullopt;
}

std::optional<std::string> job_hazard(const Table& table, const TimeColumn& time, const JobEnvironment& environment) {
  const Interval& retention = table.declared.expiry.retention.value();
  if (environment.aggregate) {
    return fmt::format("a native job would drop rows before {} has counted them", *environment.aggregate);
  }
  if (environment.tiered) return "a native job would also drop tiered chunks, whose rows cannot be checked";
  if (environment.partitioning_function) {
    return fmt::format("a function of {} bounds its chunks, so a native job cannot tell their age", time.name);
  }
  if (const std::optional<Interval> created_before = age_from_creation(table)) {
    // A zoneless column's wall clock can be up to a day from UTC.
    const Duration needed = longest(retention) + environment.chunk_lead + std::chrono::days{1};
    if (never_shorter(*created_before, from_duration(needed))) return std::nullopt;
    return "the native job counts from when chunks were created, which is too early for their newest rows";
  }
  if (time.unit && !environment.clock_reads_only_the_time) {
    return fmt::format("a native job would take the time from {}(), which may be no clock",
                       table.relation.hypertable.value().integer_now.value());
  }
  if (time.zoneless()) return zone_hazard(time, retention, environment);
  return std::nullopt;
}

}  // namespace ebbkeep
