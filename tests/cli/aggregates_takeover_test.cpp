// Aggregates that exist as declared, although ebbkeep has no record of them.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/rollups.h"

namespace ebbkeep::test {
namespace {

TEST_CASE("after uninstall, ensure takes the aggregates over and keeps their history") {
  // Kept rows are older than every bucket's others, and so hide the loss of those.
  const std::string keeps_some = "\nkeep_where = \"value = 2\"";
  struct Shape {
    Backend backend;
    Stamp stamp;
    std::string keys;
    std::string samples;
  };
  for (const Shape& shape : std::vector<Shape>{{Backend::postgres, Stamp::instant, keeps_some, "count(*)"},
                                               {Backend::postgres, Stamp::milliseconds, "", "count(value)"},
                                               {Backend::timescale, Stamp::instant, keeps_some, "count(value)"},
                                               {Backend::timescale, Stamp::milliseconds, "", "count(*)"},
                                               {Backend::mysql, Stamp::zoneless, keeps_some, "count(*)"}}) {
    if (!available(shape.backend)) continue;
    INFO(to_string(shape.backend), shape.keys);
    Site site(shape.backend);
    Events events(site, shape.stamp);
    events.fill(60, 1);
    events.declare(replace_all(daily_sums(), "count(*)", shape.samples) + sums_of_daily("weekly", "1 week"),
                   "retention = \"25 days\"" + shape.keys);
    expire(site);
    site.must({"refresh"});
    const std::string days = events.stored();
    const std::string weeks = events.stored("weekly");
    site.must({"uninstall", "--yes"});

    CHECK(site.must({"ensure", "--dry-run"}).says("take over the existing"));
    site.must({"ensure"});
    CHECK(site.ebbkeep({"ensure", "--dry-run", "--detailed-exitcode"}).status == 0);
    site.must({"purge", "--all"});
    site.must({"refresh"});
    site.must({"refresh", "--all"});
    CHECK(events.stored() == days);
    CHECK(events.stored("weekly") == weeks);

    const std::int64_t before = site.number("SELECT sum(total) FROM weekly");
    site.must({"write", "events"}, events.json({events.today - 10 * day, 1, 100}));
    CHECK(events.total("daily", events.today - 10 * day) == "107");
    CHECK(site.number("SELECT sum(total) FROM weekly") == before + 100);
  }
}

TEST_CASE("rows that arrived while ebbkeep was uninstalled are counted, and another definition is not taken over") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    Events events(site);
    events.fill(20, 1);
    const std::string daily = replace_all(daily_sums(), "total =", "mean = \"avg(sqrt(value))\", total =");
    events.declare(daily);
    site.must({"ensure"});
    site.must({"refresh"});
    site.must({"uninstall", "--yes"});
    events.insert({{events.today - 10 * day, 1, 100}, {events.today - day, 1, 100}});

    events.declare(replace_all(daily, "sum(value)", "max(value)"));
    CHECK(site.ebbkeep({"ensure", "--dry-run"}).says(backend == Backend::timescale ? "rebuild" : "did not make"));

    events.declare(daily);
    site.must({"ensure"});
    site.must({"refresh"});
    CHECK(events.stored() == events.recomputed());
  }
}

TEST_CASE("an aggregate's retention spares another table of its name") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    for (const bool replaced : {false, true}) {
      INFO(to_string(backend), " ", replaced);
      Site site(backend);
      Events events(site);
      events.declare(daily_sums() + "retention = \"1 year\"");
      if (replaced) {
        site.must({"ensure"});
        site.sql("DROP TABLE daily");
      }
      site.sql(
          "CREATE TABLE daily (bucket timestamp NULL, note text); INSERT INTO daily VALUES ('2020-01-01', 'mine')");
      CHECK_FALSE(site.ebbkeep({"ensure", "--fix"}).says("retention 1 year"));
      CHECK(site.ebbkeep({"purge", "--all"}).status == 1);
      CHECK(site.count("daily") == 1);
    }
  }
}

}  // namespace
}  // namespace ebbkeep::test
