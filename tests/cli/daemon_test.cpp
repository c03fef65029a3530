#include <netinet/in.h>
#include <sys/socket.h>

#include <csignal>
#include <list>
#include <thread>

#include "tests/cli/ensure_scene.h"
#include "tests/support/backlog.h"
#include "tests/support/descriptor.h"

namespace ebbkeep::test {
namespace {

/// Waits for a task to run on a table several more times.
bool runs_again(const Daemon& daemon, const std::string& task, const std::string& table) {
  const std::string series = fmt::format(R"(task_runs_total{{result="success",table="{}",task="{}"}})", table, task);
  const double so_far = daemon.metric(series).value_or(0);
  return eventually([&] { return daemon.metric(series) >= so_far + 3; });
}

/// The server reads the file at each look at its clock, so the file is replaced whole.
void set_clock(const Folder& folder, const std::string& offset) {
  std::filesystem::rename(folder.write("next", offset), folder.path() / "clock");
}

bool is_postponed(Site& site, const std::string& table) {
  return job_field(site, table, "retention", "scheduled AND next_start > now() + interval '1000 years'") == "t";
}

void queue_late_rows(Site& site) {
  const std::string queue = queue_table(site.connect()->dialect());
  for (int id = 1; id <= 3; ++id) {
    site.sql(
        fmt::format("INSERT INTO {} (tablename, targetdate, data) VALUES ('late', '2024-01-02 00:00:00', $1)", queue),
        {fmt::format(R"({{"id": {}, "at": "2024-01-02 00:00:00", "v": {}}})", id, id == 3 ? "\"bad\"" : "7")});
  }
}

TEST_CASE("daemon: it drains, refreshes, purges and holds back what would destroy") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    const bool timescale = backend == Backend::timescale;
    create_days(site, "late", 0);
    site.sql("INSERT INTO late VALUES (1, '2024-01-02 00:00:00', 1)");
    const std::string late = declare("late",
                                     "chunk_interval = \"30 days\"\ncompress_after = \"7 days\"\nsegmentby = \"id\"\n"
                                     "deferred_writes = true\nconflict = [\"id\", \"at\"]");
    site.configure(late);
    site.must({"ensure"});
    const std::string compressed =
        "timescaledb_information.chunks WHERE hypertable_name = 'late' AND "
        "_timescaledb_functions.chunk_status(format('%I.%I', chunk_schema, chunk_name)::regclass) = 1";
    if (timescale) REQUIRE(eventually([&] { return site.count(compressed) == 1; }));
    queue_late_rows(site);
    if (!site.mysql()) site.sql("CREATE MATERIALIZED VIEW stale AS SELECT count(*) AS n FROM pg_am WITH NO DATA");
    create_days(site, "events", 40);
    create_days(site, "chunked", 40);
    site.configure(late + declare("events", "retention = \"30 days\"") +
                   declare("chunked", "chunk_interval = \"1 day\"\nretention = \"30 days\"") + "[aggregates.stale]\n");

    Daemon daemon(site);
    CHECK(daemon.reaches(R"(deferred_written_rows_total{table="late"})", 2));
    CHECK(daemon.reaches(R"(deferred_rows{state="failed",table="late"})", 1));
    CHECK(daemon.reaches(R"(deferred_rows{state="pending",table="late"})", 0));
    CHECK(site.text("SELECT id, v FROM late ORDER BY id") == "1|7\n2|7");
    if (timescale) CHECK(eventually([&] { return site.count(compressed) == 1; }));
    if (!site.mysql()) {
      CHECK(eventually([&] { return daemon.metric(R"(aggregate_last_refresh_timestamp_seconds{view="stale"})") > 0; }));
      CHECK(site.count("stale") == 1);
    }

