#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/catalog.h"
#include "drivers/session.h"

namespace ebbkeep {

/// Makes the configured queue usable by the SQL functions. The last thing that prepare_schema does, on every call.
void prepare_queue(Session& session);

/// Statements to run in the transaction that stores a table's record, after storing it.
std::vector<std::string> write_path_sql(const Session& session, const Table& table);

struct QueueCounts {
  std::string table;  ///< As the queue names it, declared or not.
  std::int64_t pending = 0;
  std::int64_t failed = 0;
  std::optional<Instant> oldest;  ///< When the oldest pending row was queued.
};

/// One entry for each table with rows in the queue; none when there is no queue. Changes nothing.
std::vector<QueueCounts> count_queue(Session& session);

}  // namespace ebbkeep
