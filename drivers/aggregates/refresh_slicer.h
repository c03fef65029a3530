#pragma once

#include <optional>

#include "drivers/aggregates/axis.h"

namespace ebbkeep {

/// Cuts a long refresh into steps by where the source's rows are, so that neither a gap nor a burst upsets it.
class RefreshSlicer {
 public:
  RefreshSlicer(Session& session, const Relation& source, const Axis& axis, const Grid& grid)
      : session_(session), source_(source), axis_(axis), grid_(grid) {}

  [[nodiscard]] std::optional<Instant> first_row(Span span) const;
  /// The part at the start of the span that one step should take: at least a bucket.
  [[nodiscard]] Span bounded(Span span) const;

 private:
  [[nodiscard]] Instant end_of_step(Span span) const;

  Session& session_;
  const Relation& source_;
  const Axis& axis_;
  const Grid& grid_;
};

}  // namespace ebbkeep
