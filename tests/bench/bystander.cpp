#include <algorithm>
#include <future>
#include <thread>

#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/bench/bench.h"
#include "tests/support/bystanders.h"

namespace ebbkeep::bench {
namespace {

using namespace test;

/// The application's longest transaction while ebbkeep converts where it can, fills an aggregate and purges.
void longest_wait(Backend backend) {
  if (!available(backend)) return;
  Bystanders bystanders(backend, {.old_rows = scaled(300'000), .durable = true});
  const std::string table = "[tables.events]\ntime_column = 'at'\nchunk_interval = '10 days'\n";
  const double seconds = timed([&] {
    bystanders.site().configure(table);
    bystanders.run({"ensure", "--online"});
    bystanders.site().configure(
        table +
        "retention = '30 days'\nkeep_where = 'kind = 6'\n"
        "[aggregates.daily]\nsource = 'events'\nbucket = '1 day'\ncolumns = { events = 'count(*)' }\n");
    bystanders.run({"ensure", "--fix"});
    bystanders.run({"purge", "--all"});
    bystanders.run({"refresh"});
  });
  const BystanderReport report = bystanders.finish();
  require(report.harm.empty(), join(report.harm, "; "));
  note("ebbkeep's work", fmt::format("{:.1f} s, beside {} transactions", seconds, report.transactions));
  compare("the application's longest wait", report.longest_wait, "the limit", 2, 1);
}

/// TimescaleDB's compression job meets a long reader while the daemon runs, and the application queues behind the job.
void behind_native_job() {
  using namespace std::chrono_literals;
  if (!available(Backend::timescale)) return;
  Site site(server(Backend::timescale), Backend::timescale);
  site.sql("CREATE TABLE t (id bigint NOT NULL, at timestamptz NOT NULL, PRIMARY KEY (id, at))");
  site.configure("[tables.t]\ntime_column = 'at'\nchunk_interval = '1 day'\ncompress_after = '7 days'\n");
  site.must({"ensure"});
  const std::string job = " WHERE hypertable_name = 't'";
  require(eventually([&] {
            return site.count("timescaledb_information.job_stats" + job +
                              " AND total_runs > 0 AND last_run_status IS NOT NULL") == 1;
          }),
          "the job has had its first run");
  site.sql(fmt::format("INSERT INTO t SELECT n, now() - (10 + n % 5) * interval '1 day' FROM generate_series(1, {}) n",
                       scaled(300'000)));
  const Daemon daemon(site, "drift_every = '1 hour'\nsample_every = '1 minute'");
  require(daemon.reaches(R"(table_state{state="ok",table="t"})", 1), "the daemon runs");

  std::stop_source stop;
  auto longest = std::async(std::launch::async, [&] {
    const auto db = site.connect();
    double seconds = 0;
    for (; !stop.stop_requested(); std::this_thread::sleep_for(20ms)) {
      seconds = std::max(
          seconds, timed([&] { db->run("INSERT INTO t VALUES (0, clock_timestamp()); SELECT FROM t WHERE id = -1"); }));
    }
    return seconds;
  });
  const auto reader = site.connect();
  reader->run("BEGIN; SELECT count(*) FROM t");
  site.sql("SELECT alter_job(job_id, next_start => now()) FROM timescaledb_information.jobs" + job);
  std::this_thread::sleep_for(12s);
  reader->run("COMMIT");
  bool compressed = false;
  const double catching_up = timed([&] {
    compressed = eventually([&] { return site.count("timescaledb_information.chunks WHERE is_compressed") == 5; });
  });
  stop.request_stop();
  require(compressed && daemon.logs("which kept other sessions waiting"), "the job gave way, and its work was done");
  note("all chunks compressed", fmt::format("{:.1f} s after a reader of 12 s had ended", catching_up));
  compare("the application's longest wait", longest.get(), "the limit", 2, 1);
}

const Workload native_job{"bystander/native-job", behind_native_job};
const Workload on_postgres{"bystander/postgres", [] { longest_wait(Backend::postgres); }};
const Workload on_timescale{"bystander/timescale", [] { longest_wait(Backend::timescale); }};
const Workload on_mysql{"bystander/mysql", [] { longest_wait(Backend::mysql); }};

}  // namespace
}  // namespace ebbkeep::bench
