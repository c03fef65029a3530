// Periods that differ from row to row, dependents, and times that are no timestamps.
#include <ctime>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/time/format.h"
#include "tests/support/purging.h"

namespace ebbkeep::test {
namespace {

using doctest::Contains;

const std::string log_rules = R"(
[tables.t]
time_column = "at"
retention = "30 days"
rules = [
  { where = "level = 'debug'", retention = "7 days" },
  { where = "level = 'audit'", retention = "forever" },
  { where = "code = 500", retention = "90 days" },
]
)";

/// For each level and code, rows that are 3, 10, 40 and 100 days old. The id's last digit is the place of the age.
void create_log(Site& site) {
  site.sql(
      fmt::format("CREATE TABLE t (id int, at {} NOT NULL, level varchar(9), code int); CREATE INDEX by_time ON t (at)",
                  instant_type(site)));
  int id = 0;
  for (const char* values : {"'debug', 200", "'audit', 200", "'info', 200", "'debug', 500", "NULL, NULL"}) {
    id += 10;
    for (int place = 0; const int days : {3, 10, 40, 100})
      site.sql(fmt::format("INSERT INTO t VALUES ({}, {}, {})", id + ++place, days_ago(site, days), values));
  }
}

/// Neither the plan nor a purge passes, both give the reason, and `t` keeps its rows.
void check_blocked(Site& site, const std::string& keys, const char* reason) {
  INFO(keys);
  const std::int64_t rows = site.count("t");
  site.configure(keeps_30_days("t", keys));
  CHECK(doctest::String(site.ebbkeep({"ensure", "--dry-run"}).out.c_str()) == Contains(reason));
  CHECK(doctest::String(refusal(site).c_str()) == Contains(reason));
  CHECK(site.count("t") == rows);
}

Instant before_now(std::chrono::minutes age) {
  return Instant{std::chrono::seconds{std::time(nullptr)}} - age;
}

}  // namespace

TEST_CASE("rules: a row is kept for the longest period that it matches, and the plan counts each rule") {
  for (const Backend backend : backends()) {
    INFO(to_string(backend));
    Site site(backend);
    create_log(site);
    if (backend == Backend::timescale || backend == Backend::apache)
      site.sql("SELECT create_hypertable('t', 'at', migrate_data => true)");
    site.configure(log_rules);
    const std::string plan = site.must({"ensure", "--dry-run"}).out;
    INFO(plan);
    const std::size_t debug = plan.find("expires by the rule level = 'debug'");
    REQUIRE(debug != std::string::npos);
    CHECK(plan.substr(debug, plan.find('\n', debug) - debug).ends_with("3 rows"));
    CHECK(site.must({"status", "--json"}).number("/tables/0/retention/backlog_rows") == 8);
    site.must({"purge"});
    CHECK(ids(site, "t") == "11 21 22 23 24 31 32 41 42 43 51 52");
    CHECK(site.must({"status", "--json"}).number("/tables/0/retention/backlog_rows") == 0);
    CHECK(site.must({"ensure", "--dry-run", "--detailed-exitcode"}).status == 0);
  }
}

TEST_CASE("rules: one that keeps longer applies at once, and one that keeps less waits for --fix") {
  on_both_engines([](Site& site) {
    create_log(site);
    site.configure("[tables.t]\ntime_column = 'at'\nretention = '200 days'");
    site.must({"ensure"});
    site.configure(log_rules);
    CHECK(site.must({"purge"}).says("ensure --fix"));
    CHECK(site.count("t") == 20);
    site.must({"ensure", "--fix"});
    // The policy in force still has the rules, which this file has lost.
    site.configure("[tables.t]\ntime_column = 'at'\nretention = '7 days'");
    site.must({"purge"});
    CHECK(ids(site, "t") == "11 21 22 23 24 31 32 41 42 43 51 52");
  });
}

