#include <csignal>
#include <thread>

#include <doctest/doctest.h>
#include <fmt/format.h>

#include "tests/support/late_rows.h"

namespace ebbkeep::test {
namespace {

/// A correction to the value 1 for one row of each device.
std::vector<std::string> corrections(int devices, int day) {
  std::vector<std::string> rows;
  for (int device = 1; device <= devices; ++device) rows.push_back(reading(device, day * 86400 + 1, R"("value":1)"));
  return rows;
}

/// Makes a row's `event` wait, if the row meets `condition`, for as long as the returned connection lives.
std::unique_ptr<Connection> stall(Site& site, const std::string& event, const std::string& condition) {
  site.sql(
      fmt::format("CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$BEGIN "
                  "WHILE {} AND NOT pg_try_advisory_xact_lock_shared(7) LOOP PERFORM pg_sleep(0.01); END LOOP; "
                  "IF TG_OP = 'DELETE' THEN RETURN OLD; END IF; RETURN NEW; END$$;"
                  "CREATE TRIGGER stall {} FOR EACH ROW EXECUTE FUNCTION stall()",
                  condition, event));
  auto holder = site.connect();
  holder->run("SELECT pg_advisory_lock(7)");
  return holder;
}

std::unique_ptr<Connection> stall_writes(Site& site) {
  return stall(site, "BEFORE INSERT ON readings", "NEW.device = 1");
}

bool stalled(Site& site, int drains) {
  return eventually([&] {
    return site.count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'") == drains;
  });
}

}  // namespace

TEST_CASE("drain: each chunk is entered by its own cheapest way, and only those with rows waiting") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  fill_readings(site, 3, 20, 1000);
  const std::int64_t fresh = site.number("SELECT hypertable_size('readings')");
  enqueue(site, corrections(20, 0));
  enqueue(site, corrections(3, 1));
  enqueue(site, {reading(1, 86401, R"("value":2)"), reading(1, 86401, R"("value":3)")});

  const auto reader = site.connect();
  reader->run(fmt::format("BEGIN; LOCK TABLE {} IN EXCLUSIVE MODE",
                          site.text("SELECT c FROM show_chunks('readings') c ORDER BY 1 OFFSET 2")));
  const Outcome drained = site.must({"drain", "--json"});
  reader->run("COMMIT");
  REQUIRE(drained.size("/tables/0/chunks") == 2);
  const bool open_first = drained.at("/tables/0/chunks/0/way") == "open";
  CHECK(drained.number(fmt::format("/tables/0/chunks/{}/written", open_first ? 0 : 1)) == 20);
  CHECK(drained.at(fmt::format("/tables/0/chunks/{}/way", open_first ? 0 : 1)) == "open");
  CHECK(drained.at(fmt::format("/tables/0/chunks/{}/way", open_first ? 1 : 0)) == "direct");
  CHECK(site.text("SELECT count(*), sum(value) FROM readings") == "60000|25");
  CHECK(eventually([&] { return site.must({"drain"}).status == 0 && untidy_chunks(site) == 0; }));
  CHECK(site.number("SELECT hypertable_size('readings')") < fresh * 13 / 10);
  // The three replaced batches are too few for a rewrite, so their space is made reusable.
  CHECK(eventually(
      [&] { return site.count("pg_stat_all_tables WHERE relname ~ 'compress' AND vacuum_count > 0") == 1; }));
}

TEST_CASE("drain: a backlog of many pages enters each chunk in one transaction, and the last write of a key wins") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  fill_readings(site, 2, 10, 1500);
  // Each stored row is written twice, the second time in part, and later pages reach both earlier and later times.
  site.sql(R"(INSERT INTO ebbkeep.deferredwrites (tablename, targetdate, data)
              SELECT 'readings', now(), jsonb_build_object('device', device, 'at', at) ||
                     CASE pass WHEN 1 THEN '{"value": 1, "note": "first"}' ELSE '{"note": "second"}' END::jsonb
              FROM readings, generate_series(1, 2) pass
              ORDER BY abs(extract(epoch FROM at) % 86400 - 750)::integer / 400, pass, device)");
  enqueue(site, {"{}"}, "another");
  site.sql(
      "CREATE TABLE landings (id xid8 PRIMARY KEY);"
      "CREATE FUNCTION landing() RETURNS trigger LANGUAGE plpgsql AS "
      "$$BEGIN INSERT INTO public.landings VALUES (pg_current_xact_id()) ON CONFLICT DO NOTHING; RETURN NULL; END$$;"
      "CREATE TRIGGER landing AFTER DELETE ON ebbkeep.deferredwrites EXECUTE FUNCTION landing()");
  CHECK(site.must({"drain", "--json"}).number("/tables/0/written") == 60'000);
  CHECK(site.text("SELECT count(*), sum(value), min(note) FROM readings") == "30000|30000|second");
  CHECK(site.count("landings") == 2);
  CHECK(site.count("pg_class WHERE reloptions::text LIKE '%fillfactor%'") == 0);
  CHECK(site.text("SELECT tablename FROM ebbkeep.deferredwrites") == "another");
}

