#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ebbkeep {

inline constexpr std::size_t row_size_limit = std::size_t{16} << 20;
inline constexpr std::size_t row_depth_limit = 64;

struct Field {
  enum class Kind { null, boolean, number, string, nested };

  std::string name;
  Kind kind = Kind::null;
  std::string text;  ///< A string's contents; anything else as JSON, with numbers exactly as written.

  [[nodiscard]] std::string json() const;
};

/// A row to write: a JSON object from column names to values.
struct JsonRow {
  std::int64_t place = 0;  ///< Its line in the input, or its id in the queue.
  std::vector<Field> fields;
  bool resets_omitted = false;  ///< An update also gives the columns of `conflict_update` that it omits their defaults.

  [[nodiscard]] const Field* field(std::string_view name) const;
  /// Whether it names the same columns in the same order.
  [[nodiscard]] bool same_shape(const JsonRow& other) const;
  [[nodiscard]] std::string json() const;
};

/// Throws std::invalid_argument, naming the cause, unless the text is one object within the limits above.
JsonRow parse_row(std::int64_t place, std::string_view text);

}  // namespace ebbkeep
