#include <csignal>
#include <cstdlib>
#include <thread>

#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"
#include "daemon/service/service.h"

namespace ebbkeep {
namespace {

/// Turns SIGINT and SIGTERM into a stop request. A command that has not ended soon after is cut short.
std::stop_token stop_on_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::stop_source source;
  std::thread([signals, source]() mutable {
    int number = 0;
    sigwait(&signals, &number);
    source.request_stop();
    const timespec patience{.tv_sec = 3};
    sigtimedwait(&signals, nullptr, &patience);
    std::_Exit(static_cast<int>(Exit::failure));
  }).detach();
  return source.get_token();
}

Exit run_command(const Arguments& arguments) {
  if (arguments.command == "run") run_service(arguments);
  LoadedConfig loaded = load_config(arguments.source);
  for (const std::string& warning : loaded.warnings) print_diagnostic("warning: " + warning);
  Invocation invocation(arguments, std::move(loaded), stop_on_signals());
  return find_command(arguments.command)->run(invocation);
}

Exit fail(const Arguments& arguments, Exit status, const std::vector<std::string>& errors) {
  for (const std::string& error : errors) print_diagnostic(status == Exit::configuration ? error : "ebbkeep: " + error);
  if (arguments.json && std::ferror(stdout) == 0) print_json({{"ok", false}, {"errors", errors}});
  return status;
}

Exit run(int argc, char** argv) {
  const std::variant<Arguments, Exit> parsed = parse_arguments(argc, argv);
  if (const Exit* status = std::get_if<Exit>(&parsed)) return *status;
  const auto& arguments = std::get<Arguments>(parsed);
  try {
    return run_command(arguments);
  } catch (const ConfigError& error) {
    return fail(arguments, Exit::configuration, error.errors());
  } catch (const UsageError& error) {
    return fail(arguments, Exit::usage, {error.what()});
  } catch (const std::exception& error) {
    return fail(arguments, Exit::failure, {error.what()});
  }
}

}  // namespace
}  // namespace ebbkeep

int main(int argc, char** argv) {
  return static_cast<int>(ebbkeep::run(argc, argv));
}