TEST_CASE("rules: with retention = forever only the rows that match expire") {
  on_both_engines([](Site& site) {
    create_log(site);
    site.configure(
        "[tables.t]\ntime_column = 'at'\nretention = 'forever'\n[[tables.t.rules]]\nwhere = \"level = "
        "'info'\"\nretention = '7 days'");
    site.must({"purge"});
    CHECK(site.count("t") == 17);
    CHECK(ids(site, "t WHERE level = 'info'") == "31");
  });
}

TEST_CASE("rules: a row that a predicate has just let go is not counted as long overdue") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 2, 0, ", hold boolean DEFAULT true");
    site.configure(keeps_30_days("t", "keep_where = 'hold'"));
    site.must({"purge"});
    site.sql("UPDATE t SET hold = false");
    const Outcome status = site.must({"status", "--json"});
    CHECK(status.number("/tables/0/retention/backlog_rows") == 2);
    CHECK(std::stod(status.at("/tables/0/retention/overdue_seconds")) < 3600);
  });
}

TEST_CASE("rules: on a large table a run reads only the rows that have come of age since the last") {
  Site site(Backend::postgres);
  create_aged(site, "t", 101'000, 0, ", level text DEFAULT 'audit', code int");
  site.sql("CREATE INDEX ON t (at); ANALYZE t");
  site.configure(log_rules);
  site.must({"purge"});
  site.sql("UPDATE t SET level = 'info' WHERE id = 1; INSERT INTO t VALUES (0, now() - interval '7 days', 'debug')");
  site.must({"purge"});
  CHECK(ids(site, "t WHERE id < 3") == "1 2");
  site.must({"purge", "--all"});
  CHECK(ids(site, "t WHERE id < 3") == "2");
}

TEST_CASE("retention_from: a row is kept for the longer of its own period and the floor") {
  on_both_engines([](Site& site) {
    site.sql(
        fmt::format("CREATE TABLE realm (id int, seconds bigint); INSERT INTO realm VALUES (1, 60), (2, {}), (3, "
                    "NULL), (4, 0), (5, -9);"
                    "CREATE TABLE t (id int PRIMARY KEY, realm int, at bigint)",
                    45 * day));
    for (int place = 0; const int days : {20, 40, 50}) {
      site.sql(fmt::format("INSERT INTO t SELECT n * 10 + {}, n, {} FROM {}", ++place,
                           (std::time(nullptr) - days * day) * 1000, series(site, 6)));
    }
    site.configure(
        keeps_30_days("t", "time_unit = 'ms'\nretention_from = 'SELECT seconds FROM realm WHERE realm.id = t.realm'"));
    site.must({"purge"});
    CHECK(ids(site, "t") == "11 21 22 31 32 33 41 42 43 51 52 53 61 62 63");
  });
}

TEST_CASE("delete_with: dependents go at any depth, with or without a key, and only with their parent") {
  on_both_engines([](Site& site) {
    INFO(to_string(site.backend()));
    create_aged(site, "t", 4, 1, up("t", "NO ACTION", "previous"));
    site.sql("CREATE TABLE steps (id bigint PRIMARY KEY" + up("t") + "); CREATE TABLE context (id bigint" +
             up("steps") +
             ");"
             "CREATE TABLE logs (id bigint, job bigint); UPDATE t SET previous = nullif(id - 1, 0);"
             "INSERT INTO steps SELECT id, id FROM t; INSERT INTO context SELECT id, id FROM t; INSERT INTO logs "
             "SELECT id, id FROM t");
    create_aged(site, "audit", 1, 1, up("steps"));
    site.sql("UPDATE audit SET up = id");
    const std::string keys =
        "delete_with = ['steps', 'context', 'audit', { table = 'logs', on = { job = 'id' } }]\nunlink = ['t.previous']";
    site.configure(keeps_30_days("t") + keeps_30_days("audit"));
    site.must({"ensure"});
    site.configure(keeps_30_days("t", keys) + keeps_30_days("audit"));
    CHECK(site.ebbkeep({"purge", "--table", "t"}).says("ensure --fix"));
    CHECK(site.count("steps") == 5);
    site.must({"ensure", "--fix"});
    CHECK(site.must({"purge", "--all", "--table", "t"}).says("1 row pinned"));
    for (const char* table : {"t", "steps", "context", "logs"}) CHECK(ids(site, table) == "2 5");
    CHECK(ids(site, "audit") == "2");
    CHECK(site.count("t WHERE previous IS NULL") == 2);
  });
}

TEST_CASE("delete_with: a parent that a trigger quietly keeps, or that its dependents keep, keeps them") {
  Site site(Backend::postgres);
  create_aged(site, "t", 3, 0);
  site.sql("CREATE TABLE steps (id bigint, running boolean" + up("t") +
           "); INSERT INTO steps SELECT id, id = 3, id FROM t;"
           "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;"
           "CREATE TRIGGER keep BEFORE DELETE ON t FOR EACH ROW WHEN (OLD.id = 2) EXECUTE FUNCTION keep()");
  site.configure(keeps_30_days(
      "t", "delete_with = ['steps']\nkeep_where = 'EXISTS (SELECT FROM steps WHERE up = t.id AND running)'"));
  site.must({"purge"});
  CHECK(ids(site, "t") + "/" + ids(site, "steps") == "2 3/2 3");
}

TEST_CASE("purge: keys that do not fit the schema block the table, with a remedy") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 3, 0, ", label varchar(40) DEFAULT 'no time', n int");
    site.sql(
        "CREATE TABLE stranger (id bigint, near double precision); CREATE TABLE strict (up bigint NOT NULL, FOREIGN "
        "KEY (up) REFERENCES t "
        "(id))");
    check_blocked(site, "rules = [{ where = 'no_such = 1', retention = '7 days' }]", "rule 1 does not run");
    check_blocked(site, "retention_from = 'SELECT no_such'", "retention_from does not run");
    check_blocked(site, "delete_with = ['no_such']", "does not exist");
    check_blocked(site, "delete_with = ['stranger']", "no foreign key links");
    check_blocked(site, "delete_with = [{ table = 'stranger', on = { id = 'n' } }]", "several rows");
    check_blocked(site, "delete_with = [{ table = 'stranger', on = { near = 'id' } }]", "cannot be compared exactly");
    check_blocked(site, "unlink = ['strict.up']", "NOT NULL");
    site.configure("[tables.t]\ntime_column = 'label'\ntime_format = 'iso8601'\nretention = '30 days'");
    CHECK(refusal(site).find("only 0% of a sample") != std::string::npos);
  });
}

