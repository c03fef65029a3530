#include <csignal>

#include "tests/cli/ensure_scene.h"
#include "tests/support/aging.h"
#include "tests/support/backlog.h"

namespace ebbkeep::test {
namespace {

/// Waits for the daemon to go through several more rounds of its timers.
bool goes_round(const Daemon& daemon) {
  const std::string series = R"(task_duration_seconds_count{task="drift"})";
  const double so_far = daemon.metric(series).value_or(0);
  return eventually([&] { return daemon.metric(series) >= so_far + 4; });
}

void create_hypertable(Site& site, const std::string& table) {
  create_days(site, table, 0);
  site.folder().write("ebbkeep.d/" + table + ".toml",
                      declare(table, "chunk_interval = \"1 day\"\nretention = \"30 days\""));
}

void add_expired_row(Site& site, const std::string& table) {
  site.sql(fmt::format("INSERT INTO {} VALUES (1, now() - interval '50 days', 1)", table));
}

/// Grants what ebbkeep needs to follow the replica, and returns what it needs under [limits].
std::string watch_replica(Site& site, const DatabaseServer& replica) {
  if (!site.mysql()) {
    site.admin("GRANT pg_read_all_stats TO " + site.user());
    return "";
  }
  return fmt::format("replicas = ['{}']\n", site.url_at(replica.port()));
}

TEST_CASE("pause: it is stored, listed in the history, and ended by resume") {
  for (const Backend backend : backends()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_aged(site, "t", 3, 3);
    site.configure(keeps_30_days("t"));
    const std::string reason = "it's {odd} $1 \\ \"text\"";
    CHECK(site.must({"pause", "--reason", reason, "--json"}).at("/pauses/0/reason") == reason);
    CHECK(site.must({"pause", "--table", "t", "--for", "2 hours"}).says("Deleting from t is paused by"));
    const Outcome partly = site.ebbkeep({"resume", "--table", "t"});
    CHECK(partly.status == 1);
    CHECK(partly.says("Deleting from every table is paused"));
    CHECK(site.must({"resume", "--json"}).size("/ended") == 1);
    CHECK(site.must({"resume"}).says("was not paused"));

    const Outcome history = site.must({"history", "--json"});
    CHECK(history.size("/runs") == 4);
    CHECK(history.at("/runs/0/summary") == "paused deleting: " + reason);
    CHECK(history.at("/runs/3/command") == "resume");
    CHECK(history.at("/runs/3/database_user").starts_with(site.user()));

    CHECK(site.ebbkeep({"pause", "--table", "misspelt"}).status == 64);
    CHECK(site.ebbkeep({"resume", "--table", "misspelt"}).status == 64);
    for (const char* length : {"2", "0 hours", "soon"}) CHECK(site.ebbkeep({"pause", "--for", length}).status == 64);
  }
}

TEST_CASE("pause: no row goes once it has returned, whoever was deleting, across a restart and a failover") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    CAPTURE(to_string(backend));
    const bool native = backend == Backend::timescale;
    DatabaseServer primary{backend,
                           backend == Backend::mysql ? ServerOptions{.settings = {"log-bin"}} : ServerOptions{}};
    Site site{primary, backend};
    create_aged(site, "t", 4000, 10);
    create_aged(site, "bloated", 2000, 600);
    const auto standby = primary.replica("standby");
    const std::string tables = keeps_30_days("t", "batch = 10\nmax_batches = 1000") +
                               keeps_30_days("bloated", "batch = 10") + "[limits]\nmax_rows_per_second = 200\n";
    site.configure(tables + watch_replica(site, *standby));
    if (native) create_hypertable(site, "chunked");
    site.must({"ensure"});
    if (native)
      job_field(site, "chunked", "retention",
                "alter_job(job_id, schedule_interval => '100 ms', retry_period => '100 ms', next_start => now())");

    Process reclaim = site.start({"reclaim", "bloated"});
    REQUIRE(eventually(
        [&] { return site.mysql() ? site.count("bloated") < 2600 : site.count("ebbkeep.conversions") == 1; }));
    std::optional<Daemon> first(site);
    const Daemon second(site);
    Process purge = site.start({"purge", "--all", "--table", "t"});
    REQUIRE(eventually([&] { return site.count("t") < 3950; }));
    site.must({"pause", "--reason", "a test"});
    const std::int64_t left = site.count("t");
    const std::int64_t unreclaimed = site.count("bloated");
    CHECK(left > 10);
    if (native) add_expired_row(site, "chunked");

    const Outcome stopped = purge.wait();
    CHECK(stopped.status == 1);
    CHECK(stopped.says("a test"));
    CHECK(reclaim.wait().status == (unreclaimed > 600 ? 1 : 0));
    CHECK(second.reaches(R"(throttled{reason="paused"})", 1));
    first.emplace(site);
    CHECK(goes_round(*first));
    CHECK(site.ebbkeep({"purge"}).status == 1);
    CHECK(site.count("t") == left);
    CHECK(site.count("bloated") == unreclaimed);

