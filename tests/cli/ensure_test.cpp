#include <ctime>

#include "tests/cli/ensure_scene.h"

namespace ebbkeep::test {
namespace {

const char* const ageing =
    "chunk_interval = \"10 days\"\ncompress_after = \"20 days\"\nretention = \"30 days\"\nsegmentby = \"v\"";

TEST_CASE("ensure: the dry run changes nothing, and a second run has nothing to do") {
  for (const Backend backend : backends()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_days(site, "t", 40);
    site.configure(declare("t", ageing) + declare("z_absent", ageing));
    const Outcome plan = dry_run(site);
    CHECK(plan.status == 2);
    CHECK(steps_of(plan) == (backend == Backend::timescale ? "record:safe convert:attended enable_compression:attended "
                                                             "compression_policy:attended retention:attended"
                             : backend == Backend::apache  ? "record:safe convert:attended retention:attended"
                                                           : "record:safe retention:attended"));
    CHECK(plan.at("/tables/1/state") == "absent");
    CHECK(plan.number("/totals/rows_to_expire") == 10);
    CHECK(plan.number("/totals/rows_to_convert") ==
          (backend == Backend::timescale || backend == Backend::apache ? 40 : 0));
    CHECK(site.must({"ensure", "--dry-run"}).says("Next: ebbkeep ensure"));
    CHECK(site.must({"status"}).says("expires 10 rows"));
    CHECK(site.count(site.mysql() ? "information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME <> 't'"
                                  : "pg_namespace WHERE nspname = 'ebbkeep'") == 0);

    const Outcome applied = site.must({"ensure", "--json"});
    CHECK(steps_of(applied).size() > 0);
    CHECK(applied.number("/totals/applied_steps") == plan.number("/totals/pending_steps"));
    CHECK(applied.at("/tables/0/state") == "ok");
    CHECK(applied.at("/tables/0/mechanism") == (backend == Backend::timescale ? "native"
                                                : backend == Backend::apache  ? "chunks"
                                                                              : "engine"));
    CHECK(site.must({"ensure"}).says("No changes"));
    if (backend == Backend::postgres) CHECK(applied.says("engine"));

    const Outcome status = site.must({"status", "--json", "--table", "t"});
    CHECK(status.at("/tables/0/retention/in_force") == "30 days");
    CHECK(status.at("/tables/0/primary_key") == R"(["id","at"])");
    CHECK(status.number("/tables/0/size_bytes") > 0);
    CHECK(status.size("/tables/0/jobs") == (backend == Backend::timescale ? 2 : 0));
  }
}

TEST_CASE("ensure: the printed SQL does what ensure does") {
  for (const Backend backend : backends()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    site.configure("");
    site.must({"ensure"});
    create_days(site, "t", 5);
    site.configure(declare("t", ageing));
    site.sql(site.must({"ensure", "--dry-run", "--sql"}).out + "SELECT 1");
    check_in_line(site);
  }
}

TEST_CASE("ensure: a defective table is blocked with a remedy, and the others go on") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_days(site, "good", 3);
    create_days(site, "kept", 3);
    create_days(site, "moved", 3);
    site.sql(
        "CREATE TABLE misnamed (made date); CREATE TABLE words (at text); CREATE TABLE unitless (at bigint); "
        "CREATE TABLE seconds (at bigint); "
        "CREATE VIEW seen AS SELECT * FROM good; CREATE TABLE cold (id int)");
    site.sql(fmt::format("INSERT INTO seconds VALUES ({0}), ({0} - 1), ({0}000)", std::time(nullptr)));
    std::string toml;
    for (const char* table : {"good", "misnamed", "words", "unitless", "seen"})
      toml += declare(table, "retention = \"9 days\"");
    site.configure(toml + declare("seconds", "retention = \"9 days\"\ntime_unit = \"ms\"") +
                   declare("kept", "retention = \"9 days\"\nkeep_where = \"v = 1) OR (v = 1\"") +
                   declare("moved", "retention = \"9 days\"\narchive_to = \"cold\""));
    const Outcome outcome = site.ebbkeep({"ensure"});
    CHECK(outcome.status == 1);
    for (const char* message :
         {"set time_column to made", "which holds no time", "set time_unit to", "it is a view",
          "look like time_unit = \"s\"", "keep_where does not run", "archive cold lacks the column at"}) {
      CHECK_MESSAGE(outcome.says(message), message);
    }
    CHECK(site.text(site.mysql() ? "SELECT table_name FROM ebbkeep_retention"
                                 : "SELECT table_name FROM ebbkeep.retention") == "good");
  }
}

