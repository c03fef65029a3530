#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/partition/ranges.h"
#include "drivers/catalog/partitions.h"

namespace ebbkeep::partition {

/// A PostgreSQL table's own partitions, or a plain table that is to get some.
struct PartitionSet {
  Key key;
  std::vector<Partition> partitions;
  std::vector<Range> ranges;  ///< In order, without the catch-all's.
  /// The default partition, else one that runs to MAXVALUE, or the plain table itself.
  std::optional<Partition> catch_all;
  std::uint32_t model = 0;  ///< The table whose settings new partitions get.
  /// The catalog's own text of each bound, which can be finer than a position.
  std::map<Position, std::string> bounds;

  [[nodiscard]] std::string literal(Session& session, Position position) const;
  /// SQL that is true for the rows in a range, and conditions that between them are true for each other row.
  [[nodiscard]] std::string inside(Session& session, const Range& range) const;
  [[nodiscard]] std::vector<std::string> outside(Session& session, const Range& range) const;
};

PartitionSet read_partition_set(Session& session, const Relation& table, const Key& key);

}  // namespace ebbkeep::partition