    const auto db = standby->connect(site.database(), site.user());
    const auto rows = [&](const std::string& table) { return db->value("SELECT count(*) FROM " + table).integer(); };
    if (native) REQUIRE(eventually([&] { return rows("chunked") == 1; }));
    primary.crash();
    standby->promote();
    site.configure(tables);
    site.redirect(site.url_at(standby->port()));
    first.emplace(site);
    CHECK(goes_round(*first));
    CHECK(rows("t") == left);
    CHECK(rows("bloated") == unreclaimed);
    if (native) CHECK(rows("chunked") == 1);

    site.must({"resume"});
    CHECK(eventually([&] { return rows("t") < left; }));
    CHECK(first->reaches(R"(throttled{reason="paused"})", 0));
    if (native)
      CHECK(db->value("SELECT scheduled FROM timescaledb_information.jobs WHERE hypertable_name = 'chunked'").flag());
  }
}

TEST_CASE("pause: it succeeds only once the replica has it, and so a failover at that moment keeps it") {
  for (const Backend backend : engines()) {
    CAPTURE(to_string(backend));
    DatabaseServer primary{backend, {.settings = {backend == Backend::mysql ? "log-bin" : "synchronous_commit=off"}}};
    Site site{primary, backend};
    create_aged(site, "t", 3, 1);
    site.configure(keeps_30_days("t"));
    site.must({"ensure"});
    const auto standby = primary.replica("standby");
    if (site.mysql()) site.admin("GRANT PROCESS ON *.* TO " + site.user());
    const Outcome unseen = site.ebbkeep({"pause"});
    CHECK(unseen.status == 1);
    CHECK(unseen.says(site.mysql() ? "limits.replicas" : "GRANT pg_read_all_stats"));
    site.must({"resume"});

    const auto db = standby->connect(site.database());
    const std::string history = site.mysql() ? "ebbkeep_history" : "ebbkeep.history";
    const std::string pauses = site.mysql() ? "ebbkeep_pauses" : "ebbkeep.pauses";
    REQUIRE(eventually([&] { return db->value("SELECT count(*) FROM " + history).integer() == site.count(history); }));
    const std::string limits = "[limits]\n" + watch_replica(site, *standby);
    const int receiver =
        site.mysql() ? 0 : static_cast<int>(db->value("SELECT pid FROM pg_stat_wal_receiver").integer());
    site.mysql() ? void(db->run("STOP REPLICA")) : void(::kill(receiver, SIGSTOP));
    site.configure(keeps_30_days("t") + limits + "max_replica_lag = '300 ms'");
    const Outcome lagging = site.ebbkeep({"pause"});
    CHECK(lagging.status == 1);
    CHECK(lagging.says("a failover could lose it"));
    CHECK(site.ebbkeep({"purge"}).says("paused"));

    site.configure(keeps_30_days("t") + limits);
    Process pause = site.start({"pause", "--reason", "again"});
    CHECK(eventually([&] { return site.count(pauses + " WHERE reason = 'again'") == 1; }));
    CHECK(pause.running());
    site.mysql() ? void(db->run("START REPLICA")) : void(::kill(receiver, SIGCONT));
    CHECK(pause.wait().status == 0);
    primary.crash();
    standby->promote();
    site.configure(keeps_30_days("t"));
    site.redirect(site.url_at(standby->port()));
    CHECK(site.ebbkeep({"purge"}).says("again"));
    CHECK(db->value("SELECT count(*) FROM t").integer() == 4);
  }
}

TEST_CASE("pause: it names a standby that is away, by its slot or from limits.replicas") {
  DatabaseServer primary{Backend::postgres};
  Site site{primary, Backend::postgres};
  site.admin("SELECT pg_create_physical_replication_slot('away', true)");
  site.configure("[limits]\nreplicas = ['named']");
  const Outcome outcome = site.ebbkeep({"pause", "--json"});
  CHECK(outcome.status == 1);
  CHECK(outcome.at("/unconfirmed/0/fact") == "replica away is not connected");
  CHECK(outcome.at("/unconfirmed/1/fact") == "replica named is not connected");
  CHECK(outcome.size("/pauses") == 1);
}

TEST_CASE("pause: it waits for a batch that is under way, and the drain goes on") {
  for (const Backend backend : engines()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    Backlog backlog{site};
    backlog.brake();
    const Daemon daemon{site};
    REQUIRE(backlog.in_mid_batch());
    Process pause = site.start({"pause"});
    REQUIRE(daemon.reaches(R"(throttled{reason="paused"})", 1));
    CHECK(goes_round(daemon));
    CHECK(pause.running());

    backlog.release();
    CHECK(pause.wait().status == 0);
    const std::int64_t archived = site.count("archive");
    CHECK(archived < Backlog::expired);
    CHECK(daemon.reaches(R"(deferred_written_rows_total{table="late"})", Backlog::queued));
    CHECK(goes_round(daemon));
    CHECK(site.count("archive") == archived);
  }
}

