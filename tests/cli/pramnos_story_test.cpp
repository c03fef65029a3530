#include <array>
#include <csignal>

#include "tests/cli/ensure_scene.h"

namespace ebbkeep::test {
namespace {

struct PresetTable {
  const char* name;
  const char* time;
};

constexpr std::array<PresetTable, 7> preset_tables{{{"tokenactions", "action_time"},
                                                    {"authserver.twofactor_attempts", "attempt_time"},
                                                    {"authserver.user_activity_log", "created_at"},
                                                    {"authserver.user_consents", "granted_at"},
                                                    {"authserver.data_processing_records", "processed_at"},
                                                    {"authserver.gdpr_requests", "requested_at"},
                                                    {"applications.application_stats", "time"}}};

/// Each table has three rows that every retention keeps and two that none does.
void install_pramnos(Site& site) {
  site.sql(R"(
    CREATE SCHEMA authserver; CREATE SCHEMA applications; CREATE SCHEMA pramnos;
    CREATE TABLE users (userid int PRIMARY KEY); INSERT INTO users VALUES (1);
    CREATE TABLE authserver.audit_log (auditid serial PRIMARY KEY, event_timestamp timestamptz NOT NULL);
    INSERT INTO authserver.audit_log (event_timestamp) VALUES (now() - interval '20 years'), (now());
    CREATE TABLE pramnos.deferredwrites (
      id bigserial PRIMARY KEY, tablename varchar(100) NOT NULL, targetdate timestamp NOT NULL, data json NOT NULL,
      status smallint NOT NULL DEFAULT 0, createdat timestamp DEFAULT now(), processedat timestamp, errormessage text))");
  for (const auto& [name, time] : preset_tables) {
    site.sql(fmt::format(
        "CREATE TABLE {0} (id serial, {1} timestamptz NOT NULL, userid int DEFAULT 1 REFERENCES users ON DELETE "
        "CASCADE, "
        "urlid int DEFAULT 1, method text DEFAULT 'GET', appid int DEFAULT 1, {2}); "
        "INSERT INTO {0} ({1}) SELECT now() - d * interval '1 day' FROM unnest(ARRAY[2, 40, 400, 3000, 4000]) d",
        name, time,
        std::string_view(time) == "time" ? "UNIQUE (appid, time)" : fmt::format("PRIMARY KEY (id, {})", time)));
  }
  site.sql(R"(
    CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.action_time := now(); RETURN NEW; END';
    CREATE TRIGGER stamp BEFORE INSERT ON tokenactions FOR EACH ROW EXECUTE FUNCTION stamp())");
  const std::vector<std::pair<const char*, PresetTable>> views{
      {"authserver.daily_activity_summary", preset_tables[2]},
      {"authserver.daily_2fa_stats", preset_tables[1]},
      {"applications.tokenactions_hourly", preset_tables[0]},
      {"applications.application_stats_hourly", preset_tables[6]},
      {"applications.application_stats_daily", preset_tables[6]}};
  for (const auto& [view, source] : views) {
    site.sql(fmt::format(
        "CREATE MATERIALIZED VIEW {} AS SELECT date_trunc('day', {}) AS day, count(*) FROM {} GROUP BY 1 WITH NO DATA",
        view, source.time, source.name));
  }
}

std::string contents(Site& site) {
  std::string text;
  for (const PresetTable& table : preset_tables)
    text += site.text(fmt::format("SELECT * FROM {} ORDER BY id", table.name)) + "\n";
  return text;
}

TEST_CASE("a Pramnos database that gains TimescaleDB late is repaired") {
  if (!available(Backend::timescale)) return;
  Site site{DatabaseServer::shared(Backend::timescale), Backend::postgres};
  install_pramnos(site);
  const std::string audit = "SELECT xmin, ctid, tableoid, * FROM authserver.audit_log";
  const std::string audited = site.text(audit);
  site.folder().write("ebbkeep.toml", fmt::format("presets = [\"pramnos\"]\n[database]\nurl = \"{}\"\n", site.url()));

  CHECK(site.must({"ensure"}).says("available but not created"));
  Daemon daemon(site);
  for (const PresetTable& table : preset_tables) {
    CHECK(daemon.reaches(fmt::format(R"(retention_deleted_rows_total{{table="{}"}})", table.name), 2));
  }
  CHECK(eventually([&] { return site.count("pg_matviews WHERE ispopulated") == 5; }));
  const std::string kept = contents(site);

  site.admin("CREATE EXTENSION timescaledb");
  for (const PresetTable& table : preset_tables) {
    CHECK(eventually(
        [&] { return daemon.metric(fmt::format(R"(drift_steps{{risk="attended",table="{}"}})", table.name)) >= 2; }));
  }
  CHECK(site.count("timescaledb_information.hypertables") == 0);

  if (site.count("pg_extension WHERE extname = 'timescaledb' AND string_to_array(extversion, '.')::int[] < '{2,16}'") ==
      1) {
    CHECK(site.ebbkeep({"ensure", "--dry-run"}).says("needs the foreign key column userid in segmentby"));
    std::string overrides;
    for (const PresetTable& table : preset_tables)
      overrides += fmt::format("[tables.\"{}\"]\nsegmentby = \"userid\"\n", table.name);
    site.folder().write("ebbkeep.d/old.toml", overrides);
  }
  const Outcome repaired = site.must({"ensure", "--json", "--detailed-exitcode"});
  for (std::size_t i = 0; i < preset_tables.size(); ++i)
    CHECK(repaired.at(fmt::format("/tables/{}/mechanism", i)) == "native");
  CHECK(site.count("timescaledb_information.jobs WHERE proc_name IN ('policy_retention', 'policy_compression')") == 14);
  CHECK(daemon.reaches(R"(table_state{state="ok",table="tokenactions"})", 1));
  CHECK(site.must({"ensure"}).says("No changes"));
  CHECK(contents(site) == kept);
  CHECK(site.text(audit) == audited);
  CHECK(site.count("timescaledb_information.hypertables") == 7);
  CHECK(site.number("INSERT INTO tokenactions (action_time) VALUES (now() - interval '1 second') RETURNING "
                    "(action_time = now())::int") == 1);
  CHECK(daemon.process().end(SIGTERM).status == 0);
}

}  // namespace
}  // namespace ebbkeep::test
