#include <fstream>

#include <doctest/doctest.h>
#include <fmt/format.h>

#include "core/text/text.h"
#include "tests/support/late_rows.h"

namespace ebbkeep::test {
namespace {

/// The first value that a statement gives, or its SQLSTATE.
std::string answer(Connection& db, const std::string& sql, const Parameters& parameters = {}) {
  try {
    return db.value(sql, parameters).maybe_text().value_or("NULL");
  } catch (const DatabaseError& error) {
    return error.code();
  }
}

std::string write(Connection& db, const std::string& row) {
  return answer(db, "SELECT ebbkeep.write('readings', $1)", {row});
}

std::string fresh(int device, const std::string& rest) {
  return fmt::format(R"({{"device":{},"at":"today",{}}})", device, rest);
}

std::unique_ptr<Connection> new_role(Site& site, const std::string& suffix, const std::string& rights) {
  const std::string role = site.user() + suffix;
  site.admin("CREATE ROLE " + role + " LOGIN");
  if (!rights.empty()) site.sql(fmt::format("GRANT {} ON readings TO {}", rights, role));
  return site.connect(role);
}

}  // namespace

TEST_CASE("ebbkeep.write: the live cutoff decides, and the caller hears of its own mistakes") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  const auto db = site.connect();
  CHECK(answer(*db, "SELECT ebbkeep.write_cutoff('readings') = now() - interval '7 days'") == "t");
  CHECK(write(*db, fresh(1, R"("value":1)")) == "t");
  CHECK(write(*db, fresh(1, R"("note":"partial")")) == "t");
  CHECK(write(*db, reading(1, 0, R"("value":1)")) == "f");
  CHECK(answer(*db, "SELECT ebbkeep.write('readings', $1, at => '2020-01-01')", {fresh(2, R"("value":1)")}) == "f");
  CHECK(site.text("SELECT value, note FROM readings") == "1|partial");
  CHECK(site.text(
            "SELECT ebbkeep.pending(), ebbkeep.pending('public.readings'), ebbkeep.pending('other'), ebbkeep.failed(), "
            "ebbkeep.tables_with_pending_rows()") == "2|2|0|0|readings");

  // The cutoff is gone, yet a write must not overtake the row queued for its time.
  site.sql("SELECT remove_compression_policy('readings')");
  CHECK(answer(*db, "SELECT ebbkeep.write_cutoff('readings')") == "NULL");
  CHECK(write(*db, reading(1, 0, R"("value":2)")) == "f");
  CHECK(write(*db, reading(1, 1, R"("value":3)")) == "t");
  CHECK(site.text(fmt::format("SELECT * FROM ebbkeep.write_many('readings', '[{}, {}, {}]')",
                              reading(1, 0, R"("value":4)"), reading(1, 1, R"("value":5)"),
                              reading(1, 1, R"("value":6)"))) == "2|1");
  CHECK(site.text("SELECT * FROM ebbkeep.write_many('readings', '[]')") == "0|0");

  CHECK(write(*db, reading(1, 9, R"("value":-1)")) == "23514");
  CHECK(write(*db, reading(1, 9, R"("colour":1)")) == "42703");
  CHECK(write(*db, reading(1, 0, R"("colour":1)")) == "42703");
  CHECK(write(*db, reading(1, 0, R"("value":"many")")) == "22P02");
  CHECK(write(*db, "[]") == "22023");
  CHECK(write(*db, reading(1, 9, "\"value\":" + std::string(63, '[') + std::string(63, ']'))) == "22P02");
  CHECK(write(*db, reading(1, 9, "\"value\":" + std::string(64, '[') + std::string(64, ']'))) == "22023");
  CHECK(answer(*db, "SELECT ebbkeep.write('readings', jsonb_build_object('note', repeat('x', 17000000)))") == "22023");
  CHECK(answer(*db, "SELECT ebbkeep.write_many('readings', '{}')") == "22023");
  CHECK(answer(*db, "SELECT ebbkeep.write('stranger', '{}')") == "42P01");
  site.must({"drain"});
  CHECK(site.text("SELECT value FROM readings WHERE at < '2025-01-01' ORDER BY at") == "4\n6");
}

