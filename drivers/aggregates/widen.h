#pragma once

#include "core/rollup/aggregate.h"
#include "drivers/aggregates/column_clock.h"

namespace ebbkeep {

/// Widens the columns of a rollup table that would round or refuse what its definition gives now that a column of its
/// source has changed. Throws when no change keeps both. Call it outside a transaction.
void widen_columns(Session& session, const Aggregate& rollup, const ColumnClock& clock);

}  // namespace ebbkeep
