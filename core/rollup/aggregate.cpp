#include "core/rollup/aggregate.h"

#include <algorithm>

#include "core/plan/mechanism.h"

namespace ebbkeep {
namespace {

namespace chrono = std::chrono;

constexpr Interval one_hour{.micros = Duration{chrono::hours{1}}.count()};
constexpr Interval one_month{.months = 1};

/// A native job takes negative offsets, but ebbkeep's own window never reaches into the future.
std::optional<Interval> in_the_past(const std::optional<Interval>& offset) {
  if (!offset || (offset->months >= 0 && offset->days >= 0 && offset->micros >= 0)) return offset;
  return from_duration(std::max(nominal(*offset), Duration{}));
}

/// A further column is allowed only if the server fills it, since a refresh would erase what someone put there.
bool has_columns(const Relation& relation, const AggregateDefinition& definition) {
  const std::vector<std::string> names = result_columns(definition);
  const auto present = [&](const std::string& name) { return relation.column(name) != nullptr; };
  const auto filled = [&](const Column& column) {
    return column.generated || column.has_default || std::ranges::count(names, column.name) > 0;
  };
  return std::ranges::all_of(names, present) && std::ranges::all_of(relation.columns, filled);
}

/// Stops short of the retention, so that a refresh and a purge never meet at the same bucket.
Interval shortened(const Interval& start, const std::optional<Interval>& retention, const Interval& bucket) {
  if (!retention) return start;
  const Duration kept = nominal(*retention) - chrono::days{2} * retention->months;
  const Duration room = kept - std::min<Duration>({nominal(bucket), chrono::days{1}, kept / 2});
  return longest(start) <= room ? start : from_duration(room);
}

Interval default_start(const Interval& end, const Interval& bucket) {
  // Room for months of 31 days.
  const Interval two_buckets{end.months + 2 * bucket.months, end.days + 2 * (bucket.days + bucket.months),
                             end.micros + 2 * bucket.micros};
  return nominal(two_buckets) > nominal(one_month) ? two_buckets : one_month;
}

struct LiveSettings {
  std::optional<Interval> start;
  std::optional<Interval> end;
  std::optional<Interval> schedule;
};

LiveSettings live_settings(const Aggregate& aggregate) {
  if (const std::optional<NativeJob> job = aggregate.job(); job && aggregate.windows.size() == 1) {
    const NativeWindow& window = aggregate.windows.front();
    return {in_the_past(window.start_offset), in_the_past(window.end_offset.value_or(Interval{})), job->schedule};
  }
  if (!aggregate.record || !aggregate.record->policy) return {};
  const RefreshPolicy& policy = *aggregate.record->policy;
  return {policy.start_offset, policy.end_offset, policy.schedule};
}

/// Whether a stored time is still to come. One further off than `longest_wait` was stored under a wrong clock.
bool ahead(const std::optional<Instant>& time, Instant now, Duration longest_wait) {
  return time > now && time <= now + longest_wait;
}

}  // namespace

std::optional<TimeColumn> Source::time() const {
  return Table{.declared = {.expiry = {.time = declared_time}}, .relation = relation}.time();
}

std::optional<Interval> Source::kept() const {
  return retention ? retention : native_retention(relation, declared_time.unit);
}

Form Aggregate::form() const {
  switch (relation.kind) {
    case RelationKind::absent:
      return Form::absent;
    case RelationKind::view:
      return Form::view;
    case RelationKind::materialized_view:
      return Form::materialized_view;
    case RelationKind::continuous_aggregate:
      return Form::continuous;
    default:
      return made() != nullptr ? Form::rollup : Form::foreign;
  }
}

std::string_view Aggregate::form_name() const {
  return form() == Form::rollup ? "rollup table" : to_string(relation.kind);
}

bool Aggregate::maintained() const {
  return incremental() && (made() != nullptr || ((is_declared || record) && source.time()));
}

// A record outlives its aggregate, and whatever takes the name next must not be mistaken for it.
const AggregateDefinition* Aggregate::made() const {
  if (!record || !record->definition) return nullptr;
  if (relation.kind == RelationKind::view || relation.kind == RelationKind::materialized_view) return nullptr;
  return has_columns(relation, *record->definition) ? &*record->definition : nullptr;
}

bool Aggregate::needs_building() const {
  if (!declared.definition) return false;
  const AggregateDefinition* const live = made();
  if (live == nullptr) return true;
  const AggregateDefinition& wanted = *declared.definition;
  // The source may be spelt another way, so relations are compared and names are not.
  return source.relation.name != declared_source.relation.name || live->bucket != wanted.bucket ||
         live->group_by != wanted.group_by || live->columns != wanted.columns || live->zone != wanted.zone ||
         (wanted.zone && source.declared_time.zone != declared_source.declared_time.zone) ||
         source.declared_time.column != declared_source.declared_time.column ||
         source.declared_time.unit != declared_source.declared_time.unit;
}

std::optional<NativeJob> Aggregate::job() const {
  return relation.hypertable ? relation.hypertable->refresh_job : std::nullopt;
}

std::optional<Instant> Aggregate::kept_until() const {
  return made() != nullptr && record->kept_until > earliest_bucket ? record->kept_until : std::nullopt;
}

std::string Aggregate::bucket_column() const {
  return relation.hypertable ? relation.hypertable->time_column : "bucket";
}

std::vector<QualifiedName> with_ancestors(const Relation& table) {
  std::vector<QualifiedName> names = table.ancestors;
  names.push_back(table.name);
  return names;
}

std::vector<std::string> result_columns(const AggregateDefinition& definition) {
  std::vector<std::string> names{"bucket"};
  names.insert(names.end(), definition.group_by.begin(), definition.group_by.end());
  for (const AggregateColumn& column : definition.columns) names.push_back(column.name);
  return names;
}

Grid grid_for(const AggregateDefinition& definition, const TimeColumn& time) {
  // Buckets of less than an hour start at the same instants in every zone, or close to them.
  if (!definition.zone || nominal(definition.bucket) < nominal(one_hour)) return {definition.bucket};
  if (time.zoneless() && time.zone == definition.zone) return {definition.bucket};
  return {
      .width = definition.bucket, .zone = definition.zone, .column_zone = time.zoneless() ? time.zone : std::nullopt};
}

std::optional<Instant> lost_before(const Relation& relation, const std::optional<Instant>& horizon,
                                   const std::optional<TimeUnit>& unit, Instant now) {
  const std::optional<Interval> retention = native_retention(relation, unit);
  const bool runs = retention && !postponed(relation.hypertable.value().retention_job.value());
  return runs ? std::max(horizon, std::optional(now - *retention)) : horizon;
}

std::optional<Interval> postponed_retention(const Source& source) {
  const std::optional<Interval> retention = native_retention(source.relation, source.declared_time.unit);
  return retention && postponed(source.relation.hypertable.value().retention_job.value()) ? retention : std::nullopt;
}

RefreshPolicy wanted_policy(const Aggregate& aggregate, const Source& source, const Interval& bucket) {
  const AggregateDeclaration& declared = aggregate.declared;
  const LiveSettings live = live_settings(aggregate);
  RefreshPolicy policy{.end_offset = declared.end_offset.value_or(live.end.value_or(one_hour)),
                       .schedule = declared.schedule_interval.value_or(live.schedule.value_or(one_hour))};
  const std::optional<Interval> retention = source.kept();
  const auto fits = [&](const std::optional<Interval>& limit) { return !limit || never_shorter(*limit, *live.start); };
  const bool rebucketed = aggregate.made() != nullptr && aggregate.made()->bucket != bucket;
  if (declared.start_offset) {
    policy.start_offset = *declared.start_offset;
  } else if (live.start && !rebucketed && fits(retention) && fits(declared.retention)) {
    policy.start_offset = *live.start;
  } else {
    const Interval start = default_start(policy.end_offset, bucket);
    policy.start_offset = shortened(shortened(start, retention, bucket), declared.retention, bucket);
  }
  return policy;
}

RefreshPolicy policy_in_force(const Aggregate& aggregate) {
  if (aggregate.incremental() && aggregate.record && aggregate.record->policy) return *aggregate.record->policy;
  const Aggregate unrecorded{
      .declared = aggregate.declared, .relation = aggregate.relation, .windows = aggregate.windows};
  return wanted_policy(unrecorded, aggregate.source, one_hour);
}

bool schedule_due(const Aggregate& aggregate, Instant now) {
  if (!aggregate.record || !aggregate.record->last_refresh || !aggregate.populated) return true;
  const AggregateRecord& record = *aggregate.record;
  if (aggregate.incremental() && record.progress && !record.filled) return true;
  const RefreshPolicy policy = policy_in_force(aggregate);
  Duration period = nominal(policy.schedule);
  // Beside a native job, ebbkeep only closes the holes that missed runs leave, before they are out of the window.
  if (aggregate.job() && record.progress) {
    period = std::max(period, (nominal(policy.start_offset) - nominal(policy.end_offset)) / 2);
  }
  return !ahead(*record.last_refresh + period, now, period + chrono::minutes{1});
}

bool recheck_due(const Aggregate& aggregate, Instant now) {
  if (!aggregate.incremental() || !aggregate.record || !aggregate.record->filled) return false;
  const AggregateRecord& record = *aggregate.record;
  return !ahead(record.recheck.due_at, now, chrono::days{1}) &&
         !ahead(record.rechecks_rest_until, now, chrono::days{7});
}

Duration recheck_period(const RefreshPolicy& policy) {
  return std::min<Duration>(12 * nominal(policy.schedule), chrono::hours{12});
}

Duration recheck_rest(Duration worked) {
  return 99 * worked;
}

bool due_ahead_of_job(const Aggregate& aggregate, Instant now) {
  const Source& source = aggregate.source;
  if (!aggregate.maintained() || !native_retention(source.relation, source.declared_time.unit)) return false;
  if (!aggregate.record) return true;
  return !ahead(aggregate.record->ahead_of_job_at, now, chrono::days{1}) &&
         !ahead(aggregate.record->retry_at, now, chrono::hours{1});
}

bool refresh_is_due(const Aggregate& aggregate, Instant now) {
  if (aggregate.form() != Form::materialized_view && !aggregate.maintained()) return false;
  if (aggregate.record && ahead(aggregate.record->retry_at, now, chrono::hours{1})) return false;
  if (const std::optional<NativeJob> job = aggregate.job(); job && (job->paused || job->running)) return false;
  return schedule_due(aggregate, now) || recheck_due(aggregate, now) ||
         (aggregate.incremental() && aggregate.record->invalidated);
}

}  // namespace ebbkeep
