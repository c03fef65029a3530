#include "config/toml_reader.h"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>

#include "config/layers.h"
#include "core/text/ascii.h"

namespace ebbkeep::conf {
namespace {

using Member = std::pair<std::string, const toml::node*>;

/// toml++ keeps a table's members in order of name.
std::vector<Member> in_written_order(const toml::table& table) {
  std::vector<Member> members;
  for (const auto& [key, node] : table) members.emplace_back(key.str(), &node);
  std::ranges::stable_sort(members, {}, [](const Member& member) {
    return std::pair{member.second->source().begin.line, member.second->source().begin.column};
  });
  return members;
}

Value value_of(const toml::table& table) {
  std::vector<AggregateColumn> columns;
  for (const auto& [name, node] : in_written_order(table)) {
    if (!node->is_string()) return OtherValue{"a table with other values than strings"};
    columns.push_back({name, node->as_string()->get()});
  }
  return columns;
}

std::optional<Item> item_of(const toml::node& node) {
  if (node.is_string()) return Item{node.as_string()->get()};
  if (!node.is_table()) return std::nullopt;
  Item item;
  for (const auto& [name, member] : in_written_order(*node.as_table())) {
    if (member->is_string()) {
      item.strings.push_back({name, member->as_string()->get()});
      continue;
    }
    const Value inner = member->is_table() ? value_of(*member->as_table()) : Value{OtherValue{}};
    if (!std::holds_alternative<StringTable>(inner)) return std::nullopt;
    item.tables.emplace_back(name, std::get<StringTable>(inner));
  }
  return item;
}

Value value_of(const toml::array& array) {
  Strings texts;
  Items items;
  for (const auto& node : array) {
    const std::optional<Item> item = item_of(node);
    if (!item)
      return OtherValue{node.is_table() ? "an array of tables with other values than strings"
                                        : "an array with other values"};
    if (item->text) texts.push_back(*item->text);
    items.push_back(*item);
  }
  return texts.size() == items.size() ? Value{texts} : Value{items};
}

Value value_of(const toml::node& node) {
  if (const auto* const text = node.as_string()) return text->get();
  if (const auto* const number = node.as_integer()) return number->get();
  if (const auto* const flag = node.as_boolean()) return flag->get();
  if (const auto* const array = node.as_array()) return value_of(*array);
  if (const auto* const table = node.as_table()) return value_of(*table);
  return OtherValue{node.is_floating_point() ? "a decimal number" : "a date or time"};
}

struct Reader {
  const std::string& source;
  Remarks& remarks;
  std::vector<Section> sections;

  [[nodiscard]] Origin origin(const toml::node& node) const { return {source, node.source().begin.line}; }

  [[nodiscard]] Setting setting(const Member& member) const {
    return {member.first, value_of(*member.second), origin(*member.second)};
  }

  /// Below a name with no dot, a table may be a schema's table rather than the value of a key.
  void add_declaration(const std::string& kind, const std::string& name, const toml::table& table) {
    Section section{.kind = kind, .name = name, .origin = origin(table)};
    const auto members = in_written_order(table);
    const bool has_values = std::ranges::any_of(members, [](const Member& m) { return !m.second->is_table(); });
    for (const auto& member : members) {
      const auto* const inner = member.second->as_table();
      if (inner == nullptr || name.find('.') != std::string::npos || (has_values && inner->is_inline()) ||
          (kind == "aggregates" && member.first == "columns")) {
        section.settings.push_back(setting(member));
      } else {
        add_declaration(kind, name + "." + member.first, *inner);
      }
    }
    if (members.empty() || !section.settings.empty()) sections.push_back(std::move(section));
  }

  void add_declarations(const std::string& kind, const toml::table& table) {
    for (const auto& [name, node] : in_written_order(table)) {
      if (const auto* const declaration = node->as_table()) {
        add_declaration(kind, name, *declaration);
      } else {
        remarks.error(origin(*node), fmt::format("{0}.{1:.200}: keys belong under a heading such as [{0}.NAME], in "
                                                 "single brackets",
                                                 kind, name));
      }
    }
  }

  void add_document(const toml::table& document) {
    Section top{.origin = {source}};
    for (const auto& member : in_written_order(document)) {
      const auto& kind = member.first;
      const auto* const table = member.second->as_table();
      if (table != nullptr && is_among(kind, "tables patterns aggregates")) {
        add_declarations(kind, *table);
      } else if (table != nullptr && is_among(kind, "database daemon limits queue s3")) {
        auto& section = sections.emplace_back(Section{.kind = kind, .origin = origin(*table)});
        for (const auto& inner : in_written_order(*table)) section.settings.push_back(setting(inner));
      } else {
        top.settings.push_back(setting(member));
      }
    }
    sections.push_back(std::move(top));
  }
};

/// toml++ builds the whole document before anything can be counted, and recurses once for each dot in a key.
bool within_limits(const std::vector<std::string_view>& lines, const std::string& source, Remarks& remarks) {
  constexpr std::ptrdiff_t max_dots = 5000;
  constexpr std::size_t max_keys = 20 * max_declarations;
  std::size_t headings = 0;
  std::size_t keys = 0;
  for (std::uint32_t number = 0; const auto line : lines) {
    ++number;
    // A schema may have a heading of its own, so the exact count comes later.
    if (trimmed(line).starts_with("[tables.") && ++headings > 2 * max_declarations) {
      remarks.error({source, number}, too_many("tables"));
      return false;
    }
    keys += static_cast<std::size_t>(std::ranges::count(line, '='));
    if (keys > max_keys) {
      remarks.error({source, number}, "the file has more than 200,000 keys, which is the limit; split it");
      return false;
    }
    if (std::ranges::count(line, '.') > max_dots) {
      remarks.error({source, number}, "the line has more than 5,000 dots, which is the limit; split it");
      return false;
    }
  }
  return true;
}

/// The parser's message without the text that it quotes, which may be part of a password. Keys stay.
std::string without_values(std::string_view message) {
  if (message.find(": cannot ") != std::string_view::npos) return std::string{message};
  message = message.substr(0, message.find(", saw "));
  const auto open = message.find('\'');
  if (open == std::string_view::npos || message.find("expected") < open) return std::string{message};
  return fmt::format("{}...{}", message.substr(0, open + 1), message.substr(message.rfind('\'')));
}

std::string_view syntax_advice(std::string_view line) {
  const auto has = [&](std::string_view part) { return line.find(part) != std::string_view::npos; };
  if (has("\u201c") || has("\u201d") || has("\u2018") || has("\u2019")) return "; replace the curly quotes with \"";
  if (has("\u00a0")) return "; replace the non-breaking space with an ordinary one";
  if (has("=") && !has("\"") && !has("'")) return "; text needs double quotes, and true and false are in lower case";
  return "";
}

}  // namespace

std::optional<std::vector<Section>> read_toml(std::string_view text, const std::string& source, Remarks& remarks) {
  const auto lines = split_at(text, '\n');
  if (!within_limits(lines, source, remarks)) return std::nullopt;
  try {
    Reader reader{source, remarks};
    reader.add_document(toml::parse(text));
    return std::move(reader.sections);
  } catch (const toml::parse_error& error) {
    const auto [line, column] = error.source().begin;
    remarks.error({source, line},
                  fmt::format("not valid TOML at column {}: {}{}", column, without_values(error.description()),
                              syntax_advice(line - 1 < lines.size() ? lines[line - 1] : "")));
    return std::nullopt;
  }
}

}  // namespace ebbkeep::conf
