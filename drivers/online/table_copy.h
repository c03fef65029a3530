#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "core/online/pacing.h"
#include "drivers/db/owner_rights.h"
#include "drivers/db/session.h"
#include "drivers/online/definition.h"
#include "drivers/online/waiting.h"

// Copies a PostgreSQL table while the application uses it, and swaps the copy in. The online conversion and `reclaim`
// both work this way. One equation holds in every snapshot, for the ranges of the heap copied so far:
//
//     the table's rows that stay = the copy's rows + the log's additions - the log's removals
//
// A trigger logs each row version that comes or goes, with its place in the heap. Copying, replaying and verifying are
// short transactions that each preserve the equation, so they need no key, no long snapshot and no memory of the
// process. Just before the swap the trigger changes the copy itself: see snapshots.cpp.
namespace ebbkeep::online {

/// The copy has to start again, as when the table was truncated or rewritten.
struct CopyOutdated : std::exception {};

/// The copy cannot be completed, and has to be removed.
struct CopyInvalid : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The copy's rows are not those of the table.
struct CopyMismatch : CopyInvalid {
  CopyMismatch()
      : CopyInvalid(
            "the copy did not match it: a change escaped the trigger, or a generated column now computes other values "
            "than those stored") {}
};

/// The hypertable that a conversion copies into.
struct HypertableTarget {
  Table table;
  std::string time_column;
  double chunk_length = 0;
};

/// One command's work on one table's copy.
struct TableCopy {
  using Clock = std::chrono::steady_clock;

  Server server;
  Relation relation;
  /// Empty: the copy is a table like the original, which is dropped at the swap. Otherwise the original is kept.
  std::optional<HypertableTarget> hypertable;
  /// The row filter: SQL on unqualified columns that is true for the rows to leave behind. It must be immutable.
  /// Empty: every row stays.
  std::string left_behind;
  OnProgress progress;

  // Set by start_or_resume.
  std::string workspace;    ///< The schema that holds the copy and the log.
  std::string runner;       ///< Tells this command from one that takes over.
  std::string search_path;  ///< On which the table's own functions look for names.
  Definition definition;    ///< As the copy was built.
  Relation target;          ///< The copy's name, oid, kind and owner.
  HeapSize heap;

  mutable std::atomic<Clock::time_point> definition_checked_at;
  mutable std::atomic<Clock::time_point> commit_timed_at;
  mutable std::atomic<Clock::time_point> paused_until;
  /// Set once the copy is built. Until then, the command's own index builds may keep its other connections waiting.
  mutable WaitLimit swap_wait;

  // SQL for the table and for the parts of the workspace.
  [[nodiscard]] std::string source() const;
  [[nodiscard]] std::string part(std::string_view name) const;
  [[nodiscard]] std::string destination() const { return part("ebbkeep_copy"); }
  [[nodiscard]] std::string log() const { return part("ebbkeep_log"); }
  /// True for a row that is copied.
  [[nodiscard]] std::string stays() const;
  /// The columns that can be written, each after `prefix`.
  [[nodiscard]] std::string columns(std::string_view prefix = "") const;
  /// A hash of the stored columns. One that an index can hold leaves out generated ones, and types without a hash
  /// function.
  [[nodiscard]] std::string hash(std::string_view prefix, bool indexable) const;
  /// True where row `c` of the copy equals the row whose columns follow `prefix`, in a form that an index serves.
  [[nodiscard]] std::string same_row(std::string_view prefix) const;

