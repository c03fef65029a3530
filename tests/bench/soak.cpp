#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <iterator>
#include <thread>

#include "tests/bench/bench.h"
#include "tests/support/archives.h"
#include "tests/support/backlog.h"
#include "tests/support/relay.h"

// Ten minutes (times --scale) of a daemon with 100 tables, under a trickle of work and a fault every ten seconds.
namespace ebbkeep::bench {
namespace {

using namespace test;

constexpr int tables = 100;
constexpr int fault_every = 10;
constexpr std::int64_t most_kilobytes = 30'000;
constexpr std::int64_t most_allocated_kilobytes = 15'000;

struct Footprint {
  std::int64_t resident_kilobytes = 0;
  std::int64_t allocated_kilobytes = 0;
  std::int64_t descriptors = 0;

  void include(const Footprint& other) {
    resident_kilobytes = std::max(resident_kilobytes, other.resident_kilobytes);
    allocated_kilobytes = std::max(allocated_kilobytes, other.allocated_kilobytes);
    descriptors = std::max(descriptors, other.descriptors);
  }
};

void report(const std::string& when, const Footprint& most) {
  note(when, fmt::format("{} kB resident, {} kB of it allocated, {} descriptors", most.resident_kilobytes,
                         most.allocated_kilobytes, most.descriptors));
  require(most.allocated_kilobytes < most_allocated_kilobytes, "it allocates under 15 MB");
}

std::int64_t status_field(int pid, const std::string& label) {
  const std::string status = read_file(fmt::format("/proc/{}/status", pid));
  return std::stoll(status.substr(status.find(label) + label.size()));
}

Footprint footprint(int pid) {
  return {status_field(pid, "VmRSS:"), status_field(pid, "RssAnon:"),
          std::distance(std::filesystem::directory_iterator{fmt::format("/proc/{}/fd", pid)}, {})};
}

/// The most of each in a quarter of the run.
Footprint peak(const std::vector<Footprint>& samples, std::size_t quarter) {
  Footprint most;
  for (std::size_t index = samples.size() * quarter / 4; index < samples.size() * (quarter + 1) / 4; ++index) {
    most.include(samples[index]);
  }
  return most;
}

void declare(Site& site) {
  const char* time = site.mysql() ? "datetime" : "timestamptz";
  site.sql(fmt::format(
      "CREATE TABLE archive (id integer, ts {0} NOT NULL); CREATE TABLE late (id integer, ts {0} NOT NULL)", time));
  std::string toml = R"(
[tables.late]
time_column = "ts"
deferred_writes = true
[aggregates.late_hourly]
source = "late"
bucket = "1 hour"
schedule_interval = "5 seconds"
columns = { n = 'count(*)' }
)";
  // `parted` loses a partition every ten seconds. `unparted` gets the same rows, and is not declared.
  for (const char* table : {"filed", "parted", "unparted"})
    site.sql(fmt::format("CREATE TABLE {} (id integer, ts {} NOT NULL, PRIMARY KEY (ts, id))", table, time));
  toml += "[tables.filed]\ntime_column = 'ts'\nretention = '30 days'\n" + to_folder(site);
  toml += fmt::format("[tables.parted]\ntime_column = 'ts'\nretention = '20 s'\npartition_interval = '10 s'\n{}",
                      site.mysql() ? "time_zone = 'UTC'\n" : "");
  for (int table = 1; table < tables; ++table) {
    site.sql(fmt::format(
        "CREATE TABLE t{0} (id integer PRIMARY KEY, ts {1} NOT NULL); CREATE INDEX t{0}_ts ON t{0} (ts)", table, time));
    toml +=
        fmt::format("[tables.t{}]\ntime_column = \"ts\"\nretention = \"30 days\"\narchive_to = \"archive\"\n", table);
  }
  site.configure(toml);
  site.must({"ensure"});
}

/// Rows to expire and to keep, and one to drain.
void feed(Site& site, int id) {
  site.sql(fmt::format(R"(INSERT INTO filed VALUES ({0}, now() - INTERVAL '100' DAY), (-{0}, now());
                          INSERT INTO unparted VALUES ({0}, now());
                          INSERT INTO parted SELECT * FROM unparted WHERE id = {0})",
                       id));
  site.sql(fmt::format(R"(INSERT INTO t{1} VALUES ({0}, now() - INTERVAL '100' DAY), (-{0}, now());
                          INSERT INTO {2} (tablename, targetdate, data)
                          VALUES ('late', now(), concat('{{"id": {0}, "ts": "', now(), '"}}'){3}))",
                       id, 1 + id % (tables - 1), queue_table(site.mysql() ? Dialect::mysql : Dialect::postgres),
                       site.mysql() ? "" : "::json"));
}

void cause_fault(int number, DatabaseServer& server, Site& site, Relay& relay, Daemon& daemon) {
  if (number % 6 == 0) {
    server.crash();
    server.start();
    site.reconnect();
  } else if (number % 6 == 3) {
    relay.freeze();
  } else {
    site.folder().write("ebbkeep.d/edit.toml",
                        fmt::format("[tables.t1]\n{} = {}", number % 2 == 0 ? "batch" : "bacth", number));
    daemon.process().signal(SIGHUP);
  }
}

/// Pauses for two of every six faults, and checks that nothing is deleted meanwhile.
class Pauses {
 public:
  explicit Pauses(Site& site) : site_(site) {}

  void after_fault(int number) {
    if (number % 6 == 2) {
      site_.must({"pause"});
      removed_ = removed_rows();
    } else if (number % 6 == 4) {
      end();
    }
  }

  void end() {
    if (!removed_) return;
    require(removed_rows() == removed_, "no row is deleted during a pause");
    site_.must({"resume"});
    removed_.reset();
  }

