// What `reclaim` gives back, keeps and refuses, on tables of each shape.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include <cstdlib>

#include "tests/cli/braked_site.h"
#include "tests/support/bystanders.h"

using namespace ebbkeep;
using namespace ebbkeep::test;

namespace {

const std::string declared_events = "[tables.app.events]\ntime_column = \"at\"\nretention = \"30 days\"\n";
const std::vector<std::string> reclaim_events{"reclaim", "app.events", "--json"};
const std::vector<std::string> plan_events{"reclaim", "app.events", "--json", "--dry-run"};

/// 20,000 rows in the order of their time, of which the first 15,000 have expired.
void create_events(Site& site, const std::string& rest = ", PRIMARY KEY (id))") {
  site.sql(
      "CREATE SCHEMA app; CREATE TABLE app.events (id bigserial, at timestamptz NOT NULL, kind integer, body text" +
      rest);
  site.sql(R"(
    INSERT INTO app.events (at, kind, body)
    SELECT now() - CASE WHEN i <= 15000 THEN interval '100 days' ELSE interval '20 days' END + i * interval '1 minute',
           i % 10, repeat(md5(i::text), 3) FROM generate_series(1, 20000) AS i;
    CREATE INDEX ON app.events (at); CREATE INDEX ON app.events (kind); ANALYZE app.events)");
  site.configure(declared_events);
}

std::int64_t size_of(Site& site, const std::string& table) {
  return site.number(fmt::format("SELECT pg_total_relation_size('{}')", table));
}

void check_estimate(const Outcome& plan, const Outcome& done) {
  const auto gain = [](const Outcome& outcome) {
    return static_cast<double>(outcome.number("/bytes_before") - outcome.number("/bytes_after"));
  };
  CHECK(gain(done) > 0);
  CHECK(gain(plan) == doctest::Approx(gain(done)).epsilon(0.2).scale(0));
}

}  // namespace

TEST_CASE("reclaim: only the survivors are copied, and the estimate holds") {
  Site site(Backend::postgres);
  create_events(site);
  site.sql(
      "CREATE VIEW app.recent AS SELECT id FROM app.events; CREATE STATISTICS app.pairs ON kind, body FROM app.events");
  const std::string schema = schema_of(site);
  const std::string survivors = checksum(site, "(SELECT * FROM app.events WHERE id > 15000)");
  const std::int64_t before = size_of(site, "app.events");

  const Outcome plan = site.must(plan_events);
  CHECK(site.must({"reclaim", "app.events", "--dry-run"}).says("of free disk"));
  CHECK(plan.number("/bytes_before") == before);
  CHECK(plan.number("/needed_bytes") < before / 2);
  CHECK(site.count("pg_namespace WHERE nspname LIKE 'ebbkeep%'") == 0);

  const Outcome done = site.must(reclaim_events);
  CHECK(done.at("/purges_first") == "null");
  CHECK(done.number("/deleted_rows") == 15000);
  CHECK(done.number("/bytes_after") == size_of(site, "app.events"));
  CHECK(done.number("/bytes_after") < before * 3 / 10);
  check_estimate(plan, done);
  CHECK(std::abs(plan.number("/bytes_after") - done.number("/bytes_after")) < done.number("/bytes_after") / 5);
  CHECK(checksum(site, "app.events") == survivors);
  CHECK(site.count("app.recent") == 5000);
  CHECK(site.count("pg_stats_ext WHERE n_distinct IS NOT NULL") == 1);
  CHECK(schema_changes(site, schema) == "");
  CHECK(traces(site) == 0);
  CHECK(site.must({"history"}).says("15,000 expired rows"));
  CHECK(site.must({"reclaim", "app.events"}).says("removed 0 expired rows"));
}