TEST_CASE("ensure: a missing privilege is reported with the GRANT that fixes it") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_days(site, "t", 3);
    const std::string role = site.user() + "_weak";
    site.admin(site.mysql() ? fmt::format("CREATE USER {0}; GRANT SELECT ON t TO {0}", role)
                            : "CREATE ROLE " + role + " LOGIN");
    site.configure(declare("t", ageing));
    const std::vector<std::string> command{"ensure", "--dry-run", "--json", "--url",
                                           DatabaseServer::shared(backend).url(site.database(), role)};
    const Outcome refused = site.ebbkeep(command);
    CHECK(refused.status == 1);
    REQUIRE(refused.size("/tables/0/problems") > 0);
    for (std::size_t i = 0; i < refused.size("/tables/0/problems"); ++i)
      site.admin(refused.at(fmt::format("/tables/0/problems/{}/remedy", i)));
    CHECK(site.ebbkeep(command).status == 0);

    const std::vector<std::string> apply{"ensure", "--json", "--url", command.back()};
    if (site.mysql()) {
      const std::string error = site.ebbkeep(apply).at("/errors/0");
      site.admin(error.substr(error.find("GRANT")));
    }
    CHECK(site.must(apply).at("/tables/0/state") == "ok");
  }
}

TEST_CASE("ensure: each obstacle to conversion has SQL that removes it, and the engine covers meanwhile") {
  if (!available(Backend::timescale)) return;
  const std::vector<std::pair<std::string, std::string>> obstacles{
      {"primary key (id) lacks at", "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id)"},
      {"unique key (id) lacks at", "CREATE UNIQUE INDEX ON t (id) INCLUDE (at)"},
      {"exclusion constraint", "ALTER TABLE t ADD EXCLUDE (id WITH =)"},
      {"references it", "CREATE TABLE child (id int, at timestamptz, FOREIGN KEY (id, at) REFERENCES t)"},
      {"in the publication", "CREATE PUBLICATION p FOR TABLE t"},
      {"FOR ALL TABLES", "CREATE PUBLICATION p FOR ALL TABLES"},
      {"inherits from it", "CREATE TABLE heir () INHERITS (t)"},
      {"it inherits from", "CREATE TABLE base (v int); ALTER TABLE t INHERIT base"},
      {"has the rule", "CREATE RULE r AS ON UPDATE TO t DO ALSO NOTHING"},
      {"NO INHERIT", "ALTER TABLE t ADD CHECK (v > 0) NO INHERIT"},
      {"transition table",
       "CREATE TRIGGER g AFTER INSERT ON t REFERENCING NEW TABLE AS n FOR EACH ROW EXECUTE FUNCTION nothing()"},
      {"security is forced",
       "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (true)"},
      {"NULL or infinite", "UPDATE t SET at = 'infinity' WHERE id = 1"}};
  Site site{Backend::timescale};
  site.sql("CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'");
  site.configure(declare("t", "chunk_interval = \"10 days\"\nretention = \"30 days\""));
  site.redirect(site.url(), "subscribers_ready = true");
  for (const auto& obstacle : obstacles) {
    const auto& [fact, setup] = obstacle;
    CAPTURE(obstacle.first);
    site.sql("DROP SCHEMA IF EXISTS ebbkeep CASCADE; DROP TABLE IF EXISTS t CASCADE");
    create_days(site, "t", 3);
    site.admin(setup +
               fmt::format("; ALTER TABLE IF EXISTS child OWNER TO {0}; ALTER TABLE IF EXISTS base OWNER TO {0}",
                           site.user()));
    const Outcome blocked = site.ebbkeep({"ensure", "--json"});
    CHECK(blocked.status == 1);
    CHECK(blocked.at("/tables/0/problems/0/fact").find(fact) != std::string::npos);
    CHECK(blocked.at("/tables/0/mechanism") == "engine");
    CHECK(site.text("SELECT retention FROM ebbkeep.retention") == "30 days");

    std::string remedy = blocked.at("/tables/0/problems/0/remedy");
    if (const std::size_t colon = remedy.find(": "); colon != std::string::npos) remedy.erase(0, colon + 2);
    if (const std::size_t gap = remedy.find("..."); gap != std::string::npos) remedy.replace(gap, 3, "now()");
    site.admin(remedy);
    CHECK(site.must({"ensure", "--json"}).at("/tables/0/form") == "hypertable");
    site.admin("DROP PUBLICATION IF EXISTS p");
  }
}

