#include "drivers/partition/postgres/locks.h"

#include <algorithm>
#include <random>

#include <fmt/core.h>

#include "core/online/pacing.h"

namespace ebbkeep::partition {
namespace {

using namespace std::chrono_literals;

/// No statement under these locks reads many rows. One that unexpectedly does is given up.
constexpr std::string_view longest_statement = "5s";

Duration deadlock_timeout(Connection& db) {
  return Duration{
      db.value("SELECT (extract(epoch FROM current_setting('deadlock_timeout')::interval) * 1e6)::bigint").integer()};
}

std::string lock_timeout_sql(Duration limit) {
  return fmt::format("SET LOCAL lock_timeout = {}", std::max<std::int64_t>(limit / 1ms, 10));
}

}  // namespace

void lock_definition(Session& session, const std::string& table) {
  session.db.run(fmt::format("SET LOCAL statement_timeout = 0; {}; LOCK TABLE ONLY {} IN SHARE UPDATE EXCLUSIVE MODE",
                             lock_timeout_sql(deadlock_timeout(session.db) + 1s), table));
}

void lock_out_application(Session& session, std::vector<std::string> locks, int attempt) {
  // A transaction that takes the same locks in another order defeats an attempt, so later ones try other orders.
  if (attempt % 2 == 1) std::ranges::shuffle(locks, std::mt19937(static_cast<unsigned>(attempt)));
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + lock_budget(attempt, session.config.limits, deadlock_timeout(session.db));
  const auto time_left = [&] { return lock_timeout_sql(std::chrono::ceil<Duration>(deadline - Clock::now())); };
  for (const std::string& lock : locks) session.db.run(time_left() + "; " + lock);
  session.db.run(fmt::format("{}; SET LOCAL statement_timeout = '{}'", time_left(), longest_statement));
}

std::optional<std::int64_t> lasting_snapshot(Session& session) {
  Value older;
  for (int looks = 6;; --looks) {
    session.db.run("SELECT pg_stat_clear_snapshot()");
    const Row holders = session.db.row(sql_file("partition/postgres/snapshots.sql"), {older});
    older = holders["transactions"];
    if (older.null() || looks == 0) return holders["process"].maybe_integer();
    session.sleep(10ms);
  }
}

}  // namespace ebbkeep::partition
