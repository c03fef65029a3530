// Every command, SQL function and timer, on a small table and on one 200 times as large.
#include <algorithm>
#include <ctime>
#include <fstream>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/text.h"
#include "tests/bench/bench.h"
#include "tests/support/aging.h"
#include "tests/support/late_rows.h"

namespace ebbkeep::bench {
namespace {

using namespace test;

/// A table of 60 days that keeps 30, with an hourly aggregate. A twentieth as many rows come late, for 20 days ago.
class Tour {
 public:
  Tour(Backend backend, std::int64_t rows) : site_(server(backend), backend), late_(rows / 20) {
    site_.sql(fmt::format(
        "CREATE TABLE t (device int NOT NULL, at {} NOT NULL, value double precision, PRIMARY KEY (device, at));"
        "INSERT INTO t SELECT n % 100, {}, n % 97 FROM {}; CREATE INDEX t_at ON t (at)",
        instant_type(site_), ago(site_, fmt::format("({} - n) * {:.6f}", rows, 60.0 * day / static_cast<double>(rows))),
        series(site_, rows)));
    site_.sql(site_.mysql() ? "ANALYZE TABLE t" : "VACUUM ANALYZE t");
    // The native jobs would do part of the work, at moments of their own.
    if (compresses()) site_.admin("SELECT _timescaledb_functions.stop_background_workers()");
    declare("device");
  }

  std::vector<std::pair<std::string, double>> run() {
    for (const char* words : {"check", "import", "ensure --dry-run", "ensure --in-place", "refresh"}) command(words);
    if (compresses())
      site_.sql("SELECT compress_chunk(c, true) FROM show_chunks('t', older_than => interval '7 days') c");
    command("purge --dry-run");
    command("purge --all");
    queue_late_rows();
    for (const char* words : {"status", "doctor", "drain --status", "drain --show-failed"}) command(words);
    if (!site_.mysql()) functions();
    command("drain");
    times_.emplace_back("write, late rows", site_.must({"write", "t", late_file()}).seconds);
    site_.must({"drain"});
    if (compresses()) {
      command("advise t");
      declare("");
      command("recompress t");
    }
    command("cleanup t");
    for (const char* words : {"pause", "resume", "history"}) command(words);
    if (site_.mysql() || site_.backend() == Backend::postgres)
      for (const char* words : {"reclaim t --dry-run", "reclaim t"}) command(words);
    timers();
    archive();
    for (const char* words : {"forget t", "uninstall --dry-run", "uninstall --yes"}) command(words);
    return times_;
  }

 private:
  [[nodiscard]] bool compresses() const { return site_.backend() == Backend::timescale; }

  void declare(const std::string& segmentby) {
    site_.configure(keeps_30_days("t", fmt::format(R"(chunk_interval = "1 day"
compress_after = "7 days"
segmentby = "{}"
deferred_writes = true
conflict = ["device", "at"]
[aggregates.hourly]
source = "t"
bucket = "1 hour"
start_offset = "3 hours"
schedule_interval = "1 second"
group_by = ["device"]
columns = {{ mean = 'avg(value)' }})",
                                                   segmentby)));
  }

  void command(const std::string& line) {
    std::vector<std::string> words;
    for (const std::string_view word : split_at(line, ' ')) words.emplace_back(word);
    const Outcome outcome = site_.ebbkeep(words);
    require(outcome.status == 0 || line == "doctor", line + ": " + outcome.out + outcome.err);
    times_.emplace_back(line, outcome.seconds);
  }

  void queue_late_rows() {
    site_.sql(fmt::format(R"(INSERT INTO {0} (tablename, targetdate, data) SELECT 't', {1},
                             concat('{{"device":', n % 100, ',"value":1,"at":', {2} + n, '}}'){3} FROM {4})",
                          queue_table(site_), days_ago(site_, 20), late_start(), site_.mysql() ? "" : "::jsonb",
                          series(site_, late_)));
  }

