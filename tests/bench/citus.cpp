// `purge --all` on a distributed table, beside one unbatched DELETE.
#include <fmt/core.h>

#include "tests/bench/bench.h"
#include "tests/support/aging.h"
#include "tests/support/clusters.h"

namespace ebbkeep::bench {
namespace {

using namespace test;

/// The seconds that a method takes on a fresh table, half of which has expired.
double measure(CitusCluster& cluster, int shards, const std::function<void(Site&)>& method) {
  const std::int64_t rows = scaled(4'000'000);
  const auto site = cluster.site();
  site->sql("CREATE TABLE t (id bigint, at timestamptz NOT NULL, payload text) WITH (autovacuum_enabled = false)");
  site->sql(fmt::format("SELECT create_distributed_table('t', 'id', shard_count => {})", shards));
  site->sql(
      fmt::format("INSERT INTO t SELECT n, now() - (59 - 56.0 * n / {0} - CASE WHEN n > {0} / 2 THEN 2 ELSE 0 END) "
                  "* interval '24 hours', repeat('x', 64) FROM generate_series(1, {0}) n",
                  rows));
  site->sql("ALTER TABLE t ADD PRIMARY KEY (id)");
  site->sql("CREATE INDEX ON t (at)");
  site->sql("VACUUM ANALYZE t");
  site->configure(keeps_30_days("t"));
  site->must({"ensure"});
  const double seconds = timed([&] { method(*site); });
  require(site->count("t") == rows - rows / 2, "the wrong rows are left");
  return seconds;
}

void purge_shards() {
  if (!CitusCluster::available()) return;
  CitusCluster cluster({.settings = {"shared_buffers=512MB"}, .durable = true});
  const auto purge = [](Site& site) { site.must({"purge", "--all"}); };
  const auto unbatched = [](Site& site) { site.sql("DELETE FROM t WHERE at < now() - interval '30 days'"); };
  const double few = measure(cluster, 8, purge);
  compare("purge --all, 8 shards", few, "one DELETE", measure(cluster, 8, unbatched), 0.5);
  compare("purge --all, 80 shards", measure(cluster, 80, purge), "ten times 8 shards", 10 * few, 1);
}

const Workload shards{"citus/purge", purge_shards};

}  // namespace
}  // namespace ebbkeep::bench
