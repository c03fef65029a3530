#include <fmt/core.h>

#include <csignal>
#include <set>

#include "tests/bench/bench.h"
#include "tests/support/twin_writers.h"

namespace ebbkeep::bench {
namespace {

using namespace test;

void load(Site& site, std::int64_t rows, const std::string& chunk_interval, const std::string& change) {
  create_readings(site, scaled(rows));
  site.sql(change);
  site.configure(fmt::format("[tables.app.readings]\ntime_column = \"at\"\nchunk_interval = \"{}\"\n", chunk_interval));
  site.admin("CHECKPOINT");
}

double migrate(Site& site, const std::string& chunk_interval) {
  return timed([&] {
    site.sql(
        "SELECT create_hypertable('app.readings', 'at', chunk_time_interval => $1::interval, migrate_data => true)",
        {chunk_interval});
  });
}

void idle(std::int64_t rows, const std::string& chunk_interval, const std::string& change, std::optional<double> target,
          int rounds = 1) {
  if (!available(Backend::timescale)) return;
  std::set<std::string> checksums;
  const auto convert = [&](const std::function<double(Site&)>& method) {
    Site site(server(Backend::timescale), Backend::timescale);
    load(site, rows, chunk_interval, change);
    const double seconds = method(site);
    checksums.insert(checksum(site, "app.readings"));
    return seconds;
  };
  const std::vector<double> seconds =
      in_turns(rounds, {[&] { return convert([](Site& site) {
                                return site.must({"ensure", "--online"}).seconds;
                              }); },
                        [&] { return convert([&](Site& site) { return migrate(site, chunk_interval); }); }});
  compare("ensure --online", seconds[0], "migrate_data", seconds[1], target);
  require(checksums.size() == 1, "the rows differ");
}

void under_writes(std::int64_t rows, const std::string& chunk_interval, bool killed) {
  if (!available(Backend::timescale)) return;
  Site site(server(Backend::timescale), Backend::timescale);
  load(site, rows, chunk_interval, "SELECT");
  TwinWriters writers(site, 4, 1);
  require(writers.commits(100), "the writers do not run");
  const double seconds = timed([&] {
    if (killed) {
      Process first = site.start({"ensure", "--online"});
      require(eventually([&] { return site.count("timescaledb_information.chunks") >= 10; }), "no copy began");
      first.end(SIGKILL);
    }
    site.must({"ensure", "--online"});
  });
  require(writers.commits(100), "the writers stopped");
  writers.stop();
  require(writers.errors().empty(), "a write failed");
  require(checksum(site, "app.readings") == checksum(site, "twin"), "the rows differ from the twin's");
  note("ensure --online", fmt::format("{:.1f} s, beside {} transactions", seconds, writers.committed()));
  compare("longest write", writers.longest_seconds(), "the limit", 0.5, 1);
}

const std::string no_foreign_key = "ALTER TABLE app.readings DROP CONSTRAINT readings_device_fkey";

const Workload plain{"online/idle/plain", [] { idle(4'000'000, "1 day", no_foreign_key, 2.5, 3); }};
const Workload foreign_key{"online/idle/foreign-key", [] { idle(2'000'000, "7 days", "SELECT", 2); }};
const Workload indexed{
    "online/idle/secondary-indexes", [] {
      idle(4'000'000, "7 days",
           no_foreign_key + "; CREATE INDEX ON app.readings (device, at DESC); CREATE INDEX ON app.readings (note)", 2);
    }};
const Workload small{"online/idle/small", [] { idle(100'000, "7 days", no_foreign_key, std::nullopt); }};
const Workload shuffled{
    "online/idle/keyless-shuffled", [] {
      idle(2'000'000, "6 hours",
           no_foreign_key +
               ", DROP CONSTRAINT readings_pkey; CREATE INDEX shuffle ON app.readings (hashint8(id)); "
               "CLUSTER app.readings USING shuffle; DROP INDEX app.shuffle",
           std::nullopt);
    }};
const Workload writes{"online/writes/steady", [] { under_writes(4'000'000, "1 day", false); }};
const Workload kill{"online/writes/killed", [] { under_writes(5'000'000, "1 day", true); }};
const Workload chunks{"online/writes/many-chunks", [] { under_writes(1'000'000, "1 hour", false); }};

}  // namespace
}  // namespace ebbkeep::bench
