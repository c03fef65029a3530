#include <doctest/doctest.h>
#include <fmt/core.h>

#include <csignal>
#include <set>

#include "drivers/compression/compression.h"
#include "tests/support/layout_shapes.h"
#include "tests/support/twin_writers.h"

using namespace ebbkeep;
using namespace ebbkeep::test;

namespace {

const std::vector<std::string> advise_log{"advise", "log", "--json"};

void check_prediction(const Outcome& advice, const std::string& layout, double ratio) {
  const double predicted = std::stod(advice.at(layout + "/ratio"));
  CHECK(predicted == doctest::Approx(ratio).epsilon(0.25).scale(0));
}

bool measured(const Outcome& advice, const std::string& origin, const std::string& segmentby) {
  for (std::size_t i = 0; i < advice.size("/layouts"); ++i) {
    const std::string layout = fmt::format("/layouts/{}", i);
    if (advice.at(layout + "/origin") == origin && advice.at(layout + "/segmentby") == segmentby) return true;
  }
  return false;
}

std::int64_t scratch_tables(Site& site) {
  return site.count("pg_class WHERE relname LIKE 'advise%'");
}

/// Four chunks segmented by `kind`, of which the last is not compressed and the first is partial.
void create_compressed(Site& site) {
  site.sql(R"(
    CREATE TABLE log (at timestamptz NOT NULL, device integer, kind integer, value float8);
    SELECT create_hypertable('log', 'at', chunk_time_interval => interval '1 day');
    INSERT INTO log SELECT '2024-01-01 00:00+00'::timestamptz + i * interval '1 minute', i % 5, i % 3, i
    FROM generate_series(0, 4 * 1440 - 1) AS i;
    ALTER TABLE log SET (timescaledb.compress, timescaledb.compress_segmentby = 'kind', timescaledb.compress_orderby = 'device, at DESC');
    SELECT compress_chunk(chunk) FROM show_chunks('log', older_than => '2024-01-04 00:00+00'::timestamptz) AS chunk;
    INSERT INTO log VALUES ('2024-01-01 12:00:30+00', 1, 1, -1))");
  site.configure("[tables.log]\ntime_column = \"at\"\nsegmentby = \"device\"\n[limits]\nlock_timeout = \"50 ms\"\n");
}

std::string chunk_layouts(Site& site) {
  return site.text(
      "SELECT string_agg(segmentby, ' ' ORDER BY chunk::text) FROM timescaledb_information.chunk_compression_settings");
}

}  // namespace

TEST_CASE("advise: a change log is segmented by entity and ordered by item, unaided") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  create_shape(site, Shape::change_log, 0.03, 0.25);
  site.configure("");
  const Outcome advice = site.must(advise_log);
  CHECK(advice.at("/layouts/0/verdict") == "best");
  CHECK(advice.at("/layouts/0/segmentby") == "entity");
  CHECK(advice.at("/layouts/0/orderby") == "itemid, changed_at DESC");
  CHECK(std::stod(advice.at("/layouts/0/lookup_seconds/itemid")) > 0);
  CHECK(std::stod(advice.at(find_layout(advice, "entity, itemid") + "/ratio")) < 2);
  CHECK(scratch_tables(site) == 0);

  // The TOML is ready to paste.
  site.configure(advice.at("/toml") + "compress_after = \"100 years\"\n");
  site.must({"ensure"});
  CHECK(site.text("SELECT segmentby FROM timescaledb_information.hypertable_compression_settings") == "entity");
}

TEST_CASE("advise: tokenid is accepted only when callers are few") {
  if (!available(Backend::timescale)) return;
  for (const Shape shape : {Shape::few_callers, Shape::many_callers}) {
    const bool few = shape == Shape::few_callers;
    Site site(Backend::timescale);
    site.configure(create_shape(site, shape, few ? 0.2 : 0.04, 14.0 / 90));
    const Outcome advice = site.must(advise_log);
    CAPTURE(advice.out);
    CHECK(advice.at("/layouts/0/verdict") == "best");
    CHECK((advice.at("/layouts/0/segmentby").find("tokenid") != std::string::npos) == few);
  }
}

