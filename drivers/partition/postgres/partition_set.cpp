#include "drivers/partition/postgres/partition_set.h"

#include <algorithm>

#include <fmt/core.h>

#include "drivers/partition/literal.h"

namespace ebbkeep::partition {

std::string PartitionSet::literal(Session& session, Position position) const {
  if (const auto known = bounds.find(position); known != bounds.end()) return session.db.literal(known->second);
  return position == lowest ? "MINVALUE" : key_literal(session, key, position);
}

std::string PartitionSet::inside(Session& session, const Range& range) const {
  const std::string column = session.db.quote(key.column);
  std::string below = fmt::format("{} < {}", column, literal(session, range.upper));
  if (range.lower == lowest && !bounds.contains(lowest)) return below;
  return fmt::format("{} >= {} AND {}", column, literal(session, range.lower), below);
}

std::vector<std::string> PartitionSet::outside(Session& session, const Range& range) const {
  const std::string column = session.db.quote(key.column);
  std::vector<std::string> conditions{column + " IS NULL",
                                      fmt::format("{} >= {}", column, literal(session, range.upper))};
  if (range.lower != lowest || bounds.contains(lowest)) {
    conditions.push_back(fmt::format("{} < {}", column, literal(session, range.lower)));
  }
  return conditions;
}

PartitionSet read_partition_set(Session& session, const Relation& table, const Key& key) {
  PartitionSet set{.key = key, .model = table.oid};
  if (table.kind == RelationKind::table) {
    set.catch_all = Partition{.oid = table.oid, .name = table.name};
    return set;
  }
  set.partitions = list_partitions(session, table);
  std::erase_if(set.partitions, [&](const Partition& partition) { return partition.parent_oid != table.oid; });
  if (const auto found = std::ranges::find(set.partitions, true, &Partition::is_default);
      found != set.partitions.end()) {
    set.catch_all = *found;
    set.model = found->oid;
  }
  const auto position = [&](const std::optional<std::string>& text, Position unbounded) {
    if (!text) return unbounded;
    const std::optional<Position> read = position_of(key.time, *text);
    if (!read) throw std::runtime_error("cannot read the partition bound " + *text);
    set.bounds[*read] = *text;
    return *read;
  };
  Position newest = lowest;
  for (const Partition& partition : set.partitions) {
    if (partition.is_default) continue;
    const Range range{position(partition.lower, lowest), position(partition.upper, highest)};
    if (partition.storage == Partition::Storage::rows && range.upper > newest) {
      newest = range.upper;
      set.model = partition.oid;
    }
    if (range.upper == highest && !set.catch_all) {
      set.catch_all = partition;
    } else {
      set.ranges.push_back(range);
    }
  }
  std::ranges::sort(set.ranges);
  return set;
}

}  // namespace ebbkeep::partition