TEST_CASE("retention_from: a BIT counts by its value, and an ENUM by its label") {
  for (const std::string column : {", period bit(32) DEFAULT b'00110001001100010011000100110001'",
                                   ", period enum('99999999') DEFAULT '99999999'"}) {
    INFO(column);
    Site site(Backend::mysql);
    create_aged(site, "t", 2, 0, column);
    site.configure(keeps_30_days("t", "retention_from = 'period'"));
    site.must({"purge", "--all"});
    CHECK(site.count("t") == 2);
  }
}

TEST_CASE("retention_from: neither a FLOAT's digits nor a zone that has moved cut a period short") {
  Site rounded(Backend::mysql);
  rounded.sql(
      "CREATE TABLE t (id int, at timestamp NULL, period float DEFAULT 315360480);"
      "INSERT INTO t (id, at) VALUES (1, now() - INTERVAL 315360100 SECOND), (2, now() - INTERVAL 315360500 SECOND)");
  Site moved(Backend::postgres);
  moved.sql(
      "CREATE TABLE t AS SELECT id, at, extract(epoch FROM now() - (at AT TIME ZONE 'Pacific/Apia')) + spare AS period "
      "FROM (VALUES (1, 3600), (2, -7200)) v (id, spare), CAST('2011-06-01 12:00' AS timestamp) at");
  rounded.configure(keeps_30_days("t", "retention_from = 'period'"));
  moved.configure(keeps_30_days("t", "retention_from = 'period'\ntime_zone = 'Pacific/Apia'"));
  for (Site* site : {&rounded, &moved}) {
    site->must({"purge", "--all"});
    CHECK(ids(*site, "t") == "1");
  }
}

