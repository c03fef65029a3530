#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// Each figure is empty where it does not apply or a lock hid it.
struct Storage {
  std::optional<std::int64_t> bytes;  ///< With indexes, partitions and chunks.
  std::optional<double> compression_ratio;
  std::optional<std::int64_t> chunks;
  /// Uncompressed or partial, though older than `compress_after`.
  std::optional<std::int64_t> chunks_awaiting_compression;
  /// Those that have been so for longer than two of the compression job's periods.
  std::optional<std::int64_t> chunks_overdue;
};

/// One Storage for each of the catalog's tables.
std::vector<Storage> measure_storage(Session& session, const Catalog& catalog);

/// A probe for a relation's size in bytes.
std::string size_query(const Session& session, const Relation& relation);

}  // namespace ebbkeep
