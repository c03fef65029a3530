#pragma once

#include "core/model/pattern_matches.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// The session's configuration with the tables that its patterns match now. Without patterns it asks the server
/// nothing. Give it the configuration as loaded each time, so that dropped tables fall away. Changes nothing.
MatchedConfig match_patterns(Session& session);

}  // namespace ebbkeep
