#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/site.h"

// `ebbkeep_bench [--scale F] [NAME-PREFIX]...` runs the workloads whose names match, and prints a table of ratios.
// Without a prefix it runs all but `soak`.
namespace ebbkeep::bench {

/// Registers a workload: `const Workload purge{"retention/postgres/index", [] { ... }};`
struct Workload {
  Workload(const char* name, void (*run)()) noexcept;
};

/// A server with durable settings, started on first use and shared by the workloads.
test::DatabaseServer& server(test::Backend backend);

/// A row count times `--scale`.
std::int64_t scaled(std::int64_t rows);

/// Wall-clock seconds.
double timed(const std::function<void()>& work);
double median_of(int runs, const std::function<void()>& work);
/// The median seconds of each contender, which take turns, so that none alone has the server while it is cold.
std::vector<double> in_turns(int rounds, const std::vector<std::function<double()>>& contenders);

/// Prints ebbkeep's time beside a baseline's, with baseline / ebbkeep and the least that ratio should be.
void compare(const std::string& what, double seconds, const std::string& baseline, double baseline_seconds,
             std::optional<double> target = std::nullopt);

/// Prints any other figure.
void note(const std::string& what, const std::string& figure);

/// Fails the workload, and the program, when ebbkeep and a baseline disagree.
void require(bool condition, const std::string& what);

}  // namespace ebbkeep::bench
