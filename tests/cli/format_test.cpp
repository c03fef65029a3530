// What an earlier release stored opens whole, and what a later one stored is refused.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "drivers/state/schema.h"
#include "tests/support/late_rows.h"

namespace ebbkeep::test {

TEST_CASE("format: an older one keeps its records and its queue, and gets this release's functions") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    INFO(to_string(backend));
    Site site(backend);
    declare_readings(site, "retention = \"100 years\"");
    enqueue(site, {reading(1, 0, R"("value":7)")});
    const std::string own = site.mysql() ? "ebbkeep_" : "ebbkeep.";
    const std::string records = fmt::format("SELECT * FROM {0}tables JOIN {0}retention USING (table_name)", own);
    const std::string before = site.text(records);
    // The tables have not changed since format 1.
    site.sql("UPDATE " + own + "format SET version = 1");
    if (!site.mysql()) site.sql("DROP FUNCTION ebbkeep.hand_over, ebbkeep.pending");

    site.must({"drain"});
    CHECK(site.number("SELECT max(version) FROM " + own + "format") == current_format);
    CHECK(site.text(records) == before);
    CHECK(site.number("SELECT value FROM readings") == 7);
    if (!site.mysql()) CHECK(site.number("SELECT ebbkeep.pending()") == 0);

    site.sql("INSERT INTO " + own + "format VALUES (" + std::to_string(current_format + 1) + ")");
    CHECK(site.ebbkeep({"purge"}).says("upgrade ebbkeep"));
  }
}

}  // namespace ebbkeep::test
