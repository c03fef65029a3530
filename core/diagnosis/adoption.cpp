#include "core/diagnosis/adoption.h"

#include <algorithm>
#include <tuple>

#include "core/plan/planner.h"
#include "core/text/ascii.h"

namespace ebbkeep {
namespace {

/// Empty when no interval is exactly that long.
std::optional<Interval> exactly(std::optional<std::int64_t> ticks, std::optional<TimeUnit> unit) {
  if (!ticks || !unit) return std::nullopt;
  const Interval interval = from_ticks(*ticks, *unit);
  return ticks_in(nominal(interval), *unit) == *ticks ? std::optional{interval} : std::nullopt;
}

std::optional<Interval> age_limit(const std::optional<NativeJob>& job, std::optional<TimeUnit> unit) {
  if (!job || job->by_creation) return std::nullopt;
  return job->ticks ? exactly(job->ticks, unit) : job->after;
}

void adopt_hypertable(const Hypertable& live, TableDeclaration& declared) {
  const auto unit = declared.expiry.time.unit;
  auto& retention = declared.expiry.retention;
  // On integer time the job holds a recorded `1 year` as 366 days.
  const auto dropped_after = age_limit(live.retention_job, unit);
  if (dropped_after && !(unit && retention && longest(*retention) == nominal(*dropped_after)))
    retention = dropped_after;
  if (declared.of_aggregate) return;

  declared.chunk_interval = live.chunk_length ? from_duration(*live.chunk_length) : exactly(live.chunk_ticks, unit);
  declared.compress_after = age_limit(live.compression_job, unit);
  declared.layout = live.layout.value_or(Layout{});
}

bool mentions(const Column& column, std::string_view words) {
  const auto name = lower_case(column.name);
  return std::ranges::any_of(split_at(words, ' '),
                             [&](std::string_view word) { return name.find(word) != std::string::npos; });
}

bool may_date_a_row(const Column& column) {
  if (column.time_kind == TimeKind::none || mentions(column, "update modif expir delet birth born last valid until")) {
    return false;
  }
  const auto name = lower_case(column.name);
  return is_temporal(column.time_kind) || mentions(column, "creat time epoch clock") || name.ends_with("_at") ||
         is_among(name, "ts at date");
}

}  // namespace

QualifiedName usual_place(std::string_view declared, const Config& config) {
  auto located = locate(declared, config.database.dialect, config.table_prefix);
  if (located.schema == "public") located.schema.clear();
  return located;
}

std::optional<std::string> declarable_name(const QualifiedName& name, bool visible, std::string_view recorded,
                                           const Config& config) {
  std::string_view bare = name.name;
  consume(bare, config.table_prefix);
  const bool usual_schema = name.schema.empty() || name.schema == "public";
  for (const std::string& candidate : {std::string{recorded}, std::string{usual_schema ? bare : ""}, to_string(name)}) {
    const auto located = locate(candidate, config.database.dialect, config.table_prefix);
    if (!candidate.empty() && (located == name || (visible && located == QualifiedName{"", name.name})))
      return candidate;
  }
  return std::nullopt;
}

const Column* likely_time_column(const Relation& relation) {
  const auto merit = [&](const Column& column) {
    return std::tuple{may_date_a_row(column), is_temporal(column.time_kind), mentions(column, "creat insert"),
                      relation.index_on(column.name) != nullptr, column.not_null};
  };
  const auto best = std::ranges::max_element(relation.columns, {}, merit);
  return best != relation.columns.end() && may_date_a_row(*best) ? &*best : nullptr;
}

void adopt(Table& table) {
  auto& declared = table.declared;
  if (table.in_force) declared.expiry = *table.in_force;
  if (table.record) declared.writes = table.record->writes;
  const auto& live = table.relation.hypertable;
  if (live && live->time_column == declared.expiry.time.column) adopt_hypertable(*live, declared);
}

AggregateDeclaration adopt(const Aggregate& aggregate) {
  AggregateDeclaration declared;
  if (const auto& record = aggregate.record) {
    declared = {.name = record->entry.name, .definition = record->definition};
    if (const auto& policy = record->policy) {
      declared.start_offset = policy->start_offset;
      declared.end_offset = policy->end_offset;
      declared.schedule_interval = policy->schedule;
    }
  }
  const auto job = aggregate.job();
  if (!job || aggregate.windows.size() != 1) return declared;
  // A job that ebbkeep made may have a shorter window than its record, until the source has that much history.
  if (!declared.definition) declared.start_offset = aggregate.windows[0].start_offset;
  declared.end_offset = aggregate.windows[0].end_offset;
  declared.schedule_interval = job->schedule;
  return declared;
}

}  // namespace ebbkeep
