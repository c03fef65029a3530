// Links whose values are hard to compare, and families whose rows refer to each other in more than one way.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/purging.h"

namespace ebbkeep::test {
namespace {

using doctest::Contains;

/// An expired and a young row of `t`, each with a step that it also points at.
void create_latest_steps(Site& site, const std::string& rule) {
  create_aged(site, "t", 1, 1, ", latest bigint");
  site.sql("CREATE TABLE step (id bigint PRIMARY KEY" + up("t") + "); INSERT INTO step VALUES (1, 1), (2, 2); " +
           "UPDATE t SET latest = id; ALTER TABLE t ADD FOREIGN KEY (latest) REFERENCES step (id) ON DELETE " + rule);
}

}  // namespace

TEST_CASE("links: on MySQL a cascade that InnoDB matches otherwise than SQL is refused") {
  Site site(Backend::mysql);
  const std::string exact = "(3) COLLATE " + no_pad_collation(site);
  const auto check = [&](const std::string& parent, const std::string& child, const std::string& values) {
    INFO(child);
    site.sql(fmt::format(
        "CREATE TABLE t (k {} PRIMARY KEY, at datetime); INSERT INTO t VALUES ('a', '2001-01-01'); CREATE TABLE kept "
        "(k {}, at datetime, FOREIGN KEY (k) REFERENCES t (k) ON DELETE CASCADE); INSERT INTO kept VALUES ({}, now())",
        parent, child, values));
    site.configure(keeps_30_days("t") + keeps_30_days("kept"));
    CHECK(refusal(site).c_str() == Contains("give both columns one type"));
    CHECK(site.count("kept") == 1);
    site.sql("DROP TABLE kept, t");
  };
  check("enum('a', 'b')", "enum('b', 'a')", "'b'");
  check("char" + exact, "varchar" + exact, "'a  '");
}

TEST_CASE("links: on MySQL the values of a wide SET are told apart") {
  Site site(Backend::mysql);
  std::string members = "'m0'";
  for (int n = 1; n < 64; ++n) members += fmt::format(",'m{}'", n);
  site.sql(fmt::format(
      "CREATE TABLE t (k set({0}) PRIMARY KEY, at datetime); CREATE TABLE c (id int, k set({0})); "
      "INSERT INTO t VALUES ('m59', '2001-01-01'), ('m63', '2001-01-01'), ('m0,m59', now()), ('m0,m63', now()); "
      "INSERT INTO c VALUES (1, 'm59'), (2, 'm63'), (3, 'm0,m59'), (4, 'm0,m63')",
      members));
  site.configure(keeps_30_days("t", "delete_with = [{ table = 'c', on = { k = 'k' } }]"));
  site.must({"purge", "--all"});
  CHECK(site.count("t") == 2);
  CHECK(ids(site, "c") == "3 4");
}

TEST_CASE("links: a key that the server would read back as another's deletes nothing") {
  Site site(Backend::postgres);
  site.sql(
      "CREATE TABLE t (k tstzrange PRIMARY KEY, at timestamptz); CREATE TABLE c (id int, k tstzrange REFERENCES t); "
      "INSERT INTO t VALUES ('[2026-01-01 10:00+05:30,)', '2001-01-01'), ('[2026-01-01 13:30+05:30,)', now()); "
      "INSERT INTO c SELECT row_number() OVER (ORDER BY k), k FROM t");
  site.configure(keeps_30_days("t", "delete_with = ['c']"));
  // IST is also Israel's time.
  site.admin(fmt::format("ALTER ROLE {0} SET TimeZone = 'Asia/Kolkata'; ALTER ROLE {0} SET DateStyle = 'SQL, DMY'",
                         site.user()));
  const Outcome outcome = site.ebbkeep({"purge", "--all"});
  // From PostgreSQL 18 an abbreviation is read in the session's own zone first.
  CHECK(ids(site, "c") == (outcome.says("DateStyle = ISO") ? "1 2" : "2"));
  site.admin("ALTER ROLE " + site.user() + " SET DateStyle = ISO");
  site.must({"purge", "--all"});
  CHECK(ids(site, "c") == "2");
}

TEST_CASE("links: a dependent is archived before another's going clears its column") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 1, 0);
    site.sql("CREATE TABLE b (id bigint PRIMARY KEY" + up("t") + "); CREATE TABLE c (id bigint PRIMARY KEY" + up("t") +
             up("b", "SET NULL", "b") +
             "); CREATE TABLE cold (id bigint, up bigint, b bigint); "
             "INSERT INTO b VALUES (7, 1); INSERT INTO c VALUES (8, 1, 7)");
    site.configure(keeps_30_days("t", "delete_with = ['b', { table = 'c', archive_to = 'cold' }]"));
    site.must({"purge", "--all"});
    CHECK(site.text("SELECT * FROM cold") == "8|1|7");
  });
}

