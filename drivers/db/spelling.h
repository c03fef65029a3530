#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/model/endpoint.h"

namespace ebbkeep {

/// SQL that means the same on both dialects and is written differently. Every argument is SQL, quoted already.
/// Different algorithms do not belong here, but in a feature's own postgres/ and mysql/ folders.
class Spelling {
 public:
  /// One dialect's words. Each is a format string for the member function of the same name.
  struct Words {
    std::string_view folder;
    std::string_view now;
    std::string_view time_literal;
    std::string_view micros;
    std::string_view plus_micros;
    std::string_view share_lock;
    std::string_view same;
    std::string_view as_text;
    std::string_view as_integer;
    std::string_view quotient;
    std::string_view force_index;
    std::string_view create_like;
    std::string_view upsert;
    std::string_view keep_existing;
    std::string_view proposed;
    std::string_view explain;
  };

  constexpr explicit Spelling(const Words& words) : words_(words) {}

  /// `postgres` or `mysql`: the name of the dialect's folders.
  [[nodiscard]] std::string_view folder() const { return words_.folder; }
  /// The server's clock, which moves on within a transaction.
  [[nodiscard]] std::string now() const;
  /// A time from its text in UTC, `2025-01-31 12:00:00`.
  [[nodiscard]] std::string time_literal(std::string_view wall_time) const;
  /// A time as microseconds since 1970.
  [[nodiscard]] std::string micros(std::string_view time) const;
  [[nodiscard]] std::string plus_micros(std::string_view time, std::string_view micros) const;
  /// Ends a SELECT so that it share-locks its rows. It starts with a space.
  [[nodiscard]] std::string share_lock() const;
  /// Equality under which NULL equals NULL.
  [[nodiscard]] std::string same(std::string_view left, std::string_view right) const;
  [[nodiscard]] std::string as_text(std::string_view value) const;
  /// A cast to a signed 64-bit integer.
  [[nodiscard]] std::string as_integer(std::string_view value) const;
  /// The division of two integers, rounded towards zero.
  [[nodiscard]] std::string quotient(std::string_view dividend, std::string_view divisor) const;
  /// Follows a table's name, and starts with a space. Empty where the dialect has no hints.
  [[nodiscard]] std::string force_index(std::string_view index) const;
  /// Creates a table with another's columns, defaults and indexes, unless it exists.
  [[nodiscard]] std::string create_like(std::string_view table, std::string_view model) const;
  /// Ends an INSERT so that a row with the same `key` (a list of columns) gets the `assignments`, or stays as it is
  /// when there are none. MySQL applies it to every unique key. It starts with a space.
  [[nodiscard]] std::string upsert(const std::vector<std::string>& key,
                                   const std::vector<std::string>& assignments) const;
  /// In such an assignment, the value that the INSERT brought for a column.
  [[nodiscard]] std::string proposed(std::string_view column) const;
  [[nodiscard]] std::string explain(std::string_view query) const;

 private:
  Words words_;
};

const Spelling& spelling(Dialect dialect);

namespace postgres {
extern const Spelling spelling;
}
namespace mysql {
extern const Spelling spelling;
}

}  // namespace ebbkeep
