// One expired row that has more dependents than a transaction should take.
#include <future>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/purging.h"

namespace ebbkeep::test {
namespace {

/// Rows 1 to 3 of `t` have expired. Each row has 1,500 lines with a part each, and a batch may take 1,000 of those.
void create_families(Site& site, const std::string& rule, const std::string& more) {
  create_aged(site, "t", 3, 1, ", hold boolean");
  site.sql(
      fmt::format("CREATE TABLE line (id bigint PRIMARY KEY{}); CREATE TABLE part (id bigint PRIMARY KEY{});"
                  "CREATE INDEX line_up ON line (up); CREATE INDEX part_up ON part (up);"
                  "INSERT INTO line SELECT n, 1 + n % 4 FROM {} ORDER BY n; INSERT INTO part SELECT id, id FROM line",
                  up("t", rule), up("line", rule), series(site, 6000)));
  site.configure(keeps_30_days(
      "t", fmt::format("batch = 100\n{}{}", rule == "CASCADE" ? "" : "delete_with = ['line', 'part']\n", more)));
}

void create_claims(Site& site) {
  site.sql(fmt::format("CREATE TABLE claim (id bigint{})", up("t")));
}

std::string dependents(Site& site) {
  return site.text("SELECT (SELECT count(*) FROM line), (SELECT count(*) FROM part)");
}

std::int64_t deleted_dependents(const Outcome& purged) {
  return purged.number("/tables/0/other_tables/0/deleted_rows") +
         purged.number("/tables/0/other_tables/1/deleted_rows");
}

std::unique_ptr<Connection> lock_last_line_of_row_3(Site& site) {
  auto application = site.connect();
  application->run("BEGIN; SELECT 1 FROM line WHERE id = 5998 FOR UPDATE");
  return application;
}

void with_each_rule(const std::function<void(Site&, const std::string&)>& check) {
  for (const std::string rule : {"CASCADE", "NO ACTION"}) {
    on_both_engines([&](Site& site) {
      INFO(rule, to_string(site.backend()));
      check(site, rule);
    });
  }
}

}  // namespace

TEST_CASE("many dependents: where time alone decides, they go in bounded transactions") {
  with_each_rule([](Site& site, const std::string& rule) {
    create_families(site, rule, "");
    const Outcome purged = site.must({"purge", "--all", "--json"});
    CHECK(ids(site, "t") == "4");
    CHECK(dependents(site) == "1500|1500");
    CHECK(purged.number("/tables/0/batches") >= 7);  // 9,000 rows, 1,000 at a time; the last ones count as one.
    CHECK(deleted_dependents(purged) == 9000);
  });
}

TEST_CASE("many dependents: where a row could be held, all of them go with it or none does") {
  for (const bool by_key : {false, true}) {
    with_each_rule([&](Site& site, const std::string& rule) {
      create_families(site, rule, by_key ? "" : "keep_where = 'hold'");
      if (by_key) create_claims(site);
      site.sql(by_key ? "INSERT INTO claim VALUES (1, 2)" : "UPDATE t SET hold = id = 2");
      site.must({"ensure"});
      const auto application = lock_last_line_of_row_3(site);
      const Outcome purged = site.must({"purge", "--all", "--json"});
      CHECK(ids(site, "t") == "2 3 4");
      CHECK(dependents(site) == "4500|4500");
      CHECK(deleted_dependents(purged) == 3000);
      CHECK(purged.number("/tables/0/locked_rows") == 1);

      application->run("COMMIT");
      CHECK(deleted_dependents(site.must({"purge", "--all", "--json"})) == 3000);
      CHECK(ids(site, "t") == "2 4");
    });
  }
}

TEST_CASE("many dependents: where times get updated, a row that is made young still has all of them") {
  with_each_rule([](Site& site, const std::string& rule) {
    create_families(site, rule, "");
    if (site.mysql()) {
      site.sql("ALTER TABLE t MODIFY at timestamp(6) NULL ON UPDATE CURRENT_TIMESTAMP(6)");
    } else {
      site.connect()->run("UPDATE t SET at = now() WHERE id = 4");
      REQUIRE(eventually([&] { return site.number("SELECT pg_stat_get_tuples_updated('t'::regclass)") == 1; }));
    }
    site.must({"ensure"});
    const auto application = lock_last_line_of_row_3(site);
    site.must({"purge", "--all"});
    application->run("UPDATE t SET at = now() WHERE id = 3; COMMIT");
    site.must({"purge", "--all"});
    CHECK(ids(site, "t") == "3 4");
    CHECK(dependents(site) == "3000|3000");
  });
}

TEST_CASE("many dependents: where an earlier row is young, one that is made young still has all of them") {
  with_each_rule([](Site& site, const std::string& rule) {
    create_families(site, rule, "");
    site.sql("INSERT INTO t (id, at) VALUES (0, now())");
    site.must({"ensure"});
    const auto application = lock_last_line_of_row_3(site);
    site.must({"purge", "--all"});
    application->run("UPDATE t SET at = now() WHERE id = 3; COMMIT");
    site.must({"purge", "--all"});
    CHECK(ids(site, "t") == "0 3 4");
    CHECK(dependents(site) == "3000|3000");
  });
}

TEST_CASE("many dependents: on MySQL none goes ahead of a key or a trigger that may be out of sight") {
  for (const bool by_key : {false, true}) {
    INFO(by_key);
    Site site(Backend::mysql);
    create_families(site, "CASCADE", "");
    site.must({"ensure"});
    const std::string user = site.user() + "_narrow";
    site.admin("CREATE USER " + user);
    if (by_key) {
      for (const Row& row : site.sql("SHOW TABLES").rows)
        site.admin(fmt::format("GRANT ALL ON {} TO {}", row[0].text(), user));
      create_claims(site);
      site.sql("INSERT INTO claim VALUES (1, 2)");
    } else {
      site.admin(fmt::format("GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, CREATE TEMPORARY TABLES ON {}.* TO {}",
                             site.database(), user));
      site.admin(
          "CREATE TRIGGER refuse BEFORE DELETE ON t FOR EACH ROW IF OLD.id = 2 THEN SIGNAL SQLSTATE '45000'; END IF");
    }
    site.redirect(DatabaseServer::shared(Backend::mysql).url(site.database(), user));
    site.ebbkeep({"purge", "--all"});
    CHECK(ids(site, "t") == "2 4");
    CHECK(dependents(site) == "3000|3000");
  }
}

TEST_CASE("many dependents: none goes if another row cannot let go of theirs") {
  const std::string refuses = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'no'; END$$;";
  const std::vector<std::pair<std::string, std::string>> obstacles{
      {"CREATE TABLE n (up bigint DEFAULT 0 REFERENCES t ON DELETE SET DEFAULT); INSERT INTO n VALUES (1)", ""},
      {"CREATE TABLE n (up bigint NOT NULL REFERENCES t ON DELETE SET NULL); INSERT INTO n VALUES (1)", ""},
      {"CREATE TABLE n (up bigint CHECK (up IS NOT NULL)); INSERT INTO n VALUES (1)", "unlink = ['n.up']"},
      {refuses + "CREATE TABLE n (up bigint REFERENCES line ON DELETE CASCADE) PARTITION BY LIST (up);"
                 "CREATE TABLE n1 PARTITION OF n DEFAULT; INSERT INTO n VALUES (6000);"
                 "CREATE TRIGGER refuse BEFORE DELETE ON n1 FOR EACH ROW EXECUTE FUNCTION refuse()",
       ""},
      {refuses + "CREATE TABLE n (up bigint); INSERT INTO n VALUES (6000);"
                 "CREATE TRIGGER refuse BEFORE DELETE ON n FOR EACH ROW EXECUTE FUNCTION refuse()",
       "delete_with = [{ table = 'n', parent = 'line', on = { up = 'id' } }]"}};
  for (const auto& obstacle : obstacles) {
    INFO(obstacle.first);
    Site site(Backend::postgres);
    create_families(site, "CASCADE", obstacle.second);
    site.sql(obstacle.first);
    site.ebbkeep({"purge", "--all"});
    CHECK(ids(site, "t") == "1 4");
    CHECK(dependents(site) == "3000|3000");
  }
}

TEST_CASE("many dependents: none goes ahead through a key whose sides compare differently") {
  Site site(Backend::postgres);
  site.sql(
      "CREATE TABLE t (k char(5) PRIMARY KEY, at date); INSERT INTO t VALUES ('a', '2020-01-01');"
      "CREATE TABLE line (k text REFERENCES t); INSERT INTO line SELECT 'a' FROM generate_series(1, 3000);"
      "INSERT INTO line VALUES ('a ')");
  site.configure(keeps_30_days("t", "batch = 100\ndelete_with = ['line']"));
  CHECK(refusal(site).find("one type and collation") != std::string::npos);
  CHECK(site.count("line") == 3001);
}

TEST_CASE("many dependents: on PostgreSQL a hold that arrives meanwhile keeps the row and all of them") {
  for (const std::string hold : {"UPDATE t SET hold = true WHERE id = 1", "INSERT INTO claim VALUES (1, 1)"}) {
    INFO(hold);
    Site site(Backend::postgres);
    create_families(site, "CASCADE", "keep_where = 'hold'\n[limits]\nlock_timeout = '1 minute'");
    create_claims(site);
    site.must({"ensure"});
    const auto brake = site.connect();
    brake->run("BEGIN; SELECT 1 FROM line WHERE id = 6000 FOR UPDATE");
    Process purge = site.start({"purge", "--all"});
    REQUIRE(eventually([&] { return someone_waits(site); }));

    const auto application = site.connect();
    const std::int64_t pid = application->value("SELECT pg_backend_pid()").integer();
    auto held = std::async(std::launch::async, [&] { return application->run(hold).affected; });
    CHECK(eventually([&] { return site.count(fmt::format("pg_locks WHERE pid = {} AND NOT granted", pid)) > 0; }));
    brake->run("COMMIT");
    CHECK(held.get() == 1);
    CHECK(purge.wait().status == 0);
    CHECK(ids(site, "t") == "1 4");
    CHECK(dependents(site) == "3000|3000");
  }
}

}  // namespace ebbkeep::test
