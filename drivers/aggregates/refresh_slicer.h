#pragma once

#include <optional>

#include "drivers/aggregates/column_clock.h"

namespace ebbkeep {

/// Cuts a long refresh into steps by where the source's rows are, so that neither a gap nor a burst upsets it.
class RefreshSlicer {
 public:
  RefreshSlicer(Session& session, const Relation& source, const ColumnClock& clock, const Grid& grid)
      : session_(session), source_(source), clock_(clock), grid_(grid) {}

  [[nodiscard]] std::optional<Instant> first_row(Span span) const;
  /// Of a hypertable: where the chunk that holds the time starts, at the present chunk interval.
  [[nodiscard]] Instant start_of_chunk(Instant time) const;
  /// The part at the start of the span that one step should take: at least a bucket.
  [[nodiscard]] Span bounded(Span span) const;

 private:
  [[nodiscard]] Duration chunk_length() const;
  [[nodiscard]] Instant end_of_step(Span span) const;

  Session& session_;
  const Relation& source_;
  const ColumnClock& clock_;
  const Grid& grid_;
};

}  // namespace ebbkeep
