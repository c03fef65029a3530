// What an online conversion carries over, and what it refuses.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include <csignal>

#include "tests/cli/online_site.h"

using namespace ebbkeep;
using namespace ebbkeep::test;

namespace {

/// Gives app.readings one of everything.
void adorn(Site& site) {
  site.admin(fmt::format("CREATE ROLE {0}_app LOGIN; CREATE ROLE {0}_guest", site.user()));
  site.sql(fmt::format(R"(
    ALTER TABLE app.readings ADD dropped integer, ADD ticket integer GENERATED ALWAYS AS IDENTITY (START 7 INCREMENT 3),
      ADD doubled float8 GENERATED ALWAYS AS (value * 2) STORED, ADD "Odd {{x}} ""name" text COLLATE "C" DEFAULT 'it''s',
      ADD CONSTRAINT sane CHECK (device > 0), ADD CONSTRAINT recent CHECK (note <> 'bad') NOT VALID,
      ADD CONSTRAINT one_ticket UNIQUE (ticket, at) WITH (fillfactor = 80) DEFERRABLE,
      ALTER note SET STORAGE MAIN, ALTER device SET STATISTICS 321, ALTER device SET (n_distinct = 200),
      SET (fillfactor = 90, toast.autovacuum_enabled = false), REPLICA IDENTITY FULL, CLUSTER ON readings_at_idx;
    ALTER TABLE app.readings DROP dropped;
    CREATE INDEX "by note" ON app.readings (lower(note) text_pattern_ops) INCLUDE (device) WHERE device < 9;
    CREATE STATISTICS app.pairs ON device, note FROM app.readings;
    CREATE TABLE app.audit (id bigint);
    CREATE FUNCTION app.audit() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
      AS 'BEGIN INSERT INTO app.audit VALUES (NEW.id); RETURN NEW; END';
    CREATE TRIGGER audit BEFORE INSERT ON app.readings FOR EACH ROW WHEN (NEW.note = 'last' OR NEW.ticket < 100)
      EXECUTE FUNCTION app.audit();
    CREATE VIEW app.low WITH (security_barrier) AS SELECT id, at, device FROM app.readings WHERE device < 5 WITH CHECK OPTION;
    CREATE VIEW app.lowest AS SELECT count(*) FROM app.low;
    ALTER TABLE app.readings ENABLE ROW LEVEL SECURITY;
    CREATE POLICY anything ON app.readings TO {0}_app USING (true) WITH CHECK (device > 0);
    CREATE POLICY own ON app.readings AS RESTRICTIVE FOR SELECT TO {0}_guest USING (device IN (SELECT id FROM app.devices));
    GRANT USAGE ON SCHEMA app TO {0}_app;
    GRANT SELECT, INSERT, UPDATE, DELETE ON app.readings, app.low TO {0}_app;
    GRANT SELECT (id, at), UPDATE (note) ON app.readings TO {0}_guest WITH GRANT OPTION;
    GRANT USAGE ON app.readings_id_seq, app.readings_ticket_seq TO {0}_app;
    ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {0}_guest;
    COMMENT ON TABLE app.readings IS 'the table'; COMMENT ON COLUMN app.readings.note IS 'it''s \ a note';
    COMMENT ON INDEX app."by note" IS 'index'; COMMENT ON INDEX app.readings_pkey IS 'key index';
    COMMENT ON CONSTRAINT sane ON app.readings IS 'check'; COMMENT ON CONSTRAINT readings_pkey ON app.readings IS 'key';
    COMMENT ON CONSTRAINT readings_device_fkey ON app.readings IS 'foreign'; COMMENT ON VIEW app.low IS 'view';
    COMMENT ON TRIGGER audit ON app.readings IS 'trigger'; COMMENT ON POLICY own ON app.readings IS 'policy';
    COMMENT ON STATISTICS app.pairs IS 'statistics'; COMMENT ON SEQUENCE app.readings_ticket_seq IS 'identity')",
                       site.user()));
}

const std::string twin_columns = "(SELECT id, at, device, value, note FROM app.readings)";

}  // namespace

