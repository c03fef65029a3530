#include "drivers/aggregates/final_rows.h"

#include <algorithm>
#include <limits>

#include <fmt/core.h>

#include "drivers/aggregates/aggregate_state.h"
#include "drivers/aggregates/refresh_slicer.h"

namespace ebbkeep {
namespace {

/// Counting this many rows adds little to a purge.
constexpr std::int64_t few_rows = 100'000;

}  // namespace

Instant FinalRows::final_until(const std::optional<Instant>& horizon, Instant now) const {
  const std::optional<Instant> floor =
      std::max(clock_.intact_from(grid_, aggregate_.source.relation, horizon, now), aggregate_.kept_until());
  if (!floor || grid_.aligned) return floor.value_or(all_time.from);
  // Only the stored buckets of someone else's aggregate show where the last final one ends.
  const auto stored = [&](Span span, bool last) {
    return session_.db.value(clock_.seek(aggregate_.storage, aggregate_.bucket_column(), span, 0, last))
        .maybe_instant();
  };
  const Span nearby = grid_.around(*floor);
  const std::optional<Instant> last = stored({nearby.from, *floor}, true);
  if (!last) return *floor;
  return std::max(*floor, std::min(grid_.end_of(*last), stored({*floor, nearby.to}, false).value_or(nearby.to)));
}

std::int64_t FinalRows::count(Span span) const {
  if (span.empty()) return 0;
  const Relation& source = aggregate_.source.relation;
  const RefreshSlicer slicer(session_, source, clock_, grid_);
  std::int64_t rows = 0;
  for (span.from = slicer.first_row(span).value_or(span.to); !span.empty();) {
    const Span step = slicer.bounded(span);
    rows += session_.db
                .value(fmt::format("SELECT count(*) FROM {} WHERE {}", session_.db.quote(source.name),
                                   clock_.within(clock_.time().name, step)))
                .integer();
    span.from = step.to;
  }
  return rows;
}

std::optional<FinalRows::Closing> FinalRows::prepare(Instant horizon) {
  if (aggregate_.source.record) return std::nullopt;
  const Instant now = reload(session_, {&aggregate_});
  const Span span{final_until(aggregate_.source.horizon, now), final_until(horizon, now)};
  const Closing closing{span, count(span)};
  // The last refresh reads the closing rows anyway, so reading as many again keeps the work in proportion.
  check_up_to(few_rows + closing.rows, now);
  return closing;
}

std::optional<Instant> FinalRows::check(bool thorough) {
  if (aggregate_.source.record) return std::nullopt;
  return check_up_to(thorough ? std::numeric_limits<std::int64_t>::max() : few_rows, reload(session_, {&aggregate_}));
}

std::optional<Instant> FinalRows::check_up_to(std::int64_t most_rows, Instant now) {
  if (!aggregate_.record) return std::nullopt;
  const Instant end = final_until(aggregate_.source.horizon, now);
  const FinalCount stored = aggregate_.record->final_count;
  FinalCount found{.until = end};
  std::int64_t uncounted = 0;
  if (!stored.rows || !stored.until || stored.until > end) {
    found.rows = count({all_time.from, end});
  } else {
    const std::int64_t rows = *stored.rows <= most_rows ? count({all_time.from, *stored.until}) : *stored.rows;
    // Buckets that the aggregate's own retention has removed miss nothing.
    const bool kept = clock_.intact_from(grid_, aggregate_.relation, aggregate_.horizon, now) < stored.until;
    if (kept) uncounted = std::max<std::int64_t>(0, rows - *stored.rows);
    found.rows = rows + count({*stored.until, end});
  }
  if (found == stored || !replace_final_count(session_, aggregate_.relation.name, stored, found, uncounted))
    return std::nullopt;
  return uncounted > 0 ? stored.until : std::nullopt;
}

}  // namespace ebbkeep
