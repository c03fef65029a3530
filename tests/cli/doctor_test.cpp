#include <doctest/doctest.h>
#include <fmt/format.h>

#include "core/text/text.h"
#include "tests/support/site.h"

using namespace ebbkeep;
using namespace ebbkeep::test;
using doctest::Contains;

namespace {

constexpr auto later = "initial_start => now() + interval '1 day'";
const std::string events = "[tables.events]\ntime_column = 'at'\nretention = '30 days'\n";

struct Diagnosis {
  Outcome outcome;

  /// A field of the first finding of a check on an object; empty when there is none.
  [[nodiscard]] std::string find(const std::string& check, const std::string& object,
                                 const std::string& field = "severity") const {
    for (std::size_t i = 0; i < outcome.size("/findings"); ++i) {
      const auto at = [&](const std::string& key) { return outcome.at(fmt::format("/findings/{}/{}", i, key)); };
      if (at("check") == check && at("object") == object) return at(field);
    }
    return "";
  }

  /// Requires a finding, and returns its remedy.
  std::string reports(const std::string& severity, const std::string& check, const std::string& object,
                      const std::string& fact = "") const {
    CAPTURE(outcome.out);
    REQUIRE(find(check, object) == severity);
    CHECK(find(check, object, "fact").c_str() == Contains(fact.c_str()));
    if (severity == "serious") CHECK(outcome.status == 1);
    return find(check, object, "remedy");
  }

  /// Nothing above a notice.
  void is_clean() const {
    CAPTURE(outcome.out);
    CHECK(outcome.status == 0);
    CHECK_FALSE(outcome.says("\"warning\""));
  }
};

Diagnosis with_file(const Site& site) {
  return {site.ebbkeep({"doctor", "--json"})};
}

Diagnosis with_url(const std::string& url) {
  return {run_program({{binary().string(), "doctor", "--json", "--url", url}, "", {"EBBKEEP_CONFIG="}})};
}

/// The SQL that a remedy ends with.
std::string sql_in(const std::string& remedy) {
  return remedy.substr(remedy.rfind(": ") + 2);
}

void create_events(Site& site, const std::string& name = "events") {
  site.sql(
      fmt::format("CREATE TABLE {} (at {} NOT NULL, device int)", name, site.mysql() ? "timestamp" : "timestamptz"));
  if (site.backend() == Backend::timescale || site.backend() == Backend::apache) {
    site.sql(fmt::format("SELECT create_hypertable('{}', 'at', chunk_time_interval => interval '1 day')", name));
  }
}

void await_scheduler(Site& site, bool running = true) {
  REQUIRE(eventually([&] {
    return (site.count("pg_stat_activity WHERE datname = current_database() AND application_name LIKE '%Scheduler'") >
            0) == running;
  }));
}

}  // namespace

TEST_CASE("doctor finds nothing wrong with a healthy database, and changes nothing") {
  for (const Backend backend : backends()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    if (backend == Backend::timescale) await_scheduler(site);
    create_events(site);
    site.sql("CREATE INDEX by_time ON events (at); INSERT INTO events VALUES (now(), 1)");
    site.configure(events);
    const std::string tables = "information_schema.tables";
    const auto before = site.count(tables);
    with_url(site.url()).is_clean();
    CHECK(with_file(site).reports("notice", "drift", "events", "retention 30 days").c_str() ==
          Contains("ebbkeep ensure"));
    CHECK(site.count(tables) == before);
    site.must({"ensure"});
    with_file(site).is_clean();
    with_url(site.url()).is_clean();
    if (!site.mysql()) CHECK(site.must({"doctor"}).out == "Nothing is wrong.\n");
  }
}

