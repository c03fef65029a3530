#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/plan/plan.h"
#include "core/rollup/buckets.h"
#include "drivers/db/session.h"

// What the rest of ebbkeep needs from aggregates.
namespace ebbkeep {

/// A plan, with its SQL, for each declared aggregate (or the one called `only`), lower levels first. `tables` are the
/// tables' plans, which tell whether a source is about to become a hypertable. Changes nothing, in a fixed number of
/// catalog queries, and works before ebbkeep's own tables exist. An aggregate's own retention is planned as a table's.
std::vector<Plan> plan_aggregates(Session& session, const Catalog& catalog, const std::vector<Plan>& tables,
                                  const std::optional<std::string>& only);

/// Applies one step of such a plan, checking under a lock that it is still due. Throws when it fails.
void apply_aggregate_step(Session& session, const Plan& plan, const Step& step);

/// Makes every aggregate over `source` safe from the loss of its rows before `cutoff`, and advances the horizon.
/// Called outside a transaction, before a purge first deletes and before a native retention job is added or
/// shortened. Returns why retention must wait, if it must.
std::optional<Problem> secure_aggregates(Session& session, const Catalog& catalog, const Table& source, Instant cutoff);

/// Whether any recorded aggregate reads the table, declared here or not.
bool feeds_aggregates(Session& session, const Table& source);

/// Inside the transaction that wrote rows between two times (inclusive): notes that their buckets are owed a refresh.
/// Does nothing for a table without aggregates. On PostgreSQL `ebbkeep.note_late(regclass, timestamptz, timestamptz)`
/// does the same for the SQL functions.
void note_late_rows(Session& session, const Table& source, Instant oldest, Instant newest);

/// Outside a transaction: refreshes what is owed for a table's late rows, lower levels first. Throws when it fails.
void refresh_late_buckets(Session& session, const Catalog& catalog, const Table& source);

struct AggregateStatus {
  std::string name;
  std::string form;  ///< `continuous aggregate`, `rollup table`, `materialized view`, `view` or `absent`.
  std::optional<Instant> last_refresh;  ///< By ebbkeep or by its native job.
  bool due = false;                     ///< ebbkeep has a refresh to run now.
  bool stale = false;                   ///< Well past its schedule.
  Duration schedule{};
  std::optional<NativeJob> job;
};

/// One entry per declared aggregate, lower levels first. Changes nothing, in a fixed number of queries.
std::vector<AggregateStatus> aggregate_status(Session& session, const Catalog& catalog);

struct RefreshReport {
  bool more = false;  ///< Calling again at once would do more.
  bool idle = false;  ///< Nothing happened that is worth a log line.
  std::optional<std::string> error;
  bool refreshed = false;            ///< A whole scheduled refresh came to its end.
  std::optional<Span> span;          ///< From the first bucket recomputed to the end of the last.
  std::int64_t steps = 0;            ///< Transactions that recomputed anything.
  std::optional<std::int64_t> rows;  ///< Written to a rollup table.
};

/// A bounded share of the refresh that is due for an aggregate, noted with record_run. Nothing, if another process
/// has just done it. Throws only errors that end the session.
RefreshReport refresh_due(Session& session, const Catalog& catalog, const AggregateDeclaration& declared);

struct ManualRefresh {
  std::string name;
  std::string form;
  RefreshReport report;
  std::vector<std::string> notes;
};

/// Refreshes all declared aggregates, or one and those below it, whether due or not: the buckets that `span` touches,
/// else the scheduled window and late rows. One's failure stops no other.
std::vector<ManualRefresh> refresh_now(Session& session, const Server& server, const std::optional<std::string>& only,
                                       const std::optional<Span>& span, const OnProgress& progress);

/// Reads a date, or a date and time with or without an offset; without one it is UTC.
std::optional<Instant> parse_time(const std::string& text);

/// One line for a log.
std::string to_string(const RefreshReport& report);

}  // namespace ebbkeep
