#include "config/settings.h"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <sstream>

#include "core/text/ascii.h"
#include "core/text/text.h"

namespace ebbkeep::conf {
namespace {

std::string toml_value(const std::string& text) {
  std::ostringstream out;
  out << toml::toml_formatter{toml::value{text}, toml::format_flags::allow_unicode_strings};
  return out.str();
}

std::string toml_key(const std::string& key) {
  const auto bare = [](char c) { return is_letter(c) || is_digit(c) || c == '_' || c == '-'; };
  return !key.empty() && std::ranges::all_of(key, bare) ? key : toml_value(key);
}

std::string toml_value(std::int64_t number) {
  return std::to_string(number);
}

std::string toml_value(bool flag) {
  return flag ? "true" : "false";
}

std::string toml_value(const Strings& texts) {
  Strings items;
  for (const auto& text : texts) items.push_back(toml_value(text));
  return fmt::format("[{}]", join(items));
}

std::string toml_value(const std::vector<AggregateColumn>& columns) {
  Strings items;
  for (const auto& [name, expression] : columns) items.push_back(toml_key(name) + " = " + toml_value(expression));
  return fmt::format("{{ {} }}", join(items));
}

std::string toml_value(const Items& items) {
  Strings written;
  for (const auto& [text, strings, tables] : items) {
    Strings keys;
    for (const auto& [key, value] : strings) keys.push_back(toml_key(key) + " = " + toml_value(value));
    for (const auto& [key, value] : tables) keys.push_back(toml_key(key) + " = " + toml_value(value));
    written.push_back(text ? toml_value(*text) : fmt::format("{{ {} }}", join(keys)));
  }
  return fmt::format("[{}]", join(written));
}

std::string toml_value(const OtherValue& other) {
  return other.type;
}

const Origin& origin_of(const Section& section, std::string_view key) {
  const auto* const setting = section.find(key);
  return setting != nullptr ? setting->origin : section.origin;
}

std::string about(const Section& section, std::string_view key, std::string_view message) {
  const auto dot = section.kind.empty() || key.empty() ? "" : ".";
  return fmt::format("{}{}{:.200}: {}", heading(section), dot, key, message);
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    auto diagonal = row[0]++;
    for (std::size_t i = 0; i < b.size(); ++i) {
      const auto replaced = diagonal + (letter == b[i] ? 0 : 1);
      diagonal = row[i + 1];
      row[i + 1] = std::min({replaced, row[i] + 1, row[i + 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string to_string(const Origin& origin) {
  return origin.line == 0 ? origin.source : fmt::format("{}:{}", origin.source, origin.line);
}

const Setting* Section::find(std::string_view key) const {
  const auto found = std::ranges::find(settings, key, &Setting::key);
  return found == settings.end() ? nullptr : &*found;
}

void Section::set(Setting setting) {
  const auto found = std::ranges::find(settings, setting.key, &Setting::key);
  (found == settings.end() ? settings.emplace_back() : *found) = std::move(setting);
}

std::string heading(const Section& section) {
  return section.name.empty() ? section.kind : section.kind + "." + toml_key(section.name);
}

std::string to_toml(const Setting& setting) {
  return setting.key + " = " + std::visit([](const auto& value) { return toml_value(value); }, setting.value);
}

void Remarks::error(const Origin& origin, std::string_view message) {
  errors_.emplace(std::pair{origin.source, origin.line}, message);
}

void Remarks::error(const Section& section, std::string_view key, std::string_view message) {
  error(origin_of(section, key), about(section, key, message));
}

void Remarks::warn(const Origin& origin, std::string_view message) {
  warnings_.emplace(std::pair{origin.source, origin.line}, message);
}

void Remarks::warn(const Section& section, std::string_view key, std::string_view message) {
  warn(origin_of(section, key), about(section, key, message));
}

Strings Remarks::lines(const ByPlace& remarks) {
  Strings result;
  for (const auto& [place, message] : remarks) {
    result.push_back(printable(fmt::format("{}: {}", to_string(Origin{place.first, place.second}), message)));
  }
  return result;
}

Resemblance nearest(std::string_view word, const std::vector<std::string_view>& candidates) {
  constexpr std::size_t compared = 128;
  const auto typed = lower_case(word.substr(0, compared));
  Resemblance best;
  auto fewest = std::numeric_limits<std::size_t>::max();
  for (const auto candidate : candidates) {
    const auto known = lower_case(candidate.substr(0, compared));
    auto edits = edit_distance(typed, known);
    // `compress` is nearer to `compress_after` than its six missing letters suggest.
    if (typed.size() > 3 && (known.find(typed) != std::string::npos || typed.find(known) != std::string::npos)) {
      edits = std::min<std::size_t>(edits, 2);
    }
    if (edits < fewest) best = {candidate, edits <= std::max<std::size_t>(2, typed.size() / 4)};
    fewest = std::min(fewest, edits);
  }
  return best;
}

}  // namespace ebbkeep::conf
