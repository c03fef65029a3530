#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>

#include "tests/support/site.h"

using namespace ebbkeep;
using namespace ebbkeep::test;
using doctest::Contains;

namespace {

const std::string tenants = "[patterns.\"tenant_*.events\"]\ntime_column = 'at'\nretention = '30 days'\n";

std::string events_of(const Site& site, int tenant) {
  return fmt::format("tenant_{}{}events", tenant, site.mysql() ? '_' : '.');
}

/// Row 1 is 100 days old, and row 2 is new.
void add_tenant(Site& site, int tenant, bool with_rows = true) {
  if (!site.mysql()) site.sql(fmt::format("CREATE SCHEMA tenant_{}", tenant));
  site.sql(fmt::format("CREATE TABLE {} (id int PRIMARY KEY, at timestamp NULL)", events_of(site, tenant)));
  if (with_rows)
    site.sql(fmt::format("INSERT INTO {} VALUES (1, now() - INTERVAL '100' DAY), (2, now())", events_of(site, tenant)));
}

std::int64_t lines(const Outcome& outcome) {
  return std::ranges::count(outcome.out, '\n');
}

}  // namespace

TEST_CASE("a pattern declares 200 tenants, and their output is grouped") {
  Site site{Backend::postgres};
  for (int tenant = 1; tenant <= 200; ++tenant) add_tenant(site, tenant);
  site.configure(tenants);
  const auto grouped = [&](const std::vector<std::string>& command) {
    const Outcome outcome = site.ebbkeep(command);
    CHECK(outcome.out.c_str() == Contains("tenant_*.events (200 tables)"));
    CHECK(lines(outcome) < 15);
  };
  grouped({"ensure", "--dry-run"});
  grouped({"doctor"});
  site.must({"ensure"});
  grouped({"status"});
  grouped({"purge"});
  for (int tenant = 1; tenant <= 200; ++tenant) REQUIRE(site.text("SELECT id FROM " + events_of(site, tenant)) == "2");
}

TEST_CASE("a table's own section overrides its pattern, and a disabled one stays untouched") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    for (const int tenant : {1, 2, 3, 40}) add_tenant(site, tenant);
    site.configure(tenants + R"(
[tables."tenant_2.events"]
retention = "1 year"
[tables."tenant_3.events"]
enabled = false
[patterns."tenant_4*.events"]
enabled = false
)");
    site.must({"purge", "--table", "tenant_1.events"});
    site.must({"purge"});
    CHECK(site.count(events_of(site, 1)) == 1);
    for (const int tenant : {2, 3, 40}) CHECK(site.count(events_of(site, tenant)) == 2);
    const Outcome status = site.must({"status", "--json"});
    CHECK(status.size("/tables") == 2);
    CHECK(status.at("/tables/1/pattern") == "tenant_*.events");
  }
}

TEST_CASE("a pattern matches no partition, chunk, archive, aggregate or table of ebbkeep's") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    site.sql(
        "CREATE TABLE logs (id int PRIMARY KEY, at timestamp NULL); CREATE TABLE cold (id int, at timestamp NULL);"
        "INSERT INTO logs VALUES (1, '2020-01-01')");
    site.sql(std::string{"CREATE TABLE events (at timestamp NOT NULL)"} +
             (backend == Backend::postgres ? " PARTITION BY RANGE (at); CREATE TABLE part PARTITION OF events DEFAULT"
              : backend == Backend::timescale ? "; SELECT create_hypertable('events', 'at')"
                                              : ""));
    site.sql("INSERT INTO events VALUES (now())");
    const std::string name = site.mysql() ? "" : "public.";
    const std::string all =
        fmt::format("[patterns.\"{}\"]\ntime_column = 'at'\nretention = '1 year'\n", site.mysql() ? "*" : "*.*");
    site.configure(all + fmt::format("[tables.\"{0}logs\"]\narchive_to = 'cold'\n[tables.\"{0}events\"]\n"
                                     "[aggregates.daily]\nsource = '{0}events'\nbucket = '1 day'\n"
                                     "columns = {{ n = 'count(*)' }}\n",
                                     name));
    site.must({"ensure"});
    site.must({"purge"});
    CHECK(site.must({"status", "--json"}).size("/tables") == 2);
    CHECK(site.count("cold") == 1);
    site.configure(all);
    CHECK(site.ebbkeep({"status", "--json"}).size("/tables") == 2);
  }
}