TEST_CASE("reclaim: a purge points to it, and on a terminal it shows its progress and the sizes") {
  Site site(Backend::postgres);
  create_events(site);
  site.sql("UPDATE app.events SET body = repeat(body, 10) WHERE id <= 15000");
  CHECK(site.must({"purge", "--all"}).says("ebbkeep reclaim app.events"));
  const std::string command = fmt::format("{} -c {} reclaim app.events", shell_word(binary().string()),
                                          shell_word(site.config_file().string()));
  const Outcome shown = must_run({{"script", "-qec", command, "/dev/null"}});
  for (const char* text : {"copying pages [", "verifying", "swapping", " MB before, ", " after; "}) {
    CHECK_MESSAGE(shown.says(text), shown.out);
  }
}

TEST_CASE("reclaim: a table that is not declared is only compacted, with its TOAST") {
  Site site(Backend::postgres);
  site.sql(R"(
    CREATE TABLE files (at timestamptz, name text, body bytea);
    INSERT INTO files SELECT '2001-01-01', i, (SELECT string_agg(sha512((i * 1000 + j)::text::bytea), '')
                                               FROM generate_series(1, 200) AS j) FROM generate_series(1, 300) AS i;
    DELETE FROM files WHERE name::integer % 3 > 0)");
  site.configure("");
  const std::string rows = checksum(site, "files");
  const Outcome plan = site.must({"reclaim", "files", "--json", "--dry-run"});
  check_estimate(plan, site.must({"reclaim", "files", "--json"}));
  CHECK(checksum(site, "files") == rows);
  CHECK(site.ebbkeep({"reclaim", "misspelt"}).status == 64);
}

TEST_CASE("reclaim: an index on an expression ends with statistics") {
  Site site(Backend::postgres);
  site.sql(R"(
    CREATE TABLE notes WITH (autovacuum_enabled = off) AS SELECT i AS id FROM generate_series(1, 3000) AS i;
    CREATE FUNCTION slowly(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql
      AS 'BEGIN PERFORM pg_sleep(0.3) WHERE id = 3; RETURN id; END';
    ALTER TABLE notes ADD PRIMARY KEY (id);
    CREATE INDEX computed ON notes (slowly(id));
    DELETE FROM notes WHERE id % 3 > 0)");
  site.configure("");
  site.must({"reclaim", "notes"});
  CHECK(site.count("pg_stats WHERE tablename = 'computed'") == 1);
}

TEST_CASE("reclaim: where a delete does more than remove a row, it purges first") {
  struct Case {
    std::string sql, toml, reason, query;
    std::int64_t count;
  };
  const std::vector<Case> cases{
      {"CREATE TABLE cold (LIKE app.events)", "archive_to = \"cold\"\n", "archived", "cold", 15000},
      {"CREATE TABLE seen (id bigint); CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS "
       "'BEGIN INSERT INTO seen VALUES (OLD.id); RETURN NULL; END'; "
       "CREATE TRIGGER see AFTER DELETE ON app.events FOR EACH ROW EXECUTE FUNCTION see()",
       "", "trigger see", "seen", 15000},
      {"CREATE TABLE app.pins (event bigint REFERENCES app.events); INSERT INTO app.pins VALUES (1), (20000); "
       "COMMENT ON CONSTRAINT pins_event_fkey ON app.pins IS 'kept'; "
       "ALTER TABLE app.events ADD previous bigint REFERENCES app.events; CREATE INDEX ON app.events (previous)",
       "", "foreign key", "app.events", 5001},
      {"CREATE TABLE holds AS SELECT 7 AS id", "keep_where = \"id IN (SELECT id FROM holds)\"\n", "more than the row",
       "app.events", 5001},
      {"CREATE FUNCTION liar(bigint) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 = 7; END'",
       "keep_where = \"liar(id)\"\n", "more than the row", "app.events", 5001},
      {"SELECT", "keep_where = \"events.kind = 3 -- a comment\"\n", "null", "app.events", 6500}};
  for (const Case& each : cases) {
    CAPTURE(each.sql);
    Site site(Backend::postgres);
    create_events(site);
    site.sql(each.sql);
    site.configure(declared_events + each.toml);
    const std::string schema = schema_of(site);
    const Outcome done = site.must(reclaim_events);
    CHECK_MESSAGE(done.at("/purges_first").find(each.reason) != std::string::npos, done.out);
    CHECK(site.count(each.query) == each.count);
    CHECK(size_of(site, "app.events") < done.number("/bytes_before") / 2);
    CHECK(schema_changes(site, schema) == "");
    CHECK(traces(site) == 0);
  }
}

TEST_CASE("reclaim: a timeless child that holds the bytes shrinks with its parent") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    Site site(backend);
    site.sql(fmt::format(R"(
      CREATE TABLE runs (id integer PRIMARY KEY, at {} NOT NULL);
      CREATE TABLE payloads (run integer PRIMARY KEY, body text, FOREIGN KEY (run) REFERENCES runs (id) ON DELETE CASCADE);
      INSERT INTO runs WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 49)
      SELECT a.i * 50 + b.i, CASE WHEN a.i < 40 THEN now() - INTERVAL '90' DAY ELSE now() END FROM n a, n b;
      INSERT INTO payloads SELECT id, repeat('x', 1280) FROM runs; ANALYZE {} payloads)",
                         site.mysql() ? "timestamp" : "timestamptz", site.mysql() ? "TABLE runs," : "runs,"));
    site.configure("[tables.runs]\ntime_column = \"at\"\nretention = \"30 days\"\n");
    const Outcome plan = site.must({"reclaim", "runs", "--json", "--dry-run"});
    const Outcome done = site.must({"reclaim", "runs", "--json"});
    CHECK_MESSAGE(plan.number("/bytes_after") < plan.number("/bytes_before") / 2, plan.out);
    CHECK_MESSAGE(done.number("/bytes_after") < done.number("/bytes_before") / 2, done.out);
    CHECK(site.count("payloads") == 500);
    site.sql("DELETE FROM runs");
    CHECK(site.count("payloads") == 0);
  }
}

