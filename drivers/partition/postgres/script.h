#pragma once

#include <string>
#include <vector>

#include "drivers/partition/partitioner.h"
#include "drivers/partition/postgres/partition_set.h"

namespace ebbkeep::partition {

/// The statements of one transaction that changes a table's partitions, in their order. New partitions are made as
/// tables of their own, and rows move while both ends are unattached, so that no trigger or cascade sees them move.
struct Script {
  std::vector<std::string> locks;
  std::vector<std::string> prepare;
  std::vector<std::string> moves;
  std::vector<std::string> attach;
  QualifiedName former_catch_all;  ///< Its name after `prepare`.
};

/// Whether the work takes the catch-all off the table for a moment, which readers must wait for too.
bool detaches(const PartitionSet& set, const Work& work);

/// Needs the search path that `CatalogPath` sets.
Script write_script(Session& session, const Relation& table, const PartitionSet& set, const Work& work);

}  // namespace ebbkeep::partition