TEST_CASE("doctor finds expired rows, a missing index, drift and absent tables") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_events(site);
    site.configure(events);
    site.must({"ensure"});
    site.sql("INSERT INTO events VALUES ('2020-01-01 00:00:00', 1)");
    site.sql(with_file(site).reports("warning", "time_index", "events"));
    for (const auto& diagnosis : {with_file(site), with_url(site.url())}) {
      CHECK(diagnosis.reports("serious", "retention_behind", "events", "30 days").c_str() == Contains("ebbkeep purge"));
      CHECK(diagnosis.find("time_index", "events").empty());
    }
    const auto text = site.ebbkeep({"doctor"});
    CHECK(text.out.starts_with("serious  events: it holds rows older than its retention"));
    CHECK(text.says("1 serious, 0 warnings"));
    site.must({"purge"});
    with_file(site).is_clean();

    site.configure(replace_all(events, "30", "3") + "[tables.missing]\ntime_column = 'at'\n");
    const auto shortened = with_file(site);
    CHECK(shortened.reports("warning", "drift", "events", "30 days -> 3 days").c_str() == Contains("--fix"));
    shortened.reports("notice", "absent", "missing");
    site.configure("[tables.missing]\ntime_column = 'at'\n");
    with_file(site).reports("notice", "undeclared_table", "events", "recorded");
    site.configure(replace_all(events, "'at'", "'att'"));
    with_file(site).reports("serious", "blocked", "events", "no column att");
  }
}

TEST_CASE("doctor and import do not wait for a locked table, and doctor says what it could not check") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_events(site);
    site.sql("INSERT INTO events VALUES (now(), 1)");
    site.configure(events + "[limits]\nlock_timeout = '100 ms'\n");
    site.must({"ensure"});
    if (backend == Backend::timescale)
      site.sql("SELECT alter_job(job_id, scheduled => false) FROM timescaledb_information.jobs WHERE job_id >= 1000");
    site.sql("INSERT INTO events VALUES ('2020-01-01 00:00:00', 1)");
    site.sql(site.mysql() ? "LOCK TABLES events WRITE" : "BEGIN; LOCK TABLE events");
    with_file(site).reports("warning", "unchecked", "events", "could not be read");
    CHECK(site.must({"import"}).says("\nretention = \"30 days\""));
  }
}

TEST_CASE("doctor finds a failed run") {
  Site site{Backend::postgres};
  create_events(site);
  site.sql(
      "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not today' USING ERRCODE = "
      "'55000'; END $$;"
      "CREATE TRIGGER refuse BEFORE DELETE ON events EXECUTE FUNCTION refuse(); INSERT INTO events VALUES "
      "('2020-01-01')");
  site.configure(events);
  site.must({"ensure"});
  CHECK(site.ebbkeep({"purge"}).status == 1);
  with_file(site).reports("serious", "last_run", "events", "not today");
}

TEST_CASE("doctor finds a dead scheduler, and restoring left on") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  create_events(site);
  site.sql(fmt::format("SELECT add_retention_policy('events', interval '30 days', {})", later));
  await_scheduler(site);
  site.admin("SELECT _timescaledb_functions.stop_background_workers()");
  await_scheduler(site, false);
  const auto dead = with_url(site.url());
  CHECK(dead.reports("serious", "scheduler", "database").c_str() == Contains("max_background_workers"));
  CHECK(dead.outcome.size("/findings") == 1);

  site.admin("SELECT timescaledb_pre_restore()");
  site.admin(sql_in(with_url(site.url()).reports("serious", "restoring", "database")));
  await_scheduler(site);
  with_url(site.url()).is_clean();
}

