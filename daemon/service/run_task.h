#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/schedule/schedule.h"
#include "drivers/diagnosis/overview.h"
#include "drivers/ensure/ensure.h"
#include "drivers/retention/purge.h"

// The daemon's work in the database. All of it runs on workers' threads, and none of it logs.
namespace ebbkeep {

/// Judges the database's clock, and stops the native retention jobs while it is ahead.
std::optional<Hold> check_clock(Session& session, const Server& server, ClockWatch& clock);

/// Puts postponed retention jobs back on their schedule where the catalog declares no retention for their tables.
void reschedule_undeclared_jobs(Session& session, const Catalog& catalog);

/// Gives the jobs back when the daemon leaves a database. One that could drop kept or uncounted rows stays postponed;
/// it returns those tables' names.
std::set<std::string> leave_database(Session& session);

/// The figures behind the gauges. The backlog of the tables in `caught_up` is taken to be none, without a look.
Overview sample_figures(Session& session, const Catalog& catalog, const std::set<std::string>& caught_up);

/// What `reclaim` would give back, for each table where that can be told.
std::map<std::string, std::int64_t> reclaimable_bytes(Session& session);

/// Reads what `decide` needs to know about the units that are wanted. Changes nothing.
Survey take_survey(Session& session, const std::set<Unit>& wanted, ClockWatch& clock);

struct DriftCheck {
  /// Set when the patterns now match other tables than the session declares. Nothing else was done then.
  std::optional<Config> rematched;
  std::optional<Hold> clock_hold;      ///< Nothing was done either, and the same goes for the next.
  std::optional<std::string> refusal;  ///< Why ebbkeep cannot have its own tables.
  EnsureReport ensured;
  std::map<std::string, std::int64_t> partitions_ahead;
  std::set<std::string> missing;      ///< Declared tables that were once recorded, and no longer exist.
  std::vector<std::string> news;      ///< Lines for the log.
  std::vector<std::string> troubles;  ///< What went wrong apart from the plans.
};

/// Plans, applies what `daemon.repair` allows, and keeps the history and the paused native jobs up to date.
/// `loaded` is the configuration without the tables that its patterns match.
DriftCheck check_drift(Session& session, const Config& loaded, ClockWatch& clock);

/// Runs one task on one table or aggregate, unless something holds it back. The task records its own run, as it does
/// for a command. `taken_over` says that a cancelled native job left the work.
TaskOutcome run_task(Session& session, const Unit& unit, const Survey& survey, PurgeCursor& cursor, ClockWatch& clock,
                     bool taken_over);

}  // namespace ebbkeep
