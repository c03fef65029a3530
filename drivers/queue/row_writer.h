#pragma once

#include <cstdint>
#include <span>

#include "drivers/queue/json_row.h"

namespace ebbkeep {

using JsonRows = std::span<const JsonRow>;

/// What became of some rows. Those that neither count covers were skipped by a trigger.
struct RowCounts {
  std::int64_t written = 0;
  std::int64_t queued = 0;
};

/// Writes rows that the client holds to one table.
class RowWriter {
 public:
  RowWriter() = default;
  RowWriter(const RowWriter&) = delete;
  RowWriter& operator=(const RowWriter&) = delete;
  virtual ~RowWriter() = default;

  /// Called first in each transaction.
  virtual void prepare() {}
  /// Inside a transaction: writes or queues the rows as if one by one. After an error the caller rolls back.
  virtual RowCounts write(JsonRows rows) = 0;
};

}  // namespace ebbkeep
