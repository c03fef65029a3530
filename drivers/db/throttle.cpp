#include "drivers/db/throttle.h"

#include <ctime>

#include <fmt/format.h>

#include "core/time/format.h"
#include "drivers/db/throttle/replicas.h"

namespace ebbkeep {
namespace {

using namespace std::chrono_literals;

constexpr Duration recheck_after = 100ms;
constexpr Duration poll_every = 250ms;

const ReplicaDialect& dialect_of(const Session& session) {
  return for_dialect(session.db.dialect(), postgres::replica_dialect, mysql::replica_dialect);
}

std::optional<Hold> hold_for(const Replica& replica, Duration max_lag) {
  if (replica.state == Replica::State::missing) {
    return Hold{"replica_missing", fmt::format("replica {} is missing: {}", replica.name, replica.reason)};
  }
  if (replica.state == Replica::State::stopped) {
    return Hold{"replica_lag", fmt::format("replica {} has stopped applying changes", replica.name)};
  }
  if (replica.state == Replica::State::overloaded) {
    return Hold{"replica_lag", "a Galera node has fallen behind, and has turned on flow control"};
  }
  if (replica.lag > max_lag) {
    return Hold{"replica_lag", fmt::format("replica {} is {} behind, more than max_replica_lag ({})", replica.name,
                                           format_duration(replica.lag), format_duration(max_lag))};
  }
  return std::nullopt;
}

std::string clock_time(std::chrono::minutes time) {
  return fmt::format("{:02}:{:02}", time.count() / 60, time.count() % 60);
}

}  // namespace

std::optional<Hold> Throttle::hold() {
  if (Clock::now() < clear_until_) return std::nullopt;
  for (const Replica& replica : dialect_of(session_).watched(session_, replicas_)) {
    if (auto found = hold_for(replica, session_.config.limits.max_replica_lag)) return found;
  }
  clear_until_ = Clock::now() + recheck_after;
  return std::nullopt;
}

void Throttle::wait(const OnProgress& progress) {
  while (const auto found = hold()) {
    if (progress) progress("paused: " + found->detail, 0, 0);
    session_.sleep(poll_every);
    working_since_ = Clock::now();
  }
}

void Throttle::pace(std::int64_t rows) {
  const auto rate = session_.config.limits.max_rows_per_second;
  if (!rate) return;
  RateLimiter alone;
  RateLimiter& limiter = session_.rate != nullptr ? *session_.rate : alone;
  const auto remaining = std::chrono::ceil<Duration>(limiter.charge(working_since_, rows, *rate) - Clock::now());
  if (remaining > 0s) session_.sleep(remaining);
  working_since_ = Clock::now();
}

std::optional<Hold> outside_window(const Limits& limits) {
  if (!limits.window) return std::nullopt;
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  if (limits.window->contains(std::chrono::hours{local.tm_hour} + std::chrono::minutes{local.tm_min})) {
    return std::nullopt;
  }
  return Hold{"window", fmt::format("outside the window {}-{}", clock_time(limits.window->opens),
                                    clock_time(limits.window->closes))};
}

std::optional<Problem> unreadable_lag(Session& session) {
  ReplicaConnections connections;
  for (const Replica& replica : dialect_of(session).watched(session, connections)) {
    if (replica.state != Replica::State::unreadable) continue;
    return Problem{
        fmt::format("the lag of replica {} cannot be read, so it pauses nothing: {}", replica.name, replica.reason),
        replica.remedy};
  }
  return dialect_of(session).unwatched(session);
}

}  // namespace ebbkeep