TEST_CASE("ensure: what prevents compression blocks only that") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  std::string toml;
  for (const char* table : {"excluding", "misspelt", "secured"}) {
    create_days(site, table, 0);
    toml += declare(table, fmt::format("compress_after = \"7 days\"\nretention = \"1 year\"\nsegmentby = \"{}\"",
                                       table[0] == 'm' ? "w" : "v"));
  }
  site.sql("ALTER TABLE excluding ADD EXCLUDE (at WITH =); ALTER TABLE secured ENABLE ROW LEVEL SECURITY");
  site.configure(toml);
  const Outcome outcome = site.ebbkeep({"ensure"});
  CHECK(outcome.status == 1);
  for (const char* fact : {"excl prevents compression", "segmentby names w", "security prevents compression"})
    CHECK_MESSAGE(outcome.says(fact), fact);
  CHECK(site.count("timescaledb_information.jobs WHERE proc_name = 'policy_retention'") == 3);
}

TEST_CASE("ensure: conversion changes no row and fires no trigger, and the triggers survive") {
  for (const Backend backend : backends({Backend::timescale, Backend::apache})) {
    Site site{backend};
    create_days(site, "t", 30);
    site.sql(R"(
      ALTER TABLE t ADD doubled int GENERATED ALWAYS AS (id * 2) STORED, ADD serial bigint GENERATED ALWAYS AS IDENTITY;
      CREATE TABLE fired (name text);
      CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
        INSERT INTO fired VALUES (TG_NAME);
        IF TG_LEVEL = 'ROW' AND TG_WHEN = 'BEFORE' AND NEW.id % 2 = 0 THEN NEW.at := now(); RETURN NEW; END IF;
        RETURN NULL;
      END$$;
      CREATE TRIGGER "before row" BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.v > 0) EXECUTE FUNCTION meddle();
      CREATE TRIGGER truncated AFTER TRUNCATE ON t EXECUTE FUNCTION meddle();
      CREATE CONSTRAINT TRIGGER later AFTER INSERT ON t DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION meddle();
      COMMENT ON TRIGGER truncated ON t IS 'it''s kept')");
    if (site.number("SELECT (string_to_array(extversion, '.')::int[] >= '{2,28,3}')::int FROM pg_extension WHERE "
                    "extname = 'timescaledb'") == 1) {
      site.sql(
          "CREATE TRIGGER sleeping BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION meddle(); ALTER TABLE t DISABLE "
          "TRIGGER sleeping");
    }
    const std::string rows = "SELECT * FROM t ORDER BY id";
    const std::string triggers =
        "SELECT pg_get_triggerdef(oid), tgenabled, obj_description(oid) FROM pg_trigger "
        "WHERE tgrelid = 't'::regclass AND tgname <> 'ts_insert_blocker' ORDER BY tgname";
    const std::string before = site.text(rows) + site.text(triggers);
    site.configure(declare("t", "chunk_interval = \"7 days\""));
    CHECK(site.must({"ensure", "--json"}).at("/tables/0/form") == "hypertable");
    CHECK(site.text(rows) + site.text(triggers) == before);
    CHECK(site.count("fired") == 0);
    site.sql("INSERT INTO t (id, at, v) VALUES (101, now() - interval '9 days', 1)");
    CHECK(site.text("SELECT name FROM fired") == "before row");
  }
}

TEST_CASE("ensure: a table over 100 MB is converted only when told how") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  site.sql(
      "CREATE TABLE t (at timestamptz NOT NULL, v text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL; "
      "INSERT INTO t SELECT now(), repeat('x', 1000000) FROM generate_series(1, 105)");
  site.configure(declare("t", "chunk_interval = \"1 day\"\nretention = \"1 year\""));
  CHECK_FALSE(site.must({"ensure", "--dry-run", "--sql"}).says("_policy("));
  const Outcome asked = site.ebbkeep({"ensure"});
  CHECK(asked.status == 1);
  for (const char* part : {"MB of free disk", "--in-place", "--online", "retention: engine"})
    CHECK_MESSAGE(asked.says(part), part);
  CHECK(site.must({"ensure", "--in-place", "--json"}).at("/tables/0/mechanism") == "native");
  CHECK(site.count("t") == 105);
}

TEST_CASE("ensure: the plan warns of nearly empty segments") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  site.sql(
      "CREATE TABLE t AS SELECT now() - n * interval '1 minute' AS at, n AS request, n % 5 AS kind "
      "FROM generate_series(1, 20000) n; ANALYZE t");
  site.configure(declare("t", "compress_after = \"1 year\"\nsegmentby = \"request\""));
  CHECK(site.must({"ensure", "--dry-run"}).says("nearly empty"));
  site.configure(declare("t", "compress_after = \"1 year\"\nsegmentby = \"kind\""));
  CHECK_FALSE(site.must({"ensure", "--dry-run"}).says("nearly empty"));
}

