#include "core/rollup/aggregate_planner.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/model/quote.h"
#include "core/plan/authorship.h"
#include "core/plan/job_health.h"
#include "core/text/text.h"
#include "core/time/format.h"

namespace ebbkeep {
namespace {

namespace chrono = std::chrono;

std::string text_of(const std::optional<Interval>& interval) {
  return interval ? to_string(*interval) : "none";
}

std::string describe(const RefreshPolicy& policy) {
  return fmt::format("from {} to {} ago, every {}", to_string(policy.start_offset), to_string(policy.end_offset),
                     to_string(policy.schedule));
}

std::string_view name_of(Form form) {
  return form == Form::continuous ? "continuous aggregate" : "rollup table";
}

/// TimescaleDB's own test of a policy, as strict as in 2.14, where a bucket's months have 31 days.
bool holds_two_buckets(const NativeWindow& window, const Interval& bucket) {
  return !window.start_offset || !window.end_offset ||
         nominal(*window.start_offset) >=
             nominal(*window.end_offset) + 2 * (nominal(bucket) + chrono::days{bucket.months});
}

std::optional<Problem> unfit_bucket(const Interval& bucket, const TimeColumn& time) {
  if (bucket.months != 0) return std::nullopt;
  const Duration length = nominal(bucket);
  if (time.whole_days() && length % chrono::days{1} != Duration{}) {
    return Problem{fmt::format("{} holds dates, which have no buckets of {}", time.name, to_string(bucket)),
                   "use whole days"};
  }
  if (time.unit && length % std::max(Duration{1}, Duration{1'000'000 / ticks_per_second(*time.unit)}) != Duration{}) {
    return Problem{fmt::format("a bucket of {} is finer than {} counts", to_string(bucket), time.name),
                   fmt::format("use a whole number of {}", to_string(*time.unit))};
  }
  return std::nullopt;
}

std::optional<Problem> unfit_zone(const AggregateDefinition& definition, const AggregateFacts& facts, Instant now) {
  const TimeColumn& time = facts.time.value();
  const Grid grid = grid_for(definition, time);
  if (grid.zone && time.whole_days()) {
    return Problem{fmt::format("{} holds dates, which cannot be moved to {}", time.name, *grid.zone),
                   "remove the aggregate's time_zone"};
  }
  if (grid.zone && time.zoneless() && !time.zone) {
    return Problem{fmt::format("{} has no zone, so its times cannot be placed in {}", time.name, *grid.zone),
                   "declare the time_zone that the table's times are in"};
  }
  const std::optional<Grid>& lower = facts.source_grid;
  if (lower && (grid.zone || lower->zone) && !nests_in(*lower, grid, now)) {
    return Problem{fmt::format("its buckets in {} would split those of {} in {}", definition.zone.value_or("UTC"),
                               definition.source, lower->zone.value_or("UTC")),
                   "give both aggregates the same time_zone"};
  }
  return std::nullopt;
}

const Source& source_of(const Aggregate& aggregate) {
  return aggregate.declared.definition ? aggregate.declared_source : aggregate.source;
}

std::string fingerprint_of(const Aggregate& aggregate) {
  const AggregateDeclaration& declared = aggregate.declared;
  const TimeDeclaration& time = source_of(aggregate).declared_time;
  std::vector<std::string> parts{
      declared.name, text_of(declared.start_offset), text_of(declared.end_offset), text_of(declared.schedule_interval),
      time.column,   time.zone.value_or("")};
  if (const std::optional<AggregateDefinition>& definition = declared.definition) {
    parts.insert(parts.end(), {definition->source, to_string(definition->bucket), join(definition->group_by)});
    for (const AggregateColumn& column : definition->columns)
      parts.insert(parts.end(), {column.name, column.expression});
    if (definition->zone) parts.push_back(*definition->zone);
  }
  return fingerprint(join(parts, "\n"));
}

class Planner {
 public:
  Planner(const Aggregate& aggregate, const Server& server, const AggregateFacts& facts)
      : aggregate_(aggregate), declared_(aggregate.declared), server_(server), facts_(facts) {
    result_ = {.plan = {.name = declared_.name,
                        .aggregate = true,
                        .form = std::string(aggregate.form_name()),
                        .problems = facts.problems},
               .form = aggregate.form()};
  }

