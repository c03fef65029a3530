#include "drivers/queue/mysql/session_zone.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/time/time_column.h"

namespace ebbkeep::mysql {
namespace {

using namespace std::chrono;

constexpr std::size_t remembered_offsets = 20'000;

std::string offset_literal(Duration offset) {
  const auto whole = duration_cast<minutes>(abs(offset)).count();
  return fmt::format("'{}{:02}:{:02}'", offset < Duration{} ? '-' : '+', whole / 60, whole % 60);
}

}  // namespace

SessionZone::SessionZone(Connection& db, const std::optional<std::string>& name)
    : db_(db), zone_sql_("@@global.time_zone") {
  const Row server =
      db.row(fmt::format("SELECT IF(@@global.time_zone = 'SYSTEM', @@system_time_zone, @@global.time_zone) "
                         "IN ('UTC', '+00:00') AS utc, CONVERT_TZ(NOW(), '+00:00', $1) IS NOT NULL AS known, "
                         "{} AS now",
                         db.micros(db.sql().now())),
             {name});
  if (server["known"].flag()) {
    zone_sql_ = db.literal(name);
    return;
  }
  utc_ = server["utc"].flag();
  if (!name) return;
  // A server without zone tables knows no names. The application's session is then in the server's zone, if that keeps
  // the same time all year, and otherwise at a fixed offset.
  const Instant now = server["now"].instant();
  const auto agrees = [&](int days_ago) {
    const Instant then = now - days{days_ago};
    return offset_at(then) == zone_offset(*name, then);
  };
  if (agrees(0) && agrees(122) && agrees(244)) return;
  zone_sql_ = offset_literal(zone_offset(*name, now));
  utc_ = false;
  offsets_.clear();
}

Duration SessionZone::ask_offset(Instant instant) {
  if (offsets_.size() > remembered_offsets) offsets_.clear();
  if (const auto known = offsets_.find(instant); known != offsets_.end()) return known->second;
  const Value offset = db_.value(fmt::format("SELECT TIMESTAMPDIFF(SECOND, {0}, CONVERT_TZ({0}, '+00:00', {1}))",
                                             db_.time_literal(instant), zone_sql_));
  return offsets_[instant] = seconds{offset.integer()};
}

// The zone may have no name, so the server is asked: about each midnight, and exactly only on a day when the clocks
// change.
Duration SessionZone::offset_at(Instant instant) {
  if (utc_) return {};
  const Instant midnight = floor<days>(std::clamp<Instant>(instant, Instant{}, sys_days{3000y / 1 / 1}));
  const Duration at_midnight = ask_offset(midnight);
  return at_midnight == ask_offset(midnight + 24h) ? at_midnight : ask_offset(floor<minutes>(instant));
}

bool SessionZone::repeats(Instant instant) {
  const Duration own = offset_at(instant);
  const auto shares_reading = [&](Duration other) { return other != own && offset_at(instant + own - other) == other; };
  return shares_reading(offset_at(floor<days>(instant) - 24h)) || shares_reading(offset_at(floor<days>(instant) + 48h));
}

void SessionZone::enter(std::optional<Duration> fixed_offset) {
  if (utc_ || fixed_offset == fixed_offset_) return;
  db_.run("SET time_zone = " + (fixed_offset ? offset_literal(*fixed_offset) : zone_sql_));
  fixed_offset_ = fixed_offset;
}

}  // namespace ebbkeep::mysql