TEST_CASE("drain: corrections in 200 batches pass the decompression cap, even while a reader keeps the chunk shut") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site, "[limits]\nlock_timeout = \"100 ms\"");
  fill_readings(site, 1, 200, 600);
  enqueue(site, corrections(200, 0));

  const auto reader = site.connect();
  reader->run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM readings");
  const Outcome drained = site.must({"drain", "--json"});
  CHECK(drained.at("/tables/0/chunks/0/way") == "direct");
  CHECK(drained.at("/tables/0/chunks/0/fell_back") == "true");
  CHECK(drained.number("/tables/0/written") == 200);
  CHECK(drained.number("/tables/0/untidy_chunks") == 1);
  CHECK(reader->value("SELECT count(*) || '|' || sum(value) FROM readings").text() == "120000|0");
  reader->run("COMMIT");

  CHECK(eventually([&] { return site.must({"drain"}).status == 0 && untidy_chunks(site) == 0; }));
  CHECK(site.text("SELECT count(*), sum(value) FROM readings") == "120000|200");
  CHECK(site.count("ebbkeep.unsettled") + site.count("ebbkeep.deferredwrites") == 0);
}

TEST_CASE("drain: an older snapshot and a column added since compression both come through either way") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  fill_readings(site, 2, 10, 500);
  site.sql("ALTER TABLE readings ADD COLUMN added integer DEFAULT 5");
  enqueue(site, corrections(10, 0));
  enqueue(site, corrections(2, 1));
  const auto reader = site.connect();
  reader->run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
  const Outcome drained = site.must({"drain"});
  CHECK((drained.says("direct: ") && drained.says("open: ")));
  CHECK(reader->value("SELECT count(*) FROM readings").integer() == 10'000);
  reader->run("COMMIT");
  CHECK(eventually([&] { return site.must({"drain"}).status == 0 && untidy_chunks(site) == 0; }));
  CHECK(site.text("SELECT sum(value), sum(added) FROM readings") == "12|50000");
}

TEST_CASE("drain: a chunk ends compressed even when every row failed") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  fill_readings(site, 2, 4, 500);
  for (int device = 1; device <= 4; ++device) enqueue(site, {reading(device, 1, R"("value":-1)")});
  enqueue(site, {reading(1, 86401, R"("value":-1)")});
  CHECK(site.ebbkeep({"drain"}).says("wrote 0 rows, 5 failed"));
  CHECK(untidy_chunks(site) == 0);
}

TEST_CASE("drain: two drains work on two chunks each at once, and one is killed") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  fill_readings(site, 4, 10, 300);
  for (int day = 0; day < 4; ++day) enqueue(site, corrections(day % 2 == 0 ? 10 : 1, day));
  auto holder = stall_writes(site);

  Process doomed = site.start({"drain"});
  REQUIRE(stalled(site, 2));
  Process survivor = site.start({"drain", "--json"});
  REQUIRE(stalled(site, 4));
  doomed.end(SIGKILL);
  holder.reset();
  const Outcome outcome = survivor.wait();
  CHECK(outcome.status == 0);
  CHECK(outcome.number("/tables/0/written") == 22);
  CHECK(site.text("SELECT count(*), sum(value) FROM readings") == "12000|22");
  CHECK(eventually([&] { return site.must({"drain"}).status == 0 && untidy_chunks(site) == 0; }));
}

TEST_CASE("drain: after a kill in mid-write or mid-compaction, the next leaves a chunk that no vacuum makes grow") {
  if (!available(Backend::timescale)) return;
  // Ten corrections open the chunk, and one is written directly.
  for (const auto& [devices, table] : {std::pair{10, "deferredwrites"}, {1, "deferredwrites"}, {1, "unsettled"}}) {
    const std::string what = fmt::format("{} rows, killed while deleting from {}", devices, table);
    INFO(what);
    Site site(Backend::timescale);
    declare_readings(site);
    fill_readings(site, 1, 10, 300);
    enqueue(site, corrections(devices, 0));
    auto holder = stall(site, fmt::format("BEFORE DELETE ON ebbkeep.{}", table), "true");
    Process doomed = site.start({"drain"});
    REQUIRE(stalled(site, 1));
    doomed.end(SIGKILL);
    holder.reset();
    CHECK(eventually([&] { return site.must({"drain"}).status == 0 && site.count("ebbkeep.unsettled") == 0; }));
    // A vacuum that finds an index's pages deleted by an earlier one adds a free space map to the index.
    site.sql("SELECT pg_current_xact_id()");
    site.sql("VACUUM readings");
    CHECK(untidy_chunks(site) == 0);
    CHECK(site.number("SELECT sum(value) FROM readings") == devices);
  }
}

