#include <doctest/doctest.h>
#include <fmt/core.h>

#include <csignal>
#include <future>

#include "tests/support/backlog.h"
#include "tests/support/relay.h"

// What people and other programs do to a daemon at work, with no row lost or repeated.
namespace ebbkeep::test {
namespace {

/// A daemon whose purge and drain are both held in mid-batch.
struct Busy {
  explicit Busy(Backend backend) : site(backend) { REQUIRE_MESSAGE(backlog.in_mid_batch(), daemon.process().output()); }

  const Site& braked() {
    backlog.brake();
    return site;
  }

  /// Queues a change of `events` behind the running batch, so that the next batch is the first to meet it.
  void change(const std::string& statement) {
    auto changing = std::async(std::launch::async, [&] { site.connect()->run(statement); });
    CHECK(eventually([&] {
      return site.count(site.mysql() ? "information_schema.processlist WHERE db = database() AND state LIKE '%metadata "
                                       "lock' AND info LIKE '%TABLE events%'"
                                     : "pg_locks WHERE NOT granted AND mode = 'AccessExclusiveLock' AND relation = "
                                       "'events'::regclass") > 0;
    }));
    backlog.release();
    changing.get();
  }

  Site site;
  Backlog backlog{site};
  Daemon daemon{braked()};
};

constexpr std::initializer_list<Backend> both_engines{Backend::postgres, Backend::mysql};

TEST_CASE("disturbance: SIGTERM cancels the running statements, and SIGKILL loses nothing") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    Busy busy{backend};
    INFO(to_string(backend), "\n", busy.daemon.process().output());
    CHECK(busy.daemon.stop() == 0);
    CHECK(eventually([&] { return busy.backlog.held() == 0; }));

    Daemon killed{busy.site};
    REQUIRE(busy.backlog.in_mid_batch());
    killed.process().end(SIGKILL);
    const Daemon last{busy.site};
    busy.backlog.release();
    CHECK(busy.backlog.settled() == Backlog::finished());
  }
}

TEST_CASE("disturbance: a burst of SIGHUPs, with good and bad files") {
  for (const Backend backend : both_engines) {
    Busy busy{backend};
    Daemon& daemon = busy.daemon;
    INFO(to_string(backend), "\n", daemon.process().output());
    const auto reload = [&](const std::string& keys) {
      const Folder& folder = busy.site.folder();
      std::filesystem::rename(folder.write("next", "[tables.events]\n" + keys), folder.path() / "ebbkeep.d/edit.toml");
      daemon.process().signal(SIGHUP);
    };
    for (int round = 0; round < 100; ++round) {
      if (round == 50) busy.backlog.release();
      reload(round % 3 == 0 ? "retension = \"1 hour\"" : fmt::format("batch = {}", 10 + round));
      CHECK(!daemon.scrape().empty());
    }
    CHECK(daemon.reaches("config_last_reload_successful", 0));
    reload("");
    CHECK(daemon.reaches("config_last_reload_successful", 1));
    CHECK(busy.backlog.settled() == Backlog::finished());
    CHECK(daemon.reaches(R"(retention_deleted_rows_total{table="events"})", Backlog::expired));
    CHECK(daemon.stop() == 0);
  }
}

TEST_CASE("disturbance: the time column is renamed in mid-run, and later renamed back") {
  for (const Backend backend : both_engines) {
    Busy busy{backend};
    INFO(to_string(backend), "\n", busy.daemon.process().output());
    busy.change("ALTER TABLE events RENAME COLUMN ts TO moved");
    CHECK(busy.daemon.reaches(R"(table_state{state="blocked",table="events"})", 1));
    CHECK(busy.site.count("events") + busy.site.count("archive") == Backlog::expired + Backlog::kept);
    busy.site.sql("ALTER TABLE events RENAME COLUMN moved TO ts");
    CHECK(busy.backlog.settled() == Backlog::finished());
  }
}

TEST_CASE("disturbance: a table gains a column in mid-run, and no row is archived without it") {
  for (const Backend backend : both_engines) {
    Busy busy{backend};
    INFO(to_string(backend), "\n", busy.daemon.process().output());
    busy.change("ALTER TABLE events ADD COLUMN note integer DEFAULT 7");
    CHECK(busy.daemon.reaches(R"(table_state{state="blocked",table="events"})", 1));
    const std::int64_t waiting = busy.site.count("events") - Backlog::kept;
    CHECK(waiting > 0);
    busy.site.sql("ALTER TABLE archive ADD COLUMN note integer");
    CHECK(busy.backlog.settled() == Backlog::finished());
    CHECK(busy.site.count("archive WHERE note = 7") == waiting);
  }
}

TEST_CASE("disturbance: a table is dropped in mid-run, and the others go on") {
  for (const Backend backend : both_engines) {
    Busy busy{backend};
    INFO(to_string(backend), "\n", busy.daemon.process().output());
    busy.change("DROP TABLE events");
    CHECK(busy.daemon.reaches(R"(table_state{state="absent",table="events"})", 1));
    CHECK(busy.daemon.reaches(R"(deferred_written_rows_total{table="late"})", Backlog::queued));
    CHECK(busy.site.count("late") == Backlog::queued + 1);
    CHECK(busy.daemon.stop() == 0);
  }
}

TEST_CASE("disturbance: the metrics port is taken") {
  Site site{Backend::postgres};
  Backlog backlog{site};
  auto squatter = std::make_unique<Relay>(DatabaseServer::shared(Backend::postgres).port());
  const int port = squatter->port();
  Daemon daemon{site, fmt::format("listen = \"127.0.0.1:{}\"", port)};
  INFO(daemon.process().output());
  CHECK(backlog.settled() == Backlog::finished());
  CHECK(daemon.logs(std::to_string(port)));

  squatter.reset();
  CHECK(eventually([&] { return http_get(port, "/metrics").find("ebbkeep_database_up 1") != std::string::npos; }));
  CHECK(daemon.stop() == 0);
}

TEST_CASE("disturbance: a chunk is locked exclusively, and /metrics still answers with fresh gauges") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  Backlog backlog{site};
  const std::string chunk = site.text("SELECT show_chunks('late')");
  const auto locker = site.connect();
  Transaction holding{*locker};
  locker->run("LOCK TABLE " + chunk + " IN ACCESS EXCLUSIVE MODE");

  Daemon daemon{site};
  INFO(daemon.process().output());
  CHECK(daemon.reaches(R"(retention_deleted_rows_total{table="events"})", Backlog::expired));
  CHECK(daemon.reaches(R"(deferred_rows{state="pending",table="late"})", Backlog::queued));
  CHECK(daemon.reaches(R"(retention_backlog_rows{table="events"})", 0));
  CHECK(daemon.metric("database_up") == 1);

  holding.commit();
  CHECK(backlog.settled() == Backlog::finished());
}

}  // namespace
}  // namespace ebbkeep::test
