// Whose error it is: one row's, or the whole table's.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include "tests/support/late_rows.h"

namespace ebbkeep::test {
namespace {

/// A row for each device from `first` to `last`, whose value is its device.
void queue_devices(Site& site, int first, int last) {
  std::vector<std::string> rows;
  for (int device = first; device <= last; ++device)
    rows.push_back(reading(device, 0, fmt::format(R"("value":{})", device)));
  enqueue(site, rows);
}

void set_trigger(Site& site, const std::string& body) {
  if (site.mysql()) {
    site.sql("DROP TRIGGER IF EXISTS judge");
    site.sql("CREATE TRIGGER judge BEFORE INSERT ON readings FOR EACH ROW " + body);
    return;
  }
  site.sql(fmt::format(
      "CREATE OR REPLACE FUNCTION judge() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {}; RETURN NEW; END$$", body));
  if (site.count("pg_trigger WHERE tgname = 'judge'") > 0) return;
  site.sql("CREATE TRIGGER judge BEFORE INSERT ON readings FOR EACH ROW EXECUTE FUNCTION judge()");
}

void refuse(Site& site, const std::string& condition, const std::string& code) {
  const std::string raise = site.mysql()
                                ? "SIGNAL SQLSTATE 'HY000' SET MESSAGE_TEXT = 'no entry', MYSQL_ERRNO = " + code
                                : "RAISE 'no entry' USING ERRCODE = '" + code + "'";
  set_trigger(site, fmt::format("IF {} THEN {}; END IF", condition, raise));
}

std::string queued(Site& site) {
  return site.text(fmt::format("SELECT status, count(*) FROM {} GROUP BY status ORDER BY status", queue_table(site)));
}

}  // namespace

TEST_CASE("drain: an error that follows one row is that row's, whatever its code and wherever the row stands") {
  for (const Backend backend : backends({Backend::timescale, Backend::mysql})) {
    Site site(backend);
    declare_readings(site);
    const std::vector<std::string> codes = site.mysql() ? std::vector<std::string>{"2001", "5001", "1142", "1213"}
                                                        : std::vector<std::string>{"42501", "08006", "40P01", "57014"};
    int bad = 1;
    for (const std::string& code : codes) {
      CAPTURE(code);
      refuse(site, fmt::format("NEW.value = {}", bad), code);
      queue_devices(site, 1, 100);
      const Outcome drained = site.ebbkeep({"drain"});
      CHECK_MESSAGE(drained.says("wrote 99 rows, 1 failed"), drained.out);
      const Outcome failed = site.must({"drain", "--discard-failed"});
      CHECK(failed.number("/row/device") == bad);
      CHECK(failed.says("no entry"));
      bad += 33;
    }
  }
}

TEST_CASE("drain: an error that every row meets leaves them all pending, until a row shows that it is theirs") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    Site site(backend);
    declare_readings(site);
    queue_devices(site, 1, 600);
    for (const char* code : site.mysql() ? std::vector{"1644", "1062"} : std::vector{"P0001", "23514"}) {
      CAPTURE(code);
      refuse(site, "NEW.value < 1000", code);
      const Outcome stopped = site.ebbkeep({"drain"});
      CHECK(stopped.status == 1);
      CHECK_MESSAGE(stopped.says("readings: wrote 0 rows; stopped: no entry"), stopped.out);
      CHECK(queued(site) == "0|600");
    }
    queue_devices(site, 1000, 1000);
    CHECK(site.ebbkeep({"drain"}).says("wrote 1 row, 600 failed"));
  }
}

TEST_CASE("drain: a column that every row names and a migration renamed fails no row") {
  Site site(Backend::postgres);
  declare_readings(site);
  queue_devices(site, 1, 20);
  site.sql("ALTER TABLE readings RENAME value TO amount");
  CHECK(site.ebbkeep({"drain"}).says("stopped: column \"value\" does not exist"));
  site.sql("ALTER TABLE readings RENAME amount TO value");
  CHECK(site.must({"drain"}).says("wrote 20 rows"));
}

