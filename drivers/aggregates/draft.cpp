#include "drivers/aggregates/draft.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "drivers/aggregates/history.h"
#include "drivers/aggregates/statements.h"
#include "drivers/db/probe.h"

namespace ebbkeep {
namespace {

class Planning {
 public:
  Planning(Session& session, const Server& server, Inventory& inventory, const std::vector<Plan>& tables)
      : session_(session), server_(server), inventory_(inventory), tables_(tables) {
    drafts_.reserve(inventory.aggregates.size());
    for (Aggregate& aggregate : inventory.aggregates) {
      if (aggregate.is_declared) prepare(drafts_.emplace_back(Draft{aggregate}));
    }
    answer_strictly();
    for (Draft& draft : drafts_) {
      if (draft.builds && draft.facts.time) ask_loss(draft);
    }
    questions_.answer(session_);
    for (Draft& draft : drafts_) plan(draft);
  }

  std::vector<Draft> take() { return std::move(drafts_); }

 private:
  Draft* draft_of(const Source& source) {
    const auto found = by_name_.find(source.relation.name);
    return found == by_name_.end() ? nullptr : found->second;
  }

  void prepare(Draft& draft) {
    const Aggregate& aggregate = draft.aggregate;
    if (!by_name_.emplace(aggregate.relation.name, &draft).second) twins_.push_back(&draft);
    draft.below = draft_of(aggregate.declared_source);
    const Draft* const live_source = draft_of(aggregate.source);
    draft.builds =
        aggregate.needs_building() || (aggregate.declared.definition && aggregate.form() == Form::continuous &&
                                       live_source != nullptr && live_source->builds);
    if (!draft.builds) {
      if (aggregate.form() == Form::continuous) ask_about_continuous(draft);
      return;
    }
    find_source(draft);
    if (!draft.facts.time) return;
    ask_definition(draft);
    if (session_.postgres()) {
      ask_schema(draft);
      ask_rights(draft);
    }
    if (aggregate.form() == Form::continuous) find_dependents(draft, aggregate);
  }

  /// A source that does not exist yet is stood in for by its own query.
  void find_source(Draft& draft) {
    const Source& source = draft.aggregate.declared_source;
    const Connection& db = session_.db;
    if (!draft.on_new_source()) {
      draft.facts.time = source.time();
      draft.from = db.quote(source.relation.name);
      return;
    }
    const Draft& below = *draft.below;
    if (!below.facts.time) return;
    const AggregateDefinition& definition = below.aggregate.declared.definition.value();
    const Axis axis(session_, *below.facts.time);
    TimeColumn time = axis.time();
    time.name = "bucket";
    time.type = axis.bucket_type({definition.bucket});
    if (time.is_epoch()) time.kind = TimeKind::integer;
    draft.facts.time = time;
    draft.from = fmt::format("({}) {}", empty_rollup_query(session_, definition, axis, below.from),
                             db.quote(source.relation.name.name));
  }

  void ask_definition(Draft& draft) {
    const AggregateDefinition& definition = draft.aggregate.declared.definition.value();
    const Source& source = draft.aggregate.declared_source;
    const Axis axis(session_, draft.facts.time.value());
    checks_definitions_ = true;
    questions_.ask(empty_rollup_query(session_, definition, axis, draft.from), [&draft](const Answer& answer) {
      // An error one level down would only be repeated.
      if (!answer.error || answer.busy || (draft.on_new_source() && !draft.below->facts.problems.empty())) return;
      draft.facts.problems.push_back(
          {"the server refuses its definition: " + *answer.error, "correct the declaration"});
    });
    if (draft.on_new_source()) return;
    if (draft.aggregate.relation.exists()) {
      questions_.ask(axis.seek(source.relation.name, axis.time().name, all_time),
                     [&draft](const Answer& answer) { draft.first_row = answer.value.maybe_instant(); });
    }
    const std::optional<Hypertable>& chunks = source.relation.hypertable;
    // Integer time gets its clock from a step that comes first.
    if (server_.timescale != Timescale::full || !chunks || (chunks->chunk_ticks && !chunks->integer_now)) return;
    questions_.ask(fmt::format("SELECT concat_ws(': ', error_message, error_detail) FROM "
                               "_timescaledb_functions.cagg_validate_query({}) WHERE NOT is_valid",
                               session_.db.literal(continuous_query(session_, definition, axis, source.relation.name))),
                   [&draft](const Answer& answer) { draft.facts.not_continuous = answer.value.maybe_text(); });
  }

