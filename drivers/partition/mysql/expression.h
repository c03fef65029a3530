#pragma once

#include <optional>
#include <string>

#include "core/partition/key.h"
#include "drivers/db/session.h"

namespace ebbkeep::partition {

/// What a MySQL table is partitioned by: a column, or one of the functions of it that the server can prune by.
struct Expression {
  enum class Function { none, unix_timestamp, to_days, to_seconds, year };

  std::string column;
  Function function = Function::none;

  /// From the catalog's text without its quotes, such as `to_days(at)`.
  static Expression parse(const std::string& text);
  /// The one to partition a plain table by, and its `PARTITION BY` clause.
  static Expression for_key(const Key& key);
  [[nodiscard]] std::string clause(const Session& session, const Key& key) const;

  /// From a bound's text to a position, and back to SQL.
  [[nodiscard]] Position position(const Key& key, const std::string& bound) const;
  [[nodiscard]] std::string bound(Session& session, const Key& key, Position position) const;
  /// Whether its values can tell the ends of partitions of that length apart.
  [[nodiscard]] bool resolves(const Interval& interval) const;
};

}  // namespace ebbkeep::partition
