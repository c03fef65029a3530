// Declarations that the server would run without complaint, and that would then lose what their author meant to keep.
#include <ctime>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/aging.h"

namespace ebbkeep::test {
namespace {

/// Neither the dry run nor a purge passes, both say why, and `t` keeps its rows.
void check_refused(Site& site, const std::string& reason) {
  const std::int64_t rows = site.count("t");
  for (const Outcome& outcome : {site.ebbkeep({"ensure", "--dry-run"}), site.ebbkeep({"purge", "--all"})}) {
    CHECK(outcome.status == 1);
    CHECK_MESSAGE(outcome.says(reason), (outcome.out + outcome.err));
  }
  CHECK(site.count("t") == rows);
}

}  // namespace

TEST_CASE("purge: on MySQL a keep_where that is text, reads text as a number, or reads its own table deletes nothing") {
  Site site(Backend::mysql);
  create_aged(site, "t", 4, 0, ", hold char(1) DEFAULT 'N'");
  site.sql("UPDATE t SET hold = 'Y' WHERE id = 1");
  site.configure(keeps_30_days("t", "keep_where = 'hold'"));
  check_refused(site, "keep_where gives text");
  site.configure(keeps_30_days("t", "keep_where = 'id IN (SELECT max(id) FROM t GROUP BY hold)'"));
  if (site.ebbkeep({"ensure", "--dry-run"}).status != 0) check_refused(site, "keep_where does not run");

  site.configure(keeps_30_days("t", "keep_where = 'hold OR id < 0'"));
  CHECK(site.ebbkeep({"purge", "--all"}).status == 1);
  CHECK(site.count("t") == 4);
  // Neither a view nor a deprecated operator is a reason for doubt.
  site.sql("CREATE VIEW yes AS SELECT 'Y' AS flag");
  site.admin(fmt::format("REVOKE SHOW VIEW ON {0}.* FROM {0}", site.database()));
  site.configure(keeps_30_days("t", "keep_where = 'hold IN (SELECT flag FROM yes) && true'"));
  site.must({"ensure", "--fix"});
  site.must({"purge", "--all"});
  CHECK(site.text("SELECT id FROM t") == "1");
}

TEST_CASE("purge: on MySQL a value that cannot be read keeps its row, on any engine and whatever the server lists") {
  DatabaseServer terse(Backend::mysql, {.settings = {"max-error-count=0"}});
  for (DatabaseServer* server : {&DatabaseServer::shared(Backend::mysql), &terse}) {
    for (const std::string engine : {"InnoDB", "MyISAM"}) {
      INFO(engine);
      Site site(*server, Backend::mysql);
      create_aged(site, "t", 101, 0, ", period varchar(9) DEFAULT '60 '");
      site.sql("ALTER TABLE t ENGINE = " + engine);
      site.configure(keeps_30_days("t", "retention_from = 'period'"));
      site.must({"ensure"});
      site.sql("UPDATE t SET period = '9 years' WHERE id = 101");
      CHECK(site.ebbkeep({"purge", "--all"}).status == 1);
      CHECK(site.count("t WHERE id = 101") == 1);
      site.sql("UPDATE t SET period = '0' WHERE id = 101");
      site.must({"purge", "--all"});
      CHECK(site.text("SELECT id FROM t") == "101");
    }
  }
}

TEST_CASE("purge: on MySQL a time in text is read alike in any character set and under any regex flags") {
  DatabaseServer server(Backend::mysql, {.settings = {"loose-default-regex-flags=UNGREEDY,MULTILINE,EXTENDED"}});
  Site site(server, Backend::mysql);
  site.sql(
      "CREATE TABLE t (id int, at varchar(40) CHARSET utf16); SET @soon = UTC_TIMESTAMP() - INTERVAL 43190 MINUTE;"
      "INSERT INTO t VALUES (1, DATE(@soon)), (2, DATE_FORMAT(@soon, '%Y-%m-%dT%TZ')), (3, '2020-01-01\\nto 2040'),"
      "(4, '2020-01-01\\n'), (5, '2020-01-01\\r'), (0, '2020-01-01'), (0, '2020-01-01 10:00:00 +01:00')");
  site.configure(keeps_30_days("t", "time_format = 'iso8601'\ntime_zone = 'UTC'"));
  site.must({"purge", "--all"});
  CHECK(site.text("SELECT GROUP_CONCAT(id ORDER BY id) FROM t") == "1,2,3,4,5");
}

TEST_CASE("purge: rows that row-level security hides are neither taken for gone nor missed by keep_where") {
  Site site(Backend::postgres);
  create_aged(site, "t", 4, 1);
  site.admin(
      "CREATE TABLE holds AS SELECT 1 AS id; GRANT SELECT ON holds TO PUBLIC; ALTER TABLE holds ENABLE ROW LEVEL "
      "SECURITY");
  site.configure(keeps_30_days("t", "keep_where = 'id IN (SELECT id FROM holds)'"));
  check_refused(site, "rows hidden from ebbkeep");

  site.sql(
      "CREATE FUNCTION held(bigint) RETURNS boolean LANGUAGE sql AS 'SELECT EXISTS (SELECT FROM holds WHERE id = $1)'");
  site.sql("CREATE OPERATOR @@@ (rightarg = bigint, function = held)");
  for (const std::string sql : {"@@@ id", "held(id)"}) {
    site.configure(keeps_30_days("t", "keep_where = '" + sql + "'"));
    site.ebbkeep({"ensure", "--fix"});
    CHECK(site.ebbkeep({"purge", "--all"}).says("row-level security"));
    CHECK(site.count("t") == 5);
  }

  site.admin("ALTER TABLE holds DISABLE ROW LEVEL SECURITY");
  site.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id > 3)");
  check_refused(site, "CREATE POLICY ebbkeep ON");
  site.sql("CREATE POLICY ebbkeep ON t TO CURRENT_USER USING (true)");
  site.admin("ALTER TABLE holds ENABLE ROW LEVEL SECURITY");
  CHECK(site.ebbkeep({"purge", "--all"}).says("reads holds, whose row-level security"));
  CHECK(site.count("t") == 5);
  site.admin("ALTER TABLE holds DISABLE ROW LEVEL SECURITY");
  site.must({"purge", "--all"});
  CHECK(site.text("SELECT id FROM t ORDER BY id") == "1\n5");
}