TEST_CASE("doctor finds paused, failing and overdue jobs, and what they leave undone") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  await_scheduler(site);
  for (const auto* const name : {"events", "late", "broken"}) create_events(site, name);
  site.sql(fmt::format(R"(
    INSERT INTO events SELECT date_trunc('day', now()) - interval '10 days', n FROM generate_series(1, 20000) n;
    INSERT INTO events VALUES ('2020-01-01', 1);
    ALTER TABLE events SET (timescaledb.compress, timescaledb.compress_segmentby = 'device');
    SELECT add_compression_policy('events', interval '2 days', {0});
    SELECT alter_job(add_retention_policy('events', interval '30 days', {0}), scheduled => false);
    INSERT INTO broken VALUES ('2020-01-01');
    DO $$ BEGIN EXECUTE format('CREATE VIEW pin AS TABLE %s', (SELECT show_chunks('broken'))); END $$;
    SELECT add_retention_policy('broken', interval '30 days');
    SELECT add_retention_policy('late', interval '30 days'))",
                       later));

  const auto diagnosis = with_url(site.url());
  site.sql(sql_in(diagnosis.reports("serious", "retention_behind", "events")));
  site.sql(sql_in(diagnosis.reports("warning", "compression_behind", "events", "2 chunks")));
  site.sql(sql_in(diagnosis.reports("warning", "job_paused", "events", "retention job")));
  const auto repaired = with_url(site.url());
  for (const auto* const check : {"retention_behind", "compression_behind", "job_paused"})
    CHECK(repaired.find(check, "events").empty());
  CHECK(repaired.reports("warning", "compression_grows", "events").c_str() == Contains("ebbkeep advise events"));

  CHECK(eventually([&] {
    return with_url(site.url()).find("job_failing", "broken", "fact").find("cannot drop table") != std::string::npos;
  }));
  // The scheduler does not notice this change, just as if it had no worker to give the job.
  CHECK(eventually([&] {
    site.admin(
        "UPDATE _timescaledb_internal.bgw_job_stat SET next_start = now() - interval '3 hours' WHERE job_id IN "
        "(SELECT job_id FROM timescaledb_information.jobs WHERE hypertable_name = 'late')");
    return with_url(site.url()).find("job_overdue", "late") == "serious";
  }));
}

TEST_CASE("doctor finds failed, undeclared and forgotten rows in the queue") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_events(site);
    site.configure(events + "deferred_writes = true\n");
    site.must({"ensure"});
    const std::string queue = site.mysql() ? "ebbkeep_deferredwrites" : "ebbkeep.deferredwrites";
    site.sql(
        "INSERT INTO " + queue +
        " (tablename, targetdate, data, status, createdat) VALUES ('events', now(), '{}', 2, now()),"
        "('events', now(), '{}', 0, '2020-01-01'), ('stray', now(), '{}', 0, now()), ('stray', now(), '{}', 0, now())");
    site.sql("CREATE TABLE deferredwrites AS SELECT * FROM " + queue + " WHERE status = 2");
    for (const auto& diagnosis : {with_file(site), with_url(site.url())}) {
      CHECK(diagnosis.reports("serious", "queue_failed", "events", "1 queued row").c_str() ==
            Contains("--show-failed"));
      diagnosis.reports("serious", "queue_undeclared", "stray", "2 queued rows");
      diagnosis.reports("warning", "queue_behind", "events");
      diagnosis.reports("warning", "queue_other", "events", "1 failed");
    }
    site.configure("[queue]\ntable = 'nowhere'\n");
    with_file(site).reports("warning", "blocked", "database", "the queue nowhere does not exist");
  }
}

TEST_CASE("doctor finds stale views") {
  Site site{Backend::postgres};
  create_events(site);
  site.sql("CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM events WITH NO DATA");
  with_url(site.url()).reports("warning", "stale_view", "totals", "never been populated");
  site.configure(events + "[aggregates.totals]\n");
  site.must({"ensure"});
  site.must({"refresh"});
  const auto fresh = with_file(site);
  CHECK(fresh.find("stale_view", "totals").empty());
  CHECK(fresh.outcome.out.c_str() == Contains("recomputed whole"));
  site.sql("UPDATE ebbkeep.aggregates SET last_refresh = now() - interval '3 days'");
  CHECK(with_file(site).reports("serious", "stale_view", "totals", "3 days ago").c_str() ==
        Contains("ebbkeep refresh --view totals"));
  with_url(site.url()).reports("notice", "stale_view", "totals", "3 days ago");
}

