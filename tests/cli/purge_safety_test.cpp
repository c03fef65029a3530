// Ways in which a kept row could go although its table's own rows were chosen rightly.
#include <csignal>
#include <ctime>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/purging.h"

namespace ebbkeep::test {
namespace {

using doctest::Contains;

const std::string keeps_7_years = "[tables.audit]\ntime_column = 'at'\nretention = '7 years'\n";

doctest::String refused(const Site& site, const std::string& table = "t") {
  return refusal(site, table).c_str();
}

/// `t`, with the partitions `old` and `young` that meet 35 days ago.
void create_two_partitions(Site& site) {
  site.sql(
      fmt::format("CREATE TABLE t (id bigint, at timestamptz) PARTITION BY RANGE (at);"
                  "CREATE TABLE old PARTITION OF t FOR VALUES FROM (MINVALUE) TO ({0});"
                  "CREATE TABLE young PARTITION OF t FOR VALUES FROM ({0}) TO (MAXVALUE)",
                  "'" + site.text("SELECT " + days_ago(site, 35)) + "'"));
}

}  // namespace

TEST_CASE("purge: partitions are dropped rightly whatever the settings make of their bounds") {
  for (const std::string setting :
       {"standard_conforming_strings = off", "DateStyle = 'SQL, DMY'", "timezone = 'Asia/Kolkata'"}) {
    INFO(setting);
    Site site(Backend::postgres);
    site.sql(
        fmt::format("CREATE TABLE t (id bigint, at timestamptz) PARTITION BY RANGE (at);"
                    "CREATE TABLE p1 PARTITION OF t FOR VALUES FROM ('2000-01-01') TO ('{0}');"
                    "CREATE TABLE p2 PARTITION OF t FOR VALUES FROM ('{0}') TO ('2100-01-01')",
                    site.text("SELECT " + days_ago(site, 45))));
    fill_aged(site, "t", 40, 10);
    site.admin(fmt::format("ALTER DATABASE {} SET {}", site.database(), setting));
    site.configure(keeps_30_days("t", "drop_partitions = true"));
    CHECK(site.must({"purge"}).says("deleted 40 rows, dropping 1 partition"));
    CHECK(site.text("SELECT count(*), min(id) FROM t") == "10|41");
  }
}

TEST_CASE("purge: a chunk or partition that holds a young row in spite of its bounds is not dropped") {
  for (const std::string index : {"", "CREATE INDEX ON t (at)"}) {
    Site site(Backend::postgres);
    create_two_partitions(site);
    site.sql("INSERT INTO t VALUES (1, now() - interval '50 days'), (2, now() - interval '20 days'), (3, now());" +
             index);
    site.admin(
        "CREATE TABLE model (LIKE t) PARTITION BY RANGE (at);"
        "CREATE TABLE m PARTITION OF model FOR VALUES FROM ('2001-01-01') TO ('2002-01-01');"
        "ALTER TABLE t DETACH PARTITION old;"
        "UPDATE pg_class SET relpartbound = (SELECT relpartbound FROM pg_class WHERE relname = 'm') WHERE relname = "
        "'young'");
    site.configure(keeps_30_days("t", "drop_partitions = true"));
    CHECK(site.must({"purge", "--dry-run"}).says("1 partition wholly expired"));
    site.must({"purge"});
    CHECK(ids(site, "young") == "2 3");
  }
  for (const Backend backend : backends({Backend::timescale})) {
    Site site(backend);
    site.sql(
        "CREATE TABLE t (id bigint, at timestamptz NOT NULL); SELECT create_hypertable('t', 'at');"
        "INSERT INTO t VALUES (1, now() - interval '90 days')");
    const std::string chunk = site.text("SELECT show_chunks('t')");
    site.admin(
        fmt::format("UPDATE pg_class SET relchecks = 0 WHERE oid = '{0}'::regclass;"
                    "DELETE FROM pg_constraint WHERE conrelid = '{0}'::regclass AND contype = 'c'",
                    chunk));
    site.admin(fmt::format("SET timescaledb.restoring = on; INSERT INTO {} VALUES (2, now())", chunk));
    site.configure(keeps_30_days("t", "keep_where = 'id < 0'"));
    site.must({"purge"});
    CHECK(ids(site, chunk) == "2");
  }
}

TEST_CASE("purge: a partition that is detached, or given a policy of its own, in mid-run keeps the rest of its rows") {
  for (const std::string change : {"ALTER TABLE t DETACH PARTITION old", "ALTER TABLE t RENAME TO kept_for_ever", ""}) {
    INFO(change);
    Site site(Backend::postgres);
    create_two_partitions(site);
    fill_aged(site, "t", 400, 0);
    site.configure("[limits]\nmax_rows_per_second = 20\n" + keeps_30_days("t", "batch = 5"));
    Process purge = site.start({"purge", "--all"});
    REQUIRE(eventually([&] { return site.count("old") < 400; }));
    if (change.empty()) {
      const auto other =
          site.folder().write("other.toml", "[database]\nurl = '" + site.url() +
                                                "'\n[tables.old]\ntime_column = 'at'\nretention = '100 years'");
      must_run({{binary(), "-c", other, "ensure"}});
    } else {
      site.sql(change);
    }
    const std::int64_t left = site.count("old");
    purge.wait();
    CHECK(left > 0);
    CHECK(site.count("old") >= left - (change.empty() ? 5 : 0));
  }
}

TEST_CASE("purge: a hold that commits while its row is being locked keeps the row and itself") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 3, 0);
    site.sql("CREATE TABLE holds (id int PRIMARY KEY, active boolean" + up("t", "CASCADE") +
             "); INSERT INTO holds VALUES (1, false, 3)");
    site.configure("[limits]\nlock_timeout = '50 s'\n" +
                   keeps_30_days("t", "keep_where = 'EXISTS (SELECT 1 FROM holds h WHERE h.up = t.id AND h.active)'"));
    site.must({"ensure"});
    const auto lawyer = site.connect();
    Transaction transaction(*lawyer);
    lawyer->run("INSERT INTO holds VALUES (2, true, 2); UPDATE holds SET active = true WHERE id = 1");
    Process purge = site.start({"purge"});
    CHECK(eventually([&] { return !purge.running() || (!site.mysql() && someone_waits(site)); }));
    transaction.commit();
    purge.wait();
    site.must({"purge"});
    CHECK(ids(site, "t") == "2 3");
    CHECK(ids(site, "holds") == "1 2");
  });
}

