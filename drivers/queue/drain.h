#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/catalog.h"
#include "drivers/session.h"

namespace ebbkeep {

struct DrainReport {
  std::int64_t written_rows = 0;
  std::int64_t failed_rows = 0;
  bool more = false;                 ///< Calling again at once would do more.
  bool idle = false;                 ///< Nothing happened that is worth a log line.
  std::optional<std::string> error;  ///< Why it stopped, after writing `written_rows`.
};

/// A bounded share of one table's backlog, noted with record_run. Throws only errors that end the session.
DrainReport drain(Session& session, const Catalog& catalog, const Table& table);

/// One line for a log, with the way taken into each chunk.
std::string to_string(const DrainReport& report);

}  // namespace ebbkeep
