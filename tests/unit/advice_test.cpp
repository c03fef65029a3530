#include "core/compression/advice.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "core/model/layout.h"
#include "core/online/pacing.h"

using namespace ebbkeep;
using namespace std::chrono_literals;

namespace {

Layout layout(std::string_view segmentby, std::string_view orderby) {
  return {parse_columns(segmentby), parse_order(orderby)};
}

bool offers(const std::vector<Layout>& layouts, const Layout& wanted) {
  return std::ranges::any_of(layouts, [&](const Layout& each) { return same_layout(each, wanted); });
}

}  // namespace

TEST_CASE("advice: candidates segment by few values and order by many") {
  const auto layouts = candidate_layouts(
      {{"id", true, 4e5}, {"entity", true, 12}, {"itemid", true, 2e5}, {"op", false, 2}, {"constant", true, 1}}, 4e5,
      "t");
  CHECK(layouts.size() == 3);
  CHECK(offers(layouts, layout("entity", "t DESC")));
  CHECK(offers(layouts, layout("entity", "itemid, t DESC")));
  CHECK(offers(layouts, layout("itemid, entity", "t DESC")));

  CHECK(offers(candidate_layouts({{"itemid", true, 2e5}, {"entity", false, 12}}, 4e5, "t"),
               layout("entity", "itemid, t DESC")));
  CHECK(offers(candidate_layouts({{"device", true, 200}}, 4e5, "t"), layout("", "device, t DESC")));
  CHECK(candidate_layouts({}, 10, "t") == std::vector{layout("", "t DESC")});
}

TEST_CASE("advice: the best layout serves most filters among the nearly smallest") {
  const std::vector<ColumnProfile> columns{{"url", true, 60}, {"token", true, 12}};
  const auto verdicts = [&](double narrow, double wide) {
    std::vector<Trial> trials{{.layout = layout("url", "t DESC"), .ratio = narrow, .rows_per_batch = 900},
                              {.layout = layout("url, token", "t DESC"), .ratio = wide, .rows_per_batch = 300}};
    judge(trials, columns);
    return std::string(to_string(trials[0].verdict)) + " " + std::string(to_string(trials[1].verdict));
  };
  CHECK(verdicts(7.72, 6.95) == "good best");
  CHECK(verdicts(7.72, 3) == "best poor");
  CHECK(verdicts(6.76, 0.5) == "best grows");
  CHECK(verdicts(0.9, 0.5) == "grows grows");

  std::vector<Trial> unindexed{{.layout = layout("", "device, t DESC"), .ratio = 4},
                               {.layout = layout("device", "t DESC"), .ratio = 3.8}};
  judge(unindexed, {{"id", true, 1e5}, {"device", false, 200}});
  CHECK(to_string(unindexed[1].verdict) == "best");
}

TEST_CASE("advice: a column moves out of the part that is not declared") {
  const Layout live = layout("a", "b, t DESC");
  CHECK(adopted_layout(live, {.segmentby = {{"b"}}}, "t") == layout("b", "t DESC"));
  CHECK(adopted_layout(live, {.orderby = parse_order("a, t")}, "t") == layout("", "a, t"));
  CHECK(adopted_layout(std::nullopt, {.segmentby = {{"b"}}}, "t") == Layout{.segmentby = {{"b"}}});
}

TEST_CASE("advice: the time column is told by type, then by key, then by index") {
  Relation relation{
      .columns = {{.name = "id", .time_kind = TimeKind::integer}, {.name = "a", .time_kind = TimeKind::local}}};
  CHECK(evident_time_column(relation) == "a");
  relation.columns.push_back({.name = "b", .time_kind = TimeKind::instant});
  CHECK_FALSE(evident_time_column(relation));
  relation.indexes.push_back({.columns = {"a"}});
  CHECK(evident_time_column(relation) == "a");
  relation.indexes.push_back({.columns = {"id", "b"}, .unique = true});
  CHECK(evident_time_column(relation) == "b");
}

TEST_CASE("advice: chunks are chosen by weight, and distinct values estimated") {
  CHECK(spread_by_weight({1, 10, 10, 10, 1}, 3) == std::vector<std::size_t>{1, 2, 3});
  CHECK(spread_by_weight({0, 0}, 2).empty());
  CHECK(estimate_distinct(1e6, 3e4, 12, 0) == 12);
  CHECK(estimate_distinct(1e6, 3e4, 3e4, 3e4) == doctest::Approx(1e6));
}

TEST_CASE("advice: any sample is bounded, and never thins a segment to less than several batches") {
  std::mt19937 random(1);
  const auto up_to = [&](double most) { return std::ceil(std::pow(most, std::uniform_real_distribution()(random))); };
  for (int round = 0; round < 2000; ++round) {
    const double rows = up_to(1e10);
    const double segments = up_to(rows);
    const SamplePlan plan = plan_sample(rows, up_to(1e6), segments);
    const double sorted = rows * plan.segments * plan.rows;
    REQUIRE(sorted <= most_sorted_rows + 1);
    REQUIRE(sorted * plan.batches <= 50'001);
    REQUIRE(sorted * plan.batches >= std::min(rows, 3000.0) - 1);
    REQUIRE((plan.rows == 1 || rows / segments * plan.rows >= 10 * batch_rows));
  }
}

TEST_CASE("online: pieces follow the size of rows and the allowed rate") {
  const HeapSize heap{.pages = 10'000, .bytes = std::int64_t{10'000} * 8192, .rows = 500'000};
  CHECK(pages_per_piece(heap, {}) == 512);
  CHECK(pages_per_piece(heap, {.max_rows_per_second = 1000}) == 20);
  CHECK(pages_per_piece({.pages = 10, .bytes = std::int64_t{1} << 30}, {}) == 1);
  CHECK(pages_per_piece({}, {.max_rows_per_second = 1}) == 1);
  CHECK(builds_indexes_last(heap, {}));
  CHECK_FALSE(builds_indexes_last(heap, {.max_rows_per_second = 1000}));
  CHECK_FALSE(builds_indexes_last({.pages = 10'000'000}, {}));
}

TEST_CASE("online: lock attempts grow to the lock timeout, and end before a deadlock check") {
  CHECK(lock_budget(0, {}, 1s).count() == 125'000);
  CHECK(lock_budget(9, {}, 1s).count() == 500'000);
  CHECK(lock_budget(9, {.lock_timeout = 10s}, 1s).count() == 500'000);
  CHECK(lock_budget(9, {.lock_timeout = 100ms}, 1s).count() == 100'000);
}