TEST_CASE("reclaim: partitions are done one at a time, except those with little to gain") {
  Site site(Backend::postgres);
  site.sql("CREATE TABLE kinds (id integer PRIMARY KEY); INSERT INTO kinds SELECT generate_series(0, 9)");
  create_events(site,
                R"(, PRIMARY KEY (id), FOREIGN KEY (kind) REFERENCES kinds, CHECK (kind < 10)) PARTITION BY RANGE (id);
    CREATE TABLE app.early PARTITION OF app.events FOR VALUES FROM (MINVALUE) TO (16000) WITH (fillfactor = 95);
    CREATE TABLE app.late PARTITION OF app.events FOR VALUES FROM (16000) TO (30000);
    CREATE TABLE app.rest PARTITION OF app.events DEFAULT;
    CREATE TRIGGER quiet BEFORE UPDATE ON app.events FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
    CREATE TABLE app.notes (event bigint REFERENCES app.events))");
  site.sql("INSERT INTO app.notes VALUES (15500), (20000)");
  const std::string schema = schema_of(site);
  const std::string late = site.text("SELECT 'app.late'::regclass::oid");
  const Outcome plan = site.must(plan_events);
  const Outcome done = site.must(reclaim_events);
  check_estimate(plan, done);
  CHECK(site.count("app.events") == 5000);
  CHECK(size_of(site, "app.early") < size_of(site, "app.late") / 2);
  CHECK(site.text("SELECT 'app.late'::regclass::oid") == late);
  CHECK(schema_changes(site, schema) == "");
  CHECK(traces(site) == 0);
  CHECK_THROWS(site.sql("DELETE FROM app.events WHERE id = 15500"));
}

TEST_CASE("reclaim: what cannot be swapped is refused before a row is deleted, and --in-place does it") {
  Site site(Backend::postgres);
  create_events(site);
  site.sql("CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM app.events");
  for (const auto& arguments : {plan_events, reclaim_events}) {
    const Outcome refused = site.ebbkeep(arguments);
    CHECK(refused.status == 1);
    CHECK(refused.says("materialized view public.totals"));
    CHECK(refused.says("--in-place"));
  }
  site.must({"pause"});
  CHECK(site.ebbkeep({"reclaim", "app.events", "--in-place"}).says("refused: deleting is paused"));
  CHECK(site.count("app.events") == 20000);
  site.must({"resume"});
  const Outcome done = site.must({"reclaim", "app.events", "--in-place", "--json"});
  CHECK(done.number("/bytes_after") < done.number("/bytes_before") / 3);
  CHECK(site.count("app.events") == 5000);
}

