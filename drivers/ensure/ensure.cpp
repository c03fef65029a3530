#include "drivers/ensure/ensure.h"

#include <algorithm>
#include <map>

#include "core/text/text.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/catalog/inspect.h"
#include "drivers/ensure/lost_chunks.h"
#include "drivers/ensure/step_sql.h"
#include "drivers/history/run_log.h"
#include "drivers/online/online.h"
#include "drivers/online/reclaim.h"
#include "drivers/partition/partition.h"
#include "drivers/state/cluster_gate.h"
#include "drivers/state/records.h"
#include "drivers/timescale/native_job_pause.h"

namespace ebbkeep {
namespace {

using StepFilter = std::function<bool(const Step&)>;

/// Whether the step lets a native job drop chunks that it could not drop before.
bool extends_native_retention(const Step& step) {
  return step.kind == StepKind::retention &&
         (step.job == JobChange::add || (step.job == JobChange::alter && step.risk != Risk::safe));
}

/// Whether the step is the first retention of a table whose running job stays.
bool adopts_job(const Table& table, const Step& step) {
  const std::optional<Hypertable>& live = table.relation.hypertable;
  return !table.in_force && table.declared.expiry.retention && step.job != JobChange::remove && live &&
         live->retention_job && !live->retention_job->paused;
}

/// A job that is to go does so first, so that an aggregate is built from all the rows that the job has left.
bool follows_aggregates(const Step& step) {
  return step.phase() == Phase::retention && step.job != JobChange::remove;
}

/// These take several transactions, and locks of their own.
bool concerns_partitions(const Step& step) {
  return step.kind == StepKind::partition || step.kind == StepKind::create_partitions;
}

Plan plan_afresh(Session& session, const Server& server, const Table& table, retention::SchemaSurvey& survey,
                 bool may_convert) {
  Facts facts = gather_facts(session, server, {&table}, Counting::cheap, survey).front();
  facts.may_convert = may_convert;
  return plan_table(table, server, facts, session.config);
}

/// One call of ensure.
class EnsureRun {
 public:
  EnsureRun(Session& session, const Authority& authority, Counting counting, const std::optional<std::string>& only,
            const OnProgress& progress)
      : session_(session), authority_(authority), counting_(counting), only_(only), progress_(progress) {}

  EnsureReport run() {
    failure_of([&] { clean_up_interrupted_reclaims(session_, inspect_server(session_)); });
    replan(counting_);
    for (const Plan& plan : report_.plans) {
      outcome(plan).foreseen = plan.steps;
      // This note disappears once the table is converted, and the user must still see it.
      if (std::ranges::count(plan.notes, lost_chunks_note) > 0) outcome(plan).notes.emplace_back(lost_chunks_note);
    }
    if (!report_.plans.empty()) succeeds(report_.plans.front(), [&] { repair_grants(report_.plans.front()); });
    for_plans(false, [&](const Plan& plan) { finish_online(plan); });
    const bool aggregates_first = has_aggregate_steps(report_);
    for_plans(false, [&](const Plan& plan) { ensure_table(plan, !aggregates_first); });
    if (aggregates_first) {
      if (stale_) replan(Counting::cheap);
      for_plans(true, [&](const Plan& plan) { ensure_aggregate(plan); });
      if (stale_) replan(Counting::cheap);
      for_plans(false, [&](const Plan& plan) { ensure_table(plan, true); });
    }
    for_plans(false, [&](const Plan& plan) { ensure_partitions(plan); });
    add_replacement_jobs();
    if (stale_ || planned_with_ != counting_) replan(counting_);
    if (repaired_ && (report_.plans.empty() || report_.plans.front().form != repaired_->form)) {
      report_.plans.insert(report_.plans.begin(), *repaired_);
    }
    for (Plan& plan : report_.plans) {
      const Outcome& done = outcome(plan);
      plan.steps.insert(plan.steps.begin(), done.applied.begin(), done.applied.end());
      std::erase(plan.notes, lost_chunks_note);
      plan.notes.insert(plan.notes.end(), done.notes.begin(), done.notes.end());
      if (done.hold) plan.problems.push_back(*done.hold);
      plan.error = done.error;
    }
    return std::move(report_);
  }

