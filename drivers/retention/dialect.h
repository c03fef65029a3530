#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drivers/history/run_log.h"
#include "drivers/retention/foreign_keys.h"
#include "drivers/retention/walk.h"

// What retention does differently on each dialect. postgres/ and mysql/ have a file for each of these interfaces.
namespace ebbkeep::retention {

class Removal;
struct References;

/// How a transaction removes rows.
enum class Manner {
  rows,   ///< By DELETE.
  drop,   ///< By dropping a chunk or a partition.
  table,  ///< By putting another table in this one's place.
};

/// An interface whose implementations have no state.
struct Stateless {
  Stateless() = default;
  Stateless(const Stateless&) = delete;
  Stateless& operator=(const Stateless&) = delete;
  virtual ~Stateless() = default;
};

/// Chunks and partitions.
struct PartAccess : Stateless {
  /// The parts that can hold expired rows, parents first and then oldest first.
  virtual std::vector<Part> list(Session& session, const Server& server, const Table& table,
                                 const ExpirySql& terms) const = 0;
  /// Why ebbkeep must leave the table to another tool that manages its partitions.
  virtual std::optional<Problem> other_manager(Session& /*session*/, const Relation& /*table*/) const {
    return std::nullopt;
  }
  /// Keeps the part as it was listed until the transaction ends, or throws PartChanged. Returns whether a DELETE on it
  /// can do more than delete its rows.
  [[nodiscard]] virtual bool lock(const Scope& scope, Manner manner) const = 0;
  /// Drops the part, unless it holds a row that stays, or any row at all when `only_if_empty`.
  [[nodiscard]] virtual std::optional<RunChanges> drop(Removal& removal, bool only_if_empty) const = 0;
  /// Deletes the segments of a compressed chunk in which every row has expired, and returns their rows.
  virtual std::int64_t delete_segments(Removal& /*removal*/) const { return 0; }
};

/// One DELETE or UPDATE.
struct Change {
  const Relation& table;
  std::string from;  ///< The table or the part, as Part::from has it.
  std::string where;
  std::string index;                  ///< The one that serves `where`, if known.
  std::int64_t limit = 0;             ///< When set, only this many rows may go.
  std::string order;                  ///< For a server that checks foreign keys row by row.
  const Relation* archive = nullptr;  ///< Where deleted rows go. They must be locked, unless it `archives_in_bulk`.
};

/// Some of the values of an index's first column, where its second is the time.
struct Groups {
  const Key& key;  ///< That first column.
  std::string index;
  std::string start;  ///< A condition on it that leaves out NULL and the values that are done.
  std::int64_t limit = 0;
};

/// Rows.
struct RowAccess : Stateless {
  /// The cheapest right way through a part.
  [[nodiscard]] virtual std::unique_ptr<Walk> choose_walk(const Scope& scope) const = 0;
  /// A query for those values in order, each with `ebbkeep_old`, which is true if it has a row below the bound. It
  /// reads a few index entries for each value.
  [[nodiscard]] virtual std::string groups_query(const Scope& scope, const Groups& groups) const = 0;
  [[nodiscard]] virtual Key::Field key_field(const Column& column) const = 0;
  [[nodiscard]] virtual std::string is_null(const std::string& column) const { return column + " IS NULL"; }
  /// Whether a literal from key_field of the one column finds the equal values of the other.
  [[nodiscard]] virtual bool spelt_alike(const Column& /*a*/, const Column& /*b*/) const { return true; }
  /// SQL for a value of the column's type that equals only the very same text, whatever the collation.
  [[nodiscard]] virtual std::string exactly(const Column& column, const std::string& value) const = 0;
  /// SQL for a number that rows share when they are alike, and too long for others to share by chance: a row without a
  /// key is told by it from one that stays.
  [[nodiscard]] virtual std::string row_hash(const Relation& table) const = 0;
  /// `columns` is one of the values, of which there is at least one.
  [[nodiscard]] virtual std::string among(std::string_view columns, const std::vector<Tuple>& values) const = 0;