    CHECK(daemon.reaches(R"(drift_steps{risk="attended",table="events"})", 1));
    CHECK(daemon.logs("expires 10 rows); apply it with: ebbkeep ensure --table events"));
    CHECK(runs_again(daemon, "drift", "events"));
    CHECK(site.count("events") + site.count("chunked") == 80);
    site.must({"ensure"});
    CHECK(daemon.reaches(R"(retention_deleted_rows_total{table="events"})", 10));
    CHECK(daemon.reaches(R"(retention_overdue_seconds{table="events"})", 0));
    CHECK(site.count("events") == 30);
    // A chunk goes only when all of it has expired.
    CHECK(eventually([&] { return site.count("chunked") <= (timescale ? 31 : 30); }));
    CHECK(site.count("chunked WHERE id <= 30") == 30);
    if (timescale) CHECK(daemon.reaches(R"(native_job_healthy{policy="retention",table="chunked"})", 1));
    const Outcome lint = run_program({{"promtool", "check", "metrics"}, daemon.scrape()});
    CHECK_MESSAGE(lint.status == 0, (lint.out + lint.err));

    site.folder().write("ebbkeep.d/10-local.toml", "[tables.events]\nretension = \"9 days\"\n");
    daemon.process().signal(SIGHUP);
    CHECK(daemon.reaches("config_last_reload_successful", 0));
    CHECK(daemon.logs("10-local.toml:2"));

    site.folder().write("ebbkeep.d/10-local.toml",
                        "[tables.events]\nretention = \"9 days\"\n[tables.chunked]\nretention = \"9 days\"\n");
    daemon.process().signal(SIGHUP);
    CHECK(daemon.reaches("config_last_reload_successful", 1));
    CHECK(daemon.reaches(R"(drift_steps{risk="destructive",table="events"})", 1));
    CHECK(daemon.reaches(R"(drift_steps{risk="destructive",table="chunked"})", 1));
    CHECK(runs_again(daemon, "retention", "events"));
    site.must({"ensure"});
    site.must({"purge"});
    CHECK(site.count("events") + site.count("chunked WHERE id <= 30") == 60);
    site.must({"ensure", "--fix"});
    CHECK(eventually([&] { return site.count("events") == 9; }));
    CHECK(daemon.reaches(R"(drift_steps{risk="destructive",table="chunked"})", 0));
    site.must({"purge"});
    CHECK(site.count("chunked") <= 10);
    CHECK(daemon.process().end(SIGTERM).status == 0);
  }
}

TEST_CASE("daemon: it says nothing while idle, and a table's series leave with it") {
  Site site{Backend::postgres};
  create_days(site, "t", 3);
  site.configure(declare("t", "retention = \"30 days\"\ndeferred_writes = true") +
                 declare(R"(gone \"q\"\n)", "retention = \"1 day\""));
  Daemon daemon(site);
  REQUIRE(runs_again(daemon, "retention", "t"));
  const std::string said = daemon.process().output();
  CHECK(said.find("t: applied: retention 30 days") != std::string::npos);
  for (const char* task : {"retention", "drain", "drift"}) CHECK(runs_again(daemon, task, "t"));
  CHECK(daemon.process().output() == said);
  CHECK(daemon.metric(R"(table_state{state="absent",table="gone \"q\"\n"})") == 1);

  site.configure(declare("t", "retention = \"60 days\""));
  daemon.process().signal(SIGHUP);
  CHECK(daemon.logs("applied: retention 30 days -> 60 days"));
  const std::string scrape = daemon.scrape();
  CHECK(scrape.find("table=\"t\"") != std::string::npos);
  CHECK(scrape.find("\"gone") == std::string::npos);
}

