// Schemas on which following a link by its values would take the rows of a parent that stays.
#include <array>
#include <tuple>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/purging.h"

namespace ebbkeep::test {
namespace {

/// Makes a schema with the table `t`, declares it with `keys`, and applies that whatever the risk.
void declare(Site& site, const std::string& schema, const std::string& keys) {
  site.sql(schema);
  site.configure(keeps_30_days("t", keys));
  site.ebbkeep({"ensure", "--fix"});
}

bool refused_with(const Site& site, const std::string& reason) {
  const std::string text = refusal(site);
  INFO(text);
  return text.find(reason) != std::string::npos;
}

const std::string two_jobs =
    "CREATE TABLE t (id bigint PRIMARY KEY, at date); INSERT INTO t VALUES (1, current_date), (2, '2020-01-01');";

/// Each row of `b` can belong to a row of `t` and to one of `a`. Row 5 of `a` goes, and row 6 stays.
std::string two_owners(const std::string& rule) {
  return two_jobs + "CREATE TABLE a (id bigint PRIMARY KEY" + up("t") + "); CREATE TABLE b (id int" + up("t") +
         up("a", rule, "a") + "); INSERT INTO a VALUES (5, 2), (6, 1);";
}

}  // namespace

TEST_CASE("delete_with: a row that only mentions an expired row stays with its own parent") {
  on_both_engines([](Site& site) {
    declare(site,
            two_jobs + "CREATE TABLE st (id int" + up("t") + up("t", "SET NULL", "copied") +
                "); INSERT INTO st VALUES (7, 1, 2)",
            "delete_with = ['st']");
    site.must({"purge"});
    CHECK(ids(site, "t") + "/" + ids(site, "st") == "1/7");
  });
  on_both_engines([](Site& site) {
    declare(site,
            two_jobs + "CREATE TABLE st (id int" + up("t") + up("t", "NO ACTION", "copied") +
                "); INSERT INTO st VALUES (7, 1, 2)",
            "delete_with = ['st']");
    CHECK(refused_with(site, "by several keys"));
    site.configure(keeps_30_days("t", "delete_with = [{ table = 'st', on = { up = 'id' } }]"));
    CHECK(site.must({"purge"}).says("1 row pinned"));
    CHECK(site.count("st") == 1);
  });
}

TEST_CASE("delete_with: a link that does not single out one parent is refused, or compared exactly") {
  Site shared(Backend::mysql);
  shared.admin(
      "SET foreign_key_checks = 0 /*!80400 , restrict_fk_on_non_standard_key = 0 */;"
      "CREATE TABLE t (id int PRIMARY KEY, run int, at date, KEY (run)); CREATE TABLE st (run int, FOREIGN KEY (run) "
      "REFERENCES t (run))");
  declare(shared, "INSERT INTO t VALUES (1, 5, '2020-01-01'), (2, 5, current_date); INSERT INTO st VALUES (5)",
          "delete_with = ['st']");
  CHECK(refused_with(shared, "several rows"));

  Site cased(Backend::mysql);
  declare(cased,
          "CREATE TABLE t (id varchar(9) COLLATE utf8mb4_bin PRIMARY KEY, n int UNIQUE, at date); CREATE TABLE st (id "
          "varchar(9) COLLATE utf8mb4_general_ci);"
          "INSERT INTO t VALUES ('aB', 7, '2020-01-01'), ('Ab', 8, current_date); INSERT INTO st VALUES ('aB'), ('Ab')",
          "delete_with = [{ table = 'st', on = { id = 'n' } }]");
  CHECK(refused_with(cased, "cannot be compared exactly"));
  cased.configure(keeps_30_days("t", "delete_with = [{ table = 'st', on = { id = 'id' } }]"));
  cased.must({"purge"});
  CHECK(ids(cased, "st") == "Ab");

  Site parted(Backend::postgres);
  declare(parted,
          "CREATE TABLE t (id int, at date, r int) PARTITION BY LIST (r); CREATE TABLE t1 PARTITION OF t (PRIMARY KEY "
          "(id)) FOR VALUES IN (1);"
          "CREATE TABLE t2 PARTITION OF t DEFAULT; CREATE TABLE st (id int REFERENCES t1);"
          "INSERT INTO t VALUES (1, current_date, 1), (1, '2020-01-01', 2); INSERT INTO st VALUES (1)",
          "delete_with = ['st']");
  CHECK(refused_with(parted, "several rows"));
}

TEST_CASE("delete_with: whatever the types of a link, a dependent of a row that stays is not taken for another's") {
  struct Case {
    Backend backend;
    std::string parent;
    std::string child;
    std::string expired;
    std::string kept;
    bool refused = true;
  };
  const std::string keyed = " REFERENCES t";
  std::vector<Case> cases{
      {Backend::mysql, "enum('eu', 'us')", "enum('us', 'eu')", "'eu'", "'us'"},
      {Backend::mysql, "enum('2', '1')", "varchar(5)", "'2'", "'1'"},
      {Backend::mysql, "enum('eu', 'us')", "enum('eu', 'us')", "'eu'", "'us'", false},
      {Backend::mysql, "varchar(5) COLLATE utf8mb4_bin", "enum('a', 'b')", "'A'", "'a'"},
      {Backend::mysql, "datetime(6)", "datetime", "'2020-01-01 10:00:00.3'", "'2020-01-01 10:00:00'"},
      {Backend::mysql, "decimal(6, 1)", "int", "1.2", "1"},
      {Backend::mysql, "bigint", "smallint", "7", "8", false},
      {Backend::postgres, "varchar(5)", "char(5)", "'a '", "'a'", false},
      {Backend::postgres, "varchar(5)", "char(5)" + keyed, "'a '", "'a'"},
      {Backend::postgres, "text", "varchar(5)" + keyed, "'a '", "'a'", false},
      {Backend::postgres, "bytea", "bytea", "'a'", "'A'", false}};
  if (Site(Backend::postgres).count("pg_collation WHERE collprovider = 'i'") > 0) {
    cases.insert(cases.end(), {{Backend::postgres, "text", "loose_text", "'a'", "'A'"},
                               {Backend::postgres, "loose_text COLLATE \"C\"", "loose_text", "'a'", "'A'", false},
                               {Backend::postgres, "text", "text COLLATE loose", "'a'", "'A'", false}});
    // Later versions refuse such a key themselves.
    if (Site(Backend::postgres).number("SELECT current_setting('server_version_num')") < 180000)
      cases.push_back({Backend::postgres, "text", "text COLLATE loose" + keyed, "'a'", "'A'"});
  }
  for (const Case& each : cases) {
    INFO(each.parent, " and ", each.child);
    Site site(each.backend);
    if (each.child.find("loose") != std::string::npos) {
      site.sql(
          "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"
          "CREATE DOMAIN loose_text AS text COLLATE loose");
    }
    declare(
        site,
        fmt::format("CREATE TABLE t (k {0} PRIMARY KEY, at date); CREATE TABLE st (k {1}); CREATE INDEX by_k ON st (k);"
                    "INSERT INTO t VALUES ({2}, '2020-01-01'), ({3}, current_date); INSERT INTO st VALUES ({3})",
                    each.parent, each.child, each.expired, each.kept),
        each.child.ends_with(keyed) ? "delete_with = ['st']" : "delete_with = [{ table = 'st', on = { k = 'k' } }]");
    CHECK(site.ebbkeep({"purge"}).status == (each.refused ? 1 : 0));
    CHECK(site.count("t") == (each.refused ? 2 : 1));
    CHECK(site.count("st") == 1);
  }
}

TEST_CASE("delete_with: text in another character set is the same text") {
  Site site(Backend::mysql);
  declare(site,
          "CREATE TABLE t (id varchar(9) PRIMARY KEY, at date); CREATE TABLE st (id varchar(9) CHARSET latin1);"
          "INSERT INTO t VALUES ('josé', '2020-01-01'), ('bob', current_date); INSERT INTO st SELECT id FROM t",
          "delete_with = [{ table = 'st', on = { id = 'id' } }]");
  site.must({"purge"});
  CHECK(ids(site, "st") == "bob");
}

TEST_CASE("delete_with: a row that also belongs to a parent that stays pins the expired one") {
  for (const std::string rule : {"NO ACTION", "CASCADE"}) {
    on_both_engines([&](Site& site) {
      declare(site, two_owners(rule) + "INSERT INTO b VALUES (7, 2, 6)", "delete_with = ['a', 'b']");
      CHECK(site.must({"purge"}).says("1 row pinned"));
      site.sql("UPDATE b SET a = 5");
      CHECK(site.must({"purge"}).says("deleted 1 row"));
      CHECK(site.count("b") == 0);
    });
  }
}

TEST_CASE("delete_with: a row of a parent that stays pins the expired one that reaches it through another table") {
  on_both_engines([](Site& site) {
    declare(site, two_owners("NO ACTION") + "INSERT INTO b VALUES (7, 1, 5)", "delete_with = ['a', 'b']");
    CHECK(site.must({"purge"}).says("1 row pinned"));
    site.sql("UPDATE b SET up = 2");
    CHECK(site.must({"purge"}).says("deleted 1 row"));
    CHECK(site.count("b") == 0);
  });
}

TEST_CASE("delete_with: a row that gains such a parent during the purge stays") {
  Site site(Backend::postgres);
  declare(site, two_owners("NO ACTION") + "INSERT INTO b VALUES (7, 2, 5)",
          "delete_with = ['a', 'b']\n[limits]\nlock_timeout = '1 minute'");
  const auto application = site.connect();
  application->run("BEGIN; UPDATE b SET a = 6");
  Process purge = site.start({"purge"});
  REQUIRE(eventually([&] { return someone_waits(site); }));
  application->run("COMMIT");
  CHECK(purge.wait().says("1 row pinned"));
  CHECK(site.count("b") == 1);
}

TEST_CASE("dependents: a key is followed only in the partitions or children that it is for") {
  const std::string parts =
      "CREATE TABLE st (up bigint REFERENCES t, other bigint, k int) PARTITION BY LIST (k);"
      "CREATE TABLE st1 PARTITION OF st FOR VALUES IN (1); CREATE TABLE st2 PARTITION OF st DEFAULT;"
      "INSERT INTO st VALUES (2, 1, 1), (2, 1, 2);";
  const std::vector<std::array<std::string, 3>> refused{
      {"", "delete_with = ['st1']", "names a part of"},
      {"", "unlink = ['st1.up']", "names a part of"},
      {"ALTER TABLE st1 ADD FOREIGN KEY (other) REFERENCES t", "delete_with = ['st']", "by several keys"}};
  for (const auto& [more, keys, reason] : refused) {
    Site site(Backend::postgres);
    declare(site, fmt::format("{}{}{}", two_jobs, parts, more), keys);
    CHECK(refused_with(site, reason));
    CHECK(site.count("st WHERE up = 2") == 2);
  }
  for (const std::string keys : {"delete_with = ['st']", "unlink = ['st.up']"}) {
    Site site(Backend::postgres);
    declare(site,
            two_jobs +
                "CREATE TABLE st (id int, up bigint REFERENCES t); CREATE TABLE stranger () INHERITS (st);"
                "CREATE TABLE heir (FOREIGN KEY (up) REFERENCES t) INHERITS (st);"
                "INSERT INTO st VALUES (1, 2); INSERT INTO heir VALUES (2, 2); INSERT INTO stranger VALUES (3, 2)",
            keys);
    site.must({"purge"});
    CHECK(ids(site, "t") + "/" + ids(site, "st WHERE up = 2") == "1/3");
  }
}

TEST_CASE("purge: a cascade passes by no other table's unlink or archive, nor reaches a table that was renamed") {
  for (const std::string keys :
       {"unlink = ['invoice.up']", "delete_with = [{ table = 'invoice', archive_to = 'cold' }]"}) {
    on_both_engines([&](Site& site) {
      site.sql(two_jobs + "CREATE TABLE job (id bigint PRIMARY KEY, at date" + up("t", "CASCADE") +
               "); INSERT INTO job VALUES (5, '2020-01-01', 2);"
               "CREATE TABLE invoice (id int" +
               up("job", "CASCADE") + "); INSERT INTO invoice VALUES (7, 5); CREATE TABLE cold (id int, up bigint)");
      site.configure(keeps_30_days("t") + keeps_30_days("job", keys));
      site.must({"ensure"});
      CHECK(site.must({"purge", "--table", "t"}).says("1 row pinned"));
      site.sql("ALTER TABLE job RENAME TO jobs");
      CHECK(refused_with(site, "under a new name"));
      CHECK(site.count("invoice") == 1);
    });
  }
}

TEST_CASE("unlink: it clears no column that a declaration reads, and makes no row younger") {
  Site site(Backend::mysql);
  site.sql(two_jobs + "CREATE TABLE invoice (id int, at TIMESTAMP NULL ON UPDATE CURRENT_TIMESTAMP" + up("t") +
           "); INSERT INTO invoice VALUES (7, '2021-01-01', 2)");
  site.configure(keeps_30_days("t", "unlink = ['invoice.up']") +
                 keeps_30_days("invoice", "keep_where = 'up IS NOT NULL'"));
  CHECK(refused_with(site, "decides what it keeps"));
  site.configure(keeps_30_days("t", "unlink = ['invoice.up']"));
  site.must({"purge"});
  CHECK(site.text("SELECT year(at), up FROM invoice") == "2021|NULL");
}

TEST_CASE("unlink: it clears no column that a third table's SQL reads, or that a generated one may follow") {
  Site site(Backend::postgres);
  site.sql(two_jobs + "CREATE TABLE docs (id int, at date); CREATE TABLE link (doc int, at date" + up("t") +
           ", held boolean GENERATED ALWAYS AS (up IS NOT NULL) STORED); INSERT INTO link VALUES (7, NULL, 2)");
  const std::string unlinking = keeps_30_days("t", "unlink = ['link.up']\n");
  for (const std::string& other :
       {keeps_30_days("docs", "keep_where = 'EXISTS (SELECT FROM link WHERE doc = docs.id AND up IS NOT NULL)'"),
        keeps_30_days("link", "keep_where = 'held'")}) {
    site.configure(unlinking + other);
    CHECK(refused_with(site, "decides what it keeps"));
  }
  site.configure(
      keeps_30_days("t", "unlink = ['link.up']\nkeep_where = 'EXISTS (SELECT FROM link WHERE up = t.id AND doc = 0)'"));
  site.must({"ensure", "--fix"});
  site.must({"purge"});
  CHECK(site.count("link WHERE up IS NULL") == 1);
}

TEST_CASE("unlink: it clears no column that is read through views or routines") {
  on_both_engines([](Site& site) {
    site.sql(two_jobs + "CREATE TABLE docs (id int, at date); CREATE TABLE link (doc int" + up("t") +
             "); INSERT INTO link VALUES (7, 2); CREATE VIEW held AS SELECT doc FROM link WHERE up IS NOT NULL;"
             "CREATE VIEW Outermost AS SELECT doc FROM held; CREATE VIEW linked AS SELECT doc FROM link");
    site.admin(site.mysql() ? "CREATE FUNCTION is_held(n int) RETURNS int READS SQL DATA "
                              "RETURN EXISTS (SELECT 1 FROM held WHERE doc = n)"
                            : "CREATE FUNCTION is_held(n int) RETURNS boolean LANGUAGE plpgsql AS $$DECLARE b boolean; "
                              "BEGIN EXECUTE 'SELECT $1 IN (TABLE held)' INTO b USING n; RETURN b; END$$");
    const auto keep_docs = [&](const std::string& sql) {
      site.configure(keeps_30_days("t", "unlink = ['link.up']") + keeps_30_days("docs", "keep_where = '" + sql + "'"));
    };
    for (const std::string sql : {"id IN (SELECT doc FROM Outermost)", "IS_HELD(id)"}) {
      keep_docs(sql);
      CHECK(refused_with(site, "docs decides what it keeps"));
      CHECK(site.count("held") == 1);
    }
    keep_docs("id IN (SELECT doc FROM linked)");
    site.must({"ensure", "--fix"});
    site.must({"purge"});
    CHECK(site.count("link WHERE up IS NULL") == 1);
  });
}

TEST_CASE("unlink: it clears no column that is read in a partition, a whole row or an operator, or referred to") {
  Site site(Backend::postgres);
  site.sql(two_jobs + "CREATE TABLE link (doc int, at date" + up("t") +
           ") PARTITION BY LIST (doc); CREATE TABLE link1 PARTITION OF link (UNIQUE (up)) DEFAULT;"
           "INSERT INTO link VALUES (7, current_date, 2); CREATE TABLE docs (id int, at date);"
           "CREATE FUNCTION held(int) RETURNS boolean LANGUAGE sql RETURN EXISTS (SELECT FROM link WHERE up > 0)");
  const std::string unlinking = keeps_30_days("t", "unlink = ['link.up']");
  const auto check = [&](const std::string& table, const std::string& sql) {
    site.configure(unlinking + keeps_30_days(table, "keep_where = '" + sql + "'"));
    CHECK(refused_with(site, table + " decides what it keeps"));
  };
  check("link1", "up IS NOT NULL");
  check("docs", "id IN (SELECT doc FROM link1 WHERE up > 0)");
  check("link", "link IS NOT NULL");
  check("docs", "EXISTS (SELECT FROM link NATURAL JOIN t)");
  site.sql("CREATE OPERATOR @@@ (rightarg = int, function = held)");
  check("docs", "@@@ id");
  site.sql("ALTER TABLE docs ADD up bigint REFERENCES link1 (up) ON UPDATE CASCADE");
  site.configure(unlinking);
  CHECK(refused_with(site, "which public.docs refers to"));
  CHECK(site.count("link WHERE up = 2") == 1);
}

TEST_CASE("unlink: a column that has its table's name is not taken for the whole row") {
  Site site(Backend::postgres);
  create_aged(site, "t", 2, 0, ", t text" + up("t"));
  site.sql("UPDATE t SET t = 'keep', up = 1 WHERE id = 2");
  site.configure(keeps_30_days("t", "unlink = ['t.up']\nkeep_where = 't IS NOT NULL'"));
  site.must({"purge"});
  CHECK(ids(site, "t") == "2");
}

TEST_CASE("purge: a dependent whose changes are published needs a replica identity, and the plan says so") {
  const std::vector<std::tuple<std::string, std::string, std::string>> cases{
      {"NO ACTION", "delete_with = ['st']", "delete"},
      {"NO ACTION", "unlink = ['st.up']", "update"},
      {"CASCADE", "", "delete"},
      {"SET NULL", "", "update"}};
  for (const auto& [rule, keys, change] : cases) {
    Site site(Backend::postgres);
    site.sql(
        fmt::format("{} CREATE TABLE st (id int{}); INSERT INTO st VALUES (7, 2);"
                    "CREATE PUBLICATION changes FOR TABLE st WITH (publish = '{}')",
                    two_jobs, up("t", rule), change));
    site.configure(keeps_30_days("t", keys));
    CHECK(site.ebbkeep({"ensure", "--dry-run"}).says("sends the " + change + "s of public.st"));
    CHECK(refused_with(site, "ALTER TABLE public.st REPLICA IDENTITY FULL"));
    site.sql("ALTER PUBLICATION changes SET (publish = 'insert')");
    site.must({"purge"});
    CHECK(ids(site, "t") == "1");
  }
}

TEST_CASE("purge: no row is archived into a partition that a crash would empty") {
  Site site(Backend::postgres);
  create_aged(site, "t", 3, 1);
  site.sql("CREATE TABLE cold (LIKE t) PARTITION BY RANGE (at); CREATE UNLOGGED TABLE rest PARTITION OF cold DEFAULT");
  site.configure(keeps_30_days("t", "archive_to = 'cold'"));
  CHECK(site.ebbkeep({"purge"}).says("is unlogged"));
  CHECK(site.count("t") == 4);
  site.sql("ALTER TABLE rest SET LOGGED");
  site.must({"purge"});
  CHECK(site.count("cold") == 3);
}

TEST_CASE("purge: a server's limit on the rows of a SELECT hides no kept row") {
  DatabaseServer server(Backend::mysql);
  Site site(server, Backend::mysql);
  site.sql(two_jobs + "CREATE TABLE line (id bigint PRIMARY KEY" + up("t", "CASCADE") +
           "); INSERT INTO line SELECT n, 2 FROM " + series(site, 300) + "; CREATE TABLE audit (at date" +
           up("line", "CASCADE") + "); INSERT INTO audit VALUES (current_date, 290)");
  site.admin("SET GLOBAL sql_select_limit = 100");
  site.configure(keeps_30_days("t") + keeps_30_days("audit"));
  CHECK(site.must({"purge"}).says("1 row pinned"));
  CHECK(site.count("audit") == 1);
}

TEST_CASE("purge: the children of a row that a trigger may keep are not deleted ahead of it") {
  Site site(Backend::mysql);
  declare(
      site,
      two_jobs + "CREATE TABLE st (id bigint PRIMARY KEY" + up("t", "CASCADE") + "); INSERT INTO st SELECT n, 2 FROM " +
          series(site, 3000) +
          "; CREATE TRIGGER hold BEFORE DELETE ON t FOR EACH ROW SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'on hold'",
      "batch = 100");
  CHECK(refused_with(site, "on hold"));
  CHECK(site.count("st") == 3000);
}

TEST_CASE("unlink: while a change to it waits, no cascade takes the rows that it would keep") {
  on_both_engines([](Site& site) {
    declare(site,
            two_jobs + "CREATE TABLE invoice (id int" + up("t", "CASCADE") + "); INSERT INTO invoice VALUES (7, 2)",
            "");
    site.configure(keeps_30_days("t", "unlink = ['invoice.up']"));
    CHECK(refused_with(site, "ensure --fix"));
    site.must({"ensure", "--fix"});
    site.configure(keeps_30_days("t"));
    site.must({"ensure"});
    CHECK(refused_with(site, "ensure --fix"));
    site.configure(keeps_30_days("t", "unlink = ['invoice.up']"));
    site.must({"purge"});
    CHECK(ids(site, "t") + "/" + ids(site, "invoice WHERE up IS NULL") == "1/7");
  });
}

TEST_CASE("purge: an archive that a cascade would reach is refused") {
  on_both_engines([](Site& site) {
    declare(site,
            two_jobs + "CREATE TABLE st (id int" + up("t", "CASCADE") + "); CREATE TABLE cold (id int" +
                up("t", "CASCADE") + "); INSERT INTO st VALUES (7, 2)",
            "delete_with = [{ table = 'st', archive_to = 'cold' }]");
    CHECK(refused_with(site, "drop that key"));
    CHECK(site.count("st") == 1);
  });
}

TEST_CASE("purge: a row that a trigger marks as deleted, and keeps, is not reported as deleted") {
  Site site(Backend::postgres);
  declare(site,
          two_jobs +
              "ALTER TABLE t ADD marked boolean; CREATE FUNCTION mark() RETURNS trigger LANGUAGE plpgsql AS "
              "$$ BEGIN UPDATE t SET marked = true WHERE id = OLD.id; RETURN NULL; END $$;"
              "CREATE TRIGGER mark BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION mark()",
          "");
  const Outcome purged = site.must({"purge", "--all", "--json"});
  CHECK(purged.number("/tables/0/deleted_rows") == 0);
  CHECK(purged.number("/tables/0/pinned_rows") == 1);
}

TEST_CASE("purge: rows of another declared table are safe in compressed chunks, in MyISAM and under a second parent") {
  const std::string both = keeps_30_days("t") + "[tables.audit]\ntime_column = 'at'\nretention = '100 years'\n";
  for (const Backend backend : backends({Backend::timescale, Backend::mysql})) {
    Site site(backend);
    site.sql(two_jobs +
             (site.mysql()
                  ? "CREATE TABLE audit (id bigint, at date) ENGINE = MyISAM; INSERT INTO audit SELECT * FROM t"
                  : "CREATE TABLE audit (id bigint, at date NOT NULL); SELECT create_hypertable('audit', 'at'); INSERT "
                    "INTO audit TABLE t;"
                    "ALTER TABLE audit SET (timescaledb.compress, timescaledb.compress_segmentby = 'id'); SELECT "
                    "compress_chunk(c) FROM show_chunks('audit') c"));
    after_delete(site, "forget", "t", "DELETE FROM audit WHERE id = OLD.id");
    site.configure(both);
    CHECK(refused_with(site, "the trigger forget"));
    CHECK(site.count("audit") == 2);
  }
  Site site(Backend::postgres);
  site.sql(two_jobs +
           "CREATE TABLE audit (id bigint, at date); CREATE TABLE shared () INHERITS (t, audit); INSERT INTO shared "
           "VALUES (3, '2020-01-01')");
  site.configure(both);
  site.must({"purge"});
  CHECK(ids(site, "t") == "1 3");
}

TEST_CASE("purge: an index that leaves some rows out hides none from their archive") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 1, 0);
    site.sql("CREATE TABLE step (id bigint PRIMARY KEY, tags json" + up("t", "CASCADE") +
             "); CREATE TABLE cold (id bigint, tags json, up bigint); CREATE INDEX whole ON step (up)");
    // MariaDB has no index of either kind.
    const bool mariadb = site.text("SELECT version()").find("MariaDB") != std::string::npos;
    site.sql(!site.mysql() ? "CREATE INDEX by_tag ON step (up) WHERE id = 1"
             : mariadb     ? "CREATE INDEX by_tag ON step (up, tags(1))"
                           : "CREATE INDEX by_tag ON step (up, (CAST(tags AS UNSIGNED ARRAY)))");
    site.sql("INSERT INTO step VALUES (1, '[1, 2]', 1), (2, '[]', 1), (3, NULL, 1)");
    site.configure(keeps_30_days("t", "delete_with = [{ table = 'step', archive_to = 'cold' }]"));
    site.must({"purge"});
    CHECK(ids(site, "cold") == "1 2 3");
  });
}

TEST_CASE("purge: on a MySQL server that is not in UTC, a predicate must say which clock it means") {
  DatabaseServer server(Backend::mysql, {.settings = {"default-time-zone=-08:00"}});
  Site site(server, Backend::mysql);
  declare(
      site,
      two_jobs + "ALTER TABLE t ADD held_until DATETIME; UPDATE t SET held_until = UTC_TIMESTAMP() - INTERVAL 2 HOUR",
      "keep_where = 'held_until > NOW()'");
  CHECK(refused_with(site, "say which is meant"));
  site.configure(
      keeps_30_days("t", "keep_where = \"held_until > CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', @@global.time_zone)\""));
  site.must({"purge"});
  CHECK(site.count("t") == 2);
}

}  // namespace ebbkeep::test
