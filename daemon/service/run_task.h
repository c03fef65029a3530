#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/schedule/schedule.h"
#include "drivers/ensure/ensure.h"
#include "drivers/retention/purge.h"

// The daemon's work in the database. All of it runs on workers' threads, and none of it logs.
namespace ebbkeep {

/// Reads what `decide` needs to know about the units that are wanted. Changes nothing.
Survey take_survey(Session& session, const std::set<Unit>& wanted);

struct DriftCheck {
  /// Set when the patterns now match other tables than the session declares. Nothing else was done then.
  std::optional<Config> rematched;
  EnsureReport ensured;
  std::set<std::string> missing;      ///< Declared tables that were once recorded, and no longer exist.
  std::vector<std::string> news;      ///< Lines for the log.
  std::vector<std::string> troubles;  ///< What went wrong apart from the plans.
};

/// Plans, applies what `daemon.repair` allows, and keeps the history and the paused native jobs up to date.
/// `loaded` is the configuration without the tables that its patterns match.
DriftCheck check_drift(Session& session, const Config& loaded);

/// Runs one task on one table or aggregate, unless something holds it back. The task records its own run, as it does
/// for a command. `taken_over` says that a cancelled native job left the work.
TaskOutcome run_task(Session& session, const Unit& unit, const Survey& survey, PurgeCursor& cursor, bool taken_over);

}  // namespace ebbkeep
