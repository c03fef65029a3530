#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/model/catalog.h"

namespace ebbkeep {

/// How a table that declares `partition_interval` stands.
struct PartitionFacts {
  std::vector<Problem> obstacles;     ///< Each stops partitioning, and none stops retention.
  std::vector<std::string> cautions;  ///< What the application may notice after the conversion.
  std::string column;
  bool by_time = true;
  std::int64_t missing = 0;        ///< Partitions that can be created now.
  bool empties_catch_all = false;  ///< Doing so takes rows out of the catch-all partition.
  bool copies_rows = false;        ///< The conversion or that creation copies many rows while writers wait.
  bool unfinished = false;         ///< An interrupted run left something to tidy up.
};

}  // namespace ebbkeep
