#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "tests/bench/bench.h"

namespace ebbkeep::bench {
namespace {

double scale = 1;
int missed_targets = 0;

std::map<std::string, void (*)()>& workloads() {
  static std::map<std::string, void (*)()> all;
  return all;
}

bool chosen(const std::string& name, const std::vector<std::string>& prefixes) {
  if (prefixes.empty()) return !name.starts_with("soak");
  return std::any_of(prefixes.begin(), prefixes.end(),
                     [&](const std::string& prefix) { return name.starts_with(prefix); });
}

int usage() {
  fmt::print(stderr, "usage: ebbkeep_bench [--scale F] [NAME-PREFIX]...\nworkloads:\n");
  for (const auto& [name, run] : workloads()) fmt::print(stderr, "  {}\n", name);
  return 64;
}

int run_workloads(const std::vector<std::string>& prefixes) {
  int ran = 0;
  int failed = 0;
  for (const auto& [name, run] : workloads()) {
    if (!chosen(name, prefixes)) continue;
    ++ran;
    fmt::print("{}\n", name);
    const std::size_t skips = test::skips().size();
    try {
      run();
    } catch (const std::exception& error) {
      ++failed;
      fmt::print("  FAILED: {}\n", error.what());
    }
    if (test::skips().size() > skips) fmt::print("  SKIPPED: {} is not installed\n", test::skips().back());
  }
  if (ran == 0) return usage();
  fmt::print("{} workloads at scale {}: {} failed, {} targets missed\n", ran, scale, failed, missed_targets);
  return failed == 0 ? 0 : 1;
}

}  // namespace

Workload::Workload(const char* name, void (*run)()) noexcept {
  workloads().emplace(name, run);
}

test::DatabaseServer& server(test::Backend backend) {
  static std::map<test::Backend, test::DatabaseServer> servers;
  return servers.try_emplace(backend, backend, test::ServerOptions{.durable = true}).first->second;
}

std::int64_t scaled(std::int64_t rows) {
  return std::max<std::int64_t>(1, std::llround(static_cast<double>(rows) * scale));
}

double timed(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median_of(int runs, const std::function<void()>& work) {
  return in_turns(runs, {[&] { return timed(work); }}).front();
}

std::vector<double> in_turns(int rounds, const std::vector<std::function<double()>>& contenders) {
  std::vector<std::vector<double>> seconds(contenders.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < contenders.size(); ++i) seconds[i].push_back(contenders[i]());
  }
  std::vector<double> medians;
  for (std::vector<double>& own : seconds) {
    std::ranges::sort(own);
    medians.push_back(own[own.size() / 2]);
  }
  return medians;
}

void compare(const std::string& what, double seconds, const std::string& baseline, double baseline_seconds,
             std::optional<double> target) {
  const double ratio = baseline_seconds / seconds;
  const bool missed = target && ratio < *target;
  missed_targets += missed ? 1 : 0;
  fmt::print("  {:<36} {:>8.3f} s   {:<28} {:>8.3f} s {:>8.2f}x{}\n", what, seconds, baseline, baseline_seconds, ratio,
             target ? fmt::format("   target {:.3g}x: {}", *target, missed ? "MISSED" : "met") : "");
}

void note(const std::string& what, const std::string& figure) {
  fmt::print("  {:<36} {}\n", what, figure);
}

void require(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error(what);
}

}  // namespace ebbkeep::bench

int main(int argc, char** argv) {
  using namespace ebbkeep::bench;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::vector<std::string> prefixes;
  for (int index = 1; index < argc; ++index) {
    const std::string word = argv[index];
    if (word == "--scale" && index + 1 < argc) {
      scale = std::atof(argv[++index]);
    } else {
      prefixes.push_back(word);
    }
    if (!(scale > 0) || (word.starts_with('-') && word != "--scale")) return usage();
  }
  return run_workloads(prefixes);
}