TEST_CASE("daemon: scrapes are answered beside idle and half-sent connections") {
  Site site{Backend::postgres};
  site.configure("");
  const Daemon daemon(site);
  REQUIRE(daemon.reaches("database_up", 1));
  const sockaddr_in address{AF_INET, htons(static_cast<std::uint16_t>(daemon.port())), {htonl(INADDR_LOOPBACK)}};
  std::list<Descriptor> idle;
  for (int count = 1; count <= 200; ++count) {
    const int peer = idle.emplace_back(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    REQUIRE(connect(peer, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
    if (count % 2 == 0) send(peer, "GET /met", 8, MSG_NOSIGNAL);
    if (count % 20 == 0) CHECK(daemon.metric("database_up") == 1);
  }
  CHECK(http_get(daemon.port(), "/").find("are at /metrics") != std::string::npos);
}

TEST_CASE("daemon: a table that was managed and is renamed is reported, unlike one that never existed") {
  for (const Backend backend : {Backend::postgres, Backend::mysql}) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_days(site, "t", 3);
    site.configure(declare("t", "retention = \"30 days\"") + declare("later", "retention = \"30 days\""));
    site.must({"ensure"});
    site.sql("ALTER TABLE t RENAME TO renamed");
    const Daemon daemon(site);
    CHECK(daemon.reaches(R"(table_missing{table="t"})", 1));
    CHECK(daemon.logs("t: it was renamed or dropped"));
    CHECK(daemon.metric(R"(table_missing{table="later"})") == 0);
    site.sql("ALTER TABLE renamed RENAME TO t");
    CHECK(daemon.reaches(R"(table_missing{table="t"})", 0));
  }
}

TEST_CASE("daemon: a native job that keeps others waiting is cancelled, and its work still gets done") {
  if (!available(Backend::timescale)) return;
  for (const std::string policy : {"retention", "compression"}) {
    CAPTURE(policy);
    Site site{Backend::timescale};
    create_days(site, "t", 0);
    site.configure(declare("t", std::string("chunk_interval = \"1 day\"\n") +
                                    (policy == "retention" ? "retention" : "compress_after") + " = \"30 days\""));
    site.must({"ensure"});
    REQUIRE(eventually([&] {
      return site.count(
                 "timescaledb_information.job_stats WHERE hypertable_name = 't' AND last_run_status IS NOT NULL") == 1;
    }));
    Daemon daemon(site, "retention_every = \"1 hour\"\nsample_every = \"1 hour\"");
    INFO(daemon.process().output());
    REQUIRE(daemon.reaches(R"(table_state{state="ok",table="t"})", 1));
    // The daemon's first purges are over, and so are the samples that would postpone the job again.
    std::this_thread::sleep_for(std::chrono::seconds{2});
    site.sql("INSERT INTO t VALUES (1, now() - interval '50 days', 1), (2, now(), 1)");

    const auto reader = site.connect();
    reader->run("BEGIN; SELECT count(*) FROM t");
    job_field(site, "t", policy, "alter_job(job_id, next_start => now())");
    REQUIRE(eventually([&] {
      return site.count(
                 "pg_locks JOIN pg_stat_activity USING (pid) WHERE NOT granted AND datname = current_database()") > 0;
    }));
    // Without the daemon this would wait for as long as the reader stays.
    CHECK(site.count("t WHERE id = 2") == 1);
    CHECK(daemon.logs("which kept other sessions waiting"));

    reader->run("COMMIT");
    CHECK(eventually([&] {
      return site.count("timescaledb_information.chunks WHERE hypertable_name = 't' AND NOT is_compressed") == 1;
    }));
    CHECK(site.count("t") == (policy == "retention" ? 1 : 2));
  }
}

TEST_CASE("daemon: it holds all deleting while the database's clock is ahead, until that ends or is accepted") {
  const Folder folder;
  hand_over(folder.path());
  const std::vector<std::string> environment = fake_clock(folder.write("clock", "+0"));
  if (environment.empty() || !available(Backend::timescale)) return;
  DatabaseServer server{Backend::timescale,
                        {.settings = {"timescaledb.max_background_workers=0"}, .environment = environment}};
  Site site{server, Backend::timescale};
  for (const char* table : {"t", "chunked"}) create_days(site, table, 3);
  site.configure(declare("t", "retention = \"30 days\"") +
                 declare("chunked", "chunk_interval = \"1 day\"\nretention = \"30 days\""));
  site.must({"ensure"});
  Daemon daemon(site);
  INFO(daemon.process().output());
  const auto held = [&](bool expected) {
    return daemon.reaches(R"(throttled{reason="clock"})", expected ? 1 : 0) &&
           eventually([&] { return job_field(site, "chunked", "retention", "scheduled") == (expected ? "f" : "t"); });
  };
  REQUIRE(runs_again(daemon, "retention", "t"));

  set_clock(folder, "+365d");
  CHECK(held(true));
  CHECK(daemon.logs("ahead of what ebbkeep expects"));
  set_clock(folder, "+0");
  CHECK(held(false));
  CHECK(runs_again(daemon, "retention", "t"));
  CHECK(site.count("t") + site.count("chunked") == 6);

  set_clock(folder, "+365d");
  CHECK(held(true));
  CHECK(site.count("t") + site.count("chunked") == 6);
  site.must({"ensure"});
  CHECK(held(false));
  CHECK(eventually([&] { return site.count("t") == 0; }));
}

TEST_CASE("daemon: a native retention job does not run after a jump of the clock, even before the daemon has seen it") {
  const Folder folder;
  hand_over(folder.path());
  const std::vector<std::string> environment = fake_clock(folder.write("clock", "+0"));
  if (environment.empty() || !available(Backend::timescale)) return;
  DatabaseServer server{Backend::timescale, {.environment = environment}};
  Site site{server, Backend::timescale};
  for (const char* table : {"t", "undeclared"}) create_days(site, table, 3);
  site.sql(
      "SELECT create_hypertable('undeclared', 'at', chunk_time_interval => interval '1 day', migrate_data => true);"
      "SELECT add_retention_policy('undeclared', interval '30 days')");
  site.configure(declare("t", "chunk_interval = \"1 day\"\nretention = \"30 days\""));
  site.must({"ensure"});
  Daemon daemon(site);
  REQUIRE(eventually([&] { return is_postponed(site, "t"); }));
  kill(daemon.pid(), SIGSTOP);
  set_clock(folder, "+365d");
  // The job that nobody declared shows that the scheduler has acted on the jump. Before PostgreSQL 16 the scheduler
  // is forked inside a signal handler, where libfaketime is switched off.
  if (site.number("SHOW server_version_num") >= 160000)
    CHECK(eventually([&] { return site.count("undeclared") == 0; }));
  CHECK(is_postponed(site, "t"));
  CHECK(site.count("t") == 3);
  kill(daemon.pid(), SIGCONT);
  CHECK(daemon.reaches(R"(throttled{reason="clock"})", 1));
  CHECK(site.count("t") == 3);
}

TEST_CASE("daemon: it does a retention job's work, and gives the job back when it stops or the table is undeclared") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  const std::string keys = "chunk_interval = \"1 day\"\nretention = \"30 days\"";
  for (const char* table : {"t", "leaving", "paused", "renamed"}) create_days(site, table, 3);
  site.configure(declare("t", keys) + declare("leaving", keys) + declare("paused", keys) + declare("renamed", keys));
  site.must({"ensure"});
  REQUIRE(eventually([&] {
    return site.count(
               "timescaledb_information.job_stats WHERE total_runs > 0 AND "
               "isfinite(next_start) AND hypertable_name IS NOT NULL") == 4;
  }));
  job_field(site, "paused", "retention", "alter_job(job_id, next_start => 'infinity')");
  job_field(site, "t", "retention",
            "alter_job(job_id, fixed_schedule => true, initial_start => now() + interval '5 hours')");
  const std::string slot = job_field(site, "t", "retention", "initial_start");
  const auto on_schedule = [&](const std::string& table) {
    return job_field(site, table, "retention", "scheduled AND next_start <= now() + schedule_interval") == "t";
  };
  Daemon daemon(site);
  INFO(daemon.process().output());
  REQUIRE(eventually([&] { return is_postponed(site, "t") && is_postponed(site, "leaving"); }));
  for (const std::string table : {"paused", "t"})
    site.sql("INSERT INTO " + table + " VALUES (50, now() - interval '50 days', 1)");
  CHECK(daemon.reaches(R"(retention_deleted_rows_total{table="t"})", 1));
  CHECK(daemon.metric(R"(native_job_healthy{policy="retention",table="t"})") == 1);
  CHECK(site.must({"status", "--table", "t"}).out.find("left to the daemon") != std::string::npos);

  site.sql("ALTER TABLE renamed RENAME TO other");
  CHECK(eventually([&] { return on_schedule("other"); }));
  site.configure(declare("t", keys) + declare("paused", keys));
  kill(daemon.pid(), SIGHUP);
  CHECK(eventually([&] { return on_schedule("leaving"); }));
  CHECK(is_postponed(site, "t"));
  CHECK(daemon.stop() == 0);
  CHECK(job_field(site, "t", "retention", "next_start") == slot);
  CHECK(job_field(site, "paused", "retention", "next_start") == "infinity");
  CHECK(site.count("paused") == 4);
}

TEST_CASE("daemon: it never gives back a retention job that would drop kept rows, even with repair off") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  const auto keeping = [](const std::string& table, const std::string& retention) {
    return declare(table, fmt::format("chunk_interval = '1 day'\nretention = '{}'", retention));
  };
  for (const char* table : {"a", "b", "leaving"}) create_days(site, table, 3);
  site.configure(keeping("a", "30 days") + keeping("b", "30 days") + keeping("leaving", "30 days"));
  site.must({"ensure"});
  Daemon daemon(site, "repair = 'off'");
  REQUIRE(
      eventually([&] { return is_postponed(site, "a") && is_postponed(site, "b") && is_postponed(site, "leaving"); }));
  site.configure(keeping("a", "1 year") + keeping("b", "forever"));
  kill(daemon.pid(), SIGHUP);
  REQUIRE(eventually([&] { return !is_postponed(site, "leaving"); }));
  CHECK(daemon.stop() == 0);
  CHECK(is_postponed(site, "a"));
  CHECK(is_postponed(site, "b"));
}

