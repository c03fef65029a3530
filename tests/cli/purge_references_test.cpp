// Rows that foreign keys pin, and rows that other transactions hold.
#include <algorithm>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/purging.h"

using namespace ebbkeep;
using namespace ebbkeep::test;

TEST_CASE("purge: the oldest of 10,000 expired rows is referenced") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 10'000, 10);
    site.sql("CREATE TABLE child (id int" + up("t") + "); INSERT INTO child VALUES (1, 1)");
    site.configure(keeps_30_days("t"));
    CHECK(site.must({"purge", "--dry-run", "--json"}).number("/tables/0/pinned_rows") == 1);
    const Outcome outcome = site.must({"purge", "--json"});
    CHECK(outcome.number("/tables/0/deleted_rows") == 9999);
    CHECK(outcome.number("/tables/0/pinned_rows") == 1);
    CHECK(site.must({"purge"}).says("1 row pinned by foreign keys"));
  });
}

TEST_CASE("purge: pinned rows do not use up a run") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 110, 10);
    site.sql("CREATE TABLE child (id int" + up("t", "RESTRICT") +
             "); INSERT INTO child SELECT id, id FROM t WHERE id <= 100");
    site.configure(keeps_30_days("t", "batch = 10\nmax_batches = 2"));
    CHECK(site.must({"purge"}).says("deleted 10 rows"));
  });
}

TEST_CASE("purge: each row cascades to 1,000 children") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 40, 1);
    site.sql("CREATE TABLE child (id int" + up("t", "CASCADE") + "); CREATE INDEX by_up ON child (up);" +
             "INSERT INTO child SELECT n, t.id FROM t, " + series(site, 1000));
    site.sql("CREATE TABLE mention (id int" + up("t", "SET NULL") + "); INSERT INTO mention VALUES (1, 1), (2, 41)");
    site.configure(keeps_30_days("t"));
    const Outcome dry = site.must({"purge", "--dry-run"});
    CHECK(dry.says("cascades to 40,000 rows of"));
    CHECK(dry.says("updates 1 row of"));
    site.must({"ensure"});
    std::vector<std::int64_t> batches;
    Purger(site).run({.on_deleted = [&](std::int64_t rows) { batches.push_back(rows); }});
    CHECK(batches.at(0) <= 16);
    CHECK(site.count("child") == 1000);
    CHECK(ids(site, "mention WHERE up IS NULL") == "1");
  });
}

TEST_CASE("purge: no cascade, at any depth, takes a row that a declared table keeps or would archive") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 9, 1);
    site.sql("CREATE TABLE middle (id bigint PRIMARY KEY" + up("t", "CASCADE") + up("middle", "CASCADE", "reply_to") +
             ")");
    site.sql(
        "INSERT INTO middle SELECT id, id, NULL FROM t; INSERT INTO middle VALUES (20, NULL, 7); INSERT INTO middle "
        "VALUES (21, NULL, 20)");
    const auto leaf = [&](const std::string& table, const std::string& rule, const std::string& rows) {
      site.sql(fmt::format("CREATE TABLE {0} (id int, at {1} NULL{2}); INSERT INTO {0} VALUES {3}", table,
                           instant_type(site), up("middle", rule),
                           fmt::format(fmt::runtime(rows), days_ago(site, 40))));
    };
    leaf("aging", "CASCADE", "(1, now(), 1), (2, {0}, 2), (3, {0}, 3), (4, now(), 21)");
    leaf("archived", "CASCADE", "(1, {}, 4)");
    leaf("forever", "CASCADE", "(1, {}, 5)");
    leaf("disabled", "CASCADE", "(1, {}, 6)");
    leaf("strict", "RESTRICT", "(1, {}, 8)");
    site.sql("CREATE TABLE cold AS SELECT * FROM archived WHERE false");
    site.configure(keeps_30_days("t") + keeps_30_days("aging", "keep_where = 'id = 3'") +
                   keeps_30_days("archived", "archive_to = 'cold'") + keeps_30_days("disabled", "enabled = false") +
                   "[tables.forever]\ntime_column = 'at'");
    site.must({"ensure"});
    CHECK(site.must({"purge", "--table", "t", "--dry-run", "--json"}).number("/tables/0/pinned_rows") == 7);
    CHECK(site.must({"purge", "--table", "t", "--json"}).number("/tables/0/pinned_rows") == 7);
    CHECK(ids(site, "t") == "1 3 4 5 6 7 8 10");
    CHECK(ids(site, "aging") == "1 3 4");

    // A table that is only recorded still keeps its rows. An archived one lets go once it has been archived.
    site.configure(keeps_30_days("t") + keeps_30_days("archived", "archive_to = 'cold'") +
                   keeps_30_days("disabled", "enabled = false"));
    site.must({"purge"});
    CHECK(ids(site, "t") == "1 3 5 6 7 8 10");
    CHECK(site.count("cold") == 1);
  });
}

TEST_CASE("purge: a child that is put on hold while its parent is being deleted survives") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 3, 0);
    create_aged(site, "z", 3, 0, ", hold boolean" + up("t", "CASCADE"));
    site.sql("UPDATE z SET up = id");
    site.configure("[limits]\nlock_timeout = '50 s'\n" + keeps_30_days("t") +
                   keeps_30_days("z", "keep_where = 'hold'"));
    site.must({"ensure"});
    const auto lawyer = site.connect();
    Transaction transaction(*lawyer);
    lawyer->run("UPDATE z SET hold = true WHERE id = 2");
    Process purge = site.start({"purge", "--table", "t"});
    // On MySQL a purge never waits for a row.
    if (site.mysql()) {
      CHECK(purge.wait().says("1 row locked"));
    } else {
      CHECK(eventually([&] {
        return site.count("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") > 0;
      }));
    }
    transaction.commit();
    CHECK((site.mysql() ? site.must({"purge", "--table", "t"}) : purge.wait()).says("1 row pinned"));
    CHECK(ids(site, "z") == "2");
  });
}