 private:
  struct Outcome {
    std::vector<Step> foreseen;
    std::vector<Step> applied;
    std::vector<std::string> notes;
    std::optional<Problem> hold;
    std::optional<std::string> error;
  };

  Outcome& outcome(const Plan& plan) { return outcomes_[{plan.aggregate, plan.name}]; }

  void replan(Counting counting) {
    catalog_ = inspect(session_);
    if (authority_.conversion == Conversion::online) allow_incoming_keys(catalog_);
    report_ = plan_database(session_, catalog_, counting, only_);
    if (authority_.conversion == Conversion::online) check_online(session_, catalog_, report_);
    planned_with_ = counting;
    stale_ = false;
  }

  void for_plans(bool aggregates, const std::function<void(const Plan&)>& work) {
    for (const Plan& plan : report_.plans) {
      const bool declared_table = !plan.aggregate && catalog_.table(plan.name) != nullptr;
      if (aggregates ? plan.aggregate : declared_table) succeeds(plan, [&] { work(plan); });
    }
  }

  /// Keeps a failure in the plan's outcome, unless it ends the session.
  bool succeeds(const Plan& plan, const std::function<void()>& work) {
    const std::optional<Failure> failure = failure_of(work);
    if (failure && !outcome(plan).error) outcome(plan).error = failure->message;
    return !failure;
  }

  void note_applied(const Plan& plan, Step step) {
    Outcome& done = outcome(plan);
    for (const Step& foreseen : done.foreseen) {
      if (foreseen.kind != step.kind) continue;
      step.risk = std::max(step.risk, foreseen.risk);
      if (step.rows && !step.estimated) continue;
      step.rows = foreseen.rows;
      step.estimated = foreseen.estimated;
    }
    step.applied = true;
    done.applied.push_back(std::move(step));
    stale_ = true;
  }

  void ensure_aggregate(const Plan& plan) {
    for (const Step& step : plan.steps) {
      if (!authority_.allows(plan, step)) return;
      if (progress_) progress_(plan.name + ": " + step.summary, 0, 0);
      apply_aggregate_step(session_, plan, step);
      log_action(session_, "ensure", plan.name, step.summary);
      note_applied(plan, step);
    }
  }

  void ensure_table(const Plan& plan, bool with_retention) {
    const auto due = [&](const Step& step) {
      return authority_.allows(plan, step) && !concerns_partitions(step) &&
             (with_retention || !follows_aggregates(step));
    };
    if (std::none_of(plan.steps.begin(), plan.steps.end(), due)) return;
    const Step* conversion = plan.step(StepKind::convert);
    const bool converts = conversion != nullptr && due(*conversion) && !outcome(plan).error &&
                          succeeds(plan, [&] { convert(plan, *conversion); });

    const Step* retention = plan.step(StepKind::retention);
    bool secured = false;
    if (retention != nullptr && due(*retention) && (converts || conversion == nullptr) &&
        (extends_native_retention(*retention) || adopts_job(*catalog_.table(plan.name), *retention))) {
      const Catalog now = inspect(session_, plan.name);
      const Table& table = now.tables.front();
      outcome(plan).hold =
          secure_aggregates(session_, now, table, now.server.now - table.declared.expiry.retention.value());
      secured = !outcome(plan).hold;
    }
    const auto ready = [&](const Step& step) {
      return (with_retention || !follows_aggregates(step)) && (secured || !extends_native_retention(step));
    };
    if (succeeds(plan, [&] { apply(plan, false, ready); })) return;
    // Trouble with chunks or compression must not keep a retention, least of all a longer one, from being applied.
    const auto vital = [&](const Step& step) {
      return ready(step) && (step.phase() == Phase::record || step.phase() == Phase::retention);
    };
    if (!std::all_of(plan.steps.begin(), plan.steps.end(), vital)) apply(plan, false, vital);
  }

