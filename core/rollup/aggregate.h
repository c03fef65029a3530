#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/catalog.h"
#include "core/rollup/buckets.h"

// What was observed about an aggregate, and what follows from that alone.
namespace ebbkeep {

enum class Form {
  absent,
  view,
  materialized_view,
  continuous,
  rollup,
  foreign,  ///< A relation of that name that ebbkeep can neither refresh nor replace.
};

/// The state of the daemon's slow pass over the buckets behind the window, which finds rows changed by plain SQL.
struct Recheck {
  std::optional<Instant> resume_from;  ///< Empty between passes.
  std::optional<Instant> due_at;       ///< When the next pass starts.
  std::optional<Instant> oldest_row;   ///< The source's oldest row in a bucket that is not final, when last seen.

  bool operator==(const Recheck&) const = default;
};

/// How many of the rows that a source still has are accounted for by an aggregate's final buckets.
struct FinalCount {
  std::optional<Instant> until;      ///< The end of those buckets.
  std::optional<std::int64_t> rows;  ///< Empty when it is not known.

  bool operator==(const FinalCount&) const = default;
};

/// An aggregate's row in `ebbkeep.aggregates`.
struct AggregateRecord {
  Record entry;  ///< Its name, its source's time column and its author.
  QualifiedName source;
  std::optional<AggregateDefinition> definition;  ///< Set when ebbkeep made it.
  std::optional<RefreshPolicy> policy;
  std::optional<RefreshProgress> progress;  ///< Empty until there was something to aggregate.
  bool filled = false;                      ///< The first refresh is over.
  std::optional<Instant> whole_from;  ///< Earlier buckets are missing, as their rows had expired before it was made.
  /// Set when it was taken over with buckets in it. Those before this time may hold rows that the source has lost.
  std::optional<Instant> kept_until;
  std::optional<Instant> last_refresh;
  std::optional<Instant> retry_at;    ///< After a failure.
  bool invalidated = false;           ///< Late rows wait for their buckets.
  std::int64_t uncounted_writes = 0;  ///< Late writes that reached a final bucket.
  FinalCount final_count;
  Recheck recheck;
  std::optional<Instant> ahead_of_job_at;      ///< When buckets are next finalised ahead of a native retention job.
  std::optional<Instant> rechecks_rest_until;  ///< Shared by all aggregates of the database.
};

/// A native refresh job's window. An offset that is not set leaves that end open.
struct NativeWindow {
  std::int64_t job = 0;
  std::optional<Interval> start_offset;
  std::optional<Interval> end_offset;
};

/// A table or an aggregate that another aggregate reads.
struct Source {
  std::string name;  ///< As declared, if it is.
  Relation relation;
  TimeDeclaration declared_time;
  std::optional<Interval> retention;  ///< Declared.
  std::optional<Instant> horizon;
  std::optional<AggregateRecord> record;  ///< When it is an aggregate.

  /// Empty when the column is missing or its type does not fit.
  [[nodiscard]] std::optional<TimeColumn> time() const;
  /// Its retention as declared, else as its native job has it.
  [[nodiscard]] std::optional<Interval> kept() const;
};

struct Aggregate {
  AggregateDeclaration declared;  ///< Only a name, unless `is_declared`.
  bool is_declared = false;
  Relation relation;
  std::optional<AggregateRecord> record;
  std::optional<Instant> horizon;  ///< Of its own retention.
  Source source;                   ///< What it reads as it stands.
  Source declared_source;          ///< What the declared definition reads.
  std::vector<NativeWindow> windows;
  QualifiedName storage;      ///< The table that holds its buckets.
  bool fixed_buckets = true;  ///< False for a continuous aggregate whose buckets follow a zone, an origin or an offset.
  bool populated = true;      ///< Of a materialized view, as is the next.
  bool has_key = false;

  [[nodiscard]] Form form() const;
  [[nodiscard]] std::string_view form_name() const;
  /// It is recomputed bucket by bucket.
  [[nodiscard]] bool incremental() const { return form() == Form::continuous || form() == Form::rollup; }
  /// ebbkeep recomputes its buckets: it does so for those that it made, or that a declaration has named.
  [[nodiscard]] bool maintained() const;
  /// The definition that ebbkeep made it from, if it did.
  [[nodiscard]] const AggregateDefinition* made() const;
  /// The declaration asks for another definition than it has.
  [[nodiscard]] bool needs_building() const;
  [[nodiscard]] std::optional<NativeJob> job() const;
  /// Whether it can hold buckets that ebbkeep has no record of computing.
  [[nodiscard]] bool inherited() const { return made() == nullptr || record->kept_until; }
  /// The end of the buckets that became final when it was taken over, if any did.
  [[nodiscard]] std::optional<Instant> kept_until() const;
  /// The name of its own time column.
  [[nodiscard]] std::string bucket_column() const;
};

/// The relations through which an aggregate can read a table's rows: itself, and those that it is a partition or a
/// child of.
std::vector<QualifiedName> with_ancestors(const Relation& table);

/// `bucket`, the groups and the computed columns.
std::vector<std::string> result_columns(const AggregateDefinition& definition);

/// Where the buckets of a definition start, on the clock of its source's time column.
Grid grid_for(const AggregateDefinition& definition, const TimeColumn& time);

/// The time before which the relation's rows may be missing. A native job reaches past the stored horizon, unless it
/// is postponed.
std::optional<Instant> lost_before(const Relation& relation, const std::optional<Instant>& horizon,
                                   const std::optional<TimeUnit>& unit, Instant now);

/// The retention of the source's native job, while that is postponed and ebbkeep drops the chunks.
std::optional<Interval> postponed_retention(const Source& source);

/// The settings that the declaration asks for: each as declared, else as it is live, else its default. A default
/// window holds two buckets and fits inside the retention of `source` and the aggregate's own.
RefreshPolicy wanted_policy(const Aggregate& aggregate, const Source& source, const Interval& bucket);

/// The settings that refreshes follow: those last applied, so that all processes agree.
RefreshPolicy policy_in_force(const Aggregate& aggregate);

/// Whether the schedule calls for a refresh by ebbkeep, apart from late rows.
bool schedule_due(const Aggregate& aggregate, Instant now);

/// Whether the pass over the buckets behind the window should start or go on.
bool recheck_due(const Aggregate& aggregate, Instant now);
/// The wait between two such passes.
Duration recheck_period(const RefreshPolicy& policy);
/// The rest after a share of a pass, which keeps all passes together within 1% of the time.
Duration recheck_rest(Duration worked);

/// Whether the buckets that the source's native retention job is about to reach need their last refresh.
bool due_ahead_of_job(const Aggregate& aggregate, Instant now);

/// Whether ebbkeep has a refresh of any kind to run unasked.
bool refresh_is_due(const Aggregate& aggregate, Instant now);

}  // namespace ebbkeep
