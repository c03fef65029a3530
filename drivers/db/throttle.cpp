#include "drivers/db/throttle.h"

#include <algorithm>
#include <ctime>
#include <mutex>

#include <fmt/format.h>

#include "core/text/text.h"
#include "core/time/format.h"

namespace ebbkeep {
namespace {

using namespace std::chrono_literals;

constexpr Duration recheck_after = 100ms;
constexpr Duration poll_every = 250ms;

struct Replica {
  enum class State { following, stopped, missing, unreadable };

  std::string name;
  State state = State::following;
  Duration lag{};
  std::string reason;  ///< Why it is missing or unreadable.
};

std::vector<Replica> postgres_replicas(Session& session) {
  const std::vector<std::string>& named = session.config.limits.replicas;
  std::vector<Replica> replicas;
  for (const Row& row : session.db.rows(sql_file("db/postgres/replica_lag.sql"))) {
    const std::string name = row[0].maybe_text().value_or("");
    if (named.empty() ? row[2].flag() : std::ranges::count(named, name) > 0) {
      replicas.push_back({.name = name,
                          .state = row[1].flag() ? Replica::State::unreadable : Replica::State::following,
                          .lag = Duration{row[3].integer()},
                          .reason = "the server hides it from this role"});
    }
  }
  for (const std::string& name : named) {
    if (std::ranges::count(replicas, name, &Replica::name) == 0) {
      replicas.push_back({.name = name, .state = Replica::State::missing, .reason = "it is not connected"});
    }
  }
  return replicas;
}

/// MySQL learnt the first spelling in 8.0.22 and forgot the second in 8.4.
Result replica_status(Connection& db) {
  try {
    return db.run("SHOW REPLICA STATUS");
  } catch (const DatabaseError& error) {
    if (error.code() != "1064") throw;
    return db.run("SHOW SLAVE STATUS");
  }
}

void read_lag(const Result& status, Replica& replica) {
  const auto column =
      std::ranges::find_if(status.columns, [](auto& name) { return name.starts_with("Seconds_Behind"); });
  if (status.rows.empty() || column == status.columns.end()) {
    replica.state = Replica::State::missing;
    replica.reason = "it does not replicate from anywhere";
    return;
  }
  for (const Row& channel : status.rows) {
    const auto seconds = channel[static_cast<std::size_t>(column - status.columns.begin())].maybe_integer();
    if (!seconds) replica.state = Replica::State::stopped;
    replica.lag = std::max<Duration>(replica.lag, std::chrono::seconds{seconds.value_or(0)});
  }
}

/// A replica has the primary's accounts, so its URL need not repeat them.
Endpoint replica_endpoint(const std::string& url, const Endpoint& primary) {
  Endpoint endpoint = parse_endpoint(url);
  if (const auto user = primary.settings.find("user"); user != primary.settings.end()) {
    const bool same_user = endpoint.settings.insert(*user).first->second == user->second;
    if (same_user && endpoint.password.empty()) endpoint.password = primary.password;
  }
  return endpoint;
}

Replica mysql_replica(Session& session, const std::string& url, std::unique_ptr<Connection>& db) {
  const Endpoint endpoint = replica_endpoint(url, session.config.database);
  Replica replica{.name = to_string(endpoint)};
  try {
    if (!db) db = connect(endpoint, session.config.limits.lock_timeout, session.stop);
    read_lag(replica_status(*db), replica);
  } catch (const DatabaseError& error) {
    if (error.fault() == Fault::stopped) throw;
    const bool denied = db && error.fault() == Fault::privilege;
    replica.state = denied ? Replica::State::unreadable : Replica::State::missing;
    replica.reason = error.what();
    if (!denied) db.reset();
  }
  return replica;
}

std::vector<Replica> watched_replicas(Session& session, std::vector<std::unique_ptr<Connection>>& connections) {
  if (session.postgres()) return postgres_replicas(session);
  const std::vector<std::string>& urls = session.config.limits.replicas;
  connections.resize(urls.size());
  std::vector<Replica> replicas;
  replicas.reserve(urls.size());
  for (std::size_t i = 0; i < urls.size(); ++i) replicas.push_back(mysql_replica(session, urls[i], connections[i]));
  return replicas;
}

std::optional<Hold> hold_for(const Replica& replica, Duration max_lag) {
  if (replica.state == Replica::State::missing) {
    return Hold{"replica_missing", fmt::format("replica {} is missing: {}", replica.name, replica.reason)};
  }
  if (replica.state == Replica::State::stopped) {
    return Hold{"replica_lag", fmt::format("replica {} has stopped applying changes", replica.name)};
  }
  if (replica.lag > max_lag) {
    return Hold{"replica_lag", fmt::format("replica {} is {} behind, more than max_replica_lag ({})", replica.name,
                                           format_duration(replica.lag), format_duration(max_lag))};
  }
  return std::nullopt;
}

bool feeds_mysql_replicas(Session& session) {
  // Without the PROCESS privilege other users' threads are hidden, so the binary log is the only sign left.
  return session.db.value("SELECT @@log_bin").flag();
}

std::string clock_time(std::chrono::minutes time) {
  return fmt::format("{:02}:{:02}", time.count() / 60, time.count() % 60);
}

}  // namespace

std::optional<Hold> Throttle::hold() {
  if (Clock::now() < clear_until_) return std::nullopt;
  for (const Replica& replica : watched_replicas(session_, replicas_)) {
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
  static std::mutex mutex;
  static Clock::time_point spent_until;
  std::unique_lock lock(mutex);
  spent_until = std::max(spent_until, working_since_) + Duration{1s} * rows / *rate;
  const auto remaining = std::chrono::ceil<Duration>(spent_until - Clock::now());
  lock.unlock();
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
  if (!session.postgres() && session.config.limits.replicas.empty()) {
    if (!feeds_mysql_replicas(session)) return std::nullopt;
    return Problem{"the binary log is on, but no replica is watched, so lag pauses nothing",
                   "list the replicas' URLs in limits.replicas"};
  }
  std::vector<std::unique_ptr<Connection>> connections;
  for (const Replica& replica : watched_replicas(session, connections)) {
    if (replica.state != Replica::State::unreadable) continue;
    return Problem{
        fmt::format("the lag of replica {} cannot be read, so it pauses nothing: {}", replica.name, replica.reason),
        session.postgres()
            ? "GRANT pg_read_all_stats TO " + session.db.quote(session.db.value("SELECT current_user").text())
            : "on the replica, GRANT REPLICATION CLIENT (MariaDB: SLAVE MONITOR) ON *.* to ebbkeep's user"};
  }
  return std::nullopt;
}

}  // namespace ebbkeep
