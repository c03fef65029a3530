#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/db/session.h"
#include "drivers/queue/json_lines.h"

namespace ebbkeep {

struct WriteReport {
  std::int64_t written_rows = 0;
  std::int64_t queued_rows = 0;
  std::int64_t skipped_rows = 0;    ///< A trigger or a rule discarded them.
  std::int64_t committed_line = 0;  ///< Every row up to this line is written or queued, and none after it.
  /// Set when a commit went unanswered: the rows after `committed_line` and up to this line may all be in too.
  std::optional<std::int64_t> unsure_line;
  std::optional<std::int64_t> bad_line;  ///< The line that `error` is about.
  std::optional<std::string> error;
  std::vector<std::string> uncounted;  ///< A sentence for each aggregate that could not count some late rows.
};

/// Writes the rows in order, as `ebbkeep.write` would, and stops at the first that cannot be written. Never throws.
/// On PostgreSQL, times without an offset are read in `zone`, if given.
WriteReport write_lines(Session& session, const Catalog& catalog, const Table& table, JsonLines& lines,
                        const std::optional<std::string>& zone, const OnProgress& progress);

}  // namespace ebbkeep