TEST_CASE("online: under writes and one kill, rows and schema come through unchanged") {
  for (const Backend backend : backends({Backend::timescale, Backend::apache})) {
    CAPTURE(to_string(backend));
    Site site(backend);
    create_readings(site, 6000);
    adorn(site);
    // Deferrable keys do not allow ON CONFLICT, which the writers use.
    site.sql("ALTER TABLE app.readings DROP CONSTRAINT one_ticket, ADD UNIQUE (ticket, at) WITH (fillfactor = 80)");
    TwinWriters writers(site, 4, 7, site.user() + "_app");
    const std::string schema = schema_of(site);

    // A low rate makes many small pieces, between which the rows move.
    site.configure(declared_readings + "[limits]\nmax_rows_per_second = 300\n");
    Process first = site.start(ensure_online);
    REQUIRE(eventually([&] { return site.count("timescaledb_information.chunks") > 1; }));
    REQUIRE(writers.commits(200));
    first.end(SIGKILL);
    REQUIRE(writers.commits(200));
    REQUIRE_FALSE(is_hypertable(site));

    site.configure(declared_readings);
    const Outcome outcome = site.must(ensure_online);
    CHECK(outcome.says("readings_ebbkeep_old"));
    REQUIRE(writers.commits(200));
    writers.stop();
    for (const std::string& error : writers.errors()) FAIL_CHECK(error);
    CHECK(is_hypertable(site));
    CHECK(checksum(site, twin_columns) == checksum(site, "twin"));
    CHECK(site.count("app.low") == site.count("twin WHERE device < 5"));
    CHECK(site.count("app.readings WHERE doubled <> 2 * value") == 0);

    // Sequences go on, and triggers fire from now on only.
    const std::int64_t ticket = site.number("SELECT max(ticket) FROM app.readings");
    site.sql("INSERT INTO app.readings (at, device, note) VALUES ('2030-01-01', 1, 'last')");
    CHECK(site.number("SELECT ticket FROM app.readings WHERE note = 'last'") > ticket);
    CHECK(site.text("SELECT id FROM app.audit") == "6001");

    CHECK(site.count("pg_constraint WHERE conrelid = 'app.readings_ebbkeep_old'::regclass AND contype = 'f'") == 0);
    CHECK(site.text(fmt::format("SELECT has_table_privilege('{0}_app', t, 'INSERT, UPDATE, DELETE'), "
                                "has_any_column_privilege('{0}_guest', t, 'UPDATE') "
                                "FROM (VALUES ('app.readings_ebbkeep_old')) old (t)",
                                site.user())) == "f|f");
    CHECK(site.must({"cleanup", "app.readings", "--json"}).at("/dropped") == "app.readings_ebbkeep_old");
    CHECK(schema_changes(site, schema) == "");
    CHECK(traces(site) == 0);
    CHECK(site.must({"cleanup", "app.readings"}).says("nothing to clean up"));
    CHECK(site.ebbkeep({"ensure", "--dry-run", "--detailed-exitcode"}).status == 0);

    // The chunks are ordinary ones, which follow later changes to the table.
    site.sql(
        "ALTER TABLE app.readings DROP ticket CASCADE; INSERT INTO app.readings (at, device) VALUES ('2024-01-10', 1)");
  }
}

TEST_CASE("online: run by a superuser, the table keeps its owner") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  create_readings(site, 100);
  adorn(site);
  const std::string schema = schema_of(site);
  site.configure(declared_readings);
  site.redirect(DatabaseServer::shared(Backend::timescale).url(site.database()));
  site.must(ensure_online);
  site.must({"cleanup", "app.readings"});
  CHECK(schema_changes(site, schema) == "");
  CHECK(site.count("app.readings") == 100);
}

TEST_CASE("online: each kind of time, with odd names, goes on to get its policies") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  site.sql(R"(
    CREATE TABLE "a {b} 'c' ""d" ("the {time}" date NOT NULL, s text);
    INSERT INTO "a {b} 'c' ""d" SELECT current_date - i, i FROM generate_series(1, 20) AS i;
    CREATE TABLE epochs (ms bigint, id integer, UNIQUE (id, ms));
    INSERT INTO epochs SELECT 1e3 * (extract(epoch FROM now()) - 86400 * i), nullif(i, 3) FROM generate_series(1, 20) AS i;
    CREATE TABLE a_name_so_long_that_nothing_can_be_added_to_it_without_loss_63 (at timestamp(0) PRIMARY KEY);
    INSERT INTO a_name_so_long_that_nothing_can_be_added_to_it_without_loss_63 VALUES ('1960-01-01'), ('2024-01-01'))");
  site.configure(R"(
    [tables."a {b} 'c' \"d"]
    time_column = "the {time}"
    chunk_interval = "7 days"
    [tables.epochs]
    time_column = "ms"
    time_unit = "ms"
    compress_after = "1 year"
    retention = "2 years"
    [tables.a_name_so_long_that_nothing_can_be_added_to_it_without_loss_63]
    time_column = "at"
    chunk_interval = "7 days")");
  site.must(ensure_online);
  CHECK(site.count("timescaledb_information.hypertables") == 3);
  CHECK(site.count(R"("a {b} 'c' ""d")") == 20);
  CHECK(site.count("epochs") == 20);
  CHECK(site.count("timescaledb_information.jobs WHERE hypertable_name = 'epochs'") == 2);
  for (const char* name :
       {"a {b} 'c' \"d", "epochs", "a_name_so_long_that_nothing_can_be_added_to_it_without_loss_63"}) {
    CHECK(site.must({"cleanup", name}).says("dropped the old table"));
  }
  CHECK(traces(site) == 0);
  CHECK(site.ebbkeep({"cleanup", "misspelt"}).status == 64);
}

