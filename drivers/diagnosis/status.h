#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/plan/plan.h"
#include "drivers/diagnosis/overview.h"
#include "drivers/online/reclaimable.h"
#include "drivers/pause/pause.h"
#include "drivers/state/records.h"

namespace ebbkeep {

/// All that `status` shows of one table or aggregate.
struct TableStatus {
  Plan plan;
  std::optional<Table> table;              ///< An aggregate has one only if it has a retention of its own.
  std::optional<AggregateStatus> refresh;  ///< For an aggregate.
  Storage storage;
  Reclaimable space;
  std::optional<std::int64_t> partitions_ahead;
  Backlog backlog;
  bool behind = false;  ///< Expired rows have stayed for longer than retention_grace().
  QueueCounts queue;
  std::optional<Pause> pause;
  std::vector<LastRun> runs;

  /// The size of its files where that is known, else the server's figure.
  [[nodiscard]] std::optional<std::int64_t> bytes() const {
    return space.file_bytes ? space.file_bytes : storage.bytes;
  }
  /// Its native jobs, each with the name of its policy.
  [[nodiscard]] std::vector<std::pair<std::string_view, NativeJob>> jobs() const;
  /// What is wrong with one of them. Nothing for a retention job that `pause` has stopped.
  [[nodiscard]] std::optional<Problem> trouble_with(std::string_view policy, const NativeJob& job,
                                                    const Server& server) const;
  /// The columns of its primary key.
  [[nodiscard]] std::vector<std::string> key() const;
};

struct DatabaseStatus {
  Server server;
  std::vector<TableStatus> tables;  ///< Then the aggregates.
  std::optional<Plan> own_objects;  ///< Set when ebbkeep's own schema has a step waiting, or is blocked.
  std::vector<std::string> notes;

  [[nodiscard]] bool blocked() const;
};

/// Of everything declared, or of the one table or aggregate named. Changes nothing.
DatabaseStatus read_status(Session& session, const std::optional<std::string>& only);

}  // namespace ebbkeep
