// What an online conversion must not do to the application, to backups, to subscribers and to the disk.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "core/online/pacing.h"
#include "tests/cli/braked_site.h"

using namespace ebbkeep;
using namespace ebbkeep::test;
using namespace std::chrono_literals;

namespace {

/// Clients that commit a row and then update it in a transaction that first read another table, and one that updates
/// the same row all the time. Each counts the updates that found no row.
class SnapshotWriters {
 public:
  explicit SnapshotWriters(const Site& site) {
    for (int client = 1; client <= 4; ++client) {
      threads_.emplace_back([this, client, db = site.connect()](const std::stop_token& stop) {
        for (int round = 0; !stop.stop_requested(); ++round) {
          if (const auto failure = failure_of([&] { write(*db, client, round); })) ++errors;
        }
      });
    }
  }

  void stop() { threads_.clear(); }

  std::atomic<int> updates = 0;
  std::atomic<int> lost = 0;
  std::atomic<int> errors = 0;

 private:
  void write(Connection& db, int client, int round) {
    const int id = client == 1 ? 2 : -(10 * round + client);
    if (id < 0) db.run("INSERT INTO app.readings VALUES ($1, '2024-01-20', 1, 0, 'written')", {id});
    db.run(fmt::format("BEGIN ISOLATION LEVEL {}; SELECT FROM pg_am LIMIT 1",
                       client == 4 ? "SERIALIZABLE" : "REPEATABLE READ"));
    std::this_thread::sleep_for(client * 5ms);
    const Result result = db.run("UPDATE app.readings SET value = value + 1, note = 'written' WHERE id = $1", {id});
    db.run("COMMIT");
    ++(result.affected == 1 ? updates : lost);
  }

  std::vector<std::jthread> threads_;
};

Outcome dump_as(Site& site, const std::string& role) {
  return run_program({{postgres_program("pg_dump"), "--exclude-schema=ebbkeep",
                       DatabaseServer::shared(site.backend()).url(site.database(), role)}});
}

}  // namespace

TEST_CASE("online: no change is lost by a transaction whose snapshot is older than the swap") {
  if (!available(Backend::timescale)) return;
  for (const std::string change :
       {"ADD UNIQUE (at, id, device) DEFERRABLE INITIALLY DEFERRED", "DROP CONSTRAINT readings_pkey"}) {
    CAPTURE(change);
    Site site(Backend::timescale);
    create_readings(site, 500);
    site.sql("UPDATE app.readings SET value = 0 WHERE id = 2; ALTER TABLE app.readings " + change);
    site.configure(declared_readings);
    SnapshotWriters writers(site);
    REQUIRE(eventually([&] { return writers.updates > 20; }));
    site.must(ensure_online);
    const int at_swap = writers.updates;
    REQUIRE(eventually([&] { return writers.updates > at_swap + 20; }));
    writers.stop();
    CHECK(writers.lost == 0);
    CHECK(writers.errors == 0);
    CHECK(site.number("SELECT sum(value) FROM app.readings WHERE note = 'written'") == writers.updates);
  }
}

TEST_CASE("online: a trigger that updates each new row does not keep the swap waiting") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  create_readings(site, 200);
  site.sql(R"(
    CREATE FUNCTION app.stamp() RETURNS trigger LANGUAGE plpgsql
      AS 'BEGIN UPDATE app.readings SET device = 2 WHERE id = NEW.id AND at = NEW.at; RETURN NULL; END';
    CREATE TRIGGER a_stamp AFTER INSERT ON app.readings FOR EACH ROW EXECUTE FUNCTION app.stamp())");
  site.configure(declared_readings);
  SnapshotWriters writers(site);
  site.must(ensure_online);
  writers.stop();
  CHECK(writers.lost + writers.errors == 0);
  CHECK(site.count("app.readings WHERE id < 0 AND (device, value) <> (2, 1)") == 0);
}

TEST_CASE("online: when the disk fills up, the copy is removed at once") {
  if (!available(Backend::timescale)) return;
  BrakedSite site;
  for (const std::string& stage : {copying, indexing}) {
    const Outcome outcome = site.fail_at(stage, "disk_full");
    CHECK(outcome.status == 1);
    CHECK_MESSAGE(outcome.says("the disk is full"), outcome.out);
    CHECK(traces(site) == 0);
    CHECK(site.count("timescaledb_information.chunks") == 0);
  }
}

