#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "drivers/retention/expiry_sql.h"

namespace ebbkeep::retention {

/// A table, or one of its partitions, children or chunks.
struct Part {
  std::uint32_t oid = 0;  ///< PostgreSQL only.
  QualifiedName name;
  QualifiedName parent;

  bool holds_rows = true;  ///< False when its own parts do.
  std::string from;        ///< Where to read and delete its rows, under the declared table's name.
  std::string filter;      ///< Confines `from` to this part, where it is wider.
  bool heap = false;       ///< Its rows have physical addresses.
  bool compressed = false;
  bool time_index = false;
  bool has_triggers = false;  ///< Or rules: a DELETE may do anything, or nothing.
  bool extra_columns = false;

  bool wholly_expired = false;  ///< Its range of times ends by the cutoff.
  bool droppable = false;       ///< It is the widest such part, and no other declaration speaks for any of it.
  bool spans_zero = false;      ///< Its range holds epoch 0.
  bool referenced = false;      ///< By a foreign key.
  std::string upper;            ///< The end of its range, as SQL.
  std::optional<std::int64_t> large_estimate;  ///< Its rows, where counting them would be costly.
};

/// The parts that can hold expired rows, oldest first; or just one of them. On MySQL the table is its only part.
/// Call it in a transaction.
std::vector<Part> list_parts(Session& session, const Server& server, const Table& table, const ExpirySql& terms,
                             std::uint32_t only = 0);

/// Whether it is a hypertable, or an aggregate stored in one.
bool has_chunks(const Table& table);

}  // namespace ebbkeep::retention