TEST_CASE("purge: a trigger that deletes from another declared table rolls the batch back, and is named") {
  on_both_engines([](Site& site) {
    INFO(to_string(site.backend()));
    create_aged(site, "t", 3, 1);
    create_aged(site, "audit", 0, 3);
    create_aged(site, "scratch", 0, 3);
    site.configure(keeps_30_days("t") + keeps_7_years);
    after_delete(site, "forget", "t", "DELETE FROM audit WHERE id = OLD.id");
    CHECK(refused(site) == Contains("the trigger forget"));
    CHECK(refused(site) == Contains("audit"));
    CHECK(site.text("SELECT (SELECT count(*) FROM t), (SELECT count(*) FROM audit)") == "4|3");

    // An undeclared table is the schema's own business.
    site.sql(site.mysql() ? "DROP TRIGGER forget" : "DROP TRIGGER forget ON t");
    after_delete(site, "tidy", "t", "DELETE FROM scratch WHERE id = OLD.id");
    site.must({"purge"});
    CHECK(site.text("SELECT (SELECT count(*) FROM t), (SELECT count(*) FROM scratch)") == "1|0");

    // Unless it leads to a declared one.
    fill_aged(site, "scratch", 0, 3);
    fill_aged(site, "t", 3, 0);
    site.sql("ALTER TABLE audit ADD FOREIGN KEY (id) REFERENCES scratch (id) ON DELETE CASCADE");
    CHECK(refused(site) == Contains("the trigger tidy"));
    CHECK(site.count("audit") == 3);
  });
}

