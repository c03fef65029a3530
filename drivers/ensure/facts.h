#pragma once

#include <vector>

#include "core/plan/planner.h"
#include "drivers/db/session.h"
#include "drivers/retention/schema_survey.h"

namespace ebbkeep {

enum class Counting {
  exact,
  cheap,  ///< Never counts all of a large table: large figures come from statistics.
};

/// One Facts for each table, holding what its plan depends on, from a fixed number of round trips.
std::vector<Facts> gather_facts(Session& session, const Server& server, const std::vector<const Table*>& tables,
                                Counting counting, retention::SchemaSurvey& survey);

/// Adds the facts about partitions, if the table declares `partition_interval`. Call it outside a transaction.
void add_partition_facts(Session& session, const Server& server, const Table& table, Facts& facts);

}  // namespace ebbkeep