TEST_CASE("drain: a small chunk's emptied indexes are rebuilt, so that a later vacuum does not grow them") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  fill_readings(site, 1, 10, 300);
  enqueue(site, corrections(1, 0));
  CHECK(eventually([&] { return site.must({"drain"}).status == 0 && site.count("ebbkeep.unsettled") == 0; }));
  site.sql("SELECT pg_current_xact_id()");
  site.sql("VACUUM readings");
  CHECK(untidy_chunks(site) == 0);
}

TEST_CASE("drain: with no connection to spare, compaction still does not queue behind a reader") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site, "[limits]\nlock_timeout = \"100 ms\"");
  fill_readings(site, 1, 4, 10);
  site.sql("INSERT INTO ebbkeep.unsettled (name, first_tick, last_tick, rewritten) VALUES ('readings', 0, 2e15, 1)");
  const auto reader = site.connect();
  reader->run("BEGIN; SELECT count(*) FROM readings");
  site.admin("ALTER ROLE " + site.user() + " CONNECTION LIMIT 3");
  CHECK(site.must({"drain", "--json"}).number("/tables/0/untidy_chunks") == 1);
  reader->run("COMMIT");
  CHECK(eventually([&] { return site.ebbkeep({"drain"}).status == 0 && site.count("ebbkeep.unsettled") == 0; }));
}

TEST_CASE("drain: a failed row put back in mid-drain still lands before a newer write of its key") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site, "[daemon]\nworkers = 1");
  fill_readings(site, 2, 2, 10);
  enqueue(site, {reading(2, 86400, R"("value":1)")});
  site.sql("UPDATE ebbkeep.deferredwrites SET status = 2");
  enqueue(site, {reading(1, 0, R"("value":5)"), reading(1, 1, R"("value":5)"), reading(2, 86400, R"("value":2)")});
  auto holder = stall_writes(site);

  Process drain = site.start({"drain"});
  REQUIRE(stalled(site, 1));
  std::jthread retry([&] { site.connect()->run("SELECT ebbkeep.retry_failed()"); });
  CHECK(eventually([&] {
    return site.count("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") == 1;
  }));
  holder.reset();
  retry.join();
  CHECK(drain.wait().status == 0);
  site.must({"drain"});
  CHECK(site.number("SELECT sum(value) FROM readings WHERE device = 2") == 2);
}

TEST_CASE("drain: integer time, a space dimension, no segmentby and no key") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  site.sql(
      "CREATE TABLE ticks (device integer NOT NULL, at bigint NOT NULL, value integer, UNIQUE (device, at));"
      "CREATE TABLE spread (device integer NOT NULL, at timestamp NOT NULL, value integer, UNIQUE (device, at));"
      "SELECT create_hypertable('spread', 'at', 'device', 3, chunk_time_interval => interval '1 day');"
      "CREATE TABLE bare (device integer, at date NOT NULL, value integer)");
  const std::string common =
      "time_column = \"at\"\nchunk_interval = \"1 day\"\ncompress_after = \"7 days\"\ndeferred_writes = true\n";
  const std::string keyed = common + "conflict = [\"device\", \"at\"]\n";
  site.configure(fmt::format(
      "[tables.ticks]\n{0}time_unit = \"ms\"\n[tables.spread]\n{0}segmentby = \"device\"\n[tables.bare]\n{1}", keyed,
      common));
  site.must({"ensure"});

  // First the chunks are made, then a few rows are corrected, then all of them.
  for (const int step : {1, 200, 1}) {
    for (const auto& [table, scale] : {std::pair{"ticks", 1000}, {"spread", 1}, {"bare", 1}}) {
      CHECK(site.number(fmt::format("SELECT written FROM ebbkeep.write_many('{}', (SELECT jsonb_agg(jsonb_build_object("
                                    "'device', n % 10, 'at', (1704067200::bigint + n * 400) * {}, 'value', {})) FROM "
                                    "generate_series(0, 399, {}) n))",
                                    table, scale, step, step)) == 0);
    }
    site.must({"drain"});
    for (const char* table : {"ticks", "spread", "bare"}) CHECK(untidy_chunks(site, table) == 0);
    CHECK(site.text("SELECT count(*), max(value) FROM ticks") == fmt::format("400|{}", step));
    CHECK(site.text("SELECT count(*), max(value) FROM spread") == fmt::format("400|{}", step));
  }
  CHECK(site.text("SELECT count(*), min(at), max(at) FROM bare") == "802|2024-01-01|2024-01-02");
}

}  // namespace ebbkeep::test
