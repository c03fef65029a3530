#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drivers/db/session.h"

// Writing the history. All of it needs ebbkeep's own tables in the current format.
namespace ebbkeep {

/// What a run did to a table other than its own.
struct OtherRows {
  std::string table;
  std::int64_t deleted_rows = 0;
  std::int64_t updated_rows = 0;
};

/// What one transaction changed, or a whole run.
struct RunChanges {
  std::optional<Instant> cutoff;
  std::int64_t deleted_rows = 0;     ///< With those of dropped chunks and partitions.
  bool estimated = false;            ///< Some of them were counted from statistics.
  std::vector<std::string> dropped;  ///< Chunks and partitions, as to_string(QualifiedName) spells them.
  std::vector<OtherRows> other_tables;
  std::int64_t written_rows = 0;

  void add(const RunChanges& other);
};

std::string encode(const RunChanges& changes);
RunChanges decode_changes(const std::string& text);

/// One run of one task on a table or an aggregate. A run that commits changes and never finishes shows as interrupted.
class RunLog {
 public:
  /// Sends nothing to the database. `name` is the declared name.
  RunLog(std::string task, std::string name);

  /// Call it in the transaction that makes the changes. It waits for no lock, and threads may call it side by side.
  void add(Session& session, const RunChanges& changes) { session.db.run(add_sql(session, changes)); }
  /// The statements of `add`, to send along with others.
  [[nodiscard]] std::string add_sql(const Session& session, const RunChanges& changes);

  /// Ends the run: it enters the history if a transaction that called `add` committed, and becomes the task's last run
  /// for `status`. A run that changed nothing and ended like the one before writes nothing.
  void finish(Session& session, bool succeeded, std::string_view summary);
  /// The same in one round trip, for a run that made these changes and never called `add`.
  void finish(Session& session, bool succeeded, std::string_view summary, const RunChanges& changes);
  /// The two halves of `finish`. Work that is no periodic task needs only the first.
  void close(Session& session, bool succeeded, std::string_view summary);
  void make_last_run(Session& session, bool succeeded, std::string_view summary);

 private:
  friend void log_action(Session& session, std::string_view task, std::string_view name, std::string_view summary,
                         const RunChanges& changes);
  std::string insert_sql(const Session& session, const RunChanges& changes, const Value& outcome, const Value& summary);

  std::string task_;
  std::string name_;
  std::string id_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::atomic<int> parts_ = 0;
};

/// Adds one finished entry, such as an applied step. Call it in the transaction that does the work, if there is one.
void log_action(Session& session, std::string_view task, std::string_view name, std::string_view summary,
                const RunChanges& changes = {});

/// `alice@db1`: the person behind this process, seen through sudo.
std::string os_user();

}  // namespace ebbkeep
