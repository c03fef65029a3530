#include <csignal>
#include <random>

#include "tests/cli/ensure_scene.h"

namespace ebbkeep::test {
namespace {

std::string policies(const std::string& chunk, const std::string& compress, const std::string& retention) {
  return fmt::format("chunk_interval = \"{}\"\ncompress_after = \"{}\"\nretention = \"{}\"\n", chunk, compress,
                     retention);
}

TEST_CASE("drift: jobs change in place, and keep their id, schedule and pause") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  create_days(site, "t", 0);
  site.configure(declare("t", policies("1 month", "7 days", "90 days")));
  site.must({"ensure"});
  site.sql(
      "SELECT alter_job(job_id, schedule_interval => '3 hours', scheduled => false) FROM timescaledb_information.jobs "
      "WHERE hypertable_name = 't'");
  CHECK(site.must({"ensure", "--detailed-exitcode"}).says("is paused"));
  const std::string identity =
      "SELECT job_id, schedule_interval, scheduled FROM timescaledb_information.jobs ORDER BY 1";
  const std::string before = site.text(identity);

  site.configure(declare("t", policies("1 day", "3 days", "9 days")));
  CHECK(steps_of(dry_run(site)) == "chunk_interval:safe compression_policy:safe retention:destructive");
  const Outcome partly = site.ebbkeep({"ensure", "--detailed-exitcode"});
  CHECK(partly.status == 2);
  CHECK(partly.says("--fix"));
  CHECK(job_field(site, "t", "compression", "config ->> 'compress_after'") == "3 days");
  CHECK(job_field(site, "t", "retention", "config ->> 'drop_after'") == "90 days");
  site.must({"ensure", "--fix"});
  CHECK(job_field(site, "t", "retention", "config ->> 'drop_after'") == "9 days");
  CHECK(site.text("SELECT time_interval FROM timescaledb_information.dimensions") == "1 day");
  CHECK(site.text(identity) == before);
}

TEST_CASE("drift: a job on a fixed schedule keeps its zone and its next start") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  create_days(site, "t", 0);
  site.sql(
      "SELECT create_hypertable('t', 'at'); SELECT add_retention_policy('t', interval '30 days', schedule_interval => "
      "'1 day', "
      "initial_start => date_trunc('hour', now()) + interval '5 hours', timezone => 'Europe/Athens')");
  const std::string schedule =
      "SELECT timezone, next_start FROM _timescaledb_config.bgw_job JOIN timescaledb_information.jobs "
      "ON job_id = id WHERE hypertable_name = 't'";
  const std::string before = site.text(schedule);
  site.configure(declare("t", "retention = \"60 days\""));
  site.must({"ensure"});
  CHECK(job_field(site, "t", "retention", "config ->> 'drop_after'") == "60 days");
  CHECK(site.text(schedule) == before);
}

TEST_CASE("drift: a job's interval is compared exactly, in whatever style it was written") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  std::string same;
  std::string different;
  for (const char* style : {"iso_8601", "postgres", "postgres_verbose", "sql_standard"}) {
    create_days(site, style, 0);
    site.sql(
        fmt::format("SET LOCAL IntervalStyle = {0}; SELECT create_hypertable('{0}', 'at'); "
                    "SELECT add_retention_policy('{0}', interval '1 year 1 month 15 days 2 hours 0.5 seconds')",
                    style));
    same += declare(style, "retention = \"13 months 15 days 2 hours 500 ms\"");
    different += declare(style, "retention = \"1 year 45 days 2 hours 500 ms\"");
  }
  site.admin("ALTER DATABASE " + site.database() + " SET IntervalStyle = sql_standard");
  site.configure(same);
  const Outcome matching = dry_run(site);
  CHECK(matching.says("1 year 1 month 15 days"));
  CHECK_FALSE(matching.says("_job("));
  site.must({"ensure"});
  site.configure(different);
  const Outcome drifted = dry_run(site);
  for (int table = 0; table < 4; ++table) CHECK(steps_of(drifted, table) == "retention:destructive");
}

