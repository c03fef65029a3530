// Several ebbkeep processes at once, on different nodes of a Galera cluster.
#include <future>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "drivers/db/throttle.h"
#include "tests/support/aging.h"
#include "tests/support/clusters.h"
#include "tests/support/late_rows.h"

namespace ebbkeep::test {
namespace {

constexpr Platform galera{Backend::mysql, Platform::Kind::galera};

/// `t` with 3,000 expired rows that move to `cold`, and `late` for queued rows. Nothing but ebbkeep keeps a row from
/// landing twice in either.
void declare_work(Site& site, int batch, const std::string& limits = "") {
  create_aged(site, "t", 3000, 10);
  const std::string columns = "(row_id bigint AUTO_INCREMENT PRIMARY KEY, id bigint, at timestamp(6) NULL)";
  site.sql(fmt::format("CREATE INDEX by_time ON t (at); CREATE TABLE late {0}; CREATE TABLE cold {0}", columns));
  site.configure(keeps_30_days("t", fmt::format("archive_to = 'cold'\nbatch = {}", batch)) +
                 "\n[tables.late]\ntime_column = 'at'\ndeferred_writes = true\n[limits]\n" + limits);
  site.must({"ensure"});
}

void queue_rows(Site& site, int first, int count) {
  std::vector<std::string> rows;
  for (int id = first; id < first + count; ++id)
    rows.push_back(fmt::format(R"({{"id":{},"at":"2024-01-01T00:00:00Z"}})", id));
  enqueue(site, rows, "late");
}

std::string landed(Site& site, const std::string& table) {
  return site.text("SELECT count(*), count(DISTINCT id) FROM " + table);
}

Process start_on(const Site& site, std::size_t node, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {"--url", galera.url(site, node)});
  return site.start(arguments);
}

/// Runs the command on all three nodes at once. Each must succeed.
std::vector<Outcome> on_each_node(const Site& site, const std::vector<std::string>& arguments) {
  std::vector<Process> processes;
  for (std::size_t node = 0; node < 3; ++node) processes.push_back(start_on(site, node, arguments));
  std::vector<Outcome> outcomes;
  for (Process& process : processes) {
    const Outcome& outcome = outcomes.emplace_back(process.wait());
    INFO(outcome.out, outcome.err);
    CHECK(outcome.status == 0);
  }
  return outcomes;
}

std::int64_t total(const std::vector<Outcome>& outcomes, const std::string& pointer) {
  std::int64_t sum = 0;
  for (const Outcome& outcome : outcomes) sum += outcome.number(pointer);
  return sum;
}

}  // namespace

TEST_CASE("galera: the first ensure can run on all nodes at once") {
  if (!GaleraCluster::available()) return;
  for (int round = 0; round < 3; ++round) {
    const auto site = galera.site();
    create_aged(*site, "t", 3, 1);
    site->configure(keeps_30_days("t", "deferred_writes = true"));
    on_each_node(*site, {"ensure"});
    CHECK(site->must({"ensure", "--dry-run", "--json"}).size("/tables/0/steps") == 0);
    site->must({"purge"});
    CHECK(site->count("t") == 1);
  }
}