  void ask_schema(Draft& draft) {
    const Connection& db = session_.db;
    const std::string& schema = draft.aggregate.relation.name.schema;
    questions_.ask(fmt::format("SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = {}",
                               db.literal(schema)),
                   [this, &draft, &db, &schema](const Answer& answer) {
                     draft.lacks_schema = answer.value.null();
                     if (draft.lacks_schema || answer.value.flag()) return;
                     draft.facts.problems.push_back(
                         {fmt::format("{} may not create it", server_.user),
                          fmt::format("GRANT CREATE ON SCHEMA {} TO {}", db.quote(schema), db.quote(server_.user))});
                   });
  }

  /// It belongs to whoever owns the one that it replaces, or else its source, whichever role runs this.
  void ask_rights(Draft& draft) {
    const Relation& old = draft.aggregate.relation;
    const Draft* lowest = &draft;
    while (lowest->on_new_source()) lowest = lowest->below;
    const Relation& source = lowest->aggregate.declared_source.relation;
    const Connection& db = session_.db;
    const bool needs_job = server_.timescale == Timescale::full;
    questions_.ask(fmt::format(fmt::runtime(sql_file("aggregates/postgres/aggregate_rights.sql")),
                               fmt::arg("owned", old.exists() ? old.oid : source.oid), fmt::arg("old", old.oid),
                               fmt::arg("schema", db.literal(old.name.schema)), fmt::arg("needs_job", needs_job),
                               fmt::arg("name", db.literal(db.quote(old.name)))),
                   [&draft](const Answer& answer) {
                     if (answer.value.null()) return;
                     draft.grants = answer.value.list();
                     if (!draft.grants.front().empty()) draft.heir = draft.grants.front();
                     draft.grants.erase(draft.grants.begin());
                   });
  }

  void find_dependents(Draft& draft, const Aggregate& base) {
    for (const Aggregate& above : inventory_.aggregates) {
      if (above.form() != Form::continuous || above.source.relation.name != base.relation.name) continue;
      find_dependents(draft, above);
      draft.dependents.push_back(&above);
      draft.facts.dependents.push_back(above.declared.name);
      if (above.declared.definition) continue;
      draft.facts.problems.push_back(
          {fmt::format("rebuilding it would drop {}, which has no declared definition", above.declared.name),
           "declare one, or drop that aggregate first"});
    }
  }

  void ask_about_continuous(Draft& draft) {
    const Aggregate& aggregate = draft.aggregate;
    const std::optional<TimeColumn> time = aggregate.source.time();
    if (!time) return;
    if (const AggregateDefinition* made = aggregate.made())
      return ask_history(draft, {session_, *time}, {made->bucket});
    questions_.ask(width_query(session_, aggregate), [this, &draft, time](const Answer& width) {
      draft.facts.bucket = read_length(width.value, time->unit);
      if (draft.facts.bucket) ask_history(draft, {session_, *time}, {*draft.facts.bucket, false});
    });
  }

  /// Before a native job is first trusted, added or widened.
  void ask_history(Draft& draft, const Axis& axis, const Grid& grid) {
    Aggregate& aggregate = draft.aggregate;
    const std::optional<Interval>& start = aggregate.declared.start_offset;
    const std::optional<Interval> live = aggregate.windows.empty() ? Interval{} : aggregate.windows[0].start_offset;
    const bool widens = aggregate.windows.empty() || (start && live && nominal(*start) > nominal(*live));
    if (aggregate.record && aggregate.record->policy && !widens) return;
    Source& source = aggregate.source;
    questions_.ask(
        history_query(aggregate, axis, axis.intact_from(grid, source.relation, source.horizon, inventory_.now)),
        [&draft, &source, axis, grid](const Answer& answer) {
          draft.history_error = answer.error;
          draft.unknown_loss = unknown_loss(answer.value, axis, grid);
          source.horizon = std::max(source.horizon, draft.unknown_loss);
        });
  }

