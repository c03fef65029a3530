#pragma once

#include <optional>
#include <string>

#include "drivers/aggregates/column_clock.h"

// Rows that someone else removed. They show as a whole bucket, not final yet, that is older than its source's rows.
namespace ebbkeep {

/// A probe for the ends of an aggregate and the start of its source, from `floor` on.
std::string lost_rows_query(const Aggregate& aggregate, const ColumnClock& clock, const std::optional<Instant>& floor);

/// The horizon that keeps such buckets, if the probe's answer shows any.
std::optional<Instant> unknown_loss(const Value& answer, const ColumnClock& clock, const Grid& grid);

}  // namespace ebbkeep
