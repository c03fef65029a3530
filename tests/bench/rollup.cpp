#include <algorithm>

#include <fmt/core.h>

#include "config/load.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/catalog/inspect.h"
#include "tests/bench/bench.h"

namespace ebbkeep::bench {
namespace {

using test::Backend;

struct Shape {
  std::int64_t rows = 4'000'000;
  int devices = 200;
  int period = 240;  ///< Seconds between two readings of a device.
  bool indexed = true;
  bool targeted = true;
};

void load(test::Site& site, const Shape& shape) {
  const std::int64_t rows = scaled(shape.rows);
  const std::int64_t age = rows / shape.devices * shape.period;
  if (site.mysql()) {
    site.sql(fmt::format(
        "CREATE TABLE readings (id BIGINT AUTO_INCREMENT PRIMARY KEY, at DATETIME NOT NULL, device INT NOT NULL, "
        "value DOUBLE, note VARCHAR(80){4}); CREATE TABLE digits (d INT); "
        "INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9); "
        "CREATE TABLE thousand SELECT a.d * 100 + b.d * 10 + c.d AS d FROM digits a, digits b, digits c; "
        "INSERT INTO readings (at, device, value, note) SELECT NOW() - INTERVAL {1} - n DIV {2} * {3} SECOND, n % {2}, "
        "n % 977, REPEAT('x', 60) FROM (SELECT a.d * 1000000 + b.d * 1000 + c.d AS n FROM thousand a, thousand b, "
        "thousand c WHERE a.d * 1000000 < {0}) numbers WHERE n < {0} ORDER BY n; ANALYZE TABLE readings",
        rows, age, shape.devices, shape.period, shape.indexed ? ", KEY (at)" : ""));
    return;
  }
  site.sql(
      "CREATE TABLE readings (id bigint, at timestamptz NOT NULL, device integer NOT NULL, value float8, note text)");
  if (site.backend() != Backend::postgres) site.sql("SELECT create_hypertable('readings', 'at')");
  site.sql(
      fmt::format("INSERT INTO readings SELECT n, now() - ({1} - n / {2} * {3}) * interval '1 second', n % {2}, "
                  "n % 977, repeat('x', 60) FROM generate_series(0, {0} - 1) n",
                  rows, age, shape.devices, shape.period));
  if (site.backend() == Backend::postgres && shape.indexed) site.sql("CREATE INDEX ON readings (at)");
  site.sql("VACUUM ANALYZE readings");
  site.admin("CHECKPOINT");
}

/// MySQL has no materialized views, so its users empty a summary table and fill it again.
double time_full_refresh(test::Site& site) {
  const bool continuous = site.backend() == Backend::timescale;
  const std::string query = fmt::format(
      "SELECT {} AS bucket, device, count(*) AS samples, avg(value) AS mean, max(value) AS peak FROM readings GROUP BY "
      "1, 2",
      site.mysql() ? "CAST(DATE_FORMAT(at, '%Y-%m-%d %H:00:00') AS DATETIME)"
      : continuous ? "time_bucket('1 hour', at)"
                   : "date_trunc('hour', at)");
  if (continuous) {
    site.sql("CREATE MATERIALIZED VIEW whole WITH (timescaledb.continuous) AS " + query + " WITH NO DATA");
    return timed([&] { site.sql("CALL refresh_continuous_aggregate('whole', NULL, NULL)"); });
  }
  site.sql(site.mysql()
               ? "CREATE TABLE whole (KEY (bucket)) " + query + " LIMIT 0"
               : "CREATE MATERIALIZED VIEW whole AS " + query + " WITH NO DATA; CREATE INDEX ON whole (bucket)");
  return timed([&] {
    site.sql(site.mysql() ? "TRUNCATE whole; INSERT INTO whole " + query : "REFRESH MATERIALIZED VIEW whole");
  });
}

/// As the daemon's timer runs it: on an open connection, with the catalog at hand.
double time_scheduled_refresh(const test::Site& site) {
  const Config config = load_config({.file = site.config_file()}).config;
  const std::unique_ptr<Connection> db = connect(config.database, config.limits.lock_timeout, {});
  Session session{*db, config, {}};
  const Catalog catalog = inspect(session);
  return median_of(7, [&] {
    const RefreshReport report = refresh_due(session, catalog, config.aggregates.front());
    require(report.steps == 1 && !report.error, "the scheduled refresh was not one step: " + to_string(report));
  });
}

void rollup(Backend backend, const Shape& shape) {
  if (!test::available(backend)) return;
  test::Site site(server(backend), backend);
  load(site, shape);
  // A schedule of next to nothing makes every call due, but would keep a native job running.
  site.configure(std::string(R"toml([tables.readings]
time_column = "at"
[aggregates.hourly]
source = "readings"
bucket = "1 hour"
group_by = ["device"]
columns = { samples = "count(*)", mean = "avg(value)", peak = "max(value)" }
start_offset = "3 hours"
end_offset = "1 hour"
)toml") + (backend == Backend::timescale ? "" : "schedule_interval = \"1 ms\""));
  const double whole = time_full_refresh(site);
  const auto target = [&](double ratio) { return shape.targeted ? std::optional(ratio) : std::nullopt; };

  const auto refresh = [&] { site.must({"refresh"}); };
  site.must({"ensure"});
  compare("first fill", timed(refresh), "full refresh", whole, target(1 / 1.5));
  compare("refresh command", median_of(7, refresh), "full refresh", whole, target(50));
  if (backend != Backend::timescale) {
    compare("scheduled refresh", time_scheduled_refresh(site), "full refresh", whole, target(50));
  }

  const std::int64_t buckets = site.count("whole WHERE bucket <= (SELECT max(bucket) FROM hourly)");
  require(
      buckets > 0 && site.count("hourly") == buckets &&
          site.count("hourly h JOIN whole w USING (bucket, device, samples, peak) WHERE abs(h.mean - w.mean) < 1e-6") ==
              buckets,
      "the aggregate differs from the full refresh");
}

// The small tables have as many rows in the window as the large ones, so a refresh should take as long.
constexpr Shape small{.rows = 400'000, .targeted = false};
constexpr Shape dense{.period = 30, .targeted = false};

const Workload postgres{"rollup/postgres/index", [] { rollup(Backend::postgres, {}); }};
const Workload postgres_small{"rollup/postgres/small", [] { rollup(Backend::postgres, small); }};
const Workload postgres_dense{"rollup/postgres/dense", [] { rollup(Backend::postgres, dense); }};
const Workload postgres_unindexed{"rollup/postgres/no-index",
                                  [] { rollup(Backend::postgres, {.indexed = false, .targeted = false}); }};
const Workload apache{"rollup/apache", [] { rollup(Backend::apache, {.targeted = false}); }};
const Workload continuous{"rollup/timescale", [] { rollup(Backend::timescale, {.targeted = false}); }};
const Workload mysql{"rollup/mysql/index", [] { rollup(Backend::mysql, {}); }};
const Workload mysql_small{"rollup/mysql/small", [] { rollup(Backend::mysql, small); }};

}  // namespace
}  // namespace ebbkeep::bench
