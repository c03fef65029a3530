#include <doctest/doctest.h>

#include "tests/support/site.h"

namespace ebbkeep::test {
namespace {

TEST_CASE("a test site is owned by an ordinary role, on the backend that it claims") {
  for (const Backend backend : backends()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    CHECK_THROWS_AS(site.sql("CREATE USER " + site.user() + "_other"), DatabaseError);
    if (site.mysql()) continue;
    CHECK(site.count("pg_extension WHERE extname = 'timescaledb'") == (backend == Backend::postgres ? 0 : 1));
    if (backend == Backend::apache) CHECK(site.text("SHOW timescaledb.license") == "apache");
  }
}

}  // namespace
}  // namespace ebbkeep::test
