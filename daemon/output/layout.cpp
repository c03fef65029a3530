#include "daemon/output/layout.h"

#include <algorithm>

#include "core/text/text.h"

namespace ebbkeep {
namespace {

/// A longer cell pushes the rest of its own row to the right, and leaves the other rows alone.
constexpr std::size_t widest_column = 48;

std::size_t width_of(std::string_view text) {
  // UTF-8 continuation bytes take no room.
  return static_cast<std::size_t>(std::ranges::count_if(text, [](unsigned char c) { return (c & 0xc0) != 0x80; }));
}

std::vector<std::size_t> column_widths(const std::vector<std::vector<std::string>>& rows, std::string_view alignment) {
  std::vector<std::size_t> widths(alignment.size());
  for (const auto& cells : rows) {
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const std::size_t width = width_of(cells[i]);
      const bool padded = i + 1 < cells.size() || alignment.at(i) == 'r';
      if (padded && width <= widest_column) widths.at(i) = std::max(widths.at(i), width);
    }
  }
  return widths;
}

}  // namespace

std::vector<std::string> wrap_words(std::string_view text, std::size_t width, std::size_t indent) {
  std::vector<std::string> lines(1);
  for (std::size_t used = 0; !text.empty();) {
    const std::size_t gap = std::min(text.find_first_not_of(' '), text.size());
    std::string_view word = text.substr(0, text.find(' ', gap));
    text.remove_prefix(word.size());
    if (used > 0 && used + width_of(word) > width) {
      word.remove_prefix(gap);
      if (word.empty()) break;
      used = std::min(indent, width / 2);
      lines.emplace_back(used, ' ');
    }
    lines.back() += word;
    used += width_of(word);
  }
  return lines;
}

std::vector<std::string> lay_out_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment,
                                       std::size_t width) {
  const std::vector<std::size_t> widths = column_widths(rows, alignment);
  std::vector<std::string> texts;
  for (const auto& cells : rows) {
    std::string text;
    std::size_t indent = 0;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if (const std::size_t start = cells[i].find_first_not_of(' '); start != std::string::npos) {
        indent = i == 0 ? start + 2 : width_of(text) + start;
      }
      const std::string padding(widths[i] - std::min(widths[i], width_of(cells[i])), ' ');
      text.append(alignment[i] == 'r' ? padding + cells[i] : cells[i] + padding).append("  ");
    }
    texts.push_back(join(wrap_words(text.substr(0, text.find_last_not_of(' ') + 1), width, indent), "\n"));
  }
  return texts;
}

}  // namespace ebbkeep
