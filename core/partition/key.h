#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/model/catalog.h"

// The column that a table is partitioned by, and its values as numbers.
namespace ebbkeep::partition {

/// A value of the partition column: an id, or microseconds since 1970. For a zoneless column those are on its own
/// wall clock.
using Position = std::int64_t;

/// MINVALUE and MAXVALUE.
inline constexpr Position lowest = std::numeric_limits<Position>::min();
inline constexpr Position highest = std::numeric_limits<Position>::max();

struct Key {
  std::string column;
  std::string type;
  std::optional<TimeColumn> time;  ///< Empty when it is an id.
};

/// The key for a table that is not partitioned yet, or why there is none.
std::variant<Key, std::vector<Problem>> choose_key(const Table& table, Dialect dialect);

/// The key of a table that is partitioned by `column`; empty unless that holds a time or an integer.
std::optional<Key> key_of(const Table& table, const std::string& column);

/// Reads a value as the server writes it. Empty for one that is no time, such as a zero date.
std::optional<Position> position_of(const std::optional<TimeColumn>& time, const std::string& text);

/// What a time column holds for a row written at `now`.
Position present_position(const TimeColumn& time, Instant now);

/// The greatest bound that the key's type can hold.
Position greatest_bound(const Key& key);

}  // namespace ebbkeep::partition
