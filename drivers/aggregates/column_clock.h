#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/rollup/aggregate.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// A time column's own clock, on which buckets lie: real time for instants and epochs, wall time for the rest.
/// A "point" is a time on that clock.
class ColumnClock {
 public:
  ColumnClock(Session& session, TimeColumn time) : session_(session), time_(std::move(time)) {}

  [[nodiscard]] const TimeColumn& time() const { return time_; }
  /// The column's quoted name.
  [[nodiscard]] std::string column() const { return session_.db.quote(time_.name); }
  /// A point that no row written from `instant` on is dated before, whichever zone its writer is in.
  [[nodiscard]] Instant earliest(Instant instant) const;
  /// A point that no row is dated at or after, if a purge of `relation` with that cutoff may remove it.
  [[nodiscard]] Instant latest(Instant cutoff, const Relation& relation) const;
  /// An instant at which the clock shows the point.
  [[nodiscard]] Instant instant(Instant point) const;
  /// The first whole bucket after the rows that `relation` may have lost.
  [[nodiscard]] std::optional<Instant> intact_from(const Grid& grid, const Relation& relation,
                                                   const std::optional<Instant>& horizon, Instant now) const;

  /// A point as a literal of the column's kind.
  [[nodiscard]] std::string literal(Instant point) const;
  /// A length as TimescaleDB's functions take it for this column.
  [[nodiscard]] std::string length(const Interval& interval) const;
  /// SQL that is true where `column`, of this kind, holds a time inside the span.
  [[nodiscard]] std::string within(std::string_view column, Span span) const;
  /// SQL for a value of this kind as Value::instant reads it.
  [[nodiscard]] std::string point(const std::string& value) const;
  /// A query for one value of such a column inside the span, as Value::instant reads it: the one after `skip` others.
  [[nodiscard]] std::string seek(const QualifiedName& relation, std::string_view column, Span span,
                                 std::int64_t skip = 0, bool backwards = false) const;
  /// SQL for the start of the bucket of each row inside the span, which starts at a bucket.
  [[nodiscard]] std::string bucket(const Grid& grid, Span span) const;
  /// The type of a rollup table's bucket column.
  [[nodiscard]] std::string bucket_type(const Grid& grid) const;

 private:
  [[nodiscard]] std::string fixed_bucket(Instant origin, Duration width) const;

  Session& session_;
  TimeColumn time_;
};

/// Every time that a bucket can hold.
inline constexpr Span all_time{earliest_bucket, std::chrono::sys_days{std::chrono::year{9999} / 1 / 1}};

}  // namespace ebbkeep
