#include "core/purge/clock_watch.h"

#include <algorithm>
#include <utility>

namespace ebbkeep {

ClockVerdict ClockWatch::judge(const ClockReading& reading, const StoredClock& stored) {
  const std::lock_guard lock(mutex_);
  if (!believed_) {
    // With no past to go by, the host's clock is the only witness.
    believed_ = reading;
    believed_->database = std::min(reading.database, reading.host + std::max(stored.accepted_lead, Duration{}));
    accepted_at_ = stored.accepted_at;
    const Duration gap = reading.database - stored.believed_at.value_or(reading.database);
    if (continuous_ && gap > longest_gap) gap_ = gap;
  }
  Instant expected = believed_->database + std::chrono::duration_cast<Duration>(reading.steady - believed_->steady);
  if (std::exchange(accepted_at_, stored.accepted_at) != stored.accepted_at && stored.accepted_at) {
    // What was accepted is the time that the clock showed then, not a jump that it has made since.
    if (*stored.accepted_at > expected) believed_ = {expected = *stored.accepted_at, reading.host, reading.steady};
    gap_.reset();
  }
  const Duration ahead = reading.database - expected;
  return {ahead > clock_tolerance ? std::optional(ahead) : std::nullopt, gap_};
}

}  // namespace ebbkeep
