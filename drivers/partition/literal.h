#pragma once

#include <string>

#include "core/partition/key.h"
#include "drivers/db/time_sql.h"

namespace ebbkeep::partition {

/// SQL for the key's value at a position.
inline std::string key_literal(Session& session, const Key& key, Position position) {
  if (!key.time) return std::to_string(position);
  TimeColumn on_own_clock = *key.time;
  on_own_clock.zone = "UTC";
  return cutoff_literal(session, on_own_clock, Instant{Duration{position}});
}

}  // namespace ebbkeep::partition
