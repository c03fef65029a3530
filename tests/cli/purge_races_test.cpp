// Families whose rows the application adds and moves while they are being purged.
#include <future>
#include <random>
#include <utility>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/purging.h"

namespace ebbkeep::test {
namespace {

/// Each expired row of `t` has one row in `a`, that one in `b`, and that one in `c`. One row of `t` is young.
void create_lineage(Site& site, int expired) {
  create_aged(site, "t", expired, 1);
  const char* parent = "t";
  for (const char* table : {"a", "b", "c"}) {
    site.sql(
        fmt::format("CREATE TABLE {0} (id bigint PRIMARY KEY{1}); CREATE INDEX {0}_up ON {0} (up);"
                    "INSERT INTO {0} SELECT n, n FROM {2}",
                    table, up(std::exchange(parent, table), "CASCADE"), series(site, expired)));
  }
  site.sql("CREATE TABLE cold (id bigint, up bigint)");
}

/// Purges, and runs `meanwhile` after the first row of `table` was deleted and before its transaction goes on.
Outcome purge_around(Site& site, const std::string& table, const std::function<void(Connection&)>& meanwhile) {
  const std::string name = "'" + site.database() + "'";
  const auto application = site.connect();
  application->run(site.mysql() ? "DO GET_LOCK(" + name + ", 60)" : "SELECT pg_advisory_lock(1)");
  after_delete(
      site, "x", table,
      site.mysql() ? "DO GET_LOCK(" + name + ", 60), RELEASE_LOCK(" + name + ")" : "PERFORM pg_advisory_xact_lock(1)");
  auto purge = std::async(std::launch::async, [&] { return site.ebbkeep({"purge", "--all", "--json"}); });
  CHECK(eventually([&] {
    return site.mysql() ? site.count("information_schema.PROCESSLIST WHERE STATE = 'User lock'") > 0
                        : someone_waits(site);
  }));
  meanwhile(*application);
  application->run(site.mysql() ? "DO RELEASE_LOCK(" + name + ")" : "SELECT pg_advisory_unlock(1)");
  return purge.get();
}

}  // namespace

TEST_CASE("races: each row above a dependent is locked before the dependent goes") {
  on_both_engines([](Site& site) {
    create_lineage(site, 1);
    site.configure(keeps_30_days("t", "delete_with = ['c']"));
    const Outcome purged = purge_around(site, "c", [](Connection& application) {
      for (const char* table : {"t", "a", "b"}) {
        INFO(table);
        CHECK(application.rows(fmt::format("SELECT 1 FROM {} WHERE id = 1 FOR UPDATE SKIP LOCKED", table)).empty());
      }
    });
    CHECK(purged.number("/tables/0/deleted_rows") == 1);
  });
}

TEST_CASE("races: a dependent that arrives without a foreign key takes no row past its archive") {
  Site site(Backend::mysql);
  create_aged(site, "t", 1, 0);
  site.sql(
      "CREATE TABLE a (id bigint PRIMARY KEY, up bigint, KEY (up)); CREATE TABLE cold (id bigint, up bigint);"
      "CREATE TABLE b (id bigint PRIMARY KEY" +
      up("a", "CASCADE") +
      ");"
      "INSERT INTO a VALUES (1, 1); INSERT INTO b VALUES (1, 1)");
  site.configure(
      keeps_30_days("t", "delete_with = [{ table = 'a', on = { up = 'id' } }, { table = 'b', archive_to = 'cold' }]"));
  const Outcome purged = purge_around(site, "b", [](Connection& application) {
    application.run("INSERT INTO a VALUES (2, 1); INSERT INTO b VALUES (2, 2)");
  });
  CHECK(purged.number("/tables/0/deleted_rows") == 1);
  CHECK(ids(site, "cold") == "1 2");
}

TEST_CASE("races: on MySQL each dependent that the application adds or moves is kept or archived") {
  constexpr int expired = 1500;
  for (const char* format : {"ROW", "STATEMENT"}) {
    INFO(format);
    DatabaseServer server(Backend::mysql, {.settings = {"log-bin", "server-id=1", "sync-binlog=0",
                                                        fmt::format("binlog-format={}", format)}});
    Site site(server, Backend::mysql);
    create_lineage(site, expired);
    // Most batches then find nothing to archive at first sight.
    site.sql("DELETE FROM b WHERE id % 50 > 0");
    site.configure("[daemon]\nworkers = 4\n" +
                   keeps_30_days("t", "batch = 20\ndelete_with = [{ table = 'c', archive_to = 'cold' }]"));
    std::int64_t committed = site.count("c");
    auto purge = std::async(std::launch::async, [&] { return site.must({"purge", "--all"}); });
    std::mt19937 random(5);
    for (int id = expired + 1; purge.wait_for(std::chrono::milliseconds{2}) != std::future_status::ready; ++id) {
      const std::int64_t parent = site.number(fmt::format("SELECT min(id) + {} FROM t", random() % 80));
      try {
        site.sql(
            fmt::format("BEGIN; INSERT INTO b VALUES ({0}, {1}); INSERT INTO c VALUES ({0}, {0}); COMMIT", id, parent));
        ++committed;
        if (id % 3 == 0) site.sql(fmt::format("UPDATE a SET up = {} WHERE id = {}", expired + 1, parent));
      } catch (const DatabaseError&) {
        site.sql("ROLLBACK");
      }
    }
    purge.get();
    CHECK(site.count("c") + site.count("cold") == committed);
    CHECK(site.count("b") == site.count("c"));
  }
}

TEST_CASE("races: on MySQL a batch goes past an uncommitted row in a small dependent") {
  Site site(Backend::mysql);
  create_aged(site, "t", 15, 1);
  site.sql("CREATE TABLE a (id bigint PRIMARY KEY" + up("t") + "); INSERT INTO a SELECT n, n FROM " + series(site, 3));
  site.configure(keeps_30_days("t", "delete_with = ['a']"));
  site.must({"ensure"});
  const auto application = site.connect();
  application->run("BEGIN; INSERT INTO a VALUES (4, NULL)");
  CHECK(site.must({"purge", "--json"}).number("/tables/0/deleted_rows") == 15);
}

TEST_CASE("purge: rows that cascade from a dependent are counted") {
  on_both_engines([](Site& site) {
    create_lineage(site, 10);
    site.sql(
        "ALTER TABLE c ADD reply bigint; ALTER TABLE c ADD FOREIGN KEY (reply) REFERENCES c (id) ON DELETE CASCADE;"
        "INSERT INTO c SELECT 100 + id, id, id FROM a");
    site.configure(keeps_30_days("t", "delete_with = ['a']"));
    CHECK(site.must({"purge"}).out.c_str() == doctest::Contains("with 20 rows of"));
  });
}

}  // namespace ebbkeep::test