TEST_CASE("links: a row that points at its own dependent goes with it") {
  for (const bool unlinks : {false, true}) {
    on_both_engines([&](Site& site) {
      INFO(to_string(site.backend()), unlinks);
      create_latest_steps(site, unlinks ? "NO ACTION" : "SET NULL");
      site.configure(
          keeps_30_days("t", std::string("delete_with = ['step']\n") + (unlinks ? "unlink = ['t.latest']" : "")));
      site.must({"purge", "--all"});
      CHECK(site.text("SELECT id, latest FROM t") == "2|2");
      CHECK(ids(site, "step") == "2");
    });
  }
}

TEST_CASE("links: a row that points at its own dependent is archived without that only if unlink says so") {
  on_both_engines([](Site& site) {
    INFO(to_string(site.backend()));
    create_latest_steps(site, "SET NULL");
    site.sql("CREATE TABLE cold AS SELECT * FROM t WHERE false");
    const std::string keys = "archive_to = 'cold'\ndelete_with = ['step']\n";
    site.configure(keeps_30_days("t", keys));
    CHECK(refusal(site).c_str() == Contains(R"(unlink = ["t.latest"])"));
    CHECK(site.count("step") == 2);
    site.configure(keeps_30_days("t", keys + "unlink = ['t.latest']"));
    site.must({"purge", "--all"});
    CHECK(site.text("SELECT id, latest FROM cold") == "1|NULL");
    CHECK(site.text("SELECT id, latest FROM t") == "2|2");
  });
}

TEST_CASE("links: a thread of dependents goes with its row, and is archived whole") {
  for (const std::string rule : {"NO ACTION", "CASCADE"}) {
    on_both_engines([&](Site& site) {
      INFO(to_string(site.backend()), " ", rule);
      create_aged(site, "t", 1, 0);
      // Only a cascade leads to a reply that has no row of its own.
      site.sql("CREATE TABLE c (id bigint PRIMARY KEY" + up("t") + up("c", rule, "parent") +
               "); CREATE TABLE cold (id bigint, up bigint, parent bigint); INSERT INTO c VALUES (1, 1, NULL), " +
               (rule == "CASCADE" ? "(2, NULL, 1), (0, 1, 1)" : "(2, 1, 1)") + ", (3, 1, 2), (4, 1, 3)");
      const std::string before = site.text("SELECT * FROM c ORDER BY id");
      site.configure(keeps_30_days("t", "delete_with = [{ table = 'c', archive_to = 'cold' }]"));
      site.must({"purge", "--all"});
      CHECK(site.count("t") == 0);
      CHECK(site.text("SELECT * FROM cold ORDER BY id") == before);
    });
  }
}

TEST_CASE("links: neither a trigger nor a cycle of tables takes a dependent past its archive") {
  for (const bool by_trigger : {false, true}) {
    on_both_engines([&](Site& site) {
      INFO(to_string(site.backend()), by_trigger);
      create_aged(site, "t", 1, 0);
      site.sql("CREATE TABLE c (id bigint PRIMARY KEY, b bigint" + up("t") +
               "); CREATE TABLE b (id bigint PRIMARY KEY" + up("c") +
               "); CREATE TABLE cold (id bigint, b bigint, up bigint); "
               "INSERT INTO c VALUES (1, NULL, 1), (2, 1, 1), (3, 2, 1); INSERT INTO b VALUES (1, 1), (2, 2)");
      if (by_trigger) after_delete(site, "tidy", "b", "DELETE FROM c WHERE c.id = 3");
      if (!by_trigger) site.sql("ALTER TABLE c ADD FOREIGN KEY (b) REFERENCES b (id) ON DELETE CASCADE");
      site.configure(keeps_30_days("t", "delete_with = ['b', { table = 'c', archive_to = 'cold' }]"));
      CHECK(refusal(site).c_str() == Contains(by_trigger ? "the trigger tidy" : "a cycle of tables"));
      CHECK(site.count("c") == 3);
    });
  }
}

TEST_CASE("links: a dependent that a trigger quietly keeps has its parent and its own dependents still") {
  Site site(Backend::postgres);
  create_aged(site, "t", 2, 0);
  site.sql(
      "CREATE TABLE c (id bigint PRIMARY KEY, t bigint); CREATE TABLE g (id bigint REFERENCES c); "
      "INSERT INTO c VALUES (1, 1), (2, 2); INSERT INTO g VALUES (1), (2); "
      "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'; "
      "CREATE TRIGGER keep BEFORE DELETE ON c FOR EACH ROW WHEN (old.id = 1) EXECUTE FUNCTION keep()");
  site.configure(keeps_30_days("t", "delete_with = [{ table = 'c', on = { t = 'id' } }, 'g']"));
  CHECK(site.must({"purge", "--all"}).says("1 row pinned"));
  for (const char* table : {"t", "c", "g"}) CHECK(ids(site, table) == "1");
}

}  // namespace ebbkeep::test