TEST_CASE("purge: no other way of deleting from a trigger gets past the count") {
  for (const std::string setup :
       {"CREATE CONSTRAINT TRIGGER f AFTER DELETE ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION run('DELETE "
        "FROM audit')",
        "CREATE TRIGGER f AFTER DELETE ON t EXECUTE FUNCTION run('TRUNCATE audit')",
        "CREATE TRIGGER f AFTER DELETE ON t EXECUTE FUNCTION run('DROP TABLE audit')",
        "CREATE TRIGGER f AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION run('DELETE FROM t')",
        "CREATE RULE f AS ON DELETE TO t DO ALSO DELETE FROM audit",
        "CREATE TABLE c (id bigint REFERENCES t ON DELETE SET NULL); INSERT INTO c VALUES (1);"
        "CREATE TRIGGER f AFTER UPDATE ON c FOR EACH ROW EXECUTE FUNCTION run('DELETE FROM audit')"}) {
    for (const bool counting : {true, false}) {
      INFO(setup, counting);
      Site site(Backend::postgres);
      create_aged(site, "t", 3, 1);
      create_aged(site, "audit", 0, 3);
      site.sql(
          "CREATE FUNCTION run() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE TG_ARGV[0]; RETURN NULL; END "
          "$$;" +
          setup);
      if (!counting) site.admin("ALTER DATABASE " + site.database() + " SET track_counts = off");
      site.configure(keeps_30_days("t") + keeps_7_years);
      CHECK(refused(site) == Contains("rolled back"));
      CHECK(site.text("SELECT (SELECT count(*) FROM t), (SELECT count(*) FROM audit)") == "4|3");
    }
  }
}

TEST_CASE("purge: on MySQL a cascade through a table that is out of sight blocks, with the GRANT") {
  Site site(Backend::mysql);
  create_aged(site, "t", 1, 0);
  site.sql("CREATE TABLE line (id bigint PRIMARY KEY" + up("t", "CASCADE") + "); INSERT INTO line VALUES (1, 1)");
  create_aged(site, "audit", 0, 1, up("line", "CASCADE"));
  site.sql("UPDATE audit SET up = 1");
  site.configure(keeps_30_days("t") + keeps_7_years);
  site.must({"ensure"});
  const std::string user = site.user() + "_narrow";
  site.admin("CREATE USER " + user);
  for (const Row& row : site.sql("SHOW TABLES").rows) {
    if (row[0].text() != "line") site.admin(fmt::format("GRANT ALL ON {} TO {}", row[0].text(), user));
  }
  site.redirect(DatabaseServer::shared(Backend::mysql).url(site.database(), user));
  CHECK(refused(site) == Contains("GRANT SELECT, UPDATE ON `line`"));
  site.admin("GRANT SELECT, UPDATE ON line TO " + user);
  CHECK(site.must({"purge", "--table", "t"}).says("1 row pinned"));
  CHECK(site.count("audit") == 1);
}

TEST_CASE("purge: a foreign partition and a frozen chunk are left alone, and the run does not succeed") {
  Site site(Backend::postgres);
  if (!needs_extension("postgres_fdw")) return;
  site.sql(
      "CREATE TABLE remote (id bigint, at timestamptz) PARTITION BY HASH (id);"
      "CREATE TABLE r0 PARTITION OF remote FOR VALUES WITH (MODULUS 2, REMAINDER 0);"
      "CREATE TABLE r1 PARTITION OF remote FOR VALUES WITH (MODULUS 2, REMAINDER 1);"
      "CREATE TABLE t (id bigint, at timestamptz) PARTITION BY RANGE (id); CREATE TABLE near PARTITION OF t DEFAULT");
  fill_aged(site, "remote", 10, 10);
  site.admin(
      fmt::format("CREATE EXTENSION postgres_fdw; CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host "
                  "'127.0.0.1', port '{0}', dbname '{1}');"
                  "CREATE USER MAPPING FOR PUBLIC SERVER far OPTIONS (user '{1}', password_required 'false'); GRANT "
                  "USAGE ON FOREIGN SERVER far TO PUBLIC",
                  DatabaseServer::shared(Backend::postgres).port(), site.database()));
  site.sql(
      "CREATE FOREIGN TABLE away PARTITION OF t FOR VALUES FROM (0) TO (100) SERVER far OPTIONS (table_name 'remote');"
      "INSERT INTO near VALUES (100, '2001-01-01'), (101, now())");
  site.configure(keeps_30_days("t", "keep_where = 'id < 0'"));
  CHECK(refused(site) == Contains("public.away may hold expired rows"));
  CHECK(site.count("remote") == 20);
  CHECK(ids(site, "near") == "101");

  for (const Backend backend : backends({Backend::timescale})) {
    Site frozen(backend);
    frozen.sql(
        "CREATE TABLE t (id bigint, at timestamptz NOT NULL); SELECT create_hypertable('t', 'at');"
        "INSERT INTO t VALUES (1, now() - interval '90 days'), (2, now() - interval '60 days');"
        "SELECT _timescaledb_functions.freeze_chunk(c) FROM show_chunks('t', older_than => interval '70 days') c");
    frozen.configure(keeps_30_days("t", "keep_where = 'id < 0'"));
    CHECK(refused(frozen) == Contains("frozen"));
    CHECK(ids(frozen, "t") == "1");
  }
}

