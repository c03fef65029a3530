#include "core/online/space.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "core/online/pacing.h"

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

TEST_CASE("the ranges that are verified hold each page once, except those omitted") {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const auto pages = static_cast<std::int64_t>(random() % 20'000);
    std::vector<PageRange> omitted;
    for (std::int64_t first = 0, end = 0; first < pages; first = end) {
      end = std::min(pages, first + 1 + static_cast<std::int64_t>(random() % 3000));
      if (random() % 2 == 0) omitted.push_back({first, end});
    }
    std::vector<PageRange> all = page_ranges({.pages = pages, .bytes = pages * 8192}, omitted);
    all.insert(all.end(), omitted.begin(), omitted.end());
    std::ranges::sort(all, {}, &PageRange::first);
    std::int64_t next = 0;
    for (const PageRange& range : all) {
      REQUIRE(range.first == next);
      REQUIRE(range.end > range.first);
      next = range.end;
    }
    CHECK(next == 0xFFFFFFFF);
  }
}