  /// MySQL would otherwise accept a column that is neither grouped nor aggregated, and fill it with any row's value.
  void answer_strictly() {
    const bool loose = checks_definitions_ && !session_.postgres();
    if (loose) session_.db.run("SET @ebbkeep_mode = @@sql_mode, sql_mode = CONCAT(@@sql_mode, ',ONLY_FULL_GROUP_BY')");
    questions_.answer(session_);
    if (loose) session_.db.run("SET sql_mode = @ebbkeep_mode");
  }

  void ask_loss(Draft& draft) {
    const Aggregate& aggregate = draft.aggregate;
    const Source& source = aggregate.declared_source;
    const Grid grid{aggregate.declared.definition.value().bucket};
    std::optional<Instant> from =
        Axis(session_, draft.facts.time.value()).intact_from(grid, source.relation, source.horizon, inventory_.now);
    const auto raise = [&](Instant time) { from = std::max(from, std::optional(time)); };
    if (!draft.on_new_source()) {
      raise(grid.floor(draft.first_row.value_or(inventory_.now)));
      if (source.record && source.record->whole_from) raise(grid.ceil(*source.record->whole_from));
    } else {
      raise(grid.ceil(draft.below->rebuildable_from));
    }
    draft.rebuildable_from = from.value();
    if (!aggregate.incremental()) return;
    draft.facts.rebuilt_from = from;
    const std::optional<TimeColumn> live_time = aggregate.source.time();
    if (!live_time) return;
    questions_.ask(fmt::format("SELECT count(*) FROM {} WHERE {}", session_.db.quote(aggregate.storage),
                               Axis(session_, *live_time).within(aggregate.bucket_column(), {all_time.from, *from})),
                   [&draft](const Answer& answer) { draft.facts.lost_rows = answer.value.maybe_integer(); });
  }

  void foresee_source(Draft& draft) {
    AggregateFacts& facts = draft.facts;
    const Source& source = draft.aggregate.declared_source;
    facts.on_hypertable = source.relation.hypertable.has_value();
    if (draft.on_new_source()) {
      const Step* const step = draft.below->build_step();
      facts.waits = step != nullptr ? step->risk : Risk::safe;
      facts.on_hypertable = draft.below->planned.form == Form::continuous;
      facts.falls_with_source = step != nullptr && draft.aggregate.form() == Form::continuous;
      if (step == nullptr) facts.time.reset();
      return;
    }
    const auto table = std::ranges::find(tables_, source.name, &Plan::name);
    const Step* const conversion = table != tables_.end() ? table->step(StepKind::convert) : nullptr;
    if (conversion == nullptr || server_.timescale != Timescale::full || !facts.time ||
        !can_be_continuous(draft.aggregate.declared.definition.value(), source, *facts.time)) {
      return;
    }
    facts.waits = conversion->risk;
    facts.on_hypertable = true;
  }

  void plan(Draft& draft) {
    if (draft.builds) foresee_source(draft);
    draft.planned = plan_aggregate(draft.aggregate, server_, draft.facts, session_.config);
    Plan& plan = draft.planned.plan;
    if (draft.history_error && !plan.steps.empty()) {
      plan.steps.clear();
      plan.problems.push_back(
          {"its buckets could not be compared with its source: " + *draft.history_error, "run ensure again"});
    }
    if (std::ranges::find(twins_, &draft) != twins_.end()) {
      plan.steps.clear();
      plan.problems.push_back({"it is declared twice, under two spellings of its name", "declare it once"});
    }
  }

  Session& session_;
  const Server& server_;
  Inventory& inventory_;
  const std::vector<Plan>& tables_;
  std::vector<Draft> drafts_;
  std::map<QualifiedName, Draft*> by_name_;
  std::vector<const Draft*> twins_;
  Questions questions_;
  bool checks_definitions_ = false;
};

}  // namespace

std::vector<Draft> draft_plans(Session& session, const Server& server, Inventory& inventory,
                               const std::vector<Plan>& tables) {
  return Planning(session, server, inventory, tables).take();
}

}  // namespace ebbkeep
