#include "daemon/service/tasks.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "core/model/expiry.h"
#include "core/plan/authorship.h"
#include "core/text/text.h"
#include "drivers/catalog/inspect.h"
#include "drivers/ensure/install.h"
#include "drivers/timescale/native_job.h"

namespace ebbkeep {
namespace {

using namespace std::chrono_literals;
using Weight = Dispatcher::Weight;

/// How soon work that a hold or a lost connection ended is tried again, at most.
constexpr Duration retry_pause = 5s;

Authority authority_of(Repair repair) {
  return {.risk = repair == Repair::all ? Risk::destructive : Risk::safe};
}

double seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

/// A waiting step is not a failed run: it shows as drift.
bool purges_here(const Table& table, const Server& server) {
  if (!table.relation.exists() || (table.record && table.record->converting) ||
      !std::holds_alternative<Expiry>(common_expiry(table.declared.expiry, table.in_force, server.now))) {
    return false;
  }
  if (mechanism(table, server) != Mechanism::native) return true;
  const std::optional<NativeJob>& job = table.relation.hypertable.value().retention_job;
  return job && needs_running(*job, server);
}

}  // namespace

Tasks::Tasks(const Loop& loop, Metrics& metrics, std::function<void(const std::string&)> on_status)
    : loop_(loop), metrics_(metrics), reporter_(metrics), on_status_(std::move(on_status)), dispatcher_(loop) {}

void Tasks::configure(const Config& config) {
  const std::shared_ptr<const Config> previous = std::exchange(config_, std::make_shared<const Config>(config));
  const bool same_database =
      previous && previous->database == config.database && previous->table_prefix == config.table_prefix;
  const auto outdated = [&](const std::string& name) {
    if (!same_database) return true;
    const TableDeclaration* was = previous->table(name);
    const TableDeclaration* is = config.table(name);
    return was != nullptr &&
           (is == nullptr || fingerprint(*was) != fingerprint(*is) || was->drop_partitions != is->drop_partitions);
  };
  dispatcher_.stop_if([&](const Unit& unit) { return outdated(unit.name); });
  std::erase_if(cursors_, [&](const auto& entry) { return outdated(entry.first); });
  dispatcher_.configure(config_);
  reporter_.declare(config);
  if (!same_database) health_ = Health::unknown;
  ensured_ = false;
  run(Task::sample);
  run_all();
}

void Tasks::run_all() {
  for (const Task task : {Task::drift, Task::retention, Task::drain, Task::refresh}) run(task);
}

void Tasks::run(Task task) {
  if (task == Task::sample) return sample();
  if (health_ != Health::working) return;
  if (task == Task::drift) return check_drift();
  if (task == Task::refresh && config_->aggregates.empty()) return;
  wanted_.insert({task == Task::retention ? "retention" : task == Task::drain ? "drain" : "refresh", ""});
  survey();
}

void Tasks::sample() {
  if (reconnecting_) return;
  const auto work = [this, config = config_](Session& session) -> std::function<void()> {
    CatalogPtr catalog;
    if (const auto failure = failure_of([&] { catalog = std::make_shared<const Catalog>(inspect(session)); })) {
      // A lock or a timeout passes.
      if (failure->fault != Fault::privilege && failure->fault != Fault::other)
        throw std::runtime_error(failure->message);
      return [this, failure] { lock_out(failure->message); };
    }
    // The tasks need not wait for the figures.
    loop_.post([this, config, catalog] {
      if (config->database == config_->database) note_server(catalog->server);
    });
    return [this, config, catalog, overview = take_overview(session, *catalog)] {
      reporter_.sampled(*config, *catalog, overview);
    };
  };
  dispatcher_.start({"sample", ""}, Weight::light, work, [this](const Ending& ending) {
    if (!ending.error) metrics_.observe_duration("sample", seconds(ending.took));
    note_ending("sampling", ending);
  });
}

void Tasks::check_drift() {
  const auto work = [this, config = config_](Session& session) -> std::function<void()> {
    prepare_schema(session);
    const Repair repair = config->daemon.repair;
    EnsureReport report = repair == Repair::off ? plan_database(session, inspect(session), Counting::cheap)
                                                : ensure(session, authority_of(repair), Counting::cheap);
    return [this, config, report = std::move(report)] {
      reporter_.ensured(report);
      const bool changed = std::any_of(report.plans.begin(), report.plans.end(), [](const Plan& plan) {
        return !plan.steps.empty() && plan.steps.front().applied;
      });
      if (config != config_ || (std::exchange(ensured_, true) && !changed)) return;
      for (const Task task : {Task::sample, Task::retention, Task::drain, Task::refresh}) run(task);
    };
  };
  dispatcher_.start({"drift", ""}, Weight::drift, work, [this, config = config_](const Ending& ending) {
    if (!ending.error) metrics_.observe_duration("drift", seconds(ending.took));
    if (ending.error && ending.fault != Fault::stopped) reporter_.drift_failed(*config, *ending.error);
    if (config != config_) {
      // What this check applied must not pass for a later edit of the file than the one now loaded.
      Config current = *config_;
      current.loaded_at = std::chrono::steady_clock::now();
      dispatcher_.configure(config_ = std::make_shared<const Config>(std::move(current)));
      run(Task::drift);
    } else if (ending.error) {
      again({"drift", ""}, std::min<Duration>(config_->daemon.drift_every, 6 * retry_pause));
      sample();
    }
  });
}

void Tasks::survey() {
  if (wanted_.empty() || health_ != Health::working || dispatcher_.busy({"survey", ""})) return;
  const auto work = [this, config = config_,
                     wanted = std::exchange(wanted_, {})](Session& session) -> std::function<void()> {
    const auto catalog = std::make_shared<const Catalog>(inspect(session));
    const bool refreshes =
        std::any_of(wanted.begin(), wanted.end(), [](const Unit& unit) { return unit.task == "refresh"; });
    return [this, config, wanted, catalog,
            aggregates = refreshes ? aggregate_status(session, *catalog) : std::vector<AggregateStatus>{}] {
      if (config != config_) return wanted_.insert(wanted.begin(), wanted.end());
      note_server(catalog->server);
      if (health_ == Health::working && catalog->server.format > 0) start_wanted(catalog, wanted, aggregates);
    };
  };
  dispatcher_.start({"survey", ""}, Weight::light, work, [this](const Ending& ending) {
    note_ending("reading the catalog", ending);
    survey();
  });
}

void Tasks::start_wanted(const CatalogPtr& catalog, const std::set<Unit>& wanted,
                         const std::vector<AggregateStatus>& aggregates) {
  const auto due = [&](const char* task, const std::string& name) {
    return (wanted.contains({task, ""}) || wanted.contains({task, name})) && !resting_.contains({task, name});
  };
  const std::optional<Hold> closed = outside_window(config_->limits);
  reporter_.held("retention", "", closed);
  for (const Table& table : catalog->tables) {
    const std::string& name = table.declared.name;
    if (due("drain", name) && table.declared.writes.deferred && table.relation.exists()) drain_table(catalog, table);
    if (!due("retention", name) || closed) continue;
    if (purges_here(table, catalog->server)) {
      purge_table(catalog, table);
    } else {
      reporter_.not_purged(name);
    }
    if (table.relation.hypertable)
      start_native_job(catalog->server, name, "compression", table.relation.hypertable->compression_job);
  }
  for (const AggregateStatus& aggregate : aggregates) {
    const std::optional<AggregateDefinition>& definition = config_->aggregate(aggregate.name)->definition;
    // Lower levels come first, and the end of one's refresh starts another round.
    if (!due("refresh", aggregate.name) || (definition && dispatcher_.busy({"refresh", definition->source}))) continue;
    aggregate.due ? refresh_aggregate(catalog, aggregate.name)
                  : start_native_job(catalog->server, aggregate.name, "refresh", aggregate.job);
  }
}

void Tasks::purge_table(const CatalogPtr& catalog, const Table& table) {
  const Unit unit{"retention", table.declared.name};
  std::shared_ptr<PurgeCursor>& cursor = cursors_[unit.name];
  if (!cursor) cursor = std::make_shared<PurgeCursor>();
  start_heavy(unit, [this, unit, catalog, &table, cursor](Session& session) -> std::function<void()> {
    const auto started = std::chrono::steady_clock::now();
    const PurgeReport report = purge(session, *catalog, table, *cursor);
    return
        [this, unit, report, took = std::chrono::duration_cast<Duration>(std::chrono::steady_clock::now() - started)] {
          reporter_.purged(unit.name, report);
          if (report.hold) return again(unit, std::min(config_->daemon.retention_every, retry_pause));
          if (report.more && !report.error && !report.blocked) again(unit, took);
        };
  });
}

void Tasks::drain_table(const CatalogPtr& catalog, const Table& table) {
  const Unit unit{"drain", table.declared.name};
  start_heavy(unit, [this, unit, catalog, &table](Session& session) -> std::function<void()> {
    return [this, unit, report = drain(session, *catalog, table)] {
      reporter_.drained(unit.name, report);
      if (report.hold) return again(unit, std::min(config_->daemon.drain_every, retry_pause));
      if (report.more && !report.error) again(unit, {});
    };
  });
}

void Tasks::refresh_aggregate(const CatalogPtr& catalog, const std::string& name) {
  start_heavy({"refresh", name}, [this, name, catalog](Session& session) -> std::function<void()> {
    return [this, name, report = refresh_due(session, *catalog, *session.config.aggregate(name))] {
      reporter_.refreshed(name, report);
      if (!report.error && (report.more || !report.idle)) run(Task::refresh);
    };
  });
}

void Tasks::start_native_job(const Server& server, const std::string& name, const std::string& policy,
                             const std::optional<NativeJob>& job) {
  if (!job || !needs_running(*job, server)) return;
  start_heavy({policy + " job", name}, [name, policy, job](Session& session) -> std::function<void()> {
    if (!run_native_job(session, name, policy, *job)) return nullptr;
    return [=] {
      log(Severity::info,
          fmt::format("{}: ran {} job {}, since TimescaleDB's scheduler is not running", name, policy, job->id));
    };
  });
}

void Tasks::start_heavy(const Unit& unit, Dispatcher::Work work) {
  dispatcher_.start(unit, Weight::heavy, std::move(work), [this, unit](const Ending& ending) {
    const bool native = unit.task.ends_with(" job");
    if (!ending.error && !native) metrics_.observe_duration(unit.task, seconds(ending.took));
    if (!ending.error) return;
    if (ending.fault == Fault::stopped) return again(unit, {});
    reporter_.failed(unit.task, unit.name, *ending.error);
    if (ending.fault != Fault::connection && ending.fault != Fault::commit_unknown) return;
    sample();
    again(unit, std::min({config_->daemon.retention_every, config_->daemon.drain_every, retry_pause}));
  });
}

void Tasks::again(const Unit& unit, Duration rest) {
  if (!resting_.insert(unit).second) return;
  loop_.after(rest, [this, unit] {
    resting_.erase(unit);
    if (unit.task == "drift") return run(Task::drift);
    wanted_.insert(unit);
    survey();
  });
}

void Tasks::note_ending(const std::string& topic, const Ending& ending) {
  if (ending.fault == Fault::stopped) return sample();
  if (ending.fault != Fault::connection && ending.fault != Fault::commit_unknown) {
    if (ending.error) metrics_.set(Metric::database_up, {}, 1);
    notices_.update(topic, ending.error
                               ? std::vector<Notices::Notice>{{Severity::error, topic + " failed: " + *ending.error}}
                               : std::vector<Notices::Notice>{});
    return;
  }
  notices_.update("connection", {{Severity::error, "cannot reach the database: " + *ending.error}});
  set_health(Health::down, "waiting for the database");
  if (std::exchange(reconnecting_, true)) return;
  reconnect_pause_ =
      std::clamp<Duration>(2 * reconnect_pause_, 250ms, std::clamp<Duration>(config_->daemon.sample_every, 2s, 30s));
  loop_.after(reconnect_pause_, [this] {
    reconnecting_ = false;
    sample();
  });
}

void Tasks::lock_out(const std::string& reason) {
  notices_.update("connection", {{Severity::error, "cannot work: " + reason}});
  reporter_.locked_out(*config_);
  set_health(Health::locked_out, "cannot work: " + reason);
}

void Tasks::note_server(const Server& server) {
  reconnect_pause_ = {};
  notices_.update("connection", {});
  if (server.read_only) return set_health(Health::standby, "idle: the database is a standby or read-only");
  if (server.restoring) return set_health(Health::restoring, "idle: timescaledb.restoring is on");
  set_health(Health::working, "working on the database " + server.database);
}

void Tasks::set_health(Health health, const std::string& status) {
  metrics_.set(Metric::database_up, {}, health == Health::down ? 0 : 1);
  if (std::exchange(health_, health) == health) return;
  on_status_(status);
  if (health == Health::down || health == Health::locked_out) return;
  metrics_.set(Metric::database_standby, {}, health == Health::standby ? 1 : 0);
  log(Severity::info, status);
  ensured_ = false;
  run_all();
}

}  // namespace ebbkeep