TEST_CASE("advise: a sample predicts the whole, from a plain table and from a compressed one") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  // One chunk, of twice as many rows as a sample takes.
  site.configure(create_shape(site, Shape::sensors, 1, 0.05) + "segmentby = \"device\"\n");
  const Outcome plain = site.must({"advise", "log", "--json", "--segmentby", "", "--segmentby", "alarm"});
  CHECK(measured(plain, "declared", "device"));
  CHECK(measured(plain, "given", "alarm"));
  CHECK(std::stod(plain.at(find_layout(plain, "device") + "/rows_per_batch")) == 500);

  site.must({"ensure", "--online"});
  for (const char* segmentby : {"device", ""}) {
    const std::string layout = find_layout(plain, segmentby);
    check_prediction(plain, layout, compress_whole(site, segmentby, plain.at(layout + "/orderby")).ratio);
  }
  const double ratio = compress_whole(site, "device", "ms DESC").ratio;
  site.sql(
      "ALTER TABLE log SET (timescaledb.compress, timescaledb.compress_segmentby = 'alarm'); "
      "SELECT compress_chunk(chunk) FROM show_chunks('log') AS chunk");
  const Outcome compressed = site.must(advise_log);
  check_prediction(compressed, find_layout(compressed, "device"), ratio);
  CHECK(measured(compressed, "current", "alarm"));
}

TEST_CASE("advise: a sample that compresses to a few pages still predicts the whole") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  site.sql(R"(
    CREATE TABLE log (at timestamptz NOT NULL, device integer, level integer);
    SELECT create_hypertable('log', 'at', create_default_indexes => false);
    INSERT INTO log SELECT '2024-01-05'::timestamptz + i / 10 * interval '1 s', i % 10, 1
    FROM generate_series(1, 400000) AS i)");
  site.configure("");
  const Outcome advice = site.must(advise_log);
  const std::string layout = "/layouts/0";
  check_prediction(advice, layout,
                   compress_whole(site, advice.at(layout + "/segmentby"), advice.at(layout + "/orderby")).ratio);
}

TEST_CASE("advise: it only reads the source, and a kill leaves nothing") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  create_compressed(site);
  site.must({"cleanup", "log"});
  const std::int64_t relations = site.count("pg_class");
  // This lock leaves others nothing but reading.
  const auto holder = site.connect();
  holder->run("BEGIN; LOCK TABLE log IN EXCLUSIVE MODE");
  CHECK(site.must({"advise", "log"}).says("segmentby = "));
  holder->run("COMMIT");

  site.sql("CREATE FUNCTION hold() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); END'");
  site.admin("CREATE EVENT TRIGGER hold ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION hold()");
  const std::string held = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
  Process advice = site.start(advise_log);
  REQUIRE(eventually([&] { return site.count(held) > 0; }));
  advice.end(SIGKILL);
  CHECK(eventually([&] { return site.count(held) == 0; }));
  CHECK(site.count("pg_class") == relations);
}

TEST_CASE("advise and recompress: what they cannot do is said plainly") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  site.sql("CREATE TABLE empty (at timestamptz); CREATE TABLE two (a date, b date); CREATE VIEW seen AS TABLE empty");
  site.configure("[tables.empty]\ntime_column = \"at\"\nsegmentby = \"\"\n[tables.gone]\ntime_column = \"at\"\n");
  const auto fails = [&](const std::vector<std::string>& arguments, int status, const std::string& text) {
    const Outcome outcome = site.ebbkeep(arguments);
    CHECK(outcome.status == status);
    CHECK_MESSAGE(outcome.says(text), outcome.err);
  };
  fails({"advise", "empty"}, 1, "no rows");
  fails({"advise", "two"}, 1, "time_column");
  fails({"advise", "seen"}, 1, "view");
  fails({"advise", "gone"}, 1, "no such table");
  fails({"advise", "empty", "--segmentby", "nope"}, 1, "no column \"nope\"");
  fails({"advise", "empty", "--segmentby", "a,,b"}, 64, "--segmentby");
  fails({"recompress", "empty"}, 1, "not a hypertable");
  fails({"recompress", "two"}, 64, "not a declared table");

  for (const Backend backend : backends({Backend::postgres, Backend::apache, Backend::mysql})) {
    Site other(backend);
    other.sql("CREATE TABLE log (at timestamp)");
    other.configure("[tables.log]\ntime_column = \"at\"\n");
    CHECK(other.ebbkeep({"advise", "log"}).says("compression needs TimescaleDB"));
    CHECK(other.ebbkeep({"recompress", "log"}).says("compression needs TimescaleDB"));
    CHECK(other.must({"cleanup", "log"}).says("nothing to clean up"));
  }
}