TEST_CASE("online: bulk work rests after a slow commit, and only then") {
  CHECK(pause_after_commit(5ms) == 0ms);
  CHECK(pause_after_commit(100ms) == 300ms);
  CHECK(pause_after_commit(1min) == 2s);

  if (!available(Backend::timescale)) return;
  DatabaseServer server(Backend::timescale, {.settings = {"fsync=on", "commit_siblings=0"}});
  Site site(server, Backend::timescale);
  create_readings(site, 300);
  // A row to a page, and a page to a transaction: a check notes when each was copied.
  site.sql(R"(
    DELETE FROM app.readings WHERE id % 70 <> 1;
    CREATE TABLE copied (at timestamptz);
    CREATE FUNCTION note() RETURNS boolean LANGUAGE sql AS 'INSERT INTO copied VALUES (clock_timestamp()) RETURNING true';
    ALTER TABLE app.readings ADD CHECK (note()); TRUNCATE copied)");
  site.configure(declared_readings + "[daemon]\nworkers = 1\n[limits]\nmax_rows_per_second = 100\n");
  site.must({"ensure", "--dry-run"});
  site.admin(fmt::format("ALTER ROLE {} SET commit_delay = 100000", site.user()));
  site.must(ensure_online);
  REQUIRE(site.count("copied") == 5);
  CHECK(site.text("SELECT max(at) - min(at) > interval '900 ms' FROM copied") == "t");
}

TEST_CASE("online: a role that could back the database up still can, and no other reads the copy") {
  if (!available(Backend::timescale)) return;
  BrakedSite site;
  const std::string backup = site.user() + "_backup";
  const std::string other = site.user() + "_other";
  site.sql("ALTER TABLE app.readings ADD ticket integer GENERATED ALWAYS AS IDENTITY");
  site.admin(
      fmt::format("CREATE ROLE {0} LOGIN; CREATE ROLE {1} LOGIN; GRANT USAGE ON SCHEMA app TO {0}, {1}; "
                  "GRANT SELECT ON ALL TABLES IN SCHEMA app TO {0}; GRANT SELECT ON ALL SEQUENCES IN SCHEMA app TO {0}",
                  backup, other));
  REQUIRE(dump_as(site, backup).status == 0);
  const std::string schema = schema_of(site);
  site.kill_at(verifying);
  const Outcome dump = dump_as(site, backup);
  CHECK_MESSAGE(dump.status == 0, dump.err);
  CHECK(site.count(fmt::format("pg_class WHERE relname LIKE 'ebbkeep\\_%' AND has_table_privilege('{}', oid, 'SELECT')",
                               other)) == 0);
  site.must(ensure_online);
  CHECK(dump_as(site, backup).status == 0);
  site.must({"cleanup", "app.readings"});
  CHECK(schema_changes(site, schema) == "");
}

TEST_CASE("online: a publication of all tables made meanwhile ends it before a row is sent") {
  if (!available(Backend::timescale)) return;
  BrakedSite site;
  site.sql("ALTER TABLE brake REPLICA IDENTITY FULL");
  Process conversion = site.start_until(indexing);
  site.admin("CREATE PUBLICATION everything FOR ALL TABLES");
  site.release();
  const Outcome outcome = conversion.wait();
  CHECK_MESSAGE(outcome.says("FOR ALL TABLES"), outcome.out);
  CHECK(traces(site) == 0);
}

