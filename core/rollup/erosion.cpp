#include "core/rollup/erosion.h"

namespace ebbkeep {

std::optional<Instant> last_eroded(const std::vector<ComparedBucket>& buckets, Instant window_from, bool intact) {
  std::optional<Instant> last;
  for (const auto& [start, agreement] : buckets) {
    intact = agreement == Agreement::same || agreement == Agreement::other_values ||
             (agreement == Agreement::unknown && intact && start >= window_from);
    if (!intact) last = start;
  }
  return last;
}

}  // namespace ebbkeep
