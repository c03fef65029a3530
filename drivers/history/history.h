#pragma once

#include <functional>
#include <optional>
#include <string>

#include "drivers/history/run_log.h"

// Reading the history, and keeping it complete and bounded.
namespace ebbkeep {

/// The task of entries for chunks that went without ebbkeep. Their rows were never counted.
inline constexpr std::string_view native_drop_task = "retention job";

struct HistoryEntry {
  std::string name;  ///< Empty for what concerns every table.
  std::string task;
  Instant started_at;
  Instant finished_at;  ///< For a run that has not finished, its last commit.
  std::string outcome;  ///< `success`, `failure`, `interrupted` or `running`.
  std::optional<std::string> summary;
  std::string os_user;
  std::string db_user;
  std::string command;
  RunChanges changes;
};

struct HistoryFilter {
  std::optional<std::string> name;
  std::optional<Instant> since;  ///< Entries that finished then or later.
};

/// Shows the entries oldest first, holding a bounded number in memory.
void read_history(Session& session, const Server& server, const HistoryFilter& filter,
                  const std::function<void(const HistoryEntry&)>& show);

/// Removes the entries that finished before `cutoff`. Writes nothing when there are none.
void prune_history(Session& session, Instant cutoff);

/// Lists the chunks that have gone from recorded hypertables with a retention job since the last call, and remembers
/// the new ones. Writes nothing when nothing has changed. Call it outside a transaction.
void notice_native_drops(Session& session, const Server& server);

/// Remembers the chunks of a hypertable, in the transaction that gives it a retention job.
void remember_chunks(Session& session, const QualifiedName& table);

}  // namespace ebbkeep
