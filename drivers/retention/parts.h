#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "drivers/retention/expiry_sql.h"

namespace ebbkeep::retention {

/// A table, or one of its partitions, children or chunks.
struct Part {
  struct Ancestor {
    std::uint32_t oid = 0;
    QualifiedName name;
  };

  std::uint32_t oid = 0;  ///< PostgreSQL only.
  QualifiedName name;
  std::vector<Ancestor> ancestors;  ///< From the table down to its parent.
  std::string from;                 ///< Where to read and delete its rows, under the declared table's name.
  std::string filter;               ///< Confines `from` to the rows in question, where it is wider.
  std::size_t band = 0;             ///< Tells apart the spans of time that are read of one part.
  std::string weight;               ///< SQL for a row's bytes, where a batch of rows could be very large.

  bool holds_rows = true;  ///< False when its own parts do.
  bool understood = true;  ///< False for storage that ebbkeep cannot safely remove from.
  bool direct = true;      ///< `from` names the part itself.
  bool heap = false;       ///< Its rows have physical addresses.
  bool compressed = false;
  bool time_index = false;
  bool has_triggers = false;  ///< Or rules: a DELETE may do anything, or nothing.
  bool extra_columns = false;
  bool referenced = false;  ///< By a foreign key.

  /// Its bounds, or its last row, suggest that all its rows have expired. Only the rows themselves can confirm it.
  bool wholly_expired = false;
  bool droppable = false;                ///< It is the widest such part, and no other declaration speaks for any of it.
  bool bounded = false;                  ///< It has a range that ends, so it can be dropped some day.
  bool oldest = false;                   ///< Its range is known to have no start.
  std::optional<std::string> id_column;  ///< Set when its range is one of ids.
  std::string upper;                     ///< The end of its range of times, as SQL.
  std::optional<std::int64_t> large_estimate;  ///< Its rows, where counting them would be costly.

  [[nodiscard]] std::pair<QualifiedName, std::size_t> identity() const { return {name, band}; }
};

/// The table as a single part, for a caller that replaces it whole.
Part whole_table(const Session& session, const Table& table);

/// The parts that can hold expired rows, oldest first. Call it in a transaction.
std::vector<Part> list_parts(Session& session, const Server& server, const Table& table, const ExpirySql& terms);

/// Whether it is a hypertable, or an aggregate stored in one.
bool has_chunks(const Table& table);

/// Those of the parts to try dropping.
std::vector<Part> parts_to_drop(const Table& table, std::vector<Part> parts);

/// Those of the parts to delete rows from. Rows that will soon go with their partition are left to it.
std::vector<Part> parts_to_delete_from(Session& session, const Server& server, const Table& table,
                                       const ExpirySql& terms, std::vector<Part> parts);

/// How long an expired row of the table may wait for its partition to be dropped.
Duration partition_grace(const Table& table);

/// Why the table cannot be purged completely, if one of the parts is not understood.
std::optional<Problem> unknown_storage(const std::vector<Part>& parts);

}  // namespace ebbkeep::retention