TEST_CASE("drift: what was not declared, or cannot be compared, is reported and left alone") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  create_days(site, "t", 0);
  site.sql(
      "SELECT create_hypertable('t', 'at'); ALTER TABLE t SET (timescaledb.compress, timescaledb.compress_segmentby = "
      "'id'); "
      "SELECT add_compression_policy('t', interval '5 days'), add_retention_policy('t', drop_created_before => "
      "interval '1 year')");
  const std::string jobs =
      "SELECT job_id, config FROM timescaledb_information.jobs WHERE hypertable_name = 't' ORDER BY 1";
  const std::string before = site.text(jobs);
  site.configure(declare("t", ""));
  CHECK(site.must({"ensure"}).says("is not declared"));
  site.configure(declare("t", "retention = \"9 days\"\ncompress_after = \"5 days\"\nsegmentby = \"v\""));
  const Outcome outcome = site.must({"ensure", "--fix", "--detailed-exitcode"});
  CHECK(outcome.says("cannot be compared"));
  CHECK(outcome.says("ebbkeep recompress t"));
  site.configure("");
  CHECK(site.must({"ensure"}).says("t is recorded but not declared"));
  CHECK(site.text(jobs) == before);

  site.configure(declare("t", "retention = \"forever\"\ncompress_after = \"never\""));
  site.must({"ensure"});
  CHECK(site.text(jobs).empty());
}

TEST_CASE("drift: ebbkeep's own jobs go with their keys, and keep_where takes retention from its job") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  create_days(site, "t", 0);
  const std::string jobs = "timescaledb_information.jobs WHERE hypertable_name = 't'";
  site.configure(declare("t", policies("1 day", "7 days", "90 days")));
  site.must({"ensure"});
  site.configure(declare("t", policies("1 day", "7 days", "90 days") + "keep_where = \"v = 2\""));
  CHECK(site.must({"ensure", "--json"}).at("/tables/0/mechanism") == "engine");
  CHECK(site.text("SELECT proc_name FROM " + jobs) == "policy_compression");
  site.configure(declare("t", policies("1 day", "7 days", "90 days")));
  site.must({"ensure", "--fix"});
  CHECK(site.count(jobs) == 2);
  site.configure(declare("t", ""));
  site.must({"ensure"});
  CHECK(site.count(jobs) == 0);
}

TEST_CASE("drift: a step that fails does not hold back a longer retention") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  create_days(site, "t", 0);
  site.configure(declare("t", "chunk_interval = \"1 day\"\nretention = \"9 days\""));
  site.must({"ensure"});
  site.configure(declare("t", policies("2 days", "7 days", "90 days")));
  site.sql("ALTER TABLE t ADD _ts_meta_count int");  // A name that compression reserves.
  const Outcome outcome = site.ebbkeep({"ensure"});
  CHECK(outcome.status == 1);
  CHECK(outcome.says("reserved"));
  CHECK(job_field(site, "t", "retention", "config ->> 'drop_after'") == "90 days");
}

