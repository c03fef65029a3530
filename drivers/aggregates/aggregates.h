#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/plan/plan.h"
#include "core/rollup/buckets.h"
#include "drivers/db/session.h"

// What the rest of ebbkeep needs from aggregates.
namespace ebbkeep {

/// A plan, with its SQL, for each declared aggregate (or the one called `only`), lower levels first. `tables` are the
/// tables' plans, which tell whether a source is about to become a hypertable. Changes nothing, in a fixed number of
/// catalog queries, and works before ebbkeep's own tables exist. An aggregate's own retention is planned as a table's,
/// and that plan loses its steps here if the table is not the aggregate.
std::vector<Plan> plan_aggregates(Session& session, const Catalog& catalog, std::span<Plan> tables,
                                  const std::optional<std::string>& only);

/// Applies one step of such a plan, checking under a lock that it is still due. Throws when it fails.
void apply_aggregate_step(Session& session, const Plan& plan, const Step& step);

/// Has every aggregate over `source`, or an ancestor of it, count its rows before `cutoff`, and moves the horizon past
/// those rows. Called outside a transaction, before a purge first deletes and before ensure deals with a native
/// retention job. Returns why retention must wait, if it must.
std::optional<Problem> secure_aggregates(Session& session, const Catalog& catalog, const Table& source, Instant cutoff);

/// The relations whose rows an aggregate must count before they go, each with the name of one such aggregate. A native
/// retention job on one of them would drop late rows uncounted. With `around`, those unrelated to it may be left out.
std::map<QualifiedName, std::string> aggregate_sources(Session& session, const Server& server,
                                                       const std::optional<QualifiedName>& around = std::nullopt);
/// The catalog's tables that are among those relations.
std::vector<Table> tables_under_aggregates(Session& session, const Catalog& catalog);

/// Whether any recorded aggregate reads the table, declared here or not.
bool feeds_aggregates(Session& session, const Table& source);

/// Inside the transaction that wrote rows between two times (inclusive): records that their buckets need a refresh.
/// Does nothing for a table without aggregates. On PostgreSQL `ebbkeep.note_late(regclass, timestamptz, timestamptz)`
/// does the same for the SQL functions.
void note_late_rows(Session& session, const Table& source, Instant oldest, Instant newest);

/// Outside a transaction: refreshes the buckets of a table's late rows, lower levels first. Returns one sentence for
/// each aggregate that could not count some of them, because their buckets are final. Throws when it fails.
std::vector<std::string> refresh_late_buckets(Session& session, const Catalog& catalog, const Table& source);

/// A problem of one aggregate, by its declared name or else its name on the server.
struct AggregateProblem {
  std::string name;
  Problem problem;
};

/// The real-time continuous aggregates, declared or not, that hide new rows because their watermark is in the future.
std::vector<AggregateProblem> future_watermarks(Session& session, const Server& server);

struct AggregateStatus {
  std::string name;
  std::string form;  ///< `continuous aggregate`, `rollup table`, `materialized view`, `view` or `absent`.
  std::optional<Instant> last_refresh;  ///< By ebbkeep or by its native job.
  bool due = false;                     ///< ebbkeep has a refresh to run now.
  bool stale = false;                   ///< Well past its schedule.
  Duration schedule{};
  std::optional<NativeJob> job;
  std::int64_t uncounted_writes = 0;  ///< Late writes that reached a final bucket, since the aggregate was made.
};

/// One entry per declared aggregate, lower levels first. Changes nothing, in a fixed number of queries.
std::vector<AggregateStatus> aggregate_status(Session& session, const Catalog& catalog);

struct RefreshReport {
  bool more = false;  ///< Calling again at once would do more.
  bool idle = false;  ///< Nothing happened that is worth a log line.
  std::optional<std::string> error;
  bool refreshed = false;                   ///< A whole scheduled refresh came to its end.
  bool behind_window = false;               ///< It filled history, or corrected an old bucket.
  std::optional<Span> span;                 ///< From the first bucket recomputed to the end of the last.
  std::int64_t steps = 0;                   ///< Transactions that recomputed anything.
  std::optional<std::int64_t> rows;         ///< Written to a rollup table.
  std::optional<Instant> uncounted_before;  ///< Late rows were found in the final buckets, which end here.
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

struct RefreshRequest {
  std::optional<std::string> only;  ///< One aggregate and those below it, in place of all that are declared.
  std::optional<Span> span;         ///< The buckets that this touches, in place of the scheduled window and late rows.
  bool all = false;                 ///< Also every bucket behind the window that is not final.
};

/// Refreshes aggregates whether they are due or not. One's failure stops no other.
std::vector<ManualRefresh> refresh_now(Session& session, const Server& server, const RefreshRequest& request,
                                       const OnProgress& progress);

/// The same, but only if no aggregate has a step to take, nor a source with a retention job to remove, so that `ensure`
/// need not run first. Otherwise it does nothing and returns nothing.
std::optional<std::vector<ManualRefresh>> refresh_if_settled(Session& session, const Server& server,
                                                             const RefreshRequest& request, const OnProgress& progress);

/// Reads a date, or a date and time with or without an offset; without one it is UTC.
std::optional<Instant> parse_time(const std::string& text);

/// Says that late rows are missing from the final buckets, which end at `before`.
std::string describe_uncounted(Instant before);

/// One line for a log.
std::string to_string(const RefreshReport& report);

}  // namespace ebbkeep