TEST_CASE("doctor finds a native refresh window that erases what retention has dropped") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  create_events(site);
  site.sql(
      "CREATE MATERIALIZED VIEW daily WITH (timescaledb.continuous) AS SELECT time_bucket('1 day', at), count(*) FROM "
      "events GROUP BY 1 WITH NO DATA");
  with_url(site.url()).reports("notice", "stale_view", "daily", "no refresh policy");
  site.sql(
      fmt::format("SELECT add_retention_policy('events', interval '7 days', {0}), "
                  "add_continuous_aggregate_policy('daily', interval '30 days', NULL, interval '1 day', {0})",
                  later));
  const auto diagnosis = with_url(site.url());
  diagnosis.reports("serious", "blocked", "daily", "would erase buckets");
  CHECK(diagnosis.find("stale_view", "daily").empty());
}

TEST_CASE("doctor gives the GRANT for each missing privilege") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_events(site);
    site.sql("CREATE TABLE unreadable (id int)");
    const auto guest = site.user() + "_guest";
    site.admin(fmt::format("CREATE USER {0}; GRANT SELECT ON events TO {0}", guest));
    site.configure(events);
    const auto url = replace_all(site.url(), site.user() + "@", guest + "@");
    const auto as_guest = [&] { return Diagnosis{site.ebbkeep({"doctor", "--json", "--url", url})}; };
    site.admin(as_guest().reports("serious", "privilege", "events", "lacks DELETE"));
    CHECK(as_guest().find("privilege", "events").empty());
    if (site.mysql()) continue;
    site.admin(as_guest().reports("serious", "privilege", "database", "own tables"));
    CHECK(as_guest().outcome.status == 0);
    site.must({"ensure"});
    site.admin(sql_in(as_guest().reports("serious", "privilege", "database")));
    CHECK(as_guest().outcome.status == 0);
  }
}

TEST_CASE("doctor finds an old snapshot") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_events(site);
    if (site.mysql()) site.admin(with_file(site).reports("notice", "old_snapshot", "database", "PROCESS"));
    const auto reader = site.connect();
    reader->run(site.mysql() ? "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; BEGIN"
                             : "BEGIN ISOLATION LEVEL REPEATABLE READ");
    const auto id =
        reader->value(site.mysql() ? "SELECT CONNECTION_ID(), count(*) FROM events" : "SELECT pg_backend_pid()").text();
    CHECK(with_file(site).find("old_snapshot", "database").empty());
    site.configure("[daemon]\nretention_every = '1 ms'\n");
    CHECK(eventually([&] { return with_file(site).outcome.says(" " + id + " "); }));
    CHECK(with_file(site).reports("warning", "old_snapshot", "database").c_str() == Contains(id.c_str()));
  }
}

TEST_CASE("doctor finds what it cannot see without pg_read_all_stats: replica lag, and a snapshot's age") {
  DatabaseServer server{Backend::postgres};
  Site site{server, Backend::postgres};
  const auto reader = server.connect(site.database());
  reader->run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
  const auto standby = server.replica("standby1");
  site.sql("DO $$ BEGIN FOR i IN 1..100001 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$");
  const auto diagnosis = with_url(site.url());
  diagnosis.reports("warning", "old_snapshot", "database", "transactions old");
  site.admin(diagnosis.reports("warning", "replica_lag", "database", "standby1"));
  CHECK(with_url(site.url()).find("replica_lag", "database").empty());
  CHECK(
      eventually([&] { return with_url(standby->url(site.database(), site.user())).outcome.says("on the primary"); }));
}

