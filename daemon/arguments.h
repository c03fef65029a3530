#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "config/load.h"

namespace ebbkeep {

enum class Exit { success = 0, failure = 1, pending = 2, usage = 64, configuration = 78 };

/// The command line. A command reads only the flags that it declares.
struct Arguments {
  std::string command;
  ConfigSource source;
  bool json = false;

  std::optional<std::string> table;  ///< `--table`, or the TABLE operand.
  std::optional<std::string> view;
  std::optional<std::string> file;
  std::optional<std::string> from;
  std::optional<std::string> to;
  std::optional<std::string> into;
  std::optional<std::string> database;
  std::optional<std::string> since;
  std::optional<std::string> period;
  std::optional<std::string> reason;
  std::optional<std::string> zone;  ///< $PGTZ, in which `write` reads times.
  std::vector<std::string> segmentby;
  bool print = false;
  bool dry_run = false;
  bool sql = false;
  bool fix = false;
  bool in_place = false;
  bool online = false;
  bool detailed_exitcode = false;
  bool all = false;
  bool status = false;
  bool retry_failed = false;
  bool show_failed = false;
  bool discard_failed = false;
  bool new_only = false;
  bool verify = false;
  bool yes = false;
};

/// The arguments, or the exit status once help, the version or a usage error has been printed.
std::variant<Arguments, Exit> parse_arguments(int argc, char** argv);

}  // namespace ebbkeep
