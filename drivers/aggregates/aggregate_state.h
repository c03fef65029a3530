#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/rollup/aggregate.h"
#include "drivers/db/session.h"
#include "drivers/state/schema.h"

// ebbkeep's stored state of aggregates: their records, and invalidations, which are spans of time that late rows
// touched.
namespace ebbkeep {

/// What each recorded aggregate reads, and its declared name.
struct RecordedAggregate {
  std::string name;
  QualifiedName relation;
  QualifiedName source;
};
std::vector<RecordedAggregate> list_recorded(Session& session);

/// Brings the records and horizons of aggregates and their sources up to date. Returns the database's clock.
Instant reload(Session& session, const std::vector<Aggregate*>& aggregates, int format = current_format);

/// SQL that stores the declared part of a record. With `restart`, all progress is forgotten.
std::string declare_sql(const Session& session, const QualifiedName& aggregate, const AggregateRecord& record,
                        bool restart);
/// Stores the progress in the aggregate's record, and the age from which writers must record an invalidation.
void save_progress(Session& session, const Aggregate& aggregate, Duration late_age);
/// Stores the state of its recheck, and which buckets it keeps from before a takeover.
void save_details(Session& session, const Aggregate& aggregate);
/// Puts off the next unasked refresh.
void postpone(Session& session, const Aggregate& aggregate, Instant until);
/// Puts off the recheck of every aggregate.
void rest_rechecks(Session& session, const Aggregate& aggregate, Instant until);

/// The recorded aggregates over a source, each with its number of uncounted writes.
std::map<QualifiedName, std::int64_t> read_uncounted_writes(Session& session, const QualifiedName& source);
/// Counts writes that reached a final bucket. Each accounts for one row there, which is then not reported again.
void add_uncounted_writes(Session& session, const Aggregate& aggregate, std::int64_t writes);
/// Stores a new count and adds to the uncounted writes. Returns false, and does nothing, if `old` is out of date.
bool replace_final_count(Session& session, const QualifiedName& aggregate, const FinalCount& old,
                         const FinalCount& current, std::int64_t uncounted);
/// Extends the count over buckets that become final. It becomes unknown unless it ends where they start.
void add_final_rows(Session& session, const QualifiedName& aggregate, Span span, std::int64_t rows);
/// SQL that takes removed rows off the count. Without their number, the count becomes unknown.
std::string subtract_final_rows_sql(const Session& session, const QualifiedName& aggregate,
                                    const std::optional<std::int64_t>& rows);

/// Contains every invalidation.
inline constexpr Span ever{std::chrono::sys_days{std::chrono::year{1} / 1 / 1},
                           std::chrono::sys_days{std::chrono::year{9999} / 1 / 1}};

/// How much an invalidation is widened at each end on a column in a named zone. A wall time that the clocks skip or
/// repeat does not come back from an instant exactly.
inline constexpr std::chrono::hours invalidation_slack{1};

/// Records, for every aggregate over `source`, that rows between two times (inclusive) have changed.
void invalidate(Session& session, const QualifiedName& source, Span rows);
/// The earliest invalidations that start at `from` or later, in order.
std::vector<Span> read_invalidations(Session& session, const QualifiedName& aggregate, Instant from);
/// How many invalidations overlap the span.
std::int64_t count_invalidations(Session& session, const QualifiedName& aggregate, Span span);
/// Removes `refreshed` from the invalidations that start inside it. Call it before recomputing, so that the
/// recomputation sees the rows of every invalidation that it removes.
void clear_invalidations(Session& session, const QualifiedName& aggregate, Span refreshed);

/// Runs `work` in a transaction that holds the aggregates' locks, and commits. Whatever changes an aggregate's
/// buckets, definition or horizon does so this way. While another process has one, it waits
/// if `patient`, and otherwise returns false.
bool with_locks(Session& session, const std::vector<QualifiedName>& aggregates, bool patient,
                const std::function<void()>& work);

}  // namespace ebbkeep
