// A daemon on each node of a Galera cluster.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/aging.h"
#include "tests/support/clusters.h"
#include "tests/support/late_rows.h"

namespace ebbkeep::test {

TEST_CASE("galera: with a daemon on each node, rows land and go once, a pause binds all, and a node may die") {
  if (!GaleraCluster::available()) return;
  GaleraCluster cluster;
  Site site(cluster.node(0), Backend::mysql);
  create_aged(site, "t", 3000, 10);
  // Nothing but ebbkeep keeps a row from landing twice in these.
  const std::string columns = "(row_id bigint AUTO_INCREMENT PRIMARY KEY, id bigint, at timestamp(6) NULL)";
  site.sql(fmt::format("CREATE INDEX by_time ON t (at); CREATE TABLE late {0}; CREATE TABLE cold {0}", columns));
  site.configure(keeps_30_days("t", "archive_to = 'cold'\nbatch = 50") +
                 "\n[tables.late]\ntime_column = 'at'\ndeferred_writes = true\n[limits]\nmax_rows_per_second = 300\n");
  site.must({"ensure"});
  const auto queue_rows = [&](int first) {
    std::vector<std::string> rows;
    for (int id = first; id < first + 200; ++id)
      rows.push_back(fmt::format(R"({{"id":{},"at":"2024-01-01T00:00:00Z"}})", id));
    enqueue(site, rows, "late");
  };
  queue_rows(0);

  // Each daemon has read its files before the next one's replace them.
  std::vector<std::unique_ptr<Daemon>> daemons;
  for (std::size_t node = 0; node < 3; ++node) {
    site.redirect(site.url_at(cluster.node(node).port()));
    daemons.push_back(std::make_unique<Daemon>(site));
    REQUIRE(daemons.back()->logs("started"));
  }
  site.redirect(site.url());
  INFO(daemons[0]->process().output(), daemons[1]->process().output());

  REQUIRE(eventually([&] { return site.count("cold") > 0; }));
  site.must({"pause"});
  const std::int64_t at_pause = site.count("t");
  CHECK(at_pause > 10);
  queue_rows(200);
  CHECK(eventually([&] { return site.count("late") >= 400; }));
  for (const auto& daemon : daemons) CHECK(daemon->reaches(R"(throttled{reason="paused"})", 1));
  CHECK(site.count("t") == at_pause);

  site.must({"resume"});
  queue_rows(400);
  REQUIRE(eventually([&] { return site.count("t") < at_pause; }));
  cluster.node(2).crash();
  const auto finished = [&] {
    // The survivors refuse statements while they agree on the new membership.
    bool done = false;
    try {
      done = site.count("t") == 10 && site.count(queue_table(site)) == 0;
    } catch (const DatabaseError&) {
      site.reconnect();
    }
    return done;
  };
  CHECK(eventually(finished));
  CHECK(site.text("SELECT count(*), count(DISTINCT id) FROM late") == "600|600");
  CHECK(site.text("SELECT count(*), count(DISTINCT id) FROM cold") == "3000|3000");
}

}  // namespace ebbkeep::test
