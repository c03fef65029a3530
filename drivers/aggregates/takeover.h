#pragma once

#include <vector>

#include "core/rollup/erosion.h"
#include "drivers/aggregates/column_clock.h"

// Taking over an aggregate that exists although ebbkeep has no record of its definition, as after `uninstall`.
namespace ebbkeep {

/// If the relation is what its declaration defines, gives the aggregate the record that says so, without storing it.
/// A continuous aggregate must have the same query. A table must have the same columns, and a recent bucket that
/// equals what the definition gives. Changes nothing in the database.
bool recognise(Session& session, Aggregate& aggregate);

/// The stored buckets of a defined aggregate in a span of whole buckets, in order, beside what its source gives now.
std::vector<ComparedBucket> compare_buckets(Session& session, const Aggregate& aggregate, const ColumnClock& clock,
                                            Span span);

}  // namespace ebbkeep