TEST_CASE("doctor finds large undeclared tables that grow by time") {
  Site site{Backend::postgres};
  site.sql(R"(
    CREATE TABLE clicks (updated_at timestamptz, created_at timestamptz) PARTITION BY RANGE (created_at);
    CREATE TABLE old_clicks PARTITION OF clicks FOR VALUES FROM (MINVALUE) TO ('2200-01-01');
    INSERT INTO clicks SELECT now(), now() + n * interval '1 ms' FROM generate_series(1, 150000) n;
    CREATE TABLE people AS SELECT created_at AS birth_date FROM clicks;
    ANALYZE clicks, people)");
  const auto diagnosis = with_url(site.url());
  diagnosis.reports("notice", "undeclared_table", "clicks", "grows by created_at (about 150,000 rows");
  CHECK(diagnosis.outcome.size("/findings") == 1);
  site.configure("[tables.clicks]\nenabled = false\n");
  CHECK(with_file(site).outcome.size("/findings") == 0);
}

TEST_CASE("doctor and status point to reclaim once a purge has left much free space") {
  Site site{Backend::postgres};
  site.sql(
      "CREATE TABLE events (id int PRIMARY KEY, at timestamptz, body text);"
      "INSERT INTO events SELECT n, CASE WHEN n < 15000 THEN '2020-01-01' ELSE now() END, repeat('x', 900) "
      "FROM generate_series(1, 16000) n; ANALYZE events");
  site.configure(events);
  site.must({"purge", "--all"});
  CHECK(with_file(site).reports("notice", "reclaimable", "events").c_str() == Contains("ebbkeep reclaim events"));
  CHECK(site.must({"status", "--json"}).number("/tables/0/reclaimable_bytes") > 10'000'000);
  site.must({"reclaim", "events"});
  CHECK(with_file(site).find("reclaimable", "events").empty());
}

TEST_CASE("doctor and import notice a small parent whose timeless child holds the rows") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    site.sql(R"(
      CREATE TABLE users (id int PRIMARY KEY, created_at date);
      CREATE TABLE runs (id int PRIMARY KEY, owner int, created_at date,
                         FOREIGN KEY (owner) REFERENCES users (id) ON DELETE CASCADE);
      CREATE TABLE steps (id int PRIMARY KEY, run int, FOREIGN KEY (run) REFERENCES runs (id) ON DELETE CASCADE);
      CREATE TABLE output (step int);
      INSERT INTO steps (id) VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9), (10);
      INSERT INTO output SELECT NULL FROM steps a, steps b, steps c, steps d, steps e;
      ALTER TABLE output ADD FOREIGN KEY (step) REFERENCES steps (id) ON DELETE CASCADE)");
    site.sql(site.mysql() ? "ANALYZE TABLE output" : "ANALYZE output");
    with_url(site.url()).reports("notice", "undeclared_table", "runs", "its deletes cascade to output (about 1");
    site.configure("");
    CHECK(site.must({"import", "--json"}).at("/commented_out") == R"(["runs"])");
  }
}

TEST_CASE("doctor warns of a recorded table that was renamed, and of a pause") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_events(site);
    site.configure(events);
    site.must({"ensure"});
    site.sql("INSERT INTO events VALUES ('2020-01-01 00:00:00', 1)");
    site.must({"pause", "--reason", "first; second"});
    const auto paused = with_file(site);
    CHECK(paused.reports("warning", "paused", "database", "first; second").c_str() == Contains(" resume"));
    CHECK(paused.outcome.status == 0);

    site.sql("ALTER TABLE events RENAME TO happenings");
    for (const auto& diagnosis : {with_file(site), with_url(site.url())}) {
      CHECK(diagnosis.reports("warning", "missing_table", "events", "renamed").c_str() ==
            Contains("ebbkeep forget events"));
      CHECK(diagnosis.find("absent", "events").empty());
    }
  }
}

