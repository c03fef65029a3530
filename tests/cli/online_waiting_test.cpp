// Whom the swap of an online copy waits for, here and on a standby, and what happens when it gives up.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/cli/braked_site.h"

using namespace ebbkeep;
using namespace ebbkeep::test;

namespace {

const std::vector<std::string> reclaim_readings{"reclaim", "app.readings"};
const std::string impatient = "[limits]\nlock_timeout = '20 ms'\nmax_swap_wait = '1 second'\n";
const std::string take_snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1";

/// A table on a primary, and a reader on its standby.
class StandbySite {
 public:
  explicit StandbySite(const std::vector<std::string>& settings)
      : primary_(Backend::postgres, {.settings = settings}),
        standby_(primary_.replica("reports")),
        site(primary_, Backend::postgres) {
    create_readings(site, 500);
    site.sql(
        "CREATE FUNCTION passes() RETURNS boolean LANGUAGE sql AS 'SELECT true FROM pg_advisory_xact_lock_shared(1)'; "
        "ALTER TABLE app.readings ADD CHECK (passes())");
    site.configure("");
  }

  /// Runs `reclaim`. While the rows are being copied, the reader takes a snapshot without touching the table. An
  /// earlier one could meet the pruning of the catalog, and so be protected by chance.
  Outcome reclaim_under_snapshot() {
    site.sql("SELECT pg_advisory_lock(1)");
    Process reclaim = site.start(reclaim_readings);
    REQUIRE(eventually([&] { return site.count("pg_locks WHERE locktype = 'advisory' AND NOT granted") > 0; }));
    REQUIRE(replays());
    reader = standby_->connect(site.database());
    reader->run(take_snapshot);
    site.sql("SELECT pg_advisory_unlock(1)");
    return reclaim.wait();
  }

  /// Waits until the standby has replayed all that has been written.
  bool replays() {
    const std::string position = site.text("SELECT pg_current_wal_flush_lsn()");
    const auto db = standby_->connect();
    return eventually([&] { return db->value("SELECT pg_last_wal_replay_lsn() >= $1::pg_lsn", {position}).flag(); });
  }
  [[nodiscard]] Value on_standby(const std::string& query) const {
    return standby_->connect(site.database())->value(query);
  }
  [[nodiscard]] std::int64_t rows_in_snapshot() const {
    return reader->value("SELECT count(*) FROM app.readings").integer();
  }

 private:
  DatabaseServer primary_;
  std::unique_ptr<DatabaseServer> standby_;

 public:
  Site site;
  std::unique_ptr<Connection> reader;
};

}  // namespace

TEST_CASE("online: the swap waits for an older snapshot on a standby that sends feedback") {
  StandbySite both({"hot_standby_feedback=on", "wal_receiver_status_interval=1", "autovacuum=off"});
  Site& site = both.site;
  REQUIRE(eventually([&] { return site.count("pg_stat_replication WHERE backend_xmin IS NOT NULL") == 1; }));
  site.configure(impatient);
  const Outcome refused = both.reclaim_under_snapshot();
  CHECK_MESSAGE(refused.says("a snapshot on the standby reports is older than the copy"), refused.out);
  CHECK(both.rows_in_snapshot() == 500);

  both.reader->run("COMMIT");
  site.configure("");
  site.must(reclaim_readings);
}

