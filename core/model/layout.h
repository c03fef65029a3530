#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/model/declaration.h"

namespace ebbkeep {

/// Reads `a, "b c"`: names are exact, and may be double-quoted. Throws std::invalid_argument.
std::vector<std::string> parse_columns(std::string_view text);

/// Reads `a, "b c" DESC NULLS LAST`. Throws std::invalid_argument.
std::vector<OrderColumn> parse_order(std::string_view text);

/// The text that the parsers above and TimescaleDB both read back unchanged.
std::string format_columns(const std::vector<std::string>& columns);
std::string format_order(const std::vector<OrderColumn>& columns);

/// Whether `live` is what the server makes of `declared`: parts not declared match anything, and the server appends
/// the time column to the order.
bool satisfies(const Layout& live, const Layout& declared, std::string_view time_column);

/// `segmentby a, b; orderby c DESC`
std::string describe(const Layout& layout);

}  // namespace ebbkeep
