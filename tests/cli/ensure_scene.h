#pragma once

#include <string>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/site.h"

// What the tests of ensure, drift and the daemon share.
namespace ebbkeep::test {

/// A table `(id, at, v)` with one row for each of the last `days` days, each an hour short of a whole number of days.
inline void create_days(Site& site, const std::string& table, int days) {
  site.sql(fmt::format("CREATE TABLE {} (id int NOT NULL, at {} NOT NULL, v int, PRIMARY KEY (id, at))", table,
                       site.mysql() ? "timestamp" : "timestamptz"));
  std::string rows;
  for (int day = 1; day <= days; ++day) {
    rows += fmt::format("{}({}, now() - INTERVAL '{}' HOUR, 1)", day == 1 ? "" : ", ", day, day * 24 - 1);
  }
  if (days > 0) site.sql(fmt::format("INSERT INTO {} VALUES {}", table, rows));
}

inline std::string declare(const std::string& table, const std::string& keys) {
  return fmt::format("[tables.\"{}\"]\ntime_column = \"at\"\n{}\n", table, keys);
}

/// `kind:risk` for each step of a table's plan.
inline std::string steps_of(const Outcome& outcome, int table = 0) {
  std::string text;
  const std::string steps = fmt::format("/tables/{}/steps", table);
  for (std::size_t i = 0; i < outcome.size(steps); ++i) {
    text += fmt::format("{}{}:{}", i == 0 ? "" : " ", outcome.at(fmt::format("{}/{}/kind", steps, i)),
                        outcome.at(fmt::format("{}/{}/risk", steps, i)));
  }
  return text;
}

inline Outcome dry_run(const Site& site) {
  return site.ebbkeep({"ensure", "--dry-run", "--json", "--detailed-exitcode"});
}

inline void check_in_line(const Site& site) {
  const Outcome plan = site.ebbkeep({"ensure", "--dry-run", "--detailed-exitcode"});
  CHECK_MESSAGE(plan.status == 0, (plan.out + plan.err));
}

/// One field of a table's native job.
inline std::string job_field(Site& site, const std::string& table, const std::string& policy,
                             const std::string& field) {
  return site.text(fmt::format(
      "SELECT {} FROM timescaledb_information.jobs WHERE hypertable_name = '{}' AND proc_name = 'policy_{}'", field,
      table, policy));
}

}  // namespace ebbkeep::test
