#include "core/plan/planner.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/model/expiry.h"
#include "core/model/layout.h"
#include "core/model/quote.h"
#include "core/plan/authorship.h"
#include "core/plan/job_health.h"
#include "core/text/text.h"

namespace ebbkeep {
namespace {

/// Below this many rows a compressed batch costs more than it saves.
constexpr double sparse_segment_rows = 10;

class Planner {
 public:
  Planner(const Table& table, const Server& server, const Facts& facts, Plan& plan)
      : table_(table),
        declared_(table.declared),
        server_(server),
        facts_(facts),
        plan_(plan),
        time_(table.time().value()),
        live_(table.relation.hypertable.value_or(Hypertable{.time_column = time_.name})),
        hypertable_(table.relation.hypertable.has_value()) {}

  void record(const Config& config) {
    const std::optional<Record>& record = table_.record;
    const bool current = record && record->name == declared_.name && record->time == declared_.expiry.time &&
                         record->writes == declared_.writes && (table_.in_force || declared_.expiry.retention);
    if (!current || needs_clock(table_, config) || facts_.partition_keys_changed) {
      Step step{.kind = StepKind::record, .summary = "record the declaration"};
      if (record && facts_.partition_keys_changed) step.payload = Replacement{"the keys about partitions"};
      add(std::move(step));
    }
    block(write_obstacles(table_, server_));
  }

  void partitions() {
    if (!facts_.partitions) return;
    const PartitionFacts& facts = *facts_.partitions;
    if (!facts.obstacles.empty()) return block(facts.obstacles);
    if (table_.relation.kind == RelationKind::table) {
      const std::string interval = to_string(declared_.partition_interval.value());
      std::vector<Consequence> cautions;
      cautions.reserve(facts.cautions.size());
      for (const std::string& caution : facts.cautions) cautions.push_back({caution});
      return add({.kind = StepKind::partition,
                  .risk = Risk::attended,
                  .summary = fmt::format("partition by {}, {} to a partition", facts.column,
                                         facts.by_time ? interval : "about " + interval),
                  .rows = facts_.rows.rows,
                  .bytes = facts_.bytes,
                  .estimated = facts_.rows.estimated,
                  .payload = TableConversion{facts.copies_rows},
                  .consequences = cautions});
    }
    std::vector<std::string> parts;
    if (facts.missing > 0) parts.push_back("create " + counted(facts.missing, "partition"));
    if (facts.empties_catch_all) parts.emplace_back("take rows out of the catch-all partition");
    if (facts.unfinished) parts.emplace_back("finish an interrupted change of partitions");
    if (parts.empty()) return;
    add({.kind = StepKind::create_partitions,
         .risk = facts.copies_rows ? Risk::attended : Risk::safe,
         .summary = join(parts),
         .bytes = facts.copies_rows ? facts_.bytes : std::nullopt,
         .payload = TableConversion{facts.copies_rows}});
  }

  void chunks() {
    if (!declared_.wants_hypertable() || !server_.has_hypertables()) return;
    if (time_.whole_days() && declared_.chunk_interval &&
        nominal(*declared_.chunk_interval) % std::chrono::days{1} != Duration{}) {
      return block({{time_.name + " is a date, so chunks must span whole days", "correct chunk_interval"}});
    }
    if (!hypertable_) return convert();
    if (live_.time_column != time_.name) {
      return block({{fmt::format("it is partitioned by {}, not by {}", live_.time_column, time_.name),
                     "set time_column to " + live_.time_column}});
    }
    if (!declared_.chunk_interval) return;
    const Duration wanted = nominal(*declared_.chunk_interval);
    if (time_.unit ? live_.chunk_ticks == ticks_in(wanted, *time_.unit) : live_.chunk_length == wanted) return;
    const Interval length = time_.unit ? from_ticks(live_.chunk_ticks.value_or(0), *time_.unit)
                                       : from_duration(live_.chunk_length.value_or(Duration{}));
    add({.kind = StepKind::chunk_interval,
         .summary = fmt::format("chunk interval {} -> {}", to_string(length), to_string(*declared_.chunk_interval)),
         .payload = Replacement{to_string(length)}});
  }

