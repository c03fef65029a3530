#pragma once

#include <string>
#include <vector>

#include "drivers/partition/partitioner.h"
#include "drivers/partition/postgres/partition_set.h"

namespace ebbkeep::partition {

/// The statements that change a table's partitions, in their order. New partitions are made as tables of their own.
struct Script {
  /// What fills the tables that replace the catch-all, before the transaction that attaches them.
  struct Copy {
    std::vector<QualifiedName> tables;
    std::vector<std::string> create;
    std::vector<std::string> fill;
    std::vector<std::string> add_checks;  ///< Those that are NOT VALID, which old rows need not pass.

    bool operator==(const Copy&) const = default;
  };

  Copy copy;
  std::vector<std::string> locks;  ///< The one transaction that changes the table starts here.
  std::vector<std::string> prepare;
  std::vector<std::string> attach;
  QualifiedName former_catch_all;  ///< Its name after `prepare`.
};

/// Whether the work takes the catch-all off the table for a moment, which readers must wait for too.
bool detaches(const PartitionSet& set, const Work& work);

/// Needs the search path that `CatalogPath` sets.
Script write_script(Session& session, const Relation& table, const PartitionSet& set, const Work& work);

}  // namespace ebbkeep::partition
