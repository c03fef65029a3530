#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "drivers/retention/purge.h"
#include "drivers/retention/removal.h"

namespace ebbkeep::retention {

/// What became of a window's expired rows.
struct RowwiseResult {
  RunChanges changes;
  std::int64_t pinned = 0;
  std::int64_t locked = 0;
  std::int64_t refused = 0;  ///< By a trigger, a constraint or the archive.
  std::string refusal;       ///< The first such error.
  std::set<Pin> pins;
  std::optional<std::int64_t> too_heavy;  ///< The fewest rows that took too much with them for one transaction.
  std::int64_t trims = 0;  ///< Transactions that took some of one row's very many dependents, and not yet the row.
};

/// A window for delete_rowwise holds no more rows than this, since their keys pass through the client.
inline constexpr std::int64_t most_rowwise_rows = 10'000;

/// The careful way through a window, for when one DELETE of it will not do: it locks the rows that can go, judges them,
/// and halves a set that fails until the rows at fault stand alone. It adds to `result` as it commits, so that is
/// right after an exception too. Call it outside a transaction.
void delete_rowwise(Session& session, Remover& remover, const Part& part, const Window& window, std::int64_t limit,
                    RowwiseResult& result);

/// The first transaction of delete_rowwise. Nothing, so that it rolls back, unless every expired row of the window
/// went.
std::optional<RunChanges> delete_all_locked(Removal& removal, const Window& window, std::int64_t limit);

}  // namespace ebbkeep::retention
