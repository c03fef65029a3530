#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/model/declaration.h"

namespace ebbkeep {

/// Whether a declared name fits a pattern, in which `*` stands for any characters but a dot.
bool matches_pattern(std::string_view pattern, std::string_view name);

/// What to say of a table that both patterns match.
std::string two_patterns(std::string_view first, std::string_view second);

}  // namespace ebbkeep