  [[nodiscard]] virtual bool archives_in_bulk() const = 0;
  /// Whether deleting a range also locks the first row past it. Two workers then need windows with a `split`.
  [[nodiscard]] virtual bool locks_beyond_window() const { return false; }
  /// Whether the role may lock the table's rows before it deletes them.
  [[nodiscard]] virtual bool may_lock(const Relation& table) const = 0;
  /// What ends a SELECT of the part so that it locks the rows that are free. It may lock the whole part instead.
  [[nodiscard]] virtual std::string lock_free_rows(const Scope& scope) const = 0;
  /// Locks a table's rows, waiting for them.
  virtual void lock_rows(Session& session, const Relation& table, const std::string& where) const = 0;
  /// Whether another session waits for one of the transaction's locks. False where the server does not tell.
  virtual bool is_waited_for(Connection& /*db*/) const { return false; }
  /// What ends a SELECT so that it sees the latest committed rows.
  [[nodiscard]] virtual std::string latest() const = 0;
  /// Counts `from_where`, with even its subqueries seeing the latest committed rows.
  virtual std::int64_t count_latest(Session& session, const std::string& from_where) const = 0;

  /// Returns how many rows went.
  virtual std::int64_t erase(Removal& removal, const Change& change) const = 0;
  /// Sets a column to NULL, and returns in how many rows.
  virtual std::int64_t clear(Removal& removal, const Change& change, const std::string& column) const = 0;
  /// Lets the transaction's commit return before it is on disk, where the server can.
  virtual void commit_lazily(Session& /*session*/) const {}
};

/// Tells, from the server's counters, what a transaction deleted besides what it meant to.
class DeleteAudit : public Stateless {
 public:
  /// Throws Blocked if rows went that a declaration keeps or archives. Adds to `changes` what went from other tables.
  virtual void confirm(Removal& removal, RunChanges& changes) = 0;
};

/// The catalog, and checks of a declaration.
struct SchemaChecks : Stateless {
  virtual ForeignKeys foreign_keys(Session& session, const Server& server) const = 0;
  /// A query whose answer changes when the cascades out of these tables do.
  [[nodiscard]] virtual std::string cascades_query(const std::vector<const Relation*>& tables) const = 0;
  /// How long an answer to that query may be trusted, where it is too slow to ask for each batch.
  virtual Duration cascades_trusted_for(Session& /*session*/, const Server& /*server*/) const { return {}; }
  /// The table's present columns, as rows of a name and a type.
  virtual std::vector<Row> columns(Session& session, const Relation& table) const = 0;
  /// Why an archive of the table would lack some of its columns.
  virtual std::optional<Problem> hidden_columns(Session& /*session*/, const Server& /*server*/,
                                                const Relation& /*table*/) const {
    return std::nullopt;
  }
  /// On a cluster whose row locks do not span nodes: why a hold placed on another node could be missed.
  virtual std::optional<Problem> unguarded_hold(Session& /*session*/, const Server& /*server*/,
                                                const ForeignKeys& /*keys*/, const Table& /*table*/) const {
    return std::nullopt;
  }
  /// A trigger that may delete from a declared table, where the audit could miss that or come too late.
  virtual std::optional<Problem> deleting_trigger(Session& /*session*/, const Server& /*server*/,
                                                  const References& /*references*/) const {
    return std::nullopt;
  }
  /// Why the server would refuse to delete or update the rows of a table that a delete reaches.
  virtual std::optional<Problem> refused_change(Session& /*session*/, const References& /*references*/) const {
    return std::nullopt;
  }
  /// Whether there is a sign that the application makes expired rows young, or the role cannot see all that could
  /// refuse their delete.
  [[nodiscard]] virtual bool doubts_expiry(const Scope& scope) const = 0;
  /// Starts counting, before the transaction's first DELETE.
  [[nodiscard]] virtual std::unique_ptr<DeleteAudit> begin_audit(const Removal& removal) const = 0;

