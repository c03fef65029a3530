#include <fmt/core.h>

#include <cmath>
#include <set>

#include "tests/bench/bench.h"
#include "tests/support/twin_writers.h"

namespace ebbkeep::bench {
namespace {

using namespace test;

const std::string declared_log = "[tables.log]\ntime_column = \"at\"\nretention = \"30 days\"\n";

/// Rows of about 120 bytes in the order of their time, with a key and two more indexes. No row is near the cutoff.
void load(Site& site, double expired_share) {
  const std::int64_t rows = scaled(4'000'000);
  site.sql(fmt::format(R"(
    CREATE TABLE log (id bigserial, at timestamptz NOT NULL, user_id integer, kind integer, message text);
    INSERT INTO log (at, user_id, kind, message)
    SELECT current_date - CASE WHEN i <= {1} THEN 60 ELSE 28 END + i * interval '28 days' / {0}, i % 5000, i % 7,
           repeat(md5(i::text), 2) FROM generate_series(1, {0}) AS i;
    ALTER TABLE log ADD PRIMARY KEY (id); CREATE INDEX ON log (at); CREATE INDEX ON log (user_id, kind))",
                       rows, std::llround(expired_share * static_cast<double>(rows))));
  site.sql("VACUUM ANALYZE log");
  site.configure(declared_log);
  site.admin("CHECKPOINT");
}

void repack(Site& site) {
  site.admin("CREATE EXTENSION pg_repack");
  must_run({{postgres_program("pg_repack"), "--no-order", "--table=log", "--host=127.0.0.1",
             fmt::format("--port={}", server(Backend::postgres).port()), "--username=postgres",
             "--dbname=" + site.database()}});
}

void delete_by_ctid(Site& site) {
  while (
      site.sql("DELETE FROM log WHERE ctid IN (SELECT ctid FROM log WHERE at < now() - interval '30 days' LIMIT 5000)")
          .affected > 0) {
  }
}

void idle(double expired_share, double target, std::optional<double> target_over_ctid_loop) {
  if (!needs_extension("pg_repack")) return;
  std::set<std::string> checksums;
  struct Figures {
    double seconds = 0;
    double bytes = 0;
  };
  const auto run = [&](const std::function<double(Site&)>& method) {
    Site site(server(Backend::postgres), Backend::postgres);
    load(site, expired_share);
    const Figures figures{method(site), static_cast<double>(site.number("SELECT pg_total_relation_size('log')"))};
    checksums.insert(checksum(site, "(SELECT id, user_id, kind, message FROM log)"));
    return figures;
  };
  double before = 0;
  double estimate = 0;
  const Figures ours = run([&](Site& site) {
    const Outcome plan = site.must({"reclaim", "log", "--dry-run", "--json"});
    before = static_cast<double>(plan.number("/bytes_before"));
    estimate = static_cast<double>(plan.number("/bytes_after"));
    return site.must({"reclaim", "log"}).seconds;
  });
  const Figures theirs = run([](Site& site) {
    return site.must({"purge", "--all"}).seconds + timed([&] { repack(site); });
  });
  compare("reclaim", ours.seconds, "purge --all, pg_repack", theirs.seconds, target);
  if (target_over_ctid_loop) {
    const Figures loop =
        run([](Site& site) { return timed([&] { delete_by_ctid(site); }) + timed([&] { repack(site); }); });
    compare("reclaim", ours.seconds, "ctid loop, pg_repack", loop.seconds, target_over_ctid_loop);
  }
  note("size afterwards", fmt::format("{:.0f} MB of {:.0f} MB, {:.2f} times pg_repack's", ours.bytes / 0x1p20,
                                      before / 0x1p20, ours.bytes / theirs.bytes));
  note("estimate", fmt::format("{:.2f} times the size afterwards, {:.2f} times the gain", estimate / ours.bytes,
                               (before - estimate) / (before - ours.bytes)));
  require(checksums.size() == 1, "the rows differ");
  require(ours.bytes <= 1.1 * theirs.bytes, "the table is over 1.1 times pg_repack's size");
  require(std::abs(estimate - ours.bytes) <= 0.2 * ours.bytes, "the estimate is over 20% off");
}

void under_writes() {
  Site site(server(Backend::postgres), Backend::postgres);
  create_readings(site, scaled(4'000'000));
  site.configure("");
  TwinWriters writers(site, 4, 1);
  require(writers.commits(100), "the writers do not run");
  const double seconds = site.must({"reclaim", "app.readings"}).seconds;
  require(writers.commits(100), "the writers stopped");
  writers.stop();
  require(writers.errors().empty(), "a write failed");
  require(checksum(site, "app.readings") == checksum(site, "twin"), "the rows differ from the twin's");
  note("reclaim", fmt::format("{:.1f} s, beside {} transactions", seconds, writers.committed()));
  compare("longest write", writers.longest_seconds(), "the limit", 0.5, 1);
}

const Workload mostly_expired{"reclaim/90-percent", [] { idle(0.9, 2.5, std::nullopt); }};
const Workload half_expired{"reclaim/50-percent", [] { idle(0.5, 1.3, 2); }};
const Workload writes{"reclaim/writes", under_writes};

}  // namespace
}  // namespace ebbkeep::bench
