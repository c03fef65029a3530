#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/time/interval.h"

// Bucket and window arithmetic. Times here are on the time column's own clock: a zoneless value counts as UTC.
namespace ebbkeep {

/// From a time up to, and not including, another.
struct Span {
  Instant from;
  Instant to;

  [[nodiscard]] bool empty() const { return from >= to; }
  bool operator==(const Span&) const = default;
};

/// No bucket starts earlier: before it lie only placeholders such as -infinity and zero dates.
inline constexpr Instant earliest_bucket = std::chrono::sys_days{std::chrono::year{2} / 1 / 1};

/// Where buckets start. As with time_bucket, months count from January 2000 and all else from Monday 3 January 2000.
struct Grid {
  Interval width;
  /// False for an aggregate that ebbkeep did not make, whose buckets may have any origin or zone. The server then
  /// trims each span to whole buckets, so `floor` and `ceil` leave a time as it is.
  bool aligned = true;
  /// The zone whose calendar the buckets follow, when that is not the column's own clock.
  std::optional<std::string> zone;
  /// With `zone`, the zone whose wall time a zoneless column holds.
  std::optional<std::string> column_zone;

  [[nodiscard]] Instant floor(Instant time) const;
  [[nodiscard]] Instant ceil(Instant time) const;
  /// A span that holds all of the bucket that holds `time`; exactly that bucket, when aligned.
  [[nodiscard]] Span around(Instant time) const;
  /// The end of the bucket that is known to begin at `start`.
  [[nodiscard]] Instant end_of(Instant start) const;
};

/// Consecutive buckets that one SQL expression can compute: several of the nominal width, or one of any length.
struct BucketRun {
  Span span;
  bool single = false;
};

/// Divides a span that starts at a bucket into runs. There is always at least one.
std::vector<BucketRun> bucket_runs(const Grid& grid, Span span);

/// Whether each bucket of `upper` in the year before `now` consists of whole buckets of `lower`.
bool nests_in(const Grid& lower, const Grid& upper, Instant now);

/// Whether buckets of this width start at its multiples since 1970, as time_bucket's do on integers.
bool aligned_with_epoch(const Interval& width);

struct RefreshPolicy {
  Interval start_offset;
  Interval end_offset;
  Interval schedule;

  bool operator==(const RefreshPolicy&) const = default;
};

/// The buckets that a scheduled refresh recomputes at `now`.
Span refresh_window(const Grid& grid, const RefreshPolicy& policy, Instant now);

/// The age from which a written row must be noted as late. A younger one is still inside the window when its
/// transaction commits, unless that takes longer than half the window.
Duration late_age(const RefreshPolicy& policy);

/// How far an aggregate has got.
struct RefreshProgress {
  Instant open_from;     ///< Rows from here on may have arrived unnoted, so the next scheduled refresh starts no later.
  Instant refreshed_to;  ///< Every bucket before this has been computed.

  bool operator==(const RefreshProgress&) const = default;
};

/// The progress after recomputing `done`. A span that leaves a gap moves nothing.
RefreshProgress advanced(RefreshProgress progress, Span done, Span window);

/// The first unbroken run of buckets that hold late rows. `late` is sorted by start, with inclusive ends.
std::optional<Span> first_late_run(const Grid& grid, const std::vector<Span>& late);

}  // namespace ebbkeep
