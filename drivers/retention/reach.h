#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drivers/retention/removal.h"

// The rows of other tables that go, or are updated, with a batch.
namespace ebbkeep::retention {

/// A batch takes no more bytes than this, unless it is a single row.
inline constexpr std::int64_t most_batch_bytes = std::int64_t{32} << 20;

/// How many rows of other tables one transaction may take.
std::int64_t most_reached_rows(const Table& table);

struct Reached {
  const References::Link* link;
  std::string where;  ///< On the link's child.
  std::string index;  ///< The one that serves `where`, if any.
  std::int64_t rows = 0;
};
/// Children come before their parents.
using Reach = std::vector<Reached>;

/// `table WHERE ...`, read by `index` if one is named.
std::string rows_of(const Scope& scope, const Relation& table, const std::string& where, std::string_view index = "");

/// SQL for the rows that refer to `parents` by the link.
std::string children_of(const Scope& scope, const References& references, const References::Link& link,
                        const std::vector<Tuple>& parents);

/// What goes with `rows`, as `table WHERE ...`, of a node. Nothing when that is more than `budget` rows. To be deleted
/// by, the answer must be for rows that are locked, and `rows` must end with RowAccess::latest.
std::optional<Reach> find_reach(const Scope& scope, const References& references, std::size_t node,
                                const std::string& rows, std::int64_t budget);

/// Whether the part's `rows` hold more bytes than one transaction should take.
bool too_many_bytes(const Scope& scope, const std::string& rows);

}  // namespace ebbkeep::retention