  void report(std::string_view stage, std::int64_t done = 0, std::int64_t total = 0) const;
};

HeapSize measure_heap(Connection& db, const Relation& table);
/// SQL for the first place on a heap page.
std::string page_start(std::int64_t page);
/// Runs the statements that a query returns.
void run_generated(Connection& db, std::string_view query, const Parameters& parameters);

/// Sets the styles in which the copy's transactions and its trigger print and read values.
inline constexpr std::string_view set_text_styles =
    "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL lc_monetary = 'C'; "
    "SET LOCAL xmloption = content; SET LOCAL array_nulls = on";

// Transactions.

enum class Sharing { shared, exclusive };
/// Starts a transaction's work on a table's workspace. Until limit_lock_waits is called, the transaction waits long
/// enough to make autovacuum yield, so it must ask for no lock that stops the application.
void lock_workspace(Connection& db, const QualifiedName& table, Sharing sharing);
void limit_lock_waits(Connection& db, Duration limit);
Duration lock_budget(Session& session, int attempt);

/// Throws unless the copy is still this command's.
void check_runner(Connection& db, const TableCopy& copy);
/// Keeps the table's definition and storage as they are until the transaction ends, and throws CopyInvalid or
/// CopyOutdated unless they are those that the copy was made from. Unless `thorough`, definitions are compared once a
/// second.
void check_source(Connection& db, const TableCopy& copy, bool thorough);

/// One transaction that reads the table, and one that works on the copy alone. Both pause while commits are slow.
void source_transaction(Session& session, const TableCopy& copy, const std::function<void()>& work);
void copy_transaction(Session& session, const TableCopy& copy, const std::function<void()>& work);

/// Runs statements on the copy with no more rights than its owner has.
OwnerRights copy_rights(Connection& db, const TableCopy& copy);
/// Runs `work` on the search path that TimescaleDB's functions and the table's own may need. SQL that `work` writes
/// must qualify the built-in functions that it calls.
void on_users_path(Connection& db, const TableCopy& copy, const std::function<void()>& work);

using Tasks = std::vector<std::function<void(Session&)>>;
/// Starts the tasks in order, on as many connections as there are workers.
void run_tasks(Session& session, const TableCopy& copy, std::string_view stage, const Tasks& tasks);

// The stages, in order. Each does only what is left to do.

void start_or_resume(Session& session, TableCopy& copy);
void copy_rows(Session& session, const TableCopy& copy);
/// Verifies a piece that has not been copied, if no row of it stays, and says whether that was so.
bool skip_if_nothing_stays(Connection& db, const TableCopy& copy, const PageRange& piece);
/// The first builds the indexes of all constraints, which shuts others out of the copy. The rest can run together.
Tasks index_tasks(const TableCopy& copy);
/// Builds the indexes that only replaying and mirroring need. The swap drops them.
void build_replay_indexes(Session& session, const TableCopy& copy);
/// Replays the log in batches until little is left. Throws GaveUp if the application writes faster than that.
void catch_up(Session& session, const TableCopy& copy);
/// Throws CopyMismatch unless the equation holds. Meanwhile it runs `indexes`, and then analyzes the copy. Returns how
/// many rows were left behind when the capture began.
std::int64_t verify(Session& session, const TableCopy& copy, const Tasks& indexes);

/// Runs `swap` in a transaction and commits. `swap` returns how many rows it left behind.
using SwapTransaction = std::function<void(const std::function<std::int64_t()>& swap)>;
/// All the stages from copy_rows to the swap. Returns the name that the old table got.
QualifiedName copy_and_swap(Session& session, const TableCopy& copy, const SwapTransaction& transaction = {});
/// Validates the foreign keys that a swap added, and ends the pause of purge and drain.
void finish_swap(Session& session, const QualifiedName& table, const OnProgress& progress);

/// Removes every trace of a copy that has not been swapped in, and says whether there was one.
/// If a lock prevents that, the trigger that is left does nothing, and the next `ensure` removes it.
bool abandon(Session& session, const QualifiedName& table);
/// Abandons this command's copy after a failure, even one that ended the session, and says how that went.
std::string remove_copy(const Session& failed, const TableCopy& copy);
/// Pauses or resumes purge and drain, once their running transactions end.
void set_converting(Connection& db, const QualifiedName& table, bool converting);

// The log.

enum class Capture { logging, mirroring };
/// Creates or replaces the trigger's function.
void define_capture(Connection& db, const TableCopy& copy, Capture mode);
/// Forgets the rows that the trigger has left behind, and returns how many the application added, less those that it
/// removed. Throws CopyOutdated if the trigger has misjudged one.
std::int64_t take_left_behind(Connection& db, const TableCopy& copy);
[[nodiscard]] bool is_mirroring(Connection& db, const TableCopy& copy);
[[nodiscard]] bool log_is_empty(Connection& db, const TableCopy& copy);

enum class Changes { one_batch, all_removals, all };
/// Applies changes from the log to the copy, in the caller's transaction, and returns how many entries it read.
std::int64_t replay(Connection& db, const TableCopy& copy, Changes changes);

/// Returns once the log is empty and no snapshot, here or on a standby, is older than the last replay. From then on,
/// and for as long as the log stays empty, every snapshot sees the same rows in the copy as in the table.
void align_snapshots(Session& session, const TableCopy& copy);

}  // namespace ebbkeep::online
