#include <fstream>

#include <fmt/format.h>

#include "core/text/text.h"
#include "core/time/format.h"
#include "tests/bench/bench.h"

namespace ebbkeep::bench {
namespace {

using test::Backend;

/// `ours` and `theirs`, alike, with a compression policy where there can be one.
void declare(test::Site& site) {
  std::string toml;
  for (const char* table : {"ours", "theirs"}) {
    site.sql(
        fmt::format("CREATE TABLE {} (device integer NOT NULL, at {} NOT NULL, value double precision, state text, "
                    "PRIMARY KEY (device, at))",
                    table, site.mysql() ? "TIMESTAMP" : "timestamptz"));
    toml += fmt::format(
        "[tables.{}]\ntime_column = \"at\"\nchunk_interval = \"1 day\"\ncompress_after = \"7 days\"\n"
        "segmentby = \"device\"\ndeferred_writes = true\nconflict = [\"device\", \"at\"]\n",
        table);
  }
  site.configure(toml);
  site.must({"ensure"});
}

struct Reading {
  std::int64_t device;
  Instant at;
  std::int64_t tenths;

  explicit Reading(std::int64_t n) : device(n % 200), at(first() + std::chrono::seconds{n / 200}), tenths(n % 977) {}

  static Instant first() {
    static const Instant time =
        std::chrono::floor<std::chrono::hours>(std::chrono::system_clock::now()) - std::chrono::hours{12};
    return time;
  }
  [[nodiscard]] std::string json() const {
    return fmt::format(R"({{"device":{},"at":"{}","value":{}.{},"state":"ok"}})", device, format_instant(at),
                       tenths / 10, tenths % 10);
  }
  [[nodiscard]] std::string listed(std::string_view quote) const {
    return fmt::format("{0},{1}{2}{1},{3}.{4},{1}ok{1}", device, quote, format_wall_time(at), tenths / 10, tenths % 10);
  }
};

void require_same(test::Site& site, std::int64_t rows) {
  require(site.count("ours") == rows && site.count("theirs") == rows &&
              site.count("ours JOIN theirs USING (device, at, value, state)") == rows,
          "the tables differ");
}

std::string write_file(test::Site& site, const std::string& name, std::int64_t rows, bool json) {
  std::string path = site.folder().path() / name;
  std::ofstream file(path);
  for (std::int64_t n = 0; n < rows; ++n) file << (json ? Reading(n).json() : Reading(n).listed("")) << '\n';
  return path;
}

void write_command(Backend backend) {
  if (!test::available(backend)) return;
  test::Site site(server(backend), backend);
  declare(site);
  const std::int64_t rows = scaled(1'000'000);
  const std::string json = write_file(site, "rows.jsonl", rows, true);
  const std::string csv = write_file(site, "rows.csv", rows, false);
  const test::Outcome ours = site.must({"write", "ours", json});
  const test::Outcome copy = test::run_program(
      {{test::postgres_program("psql"), "-X", site.url(), "-c", "\\copy theirs FROM '" + csv + "' CSV"}});
  require_same(site, rows);
  compare("write, " + counted(rows, "new row"), ours.seconds, "COPY", copy.seconds, 0.5);
  note("peak memory", format_bytes(ours.peak_kilobytes * 1024));
  compare("write, the same rows again", site.must({"write", "ours", json}).seconds, "COPY of new rows", copy.seconds);
}

void write_function(Backend backend) {
  if (!test::available(backend)) return;
  test::Site site(server(backend), backend);
  declare(site);
  const auto db = site.connect();
  const std::int64_t rows = scaled(20'000);
  double ours = 0;
  double theirs = 0;
  // In turns, so that neither has the quieter half of the run.
  for (std::int64_t n = 0; n < rows; ++n) {
    const std::string call = fmt::format("SELECT ebbkeep.write('ours', '{}')", Reading(n).json());
    const std::string insert = fmt::format("INSERT INTO theirs VALUES ({})", Reading(n).listed("'"));
    ours += timed([&] { db->run(call); });
    theirs += timed([&] { db->run(insert); });
  }
  require_same(site, rows);
  compare("ebbkeep.write(), " + counted(rows, "call"), ours, "INSERT", theirs, 0.5);
}

void write_on_mysql() {
  test::Site site(server(Backend::mysql), Backend::mysql);
  declare(site);
  const std::int64_t rows = scaled(300'000);
  const std::string json = write_file(site, "rows.jsonl", rows, true);
  std::vector<std::string> inserts;
  for (std::int64_t n = 0; n < rows; ++n) {
    if (n % 5000 == 0) inserts.emplace_back("INSERT INTO theirs VALUES ");
    inserts.back() += fmt::format("{}({})", n % 5000 == 0 ? "" : ",", Reading(n).listed("'"));
  }
  const double theirs = timed([&] {
    for (const std::string& insert : inserts) site.sql(insert);
  });
  compare("write, " + counted(rows, "row"), site.must({"write", "ours", json}).seconds, "INSERTs of 5,000 rows",
          theirs);
  require_same(site, rows);

  site.sql(
      "TRUNCATE ours; INSERT INTO ebbkeep_deferredwrites (tablename, targetdate, data) SELECT 'ours', at, "
      "JSON_OBJECT('device', device, 'at', CONCAT(at, 'Z'), 'value', value, 'state', state) FROM theirs");
  compare("drain, " + counted(rows, "row"), site.must({"drain"}).seconds, "INSERTs of 5,000 rows", theirs);
  require_same(site, rows);
}

const Workload command_postgres{"write/command/postgres", [] { write_command(Backend::postgres); }};
const Workload command_timescale{"write/command/timescale", [] { write_command(Backend::timescale); }};
const Workload command_mysql{"write/command/mysql", write_on_mysql};
const Workload function_postgres{"write/function/postgres", [] { write_function(Backend::postgres); }};
const Workload function_timescale{"write/function/timescale", [] { write_function(Backend::timescale); }};

}  // namespace
}  // namespace ebbkeep::bench
