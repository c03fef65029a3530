#include "drivers/aggregates/plan_entry.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "drivers/aggregates/dialect.h"
#include "drivers/aggregates/lost_rows.h"
#include "drivers/aggregates/statements.h"
#include "drivers/aggregates/takeover.h"
#include "drivers/db/probe.h"

namespace ebbkeep {
namespace {

class EntryPlanner {
 public:
  EntryPlanner(Session& session, const Server& server, Inventory& inventory, std::span<const Plan> tables)
      : session_(session), server_(server), inventory_(inventory), tables_(tables) {
    entries_.reserve(inventory.aggregates.size());
    for (Aggregate& aggregate : inventory.aggregates) {
      if (aggregate.is_declared) prepare(entries_.emplace_back(PlanEntry{aggregate, server}));
    }
    checks_definitions_ ? dialect_of(session_).answer_strictly(session_, questions_) : questions_.answer(session_);
    for (PlanEntry& entry : entries_) {
      if (entry.builds && entry.facts.time) ask_loss(entry);
    }
    questions_.answer(session_);
    for (PlanEntry& entry : entries_) plan(entry);
  }

  std::vector<PlanEntry> take() { return std::move(entries_); }

 private:
  PlanEntry* entry_of(const Source& source) {
    const auto found = by_name_.find(source.relation.name);
    return found == by_name_.end() ? nullptr : found->second;
  }

  void prepare(PlanEntry& entry) {
    const Aggregate& aggregate = entry.aggregate;
    if (!by_name_.emplace(aggregate.relation.name, &entry).second) duplicates_.push_back(&entry);
    entry.below = entry_of(aggregate.declared_source);
    entry.facts.takes_over = !entry.on_new_source() && recognise(session_, entry.aggregate);
    const PlanEntry* const live_source = entry_of(aggregate.source);
    entry.builds =
        aggregate.needs_building() || (aggregate.declared.definition && aggregate.form() == Form::continuous &&
                                       live_source != nullptr && live_source->builds);
    if (!entry.builds) {
      if (aggregate.form() == Form::continuous) ask_about_continuous(entry);
      return;
    }
    find_source(entry);
    if (!entry.facts.time) return;
    if (entry.below != nullptr && entry.below->aggregate.declared.definition) {
      entry.facts.source_grid = grid_for(*entry.below->aggregate.declared.definition, *entry.facts.time);
    }
    ask_definition(entry);
    dialect_of(session_).ask_rights(session_, server_, questions_, entry);
    if (aggregate.form() == Form::continuous) find_dependents(entry, aggregate);
  }

  /// Sets the SQL and the time column of the source. For a source that is yet to be built, the SQL is its query.
  void find_source(PlanEntry& entry) {
    const Source& source = entry.aggregate.declared_source;
    const Connection& db = session_.db;
    if (!entry.on_new_source()) {
      entry.facts.time = source.time();
      entry.from = db.quote(source.relation.name);
      return;
    }
    const PlanEntry& below = *entry.below;
    if (!below.facts.time) return;
    const AggregateDefinition& definition = below.aggregate.declared.definition.value();
    const ColumnClock clock(session_, *below.facts.time);
    TimeColumn time = clock.time();
    time.name = "bucket";
    time.type = clock.bucket_type({definition.bucket});
    if (time.is_epoch()) time.kind = TimeKind::integer;
    entry.facts.time = time;
    entry.from = fmt::format("({}) {}", empty_rollup_query(session_, definition, clock, below.from),
                             db.quote(source.relation.name.name));
  }

  void ask_definition(PlanEntry& entry) {
    const AggregateDefinition& definition = entry.aggregate.declared.definition.value();
    const Source& source = entry.aggregate.declared_source;
    const ColumnClock clock(session_, entry.facts.time.value());
    checks_definitions_ = true;
    questions_.ask(empty_rollup_query(session_, definition, clock, entry.from), [&entry](const Answer& answer) {
      // An error one level down would only be repeated.
      if (!answer.error || answer.busy || (entry.on_new_source() && !entry.below->facts.problems.empty())) return;
      entry.facts.problems.push_back(
          {"the server refuses its definition: " + *answer.error, "correct the declaration"});
    });
    if (entry.on_new_source()) return;
    if (entry.aggregate.relation.exists()) {
      questions_.ask(clock.seek(source.relation.name, clock.time().name, all_time),
                     [&entry](const Answer& answer) { entry.first_row = answer.value.maybe_instant(); });
    }
    const std::optional<Hypertable>& chunks = source.relation.hypertable;
    // Integer time gets its clock from a step that comes first.
    if (server_.timescale != Timescale::full || !chunks || (chunks->chunk_ticks && !chunks->integer_now)) return;
    questions_.ask(
        fmt::format("SELECT concat_ws(': ', error_message, error_detail) FROM "
                    "_timescaledb_functions.cagg_validate_query({}) WHERE NOT is_valid",
                    session_.db.literal(continuous_query(session_, definition, clock, source.relation.name))),
        [&entry](const Answer& answer) { entry.facts.not_continuous = answer.value.maybe_text(); });
  }

  void find_dependents(PlanEntry& entry, const Aggregate& base) {
    for (const Aggregate& above : inventory_.aggregates) {
      if (above.form() != Form::continuous || above.source.relation.name != base.relation.name) continue;
      find_dependents(entry, above);
      entry.dependents.push_back(&above);
      entry.facts.dependents.push_back(above.declared.name);
      if (above.declared.definition) continue;
      entry.facts.problems.push_back(
          {fmt::format("rebuilding it would drop {}, which has no declared definition", above.declared.name),
           "declare one, or drop that aggregate first"});
    }
  }