TEST_CASE("doctor finds large objects that a purge would orphan") {
  Site site{Backend::postgres};
  site.sql(R"(
    CREATE TABLE events (id int PRIMARY KEY, at timestamptz, relation oid);
    CREATE TABLE files (event int REFERENCES events ON DELETE CASCADE, "Body" oid);
    INSERT INTO events VALUES (1, '2020-01-01', 'pg_class'::regclass))");
  site.configure(events);
  CHECK(with_file(site).find("large_objects", "events").empty());
  site.sql("INSERT INTO files VALUES (1, lo_from_bytea(0, 'text'))");
  const auto remedy = with_file(site).reports("warning", "large_objects", "events", "public.files.\"Body\"");
  site.admin(sql_in(remedy));
  CHECK(with_file(site).find("large_objects", "events").empty());
  site.must({"purge"});
  CHECK(site.count("pg_largeobject_metadata") == 0);
}

TEST_CASE("doctor says when the index that it advises blocks writes") {
  Site site{Backend::postgres};
  site.sql(
      "CREATE TABLE events (at timestamptz) PARTITION BY RANGE (at); CREATE TABLE rest PARTITION OF events DEFAULT");
  site.configure(events);
  const auto remedy = with_file(site).reports("warning", "time_index", "events");
  CHECK(remedy.c_str() == Contains("blocks writes"));
  site.sql(sql_in(remedy));
  CHECK(with_file(site).find("time_index", "events").empty());
}

TEST_CASE("doctor advises cleanup for the old table of an online conversion") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  site.sql(
      "CREATE TABLE events (at timestamptz NOT NULL);"
      "INSERT INTO events SELECT now() - n * interval '1 ms' FROM generate_series(1, 100001) n; ANALYZE events");
  site.configure(events + "chunk_interval = '1 day'\n");
  site.must({"ensure", "--online"});
  const auto diagnosis = with_file(site);
  CHECK(diagnosis.reports("notice", "old_table", "events", "events_ebbkeep_old").c_str() ==
        Contains("ebbkeep cleanup events"));
  CHECK(diagnosis.find("undeclared_table", "events_ebbkeep_old").empty());
  CHECK_FALSE(site.must({"import"}).says("events_ebbkeep_old"));
}

TEST_CASE("doctor names the key that pins expired rows, and the line that frees them") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    site.sql(R"(
      CREATE TABLE events (id int PRIMARY KEY, at timestamp NULL);
      CREATE TABLE notes (id int PRIMARY KEY, event int, CONSTRAINT about FOREIGN KEY (event) REFERENCES events (id));
      INSERT INTO events VALUES (1, '2020-01-01'); INSERT INTO notes VALUES (1, 1))");
    site.configure(events);
    site.must({"purge"});
    const auto remedy = with_file(site).reports("warning", "pinned_rows", "events", "notes (about)");
    CHECK(remedy.c_str() == Contains("unlink = [\"notes.event\"]"));
    REQUIRE(remedy.starts_with("delete_with = [\"notes\"]"));
    site.configure(events + "delete_with = [\"notes\"]\n");
    site.must({"ensure", "--fix"});
    site.must({"purge"});
    CHECK(with_file(site).find("pinned_rows", "events").empty());
  }
}

TEST_CASE("doctor finds a horizon in the future, which ensure repairs") {
  Site site{Backend::postgres};
  create_events(site);
  site.configure(events);
  site.must({"ensure"});
  site.sql("DELETE FROM ebbkeep.horizons; INSERT INTO ebbkeep.horizons VALUES ('public', 'events', now() + '1 year')");
  with_file(site).reports("serious", "future_horizon", "events");
  site.must({"ensure"});
  CHECK(with_file(site).find("future_horizon", "events").empty());
}

TEST_CASE("doctor warns of an undeclared table that is running out of partitions") {
  Site site{Backend::postgres};
  site.sql(
      "CREATE TABLE events (at timestamptz) PARTITION BY RANGE (at);"
      "CREATE TABLE last PARTITION OF events FOR VALUES FROM ('2020-01-01') TO (now() + interval '30 hours')");
  with_url(site.url()).reports("warning", "partitions_running_out", "events", "runs out of partitions");
  site.configure("[tables.events]\nenabled = false\n");
  with_file(site).is_clean();
}
