#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "drivers/retention/purge.h"
#include "tests/support/site.h"

// For retention tests: SQL that both dialects take, and runs made inside the test program.
namespace ebbkeep::test {

inline constexpr std::int64_t day = 86'400;

/// The two wire protocols, for what TimescaleDB makes no difference to.
std::vector<Backend> engines();

/// A FROM item whose column `n` counts from 1.
std::string series(const Site& site, std::int64_t count);
/// The time so many seconds ago; `seconds` is SQL.
std::string ago(const Site& site, const std::string& seconds);
std::string days_ago(const Site& site, int days);
/// The type of a column that holds an instant.
std::string instant_type(const Site& site);

/// Adds `(id, at)` rows: ids from 1, `old` of them from 40 to 50 days ago, oldest first, then `fresh` from the last
/// day.
void fill_aged(Site& site, const std::string& table, std::int64_t old, std::int64_t fresh);
/// Creates and fills `table (id, at)`, keyed by id. `more` is added to its column list.
void create_aged(Site& site, const std::string& table, std::int64_t old, std::int64_t fresh,
                 const std::string& more = "");
/// Declares a table that keeps 30 days by its column `at`.
std::string keeps_30_days(const std::string& table, const std::string& more = "");

/// Makes runs on the table `t` as the daemon does, keeping the cursor between them.
class Purger {
 public:
  explicit Purger(const Site& site);

  PurgeReport run(const PurgeOptions& options = {});
  Backlog backlog();
  Session& session() { return session_; }

 private:
  Config config_;
  std::unique_ptr<Connection> db_;
  Session session_;
  PurgeCursor cursor_;
};

}  // namespace ebbkeep::test