  AggregatePlan plan() {
    if (aggregate_.form() == Form::foreign) {
      block(fmt::format("it is a {} that ebbkeep did not make{}", aggregate_.form_name(),
                        declared_.definition ? " from this definition" : ""),
            "rename it, drop any column that you added, or give the aggregate another name");
    } else if (declared_.definition && (aggregate_.needs_building() || facts_.falls_with_source)) {
      build(*declared_.definition);
    } else if (aggregate_.incremental()) {
      keep();
      if (facts_.takes_over) take_over();
    } else if (aggregate_.form() == Form::materialized_view) {
      note_whole_refresh();
    }
    if (aggregate_.form() == Form::absent && !declared_.definition) result_.plan.absent = true;
    if (!result_.plan.problems.empty()) result_.plan.steps.clear();
    return std::move(result_);
  }

 private:
  void block(std::string fact, std::string remedy) {
    result_.plan.problems.push_back({std::move(fact), std::move(remedy)});
  }
  void note(std::string text) { result_.plan.notes.push_back(std::move(text)); }

  void note_whole_refresh() {
    note(
        "a materialized view is recomputed whole, so it loses what retention deletes; to keep history, declare its "
        "source, bucket, group_by and columns");
    if (!aggregate_.has_key) note("it has no unique index, so its readers wait while it is refreshed");
  }

  void note_missing_index(const Source& source, const std::string& column) {
    const RelationKind kind = source.relation.kind;
    if (kind != RelationKind::table && kind != RelationKind::partitioned) return;
    if (facts_.on_hypertable || source.relation.index_on(column) != nullptr) return;
    const Dialect dialect = server_.dialect;
    note(fmt::format("{} has no index on {}, so each refresh reads all of it; CREATE INDEX {} ON {} ({})", source.name,
                     column, quote_name(dialect, source.relation.name.name.substr(0, 50) + "_time"),
                     quote_name(dialect, source.relation.name), quote_name(dialect, column)));
  }

  void build(const AggregateDefinition& definition) {
    const Source& source = aggregate_.declared_source;

    if (!facts_.time) return explain_missing_source(source);
    if (const auto unfit = unfit_bucket(definition.bucket, *facts_.time)) result_.plan.problems.push_back(*unfit);
    if (const auto unfit = unfit_zone(definition, facts_, server_.now)) result_.plan.problems.push_back(*unfit);
    const bool possible = server_.timescale == Timescale::full && facts_.on_hypertable &&
                          can_be_continuous(definition, source, *facts_.time);
    if (possible && facts_.not_continuous) note("it cannot be a continuous aggregate: " + *facts_.not_continuous);
    result_.form = possible && !facts_.not_continuous ? Form::continuous : Form::rollup;
    result_.policy = wanted_policy(aggregate_, source, definition.bucket);
    if (result_.form == Form::continuous) {
      plan_window(source, definition.bucket, nullptr);
    } else {
      note_missing_index(source, facts_.time->name);
    }

    const std::string what = fmt::format("{} over {}, in buckets of {}{}, refreshed {}", name_of(result_.form),
                                         source.name, to_string(definition.bucket),
                                         definition.zone ? " in " + *definition.zone : "", describe(result_.policy));
    const AggregateBuild payload{.continuous = result_.form == Form::continuous};
    if (aggregate_.form() == Form::absent) {
      result_.plan.steps.push_back({.kind = StepKind::create_aggregate,
                                    .risk = facts_.waits.value_or(Risk::safe),
                                    .summary = "create a " + what,
                                    .payload = payload});
      return;
    }
    result_.plan.steps.push_back({.kind = StepKind::rebuild_aggregate,
                                  .risk = Risk::destructive,
                                  .summary = fmt::format("rebuild as a {}; {}", what, loss()),
                                  .rows = facts_.lost_rows,
                                  .payload = payload});
  }

  void explain_missing_source(const Source& source) {
    if (source.relation.exists() && !facts_.waits) {
      if (!facts_.problems.empty()) return;
      return block(fmt::format("its source {} has no usable time column {}", source.name, source.declared_time.column),
                   "see what ensure says of the source");
    }
    result_.plan.absent = aggregate_.form() == Form::absent;
    note(fmt::format("its source {} does not exist yet", source.name));
  }

  [[nodiscard]] std::string loss() const {
    std::string text = "loses no history";
    if (facts_.rebuilt_from && facts_.lost_rows != 0) {
      text = fmt::format("loses its history before {}", format_instant(*facts_.rebuilt_from));
    }
    return facts_.dependents.empty() ? text : fmt::format("{}; also rebuilds {}", text, join(facts_.dependents));
  }