TEST_CASE("online: the table's code runs as its owner, and nobody's function takes a built-in's place") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  const std::string owner = site.user() + "_owner";
  site.admin(fmt::format(R"(
    CREATE ROLE {0}; GRANT {0} TO {1}; GRANT ALL ON SCHEMA public TO PUBLIC; SET ROLE {0};
    CREATE TABLE callers (what text, who text DEFAULT current_user);
    GRANT ALL ON callers TO PUBLIC;
    CREATE FUNCTION note(what text) RETURNS boolean LANGUAGE sql AS 'INSERT INTO callers VALUES (what) RETURNING true';
    CREATE TABLE events (id integer, at timestamptz CHECK (note('check')));
    CREATE FUNCTION generate_series(integer, bigint) RETURNS SETOF bigint LANGUAGE sql
      AS $$ SELECT note('impostor')::integer::bigint $$;
    CREATE FUNCTION array_agg(tid) RETURNS integer LANGUAGE sql AS $$ SELECT note('impostor')::integer $$;
    INSERT INTO events SELECT i, now() FROM generate_series(1, 300) i; TRUNCATE callers)",
                         owner, site.user()));
  site.configure("[tables.events]\ntime_column = \"at\"\nchunk_interval = \"7 days\"\n");
  const auto reader = site.connect();
  reader->run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
  Process conversion = site.start(ensure_online);
  REQUIRE(eventually(
      [&] { return site.count("pg_trigger WHERE tgname = 'ebbkeep_capture'") == 1 || !conversion.running(); }));
  site.admin("SET ROLE " + owner + "; UPDATE events SET id = -id WHERE id < 9");
  reader->run("COMMIT");
  const Outcome outcome = conversion.wait();
  REQUIRE_MESSAGE(outcome.status == 0, outcome.out);
  CHECK(site.count("events WHERE id < 0") == 8);
  CHECK(site.text("SELECT DISTINCT what, who FROM callers") == "check|" + owner);
}

TEST_CASE("online: a workspace of format 2 is replaced, or cleaned up") {
  if (!available(Backend::timescale)) return;
  BrakedSite site;
  const std::string rows = checksum(site, "app.readings");
  const auto leave_old_workspace = [&] {
    site.kill_at(indexing);
    site.sql(
        fmt::format("DROP TABLE {0}.ebbkeep_left, {0}.ebbkeep_row CASCADE; ALTER TABLE {0}.ebbkeep_log ADD moment date",
                    site.text("SELECT workspace FROM ebbkeep.conversions")));
  };
  leave_old_workspace();
  site.must({"cleanup", "app.readings"});
  CHECK(traces(site) == 0);
  leave_old_workspace();
  site.must(ensure_online);
  CHECK(is_hypertable(site));
  CHECK(checksum(site, "app.readings") == rows);
}

TEST_CASE("online: what an event trigger adds to new tables does not reach the swapped one") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale})) {
    const bool converts = backend == Backend::timescale;
    const std::vector<std::string> command =
        converts ? ensure_online : std::vector<std::string>{"reclaim", "app.readings"};
    Site site(backend);
    create_readings(site, 100);
    site.configure(converts ? declared_readings : "");
    const std::string schema = schema_of(site);
    site.admin(R"(
      CREATE FUNCTION swallow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
      CREATE FUNCTION guard() RETURNS event_trigger LANGUAGE plpgsql AS $$
      DECLARE
        name text;
      BEGIN
        FOR name IN SELECT DISTINCT object_identity FROM pg_event_trigger_ddl_commands()
                    WHERE object_type = 'table' AND schema_name NOT IN ('ebbkeep', 'pg_temp') LOOP
          IF TG_TAG = 'CREATE TABLE' THEN
            EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY; CREATE POLICY nobody ON %1$s USING (false); '
                           'CREATE TRIGGER swallow BEFORE INSERT ON %1$s FOR EACH ROW EXECUTE FUNCTION public.swallow()', name);
          ELSIF name = 'app.readings' AND current_query() LIKE '%SET SCHEMA%' THEN
            EXECUTE 'GRANT SELECT ON app.readings TO PUBLIC'; -- A cached GRANT crashes TimescaleDB 2.14.
          END IF;
        END LOOP;
      END $$;
      CREATE EVENT TRIGGER created ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION guard();
      CREATE EVENT TRIGGER altered ON ddl_command_end WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION guard())");
    const Outcome refused = site.ebbkeep(command);
    CHECK_MESSAGE(refused.says("would differ from it in the grant of SELECT to PUBLIC"), refused.out);
    CHECK(traces(site) == 0);

    site.admin("DROP EVENT TRIGGER altered");
    site.must(command);
    if (converts) site.must({"cleanup", "app.readings"});
    CHECK(site.count("app.readings") == 100);
    CHECK(schema_changes(site, schema) == "");
  }
}
