#include "daemon/arguments.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>

#include <fmt/core.h>
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "config/settings.h"
#include "daemon/commands/command.h"
#include "daemon/output/help.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"
#include "daemon/version.h"

namespace ebbkeep {
namespace {

CLI::Option* add_flag(CLI::App& app, const Flag& flag, bool& value) {
  return app.add_flag(flag.name, value);
}

CLI::Option* add_flag(CLI::App& app, const Flag& flag, std::optional<std::string>& value) {
  return app.add_option_function<std::string>(flag.name, [&value](const std::string& text) { value = text; });
}

CLI::Option* add_flag(CLI::App& app, const Flag& flag, std::vector<std::string>& values) {
  return app.add_option(flag.name, values)->allow_extra_args(false);
}

void add_command(CLI::App& app, const Command& command, Arguments& arguments) {
  CLI::App& parser = *app.add_subcommand(command.name);
  for (const Flag& flag : command.flags) {
    std::visit([&](auto member) { add_flag(parser, flag, arguments.*member)->required(flag.required); }, flag.target);
  }
  for (const Flag& flag : command.flags) {
    CLI::Option* option = parser.get_option(flag.name);
    if (!flag.needs.empty()) option->needs(flag.needs);
    for (const Flag& other : command.flags) {
      if (&other != &flag && !flag.group.empty() && other.group == flag.group) option->excludes(other.name);
    }
  }
}

std::string suggestion(std::string_view word, const std::vector<std::string_view>& candidates) {
  const auto guess = conf::nearest(word, candidates);
  return guess.close ? fmt::format(" (did you mean {}?)", guess.word) : "";
}

/// A stray word may be half of a conninfo that the shell split, so only what looks like a name or a flag is repeated.
std::string describe_stray(const std::string& word, const Command* command) {
  const std::string name = word.substr(0, word.find_first_of("=:"));
  if (word.starts_with("--")) {
    std::vector<std::string_view> options{"--config", "--url", "--json", "--help", "--version"};
    if (command != nullptr) {
      for (const Flag& flag : command->flags) options.push_back(flag.name);
    }
    return "unknown option " + name + suggestion(name, options);
  }
  if (word.starts_with('-')) return "unknown option " + name.substr(0, 2);
  const std::string shown = name == word ? word : name + "...";
  if (command != nullptr) return "unexpected argument " + shown;
  std::vector<std::string_view> names;
  for (const Command& each : commands()) names.push_back(each.name);
  return "unknown command " + shown + suggestion(name, names);
}

/// Null before a command is named, and for `help`.
const Command* chosen_command(const CLI::App& app) {
  return app.get_subcommands().empty() ? nullptr : find_command(app.get_subcommands().front()->get_name());
}

Exit print_help(const Command* command) {
  print_raw(command == nullptr ? program_help() : command_help(*command));
  return Exit::success;
}

/// The URL may hold a password, which `ps` would show for as long as the process runs.
void hide(const std::string& url, std::span<char*> words) {
  for (char* word : words) {
    if (char* found = std::strstr(word, url.c_str()); found != nullptr) std::fill_n(found, url.size(), 'x');
  }
}

}  // namespace

std::variant<Arguments, Exit> parse_arguments(int argc, char** argv) {
  Arguments arguments;
  std::optional<std::string> file;
  std::optional<std::string> topic;
  CLI::App app;
  app.fallthrough()->require_subcommand(0, 1);
  app.set_version_flag("--version", std::string("ebbkeep ") + version());
  add_flag(app, {"-c,--config"}, file);
  add_flag(app, {"--url"}, arguments.source.url);
  add_flag(app, {"--json"}, arguments.json);
  for (const Command& command : commands()) add_command(app, command, arguments);
  add_flag(*app.add_subcommand("help"), {"COMMAND"}, topic);

  std::string mistake;
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) {
      mistake = "a command is required";
    } else if (topic && find_command(*topic) == nullptr) {
      mistake = describe_stray(*topic, nullptr);
    } else if (app.got_subcommand("help")) {
      return print_help(find_command(topic.value_or("")));
    }
  } catch (const CLI::CallForHelp&) {
    return print_help(chosen_command(app));
  } catch (const CLI::Success& request) {
    app.exit(request);
    return Exit::success;
  } catch (const CLI::ExtrasError&) {
    mistake = describe_stray(app.remaining(true).at(0), chosen_command(app));
  } catch (const CLI::ParseError& error) {
    mistake = error.what();
  }
  if (!mistake.empty()) {
    const Command* command = chosen_command(app);
    print_diagnostic(
        fmt::format("ebbkeep: {}; see ebbkeep {}--help", mistake, command != nullptr ? command->name + " " : ""));
    if (std::ranges::count(std::span(argv, static_cast<std::size_t>(argc)), std::string_view("--json")) > 0) {
      print_json({{"ok", false}, {"errors", {mistake}}});
    }
    return Exit::usage;
  }
  arguments.command = app.get_subcommands().front()->get_name();
  if (arguments.source.url) hide(*arguments.source.url, {argv, static_cast<std::size_t>(argc)});
  if (file) arguments.source.file = *file;
  arguments.source.connects = arguments.command != "check";
  // libpq would apply it to every session, and the caller's zone would pass for the server's.
  if (const char* zone = std::getenv("PGTZ")) arguments.zone = zone;
  unsetenv("PGTZ");
  return arguments;
}

}  // namespace ebbkeep
