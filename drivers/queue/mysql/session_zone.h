#pragma once

#include <map>
#include <optional>
#include <string>

#include "drivers/db/connection.h"

namespace ebbkeep::mysql {

/// The time zone of an application's session. Defaults, generated columns and triggers see that zone, so rows are
/// written in it, although ebbkeep's connection is otherwise in UTC.
class SessionZone {
 public:
  /// The named zone, or the server's own.
  SessionZone(Connection& db, const std::optional<std::string>& name);

  [[nodiscard]] bool is_utc() const { return utc_; }
  /// How far the zone is ahead of UTC at an instant.
  Duration offset_at(Instant instant);
  /// Whether the zone's clocks show the same reading at another instant too, so that no literal in it names this one.
  bool repeats(Instant instant);

  /// Moves the connection to the zone, or to a fixed offset from UTC.
  void enter(std::optional<Duration> fixed_offset);
  /// Moves the connection back to UTC.
  void leave() { enter(Duration{}); }
  /// An instant as the connection's clock now reads it.
  Instant reading(Instant instant) { return instant + (fixed_offset_ ? *fixed_offset_ : offset_at(instant)); }

 private:
  Duration ask_offset(Instant instant);

  Connection& db_;
  std::string zone_sql_;
  bool utc_ = false;
  std::optional<Duration> fixed_offset_ = Duration{};  ///< The connection's; empty while it is in the zone.
  std::map<Instant, Duration> offsets_;
};

}  // namespace ebbkeep::mysql
