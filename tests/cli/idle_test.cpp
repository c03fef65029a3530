#include <algorithm>
#include <chrono>
#include <csignal>

#include "tests/cli/ensure_scene.h"

// What a daemon costs when it has nothing to do.
namespace ebbkeep::test {
namespace {

constexpr int tables = 100;

std::int64_t logged_statements(const DatabaseServer& server) {
  const std::string log = server.log();
  std::int64_t count = 0;
  for (const std::string_view mark : {"LOG:  statement: ", "LOG:  execute "}) {
    for (std::size_t at = log.find(mark); at != std::string::npos; at = log.find(mark, at + 1)) ++count;
  }
  return count;
}

TEST_CASE("idle: a daemon with 100 tables sends few statements, and writes nothing") {
  for (const Backend backend : {Backend::postgres, Backend::mysql}) {
    CAPTURE(to_string(backend));
    const bool mysql = backend == Backend::mysql;
    DatabaseServer server{
        backend,
        {.settings = mysql ? std::vector<std::string>{"log-bin"} : std::vector<std::string>{"autovacuum=off"}}};
    Site site{server, backend};
    std::string toml;
    for (int table = 0; table < tables; ++table) {
      create_days(site, fmt::format("t{}", table), 2);
      toml += declare(fmt::format("t{}", table), "retention = \"30 days\"\ndeferred_writes = true");
    }
    site.configure(toml);
    site.must({"ensure"});
    // Where `public` is open to all, as it is up to PostgreSQL 14, each statement takes more round trips.
    if (!mysql) site.admin("REVOKE CREATE ON SCHEMA public FROM PUBLIC");
    if (!mysql) site.admin("ALTER ROLE " + site.user() + " SET log_statement = 'all'");
    const auto admin = server.connect();
    const auto statements = [&] {
      return mysql ? admin->row("SHOW GLOBAL STATUS LIKE 'Questions'")["Value"].integer() : logged_statements(server);
    };
    const auto writes = [&] {
      return mysql ? admin->rows("SHOW BINARY LOGS").back()["File_size"].text()
                   : admin->value("SELECT pg_snapshot_xmax(pg_current_snapshot())").text();
    };

    // The default timers, 200 times as fast: twelve rounds make an hour.
    const Daemon daemon(site,
                        "sample_every = \"75 ms\"\nretention_every = \"1500 ms\"\ndrain_every = \"1500 "
                        "ms\"\ndrift_every = \"1500 ms\"");
    const auto after_round = [&](double round) {
      return eventually(
          [&] { return daemon.metric(R"(task_runs_total{result="success",table="t99",task="retention"})") >= round; });
    };
    REQUIRE(after_round(3));
    const std::int64_t before = statements();
    const std::string written = writes();
    const auto started = std::chrono::steady_clock::now();
    for (const double round : {9, 15}) REQUIRE(after_round(round));
    // On a busy machine the rounds take longer, while the samples go on.
    const double hours =
        std::max(1.0, (std::chrono::steady_clock::now() - started) / std::chrono::duration<double>(18));
    const double hourly = static_cast<double>(statements() - before) / hours;
    MESSAGE(to_string(backend), ": ", hourly, " statements an hour");
    CHECK(hourly < 7400);
    CHECK(writes() == written);

    site.sql("INSERT INTO t99 VALUES (50, now() - INTERVAL '50' DAY, 1)");
    CHECK(daemon.reaches(R"(retention_deleted_rows_total{table="t99"})", 1));
  }
}

TEST_CASE("idle: a reload from 10,000 tables to one is answered, as is SIGTERM") {
  Site site{Backend::postgres};
  std::string toml;
  for (int table = 0; table < 10'000; ++table) toml += declare(fmt::format("t{}", table), "retention = \"30 days\"");
  site.configure(toml);
  Daemon daemon(site,
                "sample_every = \"1 hour\"\nretention_every = \"1 hour\"\ndrain_every = \"1 hour\"\ndrift_every = \"1 "
                "hour\"\nlisten = \"off\"");
  REQUIRE(daemon.logs("t9999: absent"));
  site.configure(declare("t0", "retention = \"30 days\""));
  daemon.process().signal(SIGHUP);
  CHECK(daemon.logs("reloaded the configuration: 1 table"));
  CHECK(daemon.stop() == 0);
}

}  // namespace
}  // namespace ebbkeep::test
