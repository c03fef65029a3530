// Tables without a key, whose rows can be alike or nearly so.
#include <random>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/archives.h"
#include "tests/support/purging.h"

namespace ebbkeep::test {

TEST_CASE("keyless: a kept row keeps its dependents beside an expired one with the same time and CRC-32") {
  on_both_engines([](Site& site) {
    site.sql(
        "CREATE TABLE t (code varchar(20) UNIQUE, at date); CREATE INDEX by_time ON t (at);"
        "CREATE TABLE c (id int, code varchar(20), FOREIGN KEY (code) REFERENCES t (code));"
        "INSERT INTO t VALUES ('plumless', '2020-01-01'), ('buckeroo', '2020-01-01');"
        "INSERT INTO c VALUES (1, 'plumless'), (2, 'buckeroo')");
    site.configure(keeps_30_days("t", "keep_where = \"code = 'buckeroo'\"\ndelete_with = ['c']"));
    site.must({"purge", "--all"});
    CHECK(site.text("SELECT count(*), min(code) FROM t") == "1|buckeroo");
    CHECK(ids(site, "c") == "2");
  });
}

TEST_CASE("keyless: rows that differ only in a float's seventh digit are told apart") {
  on_both_engines([](Site& site) {
    site.sql(
        "CREATE TABLE t (at date, v float4); CREATE INDEX by_time ON t (at); CREATE TABLE h AS SELECT 1 AS id;"
        "INSERT INTO t VALUES ('2020-01-01', 1000001), ('2020-01-01', 1000002)");
    site.configure(keeps_30_days("t", "keep_where = 'v > 1000001 AND EXISTS (SELECT 1 FROM h)'"));
    CHECK(site.must({"purge", "--all"}).says("deleted 1 row"));
    CHECK(site.count("t WHERE v > 1000001") == 1);
  });
}

TEST_CASE("keyless: rows that a trigger refuses are singled out from others that alternate with them") {
  Site site(Backend::mysql);
  site.sql(fmt::format(
      "CREATE TABLE t (at date, v int, KEY (at)); INSERT INTO t SELECT '2020-01-01', n % 2 FROM {} ORDER BY n;"
      "CREATE TABLE seen (v int NOT NULL);"
      "CREATE TRIGGER note BEFORE DELETE ON t FOR EACH ROW INSERT INTO seen VALUES (nullif(OLD.v, 0))",
      series(site, 8)));
  site.configure(keeps_30_days("t"));
  CHECK(refusal(site).find("cannot be null") != std::string::npos);
  CHECK(site.text("SELECT count(*), sum(v) FROM t") == "4|0");
}

TEST_CASE("keyless: a row that becomes the copy of another after the export is archived as that") {
  on_both_engines([](Site& site) {
    site.sql(fmt::format("CREATE TABLE t (n int, at {} NULL); INSERT INTO t SELECT n, '2020-01-02 12:00:00' FROM {}",
                         instant_type(site), series(site, 12)));
    declare(site, "[limits]\nmax_rows_per_second = 2\n" + keeps_30_days("t", to_folder(site)));
    // In the order of the export, these two make the last batch.
    site.sql("UPDATE t SET at = '2020-01-02 13:00:00' WHERE n > 10");
    Process purge = site.start({"purge", "--all"});
    REQUIRE(eventually([&] { return site.count("t") < 12; }));
    REQUIRE(site.sql("UPDATE t SET n = 12 WHERE n = 11").affected == 1);
    CHECK(purge.wait().status == 0);
    site.must({"purge", "--all"});
    CHECK(site.count("t") == 0);
    restore_afresh(site);
    CHECK(site.text("SELECT count(*), sum(n) FROM back") == "12|79");
  });
}

TEST_CASE("keyless: an archive holds what the application left, while it turns rows into copies of others") {
  constexpr int days = 30;
  for (const std::string keys : {"", "keep_where = 'v = 9'"}) {
    on_both_engines([&](Site& site) {
      INFO(keys, to_string(site.backend()));
      site.sql(
          fmt::format("CREATE TABLE t (id int, at {} NULL, v int); CREATE INDEX by_time ON t (at);"
                      "INSERT INTO t SELECT id, TIMESTAMP '2020-01-01 12:00:00' + {}, n % 2 "
                      "FROM (SELECT n, floor((n - 1) / 8) AS id FROM {}) s ORDER BY n",
                      instant_type(site), site.mysql() ? "INTERVAL id DAY" : "id * interval '1 day'",
                      series(site, std::int64_t{8} * days)));
      declare(site, keeps_30_days("t", to_folder(site) + keys));
      std::vector<std::int64_t> ones(days, 4);
      std::mt19937 random(1);
      for (Process purge = site.start({"purge", "--all"}); purge.running();) {
        const Value oldest = site.sql("SELECT min(id) FROM t").rows.at(0).at(0);
        if (oldest.null()) continue;
        const std::int64_t from = random() % 2 == 0 ? 0 : 1;
        const std::string alike = fmt::format("id = {} AND v = {} LIMIT 1", oldest.integer(), from);
        const std::string row = site.mysql() ? alike : "ctid = (SELECT ctid FROM t WHERE " + alike + ")";
        const std::int64_t changed = site.sql("UPDATE t SET v = 1 - v WHERE " + row).affected;
        ones.at(static_cast<std::size_t>(oldest.integer())) += changed * (1 - 2 * from);
      }
      site.must({"purge", "--all"});
      CHECK(site.count("t") == 0);
      restore_afresh(site);
      for (std::size_t id = 0; id < ones.size(); ++id)
        CHECK(site.text(fmt::format("SELECT count(*), sum(v) FROM back WHERE id = {}", id)) ==
              fmt::format("8|{}", ones[id]));
    });
  }
}

}  // namespace ebbkeep::test
