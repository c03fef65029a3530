#include "core/model/pattern.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text/ascii.h"

namespace ebbkeep {
namespace {

bool matches_part(std::string_view pattern, std::string_view name) {
  const std::vector<std::string_view> pieces = split_at(pattern, '*');
  if (pieces.size() == 1) return pattern == name;
  if (!consume(name, pieces.front())) return false;
  for (std::size_t i = 1; i + 1 < pieces.size(); ++i) {
    const std::size_t at = name.find(pieces[i]);
    if (at == std::string_view::npos) return false;
    name.remove_prefix(at + pieces[i].size());
  }
  return name.ends_with(pieces.back());
}

}  // namespace

bool matches_pattern(std::string_view pattern, std::string_view name) {
  return std::ranges::equal(split_at(pattern, '.'), split_at(name, '.'), matches_part);
}

std::string two_patterns(std::string_view first, std::string_view second) {
  return fmt::format("the patterns {} and {} both match it; narrow one of them", first, second);
}

}  // namespace ebbkeep