TEST_CASE("status: sizes, ratios and waiting chunks, with one table's chunk locked") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  for (const char* table : {"a", "b"}) {
    site.sql(
        fmt::format("CREATE TABLE {0} (at timestamptz NOT NULL, v int); SELECT create_hypertable('{0}', 'at', "
                    "chunk_time_interval => interval '1 day');"
                    "INSERT INTO {0} SELECT '2024-01-01Z'::timestamptz + n * interval '5 seconds', 1 FROM "
                    "generate_series(0, 3 * 17280 - 1) n;"
                    "ALTER TABLE {0} SET (timescaledb.compress); SELECT compress_chunk(c) FROM show_chunks('{0}', "
                    "timestamptz '2024-01-03Z') c",
                    table));
  }
  site.sql("INSERT INTO b VALUES ('2024-01-01 12:00:01Z', 2)");
  site.configure(declare("a", "compress_after = \"1 day\"") + declare("b", "compress_after = \"1 day\""));
  const auto holder = site.connect();
  holder->run("BEGIN; LOCK TABLE " + site.text("SELECT show_chunks('a') LIMIT 1"));
  const Outcome status = site.must({"status", "--json"});
  CHECK(status.at("/tables/0/size_bytes") == "null");
  CHECK(status.number("/tables/0/compression/chunks_awaiting") == 1);
  CHECK(status.number("/tables/1/compression/chunks_awaiting") == 2);
  CHECK(status.number("/tables/1/chunks") == 3);
  CHECK(status.number("/tables/1/size_bytes") == site.number("SELECT hypertable_size('b')"));
  CHECK(std::stod(status.at("/tables/1/compression/ratio")) > 5);
}

TEST_CASE("ensure: names are exact, and stay text") {
  for (const Backend backend : backends()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    const auto db = site.connect();
    const std::string table = R"(It's "odd"; {} `$1` \)";
    if (!site.mysql()) site.sql(R"(CREATE SCHEMA "My Schema")");
    const std::string quoted = db->quote(locate("My Schema." + table, db->dialect(), ""));
    site.sql(fmt::format(
        "CREATE TABLE {0} ({1} date NOT NULL, {2} int); INSERT INTO {0} VALUES ('2001-01-01', 1), (current_date, 1)",
        quoted, db->quote("When?"), db->quote("A b")));
    site.configure(R"([tables."My Schema.It's \"odd\"; {} `$1` \\"]
                      time_column = "When?"
                      compress_after = "30 years"
                      segmentby = ["A b"]
                      retention = "40 years")");
    CHECK(site.must({"ensure", "--json"}).at("/tables/0/state") == "ok");
    check_in_line(site);
    CHECK(site.must({"status", "--json"}).number("/tables/0/size_bytes") > 0);
    CHECK(site.count(quoted) == 2);
  }
}

TEST_CASE("ensure: two names for one table block both") {
  Site site{Backend::postgres};
  site.sql("CREATE SCHEMA " + site.user());
  create_days(site, "t", 20);
  site.configure(declare("t", "retention = \"9 days\"") + declare(site.user() + ".t", "retention = \"90 days\""));
  CHECK(site.ebbkeep({"ensure"}).says("are one table"));
  CHECK(site.count("ebbkeep.retention") == 0);
}

TEST_CASE("ensure: tables from a newer release are refused") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    Site site{backend};
    site.configure("");
    site.must({"ensure"});
    site.sql(site.mysql() ? "UPDATE ebbkeep_format SET version = 999" : "UPDATE ebbkeep.format SET version = 999");
    for (const char* command : {"ensure", "status", "purge"}) {
      const Outcome outcome = site.ebbkeep({command});
      CHECK(outcome.status == 1);
      CHECK(outcome.says("upgrade ebbkeep"));
    }
  }
}

TEST_CASE("command line: mistakes have their own exit status") {
  Site site{Backend::postgres};
  site.configure(declare("t", ""));
  const std::vector<std::vector<std::string>> mistakes{{},
                                                       {"ensur"},
                                                       {"ensure", "--sql"},
                                                       {"ensure", "--online", "--in-place"},
                                                       {"status", "--table", "u"},
                                                       {"refresh", "--from", "2026-01-01"}};
  for (const auto& arguments : mistakes) CHECK(site.ebbkeep(arguments).status == 64);
  CHECK_FALSE(site.ebbkeep({"status", "password=hunter2"}).says("hunter2"));
  const std::string file = site.config_file();
  CHECK(run_program({{binary(), "-c", file, "--json", "status"}}).at("/tables/0/state") == "absent");
  CHECK(run_program({{binary(), "status", "-c", file, "--json"}}).at("/tables/0/state") == "absent");
  CHECK(run_program({{binary(), "--version"}}).says("ebbkeep "));
  site.configure(declare("t", "retension = \"1 day\""));
  const Outcome misspelt = site.ebbkeep({"ensure", "--json"});
  CHECK(misspelt.status == 78);
  CHECK(misspelt.at("/ok") == "false");
}

}  // namespace
}  // namespace ebbkeep::test