  void compression() {
    if (!hypertable_ || live_.time_column != time_.name) return;
    const std::optional<NativeJob>& job = live_.compression_job;
    if (server_.timescale != Timescale::full) return;
    note_pause(job, "compression");
    if (!declared_.compress_after) {
      if (job && (declared_.says_never || (table_.record && table_.record->owns_compression_job))) {
        add({.kind = StepKind::compression_policy,
             .summary = "remove the compression policy",
             .job = JobChange::remove});
      } else if (job && !declared_.of_aggregate) {
        plan_.notes.push_back(fmt::format("compression job {} is not declared, and is left alone", job->id));
      }
      return;
    }
    if (!layout()) return;
    const std::string wanted = to_string(*declared_.compress_after);
    if (!job && !table_.relation.owner_logs_in) {
      block({{fmt::format("a compression job would log in as its owner, {}, which may not", table_.relation.owner),
              fmt::format("ALTER ROLE {} LOGIN", quote_name(Dialect::postgres, table_.relation.owner))}});
    } else if (!job) {
      add({.kind = StepKind::compression_policy,
           .risk = inherited_,
           .summary = "compress after " + wanted,
           .job = JobChange::add});
    } else if (const std::optional<Interval> after = comparable(*job, "compression", true);
               after && !matches(*job, *declared_.compress_after, nominal(*declared_.compress_after))) {
      add({.kind = StepKind::compression_policy,
           .summary = fmt::format("compress after {} -> {}", to_string(*after), wanted),
           .job = JobChange::alter,
           .payload = Replacement{to_string(*after)}});
    }
  }

  void retention() {
    const Expiry& expiry = declared_.expiry;
    std::optional<NativeJob> job = server_.timescale == Timescale::full ? live_.retention_job : std::nullopt;
    if (job && job->paused && facts_.job.stopped_by_pause) {
      plan_.notes.push_back(fmt::format("retention job {} is paused until: ebbkeep resume", job->id));
      job->paused = false;
    }
    const Mechanism wanted = declared_mechanism(table_, server_, facts_.job, hypertable_, facts_.has_rows);
    if (wanted == Mechanism::chunks && server_.timescale == Timescale::full) {
      plan_.notes.push_back("ebbkeep drops its chunks itself: " +
                            native_misfit(table_, time_, facts_.job, facts_.has_rows).value());
    }
    const std::optional<Interval> after =
        job && expiry.retention ? comparable(*job, "retention", wanted == Mechanism::native) : std::nullopt;
    Step step{.kind = StepKind::retention, .job = retention_job_change(job, wanted, after.has_value())};
    if (step.job != JobChange::remove) note_pause(job, "retention");
    const bool records = table_.in_force ? *table_.in_force != expiry : expiry.retention.has_value();
    step.confirms_unit = facts_.unconfirmed_unit.has_value();
    if (!records && !step.confirms_unit && step.job == JobChange::none && !takes_over_from_removed_job(wanted)) return;

    step.risk = std::max(retention_risk(job, after, step.job, wanted), records ? Risk::safe : inherited_);
    std::optional<Expiry> before = table_.in_force;
    if (step.job == JobChange::alter) {
      before = before.value_or(expiry);
      before->retention = after;
    }
    step.summary = describe_change(before, expiry);
    if (before && *before != expiry) step.payload = Replacement{describe_change(std::nullopt, *before)};
    if (step.job == JobChange::add) step.summary += ", by a native job";
    if (step.job == JobChange::remove) step.summary += ", removing the native job";
    if (step.confirms_unit) {
      step.risk = Risk::destructive;
      step.summary += ", although " + facts_.unconfirmed_unit->fact;
    }
    if (expiry.retention) {
      step.consequences = facts_.consequences;
      step.rows = facts_.expired.rows;
      step.estimated = facts_.expired.estimated;
      if (shrinks_materialized_views(job)) {
        for (const std::string& view : facts_.materialized_views) {
          step.consequences.push_back({fmt::format("materialized view {} loses its history as the rows go", view)});
        }
      }
    }
    add(std::move(step));
  }

 private:
  void add(Step step) { plan_.steps.push_back(std::move(step)); }

  void block(const std::vector<Problem>& problems) {
    plan_.problems.insert(plan_.problems.end(), problems.begin(), problems.end());
  }

  void convert() {
    const std::vector<Problem> obstacles = conversion_obstacles(table_, facts_);
    block(obstacles);
    if (!obstacles.empty() || !facts_.may_convert) return;
    const bool unfinished = table_.record && table_.record->converting;
    if (unfinished) {
      plan_.notes.push_back(
          "an online conversion is unfinished, so purge and drain pause; resume it with "
          "ebbkeep ensure --online, or abandon it with ebbkeep cleanup " +
          shell_word(declared_.name));
    }
    hypertable_ = true;
    inherited_ = facts_.has_rows || unfinished ? Risk::attended : Risk::safe;
    add({.kind = StepKind::convert,
         .risk = inherited_,
         .summary = fmt::format("convert to a hypertable with chunks of {}",
                                to_string(declared_.chunk_interval.value_or(default_chunk_interval))),
         .rows = facts_.rows.rows,
         .bytes = facts_.bytes,
         .estimated = facts_.rows.estimated,
         .payload = TableConversion{.copies_rows = inherited_ != Risk::safe, .begun_online = unfinished}});
  }

