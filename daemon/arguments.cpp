#include "daemon/arguments.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "daemon/output/json.h"
#include "daemon/output/terminal.h"
#include "daemon/version.h"

namespace ebbkeep {
namespace {

CLI::Option* add_text(CLI::App& app, const std::string& name, std::optional<std::string>& value,
                      const std::string& type, const std::string& help) {
  return app
      .add_option_function<std::string>(
          name, [&value](const std::string& text) { value = text; }, help)
      ->type_name(type);
}

void add_table_flag(CLI::App& command, Arguments& arguments) {
  add_text(command, "--table", arguments.table, "TABLE", "Only this table, as the configuration names it");
}

CLI::App& add_table_command(CLI::App& app, const std::string& name, const std::string& help, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(name, help);
  add_text(command, "TABLE", arguments.table, "", "The table, as the configuration names it")->required();
  return command;
}

void add_ensure(CLI::App& app, Arguments& arguments) {
  CLI::App& ensure = *app.add_subcommand("ensure", "Bring the database in line with the configuration");
  CLI::Option* dry_run = ensure.add_flag("--dry-run", arguments.dry_run, "Show the plan and change nothing");
  ensure.add_flag("--sql", arguments.sql, "Show the plan as the SQL that would run")->needs(dry_run);
  ensure.add_flag("--fix", arguments.fix, "Also apply steps that expire rows sooner than the policy in force");
  CLI::Option* in_place =
      ensure.add_flag("--in-place", arguments.in_place, "Convert tables of any size, locking each throughout");
  ensure.add_flag("--online", arguments.online, "Convert tables while the application keeps using them")
      ->excludes(in_place);
  ensure.add_flag("--detailed-exitcode", arguments.detailed_exitcode, "Exit 2 when changes are pending");
  add_table_flag(ensure, arguments);
}

void add_drain(CLI::App& app, Arguments& arguments) {
  CLI::App& drain = *app.add_subcommand("drain", "Write the queued late rows, or manage the queue");
  const std::vector<CLI::Option*> modes{
      drain.add_flag("--status", arguments.status, "Show what is waiting and change nothing"),
      drain.add_flag("--retry-failed", arguments.retry_failed, "Queue the failed rows again"),
      drain.add_flag("--show-failed", arguments.show_failed, "List the failed rows with their errors"),
      drain.add_flag("--discard-failed", arguments.discard_failed,
                     "Print the failed rows as JSON Lines, then remove them")};
  for (std::size_t i = 0; i < modes.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) modes[i]->excludes(modes[j]);
  }
  add_table_flag(drain, arguments);
}

void add_commands(CLI::App& app, Arguments& arguments) {
  app.add_subcommand("run", "Run the daemon in the foreground");
  app.add_subcommand("check", "Validate the configuration, without a database")
      ->add_flag("--print", arguments.print, "Print the merged result, with each value's origin");
  add_ensure(app, arguments);

  CLI::App& purge = *app.add_subcommand("purge", "Delete expired rows now");
  purge.add_flag("--dry-run", arguments.dry_run, "Show what would go and change nothing");
  purge.add_flag("--all", arguments.all, "Go on until nothing deletable is left");
  add_table_flag(purge, arguments);

  add_text(add_table_command(app, "write", "Write JSON Lines to a table, queueing late rows", arguments), "FILE",
           arguments.file, "", "The input; standard input when omitted");
  add_drain(app, arguments);

  CLI::App& refresh = *app.add_subcommand("refresh", "Refresh aggregates now");
  add_text(refresh, "--view", arguments.view, "VIEW", "Only this aggregate");
  CLI::Option* from = add_text(refresh, "--from", arguments.from, "TIME", "Start of the window to refresh");
  from->needs(add_text(refresh, "--to", arguments.to, "TIME", "End of the window to refresh")->needs(from));

  add_table_flag(*app.add_subcommand("status", "Show each table's mechanism, size, policies, backlog and drift"),
                 arguments);
  app.add_subcommand("doctor", "Find what is wrong or about to be, with remedies");
  app.add_subcommand("import", "Print a configuration that describes the database as it is");

  add_table_command(app, "advise", "Measure compression layouts on a sample", arguments)
      .add_option("--segmentby", arguments.segmentby, "Also measure this comma-separated list; may be repeated")
      ->type_name("COLS")
      ->allow_extra_args(false);
  CLI::App& recompress = add_table_command(app, "recompress", "Adopt the declared compression layout", arguments);
  recompress.add_flag("--dry-run", arguments.dry_run, "Show what would be rewritten and change nothing");
  recompress.add_flag("--new-only", arguments.new_only, "Set the layout, but leave old chunks as they are");
  add_table_command(app, "cleanup", "Abandon an online conversion, or drop the old table that one kept", arguments);
}

/// A stray word may be half of a conninfo that the shell split, so only what looks like a name or a flag is repeated.
std::string describe_extras(const CLI::App& app) {
  const std::string word = app.remaining(true).at(0);
  const std::string name = word.substr(0, word.find_first_of("=:"));
  if (word.starts_with('-')) return "unknown option " + (word.starts_with("--") ? name : name.substr(0, 2));
  return (app.get_subcommands().empty() ? "unknown command " : "unexpected argument ") +
         (name == word ? word : name + "...");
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
  CLI::App app("Keeps time-series tables ageing as declared, on TimescaleDB, PostgreSQL and MySQL.", "ebbkeep");
  app.fallthrough()->require_subcommand(0, 1);
  app.set_version_flag("--version", std::string("ebbkeep ") + version());
  add_text(app, "-c,--config", file, "FILE", "Else $EBBKEEP_CONFIG, else /etc/ebbkeep/ebbkeep.toml");
  add_text(app, "--url", arguments.source.url, "URL", "The database; needs no file");
  app.add_flag("--json", arguments.json, "Print the result as one JSON document");
  add_commands(app, arguments);

  std::string mistake;
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) mistake = "a command is required";
  } catch (const CLI::Success& request) {
    app.exit(request);
    return Exit::success;
  } catch (const CLI::ExtrasError&) {
    mistake = describe_extras(app);
  } catch (const CLI::ParseError& error) {
    mistake = error.what();
  }
  if (!mistake.empty()) {
    print_diagnostic("ebbkeep: " + mistake + "; see ebbkeep --help");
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
