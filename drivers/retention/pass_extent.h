#pragma once

#include <optional>
#include <vector>

#include "drivers/retention/parts.h"

// Where users' SQL keeps old rows, a pass over all old rows would read them again and again. So ebbkeep stores when a
// pass last left no expired row behind, and on a large table most passes read only the rows that have come of age
// since.
namespace ebbkeep::retention {

struct PassExtent {
  Instant started;
  std::optional<Instant> since;  ///< The last clean pass, when this one reads only what has come of age after it.
  bool worth_noting = false;
  std::optional<Instant> full_pass_due;  ///< As stored, when it stays.
};

PassExtent plan_pass(Session& session, const Server& server, const Table& table, const ExpirySql& terms,
                     bool whole_table);

/// The parts, or for each a span of time for each period.
std::vector<Part> confine_to_pass(const Session& session, const ExpirySql& terms, const PassExtent& extent,
                                  std::vector<Part> parts);

void note_clean_pass(Session& session, const Table& table, const ExpirySql& terms, const PassExtent& extent,
                     std::int64_t deleted);

/// A probe for when a pass under the table's declaration last left nothing behind. Empty when none is ever stored.
std::string clean_pass_query(const Session& session, const Server& server, const Table& table, const ExpirySql& terms);

}  // namespace ebbkeep::retention