 private:
  /// Each table has had as many rows as `unparted`, or twice as many.
  std::string removed_rows() {
    const std::int64_t fed = site_.count("unparted");
    return fmt::format("{} {} {}", site_.count("archive"), 2 * fed - site_.count("filed"), fed - site_.count("parted"));
  }

  Site& site_;
  std::optional<std::string> removed_;
};

void check_files(Site& site, std::int64_t rows) {
  const std::string staged = site.mysql() ? "ebbkeep_staged_files" : "ebbkeep.staged_files";
  eventually([&] { return site.count("filed") == rows && site.count(staged) == 0; }, std::chrono::minutes{3});
  site.must({"restore", "filed", "--into", "back"});
  require(site.count("filed WHERE id < 0") == rows &&
              site.text("SELECT count(*), count(DISTINCT id), min(id) FROM back") == fmt::format("{0}|{0}|1", rows),
          "the files hold each expired row once, and no other");
}

void check_rows(Site& site, std::int64_t rows) {
  for (const std::string table : {"archive", "late"}) {
    eventually([&] { return site.count(table) >= rows; }, std::chrono::minutes{3});
    const std::string counts = site.text("SELECT count(*), count(DISTINCT id) FROM " + table);
    require(counts == fmt::format("{0}|{0}", rows),
            fmt::format("{} should hold {} rows once each, not {}", table, rows, counts));
  }
  std::int64_t kept = 0;
  for (int table = 1; table < tables; ++table) kept += site.count(fmt::format("t{} WHERE id < 0", table));
  require(kept == rows, "every current row is kept");
}

void soak(Backend backend) {
  DatabaseServer server{backend};
  Site site{server, backend};
  declare(site);
  Relay relay{server.port()};
  site.redirect(site.url_at(relay.port()));
  Daemon daemon{site,
                "retention_every = \"5 s\"\ndrain_every = \"2 s\"\ndrift_every = \"5 s\"\nsample_every = \"2 s\""};

  const auto seconds = static_cast<int>(std::max<std::int64_t>(scaled(600), 4));
  std::vector<Footprint> samples;
  Pauses pauses(site);
  for (int second = 1; second <= seconds; ++second) {
    feed(site, second);
    if (second % fault_every == 0) {
      cause_fault(second / fault_every, server, site, relay, daemon);
      pauses.after_fault(second / fault_every);
    }
    require(site.count("unparted WHERE ts > now() - INTERVAL '19' SECOND AND id NOT IN (SELECT id FROM parted)") == 0,
            "no partition is dropped early");
    std::this_thread::sleep_for(std::chrono::seconds{1});
    require(!daemon.scrape().empty(), "/metrics answers:\n" + daemon.process().output());
    samples.push_back(footprint(daemon.pid()));
  }
  site.folder().write("ebbkeep.d/edit.toml", "");
  pauses.end();
  check_rows(site, seconds);
  check_files(site, seconds);
  require(eventually([&] { return site.count("parted") == 0; }, std::chrono::minutes{3}), "expired partitions go");
  require(daemon.stop() == 0, "the daemon stops cleanly");

  note("faults", fmt::format("{} in {} s; no row lost or repeated", seconds / fault_every, seconds));
  for (std::size_t quarter = 0; quarter < 4; ++quarter) {
    report(fmt::format("most in quarter {}", quarter + 1), peak(samples, quarter));
  }
  const Footprint warm = peak(samples, 1);
  const Footprint last = peak(samples, 3);
  require(last.resident_kilobytes <= warm.resident_kilobytes + 1'000 && last.descriptors <= warm.descriptors + 4,
          "memory and descriptors are flat");
  require(
      std::ranges::all_of(samples, [](const Footprint& sample) { return sample.resident_kilobytes < most_kilobytes; }),
      "memory stays under 30 MB");
}

/// The same daemon, with two million rows to drain into compressed chunks.
void backlog() {
  if (!available(Backend::timescale)) return;
  Site site{server(Backend::timescale), Backend::timescale};
  declare(site);
  site.folder().write("ebbkeep.d/late.toml", "[tables.late]\nchunk_interval = '7 days'\ncompress_after = '7 days'");
  site.must({"ensure"});
  const std::string rows = fmt::format(
      "n AS id, now() - interval '40 days' + n % 1000003 * interval '2 s' AS ts FROM generate_series(1, {}) n",
      scaled(2'000'000));
  site.sql("INSERT INTO late SELECT " + rows +
           " WHERE n % 2 = 0; SELECT compress_chunk(c, true) FROM show_chunks('late') c");
  site.sql(
      "INSERT INTO ebbkeep.deferredwrites (tablename, targetdate, data) SELECT 'late', ts, to_jsonb(r) FROM (SELECT " +
      rows + ") r");
  Daemon daemon{site, "retention_every = \"5 s\"\ndrift_every = \"5 s\"\nsample_every = \"2 s\""};
  Footprint most;
  const auto drained = [&] {
    most.include(footprint(daemon.pid()));
    return daemon.metric(R"(deferred_written_rows_total{table="late"})") == scaled(2'000'000);
  };
  require(eventually(drained, std::chrono::minutes{5}), "the backlog is drained");
  report("most, while draining", most);
  require(status_field(daemon.pid(), "VmHWM:") < most_kilobytes, "memory stays under 30 MB");
}

const Workload draining{"soak/backlog", backlog};
const Workload postgres{"soak/postgres", [] { soak(Backend::postgres); }};
const Workload mysql{"soak/mysql", [] { soak(Backend::mysql); }};

}  // namespace
}  // namespace ebbkeep::bench
