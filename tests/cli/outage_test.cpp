#include <doctest/doctest.h>
#include <fmt/core.h>

#include <csignal>

#include "tests/support/backlog.h"
#include "tests/support/relay.h"

// The daemon through failures of its database and its network, with no row lost or repeated.
namespace ebbkeep::test {
namespace {

constexpr std::initializer_list<Backend> every_write_path{Backend::postgres, Backend::timescale, Backend::mysql};

ServerOptions for_replication(Backend backend) {
  return backend == Backend::mysql ? ServerOptions{.settings = {"log-bin"}} : ServerOptions{};
}

TEST_CASE("outage: the database is down at start, and later crashes in mid-batch") {
  for (const Backend backend : backends(every_write_path)) {
    CAPTURE(to_string(backend));
    DatabaseServer server{backend};
    Site site{server, backend};
    Backlog backlog{site};
    server.stop();
    site.reconnect();

    Daemon daemon{site};
    INFO(daemon.process().output());
    CHECK(daemon.logs("connect"));
    CHECK(daemon.metric("database_up") == 0);

    daemon.process().signal(SIGSTOP);
    server.start();
    backlog.brake();
    daemon.process().signal(SIGCONT);
    REQUIRE(backlog.in_mid_batch());
    CHECK(daemon.reaches("database_up", 1));

    server.crash();
    CHECK(daemon.reaches("database_up", 0));
    server.start();
    CHECK(backlog.settled() == Backlog::finished());
    CHECK(daemon.reaches("database_up", 1));
    // A crash can undo a purge's last batches. The counter then has them twice, and the history once.
    CHECK(eventually(
        [&] { return daemon.metric(R"(retention_deleted_rows_total{table="events"})") >= Backlog::expired; }));
    const Outcome history = site.must({"history", "--table", "events", "--json"});
    std::int64_t deleted = 0;
    for (std::size_t run = 0; run < history.size("/runs"); ++run) {
      const std::string entry = fmt::format("/runs/{}/", run);
      if (history.at(entry + "task") == "retention") deleted += history.number(entry + "deleted_rows");
    }
    CHECK(deleted == Backlog::expired);
    CHECK(daemon.reaches(R"(deferred_written_rows_total{table="late"})", Backlog::queued));
    CHECK(daemon.stop() == 0);
  }
}

TEST_CASE("outage: connections freeze in mid-batch, and then the whole network") {
  // Side by side, since noticing a frozen connection takes a while.
  struct Scene {
    explicit Scene(Backend backend) : site(backend), relay(DatabaseServer::shared(backend).port()) {
      site.redirect(site.url_at(relay.port()));
      backlog.brake();
    }
    Site site;
    Relay relay;
    Backlog backlog{site};
  };
  Scene postgres{Backend::postgres};
  Scene mysql{Backend::mysql};
  Daemon first{postgres.site};
  Daemon second{mysql.site};
  INFO(first.process().output(), second.process().output());

  for (Scene* scene : {&postgres, &mysql}) {
    REQUIRE(scene->backlog.in_mid_batch());
    scene->relay.freeze();
    scene->backlog.release();
  }
  for (Scene* scene : {&postgres, &mysql}) {
    CHECK(scene->backlog.settled() == Backlog::finished());
    scene->relay.go_dark();
  }
  for (Daemon* daemon : {&first, &second}) {
    CHECK(daemon->reaches("database_up", 0));
    CHECK(daemon->stop() == 0);
  }
}

TEST_CASE("outage: the daemon idles on a standby, and takes over when it is promoted") {
  for (const Backend backend : backends(every_write_path)) {
    CAPTURE(to_string(backend));
    DatabaseServer primary{backend, for_replication(backend)};
    Site site{primary, backend};
    const Backlog backlog{site};
    const auto standby = primary.replica("standby");
    site.redirect(site.url_at(standby->port()));
    const auto db = standby->connect(site.database(), site.user());

    Daemon daemon{site};
    INFO(daemon.process().output());
    REQUIRE(daemon.reaches("database_standby", 1));
    CHECK(daemon.reaches("database_up", 1));
    CHECK(Backlog::state(*db) == Backlog::untouched());

    primary.crash();
    standby->promote();
    CHECK(Backlog::settled(*db) == Backlog::finished());
    CHECK(daemon.reaches("database_standby", 0));
    CHECK(daemon.metric(R"(task_runs_total{result="failure",table="events",task="retention"})") == 0);
    CHECK(daemon.stop() == 0);
  }
}

TEST_CASE("outage: a replica that stops applying pauses the daemon's purge, with a metric") {
  for (const Backend backend : {Backend::postgres, Backend::mysql}) {
    CAPTURE(to_string(backend));
    const bool mysql = backend == Backend::mysql;
    DatabaseServer primary{backend, for_replication(backend)};
    Site site{primary, backend};
    const auto standby = primary.replica("standby");
    if (!mysql) site.admin("GRANT pg_read_all_stats TO " + site.user());
    // The rate makes the rest of the backlog last long enough for a pause to matter.
    Backlog backlog{
        site, fmt::format("[limits]\nmax_rows_per_second = 150\nmax_replica_lag = \"1 second\"\nreplicas = [\"{}\"]",
                          mysql ? standby->url("mysql") : "standby")};
    backlog.brake();
    Daemon daemon{site};
    INFO(daemon.process().output());
    REQUIRE(backlog.in_mid_batch());

    standby->connect()->run(mysql ? "STOP REPLICA SQL_THREAD" : "SELECT pg_wal_replay_pause()");
    REQUIRE(eventually([&] {
      site.sql("UPDATE events SET ts = ts + INTERVAL '1' SECOND WHERE id = 400");
      return mysql || site.count("pg_stat_replication WHERE replay_lag > '1.5 s'") == 1;
    }));
    backlog.release();
    const auto throttled = [&] {
      return daemon.metric(R"(throttled{reason="replica_lag"})") == 1 ||
             daemon.metric(R"(throttled{reason="replica_missing"})") == 1;
    };
    CHECK(eventually(throttled));
    CHECK(daemon.logs("replica"));
    CHECK(site.count("archive") < Backlog::expired);

    standby->connect()->run(mysql ? "START REPLICA SQL_THREAD" : "SELECT pg_wal_replay_resume()");
    CHECK(backlog.settled() == Backlog::finished());
    CHECK(eventually([&] { return !throttled(); }));
  }
}

TEST_CASE("outage: a refresh waits for a missing replica") {
  Site site{Backend::postgres};
  site.sql("CREATE MATERIALIZED VIEW stale AS SELECT count(*) FROM pg_am WITH NO DATA");
  site.configure("[aggregates.stale]\n[limits]\nreplicas = [\"gone\"]\n");
  Daemon daemon{site};
  CHECK(daemon.logs("stale: refresh paused: replica gone is missing"));
  CHECK(daemon.reaches(R"(throttled{reason="replica_missing"})", 1));
  CHECK(site.count("pg_matviews WHERE ispopulated") == 0);
  site.configure("[aggregates.stale]\n");
  daemon.process().signal(SIGHUP);
  CHECK(eventually([&] { return site.count("pg_matviews WHERE ispopulated") == 1; }));
}

TEST_CASE("outage: two daemons share a transaction-mode PgBouncer, and the one at work is killed") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    Backlog backlog{site};
    const int port = free_port();
    const auto users = site.folder().write("users", fmt::format("\"{}\" \"\"\n", site.user()));
    const auto settings =
        site.folder().write("pgbouncer.ini", fmt::format(R"([databases]
* = host=127.0.0.1 port={}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {}
unix_socket_dir =
auth_type = trust
auth_file = {}
pool_mode = transaction
server_round_robin = 1
)",
                                                         DatabaseServer::shared(backend).port(), port, users.string()));
    for (const auto& path : {site.folder().path(), users, settings}) hand_over(path);
    const Process pooler{{.command = unprivileged({"/usr/sbin/pgbouncer", settings})}};
    REQUIRE(eventually([&] { return pooler.output().find("process up") != std::string::npos; }));
    site.redirect(site.url_at(port));

