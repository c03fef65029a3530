#include <csignal>
#include <fstream>

#include <doctest/doctest.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include "core/text/ascii.h"
#include "core/text/text.h"
#include "tests/support/late_rows.h"

namespace ebbkeep::test {
namespace {

std::string lines(int first, int last) {
  std::string text;
  for (int device = first; device <= last; ++device) text += reading(device, 0, R"("value":1)") + "\n";
  return text;
}

}  // namespace

TEST_CASE("write: rows go in order, queued only where chunks are compressed") {
  for (const Backend backend : backends()) {
    CAPTURE(to_string(backend));
    Site site(backend);
    declare_readings(site);
    const std::string input =
        fmt::format("{}{}\n{}\n{{\"device\":3,\"at\":{},\"value\":9}}", lines(1, 2), reading(1, 0, R"("value":2)"),
                    reading(2, 0, R"("note":"partial")"), std::time(nullptr));
    const Outcome written = site.must({"write", "readings", "--json"}, input);
    CHECK(written.number("/queued") == (backend == Backend::timescale ? 4 : 0));
    CHECK(written.number("/written") + written.number("/queued") == 5);
    CHECK(written.number("/last_committed_line") == 5);
    site.must({"drain"});
    CHECK(site.text("SELECT value, note FROM readings ORDER BY device") == "2|none\n1|partial\n9|none");
  }
}

TEST_CASE("write: a file with a BOM, CRLF and blank lines loads like a clean one") {
  Site site(Backend::postgres);
  declare_readings(site);
  const auto file = site.folder().write(
      "rows.jsonl", "\xEF\xBB\xBF\r\n" + replace_all(lines(1, 3), "\n", "\r\n \t\r\n") + "\xEF\xBB\xBF" + lines(4, 4));
  CHECK(site.must({"write", "readings", file}).says("wrote 4 rows"));
  CHECK(site.count("readings") == 4);
  CHECK(site.must({"write", "readings"}, "").says("wrote 0 rows"));
  CHECK(site.ebbkeep({"write", "readings", "no-such-file"}).says("no-such-file: No such file"));
  CHECK(site.ebbkeep({"write", "readings"}, R"({"value":NaN})").says("JSON has no NaN"));
  CHECK(site.ebbkeep({"write", "stranger"}).status == 64);
  CHECK(site.ebbkeep({"write", "readings"}, "[\n{}\n]").says("jq -c '.[]'"));
  CHECK(site.ebbkeep({"write", "readings"}, std::string("\xFF\xFE{\0}\0", 6)).says("from UTF-16 to UTF-8"));
}

TEST_CASE("write: a whole number may have a point, but a fraction is not rounded into an integer column") {
  Site site(Backend::postgres);
  declare_readings(site);
  site.must({"write", "readings"}, reading(1, 0, R"("value":7.0)"));
  site.must({"write", "readings"}, reading(2, 0, R"("value":1)") + "\n" + reading(2, 0, R"("value":80.00)"));
  CHECK(site.ebbkeep({"write", "readings"}, reading(3, 0, R"("value":7.5)")).says("\"7.5\""));
  CHECK(site.text("SELECT value FROM readings ORDER BY device") == "7\n80");
}

TEST_CASE("write: it stops at a bad line, having committed exactly those before it") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site(backend);
    declare_readings(site);
    const std::vector<std::pair<std::string, std::string>> cases = {
        {"{\"device\":", "not valid json"},
        {reading(0, 0, R"("value":-1)"), "constraint"},
        {reading(0, 0, R"("value":1,"colour":2)"), "\"colour\" does not exist"},
        {R"({"device":0,"at":"soon","value":1})", "soon"},
        {"{\"note\":" + std::string(100'000, '['), "nested more than 64 levels"}};
    int good = 10'020;  // Past the first batch, once.
    for (const auto& [line, cause] : cases) {
      site.sql("TRUNCATE TABLE readings");
      const Outcome stopped =
          site.ebbkeep({"write", "readings", "--json"}, lines(1, good) + line + "\n" + lines(good + 1, good + 5));
      CAPTURE(stopped.err);
      CHECK(stopped.status == 1);
      CHECK(lower_case(stopped.err).find(cause) != std::string::npos);
      CHECK(stopped.says(fmt::format("line {} was the last committed", good)));
      CHECK(stopped.number("/failed_line") == good + 1);
      CHECK(stopped.number("/written") == good);
      CHECK(site.text("SELECT count(*), max(device) FROM readings") == fmt::format("{0}|{0}", good));
      good = 37;
    }
  }
}

TEST_CASE("write: an endless line is refused in bounded memory, and the longest allowed is written") {
  Site site(Backend::postgres);
  declare_readings(site);
  const Outcome endless = site.ebbkeep({"write", "readings", "/dev/zero"});
  CHECK(endless.says("line 1: it is longer than 16 MiB"));
  CHECK(endless.peak_kilobytes < site.must({"write", "readings"}).peak_kilobytes + (sanitized ? 200'000 : 40'000));

  site.sql("ALTER TABLE readings ALTER note TYPE text");
  const auto row_of = [](std::size_t bytes) {
    const std::size_t frame = reading(1, 0, R"("value":1,"note":"")").size();
    return reading(1, 0, fmt::format(R"("value":1,"note":"{}")", std::string(bytes - frame, 'x'))) + "\r\n";
  };
  CHECK(site.ebbkeep({"write", "readings"}, row_of((16 << 20) + 1)).says("longer than 16 MiB"));
  CHECK(site.must({"write", "readings"}, row_of(16 << 20)).says("wrote 1 row"));
}

TEST_CASE("write: rows from a slow pipe are committed as they come, and a signal names the last") {
  Site site(Backend::postgres);
  declare_readings(site);
  const std::string pipe = site.folder().path() / "pipe";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  Process writer = site.start({"write", "readings", pipe});
  std::ofstream input(pipe);
  input << lines(1, 3) << "{\"half" << std::flush;
  CHECK(eventually([&] { return site.count("readings") == 3; }));
  CHECK(eventually(
      [&] { return site.count("pg_stat_activity WHERE datname = current_database() AND state <> 'idle'") == 1; }));
  const Outcome stopped = writer.end(SIGTERM);
  CHECK(stopped.status == 1);
  CHECK(stopped.says("line 3 was the last committed"));
}

TEST_CASE("write: COPY stores what write_many would") {
  Site site(Backend::postgres);
  site.sql(
      "CREATE TABLE fast (at timestamp, t text, f float8, n numeric, b boolean, j jsonb, k json, a integer[]);"
      "CREATE TABLE slow (LIKE fast)");
  site.configure("[tables.fast]\ntime_column = \"at\"\n[tables.slow]\ntime_column = \"at\"");
  site.must({"ensure"});
  const std::vector<std::string> rows = {
      R"({"at":1704067200.25,"t":"a\tb\\N\r\n\\.","f":-0.0,"n":1.50e3,"b":true,"j":"text","a":"{1,2}"})",
      R"({"at":"2024-01-01T10:00:00+02:00","t":12.50,"f":1e-5,"n":-0.000,"b":"no","j":{"a":[1.10,"\n"]},"k":null})",
      R"({"t":1e2})",
      R"({"t":"\\."})",
      R"({"t":false,"j":null})",
      R"({"k":{"b":1,"a":2}})",
      R"({"a":[1,2]})",
      "{}"};
  for (const std::string& row : rows) {
    site.must({"write", "fast"}, row);
    site.sql("SELECT ebbkeep.write_many('slow', $1)", {"[" + row + "]"});
  }
  CHECK(site.count("fast") == 8);
  CHECK(site.text("SELECT r::text FROM fast r ORDER BY 1") == site.text("SELECT r::text FROM slow r ORDER BY 1"));
}

TEST_CASE("write: MySQL reads each kind of time in the right zone") {
  Site site(Backend::mysql);
  site.sql(
      "CREATE TABLE log (id BIGINT AUTO_INCREMENT PRIMARY KEY, at DATETIME, seen TIMESTAMP(3) NULL, day DATE, "
      "big BIGINT UNSIGNED, flag BOOLEAN, doc JSON, UNIQUE (at))");
  site.configure("[tables.log]\ntime_column = \"at\"\ntime_zone = \"Europe/Athens\"\nconflict = [\"at\"]");
  site.must({"write", "log"},
            R"({"at":"2024-07-01T00:00:00Z","seen":"2024-07-01T05:30:00.125+05:30","day":"2024-07-01","flag":true}
{"at":1719792000,"big":18446744073709551615,"doc":[true]}
{"at":"2024-01-01 03:00:00"})");
  CHECK(site.text("SELECT at, seen, day, big, flag, doc FROM log ORDER BY id") ==
        "2024-07-01 03:00:00|2024-07-01 00:00:00.125|2024-07-01|18446744073709551615|1|[true]\n"
        "2024-01-01 03:00:00|NULL|NULL|NULL|NULL|NULL");
}

}  // namespace ebbkeep::test
