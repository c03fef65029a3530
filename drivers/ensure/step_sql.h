#pragma once

#include <vector>

#include "core/plan/plan.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// Gives each step of the tables' plans the SQL that applies it. Each plan's table is in the catalog.
void write_sql(Session& session, const Catalog& catalog, std::vector<Plan>& plans);

}  // namespace ebbkeep