TEST_CASE("purge: a zoneless time with no declared zone goes only once it has expired in every zone") {
  on_both_engines([](Site& site) {
    site.sql(site.mysql() ? "CREATE TABLE t (id int, at DATETIME)" : "CREATE TABLE t (id int, at timestamp)");
    const std::string utc = site.mysql() ? "" : " AT TIME ZONE 'UTC'";
    site.sql(fmt::format("INSERT INTO t VALUES (1, {1}{0}), (2, {2}{0}), (3, {3}{0})", utc, ago(site, "18.1 * 3600"),
                         ago(site, "17.9 * 3600"), ago(site, "8 * 3600")));
    site.configure("[tables.t]\ntime_column = 'at'\nretention = '6 hours'");
    site.must({"purge"});
    CHECK(ids(site, "t") == "2 3");
  });
}

TEST_CASE("purge: a unit under which no row is recent is neither suggested nor accepted without --fix") {
  on_both_engines([](Site& site) {
    constexpr std::int64_t origin = 1'420'070'400;  // 2015
    site.sql(fmt::format(
        "CREATE TABLE t (at bigint PRIMARY KEY); INSERT INTO t SELECT ({} - n * 86400) * 1000 * 4194304 FROM {}",
        std::time(nullptr) - origin, series(site, 20)));
    site.configure(keeps_30_days("t", "time_unit = 'ms'"));
    CHECK(refused(site) == Contains("after 2100"));
    CHECK(refused(site) != Contains("look like"));
    site.configure(keeps_30_days("t", "time_unit = 'ns'"));
    site.must({"ensure"});
    CHECK(refused(site) == Contains("within a year of now"));
    CHECK(site.count("t") == 20);
    site.must({"ensure", "--fix"});
    CHECK(site.must({"purge"}).says("deleted 20 rows"));

    // A unit that was accepted on an empty table has not been borne out.
    site.sql("CREATE TABLE later (at bigint PRIMARY KEY)");
    site.configure(keeps_30_days("later", "time_unit = 'ns'"));
    site.must({"ensure"});
    site.sql("INSERT INTO later VALUES (1500000000000000000)");
    CHECK(refused(site, "later") == Contains("within a year of now"));
    CHECK(site.count("later") == 1);
  });
}

TEST_CASE("purge: nothing goes while the database's clock is ahead, until ensure accepts it") {
  const Folder folder;
  const auto offset = folder.write("offset", "+0");
  hand_over(folder.path());
  const std::vector<std::string> environment = fake_clock(offset);
  if (environment.empty()) return;
  DatabaseServer server(Backend::postgres, {.environment = environment});
  Site site(server, Backend::postgres);
  create_aged(site, "t", 2, 3);
  site.configure(keeps_30_days("t"));
  site.must({"purge"});
  folder.write("offset", "+365d");
  CHECK(refused(site) == Contains("clock"));
  CHECK(site.count("t") == 3);
  site.must({"ensure"});
  CHECK(site.must({"purge"}).says("deleted 3 rows"));
  folder.write("offset", "+0");
  site.must({"ensure"});
  CHECK(site.count("ebbkeep.horizons WHERE horizon > now()") == 0);
}

