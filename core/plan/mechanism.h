#pragma once

#include <optional>
#include <string>

#include "core/plan/job_safety.h"
#include "core/plan/plan.h"

// Who expires a table's rows, and when a TimescaleDB job can be trusted to.
namespace ebbkeep {

/// How long a relation's native retention job keeps rows, when it has one that can be compared.
std::optional<Interval> native_retention(const Relation& relation, const std::optional<TimeUnit>& unit);

/// The age at which the table's native retention job drops a chunk, whether it counts from the rows or from creation.
std::optional<Interval> job_setting(const Table& table);

/// Why the table gets no native job: one could drop rows that the declaration keeps, or could not run.
std::optional<std::string> native_misfit(const Table& table, const TimeColumn& time, const JobEnvironment& environment,
                                         bool has_rows);

/// Who would expire the rows under the declaration alone, given whether the table is a hypertable by then.
Mechanism declared_mechanism(const Table& table, const Server& server, const JobEnvironment& environment,
                             bool hypertable, bool has_rows);

/// The same where the job's environment is unknown, and so may allow one.
inline Mechanism declared_mechanism(const Table& table, const Server& server, bool hypertable, bool has_rows) {
  return declared_mechanism(table, server, {.zone_lead = Duration{}}, hypertable, has_rows);
}

/// Whether a running native job can drop rows that the declaration keeps.
bool job_overreaches(const Table& table, const Server& server, const JobEnvironment& environment);

/// The function in the schema `ebbkeep` that tells the time as an integer column counts it.
std::string clock_function(const TimeColumn& time);

/// Whether an integer-time hypertable has no `integer_now` function, or one of ebbkeep's from an earlier `time_unit`.
bool lacks_clock(const Table& table);
/// Whether that matters before any job is added: the clock is wrong, or a declared aggregate reads the table.
bool needs_clock(const Table& table, const Config& config);

/// A policy in force, lengthened to what the table's native retention job keeps, if it has one: that is in force too.
std::optional<Expiry> at_least_the_job(const Table& table, const std::optional<Expiry>& in_force);

/// Who expires the table's rows as it stands.
Mechanism mechanism(const Table& table, const Server& server);

}  // namespace ebbkeep