TEST_CASE("recompress: a dry run changes nothing, --new-only only the setting, and the rest resumes") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  create_compressed(site);
  const std::string rows = checksum(site, "log");
  const std::string setting = "SELECT segmentby FROM timescaledb_information.hypertable_compression_settings";

  const Outcome dry = site.must({"recompress", "log", "--dry-run", "--json"});
  CHECK(dry.size("/chunks") == 3);
  CHECK(dry.number("/headroom_bytes") == dry.number("/chunks/0/bytes") + dry.number("/chunks/0/uncompressed_bytes"));
  CHECK(site.text(setting) == "kind");
  CHECK(site.count("pg_namespace WHERE nspname = 'ebbkeep'") == 0);

  CHECK(site.must({"recompress", "log", "--new-only"}).says("3 chunks"));
  CHECK(site.text(setting) == "device");
  CHECK(chunk_layouts(site) == "kind kind kind");

  // A reader keeps the second chunk from being rewritten. The others are done, each in its own transaction.
  const auto reader = site.connect();
  reader->run("BEGIN; SELECT count(*) FROM " + dry.at("/chunks/1/name"));
  const Outcome partial = site.ebbkeep({"recompress", "log", "--json"});
  CHECK(partial.status == 1);
  CHECK(partial.number("/rewritten_chunks") == 2);
  CHECK(chunk_layouts(site) == "device kind device");
  reader->run("COMMIT");

  const Outcome rest = site.must({"recompress", "log"});
  CHECK(rest.says("headroom"));
  CHECK(rest.says("Rewrote 1 chunk."));
  CHECK(chunk_layouts(site) == "device device device");
  CHECK(checksum(site, "log") == rows);
  CHECK(site.text(
            "SELECT array_agg(_timescaledb_functions.chunk_status(c) ORDER BY c::text) FROM show_chunks('log') c") ==
        "{1,1,1,0}");
  CHECK(site.must({"recompress", "log", "--json"}).size("/chunks") == 0);
}

TEST_CASE("recompress: killed inside a chunk, it leaves that chunk compressed as it was") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  create_compressed(site);
  const std::string rows = checksum(site, "log");
  site.configure("[tables.log]\ntime_column = \"at\"\norderby = \"kind, at\"\n[limits]\nlock_timeout = \"1 minute\"\n");
  const std::string second = site.must({"recompress", "log", "--new-only", "--json"}).at("/chunks/1/name");
  const auto reader = site.connect();
  reader->run("BEGIN; SELECT count(*) FROM " + second);
  Process process = site.start({"recompress", "log"});
  REQUIRE(eventually([&] {
    return site.count(
               "pg_locks WHERE NOT granted AND pid IN "
               "(SELECT pid FROM pg_stat_activity WHERE datname = current_database())") > 0;
  }));
  process.end(SIGKILL);
  reader->run("COMMIT");
  CHECK(site.count("timescaledb_information.chunks WHERE is_compressed") == 3);
  CHECK(site.must({"recompress", "log", "--json"}).number("/rewritten_chunks") == 2);
  CHECK(site.count("timescaledb_information.chunk_compression_settings WHERE orderby LIKE 'kind,%'") == 3);
  CHECK(checksum(site, "log") == rows);
}

TEST_CASE("recompress: a missing replica pauses it") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  create_compressed(site);
  site.configure("[tables.log]\ntime_column = \"at\"\nsegmentby = \"device\"\n[limits]\nreplicas = [\"absent\"]\n");
  // Where `public` is open to all, other statements follow the question at once.
  site.admin("REVOKE CREATE ON SCHEMA public FROM PUBLIC");
  Process paused = site.start({"recompress", "log"});
  const std::string asked =
      "SELECT max(query_start) FROM pg_stat_activity WHERE datname = current_database() "
      "AND pid <> pg_backend_pid() AND query LIKE '%pg_stat_replication%'";
  std::set<std::string> askings;
  REQUIRE(eventually([&] { return askings.insert(site.text(asked)).second && askings.size() > 4; }));
  CHECK(chunk_layouts(site) == "kind kind kind");
}

TEST_CASE("recompress: a TimescaleDB that cannot show chunks' layouts is refused with the remedy") {
  Site site(Backend::postgres);
  const auto db = site.connect();
  const Config config;
  Session session{*db, config, {}};
  const Table table{.declared = {.name = "log", .layout = {.segmentby = std::vector<std::string>{}}},
                    .relation = {.kind = RelationKind::hypertable}};
  const Server server{.timescale = Timescale::full, .timescale_version = 21400};
  CHECK_THROWS_WITH(plan_recompression(session, server, table), doctest::Contains("2.14.1"));
}