  /// False when compression cannot be enabled.
  bool layout() {
    const Layout& wanted = declared_.layout;
    if (live_.layout) {
      if (!satisfies(*live_.layout, wanted, time_.name)) {
        plan_.notes.push_back(
            fmt::format("it keeps its compression layout ({}); adopt the declared one with: ebbkeep recompress {}",
                        describe(*live_.layout), shell_word(declared_.name)));
        warn_of_sparse_segments();
      }
      return true;
    }
    const std::vector<Problem> obstacles = compression_obstacles(table_, server_);
    block(obstacles);
    if (!obstacles.empty()) return false;
    add({.kind = StepKind::enable_compression,
         .risk = inherited_,
         .summary = fmt::format("enable compression ({})", describe(wanted)),
         .consequences = merged_spellings()});
    warn_of_sparse_segments();
    return true;
  }

  /// TimescaleDB stores a segment's key, and each entry of a dictionary, once for all the values that equal it.
  [[nodiscard]] std::vector<Consequence> merged_spellings() const {
    const std::vector<std::string> segmentby = declared_.layout.segmentby.value_or(std::vector<std::string>{});
    std::vector<Consequence> found;
    for (const Column& column : table_.relation.columns) {
      const bool scaled = column.type == "numeric" && std::ranges::count(segmentby, column.name) > 0;
      if (scaled || column.type.ends_with("citext") || column.type.starts_with("interval"))
        found.push_back(
            {fmt::format("values of {} that are equal but spelt differently will get one spelling", column.name)});
    }
    return found;
  }

  void warn_of_sparse_segments() {
    if (facts_.rows_per_segment && *facts_.rows_per_segment < sparse_segment_rows) {
      plan_.notes.push_back(fmt::format(
          "warning: segmentby {} leaves segments nearly empty (about {:.0f} of 1,000 rows), so "
          "compression may grow the table; measure it with: ebbkeep advise {}",
          format_columns(declared_.layout.segmentby.value()), *facts_.rows_per_segment, shell_word(declared_.name)));
    }
  }

  JobChange retention_job_change(const std::optional<NativeJob>& job, Mechanism wanted, bool job_comparable) {
    if (!job) return wanted == Mechanism::native ? JobChange::add : JobChange::none;
    if (wanted == Mechanism::native) {
      const Interval& retention = declared_.expiry.retention.value();
      return job_comparable && !matches(*job, retention, longest(retention)) ? JobChange::alter : JobChange::none;
    }
    if (wanted != Mechanism::none || declared_.says_forever || owns_retention_job()) return JobChange::remove;
    plan_.notes.push_back(fmt::format(
        "retention job {} is not declared, and goes on dropping chunks; retention = \"forever\" removes it", job->id));
    return JobChange::none;
  }

  [[nodiscard]] Risk retention_risk(const std::optional<NativeJob>& job, const std::optional<Interval>& after,
                                    JobChange change, Mechanism wanted) const {
    const Expiry& expiry = declared_.expiry;
    if (!expiry.retention) return Risk::safe;
    if (table_.in_force && expires_sooner(expiry, *table_.in_force)) return Risk::destructive;
    if (table_.inherited && expires_sooner(expiry, *table_.inherited)) return Risk::destructive;
    if (job && live_.time_column != time_.name) return Risk::destructive;
    const std::optional<Interval> created_before = age_from_creation(table_);
    if (change == JobChange::remove && created_before && !never_shorter(*expiry.retention, *created_before)) {
      return Risk::destructive;
    }
    if (after) {
      const bool keeps_as_much =
          job->ticks ? longest(*expiry.retention) >= nominal(*after) : never_shorter(*expiry.retention, *after);
      if (!keeps_as_much) return Risk::destructive;
    }
    if (shrinks_materialized_views(job)) return Risk::destructive;
    // Deleting starts where none went on: no policy so far, or a job that someone paused or removed.
    const bool first = !table_.in_force && (!after || job->paused);
    const bool resumes = (change == JobChange::add && owns_retention_job() && table_.relation.hypertable) ||
                         (change == JobChange::remove && job->paused) || takes_over_from_removed_job(wanted);
    return (first || resumes) && facts_.expires_rows ? Risk::attended : Risk::safe;
  }