TEST_CASE("purge: no cascade takes a row for which its own table's keep_where cannot be read") {
  Site site(Backend::mysql);
  create_aged(site, "parent", 1, 0);
  create_aged(site, "t", 1, 0, ", hold char(1) DEFAULT 'Y', FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE");
  site.configure(keeps_30_days("parent") + keeps_30_days("t", "keep_where = 'hold OR id < 0'"));
  CHECK(site.ebbkeep({"purge", "--all"}).status == 1);
  CHECK(site.count("t") == 1);
}

TEST_CASE("purge: a partition's own row-level security hides nothing from a purge of its parent") {
  Site site(Backend::postgres);
  site.sql(
      "CREATE TABLE t (id int, at timestamptz) PARTITION BY RANGE (at); CREATE TABLE part PARTITION OF t DEFAULT;"
      "ALTER TABLE part ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY");
  fill_aged(site, "t", 3, 1);
  site.configure(keeps_30_days("t"));
  site.must({"purge", "--all"});
  CHECK(site.count("t") == 1);
}

TEST_CASE("purge: an archive that would change or lose what it is given blocks its table") {
  for (const Backend backend : engines()) {
    INFO(to_string(backend));
    Site site(backend);
    create_aged(site, "t", 2, 0, ", amount decimal(20, 6) DEFAULT 1.234567");
    const auto archive = [&](const std::string& name, const std::string& sql) {
      site.sql(sql);
      site.configure(keeps_30_days("t", "archive_to = '" + name + "'"));
    };
    const std::string columns = "(id bigint, at " + instant_type(site) + ", ";
    archive("rounding", "CREATE TABLE rounding " + columns + "amount decimal(10, 2))");
    check_refused(site, "too narrow for");
    archive("computing", "CREATE TABLE computing " + columns + "amount decimal(20, 6) GENERATED ALWAYS AS (0) STORED)");
    check_refused(site, "computes amount itself");
    archive("seen", "CREATE VIEW seen AS SELECT * FROM t");
    check_refused(site, "is a view");
    if (!site.mysql()) {
      archive("fleeting", "CREATE UNLOGGED TABLE fleeting (LIKE t)");
      check_refused(site, "SET LOGGED");
    }
    archive("wider", "CREATE TABLE wider " + columns + "AMOUNT decimal(30, 8))");
    site.must({"purge", "--all"});
    CHECK(site.count("wider WHERE amount = 1.234567") == 2);
  }
}