  /// A probe that fails unless the SQL is one whole predicate on the table's rows, with no row of another table hidden
  /// from it. It gives the predicate's character set, if any.
  [[nodiscard]] virtual std::string predicate_query(const Session& session, const Relation& table,
                                                    std::string_view predicate) const = 0;
  /// A query for the server's setting under which such SQL means something else than in ebbkeep's sessions. It gives
  /// NULL if there is none, and is empty if there can be none.
  [[nodiscard]] virtual std::string misreading_query(const PredicateTraits& traits) const = 0;
  /// How far the clock of ebbkeep's sessions is ahead of UTC.
  [[nodiscard]] virtual Duration session_offset(Session& session, Instant instant) const = 0;
  /// SQL for the present wall time in a zone; in the server's own when it is empty.
  [[nodiscard]] virtual std::string clock_in(std::string_view zone) const = 0;
  /// Makes the transaction fail rather than judge by rows that are hidden from it. Where it cannot, it says whether
  /// the transaction has read such a table so far.
  virtual std::optional<Problem> expose_hidden_rows(Session& /*session*/, const Table& /*table*/,
                                                    PredicateReach /*reach*/) const {
    return std::nullopt;
  }
  /// Call it straight after a statement with users' SQL: a server may take a value that it cannot read for false.
  virtual std::optional<Problem> predicate_warning(Session& /*session*/) const { return std::nullopt; }
  /// A subquery for values `v` of the time column from all over the table.
  [[nodiscard]] virtual std::string sample_values(const Session& session, const Relation& table,
                                                  const TimeColumn& time) const = 0;
  /// What follows a table's name so that only that share of it is read. Empty where the server cannot sample.
  [[nodiscard]] virtual std::string sample_clause(double /*share*/) const { return ""; }
};

struct RetentionDialect {
  const PartAccess& parts;
  const RowAccess& rows;
  const SchemaChecks& checks;
};

RetentionDialect dialect_of(Dialect dialect);
inline RetentionDialect dialect_of(const Session& session) {
  return dialect_of(session.db.dialect());
}

inline constexpr int sampled_rows = 2000;
inline constexpr int most_sampled = 1'000'000;

/// A subquery for values `v` of the time column, without NULL and epoch 0. `rest` follows the table's name, and ends
/// where a condition can begin.
std::string values_sql(const Session& session, const Relation& table, const TimeColumn& time, std::string_view rest,
                       std::string_view order, int limit);

/// The columns to copy to an archive: all but those that it computes for itself or that can be computed again.
std::string archived_columns(Dialect dialect, const Relation& table, const Relation& archive);
/// Throws Blocked if an archive of the table would lack columns that are hidden from the role.
void require_every_column(Session& session, const Server& server, const Relation& table);
/// Returns `deleted`, or throws Fault::bad_row if the archive took another number.
std::int64_t require_archived(std::int64_t deleted, std::int64_t archived, const Relation& archive);

namespace postgres {
const PartAccess& part_access();
const RowAccess& row_access();
const SchemaChecks& schema_checks();
std::unique_ptr<DeleteAudit> begin_audit(const Removal& removal);
/// Through the heap, over the rows for which `filter` holds. With a filter, the time index bounds the walk.
std::unique_ptr<Walk> walk_heap(const Scope& scope, std::string filter = "");
}  // namespace postgres

namespace mysql {
const PartAccess& part_access();
const RowAccess& row_access();
const SchemaChecks& schema_checks();
std::unique_ptr<DeleteAudit> begin_audit(const Removal& removal);
std::optional<Problem> deleting_trigger(Session& session, const Server& server, const References& references);
}  // namespace mysql

}  // namespace ebbkeep::retention
