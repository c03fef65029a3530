#include <algorithm>
#include <random>
#include <stdexcept>

#include <doctest/doctest.h>

#include "core/drain/bisect.h"
#include "core/drain/blame.h"
#include "core/drain/id_list.h"
#include "core/drain/write_strategy.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "core/time/written_time.h"
#include "drivers/queue/json_row.h"

namespace ebbkeep {
namespace {

struct Bisection {
  std::vector<std::size_t> passed;
  std::vector<std::size_t> rejected;
  std::size_t attempts = 0;
  std::size_t work = 0;  ///< Items looked at, by an attempt that stops at the first bad one.
};

Bisection bisect_all(const std::vector<bool>& bad, std::size_t largest) {
  Bisection found;
  const auto attempt = [&](std::size_t first, std::size_t last) {
    ++found.attempts;
    REQUIRE(last - first <= largest);
    for (std::size_t item = first; item < last; ++item) {
      ++found.work;
      if (!bad[item]) continue;
      if (last - first == 1) found.rejected.push_back(item);
      return false;
    }
    for (std::size_t item = first; item < last; ++item) found.passed.push_back(item);
    return true;
  };
  REQUIRE(bisect_failures(bad.size(), largest, attempt, [] { return true; }) == bad.size());
  return found;
}

std::string refusal(const std::string& text) {
  try {
    return "accepted " + parse_row(1, text).json();
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
}

ChunkLoad load_of(std::int64_t batches, std::int64_t rows_each, double corrections) {
  return {.stored_rows = 600'000, .touches = {{batches, rows_each}}, .corrections = corrections};
}

}  // namespace

TEST_CASE("bisection passes every good item once and in order, and rejects exactly the bad ones") {
  std::mt19937 random(4);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<bool> bad(random() % 200);
    const auto one_in = 1 + random() % 40;
    Bisection expected;
    for (std::size_t item = 0; item < bad.size(); ++item) {
      bad[item] = random() % one_in == 0;
      (bad[item] ? expected.rejected : expected.passed).push_back(item);
    }
    const Bisection found = bisect_all(bad, 1 + random() % 300);
    CHECK(found.passed == expected.passed);
    CHECK(found.rejected == expected.rejected);
  }
}

TEST_CASE("bisection costs one attempt when all is well, and little with one bad item in a hundred") {
  std::vector<bool> bad(20'000);
  CHECK(bisect_all(bad, bad.size()).attempts == 1);
  std::mt19937 random(4);
  for (auto&& item : bad) item = random() % 100 == 0;
  const Bisection found = bisect_all(bad, bad.size());
  CHECK(found.attempts < 11 * found.rejected.size());
  CHECK(found.work < 2 * bad.size());
  CHECK(bisect_all(std::vector<bool>(1000, true), 1000).attempts < 1020);
}

TEST_CASE("a list of ids gives back what it was given, in about a byte each when they are close") {
  std::mt19937_64 random(4);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<std::int64_t> ids(random() % 300);
    for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random()) >> (trial % 64);
    std::ranges::sort(ids);
    IdList whole;
    for (const std::int64_t id : ids) whole.push_back(id);
    IdRange list = whole.all();
    for (auto next = ids.begin(); next != ids.end();) {
      CHECK(list.front() == *next);
      const std::size_t count = random() % 50;
      const std::vector<std::int64_t> sample = list.sample(count);
      CHECK(std::ranges::includes(next, ids.end(), sample.begin(), sample.end()));
      const std::vector<std::int64_t> taken = list.take(count);
      REQUIRE(std::ssize(taken) == std::min(static_cast<std::ptrdiff_t>(count), ids.end() - next));
      CHECK(sample.size() == taken.size());
      CHECK(std::equal(taken.begin(), taken.end(), next));
      next += std::ssize(taken);
    }
    CHECK(list.empty());
  }
  IdList close;
  for (std::int64_t id = 0; id < 100'000; ++id) close.push_back(5'000'000'000 + id * 4);
  CHECK(close.bytes() < 140'000);
}

TEST_CASE("a chunk is opened only when writing into it would decompress most of it") {
  CHECK(choose_strategy(load_of(100, 1, 0.5)) == WriteStrategy::direct);
  CHECK(choose_strategy(load_of(6, 400, 0.5)) == WriteStrategy::direct);
  CHECK(choose_strategy(load_of(600, 8, 0.5)) == WriteStrategy::open);
  CHECK(choose_strategy(load_of(600, 8, 0)) == WriteStrategy::direct);
  ChunkLoad unindexed = load_of(600, 8, 0);
  unindexed.lookups = 200;
  CHECK(choose_strategy(unindexed) == WriteStrategy::open);
  CHECK(direct_batch(load_of(600, 8, 1)) == 250);
  CHECK(direct_batch(load_of(6, 400, 1)) > 2400);
}

TEST_CASE("times are read as ISO 8601 writes them") {
  const auto utc = [](const char* text) {
    const auto time = read_iso_time(text);
    return time ? format_instant(time->wall - time->offset.value_or(Duration{})) : "none";
  };
  CHECK(utc("2024-02-29") == "2024-02-29T00:00:00Z");
  CHECK(utc("2024-02-29 10:11") == "2024-02-29T10:11:00Z");
  CHECK(utc("2024-02-29T10:11:12+05:30") == "2024-02-29T04:41:12Z");
  CHECK(utc("2024-02-29 10:11:12 -0330") == "2024-02-29T13:41:12Z");
  CHECK(utc("2024-02-29T10:11:12.9999999Z") == "2024-02-29T10:11:13Z");
  for (const char* text : {"", "2023-02-29", "01/02/2024", "2024-01-01T", "2024-01-01 25:00", "2024-01-01 10:00+1",
                           "2024-01-01 10:00 CET", "0000-01-01", "2024-x"}) {
    CHECK(utc(text) == "none");
  }
  CHECK(read_unix_time("1700000000.000001").value().time_since_epoch().count() == 1'700'000'000'000'001);
  CHECK(read_unix_time("1700000000500", 1000).value().time_since_epoch().count() == 1'700'000'000'500'000);
  CHECK_FALSE(read_unix_time("1700000000500"));
  CHECK_FALSE(read_unix_time("nan"));
}

TEST_CASE("a date is ambiguous unless it starts with its year or names its month") {
  for (const char* text : {"04.03.2026 12:00", "04/03/2026", "4/3/26", "04-03-2026", "4. 3. 2026", "Wed 04/03/2026",
                           "[2026-03-01,04/03/2026)", R"(["04/03/2026"])"}) {
    CHECK_MESSAGE(has_ambiguous_date(text), std::string(text));
  }
  for (const char* text : {"2026-03-04", "2026/03/04 12:00", "20260304", "4 March 2026", "Mar 4 2026 12:00:00.25 -03",
                           "today", "1772625600.5", R"(["2026-03-04 12:00:00-03"])"}) {
    CHECK_MESSAGE(!has_ambiguous_date(text), std::string(text));
  }
}

TEST_CASE("an error is a row's own when other rows can be written, and the table's when many meet it") {
  for (const ErrorKind kind : {ErrorKind::bad_data, ErrorKind::raised, ErrorKind::other}) {
    CHECK(is_rows_own({.kind = kind, .neighbour_written = true, .same_errors = 400}));
    CHECK(is_rows_own({.kind = kind, .written_earlier = true, .all_tried = true, .same_errors = 3}));
    CHECK_FALSE(is_rows_own({.kind = kind, .all_tried = true, .same_errors = 9}));
    CHECK_FALSE(is_rows_own({.kind = kind}));
    CHECK(is_rows_own({.kind = kind, .written_earlier = true, .same_errors = 500}) == (kind == ErrorKind::bad_data));
    CHECK(is_rows_own({.kind = kind, .all_tried = true, .same_errors = 1}) == (kind == ErrorKind::bad_data));
    CHECK(is_rows_own({.kind = kind, .all_tried = true}) == (kind != ErrorKind::other));
  }
}

TEST_CASE("a JSON row keeps its numbers exact, and a bad one is refused with the cause") {
  const std::string exact = R"({"a":123456789012345678901234567890.10,"b":[1,{"c":"\":[","d":[]},null,1e2],"e":"é\n"})";
  CHECK(refusal(exact) == "accepted " + exact);
  const auto nested = [](std::size_t levels) {
    return "{\"a\":" + std::string(levels - 1, '[') + std::string(levels - 1, ']') + "}";
  };
  CHECK(refusal(nested(64)) == "accepted " + nested(64));
  CHECK(refusal(nested(65)) == "it is nested more than 64 levels deep");
  CHECK(refusal("[{}]") == "it is not a JSON object");
  CHECK(refusal("7") == "it is not a JSON object");
  CHECK(refusal(R"({"a":1,"a":2})") == "it names the column \"a\" twice");
  CHECK(refusal(R"({"a":1} {"a":2})").starts_with("not valid JSON at byte 9"));
  CHECK(refusal("{\"a\":\"\xE9\"}").find("UTF-8") != std::string::npos);
  CHECK(refusal(std::string("{}\0{}", 5)).find("NUL") != std::string::npos);
}

}  // namespace ebbkeep