TEST_CASE("purge: no cascade reaches into an archive") {
  for (const Backend backend : engines()) {
    INFO(to_string(backend));
    Site site(backend);
    create_aged(site, "parent", 3, 0);
    for (const char* table : {"t", "cold"}) {
      create_aged(site, table, table[0] == 't' ? 2 : 0, 0,
                  ", FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE");
    }
    site.configure(keeps_30_days("parent") + keeps_30_days("t", "archive_to = 'cold'"));
    site.must({"purge", "--all"});
    site.must({"purge", "--all"});
    CHECK(site.count("cold") == 2);
    CHECK(site.count("parent") == 2);
  }
}

TEST_CASE("purge: declaring a partition does not get round its parent's policy in force") {
  Site site(Backend::postgres);
  site.sql(
      "CREATE TABLE whole (id int, at timestamptz) PARTITION BY RANGE (at); CREATE TABLE t PARTITION OF whole DEFAULT");
  fill_aged(site, "whole", 3, 0);
  const std::string parent = "[tables.whole]\ntime_column = 'at'\nretention = '1 year'\n";
  site.configure(parent);
  site.must({"ensure"});
  site.configure(parent + keeps_30_days("t"));
  CHECK(site.ebbkeep({"purge", "--all"}).says("ensure --fix"));
  CHECK(site.count("t") == 3);
  site.must({"ensure", "--fix"});
  site.must({"purge", "--all"});
  CHECK(site.count("t") == 0);
}

