// Tables whose only index with the time is one such as (item, time).
#include <random>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/purging.h"

namespace ebbkeep::test {
namespace {

constexpr std::int64_t item_rows = 30'000;

/// `t`, whose rows are 87 seconds apart, so that the last 208 are over 30 days old.
void create_items(Site& site, const std::string& item_type, const std::string& item, const std::string& index,
                  const std::string& age = "n * 87.0 + 30") {
  site.sql(
      fmt::format("CREATE TABLE t (id bigint, item {}, at {} NOT NULL); INSERT INTO t SELECT n, {}, {} FROM {};"
                  "CREATE {} by_item ON t (item, at); ANALYZE {}t",
                  item_type, instant_type(site), item, ago(site, age), series(site, item_rows), index,
                  site.mysql() ? "TABLE " : ""));
}

/// The rows and index entries that one run reads.
std::int64_t entries_read(Site& site) {
  Purger purger(site);
  Connection& db = purger.session().db;
  const auto so_far = [&] {
    std::int64_t entries = 0;
    if (site.mysql()) {
      for (const Row& row : db.rows("SHOW SESSION STATUS LIKE 'Handler_read%'")) entries += row[1].integer();
      return entries;
    }
    for (const char* name : {"t", "by_item"}) {
      entries += db.value(
                       "SELECT pg_stat_get_tuples_returned($1::regclass) + "
                       "pg_stat_get_xact_tuples_returned($1::regclass)",
                       {name})
                     .integer();
    }
    return entries;
  };
  if (!site.mysql()) {
    // Other sessions add what they read to the table's count, at the latest when they end.
    site.reconnect();
    REQUIRE(eventually([&] { return site.count("pg_stat_activity WHERE datname = current_database()") == 2; }));
  }
  const std::int64_t before = so_far();
  CHECK(purger.run().deleted_rows == 0);
  return so_far() - before;
}

}  // namespace

TEST_CASE("purge: a table with only a key on (item, time) is searched item by item") {
  on_both_engines([](Site& site) {
    create_items(site, "int", "nullif(n % 300, 0)", "UNIQUE INDEX");
    site.configure(keeps_30_days("t", "batch = 50"));
    CHECK(site.must({"purge", "--all"}).says("deleted 208 rows"));
    CHECK(site.text("SELECT count(*), max(id) FROM t") == "29792|29792");
  });
}

TEST_CASE("purge: item by item, no expired row stays because of its item's type") {
  const auto check = [](Site& site, const std::string& type, const std::string& item) {
    INFO(type);
    create_items(site, type, item, "INDEX");
    site.configure(keeps_30_days("t", "batch = 7"));
    site.must({"purge", "--all"});
    CHECK(site.text("SELECT count(*), max(id) FROM t") == "29792|29792");
    site.sql("DROP TABLE t");
  };
  Site postgres(Backend::postgres);
  postgres.sql("CREATE TYPE pair AS (a int, b int)");
  check(postgres, "pair", "CASE WHEN n % 7 > 0 THEN ROW(nullif(n % 5, 0), nullif(n % 3, 0))::pair END");
  check(postgres, "varchar(9)[]", "ARRAY[(n % 20)::text, 'a\\''\"']");
  Site mysql(Backend::mysql);
  check(mysql, "char(5) COLLATE " + no_pad_collation(mysql), "CONCAT(n % 5, ELT(n % 3 + 1, '', '\t', 'a'))");
}

TEST_CASE("purge: with nothing to do, a search item by item reads a small part of the table") {
  on_both_engines([](Site& site) {
    create_items(site, "int NOT NULL", "n % 100", "UNIQUE INDEX", "n");
    site.configure(keeps_30_days("t"));
    site.must({"ensure"});
    CHECK(entries_read(site) < item_rows / 2);
  });
}

TEST_CASE("purge: a search item by item reads each old row that is kept only a few times") {
  on_both_engines([](Site& site) {
    // The first item is young, so that the old rows do not look like a backlog.
    create_items(site, "int NOT NULL", "CASE WHEN n <= 3000 THEN 0 ELSE 1 + n % 3 END", "UNIQUE INDEX",
                 "n + CASE WHEN n <= 3000 THEN 0 ELSE 3000000 END");
    site.configure(keeps_30_days("t", "batch = 100\nkeep_where = 'abs(id) > 0'"));
    site.must({"ensure"});
    CHECK(entries_read(site) < item_rows * 5);
  });
}

TEST_CASE("purge: item by item, exactly the expired rows go, whatever the batch, the ties and the spelling of items") {
  on_both_engines([](Site& site) {
    std::mt19937 random(7);
    const auto between = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
    for (int round = 0; round < 4; ++round) {
      const int items = between(1, 200);
      const int batch = between(5, 120);
      const int tie = between(1, 400);
      const int kept = between(2, 9);
      INFO(items, " items, batch ", batch, ", ties of ", tie, ", one in ", kept, " kept");
      // Each item is stored in two spellings that the column takes for equal.
      const std::string item = fmt::format("nullif(n % {}, 3)", items);
      create_items(site, site.mysql() ? "varchar(9) COLLATE utf8mb4_general_ci" : "numeric",
                   site.mysql() ? "CONCAT(IF(n % 7 < 3, 'a', 'A'), " + item + ")"
                                : "round(" + item + ", CASE WHEN n % 7 < 3 THEN 1 ELSE 2 END)",
                   "INDEX", fmt::format("floor(n / {}) + CASE WHEN n > 28500 THEN 3000000 ELSE 0 END", tie));
      site.configure(keeps_30_days("t", fmt::format("batch = {}\nkeep_where = 'id % {} = 0'", batch, kept)));
      const std::string staying = fmt::format("t WHERE id <= 28500 OR id % {} = 0", kept);
      const std::int64_t expected = site.count(staying);
      site.must({"ensure", "--fix"});
      site.must({"purge", "--all"});
      CHECK(site.count(staying) == expected);
      CHECK(site.count("t") == expected);
      site.sql("DROP TABLE t");
    }
  });
}

}  // namespace ebbkeep::test
