#pragma once

#include <cstdint>
#include <optional>

#include "drivers/aggregates/column_clock.h"

namespace ebbkeep {

/// Whether a continuous aggregate's refresh may skip the buckets that TimescaleDB's invalidation log does not list.
/// The log misses some changes, such as a row on the edge of a bucket that follows a zone.
enum class Recompute { logged, all };

/// Computes the buckets of a rollup table or a continuous aggregate from its source. The caller holds its lock.
class BucketWriter {
 public:
  BucketWriter(Session& session, const Server& server, const Aggregate& aggregate, const ColumnClock& clock,
               const Grid& grid)
      : session_(session), server_(server), aggregate_(aggregate), clock_(clock), grid_(grid) {}

  /// Replaces the buckets that lie wholly inside the span. Returns the rows written, for a rollup table.
  std::optional<std::int64_t> write(Span span, Recompute scope);
  /// Whether the stored buckets are known to equal what the source gives now. Only reads.
  [[nodiscard]] bool up_to_date(Span span) const;

 private:
  std::int64_t write_rollup(Span span);
  void write_continuous(Span span, Recompute scope);

  Session& session_;
  const Server& server_;
  const Aggregate& aggregate_;
  const ColumnClock& clock_;
  const Grid& grid_;
};

}  // namespace ebbkeep
