// Draining a queue that a Pramnos application fills.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include "tests/support/late_rows.h"

namespace ebbkeep::test {
namespace {

const std::string presets_queue = "[queue]\ntable = 'pramnos.deferredwrites'";

void create_queue(Site& site, const std::string& name) {
  site.sql(fmt::format(
      "CREATE TABLE {0} (id serial PRIMARY KEY, tablename varchar(100), targetdate {1}, data json, "
      "status smallint DEFAULT 0, createdat timestamp DEFAULT now(), processedat {1} NULL, errormessage text)",
      name, site.mysql() ? "datetime" : "timestamp"));
}

void defer(Site& site, const std::string& queue, const std::string& row) {
  site.sql("INSERT INTO " + queue + " (tablename, targetdate, data) VALUES ('readings', '2024-01-01', $1)", {row});
}

}  // namespace

TEST_CASE("drain: a Pramnos row is stored as Pramnos's own drain stores it") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site(backend);
    create_queue(site, "deferredwrites");
    declare_readings(site, presets_queue);
    site.sql(site.mysql() ? "ALTER TABLE readings ADD meta json" : "ALTER TABLE readings ADD meta jsonb");
    site.folder().write("ebbkeep.d/update.toml", "[tables.readings]\nconflict_update = ['value', 'note', 'meta']");
    defer(site, "deferredwrites", reading(1, 0, R"("value":1,"note":true,"meta":"{\"ok\": true}")"));
    defer(site, "deferredwrites", reading(2, 0, R"("value":1,"note":"replaced","meta":"[1]")"));
    defer(site, "deferredwrites", reading(2, 0, R"("value":2)"));
    defer(site, "deferredwrites", reading(3, 0, R"("value":1,"meta":"not JSON")"));
    // ebbkeep's own rows in that queue keep their meaning.
    const std::string own = reading(
        4, 0, site.mysql() ? R"("value":1,"note":"kept","meta":"\"[1]\"")" : R"("value":1,"note":"kept","meta":"[1]")");
    CHECK(site.must({"write", "readings"}, own + "\n" + reading(4, 0, R"("value":4)")).says("queued 2"));
    CHECK(site.ebbkeep({"drain"}).says("wrote 5 rows, 1 failed"));
    CHECK(site.text("SELECT value, note, meta FROM readings ORDER BY device") ==
          fmt::format("1|{}|{{\"ok\": true}}\n2|none|NULL\n4|kept|\"[1]\"", site.mysql() ? "1" : "true"));
  }
}

TEST_CASE("drain: the preset finds Pramnos's queue in either place, and the application's migrations still run") {
  Site site(Backend::postgres);
  create_queue(site, "public.deferredwrites");
  defer(site, "deferredwrites", reading(1, 0, R"("value":1)"));
  declare_readings(site, presets_queue);
  CHECK(site.must({"drain", "--status", "--json"}).number("/tables/0/pending") == 1);

  site.sql(
      "ALTER TABLE deferredwrites ALTER data TYPE jsonb, ALTER tablename TYPE varchar(200), ALTER status TYPE integer;"
      "CREATE SCHEMA pramnos; ALTER TABLE deferredwrites SET SCHEMA pramnos");
  CHECK(site.text("SELECT ebbkeep.write('readings', '" + reading(1, 0, R"("value":2)") + "')") == "f");
  CHECK(site.number("SELECT ebbkeep.pending()") == 2);

  create_queue(site, "public.deferredwrites");
  defer(site, "public.deferredwrites", reading(2, 0, R"("value":3)"));
  CHECK(site.must({"drain", "--status", "--json"}).number("/tables/0/pending") == 3);
  CHECK(site.must({"drain"}).says("wrote 3 rows"));
  site.sql("DROP TABLE public.deferredwrites, pramnos.deferredwrites");
  CHECK(site.text("SELECT ebbkeep.write('readings', '" + reading(3, 0, R"("value":4)") + "')") == "t");
  CHECK(site.number("SELECT sum(value) FROM readings") == 9);
}

TEST_CASE("ebbkeep.write: a direct write supersedes a row that Pramnos failed under another time") {
  Site site(Backend::postgres);
  create_queue(site, "public.deferredwrites");
  for (const int device : {1, 2}) defer(site, "deferredwrites", reading(device, 7200, R"("value":1)"));
  site.sql("UPDATE deferredwrites SET status = 2");
  declare_readings(site, presets_queue);
  site.sql(R"(SET TimeZone = 'Europe/Athens';
              SELECT ebbkeep.write('readings', '{"device": 1, "at": "2024-01-01 04:00", "value": 7}'))");
  CHECK_THROWS_WITH(site.connect()->run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT ebbkeep.retry_failed()"),
                    doctest::Contains("READ COMMITTED"));
  CHECK(site.number("SELECT ebbkeep.retry_failed()") == 1);
  site.must({"drain"});
  CHECK(site.text("SELECT value FROM readings ORDER BY device") == "7\n1");
}

TEST_CASE("drain: a table of that name that another role made is not taken for the queue") {
  Site site(Backend::postgres);
  create_queue(site, "public.deferredwrites");
  defer(site, "deferredwrites", reading(1, 0, R"("value":1)"));
  site.admin(
      fmt::format("CREATE ROLE {0}_other; ALTER TABLE deferredwrites OWNER TO {0}_other; "
                  "GRANT ALL ON deferredwrites, deferredwrites_id_seq TO PUBLIC",
                  site.user()));
  declare_readings(site, presets_queue);
  CHECK(site.ebbkeep({"drain"}).says("public.deferredwrites belongs to another role"));
  CHECK(site.count("readings") == 0);
}

}  // namespace ebbkeep::test