TEST_CASE("drain: a bad row alone in its chunk is judged by the rows of other chunks") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  fill_readings(site, 2, 2, 10);
  refuse(site, "NEW.value = 7", "42501");
  enqueue(site, {reading(1, 0, R"("value":7)"), reading(1, 86400, R"("value":1)")});
  CHECK(site.ebbkeep({"drain"}).says("wrote 1 row, 1 failed"));
  CHECK(site.number("SELECT sum(value) FROM readings") == 1);
}

TEST_CASE("drain: a row that waits for the application's lock is not failed") {
  Site site(Backend::postgres);
  declare_readings(site, "[limits]\nlock_timeout = \"20 ms\"");
  fill_readings(site, 1, 3, 1);
  queue_devices(site, 1, 3);
  const auto application = site.connect();
  application->run("BEGIN; SELECT FROM readings WHERE device = 2 FOR UPDATE");
  CHECK(site.ebbkeep({"drain"}).says("lock timeout"));
  CHECK(site.number("SELECT ebbkeep.failed()") == 0);
  application->run("COMMIT");
  site.must({"drain"});
  CHECK(site.number("SELECT sum(value) FROM readings") == 6);
}

TEST_CASE("drain: rows that a trigger skips are counted apart, and supersede no failed row") {
  Site site(Backend::postgres);
  declare_readings(site);
  set_trigger(site, "IF NEW.value = 2 THEN RETURN NULL; END IF");
  enqueue(site, {reading(2, 0, R"("value":-1)")});
  queue_devices(site, 1, 3);
  const Outcome drained = site.ebbkeep({"drain"});
  CHECK(drained.says("wrote 2 rows, 1 failed, 1 skipped by a trigger"));
  CHECK(site.must({"drain", "--show-failed"}).at("/superseded") == "false");
  const Outcome written =
      site.must({"write", "readings", "--json"}, reading(4, 9, R"("value":2)") + "\n" + reading(5, 9, R"("value":1)"));
  CHECK(written.number("/written") == 1);
  CHECK(written.number("/skipped") == 1);
}

TEST_CASE("drain: among many failed rows, a retry leaves just those that a later write has superseded") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    for (const std::string key : {"device, at", "device"}) {
      INFO(to_string(backend), " ", key);
      Site site(backend);
      site.sql(fmt::format("CREATE TABLE readings (device integer, at {} NOT NULL, value integer, PRIMARY KEY ({}))",
                           site.mysql() ? "TIMESTAMP(6)" : "timestamptz", key));
      site.configure(fmt::format("[tables.readings]\ntime_column = 'at'\ndeferred_writes = true\nconflict = [{}]",
                                 key == "device" ? "'device'" : "'device', 'at'"));
      site.must({"ensure"});
      // As another program would fail them, with a `targetdate` that is not their time.
      const auto fail_devices = [&](int first, int last) {
        std::vector<std::string> rows;
        for (int device = first; device <= last; ++device) rows.push_back(reading(device, 0, R"("value":1)"));
        enqueue(site, rows);
        site.sql("UPDATE " + queue_table(site) + " SET status = 2");
      };
      fail_devices(1, 1200);
      enqueue(site,
              {reading(1, 0, R"("value":7)"), reading(1200, 0, R"("value":7)"), reading(2000, 0, R"("value":7)")});
      CHECK(site.must({"drain"}).says("wrote 3 rows"));
      site.must({"write", "readings"}, reading(1199, 0, R"("value":7)"));
      // This one comes after the write of its key, which therefore does not supersede it.
      fail_devices(2000, 2000);
      if (!site.mysql() && key == "device") {
        CHECK(site.number("SELECT ebbkeep.retry_failed()") == 1198);
      } else {
        CHECK(site.must({"drain", "--retry-failed", "--json"}).number("/retried") == 1198);
      }
      site.must({"drain"});
      CHECK(site.text("SELECT device FROM readings WHERE value = 7 ORDER BY 1") == "1\n1199\n1200");
      CHECK(site.count("readings") == 1201);
      CHECK(site.count(site.mysql() ? "ebbkeep_written_keys" : "ebbkeep.written_keys") == 0);
    }
  }
}

