#pragma once

#include <array>
#include <string>

namespace ebbkeep {

inline constexpr std::array hold_reasons{"replica_lag", "replica_missing", "window", "paused", "clock", "archiving"};

/// Why bulk work waits.
struct Hold {
  std::string reason;  ///< One of `hold_reasons`: a metric label.
  std::string detail;
};

}  // namespace ebbkeep
