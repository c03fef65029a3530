// Restoring from an archive: exact values, each row once, and a true report.
#include <fstream>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/aging.h"
#include "tests/support/archives.h"

namespace ebbkeep::test {
namespace {

void archive_all(Site& site) {
  declare(site, keeps_30_days("t", to_folder(site)));
  site.must({"purge", "--all"});
}

TEST_CASE("archive: every common type restores exactly") {
  for (const Backend backend : engines()) {
    INFO(to_string(backend));
    Site site(backend);
    if (site.mysql()) {
      site.sql(R"sql(SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO';
CREATE TABLE t (id BIGINT UNSIGNED PRIMARY KEY, serial INT NOT NULL AUTO_INCREMENT UNIQUE, at DATETIME(6), words TEXT CHARSET utf8mb4, latin VARCHAR(9) CHARSET latin1, bytes BLOB,
  exact DECIMAL(65, 30), single FLOAT, twice DOUBLE, bits BIT(64), doc JSON, zero DATETIME, stamp TIMESTAMP(3) NULL, span TIME, y YEAR,
  choice ENUM('', 'a,b'), place POINT, twofold DECIMAL(65, 0) AS (id * 2.0) STORED))sql");
    }
    const std::string columns = site.mysql()
                                    ? "id, serial, at, hex(words), latin, hex(bytes), exact, single + 0e0, twice, "
                                      "hex(bits), doc, zero, stamp, span, y, choice, hex(place), twofold"
                                    : "*";
    site.sql(site.mysql() ? R"sql(
INSERT INTO t (id, at, words, latin, bytes, exact, single, twice, bits, doc, zero, stamp, span, y, choice, place) VALUES
  (0, '2020-01-02', '', '', '', 0, 0, 0, 0, '{}', '0000-00-00', NULL, '-838:59:59', 0, '', POINT(1, 2)),
  (18446744073709551615, '2020-01-02 00:00:00.000001', CONCAT('a,"b"''\\N', CHAR(10, 13, 0, 9 USING utf8mb4), '😀 '), 'é', X'00ff5c22',
   12345678901234567890123456789012345.123456789012345678901234567891, 16777215.1, 1.7976931348623157e308, ~0, '{"a": "\\n"}', '2020-00-00',
   '2021-01-01 00:00:00.123', '00:00:01', 2155, 'a,b', NULL);
INSERT INTO t (id, serial, at, single) VALUES (2, 0, '2020-01-03', 1.2345678e-20))sql"
                          : R"sql(
CREATE TYPE mood AS ENUM ('', 'a,b');
CREATE TABLE t (id bigint GENERATED ALWAYS AS IDENTITY, at timestamptz, words text, bytes bytea, exact numeric, single real, twice float8,
  list text[], doc json, tree jsonb, d date, span interval, feeling mood, cash money, range tstzrange, flag boolean, twofold bigint GENERATED ALWAYS AS (id * 2) STORED);
INSERT INTO t (at, words, bytes, exact, single, twice, list, doc, tree, d, span, feeling, cash, range, flag) VALUES
  ('-infinity', '', '', 'NaN', '-0', 'Infinity', '{}', '""', 'null', 'infinity', '0', '', 0, 'empty', false),
  ('2020-01-02 00:00:00.000001Z', E'a,"b"''\\N\n\r\t\\.\n😀 ', '\x00ff5c22', 1e80 + 1e-80, 1.2345678e-20, 0.1::float8 + 0.2::float8, ARRAY[NULL, 'NULL', '', '"'],
   E'{"a" :\n 1.0}', '{"a": "\\n"}', '0044-03-04 BC', '-1 month +2 days -3 seconds', 'a,b', 1234.5, '[2020-03-04,)', true);
INSERT INTO t (at) VALUES ('2020-01-03Z'))sql");
    const std::string expected = site.text("SELECT " + columns + " FROM t ORDER BY 1");
    if (!site.mysql()) {
      site.admin(
          replace_all("ALTER ROLE @ SET DateStyle = 'SQL, DMY'; ALTER ROLE @ SET IntervalStyle = sql_standard; ALTER "
                      "ROLE @ SET extra_float_digits = -5; "
                      "ALTER ROLE @ SET bytea_output = escape; ALTER ROLE @ SET TimeZone = 'Asia/Kolkata'",
                      "@", site.user()));
    }
    declare(site, keeps_30_days("t", to_folder(site)));
    site.must({"purge"});
    REQUIRE(site.count("t") == 0);
    if (!site.mysql()) site.admin("ALTER ROLE " + site.user() + " RESET ALL");
    restore_afresh(site);
    CHECK(site.text("SELECT " + columns + " FROM back ORDER BY 1") == expected);
    site.sql(site.mysql() ? "CREATE TABLE twin LIKE t" : "CREATE TABLE twin (LIKE t INCLUDING ALL)");
    site.must({"restore", "t", "--into", "twin"});
    CHECK(site.text("SELECT " + columns + " FROM twin ORDER BY 1") == expected);
  }
}

TEST_CASE("archive: restore needs no original, takes whole days, and copes with changed columns") {
  for (const Backend backend : engines()) {
    INFO(to_string(backend));
    Site site(backend);
    site.sql(
        "CREATE TABLE t (id int PRIMARY KEY, at date, old int); INSERT INTO t VALUES (1, '2020-01-01', 7), (2, "
        "'2020-01-02', 8)");
    declare(site, keeps_30_days("t", to_folder(site)));
    site.must({"purge"});
    site.sql("ALTER TABLE t DROP old, ADD fresh int; INSERT INTO t VALUES (3, '2020-01-03', 9)");
    site.must({"purge"});
    CHECK(site.ebbkeep({"restore", "t", "--into", "t"}).says("would expire again"));

    Site other(backend);
    other.configure(keeps_30_days("t", to_folder(site)));
    other.must({"restore", "t", "--into", "back"});
    CHECK(other.text("SELECT id, old, fresh FROM back ORDER BY 1") == "1|7|NULL\n2|8|NULL\n3|NULL|9");
    other.sql("CREATE TABLE narrow (id int, extra int DEFAULT 5)");
    CHECK(other.must({"restore", "t", "--from", "2020-01-02", "--to", "2020-01-03", "--into", "narrow"})
              .says("no column old"));
    CHECK(other.text("SELECT * FROM narrow") == "2|5");
    CHECK(other.ebbkeep({"restore", "t", "--from", "2020-01-02 12:00", "--into", "narrow"}).status == 64);
  }
}

TEST_CASE("archive: restore names a damaged or missing file, fails, and loads the others") {
  Site site(Backend::postgres);
  site.sql(
      "CREATE TABLE t AS SELECT n AS id, timestamptz '2020-01-01Z' + n / 5 * interval '24 hours' AS at "
      "FROM generate_series(0, 49) n");
  declare(site, keeps_30_days("t", to_folder(site)));
  site.must({"purge"});
  CHECK(site.must({"restore", "t", "--verify"}).says("verified 50 rows"));
  const auto files = archived_files(site);
  std::string damaged = read_file(files.at(1));
  damaged.at(20) ^= 1;
  std::ofstream(files.at(1), std::ios::binary) << damaged;
  std::filesystem::remove_all(files.at(2).parent_path());
  for (const Outcome& outcome :
       {site.ebbkeep({"restore", "t", "--verify"}), site.ebbkeep({"restore", "t", "--into", "back"})}) {
    CHECK(outcome.status == 1);
    CHECK(outcome.says(files.at(1).string() + ": its SHA-256"));
    CHECK(outcome.says(files.at(2).string() + " is missing"));
  }
  CHECK(site.count("back") == 40);
}

TEST_CASE("archive: text of any character set of MySQL's restores as the same bytes") {
  if (!available(Backend::mysql)) return;
  Site site(Backend::mysql);
  site.sql(R"sql(
CREATE TABLE t (id int PRIMARY KEY, at date, a VARCHAR(9) CHARSET sjis, b VARCHAR(9) CHARSET gbk, c VARCHAR(9) CHARSET cp1250,
  d VARCHAR(9) CHARSET cp932, e VARCHAR(9) CHARSET ucs2, f TINYTEXT CHARSET latin1, g VARCHAR(30000) CHARSET latin1, h ENUM('a\\b', '😀') CHARSET utf8mb4);
INSERT INTO t VALUES
  (1, '2020-01-01', _sjis X'5C8740F040', _gbk X'AAA1FE50', _cp1250 X'418142', _cp932 X'ED40879A', _ucs2 X'D83DDE00', REPEAT(_latin1 X'E9', 255), _latin1 X'8190', '😀'),
  (2, '2020-01-01', '日本', '\\x41', '', NULL, 'plain', '\\x41', '', 'a\\b'))sql");
  const std::string bytes = "SELECT hex(a), hex(b), hex(c), hex(d), hex(e), hex(f), hex(g), hex(h) FROM ";
  const std::string expected = site.text(bytes + "t ORDER BY id");
  archive_all(site);
  CHECK(must_run({{"zstd", "-dc", archived_files(site).at(0)}}).says("日本"));
  restore_afresh(site);
  CHECK(site.text(bytes + "back ORDER BY id") == expected);
}

TEST_CASE("archive: a column that was narrowed since does not round the older values") {
  for (const Backend backend : engines()) {
    INFO(to_string(backend));
    Site site(backend);
    site.sql(
        "CREATE TABLE t (id int PRIMARY KEY, at date, price numeric(10, 4)); INSERT INTO t VALUES (1, '2020-01-01', "
        "1.2345)");
    archive_all(site);
    site.sql(site.mysql() ? "ALTER TABLE t MODIFY price numeric(10, 2)"
                          : "ALTER TABLE t ALTER price TYPE numeric(10, 2)");
    site.sql("INSERT INTO t VALUES (2, '2020-01-02', 12345678.5); CREATE TABLE narrow (id int, price numeric(10, 2))");
    site.must({"purge"});
    restore_afresh(site);
    CHECK(site.text("SELECT price FROM back ORDER BY id") == "1.2345\n12345678.50");
    const Outcome refused = site.ebbkeep({"restore", "t", "--into", "narrow"});
    CHECK(refused.status == 1);
    CHECK(refused.says("could round"));
    CHECK(site.text("SELECT id FROM narrow") == "2");
  }
}

TEST_CASE("archive: restore knows a table by its rows, and not by its name") {
  for (const Backend backend : engines()) {
    INFO(to_string(backend));
    Site site(backend);
    create_aged(site, "t", 20, 0);
    archive_all(site);
    const auto restored = [&](const std::string& into) {
      return site.must({"restore", "t", "--into", into, "--json"}).number("/rows");
    };
    CHECK(restored("r") == 20);
    CHECK(restored("r") == 0);
    site.sql("DROP TABLE r; CREATE TABLE r AS SELECT * FROM t; INSERT INTO r VALUES (99, now())");
    CHECK(restored("r") == 20);
    site.sql("ALTER TABLE r RENAME TO renamed");
    CHECK(restored("renamed") == 0);
    CHECK(site.count("renamed") == 21);

    site.sql("UPDATE renamed SET id = id + 100");
    const Outcome unsure = site.ebbkeep({"restore", "t", "--into", "renamed"});
    CHECK(unsure.status == 1);
    REQUIRE(unsure.says("may or may not"));
    site.sql(unsure.err.substr(unsure.err.find("DELETE")));
    CHECK(restored("renamed") == 20);
  }
}

TEST_CASE("archive: restore loads a day again that the table has lost, and refuses one that it holds in part") {
  for (const Backend backend : engines()) {
    for (const bool epoch : {false, true}) {
      INFO(to_string(backend), ", epoch: ", epoch);
      Site site(backend);
      const std::string seconds = "1577836800 + (n - 1) * 3600";
      site.sql(fmt::format("CREATE TABLE t (id int PRIMARY KEY, at {} NULL)", epoch ? "bigint" : instant_type(site)));
      site.sql(fmt::format("INSERT INTO t SELECT n, {}({}) FROM {}",
                           epoch          ? ""
                           : site.mysql() ? "FROM_UNIXTIME"
                                          : "to_timestamp",
                           seconds, series(site, 72)));
      declare(site, keeps_30_days("t", to_folder(site) + (epoch ? "time_unit = 's'" : "")));
      site.must({"purge", "--all"});
      restore_afresh(site);
      site.sql("DELETE FROM back WHERE id <= 24");
      CHECK(site.must({"restore", "t", "--to", "2020-01-02", "--into", "back", "--json"}).number("/rows") == 24);
      CHECK(site.must({"restore", "t", "--into", "back", "--json"}).number("/earlier_rows") == 72);

      // One row of a dropped table does not make this one that table.
      site.sql(
          fmt::format("CREATE TABLE live AS SELECT * FROM back WHERE id = 24; DROP TABLE back; "
                      "INSERT INTO live SELECT 100 + n, NULL FROM {}",
                      series(site, 100)));
      const Outcome outcome = site.ebbkeep({"restore", "t", "--into", "live"});
      CHECK(outcome.status == 1);
      CHECK(outcome.says("lacks some of the rows of 2020-01-01"));
      CHECK(site.count("live WHERE id <= 72") == 49);
      site.sql("DELETE FROM live WHERE id = 24");
      site.must({"restore", "t", "--into", "live"});
      CHECK(site.count("live WHERE id <= 72") == 72);
    }
  }
}

TEST_CASE("archive: restore refuses a column that would drop a time's offset or a text's last blanks") {
  Site site(Backend::postgres);
  site.sql(
      "CREATE TABLE t (at date, clock timetz, note text); INSERT INTO t VALUES ('2020-01-01', '10:00+05', 'é  ');"
      "CREATE TABLE zoneless (clock time); CREATE TABLE short (note varchar(2)); CREATE TABLE fits (note varchar(3))");
  archive_all(site);
  for (const std::string table : {"zoneless", "short"})
    CHECK(site.ebbkeep({"restore", "t", "--into", table}).says("widen the column"));
  site.must({"restore", "t", "--into", "fits"});
}

TEST_CASE("archive: values near MySQL's max_allowed_packet restore, and one that cannot be exported keeps its row") {
  if (!available(Backend::mysql)) return;
  DatabaseServer server(Backend::mysql, {.settings = {"max-allowed-packet=4M"}});
  Site site(server, Backend::mysql);
  site.sql(R"sql(
CREATE TABLE t (id int PRIMARY KEY, at date, bytes LONGBLOB, words LONGTEXT CHARSET utf8mb4, old LONGTEXT CHARSET sjis);
INSERT INTO t VALUES (1, '2020-01-01', REPEAT(X'00FF27', 1000000), REPEAT('é\\', 1000000), REPEAT(_sjis X'F040', 100000)),
  (2, '2020-01-01', '', NULL, NULL))sql");
  const std::string hashes = "SELECT id, sha2(bytes, 256), sha2(words, 256), sha2(old, 256) FROM ";
  const std::string expected = site.text(hashes + "t ORDER BY id");
  archive_all(site);
  CHECK(site.count("t") == 0);
  restore_afresh(site);
  CHECK(site.text(hashes + "back ORDER BY id") == expected);

  site.sql("INSERT INTO t (id, at, old) VALUES (3, '2020-01-02', REPEAT(_sjis X'F040', 1200000))");
  const Outcome refused = site.ebbkeep({"purge", "--all"});
  CHECK(refused.status == 1);
  CHECK(refused.says("max_allowed_packet"));
  CHECK(site.count("t") == 1);
}

TEST_CASE("archive: a warning that only the condition raises does not stop MySQL's export") {
  if (!available(Backend::mysql)) return;
  Site site(Backend::mysql);
  site.sql(
      "CREATE TABLE t (id int PRIMARY KEY, at date, note text);"
      "INSERT INTO t VALUES (1, '2020-01-01', '0'), (9, '2020-01-01', '1 more year')");
  declare(site, keeps_30_days("t", to_folder(site) + "keep_where = 'note = 1'"));
  site.must({"purge", "--all"});
  CHECK(site.text("SELECT id FROM t") == "9");
}

TEST_CASE("archive: the error value of a MySQL ENUM restores, and lets no other value be altered") {
  if (!available(Backend::mysql)) return;
  Site site(Backend::mysql);
  site.sql(
      "SET sql_mode = ''; CREATE TABLE t (id int PRIMARY KEY, at date, e ENUM('a', 'b'));"
      "INSERT INTO t VALUES (1, '2020-01-01', 'b'), (2, '2020-01-01', 'bad'), (300, '2020-01-01', 'bad');"
      "CREATE TABLE narrow (id tinyint, e ENUM('a', 'b'))");
  archive_all(site);
  restore_afresh(site);
  CHECK(site.text("SELECT id, e + 0 FROM back ORDER BY id") == "1|2\n2|0\n300|0");
  CHECK(site.ebbkeep({"restore", "t", "--into", "narrow"}).status == 1);
  CHECK(site.count("narrow") == 0);
}

TEST_CASE("archive: restore reports rows that a trigger discards, and refuses a partition that expires") {
  Site site(Backend::postgres);
  site.sql(
      "CREATE TABLE t (id bigint, at timestamptz) PARTITION BY RANGE (at); CREATE TABLE rest PARTITION OF t DEFAULT");
  fill_aged(site, "t", 10, 0);
  archive_all(site);
  CHECK(site.ebbkeep({"restore", "t", "--into", "rest"}).says("would expire again"));
  CHECK(site.count("t") == 0);
  site.sql(
      "CREATE TABLE picky (LIKE t); CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; "
      "END'; "
      "CREATE TRIGGER skip BEFORE INSERT ON picky FOR EACH ROW WHEN (NEW.id > 7) EXECUTE FUNCTION skip()");
  const Outcome outcome = site.ebbkeep({"restore", "t", "--into", "picky"});
  CHECK(outcome.status == 1);
  CHECK(outcome.says("restored 7 rows"));
  CHECK(outcome.says("kept 3 rows out"));
}

TEST_CASE("archive: restore points to the rows that were archived under the table's other spelling") {
  Site site(Backend::postgres);
  create_aged(site, "t", 3, 0);
  archive_all(site);
  fill_aged(site, "t", 1, 0);
  declare(site, keeps_30_days("public.t", to_folder(site)));
  site.must({"purge"});
  CHECK(site.must({"restore", "public.t", "--into", "back"}).says("archive/t/ holds more of its rows"));
}

TEST_CASE("archive: restore does not mix the rows of two databases that share a prefix") {
  Site site(Backend::postgres);
  Site other(Backend::postgres);
  create_aged(site, "t", 3, 0);
  create_aged(other, "t", 5, 0);
  archive_all(site);
  declare(other, keeps_30_days("t", to_folder(site)));
  other.must({"purge"});
  const Outcome mixed = site.ebbkeep({"restore", "t", "--into", "back"});
  CHECK(mixed.status == 1);
  CHECK(mixed.says(other.database()));
  CHECK(site.ebbkeep({"restore", "t", "--into", "back", "--database", "absent"}).status == 1);
  site.must({"restore", "t", "--into", "back", "--database", other.database()});
  CHECK(site.count("back") == 5);
}

}  // namespace
}  // namespace ebbkeep::test
