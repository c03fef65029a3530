#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "core/model/catalog.h"
#include "drivers/db/session.h"
#include "drivers/queue/json_row.h"

namespace ebbkeep {

using JsonRows = std::span<const JsonRow>;

/// Writes rows that the client holds to one table.
class RowWriter {
 public:
  RowWriter() = default;
  RowWriter(const RowWriter&) = delete;
  RowWriter& operator=(const RowWriter&) = delete;
  virtual ~RowWriter() = default;

  /// Inside a transaction: writes or queues the rows as if one by one, and returns how many it queued. After an error
  /// the caller rolls back.
  virtual std::int64_t write(JsonRows rows) = 0;
};

namespace postgres {
std::unique_ptr<RowWriter> row_writer(Session& session, const Table& table);
}  // namespace postgres

namespace mysql {
std::unique_ptr<RowWriter> row_writer(Session& session, const Table& table);
}  // namespace mysql

}  // namespace ebbkeep
