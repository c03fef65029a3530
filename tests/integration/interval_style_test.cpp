#include <doctest/doctest.h>
#include <fmt/format.h>

#include "tests/support/site.h"

using namespace ebbkeep;
using namespace ebbkeep::test;

TEST_CASE("an interval means the same to ebbkeep and to PostgreSQL, in every IntervalStyle") {
  Site site{Backend::postgres};
  site.sql(R"(
    SELECT setseed(0.5);
    CREATE TABLE spans AS
    SELECT months, days, micros, make_interval(months => months, days => days) + micros * interval '1 us' AS span
    FROM (SELECT (n & 1) * (random() * 40)::int AS months, (n >> 1 & 1) * (random() * 400)::int AS days,
                 (n >> 2 & 1) * (random() * 200000)::bigint * 1000000 + (n >> 3 & 1) * (random() * 999999)::int AS micros
          FROM generate_series(0, 159) n) parts)");
  for (const std::string style : {"postgres", "postgres_verbose", "sql_standard", "iso_8601"}) {
    const auto printed =
        site.sql(fmt::format("SET IntervalStyle = {}; SELECT span::text, months, days, micros FROM spans", style));
    REQUIRE(printed.rows.size() == 160);
    for (const auto& row : printed.rows) {
      CAPTURE(row[0].text());
      const auto read = parse_interval(row[0].text());
      CHECK(read == Interval{static_cast<int>(row[1].integer()), static_cast<int>(row[2].integer()), row[3].integer()});
      CHECK(site.sql("SELECT $1::interval::text", {to_string(read)}).rows[0][0].text() == row[0].text());
    }
  }
  for (const std::string text :
       {"1.5 years", "1.25 months", "2.5 weeks", "0.1 days", "1.5 hours", "1 day 12:30", "P1.5D", "P2W"}) {
    CAPTURE(text);
    CHECK(parse_interval(site.sql("SELECT $1::interval::text", {text}).rows[0][0].text()) == parse_interval(text));
  }
}