TEST_CASE("drain: the kept keys are compared once they are as many as the failed rows, or those are listed") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    Site site(backend);
    declare_readings(site);
    const auto queue_range = [&](int first, int last) {
      std::vector<std::string> rows;
      for (int device = first; device <= last; ++device) rows.push_back(reading(device, 0, R"("value":1)"));
      enqueue(site, rows);
    };
    const auto superseded = [&] { return site.count(queue_table(site) + " WHERE errormessage LIKE 'superseded %'"); };
    queue_range(1, 1100);
    site.sql("UPDATE " + queue_table(site) + " SET status = 2");
    for (const int first : {501, 1101}) {
      queue_range(first, first + 599);
      site.must({"drain"});
      CHECK(superseded() == (first == 501 ? 0 : 600));
    }
    queue_range(1, 1);
    site.must({"drain"});
    CHECK(site.must({"drain", "--show-failed", "--json"}).at("/failed/0/superseded") == "true");
  }
}

TEST_CASE("drain: rows that break a constraint are tried alone, and other bad rows are still found") {
  Site site(Backend::postgres);
  declare_readings(site);
  std::vector<std::string> rows;
  for (int device = 1; device <= 200; ++device) {
    const std::string_view value = device % 20 == 0 ? "-1" : device % 50 == 1 ? "null" : "1";
    const std::string note(device == 77 ? 30 : 1, 'x');
    rows.push_back(reading(device, 0, fmt::format(R"("value":{},"note":"{}")", value, note)));
  }
  enqueue(site, rows);
  const std::string suspects = site.text(
      "SELECT ebbkeep.suspects_sql(ebbkeep.target('readings'), '{device,at,value,note}', 'ebbkeep.deferredwrites q')");
  CHECK(site.count("(" + suspects + ") s") == 14);
  CHECK(site.ebbkeep({"drain"}).says("wrote 185 rows, 15 failed"));
  CHECK(site.count("ebbkeep.deferredwrites WHERE errormessage LIKE '%violates check constraint%'") == 10);
}

TEST_CASE("drain: one row that repeats a key or names other columns is not lost among many that do neither") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale})) {
    Site site(backend);
    declare_readings(site);
    fill_readings(site, 1, 100, 300);
    const std::vector<std::pair<std::string, std::string>> cases{
        {reading(1, 300, R"("value":1)"), "301|none"},
        {reading(1, 7, R"("value":2)"), "302|none"},
        {reading(2, 7, R"("value":0,"note":"odd")"), "301|odd"},
        {reading(2, 7, R"("note":"odder")"), "301|odder"}};
    for (const auto& [last, expected] : cases) {
      std::vector<std::string> rows;
      for (int second = 299; second >= 0; --second) rows.push_back(reading(1, second, R"("value":1)"));
      rows.push_back(last);
      enqueue(site, rows);
      CHECK(site.must({"drain"}).says("wrote 301 rows"));
      CHECK(site.text("SELECT sum(value), max(note) FROM readings") == expected);
    }
  }
}

TEST_CASE("drain: one row beside many failed ones reads few of them") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    Site site(backend);
    declare_readings(site);
    enqueue(site, {reading(1, 0, R"("value":-1)")});
    CHECK(site.ebbkeep({"drain"}).says("1 failed"));
    for (int doubling = 0; doubling < 15; ++doubling) {
      site.sql(fmt::format(
          "INSERT INTO {0} (tablename, targetdate, data, status) SELECT tablename, targetdate, data, status FROM {0}",
          queue_table(site)));
    }
    site.sql((site.mysql() ? "ANALYZE TABLE " : "ANALYZE ") + queue_table(site));
    const auto rows_read = [&] {
      if (site.mysql()) {
        std::int64_t rows = 0;
        for (const Row& row : site.sql("SHOW GLOBAL STATUS LIKE 'Handler_read%'").rows) rows += row[1].integer();
        return rows;
      }
      // A session reports its counts when it ends.
      site.reconnect();
      CHECK(eventually([&] { return site.count("pg_stat_activity WHERE usename = current_user") == 1; }));
      return site.number(
          "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'deferredwrites'");
    };
    const std::int64_t before = rows_read();
    enqueue(site, {reading(1, 60, R"("value":1)")});
    CHECK(site.must({"drain"}).says("wrote 1 row"));
    CHECK(rows_read() - before < 16'000);
  }
}

}  // namespace ebbkeep::test
