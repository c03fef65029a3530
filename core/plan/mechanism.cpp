#include "core/plan/mechanism.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

namespace ebbkeep {
namespace {

/// Whether whole chunks can go, by a job or by ebbkeep.
bool expires_by_chunks(const Table& table, const TimeColumn& time) {
  // TimescaleDB cannot drop any chunk of a table that a foreign key references.
  if (table.declared.expiry.needs_engine() || table.relation.referenced) return false;
  const std::optional<Hypertable>& live = table.relation.hypertable;
  if (!live) return true;
  // A chunk from the 1970s holds epoch 0, which means no time, or betrays a wrong unit. Only the engine checks both.
  constexpr auto seventies = std::chrono::years{10};
  const bool suspect =
      time.unit && live->oldest_chunk_ticks && *live->oldest_chunk_ticks < ticks_in(seventies, *time.unit);
  return live->time_column == time.name && !suspect;
}

/// A job checks neither `time_unit` nor its clock, so ebbkeep adds one only under its own clock and a confirmed unit.
std::optional<std::string> integer_misfit(const Table& table, const TimeColumn& time, bool has_rows) {
  const std::optional<Hypertable>& live = table.relation.hypertable;
  const bool has_job = live && live->retention_job;
  const bool own_job = table.record && table.record->owns_retention_job;
  if (live && live->integer_now && live->integer_now != clock_function(time) && !lacks_clock(table) &&
      (!has_job || own_job)) {
    return fmt::format("a native job would take the time from {}(), which may be no clock in this unit",
                       *live->integer_now);
  }
  if (!has_job && !(live ? live->oldest_chunk_ticks.has_value() : has_rows))
    return "no row has yet confirmed time_unit";
  return std::nullopt;
}

std::optional<Interval> job_retention(const Table& table) {
  return native_retention(table.relation, table.in_force.value_or(table.declared.expiry).time.unit);
}

}  // namespace

std::optional<Interval> native_retention(const Relation& relation, const std::optional<TimeUnit>& unit) {
  if (!relation.hypertable || !relation.hypertable->retention_job) return std::nullopt;
  const NativeJob& job = *relation.hypertable->retention_job;
  if (job.by_creation) return std::nullopt;
  return job.ticks && unit ? from_ticks(*job.ticks, *unit) : job.after;
}

std::optional<Interval> job_setting(const Table& table) {
  return age_from_creation(table) ? age_from_creation(table) : job_retention(table);
}

std::optional<std::string> native_misfit(const Table& table, const TimeColumn& time, const JobEnvironment& environment,
                                         bool has_rows) {
  if (std::optional<std::string> hazard = job_hazard(table, time, environment)) return hazard;
  const std::optional<Hypertable>& live = table.relation.hypertable;
  if (!table.relation.owner_logs_in && !(live && live->retention_job)) {
    return fmt::format("a native job would log in as its owner, {}, which may not", table.relation.owner);
  }
  return time.unit ? integer_misfit(table, time, has_rows) : std::nullopt;
}

Mechanism declared_mechanism(const Table& table, const Server& server, const JobEnvironment& environment,
                             bool hypertable, bool has_rows) {
  const std::optional<TimeColumn> time = table.time();
  if (!table.declared.expiry.retention || !time) return Mechanism::none;
  if (!hypertable || !expires_by_chunks(table, *time)) return Mechanism::engine;
  const bool native = server.timescale == Timescale::full && !native_misfit(table, *time, environment, has_rows);
  return native ? Mechanism::native : Mechanism::chunks;
}

bool job_overreaches(const Table& table, const Server& server, const JobEnvironment& environment) {
  const std::optional<Hypertable>& live = table.relation.hypertable;
  if (server.timescale != Timescale::full || !live || !live->retention_job) return false;
  if (live->retention_job->paused && !environment.stopped_by_pause) return false;
  const Expiry& expiry = table.declared.expiry;
  if (!expiry.retention) return table.declared.says_forever || (table.record && table.record->owns_retention_job);
  if (expiry.needs_engine()) return true;
  const std::optional<TimeColumn> time = table.time();
  if (time && (!expires_by_chunks(table, *time) || job_hazard(table, *time, environment))) return true;
  const std::optional<Interval> after = job_retention(table);
  return after && never_shorter(*expiry.retention, *after) && !never_shorter(*after, *expiry.retention);
}

std::optional<Expiry> at_least_the_job(const Table& table, const std::optional<Expiry>& in_force) {
  const std::optional<Interval> after = job_setting(table);
  if (!after) return in_force;
  Expiry expiry = in_force.value_or(Expiry{.time = table.declared.expiry.time, .retention = after});
  if (!in_force) expiry.time.column = table.relation.hypertable.value().time_column;
  // On integer time a job holds the retention as the longest span that it can have.
  const bool same = expiry.retention && expiry.time.unit && nominal(*after) == longest(*expiry.retention);
  if (expiry.retention && !same && never_shorter(*after, *expiry.retention)) expiry.retention = after;
  return expiry;
}

std::string clock_function(const TimeColumn& time) {
  return fmt::format("now_{}_{}", to_string(time.unit.value()), time.type);
}

bool lacks_clock(const Table& table) {
  const std::optional<Hypertable>& live = table.relation.hypertable;
  std::optional<TimeColumn> time = table.time();
  if (table.relation.kind != RelationKind::hypertable || !time || !time->unit || live->time_column != time->name)
    return false;
  if (!live->integer_now) return true;
  // Under a clock in another unit, a job would read its own setting wrongly.
  if (live->retention_job || live->integer_now == clock_function(*time)) return false;
  return std::ranges::any_of(std::array{TimeUnit::s, TimeUnit::ms, TimeUnit::us, TimeUnit::ns}, [&](TimeUnit other) {
    time->unit = other;
    return live->integer_now == clock_function(*time);
  });
}

bool needs_clock(const Table& table, const Config& config) {
  const auto reads_it = [&](const AggregateDeclaration& each) {
    return each.definition && each.definition->source == table.declared.name;
  };
  return lacks_clock(table) &&
         (table.relation.hypertable->integer_now || std::ranges::any_of(config.aggregates, reads_it));
}

Mechanism mechanism(const Table& table, const Server& server) {
  const std::optional<TimeColumn> time = table.time();
  if (!table.declared.expiry.retention || !time) return Mechanism::none;
  const std::optional<Hypertable>& live = table.relation.hypertable;
  // While a step waits, the policy in force may still need the engine.
  if (!live || !expires_by_chunks(table, *time) || (table.in_force && table.in_force->needs_engine())) {
    return Mechanism::engine;
  }
  const bool handed_over = live->retention_job || (table.record && table.record->owns_retention_job);
  return server.timescale == Timescale::full && handed_over ? Mechanism::native : Mechanism::chunks;
}

}  // namespace ebbkeep
