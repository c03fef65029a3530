#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>

#include "tests/support/aging.h"

using namespace ebbkeep;
using namespace ebbkeep::test;
using doctest::Contains;

TEST_CASE("status gives many tables one line each, with those that need attention last") {
  Site site{Backend::postgres};
  std::string toml;
  for (int i = 10; i < 40; ++i) {
    site.sql(fmt::format("CREATE TABLE t{} (at timestamptz)", i));
    toml += fmt::format("[tables.t{}]\ntime_column = 'at'\nretention = '30 days'\n", i);
  }
  site.configure(toml);
  site.must({"ensure"});
  site.sql("ALTER TABLE t11 RENAME at TO other; INSERT INTO t12 VALUES ('2020-01-01')");

  const Outcome brief = site.ebbkeep({"status"});
  CAPTURE(brief.out);
  CHECK(brief.status == 1);
  CHECK(std::ranges::count(brief.out, '\n') < 36);
  CHECK(brief.out.find("\nt39 ") < brief.out.find("\nt11 "));
  CHECK(brief.says("no column at"));
  CHECK(brief.says("retention is behind"));
  CHECK(brief.says("29 ok, 1 blocked. 2 need attention"));
  CHECK(std::ranges::count(site.ebbkeep({"status", "--all"}).out, '\n') > 150);
  CHECK(site.must({"status", "--table", "t12"}).says("overdue by"));
  CHECK(site.ebbkeep({"status", "--json"}).size("/tables") == 30);
}

TEST_CASE("status shows a few tables in full, and mentions TimescaleDB only where it is wanted") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    site.sql("CREATE TABLE events (at timestamp NULL)");
    const std::string events = "[tables.events]\ntime_column = 'at'\nretention = '30 days'\n";
    site.configure(events);
    site.must({"ensure"});
    const Outcome plain = site.must({"status"});
    CHECK(plain.out.c_str() == Contains("30 days on at"));
    CHECK(plain.out.ends_with("): 1 ok.\n"));
    CHECK_FALSE(plain.says("TimescaleDB"));

    site.must({"pause", "--reason", "an audit"});
    CHECK(site.must({"status"}).out.c_str() == Contains("an audit; end that with: ebbkeep"));
    CHECK(site.must({"status", "--json"}).at("/tables/0/pause/reason") == "an audit");

    site.configure(events + "compress_after = '7 days'\n");
    CHECK(site.must({"status"}).says("TimescaleDB"));
  }
}

TEST_CASE("status gives all that a purge deleted, however many runs and passes it took") {
  for (const Backend backend : engines()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_aged(site, "t", 150, 5);
    site.configure(keeps_30_days("t", "batch = 10\nmax_batches = 2\n"));
    site.must({"purge", "--all"});
    CHECK(site.must({"status"}).says("deleted 150 rows"));
  }
}
