#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "drivers/aggregates/column_clock.h"
#include "drivers/aggregates/plan_entry.h"
#include "drivers/db/probe.h"

namespace ebbkeep {

/// The invisible primary key of a rollup table on MySQL.
inline constexpr std::string_view hidden_key_name = "ebbkeep_row";

/// Types by column name.
using ColumnTypes = std::map<std::string, std::string>;

/// What PostgreSQL and MySQL do differently for aggregates.
class AggregateDialect {
 public:
  AggregateDialect() = default;
  AggregateDialect(const AggregateDialect&) = delete;
  AggregateDialect& operator=(const AggregateDialect&) = delete;
  virtual ~AggregateDialect() = default;

  /// The type of a rollup table's bucket column.
  [[nodiscard]] virtual std::string bucket_type(const TimeColumn& time, const Interval& width) const = 0;
  /// The earliest start that such a column can hold.
  [[nodiscard]] virtual Instant earliest_start(const TimeColumn& time) const = 0;
  /// SQL for the start of a row's bucket, on a column that is not an epoch. No row is before `origin`.
  [[nodiscard]] virtual std::string fixed_bucket(const ColumnClock& clock, Instant origin, Duration width) const = 0;
  /// An epoch's bucket as a value of the bucket column's type.
  [[nodiscard]] virtual std::string cast_epoch(const std::string& bucket, const std::string& type) const = 0;
  /// `table WHERE condition`, in the form that reads those rows fastest. May ask the server.
  [[nodiscard]] virtual std::string scan(const Session& session, const Relation& source, const TimeColumn& time,
                                         const std::string& condition) const = 0;
  /// An aggregate expression that changes when any value of the columns does, whatever the order of the rows.
  [[nodiscard]] virtual std::string checksum(const std::vector<std::string>& columns) const = 0;

  /// A number rounded to a four-byte float.
  [[nodiscard]] virtual std::string single_precision(const std::string& number) const = 0;

  /// Asks who is to own a new aggregate, and whether ebbkeep may create it.
  virtual void ask_rights(Session& session, const Server& server, Questions& questions, PlanEntry& entry) const = 0;
  /// Answers questions so that a column that is neither grouped nor aggregated is an error.
  virtual void answer_strictly(Session& session, Questions& questions) const = 0;
  /// Statements that create the planned aggregate, empty. They include `drops`, which remove the old one, and `record`.
  [[nodiscard]] virtual std::vector<std::string> build_sql(Session& session, const PlanEntry& entry,
                                                           const std::vector<std::string>& drops,
                                                           const std::string& record) const = 0;

  /// The types that a rollup table's query gives now.
  virtual ColumnTypes result_types(Session& session, const Aggregate& rollup, const std::string& query) const = 0;
  /// The name of a text column's collation; NULL for another column.
  virtual Value collation(Session& session, const Relation& table, const std::string& column) const = 0;
  /// Whether a view prevents a change of the column's type.
  virtual bool pinned_by_view(Session& session, const Relation& table, const std::string& column) const = 0;
};

namespace postgres {
const AggregateDialect& aggregate_dialect();
}
namespace mysql {
const AggregateDialect& aggregate_dialect();
}

inline const AggregateDialect& dialect_of(const Session& session) {
  return for_dialect(session.db.dialect(), postgres::aggregate_dialect(), mysql::aggregate_dialect());
}

}  // namespace ebbkeep
