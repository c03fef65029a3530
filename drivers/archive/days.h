#pragma once

#include <optional>
#include <string>

#include "core/archive/layout.h"
#include "core/rollup/buckets.h"
#include "drivers/retention/walk.h"

namespace ebbkeep::archive {

/// It also takes all earlier times, such as -infinity.
inline constexpr Day first_day = std::chrono::year{1} / 1 / 2;

/// A table's expired rows, divided by their day in UTC. A zoneless time without a declared zone is read as UTC.
class ExpiredDays {
 public:
  ExpiredDays(const Session& session, const Table& table, const ExpirySql& terms);

  /// True for the expired rows of whole days.
  [[nodiscard]] const std::string& all() const { return all_; }
  /// True for those of one day.
  [[nodiscard]] std::string on(Day day) const;
  /// True for the rows that are too young to be among them.
  [[nodiscard]] std::string too_young() const;

  /// The first day after `after` on which the part may have such rows.
  [[nodiscard]] std::optional<Day> next(const retention::Scope& scope, std::optional<Day> after) const;
  /// Bounds, both inclusive, for the times of the part's rows of that day.
  [[nodiscard]] Span times(const retention::Scope& scope, Day day) const;

 private:
  [[nodiscard]] std::string before(Instant time) const;
  [[nodiscard]] std::string from(Day day) const;
  [[nodiscard]] std::optional<Instant> end_row(const retention::Scope& scope, const std::string& condition,
                                               Instant around, bool last) const;

  const Session& session_;
  TimeColumn time_;
  std::string column_;
  Day end_;
  std::string all_;
};

}  // namespace ebbkeep::archive
