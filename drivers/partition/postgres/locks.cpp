#include "drivers/partition/postgres/locks.h"

#include <algorithm>
#include <random>

#include <fmt/core.h>

#include "core/online/pacing.h"
#include "core/text/text.h"

namespace ebbkeep::partition {
namespace {

using namespace std::chrono_literals;

/// No statement under these locks reads many rows. One that unexpectedly does is given up.
constexpr std::string_view longest_statement = "5s";

Duration deadlock_timeout(Connection& db) {
  return Duration{
      db.value("SELECT (extract(epoch FROM current_setting('deadlock_timeout')::interval) * 1e6)::bigint").integer()};
}

std::string lock_timeout(Duration limit) {
  return fmt::format("lock_timeout = {}", std::max<std::int64_t>(limit / 1ms, 10));
}

}  // namespace

// Citus sends the workers the whole message that holds a SET, so that must hold nothing else.
void set_everywhere(Connection& db, const std::vector<std::string>& settings) {
  db.run(fmt::format(
      "SET LOCAL citus.propagate_set_commands = local; SET LOCAL {}; SET LOCAL citus.propagate_set_commands = none",
      join(settings, "; SET LOCAL ")));
}

void lock_definition(Session& session, const std::string& table) {
  // Citus alters a table that refers to a reference table only over one connection to each worker.
  set_everywhere(session.db, {"citus.multi_shard_modify_mode = sequential", "statement_timeout = 0",
                              lock_timeout(deadlock_timeout(session.db) + 1s)});
  session.db.run(fmt::format("LOCK TABLE ONLY {} IN SHARE UPDATE EXCLUSIVE MODE", table));
}

void lock_out_application(Session& session, std::vector<std::string> locks, int attempt) {
  // A transaction that takes the same locks in another order defeats an attempt, so later ones try other orders.
  if (attempt % 2 == 1) std::ranges::shuffle(locks, std::mt19937(static_cast<unsigned>(attempt)));
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + lock_budget(attempt, session.config.limits, deadlock_timeout(session.db));
  const auto time_left = [&] { return lock_timeout(std::chrono::ceil<Duration>(deadline - Clock::now())); };
  for (const std::string& lock : locks) {
    set_everywhere(session.db, {time_left()});
    session.db.run(lock);
  }
  set_everywhere(session.db, {time_left(), fmt::format("statement_timeout = '{}'", longest_statement)});
}

}  // namespace ebbkeep::partition
