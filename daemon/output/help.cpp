#include "daemon/output/help.h"

#include <fmt/core.h>

#include "core/text/text.h"
#include "daemon/output/layout.h"

namespace ebbkeep {
namespace {

constexpr std::size_t help_width = 80;
using Rows = std::vector<std::vector<std::string>>;

std::string paragraph(std::string_view text, std::size_t indent = 0) {
  return join(wrap_words(text, help_width, indent), "\n") + "\n";
}

std::string section(std::string_view heading, Rows rows) {
  if (rows.empty()) return "";
  for (auto& cells : rows) cells.front().insert(0, "  ");
  return fmt::format("\n{}:\n{}\n", heading, join(lay_out_table(rows, "ll", help_width), "\n"));
}

std::string common_options() {
  return section("Common options",
                 {{"-c, --config FILE", "The configuration; else $EBBKEEP_CONFIG, else /etc/ebbkeep/ebbkeep.toml"},
                  {"--url URL", "The database; needs no file"},
                  {"--json", "Print the result as one JSON document"},
                  {"-h, --help", "Show this help"},
                  {"--version", "Show the version"}});
}

std::string examples_section(const std::vector<Example>& examples) {
  std::string text = "\nExamples:\n";
  for (const Example& example : examples)
    text += "  " + example.command + "\n" + paragraph("      " + example.purpose, 6);
  return text;
}

}  // namespace

std::string program_help() {
  Rows rows;
  for (const Command& command : commands()) rows.push_back({command.name, command.summary});
  rows.push_back({"help", "Show a command's options and examples"});
  return paragraph("Keeps time-series tables ageing as declared, on TimescaleDB, PostgreSQL and MySQL.") +
         "\nUsage: ebbkeep [OPTIONS] COMMAND\n" + section("Commands", rows) + common_options() +
         examples_section({{"ebbkeep --url postgresql:///app import > ebbkeep.toml", "Start from what a database has"},
                           {"ebbkeep -c ebbkeep.toml ensure --dry-run", "See what ebbkeep would change"},
                           {"ebbkeep help purge", "Read about one command"}});
}

std::string command_help(const Command& command) {
  std::string operands;
  Rows rows;
  for (const Flag& flag : command.flags) {
    if (!flag.name.starts_with('-')) operands += flag.required ? " " + flag.name : " [" + flag.name + "]";
    rows.push_back({flag.name + (flag.value_name.empty() ? "" : " " + flag.value_name), flag.help});
  }
  return paragraph(command.summary + ".") + fmt::format("\nUsage: ebbkeep {} [OPTIONS]{}\n", command.name, operands) +
         section("Options", rows) + common_options() + examples_section(command.examples);
}

}  // namespace ebbkeep