TEST_CASE("drift: integer time gets a clock and policies in its own unit") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  site.sql(
      "CREATE TABLE t (at bigint NOT NULL); INSERT INTO t SELECT extract(epoch FROM now() - d * interval '1 day') * "
      "1000 "
      "FROM unnest(ARRAY[1, 20, 70]) d; CREATE TABLE u (at int NOT NULL); SELECT create_hypertable('u', 'at', "
      "chunk_time_interval => 60); INSERT INTO u SELECT extract(epoch FROM now())");
  const auto configure = [&](const std::string& retention) {
    site.configure(declare("t", policies("1 day", "7 days", retention) + "time_unit = \"ms\"") +
                   declare("u", policies("1 day", "7 days", retention) + "time_unit = \"s\""));
  };
  configure("2 months");
  site.must({"ensure"});
  check_in_line(site);
  CHECK(job_field(site, "t", "retention", "config -> 'drop_after'") == std::to_string(62LL * 86'400'000));
  CHECK(site.text("SELECT integer_interval FROM timescaledb_information.dimensions ORDER BY 1") == "86400\n86400000");
  CHECK(eventually([&] { return site.count("t") == 2; }));
  configure("10 days");
  CHECK(steps_of(dry_run(site), 1) == "retention:destructive");
  site.must({"ensure", "--fix"});
  CHECK(job_field(site, "u", "retention", "config -> 'drop_after'") == "864000");

  // The application turns out to write seconds. A native job would take them all for expired.
  site.sql("INSERT INTO t SELECT extract(epoch FROM now()) FROM generate_series(1, 9)");
  CHECK(site.ebbkeep({"ensure"}).says("look like time_unit = \"s\""));
  CHECK(job_field(site, "t", "retention", "job_id").empty());
}

TEST_CASE("drift: two daemons with different files do not fight, and neither deletes what the other keeps") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_days(site, "t", 5);
    site.configure(declare("t", "chunk_interval = \"1 day\"\nretention = \"10 days\""));
    site.must({"ensure"});
    Daemon eager(site, "repair = \"all\"");
    REQUIRE(eager.reaches(R"(table_state{state="ok",table="t"})", 1));

    const Folder other;
    const std::string file =
        other.write("other.toml", fmt::format("[database]\nurl = \"{}\"\n[daemon]\nlisten = \"off\"\n"
                                              "drift_every = \"200 ms\"\n",
                                              site.url()) +
                                      declare("t", "chunk_interval = \"2 days\"\nretention = \"90 days\""));
    Process patient({{binary(), "run", "-c", file}});
    REQUIRE(eager.logs("superseded"));
    site.sql("INSERT INTO t VALUES (50, now() - INTERVAL '50' DAY, 1)");
    const std::string record =
        site.mysql() ? "SELECT applied_at FROM ebbkeep_tables" : "SELECT applied_at FROM ebbkeep.tables";
    const std::string settled = site.text(record);
    const std::string checks = R"(task_runs_total{result="success",table="t",task="drift"})";
    const double so_far = eager.metric(checks).value_or(0);
    REQUIRE(eventually([&] { return eager.metric(checks) >= so_far + 4; }));
    site.must({"purge"});
    CHECK(site.text(record) == settled);
    CHECK(site.count("t") == 6);
    CHECK(eager.metric(R"(drift_steps{risk="destructive",table="t"})") == 1);
    CHECK(patient.end(SIGTERM).status == 0);
  }
}

/// Makes a table in a random state, and returns the keys that any declaration of it needs.
std::string random_table(Site& site, const std::string& name, std::mt19937& random) {
  const auto pick = [&](const std::vector<std::string>& choices) { return choices[random() % choices.size()]; };
  const std::string type =
      pick({site.mysql() ? "timestamp" : "timestamptz", site.mysql() ? "datetime" : "timestamp", "date", "bigint"});
  const bool epoch = type == "bigint";
  site.sql(fmt::format("CREATE TABLE {} (id int, at {} NOT NULL, v int{})", name, type,
                       pick({"", ", PRIMARY KEY (id, at)"})));
  if (random() % 2 == 0)
    site.sql(fmt::format("INSERT INTO {} VALUES (1, {}, 1)", name, epoch ? "1700000000" : "'2024-01-01'"));
  const bool extension = site.backend() == Backend::timescale || site.backend() == Backend::apache;
  if (extension && random() % 2 == 0) {
    const std::string span = epoch ? pick({"86400", "864000"}) : pick({"interval '1 day'", "interval '1 month'"});
    site.sql(fmt::format("SELECT create_hypertable('{}', 'at', chunk_time_interval => {}, migrate_data => true)", name,
                         span));
    if (site.backend() == Backend::timescale && !epoch) {
      std::string paused = "SELECT alter_job({}, scheduled => " + pick({"true", "false"}) + ")";
      if (random() % 2 == 0) {
        site.sql(fmt::format("ALTER TABLE {} SET (timescaledb.compress, timescaledb.compress_segmentby = 'id')", name));
        if (random() % 2 == 0)
          site.sql(fmt::format(fmt::runtime(paused), "add_compression_policy('" + name + "', interval '9 years')"));
      }
      const std::string key = pick({"", "drop_after", "drop_created_before"});
      // Old releases cannot alter a job that counts from creation.
      if (key == "drop_created_before") paused = "SELECT {}";
      if (!key.empty())
        site.sql(fmt::format(fmt::runtime(paused),
                             fmt::format("add_retention_policy('{}', {} => interval '20 years')", name, key)));
    }
  }
  return epoch ? "time_unit = \"s\"\n" : "";
}

