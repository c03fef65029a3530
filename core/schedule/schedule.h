#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/model/catalog.h"
#include "core/schedule/task.h"

// What the daemon runs, and when.
namespace ebbkeep {

struct AggregateWork {
  std::string name;
  std::optional<std::string> source;
  bool due = false;  ///< ebbkeep has a refresh to run.
  std::optional<NativeJob> job;
};

/// What the daemon has just read from the database.
struct Survey {
  Catalog catalog;
  std::optional<Hold> clock_hold;               ///< The database's clock is ahead, so nothing may start.
  std::map<std::string, Hold> retention_holds;  ///< By table; under an empty name, of every table.
  std::set<Unit> without_work;
  std::vector<AggregateWork> aggregates;  ///< Lower levels first.
};

/// What the daemon remembers from one survey to the next.
struct Agenda {
  std::set<Unit> running;
  std::set<Unit> resting;  ///< Each has a timer that will want it again.
  std::set<Unit> idle;     ///< The last run had nothing to do.
  /// The work of native jobs that were cancelled, with the rest before the next attempt at it.
  std::map<Unit, Duration> taken_over;
};

struct Decision {
  enum class Action {
    run,
    skip,   ///< A run would find nothing to do, so it counts as done.
    leave,  ///< Retention is held, or is not the daemon's to do.
  };

  Unit unit;
  Action action = Action::run;

  bool operator==(const Decision&) const = default;
};

/// What to do about each unit that `wanted` names, in the order in which to start them.
std::vector<Decision> decide(const std::set<Unit>& wanted, const Survey& survey, const Agenda& agenda);

/// How often a task's timer fires.
Duration period_of(Task task, const Config& config);

/// How soon a unit runs again without waiting for its timer, if it does.
std::optional<Duration> rest_after(Task task, const TaskOutcome& outcome, const Config& config);

/// Twice the previous pause, within bounds.
Duration back_off(Duration previous, Duration shortest, Duration longest);

/// Whether the job is due and nothing else will run it. Never one that is paused, and never during a restore.
bool needs_running(const NativeJob& job, const Server& server);

/// Whether the table's retention job can drop rows that its declaration keeps, so that the daemon must never start it.
bool job_must_wait(const Table& table, const Server& server);

/// The next start to give the table's retention job, if it should change. The job is postponed while the daemon can do
/// its work. Where the daemon cannot, the job is postponed between its runs, and started when the next is due.
std::optional<Instant> retention_job_start(const Table& table, const Server& server);

/// The lock waits around a native job that is running.
struct JobWaits {
  std::optional<Duration> own;     ///< How long the job has waited for a lock.
  std::optional<Duration> behind;  ///< The longest that another session has waited for the job.
};

/// A job gives way once it has kept someone waiting, or is stuck itself with someone behind it.
bool must_give_way(const JobWaits& waits);
/// How long until the next look at the jobs. Together with must_give_way it keeps every wait under two seconds.
Duration watch_period(bool job_running);

}  // namespace ebbkeep