TEST_CASE("reclaim: a hypertable loses its expired chunks, and a sparse chunk needs --in-place") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  create_events(site, "); SELECT create_hypertable('app.events', 'at', chunk_time_interval => interval '7 days')");
  CHECK(site.must(reclaim_events).number("/deleted_rows") == 15000);
  site.sql("DELETE FROM app.events WHERE kind > 1");
  CHECK(site.ebbkeep(reclaim_events).says("a chunk cannot be swapped"));
  const Outcome done = site.must({"reclaim", "app.events", "--in-place", "--json"});
  CHECK(done.number("/bytes_after") < done.number("/bytes_before") * 2 / 3);
  CHECK(site.count("app.events") == 1000);
}

TEST_CASE("reclaim: MySQL purges and rebuilds, and refuses a rebuild that would block writers") {
  Site site(Backend::mysql);
  site.sql(R"(
    CREATE TABLE events (id bigint PRIMARY KEY, at timestamp NOT NULL, body varchar(900), KEY (at));
    INSERT INTO events WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 199)
    SELECT a.i * 200 + b.i, now() - INTERVAL IF(a.i < 180, 300, 200) - a.i DAY, repeat('x', 640) FROM n a, n b;
    CREATE TABLE notes (id integer PRIMARY KEY, body text, FULLTEXT (body)); ANALYZE TABLE events)");
  site.configure("[tables.events]\ntime_column = \"at\"\nretention = \"30 days\"\n");
  site.admin(
      fmt::format("REVOKE ALTER ON {0}.* FROM {1}; GRANT ALTER ON elsewhere.* TO {1}", site.database(), site.user()));
  CHECK(site.ebbkeep({"reclaim", "events"}).says("GRANT ALTER"));
  CHECK(site.count("events") == 40000);
  site.admin(fmt::format("GRANT ALTER ON {}.events TO {}", site.database(), site.user()));
  const Outcome plan = site.must({"reclaim", "events", "--json", "--dry-run"});
  const Outcome done = site.must({"reclaim", "events", "--json"});
  site.admin(fmt::format("GRANT ALTER ON {}.* TO {}", site.database(), site.user()));
  CHECK(site.must({"status"}).says("deleted 36,000 rows"));
  CHECK(done.number("/deleted_rows") == 36000);
  CHECK(site.count("events") == 4000);
  INFO(plan.out, done.out);
  CHECK(done.number("/bytes_after") < done.number("/bytes_before") / 3);
  check_estimate(plan, done);

  const Outcome refused = site.ebbkeep({"reclaim", "notes"});
  CHECK(refused.status == 1);
  CHECK(refused.says("--in-place"));
  site.must({"reclaim", "notes", "--in-place"});

  site.sql("CREATE TABLE doubles (id integer PRIMARY KEY, twice integer AS (id * 2) VIRTUAL, KEY (twice))");
  CHECK(site.ebbkeep({"reclaim", "doubles", "--dry-run"}).status == site.ebbkeep({"reclaim", "doubles"}).status);
}

TEST_CASE("reclaim: MySQL rebuilds no table under a backup that has not read it yet") {
  DatabaseServer server{Backend::mysql, {}};
  Site site(server, Backend::mysql);
  site.sql("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)");
  site.configure("[limits]\nmax_swap_wait = '1 second'");
  const auto backup = site.connect();
  backup->run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT");
  const Outcome refused = site.ebbkeep({"reclaim", "t"});
  CHECK_MESSAGE(refused.says("perhaps a backup"), refused.out);
  CHECK(backup->value("SELECT count(*) FROM t").integer() == 1);
  backup->run("COMMIT");
  site.configure("");
  site.must({"reclaim", "t"});
}