TEST_CASE("ebbkeep.write: a write that loses a race with compression is queued") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  const auto db = site.connect();
  REQUIRE(write(*db, fresh(1, R"("value":1)")) == "t");
  site.sql("BEGIN; SELECT compress_chunk(c) FROM show_chunks('readings') c");
  db->run("SET lock_timeout = '20ms'");
  CHECK(write(*db, fresh(1, R"("value":2)")) == "f");
  CHECK(answer(*db, "SELECT queued FROM ebbkeep.write_many('readings', $1)",
               {R"([{"device":1,"at":"today 00:00:01","value":3}])"}) == "1");
  site.sql("COMMIT");
  site.must({"drain"});
  CHECK(site.text("SELECT value FROM readings ORDER BY at") == "2\n3");
}

TEST_CASE(
    "ebbkeep.write: a row ends the same whether written or queued, whatever its types and the caller's settings") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  site.sql(
      R"(CREATE SCHEMA "Odd one"; CREATE TYPE mood AS ENUM ('calm'); CREATE TYPE pair AS (at timestamptz, n integer);
    CREATE DOMAIN label AS text NOT NULL DEFAULT 'unnamed';
    CREATE TABLE "Odd one"."it's ""x"" 100%" (id integer, "the time" timestamptz NOT NULL, big bigint, exact numeric, f float8,
      list integer[][], times timestamptz[], doc jsonb, raw json, span interval, day date, clock timetz, during tstzrange,
      bytes bytea, mood mood, pair pair, label label, "q ""1"" %s" text, data text, twice bigint GENERATED ALWAYS AS (big / 2) STORED,
      PRIMARY KEY (id, "the time")))");
  site.configure(R"([tables."Odd one.it's \"x\" 100%"]
time_column = "the time"
chunk_interval = "1 day"
compress_after = "7 days"
deferred_writes = true
conflict = ["id", "the time"])");
  site.must({"ensure"});
  const std::string name = "Odd one.it's \"x\" 100%";
  const std::string row = R"json("the time":"02/01/2024 09:00","big":9007199254740993,"exact":0.12345678901234567890123,
    "f":0.1234567890123456,"list":[[1,2],[3,null]],"times":["02/01/2024 09:00"],"doc":{"a":[1.10,{"b":null}]},
    "raw":"text","span":"-1 2:03:04","day":"02/01/2024","clock":"09:00","during":"[02/01/2024 09:00,)",
    "bytes":"\\x00ff","mood":"calm","pair":{"at":"02/01/2024 09:00","n":1},"q \"1\" %s":"'; --","data":null})json";
  const auto db = site.connect();
  db->run(
      "SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard; SET "
      "extra_float_digits = -5");
  CHECK(answer(*db, "SELECT ebbkeep.write($1, $2, now())", {name, R"({"id":1,)" + row}) == "t");
  CHECK(answer(*db, "SELECT ebbkeep.write($1, $2)", {name, R"({"id":2,)" + row}) == "f");
  CHECK(answer(*db, "SELECT ebbkeep.write($1, $2)", {name, R"({"id":2,"the time":1704153600,"data":null})"}) == "f");
  CHECK(answer(*db, "SELECT ebbkeep.write($1, $2)", {name, R"({"id":3,"twice":1,)" + row}) == "428C9");
  site.must({"drain"});
  const std::string from = R"( FROM "Odd one"."it's ""x"" 100%" r)";
  CHECK(site.text("SELECT count(*), count(DISTINCT (to_jsonb(r) - 'id')::text)" + from) == "2|1");
  CHECK(site.text(R"(SELECT DISTINCT "the time" = '2024-01-02Z', big, exact, label)" + from) ==
        "t|9007199254740993|0.12345678901234567890123|unnamed");
}