TEST_CASE("purge: a time_unit is judged by most of the table, not by its first rows") {
  const std::int64_t now = std::time(nullptr);
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    for (const bool indexed : {false, true}) {
      INFO(to_string(backend), " ", indexed);
      Site site(backend);
      const auto fill = [&](const std::string& table, const std::string& first, const std::string& rest) {
        site.sql(fmt::format("CREATE TABLE {} (id int, at bigint NOT NULL, PRIMARY KEY (id, at))", table));
        if (indexed) site.sql(fmt::format("CREATE INDEX {0}_at ON {0} (at)", table));
        if (indexed && backend == Backend::timescale) {
          site.sql(fmt::format("SELECT create_hypertable('{}', 'at', chunk_time_interval => 100000000)", table));
        }
        site.sql(fmt::format("INSERT INTO {} SELECT n, CASE WHEN n <= 2500 THEN {} ELSE {} END FROM {} ORDER BY n",
                             table, first, rest, series(site, 45'000)));
        site.sql((site.mysql() ? "ANALYZE TABLE " : "ANALYZE ") + table);
      };
      fill("t", fmt::format("{}000", now), std::to_string(now));
      site.configure(keeps_30_days("t", "time_unit = 'ms'"));
      check_refused(site, "look like time_unit = \"s\"");
      fill("unset_clocks", "n", std::to_string(now));
      site.configure(keeps_30_days("unset_clocks", "time_unit = 's'"));
      site.must({"purge", "--all"});
      CHECK(site.count("unset_clocks") == 42'500);
    }
  }
}

TEST_CASE("purge: the caller's PGTZ does not pass for the server's zone") {
  Site site(Backend::postgres);
  site.admin("ALTER DATABASE " + site.database() + " SET timezone = 'America/New_York'");
  site.sql("CREATE TABLE t AS SELECT timezone('America/New_York', now()) - interval '719 hours' AS at");
  site.configure(keeps_30_days("t"));
  must_run({.command = {binary(), "-c", site.config_file(), "purge"}, .environment = {"PGTZ=UTC"}});
  CHECK(site.count("t") == 1);
}

TEST_CASE("purge: keys that do not survive a trip through UTF-8 are walked all the same") {
  Site site(Backend::mysql);
  site.sql("CREATE TABLE t (k varchar(20) CHARACTER SET cp932 COLLATE cp932_bin PRIMARY KEY, at datetime)");
  for (const char* lead : {"8790", "81e0", "ed40", "fa5c"}) {
    site.sql(fmt::format("INSERT INTO t SELECT CONCAT(_cp932 X'{}', n), IF(n = 1, now(), {}) FROM {}", lead,
                         days_ago(site, 40), series(site, 15)));
  }
  site.configure(keeps_30_days("t", "batch = 7"));
  site.must({"purge", "--all"});
  CHECK(site.count("t") == 4);
}

TEST_CASE("purge: where MySQL keeps names in lower case, a table is found as it was created") {
  DatabaseServer server(Backend::mysql, {.settings = {"lower-case-table-names=1"}});
  Site site(server, Backend::mysql);
  create_aged(site, "Orders", 2, 0);
  create_aged(site, "OrderLines", 0, 1, ", FOREIGN KEY (id) REFERENCES Orders (id) ON DELETE CASCADE");
  site.configure(keeps_30_days("Orders") + keeps_30_days("OrderLines"));
  site.must({"purge", "--all"});
  CHECK(site.text("SELECT id FROM Orders") == "1");
  CHECK(site.count("OrderLines") == 1);
}

TEST_CASE("purge: a server's setting that changes what keep_where means is obeyed, or blocks the table") {
  DatabaseServer server{Backend::mysql, {}};
  Site site(server, Backend::mysql);
  const bool mariadb = site.text("SELECT version()").find("MariaDB") != std::string::npos;
  create_aged(site, "t", 4, 0, ", code char(5) DEFAULT 'hold', other varchar(5), exact datetime(6)");
  site.sql("UPDATE t SET exact = '2020-01-01 23:59:59.7' WHERE id = 1");
  std::vector<std::pair<std::string, std::string>> cases{{"PAD_CHAR_TO_FULL_LENGTH", "code LIKE 'hold_'"}};
  if (mariadb)
    cases.insert(cases.end(), {{"ORACLE", "code || other = 'hold'"}, {"EMPTY_STRING_IS_NULL", "other <=> ''"}});
  for (const auto& [mode, predicate] : cases) {
    site.admin(fmt::format("SET GLOBAL sql_mode = '{}'", mode));
    site.configure(keeps_30_days("t", fmt::format("keep_where = \"{}\"", predicate)));
    check_refused(site, "sql_mode " + mode);
  }
  site.admin(fmt::format("SET GLOBAL completion_type = 'RELEASE', GLOBAL sql_mode = 'TIME_{}_FRACTIONAL'",
                         mariadb ? "ROUND" : "TRUNCATE"));
  site.configure(keeps_30_days("t", fmt::format("keep_where = 'day(CAST(exact AS datetime)) = {}'", mariadb ? 2 : 1)));
  site.must({"purge", "--all"});
  CHECK(site.text("SELECT id FROM t") == "1");

  Site rounded(Backend::postgres);
  create_aged(rounded, "t", 4, 0, ", share float8 DEFAULT 0.1::float8 + 0.2::float8");
  rounded.sql("ALTER DATABASE " + rounded.database() + " SET extra_float_digits = 0");
  rounded.configure(keeps_30_days("t", "keep_where = \"share::text = '0.3'\""));
  check_refused(rounded, "extra_float_digits");
}

}  // namespace ebbkeep::test
