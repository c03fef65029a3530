#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// A chunk, a partition or a child by inheritance, as the catalog describes it.
struct Partition {
  enum class Storage {
    rows,
    compressed,
    partitions,  ///< It holds no rows itself.
    unknown,     ///< A foreign table, a tiered chunk or another access method.
  };

  std::uint32_t oid = 0;  ///< PostgreSQL only, as is the next.
  std::uint32_t parent_oid = 0;
  QualifiedName name;  ///< On MySQL it has no schema.
  QualifiedName parent;
  Storage storage = Storage::rows;
  /// What its parent divides rows by, if that is a range of one column. On MySQL it can be an expression.
  std::optional<std::string> key;
  /// The ends of its range, as the text of a value of `key`; empty where there is none. `upper` is not in the range.
  /// A chunk's ends are a time in UTC or a whole number, whatever the column's type.
  std::optional<std::string> lower;
  std::optional<std::string> upper;
  /// A chunk's ends again, in microseconds since 1970 or as the whole number.
  std::optional<std::int64_t> lower_ticks;
  std::optional<std::int64_t> upper_ticks;
  bool is_default = false;
};

/// All that lies below a table, hypertable or continuous aggregate, each after its parent. Chunks and MySQL's
/// partitions are in the order of their ranges. It takes one query, and locks none of them.
std::vector<Partition> list_partitions(Session& session, const Relation& relation);

namespace postgres {
std::vector<Partition> list_partitions(Session& session, const Relation& relation);
}
namespace mysql {
std::vector<Partition> list_partitions(Session& session, const Relation& relation);
}

}  // namespace ebbkeep