  /// Someone removed ebbkeep's job, and no new one would be safe.
  [[nodiscard]] bool takes_over_from_removed_job(Mechanism wanted) const {
    return server_.timescale == Timescale::full && wanted == Mechanism::chunks && owns_retention_job() &&
           !live_.retention_job;
  }

  /// The table has lost no rows so far, so its materialized views still hold all of its history.
  [[nodiscard]] bool shrinks_materialized_views(const std::optional<NativeJob>& job) const {
    return !facts_.materialized_views.empty() && !table_.in_force && (!job || job->paused);
  }

  [[nodiscard]] bool owns_retention_job() const { return table_.record && table_.record->owns_retention_job; }

  void note_pause(const std::optional<NativeJob>& job, std::string_view policy) {
    if (job && job->paused) {
      plan_.notes.push_back(fmt::format("{} job {} is paused; {}", policy, job->id, resume_remedy(*job)));
    }
  }

  /// The job's age limit; nothing when it cannot be compared with a declared one, and a note if the job `stays`.
  std::optional<Interval> comparable(const NativeJob& job, std::string_view policy, bool stays) {
    if (job.ticks && time_.unit) return from_ticks(*job.ticks, *time_.unit);
    if (job.after && !job.by_creation) return job.after;
    if (!stays) return std::nullopt;
    plan_.notes.push_back(
        fmt::format("{} job {} {}, so it cannot be compared and is left alone", policy, job.id,
                    job.by_creation ? "counts from when chunks were created" : "has an unfamiliar setting"));
    return std::nullopt;
  }

  /// On integer time an interval has to become a fixed `length`.
  [[nodiscard]] bool matches(const NativeJob& job, const Interval& interval, Duration length) const {
    return job.ticks ? job.ticks == ticks_in(length, time_.unit.value()) : job.after == interval;
  }

  const Table& table_;
  const TableDeclaration& declared_;
  const Server& server_;
  const Facts& facts_;
  Plan& plan_;
  TimeColumn time_;
  Hypertable live_;
  bool hypertable_;              ///< Once the steps so far are applied.
  Risk inherited_ = Risk::safe;  ///< A step that needs the conversion waits as long as that does.
};

/// A job that overreaches must not go on while the step that would change it waits or is blocked.
void stop_overreaching_job(const Table& table, const Server& server, const Facts& facts, Plan& plan) {
  const auto retention = std::ranges::find(plan.steps, StepKind::retention, &Step::kind);
  const bool planned = retention != plan.steps.end();
  if ((planned ? retention->risk == Risk::safe : plan.problems.empty()) || !job_overreaches(table, server, facts.job) ||
      !table.relation.rights.owner) {
    return;
  }
  if (planned) {
    retention->job = JobChange::none;
    retention->summary = describe_change(at_least_the_job(table, table.in_force), table.declared.expiry);
  }
  const char* const rows = facts.job.aggregate ? "are kept, or not yet counted" : "the declaration keeps";
  plan.steps.insert(plan.steps.begin(),
                    {.kind = StepKind::stop_job,
                     .summary = fmt::format("remove the native job, which can drop rows that {}", rows),
                     .job = JobChange::remove});
}

void plan_steps(const Table& table, const Server& server, const Facts& facts, const Config& config, Plan& plan) {
  plan.mechanism = mechanism(table, server);
  Planner planner(table, server, facts, plan);
  planner.record(config);
  planner.partitions();
  planner.chunks();
  planner.compression();
  planner.retention();
  if (facts.problems.empty()) return;
  std::erase_if(plan.problems, [&](const Problem& problem) { return std::ranges::count(facts.problems, problem) > 0; });
  plan.problems.insert(plan.problems.begin(), facts.problems.begin(), facts.problems.end());
  // Taking a native job off a table that is in doubt is the one thing left that is safe.
  std::erase_if(plan.steps, [&](const Step& step) {
    return step.kind != StepKind::retention || step.job != JobChange::remove || table.in_force != table.declared.expiry;
  });
}

}  // namespace

Plan plan_table(const Table& table, const Server& server, const Facts& facts, const Config& config) {
  Plan plan{.name = table.declared.name,
            .options = config.options,
            .form = std::string(to_string(table.relation.kind)),
            .problems = defects(table, server)};
  if (plan.problems.empty()) {
    plan.absent = !table.relation.exists();
    if (!plan.absent) plan_steps(table, server, facts, config, plan);
  }
  stop_overreaching_job(table, server, facts, plan);
  if (table.record) mark_superseded(plan, *table.record, fingerprint(table.declared), config, server);
  return plan;
}

}  // namespace ebbkeep