TEST_CASE("purge: rows referenced only by other expired rows go, in their own table or another") {
  for (const std::string rule : {"NO ACTION", "CASCADE"}) {
    on_both_engines([&](Site& site) {
      INFO(rule);
      create_aged(site, "a", 300, 1, up("a", rule));
      create_aged(site, "b", 300, 1, up("a"));
      site.sql(
          "CREATE INDEX a_up ON a (up); UPDATE a SET up = id - 1 WHERE id BETWEEN 2 AND 300; UPDATE a SET up = 10 "
          "WHERE id = 301;"
          "UPDATE b SET up = id WHERE id > 290");
      site.configure("[daemon]\nworkers = 1\n" + keeps_30_days("a", "batch = 40") + keeps_30_days("b"));
      CHECK(site.must({"purge", "--all", "--json"}).number("/tables/0/deleted_rows") == 290);
      CHECK(ids(site, "a") == "1 2 3 4 5 6 7 8 9 10 301");
    });
  }
}

TEST_CASE("purge: a child that forbids the delete does not pin a row whose cascade takes that child too") {
  Site site(Backend::postgres);
  create_aged(site, "t", 2, 1);
  site.sql("CREATE TABLE item (id bigint PRIMARY KEY" + up("t", "CASCADE") +
           "); INSERT INTO item SELECT id, id FROM t;" +
           "CREATE TABLE parcel (item bigint REFERENCES item DEFERRABLE INITIALLY DEFERRED" + up("t", "CASCADE") +
           "); INSERT INTO parcel VALUES (1, 1), (2, 3)");
  site.configure(keeps_30_days("t"));
  CHECK(site.must({"purge"}).says("1 row pinned"));
  CHECK(ids(site, "t") == "2 3");
}

TEST_CASE("purge: a table that ebbkeep cannot read pins rows, and blocks a cascade to a declared table") {
  Site site(Backend::postgres);
  create_aged(site, "t", 40, 1);
  site.admin("CREATE TABLE secret (id bigint PRIMARY KEY" + up("t") + up("t", "CASCADE", "owner") +
             "); INSERT INTO secret VALUES (1, 5, NULL), (2, 6, NULL), (3, NULL, 41); GRANT REFERENCES ON secret TO " +
             site.user());
  site.configure(keeps_30_days("t"));
  CHECK(site.must({"purge"}).says("2 rows pinned"));
  CHECK(ids(site, "t") == "5 6 41");

  create_aged(site, "z", 0, 1, up("secret", "CASCADE"));
  site.sql("UPDATE z SET up = 3; UPDATE t SET at = '2001-01-01'");
  site.configure(keeps_30_days("t") + keeps_30_days("z"));
  CHECK(site.ebbkeep({"purge"}).says("GRANT SELECT, UPDATE ON \"public\".\"secret\""));
  CHECK(site.count("z") == 1);
}

TEST_CASE("purge: a composite key whose child spells it in another case still pins on MySQL") {
  Site site(Backend::mysql);
  site.sql(
      "CREATE TABLE t (a varchar(9), b binary(2), at datetime, PRIMARY KEY (a, b));"
      "CREATE TABLE z (a varchar(9), b binary(2), at datetime, FOREIGN KEY (a, b) REFERENCES t (a, b) ON DELETE "
      "CASCADE);"
      "INSERT INTO t VALUES ('it''s', 0xFF00, '2001-01-01'), ('it''s', 0xFE5C, '2001-01-01');"
      "INSERT INTO z VALUES ('IT''S', 0xFF00, now())");
  site.configure(keeps_30_days("t") + keeps_30_days("z"));
  site.must({"purge"});
  CHECK(site.text("SELECT HEX(b) FROM t") == "FF00");
}

TEST_CASE("purge: locked rows are skipped and counted, and the rest still go") {
  for (const bool indexed : {false, true}) {
    on_both_engines([&](Site& site) {
      INFO(indexed);
      create_aged(site, "t", 300, 3000);
      if (indexed) site.sql("CREATE INDEX by_time ON t (at)");
      site.configure("[limits]\nlock_timeout = '50 ms'\n" + keeps_30_days("t", "batch = 100"));
      const auto application = site.connect();
      const Transaction transaction(*application);
      for (const char* id : {"1", "150", "301"}) application->run("SELECT * FROM t WHERE id = $1 FOR UPDATE", {id});
      const Outcome outcome = site.must({"purge", "--all", "--json"});
      CHECK(outcome.number("/tables/0/locked_rows") == 2);
      CHECK(ids(site, "t WHERE id <= 301") == "1 150 301");
    });
  }
}

TEST_CASE("purge: a row whose cascade meets a lock is skipped") {
  Site site(Backend::postgres);
  create_aged(site, "t", 20, 1);
  site.sql("CREATE TABLE child (id int" + up("t", "CASCADE") + "); INSERT INTO child SELECT id, id FROM t");
  site.configure("[limits]\nlock_timeout = '20 ms'\n" + keeps_30_days("t"));
  const auto application = site.connect();
  const Transaction transaction(*application);
  application->run("SELECT FROM child WHERE id = 7 FOR UPDATE");
  CHECK(site.must({"purge"}).says("1 row locked"));
  CHECK(ids(site, "t") == "7 21");
}
