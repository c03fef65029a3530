#include "daemon/commands/command.h"

namespace ebbkeep {

/// main() starts the daemon without an Invocation, since the daemon handles signals and reloads by itself.
Command describe_run() {
  return {.name = "run",
          .summary = "Run the daemon in the foreground",
          .examples = {{"ebbkeep run", "What the systemd service runs"}}};
}

}  // namespace ebbkeep
