#include <fmt/core.h>

#include "drivers/history/run_log.h"
#include "drivers/pause/pause.h"
#include "tests/bench/bench.h"
#include "tests/support/aging.h"

// What the pause check and the history cost a purge: one statement each in every batch.
namespace ebbkeep::bench {
namespace {

using namespace test;

void bookkeeping(Backend backend) {
  Site site{server(backend), backend};
  create_aged(site, "t", scaled(2'000'000), 1000);
  site.sql("CREATE INDEX t_at ON t (at)");
  site.configure(keeps_30_days("t") + "[daemon]\nworkers = 1\n");
  site.must({"ensure"});
  const Outcome purge = site.must({"purge", "--all", "--json"});
  const std::int64_t batches = purge.number("/tables/0/batches");
  const double batch_seconds = std::stod(purge.at("/tables/0/duration_seconds")) / static_cast<double>(batches);

  const Config config{.database = parse_endpoint(site.url())};
  const auto db = site.connect();
  Session session{*db, config, {}};
  RunLog log("retention", "t");
  Transaction transaction(*db);
  const auto share = [&](const std::function<void()>& call) {
    const double seconds = median_of(501, call);
    return fmt::format("{:.3f} ms, {:.1f}% of a batch", seconds * 1000, 100 * seconds / batch_seconds);
  };
  note("one batch", fmt::format("{:.2f} ms, over {} batches", batch_seconds * 1000, batches));
  note("history", share([&] { log.add(session, {.cutoff = Instant{}, .deleted_rows = 5000}); }));
  note("pause check", share([&] { require(!check_pause(session, transaction, {{"", "t"}}), "nothing is paused"); }));
}

const Workload postgres{"history/postgres", [] { bookkeeping(Backend::postgres); }};
const Workload mysql{"history/mysql", [] { bookkeeping(Backend::mysql); }};

}  // namespace
}  // namespace ebbkeep::bench