TEST_CASE("daemon: after a gap of over a week it holds back a purge that would empty a table") {
  for (const Backend backend : {Backend::postgres, Backend::mysql}) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_days(site, "t", 0);
    create_days(site, "busy", 3);
    site.configure(declare("t", "retention = \"30 days\"") + declare("busy", "retention = \"30 days\""));
    site.must({"ensure"});
    for (const std::string table : {"t", "busy"})
      site.sql("INSERT INTO " + table + " VALUES (50, now() - INTERVAL '50' DAY, 1)");
    site.sql(
        fmt::format("UPDATE ebbkeep{}clock SET believed_at = now() - INTERVAL '60' DAY", site.mysql() ? "_" : "."));
    const Daemon daemon(site);
    CHECK(daemon.reaches(R"(throttled{reason="clock"})", 1));
    CHECK(daemon.reaches(R"(retention_deleted_rows_total{table="busy"})", 1));
    CHECK(site.count("t") == 1);
    site.must({"ensure"});
    CHECK(daemon.reaches(R"(retention_deleted_rows_total{table="t"})", 1));
    CHECK(daemon.reaches(R"(throttled{reason="clock"})", 0));
  }
}

TEST_CASE("daemon: it keeps partitions ahead, even with repair off") {
  for (const Backend backend : {Backend::postgres, Backend::mysql}) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_days(site, "t", 3);
    const auto ahead = [](int count) {
      return declare("t", fmt::format("partition_interval = \"1 day\"\npartitions_ahead = {}", count));
    };
    site.configure(ahead(2));
    site.must({"ensure"});
    site.configure(ahead(6));
    const Daemon daemon(site, "repair = \"off\"");
    CHECK(eventually([&] { return daemon.metric(R"(partitions_ahead{table="t"})") >= 6; }));
  }
}

