#include "core/archive/row_ranges.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>

#include <fmt/core.h>

namespace ebbkeep::archive {

RowRanges RowRanges::parse(std::string_view text) {
  RowRanges ranges;
  std::istringstream words{std::string(text)};
  for (std::int64_t from = 0; words >> from;) {
    char dash = 0;
    std::int64_t to = 0;
    if (!(words >> dash >> to) || dash != '-') throw std::invalid_argument("a range of rows has no end");
    if (from < 0 || to <= from) throw std::invalid_argument("a range of rows is not in order");
    ranges.add(from, to);
  }
  if (!words.eof()) throw std::invalid_argument("a range of rows has no start");
  return ranges;
}

void RowRanges::add(std::int64_t from, std::int64_t to) {
  if (from >= to) return;
  for (auto after = ends_.upper_bound(to); after != ends_.begin() && std::prev(after)->second >= from;) {
    from = std::min(from, std::prev(after)->first);
    to = std::max(to, std::prev(after)->second);
    after = ends_.erase(std::prev(after));
  }
  ends_.emplace(from, to);
}

void RowRanges::add(const RowRanges& other) {
  for (const auto& [from, to] : other.ends_) add(from, to);
}

bool RowRanges::contains(std::int64_t row) const {
  const auto after = ends_.upper_bound(row);
  return after != ends_.begin() && row < std::prev(after)->second;
}

std::int64_t RowRanges::size() const {
  std::int64_t rows = 0;
  for (const auto& [from, to] : ends_) rows += to - from;
  return rows;
}

std::string RowRanges::text() const {
  std::string text;
  for (const auto& [from, to] : ends_) text += fmt::format("{}{}-{}", text.empty() ? "" : " ", from, to);
  return text;
}

}  // namespace ebbkeep::archive