  void keep() {
    const Source& source = aggregate_.source;
    const std::optional<NativeJob> job = aggregate_.job();
    if (job && job->paused) {
      if (const auto trouble = job_trouble(*job, "refresh", server_)) note(to_string(*trouble));
    }
    const AggregateDefinition* const made = aggregate_.made();
    const std::optional<Interval> bucket = made != nullptr ? made->bucket : facts_.bucket;
    if (!source.time() || !bucket) return explain_unknown_time(source);

    result_.policy = wanted_policy(aggregate_, source, *bucket);
    std::vector<std::string> changes;
    if (aggregate_.form() == Form::continuous) {
      changes = plan_job(source, *bucket);
    } else {
      note_missing_index(source, source.declared_time.column);
    }
    const std::optional<AggregateRecord>& record = aggregate_.record;
    const bool recorded = record && record->policy;
    if (changes.empty() && recorded && !job && record->policy != result_.policy) {
      changes.push_back(fmt::format("{} -> {}", describe(*record->policy), describe(result_.policy)));
    }
    const TimeDeclaration& time = source_of(aggregate_).declared_time;
    if (!changes.empty()) {
      Step step{.kind = StepKind::refresh_policy, .summary = "refresh policy: " + join(changes)};
      if (job || (recorded && record->policy != result_.policy))
        step.payload = Replacement{describe(policy_in_force(aggregate_))};
      result_.plan.steps.push_back(std::move(step));
    } else if (!recorded || record->policy != result_.policy || record->entry.time != time ||
               record->source != source.relation.name) {
      result_.plan.steps.push_back({.kind = StepKind::record, .summary = "record the declaration"});
    }
  }

  /// Only a sample of its buckets tells that a table is the declared aggregate, so a person confirms that.
  void take_over() {
    if (result_.plan.steps.empty()) return;
    Step& step = result_.plan.steps.front();
    const std::string rest = step.kind == StepKind::record ? "" : "; " + step.summary;
    step.summary = fmt::format("take over the existing {}, with its history{}", name_of(result_.form), rest);
    if (result_.form == Form::rollup) step.risk = Risk::attended;
  }

  void explain_unknown_time(const Source& source) {
    if (aggregate_.made() != nullptr) {
      block(fmt::format("its source {} has no usable time column {}", source.name, source.declared_time.column),
            "restore the column, or change the definition");
    } else if (!source.time()) {
      note(fmt::format("its refresh policy is left alone, as {} counts time in no known unit; declare that table",
                       source.name));
    } else {
      note("its refresh policy is left alone, as the width of its buckets could not be read");
    }
  }

  /// What changes in the native job.
  std::vector<std::string> plan_job(const Source& source, const Interval& bucket) {
    const std::vector<NativeWindow>& windows = aggregate_.windows;
    const std::optional<NativeJob> job = aggregate_.job();
    if (windows.size() > 1) {
      note(fmt::format("it has {} refresh policies, which are left alone", windows.size()));
      for (const NativeWindow& window : windows) refuse_erasing(source, window);
      return {};
    }
    plan_window(source, bucket, windows.empty() ? nullptr : windows.data());
    if (result_.removed_job) return {"remove its job, whose window reaches rows that are gone"};
    if (!result_.window) return {};
    if (windows.empty() || !job) return {"add a job that refreshes " + describe(result_.policy)};

    std::vector<std::string> changes;
    const auto compare = [&](std::string_view key, const std::optional<Interval>& live,
                             const std::optional<Interval>& wanted) {
      if (live == wanted) return;
      changes.push_back(fmt::format("{} {} -> {}", key, text_of(live), text_of(wanted)));
    };
    compare("start_offset", windows[0].start_offset, result_.window->start_offset);
    compare("end_offset", windows[0].end_offset, result_.window->end_offset);
    compare("schedule_interval", job->schedule, result_.policy.schedule);
    if (changes.empty()) result_.window.reset();
    return changes;
  }

  bool refuse_erasing(const Source& source, const NativeWindow& window) {
    const std::optional<Interval> retention = source.kept();
    const std::optional<Problem> problem =
        retention ? reaches_expired(declared_.name, source, window, *retention) : std::nullopt;
    if (problem) result_.plan.problems.push_back(*problem);
    return problem.has_value();
  }