TEST_CASE("two patterns that match one table are an error, and nothing is deleted") {
  Site site{Backend::postgres};
  add_tenant(site, 1);
  site.configure(tenants + "[patterns.\"*.events\"]\ntime_column = 'at'\nretention = '1 year'\n");
  const Outcome purged = site.ebbkeep({"purge"});
  CHECK(purged.status == 78);
  CHECK(purged.says("both match"));
  CHECK(site.count("tenant_1.events") == 2);
  const Outcome examined = site.ebbkeep({"doctor"});
  CHECK(examined.status == 1);
  CHECK(examined.out.c_str() == Contains("tenant_1.events: the patterns"));
}

TEST_CASE("the daemon takes up a new tenant, but waits for ensure where that would expire rows") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    site.configure(tenants);
    add_tenant(site, 1, false);
    site.must({"ensure"});
    add_tenant(site, 2);
    Daemon daemon{site};
    CHECK(daemon.logs("ensure --table tenant_2.events"));

    add_tenant(site, 3, false);
    REQUIRE(eventually([&] { return site.must({"status", "--json"}).at("/tables/2/state") == "ok"; }));
    site.sql(fmt::format("INSERT INTO {} VALUES (1, '2020-01-01')", events_of(site, 3)));
    CHECK(eventually([&] { return site.count(events_of(site, 3)) == 0; }));
    CHECK(site.count(events_of(site, 2)) == 2);
    site.must({"ensure"});
    CHECK(eventually([&] { return site.count(events_of(site, 2)) == 1; }));
  }
}

TEST_CASE("each tenant of a pattern has its own archive and dependents") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    for (const int tenant : {1, 2}) {
      add_tenant(site, tenant);
      site.sql(
          fmt::format("CREATE TABLE {0}_old (id int, at timestamp NULL);"
                      "CREATE TABLE {0}_notes (event int PRIMARY KEY, FOREIGN KEY (event) REFERENCES {0} (id));"
                      "INSERT INTO {0}_notes VALUES (1), (2)",
                      events_of(site, tenant)));
    }
    site.configure(tenants + "archive_to = 'tenant_*.events_old'\ndelete_with = ['tenant_*.events_notes']\n");
    site.must({"purge"});
    for (const int tenant : {1, 2}) {
      CHECK(site.text(fmt::format("SELECT id FROM {}_old", events_of(site, tenant))) == "1");
      CHECK(site.text(fmt::format("SELECT event FROM {}_notes", events_of(site, tenant))) == "2");
    }
  }
}

TEST_CASE("a look at many tenants reads the database's foreign keys no more often than a look at two") {
  const auto readings = [](int count) {
    Site site{Backend::postgres};
    for (int tenant = 1; tenant <= count; ++tenant) {
      add_tenant(site, tenant);
      site.sql(fmt::format("CREATE TABLE tenant_{0}.notes (event int REFERENCES tenant_{0}.events ON DELETE CASCADE)",
                           tenant));
    }
    site.configure(tenants);
    site.admin("ALTER ROLE " + site.user() + " SET log_statement = 'all'");
    const DatabaseServer& server = DatabaseServer::shared(Backend::postgres);
    const std::size_t from = server.log().size();
    CHECK(site.must({"ensure", "--dry-run"}).says("notes"));
    site.must({"ensure"});
    CHECK(site.must({"purge", "--dry-run"}).says("notes"));
    site.ebbkeep({"doctor"});
    const std::string log = server.log();
    int found = 0;
    for (std::size_t at = from; (at = log.find(" AS child_columns", at + 1)) != std::string::npos;) ++found;
    return found;
  };
  const int for_two = readings(2);
  CHECK(for_two > 0);
  CHECK(readings(12) == for_two);
}