TEST_CASE("daemon: it estimates the disk space that reclaim would give back") {
  Site site{Backend::postgres};
  site.sql(R"(CREATE TABLE t AS SELECT n AS id, now() AS at, repeat('x', 200) AS body FROM generate_series(1, 20000) n;
              DELETE FROM t WHERE id % 10 > 0; ANALYZE t)");
  site.configure(declare("t", "retention = \"30 days\""));
  const Daemon daemon(site);
  const auto size = static_cast<double>(site.number("SELECT pg_total_relation_size('t')"));
  CHECK(eventually([&] { return daemon.metric(R"(reclaimable_bytes{table="t"})") > size / 2; }));
  CHECK(daemon.metric(R"(reclaimable_bytes{table="t"})") < size);
}

TEST_CASE("daemon: a password given on the command line leaves the process list") {
  const Folder folder;
  const std::string file = folder.write("ebbkeep.toml", "[daemon]\nlisten = \"off\"\n");
  Process daemon(
      {{binary(), "run", "-c", file, fmt::format("--url=postgresql://u:hunter2@127.0.0.1:{}/d", free_port())}});
  REQUIRE(eventually([&] { return daemon.output().find("cannot reach") != std::string::npos; }));
  const std::string shown = read_file(fmt::format("/proc/{}/cmdline", daemon.pid()));
  CHECK(shown.find("--url=") != std::string::npos);
  CHECK((shown + daemon.output()).find("hunter2") == std::string::npos);
}

