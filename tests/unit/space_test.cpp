#include "core/online/space.h"

#include <doctest/doctest.h>

#include <random>

using namespace ebbkeep;

TEST_CASE("a compact size never exceeds the present one, and grows with the rows that stay") {
  std::mt19937 random(1);
  const auto up_to = [&](double most) { return std::uniform_real_distribution<double>(0, most)(random); };
  for (int round = 0; round < 500; ++round) {
    HeapShape heap{.table_bytes = static_cast<std::int64_t>(up_to(1e9)),
                   .rows = up_to(1e7),
                   .row_width = 24 + up_to(2000),
                   .toast_width = round % 2 == 0 ? 0 : up_to(1e5),
                   .fill = 0.1 + up_to(0.9),
                   .indexes = {{.bytes = 80'000'000, .key_width = up_to(100)}, {.bytes = 20'000'000}}};
    heap.staying_rows = up_to(heap.rows);
    const CompactSize some = compact_heap_size(heap);
    heap.staying_rows = heap.rows;
    const CompactSize all = compact_heap_size(heap);
    CHECK(some.bytes <= all.bytes);
    CHECK(all.bytes <= heap.table_bytes + 100'000'000);
    CHECK(some.largest_index <= some.bytes);
  }
}

TEST_CASE("only a clear gain is worth a rebuild, and only a large one a mention") {
  CHECK(PartSpace{.bytes = 10 << 20, .compact = {8 << 20}}.worth_rebuilding());
  CHECK_FALSE(PartSpace{.bytes = 10 << 20, .compact = {9 << 20}}.worth_rebuilding());
  CHECK_FALSE(PartSpace{.bytes = 100 << 10, .compact = {0}}.worth_rebuilding());
  CHECK(worth_mentioning(500 << 20, 1000 << 20));
  CHECK_FALSE(worth_mentioning(100 << 20, 1000 << 20));
  CHECK_FALSE(worth_mentioning(1 << 20, 1 << 20));
}