  /// Decides the native job's window, or that there can be no job.
  void plan_window(const Source& source, const Interval& bucket, const NativeWindow* live) {
    if (source.declared_time.unit) {
      // On integer time a job counts in numbers, which know no months.
      for (Interval* offset : {&result_.policy.start_offset, &result_.policy.end_offset}) {
        *offset = from_duration(nominal(*offset));
      }
    }
    NativeWindow window{live != nullptr ? live->job : 0, result_.policy.start_offset, result_.policy.end_offset};
    // What is not declared stays as it is, though ebbkeep may shorten a window of its own choosing.
    const bool keeps_start = live != nullptr && !declared_.start_offset && aggregate_.made() == nullptr;
    if (keeps_start) window.start_offset = live->start_offset;
    if (live != nullptr && !declared_.end_offset) window.end_offset = live->end_offset;
    if (refuse_erasing(source, window)) return;
    if (!window.end_offset || nominal(*window.end_offset) < Duration{}) {
      note("its job's window ends in the future, which is left alone; to change that, declare an end_offset");
    }

    const std::optional<Instant> lost =
        lost_before(source.relation, source.horizon, source.declared_time.unit, server_.now);
    const auto safe = [&](const std::optional<Interval>& start) {
      return !lost || (start && server_.now - *start >= *lost);
    };
    if (!safe(window.start_offset)) {
      const std::string fact = fmt::format("rows of {} before {} are gone", source.name, format_instant(*lost));
      if (keeps_start) return block(fact + ", and its refresh window reaches them", "declare a start_offset");
      const auto hours = chrono::floor<chrono::hours>(server_.now - *lost) - chrono::hours{1};
      window.start_offset = live != nullptr && safe(live->start_offset)
                                ? live->start_offset
                                : from_duration(std::max(hours, chrono::hours{}));
      if (live != nullptr && !safe(live->start_offset) && !holds_two_buckets(window, bucket)) {
        result_.removed_job = live->job;
        return;
      }
      note(fmt::format("{}, so a job may refresh only the last {} until {} fit", fact, text_of(window.start_offset),
                       to_string(result_.policy.start_offset)));
      if (!declared_.start_offset) result_.policy.start_offset = window.start_offset.value();
    }
    const bool same =
        live != nullptr && live->start_offset == window.start_offset && live->end_offset == window.end_offset;
    if (same || holds_two_buckets(window, bucket)) {
      result_.window = window;
    } else if (live == nullptr) {
      note("its window holds fewer than the two buckets that a native job needs, so ebbkeep refreshes it instead");
    } else {
      block(fmt::format("a window from {} to {} ago holds fewer than two buckets of {}", text_of(window.start_offset),
                        text_of(window.end_offset), to_string(bucket)),
            fmt::format("widen it, or leave refreshing to ebbkeep with: SELECT delete_job({})", live->job));
    }
  }

  const Aggregate& aggregate_;
  const AggregateDeclaration& declared_;
  const Server& server_;
  const AggregateFacts& facts_;
  AggregatePlan result_;
};

}  // namespace

bool can_be_continuous(const AggregateDefinition& definition, const Source& source, const TimeColumn& time) {
  const Relation& relation = source.relation;
  if (relation.row_security || (relation.hypertable && relation.hypertable->time_column != time.name)) return false;
  // time_bucket takes a zone only for timestamptz. Where clocks change, it starts buckets shorter than a day elsewhere.
  if (grid_for(definition, time).zone)
    return time.is_instant() && nominal(definition.bucket) % chrono::days{1} == Duration{};
  return !time.is_epoch() || (time.kind == TimeKind::integer && aligned_with_epoch(definition.bucket));
}

std::optional<Problem> reaches_expired(std::string_view aggregate, const Source& source, const NativeWindow& window,
                                       const Interval& retention) {
  const std::optional<Interval>& start = window.start_offset;
  const bool in_ticks = source.declared_time.unit.has_value();
  if (start && (never_shorter(retention, *start) || (in_ticks && nominal(retention) >= nominal(*start)))) {
    return std::nullopt;
  }
  return Problem{
      fmt::format("the refresh window of {} {} and would erase buckets, as {} keeps only {}", aggregate,
                  start ? "reaches back " + to_string(*start) : "has no start", source.name, to_string(retention)),
      "declare a shorter start_offset for it, or lengthen that retention"};
}

AggregateRecord declared_record(const Aggregate& aggregate, const AggregatePlan& planned, const Config& config) {
  const std::optional<AggregateDefinition>& declared = aggregate.declared.definition;
  const Source& source = source_of(aggregate);
  AggregateRecord record = aggregate.record.value_or(AggregateRecord{});
  record.entry.name = aggregate.declared.name;
  record.entry.time = source.declared_time;
  record.source = source.relation.name;
  if (declared || aggregate.made() == nullptr) record.definition = declared;
  record.policy = planned.policy;
  sign(record.entry, fingerprint_of(aggregate), config);
  return record;
}

AggregatePlan plan_aggregate(const Aggregate& aggregate, const Server& server, const AggregateFacts& facts,
                             const Config& config) {
  AggregatePlan result = Planner(aggregate, server, facts).plan();
  result.plan.options = config.options;
  if (aggregate.record && aggregate.form() != Form::absent) {
    mark_superseded(result.plan, aggregate.record->entry, fingerprint_of(aggregate), config, server);
  }
  return result;
}

}  // namespace ebbkeep
