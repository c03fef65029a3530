#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <sstream>
#include <thread>

#include "core/text/text.h"
#include "core/time/format.h"
#include "tests/support/site.h"

// `./dev demo`: the real binary, on a throwaway server.
namespace ebbkeep::test {
namespace {

void heading(const std::string& text) {
  fmt::print("\n== {}\n", text);
}

void show(const Site& site, const std::vector<std::string>& arguments) {
  const Outcome outcome = site.must(arguments);
  fmt::print("$ ebbkeep {}\n{}{}", join(arguments, " "), outcome.out, outcome.err);
}

/// Without compressed chunks `ebbkeep.write_many()` has no reason to queue a row, so the rows are queued by hand.
void write_late_rows(Site& site, bool timescale) {
  const std::string rows =
      "jsonb_build_object('device_id', 51, 'measured_at', at, 'celsius', 21.5) AS reading, at "
      "FROM generate_series(now() - interval '20 days', now() - interval '15 days', '5 minutes') AS at";
  if (!timescale) {
    const Result queued = site.sql(
        "INSERT INTO ebbkeep.deferredwrites (tablename, targetdate, data) "
        "SELECT 'iot.readings', at, reading FROM (SELECT " +
        rows + ") late");
    return fmt::print("INSERT INTO ebbkeep.deferredwrites: {} queued\n", format_count(queued.affected));
  }
  const Row result = site.sql(
                             "SELECT written, queued FROM ebbkeep.write_many('iot.readings', "
                             "(SELECT jsonb_agg(reading) FROM (SELECT " +
                             rows + ") late))")
                         .rows.at(0);
  fmt::print("ebbkeep.write_many(): {} written directly, {} queued for compressed chunks\n",
             format_count(result["written"].integer()), format_count(result["queued"].integer()));
}

/// Applies the plan while an application inserts into the table that is being partitioned.
void ensure_under_writes(Site& site) {
  const std::int64_t before = site.count("page_views");
  std::int64_t written = 0;
  Duration longest{};
  std::optional<Failure> failure;
  std::jthread application([&, db = site.connect()](const std::stop_token& stop) {
    for (; !stop.stop_requested() && !failure; ++written) {
      const auto start = std::chrono::steady_clock::now();
      failure = failure_of([&] { db->run("INSERT INTO page_views (path) VALUES ('/')"); });
      longest = std::max(longest, std::chrono::ceil<Duration>(std::chrono::steady_clock::now() - start));
      std::this_thread::sleep_for(std::chrono::milliseconds{2});
    }
  });
  show(site, {"ensure"});
  application = {};
  if (failure) throw std::runtime_error("an insert failed: " + failure->message);
  if (site.count("page_views") != before + written) throw std::runtime_error("page_views has lost rows");

  heading("page_views was partitioned while an application wrote to it");
  fmt::print("{} succeeded; the slowest took {}\n", counted(written, "insert"), format_duration(longest));
  fmt::print("{}\n",
             site.text("SELECT format('%-20s %s', relname, pg_get_expr(relpartbound, oid)) FROM pg_class "
                       "JOIN pg_inherits ON inhrelid = oid WHERE inhparent = 'page_views'::regclass ORDER BY oid"));
}

/// Prints a line of the backlog, and tells whether the daemon's work is done.
bool show_backlog(Site& site) {
  const std::int64_t expired =
      site.count("api_requests WHERE requested_at < now() - interval '60 days 1 hour' AND NOT legal_hold");
  const std::int64_t queued = site.number("SELECT ebbkeep.pending()");
  const std::int64_t buckets = site.count("reports.readings_hourly");
  fmt::print("{:>16} {:>16} {:>16} {:>16}\n", format_count(expired), format_count(site.count("iot.readings")),
             format_count(queued), format_count(buckets));
  std::this_thread::sleep_for(std::chrono::milliseconds{700});
  // A chunk stays until all of it has expired.
  return expired == 0 && queued == 0 && buckets > 0 &&
         site.count("iot.readings WHERE measured_at < now() - interval '38 days'") == 0;
}

void show_metrics(const Daemon& daemon) {
  std::istringstream lines{daemon.scrape()};
  for (std::string line; std::getline(lines, line);) {
    for (const std::string family : {"database_up", "retention_", "deferred_", "compression_ratio"}) {
      if (line.starts_with("ebbkeep_" + family)) fmt::print("{}\n", line);
    }
  }
}

void wait_for_interrupt(const Site& site, const Daemon& daemon) {
  heading("Still running. Try these in another terminal, and press Ctrl-C here to remove it all");
  fmt::print("psql {}\ncurl http://127.0.0.1:{}/metrics\nexport EBBKEEP_CONFIG={}\n{} status\n", site.url(),
             daemon.port(), site.config_file().string(), binary().string());
  fmt::print("$EDITOR $EBBKEEP_CONFIG && kill -HUP {}\n", daemon.pid());
  pause();
}

void demonstrate(bool keep) {
  const bool timescale = available(Backend::timescale);
  heading(timescale ? "Starting a throwaway PostgreSQL with TimescaleDB"
                    : "Starting a throwaway PostgreSQL (TimescaleDB is not installed, so nothing is compressed)");
  Site site{timescale ? Backend::timescale : Backend::postgres};
  site.sql(read_file(source_folder() / "tests/demo/data.sql"));
  site.configure(read_file(source_folder() / "tests/demo/tables.toml"));
  fmt::print("{}", read_file(site.config_file()));

  heading("The plan");
  show(site, {"ensure", "--dry-run"});
  heading("Applying it");
  ensure_under_writes(site);

  heading("A thermometer that was offline sends five days of old readings");
  if (timescale) {
    eventually([&] { return site.count("timescaledb_information.chunks WHERE is_compressed") >= 3; },
               std::chrono::seconds{15});
  }
  write_late_rows(site, timescale);

  heading("The daemon works the backlog off");
  fmt::print("{:>16} {:>16} {:>16} {:>16}\n", "expired requests", "readings", "queued rows", "hourly buckets");
  show_backlog(site);
  Daemon daemon{site, "retention_every = \"1 minute\""};
  const bool done = eventually([&] { return show_backlog(site); }, std::chrono::minutes{3});
  heading("Its log");
  fmt::print("{}", daemon.process().output());
  if (!done) throw std::runtime_error("the daemon did not finish its work");
  heading("Some of its metrics");
  show_metrics(daemon);
  heading("The result");
  show(site, {"status"});

  if (keep) wait_for_interrupt(site, daemon);
  if (daemon.stop() != 0) throw std::runtime_error("the daemon did not stop cleanly");
  heading("Done. The server and its data are removed; `./dev demo --keep` leaves them running");
}

}  // namespace
}  // namespace ebbkeep::test

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const bool keep = argc == 2 && std::string{argv[1]} == "--keep";
  if (argc > 1 && !keep) {
    fmt::print(stderr, "usage: ./dev demo [--keep]\n");
    return 64;
  }
  try {
    ebbkeep::test::demonstrate(keep);
  } catch (const std::exception& error) {
    fmt::print(stderr, "demo: {}\n", error.what());
    return 1;
  }
}
