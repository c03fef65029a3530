#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "drivers/db/session.h"

namespace ebbkeep::postgres {

enum class RowChange { deletes, updates };

/// By OID, those of the tables in which the server refuses such changes: it publishes them, and cannot identify rows.
std::map<std::int64_t, Problem> missing_replica_identities(Session& session, const std::vector<const Relation*>& tables,
                                                           RowChange change);

}  // namespace ebbkeep::postgres
