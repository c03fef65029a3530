#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// A table's row in pg_partman's `part_config`.
struct PartmanTable {
  QualifiedName table;
  std::string control;           ///< The partition column.
  std::optional<TimeUnit> unit;  ///< Set when that is an epoch.
  std::string interval;          ///< As written there: an interval, or a number of ids, as is `retention`.
  std::int64_t premake = 0;
  std::optional<std::string> retention;
  bool only_detaches = false;  ///< Expired partitions are kept as tables.
  std::string handover;        ///< The statement that makes pg_partman leave the table alone.
};

/// Empty on MySQL, without the extension, and when this role may not read its configuration.
std::vector<PartmanTable> read_partman(Session& session);

/// Set while pg_partman maintains the table, or may do so unseen.
std::optional<Problem> partman_problem(Session& session, const Relation& relation);

}  // namespace ebbkeep