TEST_CASE("drift property: after apply the plan is empty, from any starting state") {
  for (const Backend backend : backends()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    std::mt19937 random(2026);
    const auto pick = [&](const std::vector<std::string>& choices) {
      return choices[random() % choices.size()] + "\n";
    };
    std::vector<std::string> fixed_keys;
    fixed_keys.reserve(16);
    for (int table = 0; table < 16; ++table)
      fixed_keys.push_back(random_table(site, fmt::format("t{}", table), random));
    for (int round = 0; round < 4; ++round) {
      std::string toml;
      for (std::size_t table = 0; table < fixed_keys.size(); ++table) {
        std::string keys = fixed_keys[table] + pick({"", "chunk_interval = \"1 day\"", "chunk_interval = \"1 year\""});
        keys += pick({"", "compress_after = \"never\"", "compress_after = \"9 years\"\nsegmentby = \"id\"",
                      "compress_after = \"99 months\""});
        keys += pick({"", "retention = \"forever\"", "retention = \"20 years\"", "retention = \"15 years 3 days\"",
                      "retention = \"30 years\"\nkeep_where = \"v = 1\""});
        keys += pick({"", "deferred_writes = true"});
        toml += declare(fmt::format("t{}", table), keys);
      }
      CAPTURE(toml);
      site.configure(toml);
      site.must({"ensure", "--fix", "--detailed-exitcode"});
      check_in_line(site);
    }
  }
}

TEST_CASE("drift: the number of queries does not grow with the number of tables") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  site.admin("ALTER ROLE " + site.user() + " SET log_statement = 'all'");
  const auto statements = [&](const std::vector<std::string>& command) {
    const DatabaseServer& server = DatabaseServer::shared(Backend::timescale);
    const std::size_t from = server.log().size();
    site.must(command);
    const std::string log = server.log();
    int count = 0;
    for (std::size_t at = log.find("/* ebbkeep", from); at != std::string::npos; at = log.find("/* ebbkeep", at + 1))
      ++count;
    // Errors of jobs are read only when there are any.
    return count - (log.find("job_errors", from) == std::string::npos ? 0 : 1);
  };
  std::string toml;
  std::vector<std::string> counts;
  int made = 0;
  for (const int tables : {2, 12}) {
    for (; made < tables; ++made) {
      create_days(site, fmt::format("t{}", made), 2);
      toml += declare(fmt::format("t{}", made),
                      made % 2 == 0 ? policies("1 day", "7 days", "90 days") : "retention = \"1 year\"");
    }
    site.configure(toml);
    site.must({"ensure"});
    create_days(site, fmt::format("fresh{}", tables), 2);
    site.configure(toml + declare(fmt::format("fresh{}", tables), policies("1 day", "7 days", "90 days")));
    const int planning = statements({"ensure", "--dry-run"});
    CHECK(planning > 0);
    counts.push_back(fmt::format("{} {}", planning, statements({"status"})));
  }
  CHECK(counts[0] == counts[1]);
}

}  // namespace
}  // namespace ebbkeep::test