TEST_CASE("purge: an archive blocks until the declaration says what becomes of the children") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 2, 1);
    site.sql(
        "CREATE TABLE line (id bigint PRIMARY KEY" + up("t", "CASCADE") +
        "); INSERT INTO line VALUES (1, 1), (2, 3);"
        "CREATE TABLE cold AS SELECT * FROM t WHERE false; CREATE TABLE cold_line AS SELECT * FROM line WHERE false");
    site.configure(keeps_30_days("t", "archive_to = 'cold'"));
    CHECK(site.ebbkeep({"ensure", "--dry-run"}).says(R"(delete_with = ["line"])"));
    CHECK(refused(site) == Contains("unarchived"));
    CHECK(site.count("line") == 2);
    site.configure(
        keeps_30_days("t", "archive_to = 'cold'\ndelete_with = [{ table = 'line', archive_to = 'cold_line' }]"));
    site.must({"purge"});
    CHECK(ids(site, "cold") + "/" + ids(site, "cold_line") + "/" + ids(site, "line") == "1 2/1/2");
  });
}

TEST_CASE("purge: rows are not archived when a trigger would remove their large objects") {
  Site site(Backend::postgres);
  if (!needs_extension("lo")) return;
  site.admin("CREATE EXTENSION lo");
  create_aged(site, "t", 2, 0, ", body lo");
  site.sql(
      "UPDATE t SET body = lo_from_bytea(0, 'text'); CREATE TABLE cold (LIKE t);"
      "CREATE TRIGGER manage BEFORE UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION lo_manage(body)");
  site.configure(keeps_30_days("t", "archive_to = 'cold'"));
  CHECK(refused(site) == Contains("large objects"));
  CHECK(site.count("pg_largeobject_metadata") == 2);
}

TEST_CASE("purge: the plan names each table that a first retention reaches, and purge names the keys that pin") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 4, 1);
    site.sql("CREATE TABLE line (id bigint" + up("t", "CASCADE") +
             "); INSERT INTO line VALUES (1, 1), (2, 1), (3, 5);"
             "CREATE TABLE note (id bigint" +
             up("t", "SET NULL") +
             "); INSERT INTO note VALUES (1, 2);"
             "CREATE TABLE claim (id bigint, up bigint, CONSTRAINT claimed FOREIGN KEY (up) REFERENCES t (id)); INSERT "
             "INTO claim VALUES (1, 3)");
    site.configure(keeps_30_days("t"));
    const std::string plan = site.must({"ensure", "--dry-run"}).out;
    INFO(plan);
    const auto line_of = [&](const std::string& start) {
      return plan.substr(plan.find(start), plan.find('\n', plan.find(start)) - plan.find(start));
    };
    CHECK(line_of("deletes from").ends_with("2 rows"));
    CHECK(line_of("updates").ends_with("1 row"));
    CHECK(site.must({"purge", "--dry-run"}).says("claim (claimed)"));
    const Outcome purged = site.must({"purge", "--json"});
    CHECK(purged.at("/tables/0/pinned_by/0/constraint") == "claimed");
    CHECK(purged.at("/tables/0/pinned_by/0/remedy").starts_with(R"(delete_with = ["claim"])"));
  });
}

TEST_CASE("purge: a long chain that a young row pins is counted as a lower bound, and stays") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 12'000, 1, ", up bigint");
    site.sql(
        "UPDATE t SET up = nullif(id - 1, 0); CREATE INDEX by_up ON t (up); ALTER TABLE t ADD FOREIGN KEY (up) "
        "REFERENCES t (id)");
    site.configure(keeps_30_days("t"));
    const Outcome preview = site.must({"purge", "--dry-run", "--json"});
    CHECK((preview.number("/tables/0/pinned_rows") == 12'000 || preview.at("/tables/0/pinned_at_least") == "true"));
    CHECK(site.must({"purge", "--all"}).says("12,000 rows pinned"));
  });
}

TEST_CASE("check: where in a table's section is told apart from keep_where") {
  const Site site(Backend::postgres);
  const auto file =
      site.folder().write("where.toml", "[database]\nurl = 'postgresql:///x'\n" + keeps_30_days("t", "where = 'a'"));
  CHECK(run_program({{binary(), "-c", file, "check"}}).says("keep_where means the opposite"));
}

}  // namespace ebbkeep::test