TEST_CASE("galera: purges and drains on all nodes at once succeed, and between them count each row once") {
  if (!GaleraCluster::available()) return;
  const auto site = galera.site();
  declare_work(*site, 20);
  queue_rows(*site, 0, 12'000);
  CHECK(total(on_each_node(*site, {"purge", "--all", "--json", "--table", "t"}), "/tables/0/deleted_rows") == 3000);
  CHECK(landed(*site, "cold") == "3000|3000");
  CHECK(total(on_each_node(*site, {"drain", "--json", "--table", "late"}), "/tables/0/written") == 12'000);
  CHECK(landed(*site, "late") == "12000|12000");
}

TEST_CASE("galera: purges on all nodes at once put each row in one file") {
  if (!GaleraCluster::available()) return;
  const auto site = galera.site();
  create_aged(*site, "t", 3000, 10);
  site->configure(
      keeps_30_days("t", fmt::format("archive_to = 'file://{}/files'\nbatch = 20", site->folder().path().string())));
  site->must({"ensure"});
  Process first = start_on(*site, 0, {"purge", "--all"});
  REQUIRE(eventually([&] { return site->count("t") < 3010; }));
  on_each_node(*site, {"purge", "--all"});
  const Outcome finished = first.wait();
  INFO(finished.out, finished.err);
  CHECK(finished.status == 0);
  CHECK(site->count("t") == 10);
  site->must({"restore", "t", "--into", "back"});
  CHECK(landed(*site, "back") == "3000|3000");
}

TEST_CASE("galera: a longer retention set on one node stops a busy purge on another") {
  if (!GaleraCluster::available()) return;
  const auto site = galera.site();
  declare_work(*site, 1);
  const std::string shorter = read_file(site->config_file());
  Process purge = start_on(*site, 1, {"purge", "--all"});
  REQUIRE(eventually([&] { return site->count("cold") > 0; }));

  site->configure("[tables.t]\ntime_column = 'at'\nretention = '90 days'\narchive_to = 'cold'");
  site->must({"ensure"});
  const std::int64_t kept = site->count("t");
  CHECK(kept > 10);
  const Outcome stopped = purge.wait();
  INFO(stopped.out, stopped.err);
  CHECK(stopped.status == 0);

  // The other nodes still have the old declaration.
  site->folder().write("ebbkeep.toml", shorter);
  start_on(*site, 2, {"purge", "--all"}).wait();
  CHECK(site->count("t") == kept);
  CHECK(site->count("cold") == 3010 - kept);
}

TEST_CASE("galera: partitions are neither made nor dropped, and lose their expired rows by DELETE") {
  if (!GaleraCluster::available()) return;
  const auto site = galera.site();
  site->sql(
      "CREATE TABLE t (id bigint, at datetime, PRIMARY KEY (id, at)) PARTITION BY RANGE COLUMNS (at) "
      "(PARTITION old VALUES LESS THAN ('2020-01-01'), PARTITION rest VALUES LESS THAN (MAXVALUE));"
      "INSERT INTO t VALUES (1, '2019-01-01'), (2, now())");
  site->configure(keeps_30_days("t", "drop_partitions = true"));
  const Outcome purged = site->must({"purge", "--json"});
  CHECK(purged.number("/tables/0/dropped") == 0);
  CHECK(site->text("SELECT id FROM t") == "2");

  site->configure(keeps_30_days("t", "partition_interval = '1 day'"));
  CHECK(site->ebbkeep({"ensure", "--fix"}).says("Galera cannot change partitions"));
  CHECK(site->count("information_schema.PARTITIONS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 't'") == 2);
}

TEST_CASE("galera: a hold placed on another node is seen through a foreign key, and without one the table is blocked") {
  if (!GaleraCluster::available()) return;
  const auto site = galera.site();
  create_aged(*site, "t", 5, 0);
  site->sql("CREATE TABLE holds (id bigint PRIMARY KEY)");
  site->configure(keeps_30_days("t", "keep_where = 'EXISTS (SELECT 1 FROM holds h WHERE h.id = t.id)'"));
  CHECK(site->ebbkeep({"purge"}).says("Galera cannot lock rows across nodes"));
  CHECK(site->count("t") == 5);

  // The trigger holds the DELETE up, after the rows have been judged.
  site->sql("ALTER TABLE holds ADD FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE");
  site->sql(
      "CREATE TRIGGER brake BEFORE DELETE ON t FOR EACH ROW "
      "WHILE IS_USED_LOCK(database()) DO SET @slept = SLEEP(0.05); END WHILE");
  site->sql("DO GET_LOCK(database(), 0)");
  Process purge = site->start({"purge"});
  REQUIRE(eventually([&] { return site->count("information_schema.PROCESSLIST WHERE STATE = 'User sleep'") > 0; }));
  GaleraCluster::shared().node(1).connect(site->database())->run("INSERT INTO holds VALUES (3)");
  site->sql("DO RELEASE_ALL_LOCKS()");
  purge.wait();
  site->must({"purge"});
  CHECK(site->text("SELECT id FROM t JOIN holds USING (id)") == "3");
  CHECK(site->count("t") == 1);
}

TEST_CASE("galera: a node in limits.replicas holds work back only while it is out of the cluster") {
  if (!GaleraCluster::available()) return;
  const auto site = galera.site();
  DatabaseServer& node = GaleraCluster::shared().node(2);
  const Config config{.database = parse_endpoint(site->url()), .limits = {.replicas = {site->url_at(node.port())}}};
  const auto db = site->connect();
  Session session{*db, config, {}};
  CHECK(eventually([&] { return !Throttle(session).hold(); }));

  node.stop();
  CHECK(Throttle(session).hold().has_value());
  GaleraCluster::shared().rejoin(2);
  CHECK(eventually([&] { return !Throttle(session).hold(); }));
}

TEST_CASE("galera: flow control on any node counts as lag, until it ends") {
  if (!GaleraCluster::available()) return;
  const auto site = galera.site();
  site->sql("CREATE TABLE jam (n int AUTO_INCREMENT PRIMARY KEY)");
  GaleraCluster& cluster = GaleraCluster::shared();
  const auto db = site->connect();
  const Config config;
  Session session{*db, config, {}};
  CHECK_FALSE(Throttle(session).hold());

  // The last node cannot apply writes to a table that is locked there, so its queue grows.
  auto locker = cluster.node(2).connect(site->database());
  locker->run("LOCK TABLES jam WRITE");
  auto writer = std::async(std::launch::async, [&] {
    const auto own = cluster.node(1).connect(site->database());
    for (int row = 0; row < 100; ++row) own->run("INSERT INTO jam VALUES ()");
  });
  CHECK(eventually([&] { return Throttle(session).hold().value_or(Hold{}).reason == "replica_lag"; }));
  locker.reset();
  writer.get();
  CHECK(eventually([&] { return !Throttle(session).hold(); }));
}

TEST_CASE("galera: with a daemon on each node, rows land and go once, a pause binds all, and a node may die") {
  if (!GaleraCluster::available()) return;
  GaleraCluster cluster;
  Site site(cluster.node(0), Backend::mysql);
  declare_work(site, 50, "max_rows_per_second = 500");
  queue_rows(site, 0, 200);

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
  queue_rows(site, 200, 200);
  CHECK(eventually([&] { return site.count("late") >= 400; }));
  for (const auto& daemon : daemons) CHECK(daemon->reaches(R"(throttled{reason="paused"})", 1));
  CHECK(site.count("t") == at_pause);

  // Only the last node's daemon goes on, so that it is the one at work when its node dies.
  for (const std::size_t node : {0U, 1U}) CHECK(daemons[node]->stop() == 0);
  site.must({"resume"});
  queue_rows(site, 400, 1000);
  REQUIRE(eventually([&] { return site.count("t") < at_pause && site.count("late") > 400; }));
  cluster.node(2).crash();
  daemons[0] = std::make_unique<Daemon>(site);
  const auto finished = [&] {
    // The survivors refuse statements while they agree on the new membership.
    try {
      return site.count("t") == 10 && site.count(queue_table(site)) == 0;
    } catch (const DatabaseError&) {
      site.reconnect();
      return false;
    }
  };
  CHECK(eventually(finished));
  CHECK(landed(site, "late") == "1400|1400");
  CHECK(landed(site, "cold") == "3000|3000");

  // Its daemon finds work again when it returns.
  CHECK(daemons[0]->stop() == 0);
  cluster.rejoin(2);
  queue_rows(site, 1400, 100);
  site.sql("INSERT INTO t VALUES (9000, '2020-01-01')");
  CHECK(eventually(finished));
  CHECK(landed(site, "late") == "1500|1500");
  CHECK(landed(site, "cold") == "3001|3001");
}

}  // namespace ebbkeep::test
