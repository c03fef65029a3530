#pragma once

#include <cstddef>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

// Fits text to a number of columns.
namespace ebbkeep {

inline constexpr std::size_t unlimited_width = std::numeric_limits<std::size_t>::max();

/// Breaks `text` at spaces into lines of at most `width` columns, and indents all but the first by `indent`, or by
/// half the width if that is less. A word that is too long for a line stays whole.
std::vector<std::string> wrap_words(std::string_view text, std::size_t width, std::size_t indent);

/// One text for each row, wrapped under the start of its last cell. `alignment` has an `l` or an `r` for each column.
/// Neither a row's last cell nor a long cell widens its column.
std::vector<std::string> lay_out_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment,
                                       std::size_t width);

}  // namespace ebbkeep
