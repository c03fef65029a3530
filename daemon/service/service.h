#pragma once

#include "daemon/arguments.h"

namespace ebbkeep {

/// The daemon. Returns after SIGTERM or SIGINT. Throws ConfigError when it cannot start.
Exit run_service(const Arguments& arguments);

}  // namespace ebbkeep