  std::string late_file() {
    std::string path = site_.folder().path() / "late.jsonl";
    std::ofstream file(path);
    for (std::int64_t n = 0; n < late_; ++n) {
      file << fmt::format(R"({{"device":{},"value":2,"at":{}}})", n % 100, late_start() - day + n) << '\n';
    }
    return path;
  }

  static std::int64_t late_start() { return std::time(nullptr) - 20 * day; }

  /// With the late rows waiting. Each figure is the median of eleven calls.
  void functions() {
    const std::string row = "jsonb_build_object('device', {}, 'value', 3, 'at', clock_timestamp(){})";
    const auto one = [&](const char* shift) { return fmt::format(fmt::runtime("write('t', " + row + ")"), 1, shift); };
    const std::vector<std::pair<std::string, std::string>> calls{
        {"write()", one("")},
        {"write(), a late row", one(" - interval '20 days'")},
        {"write_many(), 1,000 rows",
         fmt::format(fmt::runtime("write_many('t', (SELECT jsonb_agg(" + row + ") FROM generate_series(1, 1000) n))"),
                     "n", "")}};
    for (const auto& [name, call] : calls) function(name, call);
    for (const std::string name :
         {"write_cutoff", "pending", "failed", "retry_failed", "has_hypertable", "is_compression_enabled",
          "has_compression_policy", "has_retention_policy", "primary_key_columns"}) {
      function(name + "()", name + "('t')");
    }
    function("tables_with_pending_rows()", "tables_with_pending_rows()");
  }

  void function(const std::string& name, const std::string& call) {
    times_.emplace_back(name, median_of(11, [&] { site_.sql("SELECT ebbkeep." + call); }));
  }

  /// A table of the surviving rows is partitioned, and half of it is archived to files and restored.
  void archive() {
    site_.sql("CREATE TABLE log AS SELECT * FROM t; CREATE INDEX log_at ON log (at)");
    site_.configure(fmt::format(R"([tables.log]
time_column = "at"
time_zone = "UTC"
retention = "15 days"
partition_interval = "1 day"
archive_to = "file://{}")",
                                (site_.folder().path() / "archive").string()));
    times_.emplace_back("ensure, partitioning", site_.must({"ensure", "--in-place"}).seconds);
    times_.emplace_back("purge --all, to files", site_.must({"purge", "--all"}).seconds);
    for (const char* words : {"restore log --verify", "restore log --into restored"}) command(words);
  }

  /// With nothing left to do but refresh the window: the mean of a few runs.
  void timers() {
    Daemon daemon(site_);
    for (const std::string task : {"sample", "drift", "retention", "drain", "refresh"}) {
      if (compresses() && task == "refresh") continue;  // A native job does it.
      const auto figure = [&](const char* part) {
        return daemon.metric(fmt::format("task_duration_seconds_{}{{task=\"{}\"}}", part, task)).value_or(0);
      };
      const int runs = task == "retention" || task == "drain" ? 1 : 5;  // An idle table is skipped after its first.
      require(eventually([&] { return figure("count") >= runs; }), task + " runs:\n" + daemon.process().output());
      times_.emplace_back("the " + task + " timer", figure("sum") / figure("count"));
    }
  }

  Site site_;
  std::int64_t late_;
  std::vector<std::pair<std::string, double>> times_;
};

void tour(Backend backend) {
  if (!available(backend)) return;
  const auto small = Tour(backend, scaled(20'000)).run();
  const auto large = Tour(backend, scaled(4'000'000)).run();
  for (std::size_t i = 0; i < small.size(); ++i) {
    note(small[i].first, fmt::format("{:9.1f} ms {:9.1f} ms", small[i].second * 1000, large[i].second * 1000));
  }
}

const Workload workloads[] = {{"interfaces/postgres", [] { tour(Backend::postgres); }},
                              {"interfaces/timescale", [] { tour(Backend::timescale); }},
                              {"interfaces/apache", [] { tour(Backend::apache); }},
                              {"interfaces/mysql", [] { tour(Backend::mysql); }}};

}  // namespace
}  // namespace ebbkeep::bench
