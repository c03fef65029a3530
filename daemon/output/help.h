#pragma once

#include <string>

#include "daemon/commands/command.h"

// The text of `--help`, 80 columns wide. systemd/completion.bash reads commands and options from it.
namespace ebbkeep {

std::string program_help();
std::string command_help(const Command& command);

}  // namespace ebbkeep
