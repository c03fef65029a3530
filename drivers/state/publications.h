#pragma once

#include <optional>
#include <string_view>

#include "drivers/db/session.h"

namespace ebbkeep {

/// Why no table may be created in a schema: a publication would take it in, and a subscriber that lacks it would stop.
/// Empty once the configuration says `subscribers_ready`, and on MySQL, which replicates DDL.
std::optional<Problem> publication_problem(Session& session, std::string_view schema);

}  // namespace ebbkeep