  void ask_about_continuous(PlanEntry& entry) {
    const Aggregate& aggregate = entry.aggregate;
    const std::optional<TimeColumn> time = aggregate.source.time();
    if (!time) return;
    if (const AggregateDefinition* made = aggregate.made())
      return ask_history(entry, {session_, *time}, grid_for(*made, *time));
    questions_.ask(width_query(session_, aggregate), [this, &entry, time](const Answer& width) {
      entry.facts.bucket = read_length(width.value, time->unit);
      if (entry.facts.bucket) ask_history(entry, {session_, *time}, {*entry.facts.bucket, false});
    });
  }

  /// Looks for rows that someone else removed, before a native job is adopted, added or widened.
  void ask_history(PlanEntry& entry, const ColumnClock& clock, const Grid& grid) {
    Aggregate& aggregate = entry.aggregate;
    const std::optional<Interval>& start = aggregate.declared.start_offset;
    const std::optional<Interval> live = aggregate.windows.empty() ? Interval{} : aggregate.windows[0].start_offset;
    const bool widens = aggregate.windows.empty() || (start && live && nominal(*start) > nominal(*live));
    if (aggregate.record && aggregate.record->policy && !widens) return;
    Source& source = aggregate.source;
    questions_.ask(
        lost_rows_query(aggregate, clock, clock.intact_from(grid, source.relation, source.horizon, inventory_.now)),
        [&entry, &source, clock, grid](const Answer& answer) {
          entry.history_error = answer.error;
          entry.unknown_loss = unknown_loss(answer.value, clock, grid);
          source.horizon = std::max(source.horizon, entry.unknown_loss);
        });
  }

  void ask_loss(PlanEntry& entry) {
    const Aggregate& aggregate = entry.aggregate;
    const Source& source = aggregate.declared_source;
    const Grid grid = grid_for(aggregate.declared.definition.value(), entry.facts.time.value());
    std::optional<Instant> from = ColumnClock(session_, entry.facts.time.value())
                                      .intact_from(grid, source.relation, source.horizon, inventory_.now);
    const auto raise = [&](Instant time) { from = std::max(from, std::optional(time)); };
    if (!entry.on_new_source()) {
      raise(grid.floor(entry.first_row.value_or(inventory_.now)));
      if (source.record && source.record->whole_from) raise(grid.ceil(*source.record->whole_from));
    } else {
      raise(grid.ceil(entry.below->rebuildable_from));
    }
    entry.rebuildable_from = from.value();
    if (!aggregate.incremental()) return;
    entry.facts.rebuilt_from = from;
    const std::optional<TimeColumn> live_time = aggregate.source.time();
    if (!live_time) return;
    questions_.ask(
        fmt::format("SELECT count(*) FROM {} WHERE {}", session_.db.quote(aggregate.storage),
                    ColumnClock(session_, *live_time).within(aggregate.bucket_column(), {all_time.from, *from})),
        [&entry](const Answer& answer) { entry.facts.lost_rows = answer.value.maybe_integer(); });
  }

  void predict_source(PlanEntry& entry) {
    AggregateFacts& facts = entry.facts;
    const Source& source = entry.aggregate.declared_source;
    facts.on_hypertable = source.relation.hypertable.has_value();
    if (entry.on_new_source()) {
      const Step* const step = entry.below->build_step();
      facts.waits = step != nullptr ? step->risk : Risk::safe;
      facts.on_hypertable = entry.below->planned.form == Form::continuous;
      facts.falls_with_source = step != nullptr && entry.aggregate.form() == Form::continuous;
      if (step == nullptr) facts.time.reset();
      return;
    }
    const auto table = std::ranges::find(tables_, source.name, &Plan::name);
    const Step* const conversion = table != tables_.end() ? table->step(StepKind::convert) : nullptr;
    if (conversion == nullptr || server_.timescale != Timescale::full || !facts.time ||
        !can_be_continuous(entry.aggregate.declared.definition.value(), source, *facts.time)) {
      return;
    }
    facts.waits = conversion->risk;
    facts.on_hypertable = true;
  }

  void plan(PlanEntry& entry) {
    if (entry.builds) predict_source(entry);
    entry.planned = plan_aggregate(entry.aggregate, server_, entry.facts, session_.config);
    Plan& plan = entry.planned.plan;
    if (entry.history_error && !plan.steps.empty()) {
      plan.steps.clear();
      plan.problems.push_back(
          {"its buckets could not be compared with its source: " + *entry.history_error, "run ensure again"});
    }
    if (std::ranges::find(duplicates_, &entry) != duplicates_.end()) {
      plan.steps.clear();
      plan.problems.push_back({"it is declared twice, under two spellings of its name", "declare it once"});
    }
  }

  Session& session_;
  const Server& server_;
  Inventory& inventory_;
  std::span<const Plan> tables_;
  std::vector<PlanEntry> entries_;
  std::map<QualifiedName, PlanEntry*> by_name_;
  std::vector<const PlanEntry*> duplicates_;
  Questions questions_;
  bool checks_definitions_ = false;
};

}  // namespace

std::vector<PlanEntry> plan_entries(Session& session, const Server& server, Inventory& inventory,
                                    std::span<const Plan> tables) {
  return EntryPlanner(session, server, inventory, tables).take();
}

}  // namespace ebbkeep
