#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace ebbkeep::archive {

/// A set of a file's rows, numbered from 0.
class RowRanges {
 public:
  /// Reads what `text` wrote. Throws std::invalid_argument for anything else.
  static RowRanges parse(std::string_view text);

  /// Adds the rows from `from` up to, and not including, `to`.
  void add(std::int64_t from, std::int64_t to);
  void add(const RowRanges& other);
  [[nodiscard]] bool contains(std::int64_t row) const;
  [[nodiscard]] std::int64_t size() const;
  /// `0-5000 5001-9000`
  [[nodiscard]] std::string text() const;

 private:
  std::map<std::int64_t, std::int64_t> ends_;  ///< By start. No two ranges touch.
};

}  // namespace ebbkeep::archive
