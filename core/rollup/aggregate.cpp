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

bool has_columns(const Relation& relation, const AggregateDefinition& definition) {
  const auto has = [&](const std::string& name) { return relation.column(name) != nullptr; };
  return has("bucket") && std::ranges::all_of(definition.group_by, has) &&
         std::ranges::all_of(definition.columns, has, &AggregateColumn::name);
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
         live->group_by != wanted.group_by || live->columns != wanted.columns ||
         source.declared_time.column != declared_source.declared_time.column ||
         source.declared_time.unit != declared_source.declared_time.unit;
}

std::optional<NativeJob> Aggregate::job() const {
  return relation.hypertable ? relation.hypertable->refresh_job : std::nullopt;
}

std::string Aggregate::bucket_column() const {
  return relation.hypertable ? relation.hypertable->time_column : "bucket";
}

std::optional<Instant> lost_before(const Relation& relation, const std::optional<Instant>& horizon,
                                   const std::optional<TimeUnit>& unit, Instant now) {
  const std::optional<Interval> retention = native_retention(relation, unit);
  return retention ? std::max(horizon, std::optional(now - *retention)) : horizon;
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
  return now - *record.last_refresh >= period;
}

bool refresh_is_due(const Aggregate& aggregate, Instant now) {
  if (aggregate.form() != Form::materialized_view && !aggregate.maintained()) return false;
  if (const std::optional<NativeJob> job = aggregate.job(); job && (job->paused || job->running)) return false;
  if (aggregate.record && aggregate.record->retry_at > now) return false;
  return schedule_due(aggregate, now) || (aggregate.incremental() && aggregate.record->invalidated);
}

}  // namespace ebbkeep