TEST_CASE("reclaim: MySQL refuses to compute a value again that depends on the writer's time zone") {
  struct Case {
    std::string definition;
    bool online, in_place;
  };
  std::vector<Case> cases{{"day date AS (date(at)) VIRTUAL", true, true},
                          {"day date AS (date(at)) STORED", true, false},
                          {"day date AS (date(at)) VIRTUAL, KEY (at, day)", false, false},
                          {"day date AS (date(at)) VIRTUAL, n integer AS (day(day)) VIRTUAL, KEY (n)", false, false}};
  Site site(Backend::mysql);
  if (site.text("SELECT version()").find("MariaDB") == std::string::npos) {
    cases.push_back({"twice integer AS (id * 2) VIRTUAL, KEY (twice)", true, true});
    cases.push_back({"KEY ((date(at)))", false, false});
    cases.push_back({"day date AS (date(from_unixtime(id))) VIRTUAL, KEY (day)", false, false});
  }
  site.configure("");
  for (const Case& each : cases) {
    CAPTURE(each.definition);
    site.sql("DROP TABLE IF EXISTS t; CREATE TABLE t (id integer PRIMARY KEY, at timestamp NOT NULL, " +
             each.definition + ")");
    const Outcome online = site.ebbkeep({"reclaim", "t"});
    CHECK_MESSAGE((each.online ? online.status == 0 : online.says("again in UTC")), online.out, online.err);
    const Outcome in_place = site.ebbkeep({"reclaim", "t", "--in-place"});
    CHECK_MESSAGE((each.in_place ? in_place.status == 0 : in_place.says("again in UTC")), in_place.out);
  }
}

TEST_CASE("reclaim: the application, backups, a replica and a subscriber notice nothing") {
  for (const auto& [backend, subscriber] :
       {std::pair{Backend::postgres, false}, {Backend::postgres, true}, {Backend::mysql, false}}) {
    Bystanders bystanders(backend, {.subscriber = subscriber});
    bystanders.site().configure("[tables.events]\ntime_column = \"at\"\nretention = \"30 days\"\n");
    CHECK(bystanders.run({"reclaim", "events", "--json"}).number("/deleted_rows") > 3000);
    std::vector<std::string> harm = bystanders.finish().harm;
    // After any ALTER TABLE that rebuilds a table, InnoDB refuses a snapshot that was taken during the rebuild.
    std::erase_if(harm, [](const std::string& line) {
      return line == "the application at REPEATABLE READ: Table definition has changed, please retry transaction";
    });
    CHECK(join(harm, "\n") == "");
  }
}

TEST_CASE("reclaim: a row that is written meanwhile keeps what its text does not show, and its labels") {
  BrakedSite site(Backend::postgres, {"reclaim", "app.readings"}, "");
  site.sql("CREATE TYPE mood AS ENUM ('a', 'b'); ALTER TABLE app.readings ADD page xml, ADD moods mood[]");
  const std::string page = R"(<?xml version="1.0" encoding="UTF-8"?><a/>)";
  Process exact = site.start_until(indexing);
  site.sql("UPDATE app.readings SET page = $1::text::xml WHERE id = 7", {page});
  site.sql("UPDATE app.readings SET device = device WHERE id = 7");
  site.release();
  CHECK(exact.wait().status == 0);
  CHECK(site.text("SELECT page::text FROM app.readings WHERE id = 7") == page);

  Process renamed = site.start_until(indexing);
  site.sql("UPDATE app.readings SET moods = '{a}' WHERE id = 7");
  site.sql("ALTER TYPE mood RENAME VALUE 'a' TO 'c'; ALTER TYPE mood RENAME VALUE 'b' TO 'a'");
  site.release();
  CHECK(renamed.wait().says("its definition changed"));
  CHECK(site.text("SELECT moods FROM app.readings WHERE id = 7") == "{c}");
}
