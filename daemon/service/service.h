#pragma once

#include "daemon/arguments.h"

namespace ebbkeep {

/// The daemon. It ends the process after SIGTERM or SIGINT. Throws ConfigError when it cannot start.
[[noreturn]] void run_service(const Arguments& arguments);

}  // namespace ebbkeep
