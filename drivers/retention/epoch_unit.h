#pragma once

#include <functional>
#include <optional>
#include <string>

#include "core/model/catalog.h"
#include "drivers/db/probe.h"

// Whether an epoch column counts in the unit that is declared: under it, the median time is from 2000 to 2100.
namespace ebbkeep {

/// A probe for the median of a sample of the column.
std::string median_query(const Session& session, const Relation& relation, const TimeColumn& time);
/// A probe for a value on the same side of those years as the median. Where an index allows, it counts rather than
/// samples, and gives nothing when all is well.
std::string unit_query(const Session& session, const Relation& relation, const TimeColumn& time);
/// The verdict on either's answer.
std::optional<Problem> implausible_unit(const TimeColumn& time, const Value& typical);

/// A probe for whether a row is from within a year of `now`. It gives NULL when no row is dated.
std::string recent_row_query(const Session& session, const Relation& relation, const TimeColumn& time, Instant now);

/// Given the median, calls `found` in the next round of answers if one unit fits both it and the newest rows.
void suggest_unit(Session& session, const Server& server, const Relation& relation, TimeColumn time,
                  const Value& typical, Questions& questions, const std::function<void(TimeUnit)>& found);

}  // namespace ebbkeep