TEST_CASE("retention_from: the plan gives the error when a row's period cannot be computed") {
  Site site(Backend::postgres);
  create_aged(site, "t", 3, 0, ", days int DEFAULT 36500");
  site.configure(keeps_30_days("t", "retention_from = 'SELECT days * 86400'"));
  CHECK(site.must({"ensure", "--dry-run"}).out.find("integer out of range") != std::string::npos);
}

TEST_CASE("time_format: each format expires by its time, and a value that does not fit stays") {
  using std::chrono::hours;
  const Instant old = before_now(hours{30 * 24 + 1});
  const Instant young = before_now(hours{30 * 24 - 1});
  const auto quoted_text = [](const std::string& text) { return "'" + text + "'"; };
  const auto iso = [&](Instant at, int ahead, const std::string& suffix) {
    return quoted_text(format_instant(at + hours{ahead}).substr(0, 19) + suffix);
  };
  const auto date = [](Instant at) { return format_instant(at).substr(0, 10); };
  const auto number = [&](Instant at) { return date(at).erase(7, 1).erase(4, 1); };
  const auto uuid = [&](Instant at, char version) {
    const std::string digits = fmt::format("{:012x}", to_ticks(at, TimeUnit::ms));
    return quoted_text(fmt::format("{}-{}-{}abc-9def-0123456789ab", digits.substr(0, 8), digits.substr(8), version));
  };
  const auto snowflake = [](Instant at) {
    return std::to_string(((to_ticks(at, TimeUnit::ms) - 1'420'070'400'000) << 22) + 77);
  };
  struct Case {
    std::string type, keys;
    std::vector<std::string> expired, kept;
  };
  on_both_engines([&](Site& site) {
    const auto bytes = [](const std::string& text) { return "UNHEX(REPLACE(" + text + ", '-', ''))"; };
    const std::vector<Case> cases{
        {"varchar(40)",
         "time_format = 'iso8601'",
         {iso(old, 0, "Z"), iso(old, 14, ".5+14:00"), iso(old, -8, "-0800"), iso(old, -12, ""),
          quoted_text(date(old - hours{48})), "'2020-02-29 10:00'"},
         {iso(young, 0, "Z"), iso(young, -8, "-08"), iso(old, 0, ""), quoted_text(date(old)), "'2021-02-29'",
          "'01/02/2003'", "''", "NULL"}},
        {"char(40)",
         "time_format = 'iso8601'\ntime_zone = 'Asia/Tokyo'",
         {iso(old, 9, "")},
         {iso(young, 9, ""), iso(young, 0, "z")}},
        {"int",
         "time_format = 'yyyymmdd'\ntime_zone = 'UTC'",
         {number(old - hours{24}), "20200229"},
         {number(young), "20210230", "0", "201201"}},
        {"char(36)",
         "time_format = 'uuidv7'",
         {uuid(old, '7')},
         {uuid(young, '7'), "UPPER(" + uuid(young + hours{1}, '7') + ")", uuid(old, '4')}},
        site.mysql() ? Case{"binary(16)",
                            "time_format = 'uuidv7'",
                            {bytes(uuid(old, '7'))},
                            {bytes(uuid(young, '7')), bytes(uuid(old, '4'))}}
                     : Case{"uuid", "time_format = 'uuidv7'", {uuid(old, '7')}, {uuid(young, '7'), uuid(old, '4')}},
        {"bigint",
         "time_format = 'snowflake'\ntime_origin = '2015-01-01'",
         {snowflake(old)},
         {snowflake(young), "12", "-5"}}};
    for (int n = 0; const auto& [type, keys, expired, kept] : cases) {
      for (const bool indexed : {false, true}) {
        const std::string table = fmt::format("t{}", ++n);
        const std::string about = fmt::format("{} {} {}", to_string(site.backend()), type, keys);
        INFO(about);
        site.sql(fmt::format("CREATE TABLE {} (id int, at {})", table, type));
        if (indexed) site.sql(fmt::format("CREATE INDEX {0}_at ON {0} (at)", table));
        for (const std::string& value : expired) site.sql(fmt::format("INSERT INTO {} VALUES (0, {})", table, value));
        for (const std::string& value : kept) site.sql(fmt::format("INSERT INTO {} VALUES (1, {})", table, value));
        site.configure(keeps_30_days(table, keys));
        CHECK(site.must({"status", "--json"}).number("/tables/0/retention/backlog_rows") == std::ssize(expired));
        site.must({"purge"});
        CHECK(site.text("SELECT count(*), sum(id) FROM " + table) == fmt::format("{0}|{0}", kept.size()));
      }
    }
  });
}

