#include <algorithm>

#include <fmt/core.h>

#include "tests/bench/bench.h"

namespace ebbkeep::bench {
namespace {

double best_of_three(const test::Site& site, const std::vector<std::string>& command) {
  double best = site.must(command).seconds;
  for (int again = 0; again < 2; ++again) best = std::min(best, site.must(command).seconds);
  return best;
}

/// Seconds for each command on a database with this many declared tables.
std::vector<std::pair<std::string, double>> measure(test::Backend backend, std::int64_t tables) {
  test::Site site(server(backend), backend);
  std::string toml;
  for (std::int64_t table = 0; table < tables; ++table) {
    site.sql(fmt::format(
        "CREATE TABLE t{0} (id int, at {1} NOT NULL, PRIMARY KEY (at, id)); INSERT INTO t{0} VALUES (1, now())", table,
        site.mysql() ? "timestamp" : "timestamptz"));
    toml += fmt::format("[tables.t{}]\ntime_column = \"at\"\ncompress_after = \"30 days\"\nretention = \"1 year\"\n",
                        table);
  }
  site.configure(toml);
  // Thousands of new jobs would all start at once, and it is not they that are being timed.
  if (backend == test::Backend::timescale) site.admin("SELECT _timescaledb_functions.stop_background_workers()");
  if (!site.mysql()) site.admin("ANALYZE");
  std::vector<std::pair<std::string, double>> times{
      {"ensure --dry-run, all pending", best_of_three(site, {"ensure", "--dry-run"})}};
  times.emplace_back("first ensure", site.must({"ensure"}).seconds);
  if (!site.mysql()) site.admin("ANALYZE");
  times.emplace_back("ensure --dry-run, in line", best_of_three(site, {"ensure", "--dry-run", "--detailed-exitcode"}));
  times.emplace_back("drift check (ensure)", best_of_three(site, {"ensure"}));
  times.emplace_back("status", best_of_three(site, {"status"}));
  return times;
}

void scale_up(test::Backend backend) {
  if (!test::available(backend)) return;
  const std::int64_t few = scaled(100);
  const auto small = measure(backend, few);
  const auto large = measure(backend, 10 * few);
  for (std::size_t i = 0; i < small.size(); ++i) {
    compare(fmt::format("{}, {} tables", large[i].first, 10 * few), large[i].second, fmt::format("10 x {} tables", few),
            10 * small[i].second, 0.8);
  }
}

const Workload postgres{"catalog/postgres", [] { scale_up(test::Backend::postgres); }};
const Workload timescale{"catalog/timescale", [] { scale_up(test::Backend::timescale); }};
const Workload mysql{"catalog/mysql", [] { scale_up(test::Backend::mysql); }};

}  // namespace
}  // namespace ebbkeep::bench