  void repair_grants(const Plan& plan) {
    const Step* step = plan.step(StepKind::repair_grants);
    if (step == nullptr || !authority_.allows(plan, *step)) return;
    with_retry(session_, [&] {
      Transaction transaction(session_.db);
      transaction.lock("ensure grants");
      for (const std::string& sql : step->sql) session_.db.run(sql);
      log_action(session_, "ensure", plan.name, step->summary);
      transaction.commit();
    });
    repaired_ = plan;
    repaired_->steps.clear();
    note_applied(plan, *step);
  }

  void ensure_partitions(const Plan& plan) {
    const auto step = std::ranges::find_if(plan.steps, concerns_partitions);
    if (step == plan.steps.end() || !authority_.allows(plan, *step)) return;
    if (progress_) progress_(plan.name + ": " + step->summary, 0, 0);
    stale_ = true;
    const Catalog now = inspect(session_, plan.name);
    const Table& table = now.tables.front();
    if (table.relation.kind == RelationKind::table) {
      partition::convert(session_, now.server, table);
      log_action(session_, "ensure", plan.name, step->summary);
    } else if (const std::optional<std::string> reason =
                   partition::catch_up(session_, now.server, table,
                                       step->copies_rows() ? partition::Copying::any : partition::Copying::few_rows)) {
      return outcome(plan).notes.push_back(*reason);
    }
    note_applied(plan, *step);
  }

  /// A job that counts from when chunks were created cannot be altered, so a safe one is planned once it has gone.
  void add_replacement_jobs() {
    if (!stale_) return;
    replan(counting_);
    for_plans(false, [&](const Plan& plan) {
      const Outcome& done = outcome(plan);
      const bool removed = std::ranges::count(done.applied, JobChange::remove, &Step::job) > 0;
      if (removed && !done.error && !done.hold) ensure_table(plan, true);
    });
  }

  /// A kill just after the swap leaves a hypertable whose purge and drain are still paused.
  void finish_online(const Plan& plan) {
    const Table& table = *catalog_.table(plan.name);
    if (table.record && table.record->converting && table.relation.hypertable) finish_conversion(session_, table);
  }

  void convert(const Plan& plan, const Step& step) {
    if (progress_) progress_(plan.name + ": converting", 0, 0);
    if (authority_.conversion != Conversion::online || !step.copies_rows()) {
      return apply(plan, true,
                   [](const Step& each) { return each.phase() == Phase::record || each.phase() == Phase::conversion; });
    }
    apply(plan, false, [](const Step& each) { return each.kind == StepKind::record; });
    const Catalog now = inspect(session_, plan.name);
    const OnProgress unwatched = [](std::string_view, std::int64_t, std::int64_t) {};
    const QualifiedName kept =
        convert_online(session_, now.server, now.tables.front(), progress_ ? progress_ : unwatched);
    outcome(plan).notes.push_back("the old table is kept as " + to_string(kept) + "; drop it with: ebbkeep cleanup " +
                                  shell_word(plan.name));
    log_action(session_, "ensure", plan.name, step.summary);
    note_applied(plan, step);
  }

  /// Plans the table again under its locks, and runs what is still due and allowed in one transaction.
  void apply(const Plan& plan, bool converting, const StepFilter& wanted) {
    Connection& db = session_.db;
    const QualifiedName name = catalog_.table(plan.name)->relation.name;
    std::vector<Plan> fresh;
    const auto attempt = [&] {
      claim_gate_in_cluster(session_, name);
      Transaction transaction(db);
      transaction.lock("ensure " + to_string(name));
      claim_entry(session_, name);
      if (converting) db.run("LOCK TABLE " + db.quote(name));
      const Catalog now = inspect(session_, plan.name);
      const Table& table = now.tables.front();
      if (converting && table.record && table.record->converting) {
        throw std::runtime_error("an online conversion is unfinished, so it cannot be converted in place");
      }
      fresh = {plan_afresh(session_, now.server, table, survey_, converting)};
      std::erase_if(fresh[0].steps,
                    [&](const Step& step) { return !authority_.allows(fresh[0], step) || !wanted(step); });
      write_sql(session_, now, fresh);
      for (const Step& step : fresh[0].steps) {
        for (const std::string& sql : step.sql) db.run(sql);
        if (step.kind == StepKind::retention && step.job == JobChange::add)
          adopt_retention_job(session_, transaction, name);
        log_action(session_, "ensure", plan.name, step.summary);
      }
      transaction.commit();
    };
    // A drain can hold the table's entry for as long as rewriting one chunk takes.
    with_retry(session_, attempt, 8);
    for (Step& step : fresh[0].steps) note_applied(plan, std::move(step));
    // Another process may have taken the steps first.
    stale_ = true;
  }