TEST_CASE("pause: one table's pause leaves the others ageing, and covers a cascade into it") {
  for (const Backend backend : engines()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_aged(site, "parent", 3, 1);
    create_aged(site, "t", 3, 1, ", FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE");
    create_aged(site, "other", 3, 1);
    site.configure(keeps_30_days("t") + keeps_30_days("other") + keeps_30_days("parent"));
    site.must({"ensure"});
    must_run({{binary(), "--url", site.url(), "pause", "--table", "t"}});
    CHECK(site.ebbkeep({"purge"}).status == 1);
    CHECK(site.count("t") == 4);
    CHECK(site.count("other") == 1);
    site.must({"resume", "--table", "t"});
    site.must({"purge"});
    CHECK(site.count("t") == 1);
  }
}

TEST_CASE("pause: a reclaim that is under way, or started meanwhile, leaves no row behind") {
  for (const Backend backend : engines()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_aged(site, "t", 2000, 2000);
    site.configure(keeps_30_days("t", "batch = 50") + "[limits]\nmax_rows_per_second = 1000\n");
    site.must({"ensure"});
    Process reclaim = site.start({"reclaim", "t"});
    REQUIRE(eventually([&] { return site.mysql() ? site.count("t") < 4000 : site.count("ebbkeep.conversions") == 1; }));
    site.must({"pause"});
    const std::int64_t left = site.count("t");
    CHECK(left > 2000);
    CHECK(reclaim.wait().status == 1);
    CHECK(site.ebbkeep({"reclaim", "t"}).says("paused"));
    CHECK(site.count("t") == left);
  }
}

TEST_CASE("pause: it ends by itself after --for") {
  for (const Backend backend : backends({Backend::timescale, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_aged(site, "t", 3, 1);
    site.configure(keeps_30_days("t"));
    if (!site.mysql()) create_hypertable(site, "chunked");
    site.must({"ensure"});
    site.must({"pause", "--for", "2 seconds"});
    const Daemon daemon(site, "retention_every = \"1 hour\"\ndrift_every = \"1 hour\"");
    CHECK(eventually([&] { return site.count("t") == 1; }));
    if (!site.mysql()) CHECK(eventually([&] { return job_field(site, "chunked", "retention", "scheduled") == "t"; }));
  }
}

TEST_CASE("pause: resume restarts only the native jobs that it stopped, and a job added meanwhile starts out stopped") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  site.configure("");
  for (const char* table : {"ours", "theirs"}) create_hypertable(site, table);
  site.must({"ensure"});
  job_field(site, "theirs", "retention", "alter_job(job_id, scheduled => false)");
  create_days(site, "unmanaged", 0);
  site.sql("SELECT create_hypertable('unmanaged', 'at'); SELECT add_retention_policy('unmanaged', interval '1 day')");
  const std::string scheduled =
      "SELECT string_agg(hypertable_name, ' ' ORDER BY hypertable_name) FROM timescaledb_information.jobs "
      "WHERE scheduled AND proc_name = 'policy_retention'";

  CHECK(site.must({"pause"}).says("public.unmanaged goes on"));
  create_hypertable(site, "added");
  site.must({"ensure"});
  CHECK(site.text(scheduled) == "unmanaged");
  site.must({"pause", "--table", "ours"});
  site.must({"resume"});
  CHECK(site.text(scheduled) == "added ours unmanaged");
}

TEST_CASE("pause: during a TimescaleDB restore it fails, with a statement that stops the jobs until resume") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  site.configure("");
  create_hypertable(site, "t");
  site.must({"ensure"});
  site.admin("SELECT timescaledb_pre_restore()");
  const Outcome outcome = site.ebbkeep({"pause", "--json"});
  CHECK(outcome.status == 1);
  const std::string remedy = outcome.at("/unconfirmed/0/remedy");
  site.admin(remedy.substr(remedy.find("WITH")));
  site.admin("SELECT timescaledb_post_restore()");
  CHECK(job_field(site, "t", "retention", "scheduled") == "f");
  site.must({"pause"});
  site.must({"resume"});
  CHECK(job_field(site, "t", "retention", "scheduled") == "t");
}

TEST_CASE("pause: it ends a native job that is waiting to drop a chunk") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  site.configure("");
  create_hypertable(site, "t");
  site.must({"ensure"});
  REQUIRE(eventually([&] {
    return site.count(
               "timescaledb_information.job_stats WHERE hypertable_name = 't' AND last_run_status IS NOT NULL") == 1;
  }));
  add_expired_row(site, "t");
  const auto reader = site.connect();
  reader->run("BEGIN; SELECT count(*) FROM t");
  job_field(site, "t", "retention", "alter_job(job_id, next_start => now())");
  const std::string waiting =
      "pg_locks JOIN pg_stat_activity USING (pid) WHERE NOT granted AND datname = current_database()";
  REQUIRE(eventually([&] { return site.count(waiting) > 0; }));
  site.must({"pause"});
  CHECK(site.count(waiting) == 0);
  reader->run("COMMIT");
  CHECK(site.ebbkeep({"purge", "--dry-run"}).says("1 chunk"));
  const Outcome held = site.ebbkeep({"purge"});
  CHECK(held.status == 1);
  CHECK(held.says("is paused by"));
  CHECK(site.count("t") == 1);
}

}  // namespace
}  // namespace ebbkeep::test