TEST_CASE("daemon: repair decides what it applies unasked") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  create_days(site, "empty", 0);
  create_days(site, "filled", 40);
  const std::string keys = "chunk_interval = \"1 day\"\nretention = \"30 days\"";
  site.configure(declare("empty", keys) + declare("filled", keys));
  const std::string hypertables = "SELECT hypertable_name FROM timescaledb_information.hypertables";
  {
    const Daemon off(site, "repair = \"off\"");
    CHECK(off.reaches(R"(drift_steps{risk="safe",table="empty"})", 3));
    CHECK(site.count("ebbkeep.tables") == 0);
  }
  const Daemon all(site, "repair = \"all\"");
  CHECK(all.reaches(R"(retention_deleted_rows_total{table="filled"})", 10));
  CHECK(all.reaches(R"(table_state{state="ok",table="empty"})", 1));
  CHECK(all.metric(R"(table_state{state="pending",table="filled"})") == 1);
  CHECK(site.text(hypertables) == "empty");
}

TEST_CASE("daemon: a command's edit is not undone by a daemon that has not reloaded") {
  Site site{Backend::postgres};
  create_days(site, "t", 3);
  site.configure(declare("t", "retention = \"90 days\""));
  Daemon daemon(site);
  REQUIRE(daemon.logs("applied: retention 90 days"));
  site.configure(declare("t", "retention = \"2 days\""));
  site.must({"ensure", "--fix"});
  CHECK(daemon.logs("superseded"));
  CHECK(runs_again(daemon, "retention", "t"));
  CHECK(site.text("SELECT retention FROM ebbkeep.retention") == "2 days");
  CHECK(site.count("t") == 3);
  daemon.process().signal(SIGHUP);
  CHECK(daemon.reaches(R"(retention_deleted_rows_total{table="t"})", 1));
}

TEST_CASE("daemon: it purges only inside the window, and goes on after a rest") {
  Site site{Backend::postgres};
  create_days(site, "t", 40);
  const std::string table = declare("t", "retention = \"10 days\"\nbatch = 2\nmax_batches = 2");
  const std::int64_t hour = site.number("SELECT extract(hour FROM now() AT TIME ZONE 'UTC')");
  site.configure(table + fmt::format("[limits]\nwindow = \"{:02}:00-{:02}:00\"\n", (hour + 5) % 24, (hour + 6) % 24));
  site.must({"ensure"});
  Daemon daemon(site, "", {"TZ=UTC"});
  CHECK(daemon.reaches(R"(throttled{reason="window"})", 1));
  CHECK(runs_again(daemon, "drift", "t"));
  CHECK(site.count("t") == 40);

  site.configure(table);
  site.folder().write("ebbkeep.d/10-slow.toml", "[daemon]\nretention_every = \"1 hour\"\n");
  daemon.process().signal(SIGHUP);
  CHECK(daemon.reaches(R"(retention_deleted_rows_total{table="t"})", 30));
  CHECK(daemon.metric(R"(throttled{reason="window"})") == 0);
}

}  // namespace
}  // namespace ebbkeep::test
