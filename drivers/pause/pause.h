#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "drivers/db/session.h"
#include "drivers/db/throttle.h"

// The switch that stops all deleting.
namespace ebbkeep {

struct Pause {
  std::optional<std::string> name;  ///< The declared name. Empty for a pause of every table.
  QualifiedName table;              ///< Without a schema for a table that did not exist yet.
  Instant since;
  std::optional<Instant> until;
  std::string by;
  std::optional<std::string> reason;

  [[nodiscard]] bool covers(const QualifiedName& relation) const;
};

/// `paused by alice@db1 since 2026-03-01T12:00:00Z until 2026-03-01T14:00:00Z: checking the invoices`
std::string to_string(const Pause& pause);
/// The command that ends it.
std::string resume_command_for(const Pause& pause, const Config& config);

/// The pauses in force, that of every table first. None where ebbkeep's own tables are missing or older.
std::vector<Pause> read_pauses(Session& session, const Server& server);

/// A hold with the reason `paused` if one of the pauses covers one of the tables.
std::optional<Hold> hold_of(const std::vector<Pause>& pauses, const std::vector<QualifiedName>& tables);

/// Every transaction that removes users' rows calls this first, with each table that it may remove rows from, and
/// removes nothing if it returns a hold. Otherwise a new pause waits for the transaction to end. One statement.
std::optional<Hold> check_pause(Session& session, Transaction& transaction, const std::vector<QualifiedName>& tables);

/// Stores a pause, in place of an earlier one of the same table, and returns once no transaction of ebbkeep's that
/// began before it can still remove a row. `length` counts from now.
void start_pause(Session& session, const Pause& pause, const std::optional<Interval>& length,
                 const OnProgress& progress);

/// Waits, for `max_replica_lag` at most, until the replicas have the pause and all that was committed before this
/// call, so that a failover cannot lose it. Returns why that is not certain of some.
std::vector<Problem> await_replicas(Session& session, const Pause& pause, const OnProgress& progress);

/// Whether a retention job is unscheduled because ebbkeep stopped it, rather than because somebody else did.
bool stopped_by_ebbkeep(Session& session, const Server& server, std::int64_t job);

/// Set during a TimescaleDB restore, when no job can be stopped in the usual way, and each starts with its end.
std::optional<Problem> jobs_out_of_reach(Session& session, const Server& server);

/// Ends the pause of one table, or every pause. Returns those that it ended.
std::vector<Pause> end_pauses(Session& session, const Server& server, const std::optional<std::string>& name);

}  // namespace ebbkeep
