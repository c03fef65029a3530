#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// A table's disk space. A figure is empty where it does not apply, or where a lock or row security hid it.
struct Reclaimable {
  std::optional<std::int64_t> file_bytes;  ///< With indexes, partitions and the free space inside the files.
  /// What `reclaim` would give back, from the table and from its dependents.
  std::optional<std::int64_t> reclaimable_bytes;
  /// The undeclared tables that its deletes cascade to, at any depth, and the size of their files.
  std::vector<QualifiedName> dependents;
  std::int64_t dependent_bytes = 0;
};

/// One Reclaimable for each of the catalog's tables, which need not be declared. It reads a few hundred pages of each.
/// Call it outside a transaction.
std::vector<Reclaimable> estimate_reclaimable(Session& session, const Catalog& catalog);

/// The gain and the command that gets it, when the gain is large.
std::optional<Problem> reclaim_advice(const std::string& name, const Reclaimable& space, const Config& config);

}  // namespace ebbkeep