    backlog.brake();
    Daemon first{site};
    REQUIRE(backlog.in_mid_batch());
    Daemon second{site};
    INFO(first.process().output(), second.process().output());
    REQUIRE(second.reaches("database_up", 1));
    first.process().end(SIGKILL);
    backlog.release();
    CHECK(backlog.settled() == Backlog::finished());
    CHECK(second.stop() == 0);
    // The pooler's connections live on, and must hold nothing of ours.
    CHECK(eventually([&] {
      return site.count(
                 "pg_locks JOIN pg_database d ON d.oid = database WHERE locktype = 'advisory' AND datname = "
                 "current_database()") == 0;
    }));
  }
}

TEST_CASE("outage: without TimescaleDB's scheduler the daemon runs due jobs, unless paused or restoring") {
  if (!available(Backend::timescale)) return;
  DatabaseServer server{Backend::timescale, {.settings = {"timescaledb.max_background_workers=0"}}};
  Site site{server, Backend::timescale};
  std::string tables;
  for (const char* table : {"tended", "paused"}) {
    site.sql(fmt::format("CREATE TABLE {} (ts timestamptz NOT NULL)", table));
    tables += fmt::format(
        "[tables.{}]\ntime_column = \"ts\"\nchunk_interval = \"1 day\"\ncompress_after = \"2 days\"\nretention = \"30 "
        "days\"\n",
        table);
  }
  site.configure(tables);
  site.must({"ensure"});
  site.sql(R"(INSERT INTO tended VALUES (now() - interval '100 days'), (now() - interval '10 days');
              INSERT INTO paused TABLE tended;
              SELECT alter_job(job_id, scheduled => false) FROM timescaledb_information.jobs WHERE hypertable_name = 'paused')");
  const auto compressed = [&](const std::string& table) {
    return site.count("timescaledb_information.chunks WHERE is_compressed AND hypertable_name = '" + table + "'");
  };
  const auto set_restoring = [&](const std::string& value) {
    site.admin("ALTER DATABASE " + site.database() + " SET timescaledb.restoring = " + value);
  };
  set_restoring("on");
  Daemon daemon{site};
  INFO(daemon.process().output());
  const auto goes_on = [&](const std::string& task) {
    const std::string series = "task_duration_seconds_count{task=\"" + task + "\"}";
    const double before = daemon.metric(series).value_or(0);
    return eventually([&] { return daemon.metric(series) > before + 3; });
  };
  CHECK(daemon.logs("restoring"));
  CHECK(goes_on("sample"));
  CHECK(daemon.metric(R"(native_job_healthy{policy="retention",table="tended"})") == 0);
  CHECK(site.count("tended") == 2);
  CHECK(compressed("tended") == 0);

  // The setting changes for new connections only, as it does in a real restore.
  set_restoring("off");
  REQUIRE(eventually([&] { return site.count("tended") == 1 && compressed("tended") == 1; }));
  CHECK(daemon.logs("scheduler is not running"));
  CHECK(goes_on("drift"));
  CHECK(daemon.metric(R"(native_job_healthy{policy="compression",table="tended"})") == 0);
  CHECK(daemon.metric(R"(native_job_healthy{policy="retention",table="paused"})") == 0);
  CHECK(site.count("paused") == 2);
  CHECK(compressed("paused") == 0);

  const std::size_t logged = daemon.process().output().size();
  site.admin("SELECT timescaledb_pre_restore()");
  CHECK(eventually(
      [&] { return daemon.process().output().find("idle: timescaledb.restoring", logged) != std::string::npos; }));
}

}  // namespace
}  // namespace ebbkeep::test
