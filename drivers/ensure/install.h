#pragma once

#include "core/model/catalog.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// Creates or migrates ebbkeep's own tables, and makes the configured queue usable.
void prepare_schema(Session& session);

/// The declared tables, or the one named, once their write rules are recorded for the SQL functions to follow.
Catalog recorded_catalog(Session& session, const std::optional<std::string>& only);

}  // namespace ebbkeep
