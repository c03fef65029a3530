#include "core/purge/batch_size.h"

#include <doctest/doctest.h>

using namespace ebbkeep;
using namespace std::chrono_literals;

namespace {

/// The size after many batches that each cost `fixed`, plus `each` for every row.
std::int64_t settled(BatchSize& size, Duration fixed, Duration each) {
  for (int i = 0; i < 30; ++i) size.finished(size.rows(), fixed + each * size.rows());
  return size.rows();
}

}  // namespace

TEST_CASE("batches shrink when they are slow and grow back") {
  BatchSize size(5000);
  CHECK(settled(size, 1ms, 1us) == 5000);
  const std::int64_t slow = settled(size, 1ms, 1ms);
  CHECK(slow <= 250);
  CHECK(slow >= 100);
  CHECK(settled(size, 1ms, 1us) == 5000);
}

TEST_CASE("a cost that does not depend on the rows does not shrink batches for good") {
  BatchSize size(5000);
  CHECK(settled(size, 2s, 1us) == 5000);
}

TEST_CASE("after a statement timeout batches stay well within it") {
  BatchSize size(5000);
  CHECK(size.timed_out(100ms));
  CHECK(size.rows() < 5000);
  CHECK(settled(size, 0ms, 100us) <= 500);
  while (size.rows() > 1) CHECK(size.timed_out(100ms));
  CHECK_FALSE(size.timed_out(100ms));
}

TEST_CASE("only a first batch starts small") {
  BatchSize size(5000);
  size.start_small();
  CHECK(size.rows() < 100);
  settled(size, 1ms, 1us);
  size.start_small();
  CHECK(size.rows() == 5000);
}
