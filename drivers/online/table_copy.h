#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <stdexcept>
#include <string>

#include "core/online/pacing.h"
#include "drivers/db/session.h"
#include "drivers/online/definition.h"

// An online conversion keeps one equation true in every snapshot, for the ranges of the heap copied so far:
//
//     the table's rows = the copy's rows + the log's additions - the log's removals
//
// A trigger logs each row version that comes or goes, with its place in the heap. Copying, replaying and verifying are
// short transactions that each preserve the equation, so they need no key, no long snapshot and no memory of the
// process.
namespace ebbkeep::online {

/// The table was truncated or rewritten, so the copy starts again.
struct Rewritten : std::exception {};

/// The copy is of no use, and the conversion ends.
struct Spoiled : std::runtime_error {
  using std::runtime_error::runtime_error;

  static Spoiled mismatch() { return Spoiled("the copy did not match it, so some change escaped the trigger"); }
};

/// One run of one table's conversion.
struct TableCopy {
  Server server;
  Relation relation;
  std::string time_column;
  double chunk_length = 0;
  std::string workspace;
  std::string runner;
  Definition definition;  ///< As the copy was built.
  HeapSize heap;
  OnProgress progress;
  mutable std::atomic<std::chrono::steady_clock::time_point> compared_at;

  // SQL for the parts of the conversion.
  [[nodiscard]] std::string source() const;
  [[nodiscard]] std::string part(std::string_view name) const;
  [[nodiscard]] std::string copy() const { return part("ebbkeep_copy"); }
  [[nodiscard]] std::string log() const { return part("ebbkeep_log"); }
  [[nodiscard]] std::string time() const;
  /// The columns that can be written, each after `prefix`.
  [[nodiscard]] std::string columns(std::string_view prefix = "") const;
  /// A hash of those. One that an index can hold leaves out the types that have no hash function.
  [[nodiscard]] std::string hash(std::string_view prefix, bool indexable) const;
  /// A unique index that tells any two rows apart.
  [[nodiscard]] const Index* key() const;

  void report(std::string_view stage, std::int64_t done = 0, std::int64_t total = 0) const;
};

HeapSize measure_heap(Connection& db, const TableCopy& job);
/// SQL for the first place on a heap page.
std::string page_start(std::int64_t page);

/// Starts a transaction's work on the table's conversion, alone or beside other steps. Until limit_lock_waits is
/// called it waits long enough to make autovacuum yield, so it must ask for no lock that stops the application.
void enter(Connection& db, const QualifiedName& table, bool alone);
void limit_lock_waits(Connection& db, Duration limit);
Duration lock_budget(Session& session, int attempt);

/// Runs a whole transaction again, for as long as it takes to get its locks.
void persist(Session& session, const std::function<void(int attempt)>& transaction);

/// Throws unless the conversion is still this run's.
void check_runner(Connection& db, const TableCopy& job);
/// Keeps the table's definition and storage as they are until the transaction ends, and throws Spoiled or Rewritten
/// unless they are those that the copy was made from. Unless `thorough`, definitions are compared once a second.
void check_source(Connection& db, const TableCopy& job, bool thorough);

/// One transaction of the conversion that reads the table, and one that does not.
void step(Session& session, const TableCopy& job, const std::function<void()>& work);
void step_on_copy(Session& session, const TableCopy& job, const std::function<void()>& work);

using Tasks = std::vector<std::function<void(Session&)>>;
/// Starts the tasks in order, on as many connections as there are workers.
void run_tasks(Session& session, const TableCopy& job, std::string_view stage, const Tasks& tasks);

// The stages, in order. Each does only what is left to do.
void take_up(Session& session, const Table& table, TableCopy& job);
void copy_rows(Session& session, const TableCopy& job);
/// The first builds the indexes of all constraints, which shuts others out of the copy. The rest can run together.
Tasks index_tasks(const TableCopy& job);
void catch_up(Session& session, const TableCopy& job);
/// Throws Spoiled unless the equation holds. Runs `indexes` meanwhile.
void verify(Session& session, const TableCopy& job, const Tasks& indexes);
void analyze(Session& session, const TableCopy& job);
void outlast_snapshots(Session& session, const TableCopy& job);
QualifiedName swap(Session& session, const TableCopy& job);
void finish(Session& session, const QualifiedName& table, const OnProgress& progress);

inline constexpr std::int64_t replay_batch = 5000;
/// Applies one batch of the log to the copy, in the caller's transaction, and returns its size.
std::int64_t replay(Connection& db, const TableCopy& job);

/// Removes every trace of a conversion that has not been swapped, and says whether there was one.
bool abandon(Session& session, const QualifiedName& table, int attempts);
/// Pauses or resumes purge and drain, once their running transactions end.
void set_converting(Connection& db, const QualifiedName& table, bool converting);

}  // namespace ebbkeep::online
