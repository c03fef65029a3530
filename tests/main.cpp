#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdlib>
#include <iostream>
#include <set>
#include <string>
#include <vector>

#include "tests/support/servers.h"

namespace {

struct Tally {
  int passed = 0;
  int failed = 0;
  int skipped = 0;
  bool ran = false;
} tally;

/// Counts a test that left something out as skipped, even if the rest of it passed.
class Counter : public doctest::IReporter {
 public:
  explicit Counter(const doctest::ContextOptions& /*options*/) {}

  void test_run_start() override { tally.ran = true; }
  void test_case_start(const doctest::TestCaseData& /*test*/) override {
    skips_before_ = ebbkeep::test::skips().size();
  }
  void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
    ++(!stats.testCaseSuccess                          ? tally.failed
       : ebbkeep::test::skips().size() > skips_before_ ? tally.skipped
                                                       : tally.passed);
  }

  void report_query(const doctest::QueryData& /*query*/) override {}
  void test_run_end(const doctest::TestRunStats& /*stats*/) override {}
  void test_case_reenter(const doctest::TestCaseData& /*test*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData& /*assertion*/) override {}
  void log_message(const doctest::MessageData& /*message*/) override {}
  void test_case_skipped(const doctest::TestCaseData& /*test*/) override {}

 private:
  std::size_t skips_before_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  setenv("RC_PARAMS", "seed=1", 0);  // RapidCheck would pick a new seed on each run.
  doctest::registerReporter<Counter>("counter", 1, false);
  const int status = doctest::Context{argc, argv}.run();
  if (!tally.ran) return status;
  if (tally.skipped > 0) {
    const std::vector<std::string> skips = ebbkeep::test::skips();
    std::cout << "*** " << tally.skipped << " tests were SKIPPED in whole or in part, for want of:\n";
    for (const std::string& what : std::set(skips.begin(), skips.end())) std::cout << "***   " << what << "\n";
  }
  std::cout << tally.passed << " passed, " << tally.failed << " failed, " << tally.skipped << " skipped\n";
  const bool strict = std::getenv("EBBKEEP_STRICT") != nullptr;
  return strict && tally.skipped > 0 ? EXIT_FAILURE : status;
}
