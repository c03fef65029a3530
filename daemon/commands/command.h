#pragma once

#include <memory>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "config/load.h"
#include "core/schedule/rate_limiter.h"
#include "daemon/arguments.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// A mistake on the command line that only a command can see. Exits 64.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// One run of one command. An exception that escapes the command is printed, as JSON too when asked for.
class Invocation {
 public:
  Invocation(Arguments given, LoadedConfig configuration, std::stop_token stop);

  const Arguments arguments;
  LoadedConfig loaded;  ///< With the tables that its patterns match, for a command that connects.

  /// SIGINT and SIGTERM request it.
  [[nodiscard]] const std::stop_token& stop() const { return stop_; }
  /// A session for a command that changes nothing. SIGINT and SIGTERM stop it.
  Session& read();
  /// A session with ebbkeep's own tables in place.
  Session& write();
  /// The same, but the queue stays as it is set up. For a command that may be run with `--url` alone.
  Session& write_records();
  /// A session that may write, where nothing is created or migrated.
  Session& primary();
  /// Throws UsageError when `arguments.table` names no declared table.
  void require_declared_table() const;
  /// The same, but an aggregate's name will do.
  void require_declared_name() const;

 private:
  void add_matching_tables();

  std::stop_token stop_;
  WorkerSlots spare_;
  RateLimiter rate_;
  std::unique_ptr<Connection> connection_;
  std::unique_ptr<Session> session_;
};

/// An option such as `--all`, or an operand such as `TABLE`.
struct Flag {
  std::string name;
  /// Where the value is stored. The type decides between a switch, one value and a repeated value.
  std::variant<bool Arguments::*, std::optional<std::string> Arguments::*, std::vector<std::string> Arguments::*>
      target;
  std::string help;
  std::string value_name;  ///< What help calls an option's value: `TIME`.
  std::string needs;       ///< Another flag that must be given with this one.
  std::string group;       ///< Flags that name the same group exclude each other.
  bool required = false;
};

/// `--table TABLE`
Flag table_option();
/// A required `TABLE`.
Flag table_operand();

struct Example {
  std::string command;  ///< A whole command line, of at most 78 characters.
  std::string purpose;
};

/// What the parser and `--help` know of a command. Each command's file has a `describe_<name>()` that returns one.
struct Command {
  std::string name;
  std::string summary;
  std::vector<Flag> flags;
  std::vector<Example> examples;
  Exit (*run)(Invocation&) = nullptr;
};

/// Every command, in the order of `--help`.
const std::vector<Command>& commands();
/// Null when there is no such command.
const Command* find_command(std::string_view name);

}  // namespace ebbkeep