TEST_CASE("ebbkeep.write: it follows the table as it is altered") {
  Site site(Backend::postgres);
  declare_readings(site);
  const auto db = site.connect();
  CHECK(write(*db, reading(1, 0, R"("value":1,"note":"a")")) == "t");
  CHECK(write(*db, reading(1, 0, R"("value":1)")) == "t");
  site.sql("ALTER TABLE readings ALTER value TYPE numeric, ADD COLUMN unit text");
  CHECK(write(*db, reading(1, 0, R"("value":1.5,"note":"b")")) == "t");
  CHECK(write(*db, reading(1, 0, R"("unit":"m")")) == "t");
  site.sql("ALTER TABLE readings ALTER unit SET NOT NULL, DROP COLUMN note");
  CHECK(write(*db, reading(1, 0, R"("value":2.5)")) == "t");
  CHECK(write(*db, reading(1, 0, R"("value":1,"note":"c")")) == "42703");
  CHECK(site.text("SELECT value, unit FROM readings") == "2.5|m");
}

TEST_CASE("ebbkeep.write: no role reaches a table through the queue that it could not write itself") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  site.sql(
      "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC; ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM "
      "PUBLIC");
  declare_readings(site);
  site.sql("REVOKE ALL ON readings FROM PUBLIC");
  const std::string late = reading(1, 0, R"("value":1)");
  const auto app = new_role(site, "_app", "SELECT, INSERT, UPDATE");
  CHECK(write(*app, late) == "f");
  CHECK(write(*app, fresh(1, R"("value":1)")) == "t");
  CHECK(answer(*app, "SELECT ebbkeep.pending()") == "1");
  CHECK(answer(*app, "SELECT ebbkeep.retry_failed('readings')") == "0");

  CHECK(write(*app, late) == "f");
  CHECK(write(*new_role(site, "_inserter", "SELECT, INSERT"), late) == "42501");

  site.sql("UPDATE ebbkeep.deferredwrites SET status = 2 WHERE id = 1");
  const auto stranger = new_role(site, "_stranger", "");
  CHECK(write(*stranger, late) == "42501");
  CHECK(write(*stranger, fresh(1, R"("value":1)")) == "42501");
  CHECK(answer(*stranger, "SELECT ebbkeep.pending() + ebbkeep.failed() + ebbkeep.retry_failed()") == "0");
  const std::string own_trigger =
      "CREATE TEMP VIEW v AS SELECT 1; CREATE TRIGGER t INSTEAD OF INSERT ON v FOR EACH ROW EXECUTE FUNCTION "
      "ebbkeep.take_in()";
  for (const std::string& sql : std::vector<std::string>{
           "SELECT ebbkeep.write_many('readings', '[" + late + "]')", "SELECT ebbkeep.retry_failed('readings')",
           "INSERT INTO ebbkeep.intake (name, rows) VALUES ('readings', '[" + late + "]')",
           "INSERT INTO ebbkeep.intake VALUES ('" + site.user() + "', 'readings', '[" + late + "]')",
           "INSERT INTO ebbkeep.deferredwrites (tablename, targetdate, data) VALUES ('readings', now(), '{}')",
           "SELECT data FROM ebbkeep.deferredwrites", "UPDATE ebbkeep.queue_binding SET queue = 'readings'",
           "INSERT INTO ebbkeep.key_lookups (name) VALUES ('readings') RETURNING keys",
           "INSERT INTO ebbkeep.time_lookups (name, moments) VALUES ('readings', '{2024-01-01}') RETURNING places",
           "INSERT INTO ebbkeep.supersessions (name, given, ids) VALUES ('readings', '{}', '{1}')",
           "UPDATE ebbkeep.tables SET conflict = '[]'", own_trigger}) {
    CAPTURE(sql);
    CHECK(answer(*stranger, sql) == "42501");
  }

  // Behind an application's own SECURITY DEFINER function, the rights are that function's.
  site.sql(
      fmt::format("CREATE FUNCTION api(r jsonb) RETURNS boolean LANGUAGE sql SECURITY DEFINER AS $$SELECT "
                  "ebbkeep.write('readings', r)$$;"
                  "GRANT EXECUTE ON FUNCTION api TO {}_stranger",
                  site.user()));
  CHECK(answer(*stranger, "SELECT api($1)", {late}) == "f");
  CHECK(answer(*app, "SELECT ebbkeep.retry_failed()") == "1");
  CHECK(site.number("SELECT ebbkeep.pending()") == 3);
}

