#pragma once

#include <optional>
#include <vector>

#include "core/rollup/buckets.h"

// Which stored buckets a refresh would erode, where no horizon says up to when their source has lost rows.
namespace ebbkeep {

/// What a stored bucket's source gives now.
enum class Agreement {
  same,
  no_rows,
  fewer_rows,
  other_values,  ///< From at least as many rows.
  unknown,       ///< Other values, and the definition does not count rows.
};

struct ComparedBucket {
  Instant start;
  Agreement agreement = Agreement::same;
};

/// The start of the last bucket that may have lost rows. `buckets` are consecutive and in order; `intact` tells whether
/// the one before them is known to have lost none. From `window_from` on, values change as rows arrive, so an unknown
/// change after an intact bucket is taken for that.
std::optional<Instant> last_eroded(const std::vector<ComparedBucket>& buckets, Instant window_from, bool intact);

}  // namespace ebbkeep
