#include "drivers/retention/clock.h"

#include <fmt/core.h>

#include "core/time/format.h"

namespace ebbkeep {
namespace {

constexpr int first_format_with_clock = 3;
constexpr std::string_view remedy = "if the clock is right, run: ebbkeep ensure";

ClockReading reading_of(const Server& server) {
  const auto elapsed = std::chrono::steady_clock::now() - server.seen_at;
  return {server.now, std::chrono::floor<Duration>(std::chrono::system_clock::now() - elapsed), server.seen_at};
}

StoredClock read_clock(Session& session, const Server& server) {
  if (server.format < first_format_with_clock) return {};
  const std::vector<Row> rows = session.db.rows(
      fmt::format("SELECT {} AS believed, {} AS accepted, accepted_lead FROM {}", session.db.micros("believed_at"),
                  session.db.micros("accepted_at"), session.own("clock")));
  if (rows.empty()) return {};
  return {rows[0]["believed"].maybe_instant(), rows[0]["accepted"].maybe_instant(),
          Duration{rows[0]["accepted_lead"].integer()}};
}

/// Rows up to the present may have gone under the wrong clock, so the horizon comes back no further than that.
void repair_horizons(Session& session, Instant now) {
  session.db.run(fmt::format("UPDATE {0} SET horizon = {1} WHERE horizon > {2}", session.own("horizons"),
                             session.db.time_literal(now), session.db.time_literal(now + clock_tolerance)));
}

}  // namespace

ClockVerdict judge_clock(Session& session, const Server& server, ClockWatch& watch) {
  return watch.judge(reading_of(server), read_clock(session, server));
}

std::optional<Hold> clock_hold(const ClockVerdict& verdict) {
  if (!verdict.ahead) return std::nullopt;
  return Hold{"clock",
              fmt::format("the database's clock is {} ahead of what ebbkeep expects, so young rows could look old; {}",
                          format_duration(*verdict.ahead), remedy)};
}

Hold gap_hold(Duration gap) {
  return {"clock", fmt::format("by the database's clock no daemon ran for {}, and every row has now expired; {}",
                               format_duration(gap), remedy)};
}

std::optional<Hold> watch_clock(Session& session, const Server& server, ClockWatch& watch) {
  const StoredClock stored = read_clock(session, server);
  const ClockVerdict verdict = watch.judge(reading_of(server), stored);
  const bool due = !stored.believed_at || server.now - *stored.believed_at > clock_tolerance;
  if (server.format < first_format_with_clock || server.read_only || verdict.ahead || verdict.gap)
    return clock_hold(verdict);
  if (due) {
    session.db.run(
        fmt::format("UPDATE {} SET believed_at = {}", session.own("clock"), session.db.time_literal(server.now)));
  }
  // A clock that has fallen behind would make right horizons look wrong.
  if (due || *stored.believed_at <= server.now) repair_horizons(session, server.now);
  return std::nullopt;
}

void accept_clock(Session& session, const Server& server) {
  if (server.format < first_format_with_clock) return;
  const auto attempt = [&] {
    Transaction transaction(session.db);
    session.db.run(fmt::format("UPDATE {0} SET believed_at = {1}, accepted_at = {1}, accepted_lead = {2}",
                               session.own("clock"), session.db.time_literal(server.now),
                               (server.now - reading_of(server).host).count()));
    repair_horizons(session, server.now);
    transaction.commit();
  };
  with_retry(session, attempt, 8);
}

}  // namespace ebbkeep
