#include "daemon/service/run_task.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/plan/job_safety.h"
#include "core/text/append.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/archive/archive_run.h"
#include "drivers/archive/staging.h"
#include "drivers/catalog/inspect.h"
#include "drivers/catalog/patterns.h"
#include "drivers/ensure/install.h"
#include "drivers/history/history.h"
#include "drivers/online/reclaimable.h"
#include "drivers/partition/partition.h"
#include "drivers/pause/pause.h"
#include "drivers/queue/drain.h"
#include "drivers/retention/clock.h"
#include "drivers/state/records.h"
#include "drivers/state/schema.h"
#include "drivers/timescale/native_job.h"
#include "drivers/timescale/native_job_pause.h"
#include "drivers/timescale/native_job_schedule.h"

namespace ebbkeep {
namespace {

std::optional<std::string> line_if(bool noteworthy, const auto& report) {
  return noteworthy ? std::optional(to_string(report)) : std::nullopt;
}

TaskOutcome outcome_of(const PurgeReport& report) {
  const bool troubled = report.blocked || report.error || report.hold;
  return {.news = line_if(report.deleted_rows > 0 || (!report.idle && !troubled), report),
          .rows = report.deleted_rows,
          .more = report.more,
          .gave_way = report.undropped.has_value(),
          .hold = report.hold,
          .error = report.blocked ? to_string(*report.blocked) : report.error,
          .blocked = report.blocked.has_value()};
}

TaskOutcome outcome_of(const DrainReport& report) {
  const bool progressed = report.finished_rows() > 0;
  return {.news = line_if(progressed || (!report.idle && !report.error && !report.hold), report),
          .worrying = report.failed_rows > 0,
          .rows = report.written_rows,
          .more = report.more,
          .gave_way = report.needs_compaction(),
          .hold = report.hold,
          .error = report.error};
}

TaskOutcome outcome_of(const RefreshReport& report) {
  return {.news = line_if(!report.idle && !report.error, report), .more = report.more, .error = report.error};
}

TaskOutcome run_job(Session& session, const Unit& unit, const NativeJob& job, bool taken_over) {
  if (!run_native_job(session, unit, job, taken_over)) return {};
  return {.news = fmt::format("ran {} {}, since {}", to_string(unit.task), job.id,
                              taken_over ? "it was cancelled" : "TimescaleDB's scheduler is not running")};
}

void survey_holds(Session& session, Survey& survey) {
  if (const std::optional<Hold> closed = outside_window(session.config.limits)) survey.retention_holds[""] = *closed;
  const std::vector<Pause> pauses = read_pauses(session, survey.catalog.server);
  for (const Table& table : survey.catalog.tables) {
    if (const auto hold = hold_of(pauses, {table.relation.name})) survey.retention_holds[table.declared.name] = *hold;
  }
}

void survey_purges(Session& session, Survey& survey) {
  std::vector<Backlog> backlogs;
  // Without the answer every table simply gets its purge.
  failure_of([&] { backlogs = measure_backlog(session, survey.catalog); });
  for (std::size_t i = 0; i < backlogs.size(); ++i) {
    if (backlogs[i].none) survey.without_work.insert({Task::retention, survey.catalog.tables[i].declared.name});
  }
}

void survey_drains(Session& session, Survey& survey) {
  std::set<std::string> waiting;
  if (failure_of([&] { waiting = tables_to_drain(session, survey.catalog); })) return;
  for (const Table& table : survey.catalog.tables) {
    const std::string& name = table.declared.name;
    if (table.declared.writes.deferred && !waiting.contains(name)) survey.without_work.insert({Task::drain, name});
  }
}

void survey_aggregates(Session& session, Survey& survey) {
  for (const AggregateStatus& status : aggregate_status(session, survey.catalog)) {
    const std::optional<AggregateDefinition>& definition = session.config.aggregate(status.name)->definition;
    survey.aggregates.push_back(
        {status.name, definition ? std::optional(definition->source) : std::nullopt, status.due, status.job});
  }
}

std::set<std::string> missing_tables(Session& session, const std::vector<Plan>& plans) {
  std::set<std::string> absent;
  for (const Plan& plan : plans) {
    if (plan.absent) absent.insert(plan.name);
  }
  std::set<std::string> missing;
  if (absent.empty()) return missing;
  for (const auto& [relation, entry] : read_records(session)) {
    if (absent.contains(entry.record.name)) missing.insert(entry.record.name);
  }
  return missing;
}

void align_jobs(Session& session, const Server& server, DriftCheck& check) {
  for (const JobUnderPause& job : align_jobs_with_pauses(session, server, false)) {
    const std::string name = fmt::format("{}: retention job {}", to_string(job.table), job.id);
    if (job.error) {
      check.troubles.push_back(name + " could not follow the pause: " + *job.error);
    } else if (job.state == JobUnderPause::State::restarted) {
      check.news.push_back(name + " is restarted, since deleting may go on");
    }
  }
}

/// Inserts depend on it, so it is done whatever `daemon.repair` says.
void maintain_partitions(Session& session, DriftCheck& check) {
  const auto partitioned = [](const TableDeclaration& table) { return table.partition_interval.has_value(); };
  if (std::ranges::none_of(session.config.tables, partitioned)) return;
  const Catalog catalog = inspect(session);
  for (const Table& table : catalog.tables) {
    if (!partitioned(table.declared) || !table.relation.exists()) continue;
    const std::string& name = table.declared.name;
    const auto failure = failure_of([&] {
      for (const std::string& line : partition::maintain(session, catalog.server, table))
        check.news.push_back(fmt::format("{}: {}", name, line));
    });
    if (failure) check.troubles.push_back(name + ": its partitions could not be kept up: " + failure->message);
    failure_of([&] {
      if (const auto ahead = partition::count_ahead(session, catalog.server, table))
        check.partitions_ahead[name] = *ahead;
    });
  }
}

void reschedule_jobs(Session& session, const Server& server, const std::vector<Table>& kept) {
  if (server.read_only) return;
  for (const std::string& sql : reschedule_jobs_sql(session, server, kept)) session.db.run(sql);
}

void keep_history(Session& session, const Server& server) {
  notice_native_drops(session, server);
  // A pause means an incident, and then nothing is thrown away.
  if (!read_pauses(session, server).empty()) return;
  const Instant now = std::min(server.now, std::chrono::floor<Duration>(std::chrono::system_clock::now()));
  prune_history(session, now - session.config.daemon.keep_history);
}

}  // namespace

std::optional<Hold> check_clock(Session& session, const Server& server, ClockWatch& clock) {
  std::optional<Hold> hold;
  // A role that may only read ebbkeep's tables cannot store the time. The drift check reports that, with the remedy.
  if (failure_of([&] { hold = watch_clock(session, server, clock); }))
    hold = clock_hold(judge_clock(session, server, clock));
  if (hold && server.format == current_format && !server.read_only) {
    await_stopped_jobs(session, align_jobs_with_pauses(session, server, true), {});
  }
  return hold;
}

void reschedule_undeclared_jobs(Session& session, const Catalog& catalog) {
  std::vector<Table> kept;
  std::ranges::copy_if(catalog.tables, std::back_inserter(kept), [&](const Table& table) {
    return table.declared.expiry.retention || job_must_wait(table, catalog.server);
  });
  reschedule_jobs(session, catalog.server, kept);
}

std::set<std::string> leave_database(Session& session) {
  const Catalog catalog = inspect(session);
  std::vector<Table> kept = tables_under_aggregates(session, catalog);
  std::ranges::copy_if(catalog.tables, std::back_inserter(kept),
                       [&](const Table& table) { return job_must_wait(table, catalog.server); });
  reschedule_jobs(session, catalog.server, kept);
  std::set<std::string> names;
  for (const Table& table : kept) {
    const std::optional<NativeJob> job = table.relation.hypertable.value_or(Hypertable{}).retention_job;
    if (job && postponed(*job)) names.insert(table.declared.name);
  }
  return names;
}

Overview sample_figures(Session& session, const Catalog& catalog, const std::set<std::string>& caught_up) {
  const auto behind = [&](const Table& table) { return !caught_up.contains(table.declared.name); };
  Catalog measured{catalog.server};
  std::ranges::copy_if(catalog.tables, std::back_inserter(measured.tables), behind);
  const std::vector<Backlog> backlogs = measure_backlog(session, measured);

  Overview overview{.storage = measure_storage(session, catalog), .aggregates = aggregate_status(session, catalog)};
  auto next = backlogs.begin();
  for (const Table& table : catalog.tables)
    overview.backlog.push_back(behind(table) ? *next++ : Backlog{0, Duration{}});
  for (const QueueCounts& counts : count_queue(session)) overview.queue.emplace(counts.table, counts);
  return overview;
}

std::map<std::string, std::int64_t> reclaimable_bytes(Session& session) {
  const Catalog catalog = inspect(session);
  const std::vector<Reclaimable> estimates = estimate_reclaimable(session, catalog);
  std::map<std::string, std::int64_t> bytes;
  for (std::size_t i = 0; i < estimates.size(); ++i) {
    if (const auto gain = estimates[i].reclaimable_bytes) bytes[catalog.tables[i].declared.name] = *gain;
  }
  return bytes;
}

Survey take_survey(Session& session, const std::set<Unit>& wanted, ClockWatch& clock) {
  const auto wants = [&](Task task) { return std::ranges::count(wanted, task, &Unit::task) > 0; };
  Survey survey{.catalog = inspect(session)};
  survey.clock_hold = clock_hold(judge_clock(session, survey.catalog.server, clock));
  if (survey.clock_hold || survey.catalog.server.format != current_format) return survey;
  if (wants(Task::retention) || wants(Task::compression_job)) survey_holds(session, survey);
  // A unit that is wanted by name has work left, so only a timer's round looks for tables without any.
  if (wanted.contains({Task::retention})) survey_purges(session, survey);
  if (wanted.contains({Task::drain})) survey_drains(session, survey);
  if (wants(Task::refresh) || wants(Task::refresh_job)) survey_aggregates(session, survey);
  return survey;
}

DriftCheck check_drift(Session& session, const Config& loaded, ClockWatch& clock) {
  Session unmatched{session.db, loaded, session.stop};
  MatchedConfig matched = match_patterns(unmatched);
  if (!std::ranges::equal(matched.config.tables, session.config.tables, {}, &TableDeclaration::name,
                          &TableDeclaration::name)) {
    return {.rematched = std::move(matched.config)};
  }
  if (const std::optional<Failure> failure = failure_of([&] { prepare_schema(session); })) {
    if (failure->fault == Fault::lock_timeout || failure->fault == Fault::conflict)
      throw std::runtime_error(failure->message);
    return {.refusal = failure->message};
  }
  const Server server = inspect_server(session);
  DriftCheck check{.clock_hold = clock_hold(judge_clock(session, server, clock))};
  if (check.clock_hold) return check;
  align_jobs(session, server, check);
  append(check.troubles, archive::publish_stranded(session));
  if (const auto failure = failure_of([&] { keep_history(session, server); })) {
    check.troubles.push_back("the history could not be kept up to date: " + failure->message);
  }
  const Repair repair = session.config.daemon.repair;
  const Authority authority{.risk = repair == Repair::all ? Risk::destructive : Risk::safe};
  check.ensured = repair == Repair::off ? plan_database(session, inspect(session), Counting::cheap)
                                        : ensure(session, authority, Counting::cheap);
  maintain_partitions(session, check);
  check.missing = missing_tables(session, check.ensured.plans);
  for (const auto& [name, problem] : matched.ambiguous)
    check.ensured.plans.push_back({.name = name, .problems = {problem}});
  return check;
}

TaskOutcome run_task(Session& session, const Unit& unit, const Survey& survey, PurgeCursor& cursor, ClockWatch& clock,
                     bool taken_over) {
  if (const std::optional<Hold> hold = Throttle(session).hold()) return {.hold = hold};
  const Catalog& catalog = survey.catalog;
  const Table* table = catalog.table(unit.name);
  switch (unit.task) {
    case Task::retention:
      return outcome_of(
          purge(session, catalog, *table, cursor,
                {.clock = &clock, .export_expired = archive::archive_expired, .drain_expired = drain_expired}));
    case Task::drain:
      return outcome_of(drain(session, catalog, *table));
    case Task::refresh:
      return outcome_of(refresh_due(session, catalog, *session.config.aggregate(unit.name)));
    case Task::compression_job:
      return run_job(session, unit, table->relation.hypertable.value().compression_job.value(), taken_over);
    case Task::refresh_job:
      return run_job(session, unit, std::ranges::find(survey.aggregates, unit.name, &AggregateWork::name)->job.value(),
                     taken_over);
    default:
      throw std::logic_error("not a task for one table");
  }
}

}  // namespace ebbkeep