  Session& session_;
  const Authority& authority_;
  Counting counting_;
  const std::optional<std::string>& only_;
  const OnProgress& progress_;
  Catalog catalog_;
  retention::SchemaSurvey survey_;  ///< It may grow old: a purge reads the keys again before it relies on them.
  EnsureReport report_;
  Counting planned_with_ = Counting::cheap;
  bool stale_ = false;
  std::optional<Plan>
      repaired_;  ///< The plan for ebbkeep's own objects, which a report leaves out once they are right.
  std::map<std::pair<bool, std::string>, Outcome> outcomes_;
};

}  // namespace

bool Authority::allows(const Plan& plan, const Step& step) const {
  if (step.risk > risk || (plan.superseded && !overrules)) return false;
  if (!kinds.empty() && std::find(kinds.begin(), kinds.end(), step.kind) == kinds.end()) return false;
  if (!std::holds_alternative<TableConversion>(step.payload) || step.risk == Risk::safe) return true;
  if (conversion == Conversion::never) return false;
  if (!step.copies_rows() || conversion == Conversion::in_place) return true;
  if (conversion == Conversion::online && step.kind == StepKind::convert) return true;
  return step.bytes && *step.bytes <= in_place_limit;
}

bool has_aggregate_steps(const EnsureReport& report) {
  return std::any_of(report.plans.begin(), report.plans.end(),
                     [](const Plan& plan) { return plan.aggregate && !plan.steps.empty(); });
}

void check_online(Session& session, const Catalog& catalog, EnsureReport& report) {
  for (Plan& plan : report.plans) {
    const Step* step = plan.step(StepKind::convert);
    if (step == nullptr || !step->copies_rows()) continue;
    const std::vector<Problem> obstacles = online_obstacles(session, catalog.server, *catalog.table(plan.name));
    if (obstacles.empty()) {
      plan.notes.push_back(online_space_note(session, *catalog.table(plan.name)));
      continue;
    }
    plan.problems.insert(plan.problems.end(), obstacles.begin(), obstacles.end());
    plan.steps.clear();
  }
}

void withhold_conversions(Session& session, const Catalog& catalog, const Authority& authority, EnsureReport& report) {
  retention::SchemaSurvey survey;
  for (Plan& plan : report.plans) {
    const Step* conversion = plan.step(StepKind::convert);
    if (conversion == nullptr || authority.allows(plan, *conversion)) continue;
    std::vector<Plan> as_it_is{plan_afresh(session, catalog.server, *catalog.table(plan.name), survey, false)};
    write_sql(session, catalog, as_it_is);
    as_it_is[0].steps.push_back(*conversion);
    plan.steps = std::move(as_it_is[0].steps);
  }
}

void preview_partitions(Session& session, const Catalog& catalog, EnsureReport& report) {
  for (Plan& plan : report.plans) {
    const auto step = std::ranges::find_if(plan.steps, concerns_partitions);
    if (step == plan.steps.end()) continue;
    const std::optional<Failure> failure =
        failure_of([&] { step->sql = partition::preview(session, catalog.server, *catalog.table(plan.name)); });
    if (failure) plan.notes.push_back("its statements cannot be shown: " + failure->message);
  }
}

EnsureReport ensure(Session& session, const Authority& authority, Counting counting,
                    const std::optional<std::string>& only, const OnProgress& progress) {
  return EnsureRun(session, authority, counting, only, progress).run();
}

}  // namespace ebbkeep
