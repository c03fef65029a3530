#include "drivers/aggregates/refresh_slicer.h"

#include <algorithm>

#include "drivers/aggregates/dialect.h"

namespace ebbkeep {
namespace {

constexpr std::int64_t rows_per_step = 250'000;

}  // namespace

std::optional<Instant> RefreshSlicer::first_row(Span span) const {
  span.from = std::max(span.from, grid_.ceil(dialect_of(session_).earliest_start(clock_.time())));
  return session_.db.value(clock_.seek(source_.name, clock_.time().name, span)).maybe_instant();
}

Duration RefreshSlicer::chunk_length() const {
  const Hypertable& chunks = source_.hypertable.value();
  return chunks.chunk_ticks ? nominal(from_ticks(*chunks.chunk_ticks, clock_.time().unit.value()))
                            : chunks.chunk_length.value();
}

Instant RefreshSlicer::start_of_chunk(Instant time) const {
  const Duration length = chunk_length();
  return time - (time.time_since_epoch() % length + length) % length;
}

Instant RefreshSlicer::end_of_step(Span span) const {
  if (source_.hypertable && source_.hypertable->time_column == clock_.time().name) {
    const Duration length = chunk_length();
    if (span.to - span.from <= length) return span.to;
    const std::optional<Instant> first = first_row(span);
    return first ? *first + length : span.to;
  }
  if (source_.index_on(clock_.time().name) == nullptr) {
    // Each step reads the whole table, so they are few.
    constexpr int buckets_per_step = 1000;
    const Duration length = span.to - span.from;
    return length / nominal(grid_.width) <= buckets_per_step ? span.to : span.from + length / 2;
  }
  const Value last = session_.db.value(clock_.seek(source_.name, clock_.time().name, span, rows_per_step));
  return last.maybe_instant().value_or(span.to);
}

Span RefreshSlicer::bounded(Span span) const {
  constexpr int few_buckets = 4;
  if (span.empty() || (span.to - span.from) / few_buckets <= nominal(grid_.width)) return span;
  // The query lists each month, and each change of a zone's clocks.
  const Duration longest_step = std::max<Duration>(std::chrono::years{8}, few_buckets * nominal(grid_.width));
  if ((grid_.width.months != 0 || grid_.zone) && span.to - span.from > longest_step) {
    span.to = grid_.floor(span.from + longest_step);
  }
  const Instant end = std::min(span.to, end_of_step(span));
  return {span.from, std::min(span.to, std::max(grid_.floor(end), grid_.around(span.from).to))};
}

}  // namespace ebbkeep
