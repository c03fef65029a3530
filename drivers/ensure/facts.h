#pragma once

#include <vector>

#include "core/plan/planner.h"
#include "drivers/db/session.h"

namespace ebbkeep {

enum class Counting {
  exact,
  cheap,  ///< Never counts a large table: its figures come from statistics.
};

/// One Facts for each table, holding what its plan depends on, from two rounds of probes.
std::vector<Facts> gather_facts(Session& session, const Server& server, const std::vector<const Table*>& tables,
                                Counting counting);

}  // namespace ebbkeep
