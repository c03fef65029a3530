#include <doctest/doctest.h>
#include <fmt/core.h>

#include "config/load.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/catalog/inspect.h"
#include "tests/support/rollups.h"

namespace ebbkeep::test {
namespace {

TEST_CASE("only a real-time aggregate whose watermark is in the future is reported") {
  for (const Backend backend : backends({Backend::timescale})) {
    Site site(backend);
    Events events(site);
    events.declare("");
    site.must({"ensure"});
    events.fill(3, 0);
    const auto create = [&](const std::string& name, const std::string& materialized_only, const std::string& data) {
      site.sql(
          fmt::format("CREATE MATERIALIZED VIEW {} WITH (timescaledb.continuous, timescaledb.materialized_only = {}) "
                      "AS SELECT time_bucket('1 day', at), count(*) FROM events GROUP BY 1 WITH {}",
                      name, materialized_only, data));
    };
    create("hiding", "false", "DATA");
    create("empty", "false", "NO DATA");
    create("stored", "true", "DATA");
    const Config config = load_config({.file = site.config_file()}).config;
    const auto db = site.connect();
    Session session{*db, config, {}};
    const std::vector<AggregateProblem> found = future_watermarks(session, inspect_server(session));
    REQUIRE(found.size() == 1);
    CHECK(found[0].name == "public.hiding");
    CHECK(found[0].problem.fact.find(wall_time(events.today + day).substr(0, 10)) != std::string::npos);
  }
}

}  // namespace
}  // namespace ebbkeep::test