TEST_CASE("time_format: chunks and partitions by UUIDv7 are dropped") {
  const auto uuid = [](int days) {
    const std::string digits = fmt::format("{:012x}", to_ticks(before_now(std::chrono::days{days}), TimeUnit::ms));
    return fmt::format("'{}-{}-7000-8000-000000000000'", digits.substr(0, 8), digits.substr(8));
  };
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::apache})) {
    Site site(backend);
    if (backend == Backend::postgres) {
      site.sql(
          fmt::format("CREATE TABLE t (id int, at uuid PRIMARY KEY) PARTITION BY RANGE (at); CREATE TABLE p2 PARTITION "
                      "OF t DEFAULT;"
                      "CREATE TABLE p1 PARTITION OF t FOR VALUES FROM (MINVALUE) TO ({})",
                      uuid(50)));
    } else if (site.count("pg_proc WHERE proname = 'uuid_timestamp'") > 0) {
      site.sql(
          "CREATE TABLE t (id int, at uuid PRIMARY KEY); SELECT create_hypertable('t', by_range('at', interval '7 "
          "days'))");
    } else {
      continue;  // This version of TimescaleDB cannot partition by UUID.
    }
    site.sql(fmt::format("INSERT INTO t VALUES (1, {}), (2, {})", uuid(60), uuid(1)));
    site.configure(keeps_30_days("t", "time_format = 'uuidv7'\ndrop_partitions = true"));
    CHECK(site.must({"status", "--json"}).number("/tables/0/retention/backlog_rows") == 1);
    // A job that `purge` added would start at once, and could drop the chunk first.
    if (backend == Backend::timescale)
      site.sql("SELECT add_retention_policy('t', interval '30 days', initial_start => now() + interval '1 hour')");
    const Outcome purged = site.must({"purge"});
    CHECK_MESSAGE(purged.says("deleted 1 row, dropping 1"), purged.out);
    if (backend == Backend::timescale) {
      CHECK(site.count("timescaledb_information.jobs WHERE proc_name = 'policy_retention'") == 1);
      CHECK(site.count("timescaledb_information.chunks") == 1);
    }
    CHECK(ids(site, "t") == "2");
  }
}

TEST_CASE("purge: on MySQL a predicate may read its own table, and an archive may be in another database") {
  Site site(Backend::mysql);
  create_aged(site, "t", 6, 0, ", device int");
  const std::string cold = site.database() + "_cold";
  site.admin(
      fmt::format("CREATE DATABASE {0}; CREATE TABLE {0}.log LIKE t; GRANT ALL ON {0}.* TO {1}", cold, site.user()));
  site.sql("UPDATE t SET device = id % 2");
  site.configure(keeps_30_days("t", fmt::format("keep_where = 'id IN (SELECT max(id) FROM t GROUP BY "
                                                "device)'\narchive_to = {{ database = '{}', table = 'log' }}",
                                                cold)));
  site.must({"purge"});
  CHECK(ids(site, "t") == "5 6");
  CHECK(ids(site, cold + ".log") == "1 2 3 4");
  CHECK(site.must({"import"}).says(fmt::format(R"(archive_to = {{ database = "{}", table = "log" }})", cold)));
}

}  // namespace ebbkeep::test
