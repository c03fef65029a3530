#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "drivers/retention/purge.h"

namespace ebbkeep {

/// What deleting the expired rows does to another table, through one foreign key.
struct Cascade {
  std::string table;
  std::string constraint;
  std::string action;                ///< `CASCADE`, `SET NULL` or `SET DEFAULT`.
  std::optional<std::int64_t> rows;  ///< Pinned rows' children too. Empty when the table cannot be read.
};

struct PurgePreview {
  std::optional<Instant> cutoff;
  std::optional<std::string> archive;
  std::int64_t expired_rows = 0;  ///< With the pinned ones.
  std::int64_t pinned_rows = 0;   ///< As other tables stand, before their own purge.
  std::int64_t undated_rows = 0;
  std::vector<std::string> drops;  ///< Chunks or partitions whose whole range has expired.
  bool chunks = false;
  std::vector<Cascade> cascades;
  std::optional<std::string> note;
  std::optional<Problem> blocked;
  std::optional<std::string> error;
};

/// What `purge --all` would do to a table. Changes nothing and locks no row. Throws only errors that end the session.
PurgePreview preview_purge(Session& session, const Catalog& catalog, const Table& table);

}  // namespace ebbkeep
