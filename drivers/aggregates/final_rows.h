#pragma once

#include <cstdint>
#include <optional>

#include "drivers/aggregates/column_clock.h"

namespace ebbkeep {

/// Finds the rows that plain SQL has put into final buckets, which no refresh can count. ebbkeep stores how many rows
/// of the source those buckets held when they became final, and each removal subtracts its own. Any rows beyond that
/// number came later, and the difference remains after a purge has removed them.
class FinalRows {
 public:
  FinalRows(Session& session, Aggregate& aggregate, const ColumnClock& clock, const Grid& grid)
      : session_(session), aggregate_(aggregate), clock_(clock), grid_(grid) {}

  /// Buckets that are about to become final, and the rows that they hold.
  struct Closing {
    Span span;
    std::int64_t rows = 0;
  };

  /// Call it before the last refresh of the buckets that `horizon` makes final, and pass the result to `add_final_rows`
  /// in the transaction that moves the horizon. Nothing, if the source is an aggregate.
  std::optional<Closing> prepare(Instant horizon);

  /// Adds the rows that came later to the aggregate's uncounted writes. Returns the end of the final buckets if there
  /// were any. Unless `thorough`, it leaves a large number of rows for another time.
  std::optional<Instant> check(bool thorough);

 private:
  std::optional<Instant> check_up_to(std::int64_t most_rows, Instant now);
  [[nodiscard]] Instant final_until(const std::optional<Instant>& horizon, Instant now) const;
  [[nodiscard]] std::int64_t count(Span span) const;

  Session& session_;
  Aggregate& aggregate_;
  const ColumnClock& clock_;
  const Grid& grid_;
};

}  // namespace ebbkeep