TEST_CASE("online: what cannot be carried over exactly is refused before anything is made") {
  if (!available(Backend::timescale)) return;
  // What to do to table {0}, as the superuser, and what the refusal must mention. {1} is the owner.
  const std::vector<std::pair<std::string, std::string>> cases{
      {"CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM {0}", "materialized view public.totals"},
      {"CREATE FUNCTION total() RETURNS bigint BEGIN ATOMIC SELECT count(*) FROM {0}; END", "function public.total()"},
      {"CREATE FUNCTION latest() RETURNS SETOF {0} LANGUAGE sql AS 'TABLE {0}'", "row type"},
      {"CREATE TABLE holder (items {0}[])", "row type"},
      {"CREATE TABLE child (id integer, at timestamptz, CONSTRAINT up FOREIGN KEY (id, at) REFERENCES {0})", "up"},
      {"CREATE TABLE guarded (id integer); CREATE POLICY p ON guarded USING (id IN (SELECT id FROM {0}))", "policy p"},
      {"CREATE TABLE ruled (id integer); CREATE RULE r AS ON INSERT TO ruled DO ALSO DELETE FROM {0}", "rule r"},
      {"CREATE VIEW foreign_view AS TABLE {0}", "view public.foreign_view"},
      {"CREATE TABLE sharer (id integer DEFAULT nextval('{0}_id_seq'))", "identity sequence"},
      {"CREATE TABLE closed (id integer PRIMARY KEY); INSERT INTO closed VALUES (1); "
       "ALTER TABLE {0} ADD FOREIGN KEY (id) REFERENCES closed",
       "GRANT REFERENCES"},
      {"CREATE ROLE {1}_deputy; GRANT SELECT ON {0} TO {1}_deputy WITH GRANT OPTION; "
       "SET ROLE {1}_deputy; GRANT SELECT ON {0} TO PUBLIC; RESET ROLE",
       "has granted rights"},
      {"CREATE TABLE lax (id integer PRIMARY KEY); INSERT INTO lax VALUES (1); ALTER TABLE lax OWNER TO {1}; "
       "ALTER TABLE {0} ADD FOREIGN KEY (id) REFERENCES lax; ALTER TABLE lax DISABLE TRIGGER ALL",
       "disabled"},
      {"CREATE TYPE shape AS (id integer, at timestamptz); ALTER TABLE {0} OF shape", "typed table"}};
  Site site(Backend::timescale);
  std::string toml;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const std::string name = fmt::format("t{:02}", i);
    site.sql(fmt::format(
        "CREATE TABLE {0} (id integer GENERATED BY DEFAULT AS IDENTITY, at timestamptz, PRIMARY KEY (id, at)); "
        "INSERT INTO {0} (at) VALUES (now())",
        name));
    site.admin(fmt::format(fmt::runtime(cases[i].first), name, site.user()));
    toml += fmt::format("[tables.{}]\ntime_column = \"at\"\nchunk_interval = \"1 day\"\n", name);
  }
  site.configure(toml);
  for (const bool dry_run : {true, false}) {
    std::vector<std::string> arguments{"ensure", "--online", "--json"};
    if (dry_run) arguments.emplace_back("--dry-run");
    const Outcome outcome = site.ebbkeep(arguments);
    CHECK(outcome.status == 1);
    for (std::size_t i = 0; i < cases.size(); ++i) {
      const std::string problems = outcome.at(fmt::format("/tables/{}/problems", i));
      CAPTURE(cases[i].first);
      CHECK_MESSAGE(problems.find(cases[i].second) != std::string::npos, problems);
    }
  }
  CHECK(site.count("timescaledb_information.hypertables") == 0);
  CHECK(traces(site) == 0);
}

TEST_CASE("online: a foreign key that refers to the table follows it") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  if (site.count("pg_extension WHERE extname = 'timescaledb' AND string_to_array(extversion, '.')::int[] < '{2,16}'") >
      0)
    return;
  create_readings(site, 100);
  site.sql(
      "CREATE TABLE notes (id bigint, at timestamptz, CONSTRAINT up FOREIGN KEY (id, at) REFERENCES app.readings); "
      "INSERT INTO notes SELECT id, at FROM app.readings WHERE id IN (1, 99)");
  site.configure(declared_readings);
  site.must({"ensure", "--online", "--dry-run"});
  site.must(ensure_online);
  site.must({"cleanup", "app.readings"});
  CHECK(is_hypertable(site));
  CHECK(site.text("SELECT confrelid::regclass, convalidated FROM pg_constraint WHERE conname = 'up'") ==
        "app.readings|t");
  CHECK_THROWS(site.sql("DELETE FROM app.readings WHERE id = 99"));
  CHECK_THROWS(site.sql("INSERT INTO notes VALUES (5, now())"));
}
