#pragma once

#include <array>
#include <string>

namespace ebbkeep {

inline constexpr std::array hold_reasons{"replica_lag", "replica_missing", "window",    "paused",
                                         "clock",       "archiving",       "other_node"};

/// Why bulk work waits.
struct Hold {
  std::string reason;  ///< One of `hold_reasons`: a metric label.
  std::string detail;
};

/// Replicas catch up by themselves. A pause or a doubt about the clock does not end so.
inline bool needs_a_person(const Hold& hold) {
  return hold.reason == "paused" || hold.reason == "clock";
}

}  // namespace ebbkeep