TEST_CASE("ebbkeep.write: rights on single columns hold for queued rows too") {
  Site site(Backend::postgres);
  declare_readings(site);
  site.sql("INSERT INTO ebbkeep.deferredwrites (tablename, targetdate, data) VALUES ('readings', '2024-01-01', '{}')");
  const auto narrow = new_role(site, "_narrow", "SELECT, INSERT (device, at, value, note), UPDATE (value)");
  CHECK(write(*narrow, reading(1, 0, R"("value":1)")) == "f");
  CHECK(write(*narrow, reading(1, 0, R"("value":1,"note":"x")")) == "42501");
  CHECK(write(*narrow, reading(1, 1, R"("value":1)")) == "t");
  CHECK(write(*narrow, reading(1, 1, R"("value":1,"note":"x")")) == "42501");
  CHECK(answer(*narrow, "SELECT ebbkeep.retry_failed('readings')") == "42501");
}

TEST_CASE("ebbkeep.write: a table with row-level security is never queued") {
  Site site(Backend::postgres);
  declare_readings(site);
  site.sql(
      "ALTER TABLE readings ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON readings USING (device = 1);"
      "INSERT INTO ebbkeep.deferredwrites (tablename, targetdate, data) VALUES ('readings', '2024-01-01', '{}')");
  const auto app = new_role(site, "_app", "SELECT, INSERT, UPDATE");
  CHECK(write(*app, reading(1, 0, R"("value":1)")) == "t");
  CHECK(write(*app, reading(2, 0, R"("value":1)")) == "42501");
  CHECK(answer(*app, "INSERT INTO ebbkeep.intake (name, rows) VALUES ('readings', $1)",
               {"[" + reading(2, 0, R"("value":1)") + "]"}) == "42501");
}

TEST_CASE("ebbkeep.write_many: the manual's backfill of a CSV file runs as printed") {
  Site site(Backend::postgres);
  declare_readings(site);
  std::ifstream page(source_folder() / "docs/guides/late-writes.md");
  const std::string manual{std::istreambuf_iterator<char>(page), {}};
  const std::size_t start = manual.find("CREATE TEMP TABLE backfill");
  const auto csv =
      site.folder().write("backfill.csv", "device,at,value\n1,2024-01-01,1\n2,2024-01-01,2\n1,2024-01-01,3\n");
  const Outcome loaded =
      run_program({{postgres_program("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", site.url()},
                   replace_all(manual.substr(start, manual.find("```", start) - start), "backfill.csv", csv.string())});
  CHECK(loaded.out + loaded.err == "3|0\n");
  CHECK(site.text("SELECT value FROM readings ORDER BY device") == "3\n2");
}

TEST_CASE("the state functions answer on every PostgreSQL backend") {
  for (const Backend backend : backends({Backend::postgres, Backend::apache, Backend::timescale})) {
    CAPTURE(to_string(backend));
    Site site(backend);
    declare_readings(site, "retention = \"50 years\"");
    site.sql("CREATE TABLE \"Other\" (a integer, b integer, PRIMARY KEY (b, a))");
    const auto state = [&](const std::string& table) {
      return site.text(fmt::format(
          "SELECT ebbkeep.has_hypertable(t), ebbkeep.is_compression_enabled(t), ebbkeep.has_compression_policy(t), "
          "ebbkeep.has_retention_policy(t), ebbkeep.write_cutoff(t) IS NOT NULL, ebbkeep.primary_key_columns(t) "
          "FROM (VALUES ('{}')) v (t)",
          table));
    };
    CHECK(state("readings") == (backend == Backend::timescale ? "t|t|t|t|t|{device,at}"
                                : backend == Backend::apache  ? "t|f|f|f|f|{device,at}"
                                                              : "f|f|f|f|f|{device,at}"));
    CHECK(state("public.Other") == "f|f|f|f|f|{b,a}");
    CHECK(state("no such.thing.at.all") == "f|f|f|f|f|{}");
  }
}

}  // namespace ebbkeep::test
