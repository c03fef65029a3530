#include <fmt/format.h>

#include <algorithm>

#include "core/text/text.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"

namespace ebbkeep {
namespace {

Json value_json(const std::vector<AggregateColumn>& columns) {
  auto json = Json::object();
  for (const auto& [name, expression] : columns) json[name] = expression;
  return json;
}

Json value_json(const conf::OtherValue& /*never valid*/) {
  return {};
}

Json value_json(const conf::Items& items) {
  auto list = Json::array();
  for (const auto& [text, strings, tables] : items) {
    Json& item = list.emplace_back(text ? Json(*text) : value_json(strings));
    for (const auto& [key, table] : tables) item[key] = value_json(table);
  }
  return list;
}

Json value_json(const auto& value) {
  return value;
}

/// A list rather than nested objects, since each insertion into an ordered object reads all its keys.
Json settings_json(const std::vector<conf::Section>& sections) {
  auto list = Json::array();
  for (const auto& section : sections) {
    for (const auto& [key, value, origin] : section.settings) {
      list.push_back({{"section", section.kind},
                      {"name", section.name.empty() ? Json() : Json(section.name)},
                      {"key", key},
                      {"value", std::visit([](const auto& held) { return value_json(held); }, value)},
                      {"origin", to_string(origin)}});
    }
  }
  return list;
}

std::string annotated_toml(const std::vector<conf::Section>& sections) {
  std::string text;
  for (const auto& section : sections) {
    text += fmt::format("{}[{}]\n", text.empty() ? "" : "\n", heading(section));
    for (const auto& setting : section.settings) {
      text += fmt::format("{:<44} # {}\n", to_toml(setting), printable(to_string(setting.origin)));
    }
  }
  return text;
}

Exit check_command(Invocation& invocation) {
  const auto& [config, warnings, sections] = invocation.loaded;
  const auto tables = std::ranges::count(config.tables, false, &TableDeclaration::of_aggregate);
  const auto aggregates = std::ssize(config.aggregates);
  if (invocation.arguments.json) {
    Json document{{"valid", true},
                  {"tables", tables},
                  {"patterns", config.patterns.size()},
                  {"aggregates", aggregates},
                  {"warnings", warnings}};
    if (invocation.arguments.print) document["settings"] = settings_json(sections);
    print_json(document);
  } else if (invocation.arguments.print) {
    print_raw(annotated_toml(sections));
  } else {
    print_line(fmt::format("The configuration is valid: {}{} and {} in {}", counted(tables, "table"),
                           config.patterns.empty() ? "" : ", " + counted(std::ssize(config.patterns), "pattern"),
                           counted(aggregates, "aggregate"), to_string(config.database)),
               Colour::green);
  }
  return Exit::success;
}

}  // namespace

Command describe_check() {
  return {.name = "check",
          .summary = "Validate the configuration, without a database",
          .flags = {{"--print", &Arguments::print, "Print the merged result, with each value's origin"}},
          .examples = {{"ebbkeep check", "Find mistakes before reloading the service"},
                       {"ebbkeep check --print", "See which file sets each value"}},
          .run = check_command};
}

}  // namespace ebbkeep