TEST_CASE("online: a standby without feedback does not replay the swap under an older snapshot") {
  SUBCASE("it waits for the snapshot") {
    StandbySite both({"max_standby_streaming_delay=-1", "autovacuum=off"});
    const std::string table = "SELECT 'app.readings'::regclass::oid";
    const std::string old_table = both.site.text(table);
    REQUIRE(both.reclaim_under_snapshot().status == 0);
    REQUIRE(eventually([&] {
      return !both.on_standby("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'RecoveryConflictSnapshot'").null();
    }));
    CHECK(both.on_standby(table).text() == old_table);
    CHECK(both.rows_in_snapshot() == 500);
    both.reader->run("COMMIT");
    REQUIRE(both.replays());
    CHECK(both.on_standby(table).text() != old_table);
    CHECK(both.on_standby("SELECT count(*) FROM app.readings").integer() == 500);
  }
  SUBCASE("it cancels the snapshot") {
    StandbySite both({"max_standby_streaming_delay=0", "autovacuum=off"});
    REQUIRE(both.reclaim_under_snapshot().status == 0);
    REQUIRE(both.replays());
    CHECK_THROWS_AS(static_cast<void>(both.rows_in_snapshot()), DatabaseError);
  }
}

TEST_CASE("online: a swap that keeps waiting ends with the cause, and without its copy") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale})) {
    const bool converts = backend == Backend::timescale;
    BrakedSite site(backend, converts ? ensure_online : reclaim_readings,
                    (converts ? declared_readings : "") + impatient);
    const std::string rows = checksum(site, "app.readings");
    const std::string schema = schema_of(site);
    const auto other = site.connect();
    const std::string process = "process " + other->value("SELECT pg_backend_pid()").text();
    for (const auto& [statements, cause] :
         {std::pair{take_snapshot, "the snapshot of " + process},
          {"BEGIN; LOCK TABLE app.devices IN ACCESS SHARE MODE", process + " holds app.devices"}}) {
      Process command = site.start_until(indexing);
      other->run(statements);
      site.release();
      const Outcome outcome = command.wait();
      other->run("COMMIT");
      CHECK(outcome.status == 1);
      CHECK_MESSAGE((outcome.says("max_swap_wait") && outcome.says(cause)), outcome.out);
      CHECK(traces(site) == 0);
    }
    CHECK(checksum(site, "app.readings") == rows);
    CHECK(schema_changes(site, schema) == "");
  }
}

TEST_CASE("online: a trigger that a reader keeps from being dropped does nothing, and goes later") {
  if (!available(Backend::timescale)) return;
  BrakedSite site(impatient);
  Process conversion = site.start_until(indexing);
  const std::string log = site.text("SELECT workspace FROM ebbkeep.conversions") + ".ebbkeep_log";
  const auto reader = site.connect();
  reader->run("BEGIN; LOCK TABLE app.readings IN ACCESS SHARE MODE");
  site.release();
  const Outcome outcome = conversion.wait();
  CHECK_MESSAGE(outcome.says("the next ensure removes the trigger"), outcome.out);
  CHECK(site.copy().empty());
  CHECK(site.count("ebbkeep.tables WHERE converting") == 0);
  site.sql("UPDATE app.readings SET value = 0");
  CHECK(site.count(log) == 0);

  reader->run("COMMIT");
  site.configure("");
  site.must({"ensure"});
  CHECK(traces(site) == 0);
  CHECK(site.count("app.readings WHERE value = 0") == 500);
}

TEST_CASE("online: it gives up when the application writes faster than it may replay") {
  BrakedSite site(Backend::postgres, reclaim_readings, impatient + "max_rows_per_second = 5000\n");
  Process reclaim = site.start_until(copying);
  const std::string insert = "INSERT INTO app.readings (at, device) SELECT now(), 1 FROM generate_series(1, 6000)";
  site.sql(insert + "; " + insert + "; " + insert);
  site.release();
  const std::string log = site.text("SELECT workspace FROM ebbkeep.conversions") + ".ebbkeep_log";
  std::int64_t backlog = 18000;
  REQUIRE(eventually([&] {
    // The log goes with the copy.
    failure_of([&] {
      if (site.count(log) > backlog || site.count("ebbkeep.conversions WHERE runner <> ''") == 0) return;
      site.sql(insert + "; " + insert);
      backlog += 6000;
    });
    return !reclaim.running();
  }));
  CHECK_MESSAGE(reclaim.wait().says("writes faster"), reclaim.output());
  CHECK(site.copy().empty());
}
