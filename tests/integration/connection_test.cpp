#include <random>
#include <thread>

#include <doctest/doctest.h>

#include "drivers/db/probe.h"
#include "drivers/db/stream.h"
#include "tests/support/relay.h"
#include "tests/support/site.h"

namespace ebbkeep::test {
namespace {

using namespace std::chrono_literals;

std::vector<Backend> wires() {
  return {Backend::postgres, Backend::mysql};
}

std::optional<Fault> fault_of(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const DatabaseError& error) {
    return error.fault();
  }
}

TEST_CASE("connection: any text survives as a parameter, a literal and a name") {
  const std::vector<std::string> pieces{"'", "\"", "`", "\\", "$1", "--", ";", "%", "é", "日", "\n", "a", "{}", "/*"};
  for (const Backend backend : wires()) {
    Site site{backend};
    const auto db = site.connect();
    std::mt19937 random(11);
    for (int round = 0; round < 200; ++round) {
      if (round == 100)
        db->run(site.mysql() ? "SET sql_mode = 'NO_BACKSLASH_ESCAPES'" : "SET standard_conforming_strings = off");
      std::string text = "x";
      for (auto length = random() % 8; length > 0; --length) text += pieces[random() % pieces.size()];
      CAPTURE(text);
      const Result result = db->run(std::string(site.mysql() ? "SELECT $1, " : "SELECT $1::text, ") +
                                        db->literal(text) + " AS " + db->quote(text),
                                    {text});
      REQUIRE(result.rows[0][0].text() == text);
      REQUIRE(result.rows[0][1].text() == text);
      REQUIRE(result.columns[1] == text);
    }
  }
}

TEST_CASE("connection: errors are sorted the same way on both protocols") {
  for (const Backend backend : wires()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    site.sql("CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL); INSERT INTO t VALUES (1, 1)");
    const auto db = connect(parse_endpoint(site.url()), 100ms, {});
    const auto fault = [&](const std::string& sql) { return fault_of([&] { db->run(sql); }); };
    CHECK(fault("INSERT INTO t VALUES (1, 1)") == Fault::bad_row);
    CHECK(fault("INSERT INTO t VALUES (2, 'x')") == Fault::bad_row);
    CHECK(fault("INSERT INTO t (id) VALUES (2)") == Fault::bad_row);
    CHECK(fault("SELECT nothing FROM t") == Fault::missing);
    CHECK(fault(site.mysql() ? "SELECT * FROM mysql.user" : "SELECT * FROM pg_authid") == Fault::privilege);
    CHECK(fault("SELEC") == Fault::other);

    const auto holder = site.connect();
    Transaction holding(*holder);
    holder->run("UPDATE t SET n = 2");
    holding.lock("name");
    CHECK(fault("DELETE FROM t") == Fault::lock_timeout);
    Transaction waiting(*db);
    CHECK_FALSE(waiting.try_lock("name"));
    holding.commit();
    CHECK(waiting.try_lock("name"));
  }
}

TEST_CASE("connection: a transaction that failed does not pass for committed") {
  Site site{Backend::postgres};
  site.sql("CREATE TABLE t (id int)");
  const auto db = site.connect();
  Transaction transaction(*db);
  db->run("INSERT INTO t VALUES (1)");
  CHECK_THROWS(db->run("SELECT 1 / 0"));
  CHECK_THROWS(db->run("INSERT INTO t VALUES ($1)", {2}));
  CHECK_THROWS(transaction.commit());
  CHECK(db->value("SELECT count(*) FROM t").integer() == 0);
}

TEST_CASE("connection: a lost connection stays lost, and its commit is in doubt") {
  for (const Backend backend : wires()) {
    Site site{backend};
    const auto db = site.connect();
    Transaction transaction(*db);
    const std::string id = db->value(site.mysql() ? "SELECT CONNECTION_ID()" : "SELECT pg_backend_pid()").text();
    site.admin(site.mysql() ? "KILL " + id : "SELECT pg_terminate_backend(" + id + ", 30000)");
    CHECK(fault_of([&] { transaction.commit(); }) == Fault::commit_unknown);
    CHECK(fault_of([&] { db->run("SELECT 1"); }) == Fault::connection);
  }
}

TEST_CASE("connection: a stop request cancels the statement on the server") {
  for (const Backend backend : wires()) {
    Site site{backend};
    std::stop_source stop;
    const auto db = connect(parse_endpoint(site.url()), 100ms, stop.get_token());
    const std::string sleepers = site.mysql()
                                     ? "information_schema.PROCESSLIST WHERE STATE = 'User sleep' AND DB = DATABASE()"
                                     : "pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()";
    std::optional<Fault> fault;
    {
      const std::jthread sleeper([&] {
        fault = fault_of([&] {
          db->run(site.mysql() ? "SELECT SLEEP(600)" : "SELECT pg_sleep(600)");
          db->run("SELECT 1");  // An interrupted SLEEP may return normally.
        });
      });
      CHECK(eventually([&] { return site.count(sleepers) == 1; }));
      stop.request_stop();
    }
    CHECK(fault == Fault::stopped);
    CHECK(site.count(sleepers) == 0);
  }
}

TEST_CASE("connection: behind a proxy with ids of its own, a long statement is left alone and can be stopped") {
  Site site{Backend::mysql};
  Relay proxy{DatabaseServer::shared(Backend::mysql).port()};
  proxy.renumber();
  std::stop_source stop;
  const auto db = connect(parse_endpoint(site.url_at(proxy.port())), 100ms, stop.get_token());
  const std::string sleepers = "information_schema.PROCESSLIST WHERE STATE = 'User sleep' AND DB = DATABASE()";
  std::optional<Fault> fault;
  {
    const std::jthread sleeper([&] {
      fault = fault_of([&] {
        db->run("SELECT SLEEP(600)");
        db->run("SELECT 1");
      });
    });
    // A statement that the server is not seen to work on is given up sooner.
    CHECK(eventually([&] { return site.count(sleepers + " AND TIME >= 11") == 1; }));
    stop.request_stop();
  }
  CHECK(fault == Fault::stopped);
  CHECK(site.count(sleepers) == 0);
}

TEST_CASE("connection: a role's transaction_timeout ends neither a transaction nor a statement") {
  Site site{Backend::postgres};
  if (site.number("SHOW server_version_num") < 170000) return;
  site.admin("ALTER ROLE " + site.user() + " SET transaction_timeout = '1s'");
  const auto db = site.connect();
  Transaction transaction(*db);
  db->run("SELECT pg_sleep(1.2)");
  transaction.commit();
  CHECK_NOTHROW(db->run("SELECT pg_sleep(1.2)"));
}

TEST_CASE("connection: a server that cannot check on its clients, as on Windows, is not asked to") {
  for (const bool refuses : {false, true}) {
    Site site(Backend::postgres);
    if (refuses) {
      site.admin(R"(
        ALTER FUNCTION pg_catalog.set_config RENAME TO set_any;
        CREATE FUNCTION pg_catalog.set_config(text, text, boolean) RETURNS text LANGUAGE plpgsql AS $f$ BEGIN
          IF $1 = 'client_connection_check_interval' THEN RAISE invalid_parameter_value; END IF;
          RETURN pg_catalog.set_any($1, $2, $3);
        END $f$)");
    }
    const auto db = site.connect();
    const Transaction transaction(*db);
    CHECK(db->value("SHOW client_connection_check_interval").text() == (refuses ? "0" : "1s"));
  }
}

TEST_CASE("connection: streamed rows are exact, and a failure on either side leaves the connection usable") {
  for (const Backend backend : wires()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    const std::vector<std::optional<std::string>> texts{std::nullopt, "", "\\N", "a\tb\n\\", "é"};
    site.sql("CREATE TABLE t (id int, note text)");
    for (std::size_t id = 0; id < texts.size(); ++id)
      site.sql("INSERT INTO t VALUES ($1, $2)", {static_cast<int>(id), texts[id]});
    const auto db = site.connect();
    std::vector<std::optional<std::string>> seen;
    stream_rows(*db, "SELECT id, note FROM t ORDER BY id", [&](Fields fields) { seen.emplace_back(fields[1]); });
    CHECK(seen == texts);
    CHECK_THROWS_WITH(stream_rows(*db, "SELECT * FROM t", [](Fields) { throw std::runtime_error("full"); }), "full");
    CHECK(fault_of([&] { stream_rows(*db, "SELECT (SELECT id FROM t u WHERE u.id < t.id) FROM t", [](Fields) {}); }) ==
          Fault::other);
    CHECK(db->value("SELECT count(*) FROM t").integer() == 5);
  }
}

TEST_CASE("probe: a failing or locked question costs only its own answer") {
  for (const Backend backend : wires()) {
    Site site{backend};
    site.sql("CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2), (3); CREATE TABLE locked (id int)");
    site.sql(site.mysql() ? "ANALYZE TABLE t" : "ANALYZE t");
    const auto holder = site.connect();
    holder->run(site.mysql() ? "LOCK TABLES locked WRITE" : "BEGIN; LOCK TABLE locked");
    const auto db = connect(parse_endpoint(site.url()), 100ms, {});
    const Config config;
    Session session{*db, config, {}};
    const std::vector<Answer> answers =
        probe(session, {"SELECT nothing", "SELECT 1 FROM locked", "SELECT count(*) FROM t",
                        "SELECT id FROM t WHERE id > 5", estimate_query(session, "t")});
    CHECK((answers[0].error && !answers[0].busy));
    CHECK(answers[1].busy);
    CHECK(answers[2].value.integer() == 3);
    CHECK((answers[3].value.null() && !answers[3].error));
    CHECK(estimated_rows(answers[4]) == 3);
  }
}

}  // namespace
}  // namespace ebbkeep::test
