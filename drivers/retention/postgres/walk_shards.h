#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "drivers/retention/walk.h"

// Ways through a table whose rows Citus keeps in shards. Each window spans all shards, so that the workers delete side
// by side, and none is measured by reading its rows out of them.
namespace ebbkeep::retention::postgres {

/// The most rows in one batch. On a distributed table, `batch` counts for each shard.
std::int64_t batch_rows(Session& session, const Table& table);

/// Whether the table is distributed, and each shard has one copy. The copies of any other, such as a reference table,
/// hold a row at different addresses, so that deleting by address would make them differ.
bool has_sole_shards(const Scope& scope);

/// Through the time index if there is one, and otherwise through the shards' heaps, or by key.
std::unique_ptr<Walk> walk_shards(const Scope& scope);
/// Through the same range of pages in every shard, over the rows for which `filter` holds. Only for sole shards.
std::unique_ptr<Walk> walk_shard_heaps(const std::string& filter = "");

/// Finds where a window of times should end, from a random sample of the rows that the workers draw from their indexes.
class TimeSampler {
 public:
  /// The row that follows at most about `limit` of those for which `condition` holds, in order of time. `select` gives
  /// its fields, among which `ebbkeep_tied` says whether it has the cursor's own time.
  std::optional<Row> row_beyond(const Scope& scope, const std::string& select, const std::string& condition,
                                std::int64_t limit);
  /// Moves the cursor to the row last returned.
  void advance();

 private:
  std::optional<Row> sample(const Scope& scope, const std::string& select, const std::string& condition,
                            std::int64_t rows);

  std::optional<double> at_;   ///< The cursor, in microseconds since 1970, as is the next.
  std::optional<double> end_;  ///< Of the row last returned.
  std::int64_t rows_ = 0;      ///< The limit under which that row was found.
  std::optional<double> micros_per_row_;
};

}  // namespace ebbkeep::retention::postgres
