#include <doctest/doctest.h>

#include "tests/support/aging.h"

namespace ebbkeep::test {
namespace {

TEST_CASE("pause: it is stored, listed in the history, and ended by resume") {
  for (const Backend backend : backends()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_aged(site, "t", 3, 3);
    site.configure(keeps_30_days("t"));
    const std::string reason = "it's {odd} $1 \\ \"text\"";
    CHECK(site.must({"pause", "--reason", reason, "--json"}).at("/pauses/0/reason") == reason);
    CHECK(site.must({"pause", "--table", "t", "--for", "2 hours"}).says("Deleting from t is paused by"));
    const Outcome partly = site.ebbkeep({"resume", "--table", "t"});
    CHECK(partly.status == 1);
    CHECK(partly.says("Deleting from every table is paused"));
    CHECK(site.must({"resume", "--json"}).size("/ended") == 1);
    CHECK(site.must({"resume"}).says("was not paused"));

    const Outcome history = site.must({"history", "--json"});
    CHECK(history.size("/runs") == 4);
    CHECK(history.at("/runs/0/summary") == "paused deleting: " + reason);
    CHECK(history.at("/runs/3/command") == "resume");
    CHECK(history.at("/runs/3/database_user").starts_with(site.user()));

    CHECK(site.ebbkeep({"pause", "--table", "misspelt"}).status == 64);
    CHECK(site.ebbkeep({"resume", "--table", "misspelt"}).status == 64);
    for (const char* length : {"2", "0 hours", "soon"}) CHECK(site.ebbkeep({"pause", "--for", length}).status == 64);
  }
}

}  // namespace
}  // namespace ebbkeep::test
