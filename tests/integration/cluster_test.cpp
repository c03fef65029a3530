// ebbkeep's own schema and locks on Citus and Galera.
#include <future>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "drivers/catalog/inspect.h"
#include "drivers/db/owner_rights.h"
#include "drivers/state/schema.h"
#include "tests/support/aging.h"
#include "tests/support/clusters.h"

namespace ebbkeep::test {

TEST_CASE("cluster: ebbkeep's schema stays on a Citus coordinator, and the catalog knows what is distributed") {
  if (!CitusCluster::available()) return;
  CitusCluster cluster;
  const auto site = cluster.site();
  for (const char* table : {"t", "spread", "copied"}) create_aged(*site, table, 3, 1);
  site->sql("SELECT create_distributed_table('spread', 'id')");
  site->sql("SELECT create_reference_table('copied')");
  site->configure(keeps_30_days("t"));
  site->must({"ensure"});
  site->must({"purge"});
  CHECK(site->count("t") == 1);
  CHECK(cluster.worker(0).connect(site->database())->value("SELECT to_regnamespace('ebbkeep')").null());

  site->sql("SET citus.enable_ddl_propagation = off; REVOKE USAGE ON SCHEMA ebbkeep FROM PUBLIC; RESET ALL");
  site->must({"ensure"});
  CHECK(site->text("SELECT has_schema_privilege('public', 'ebbkeep', 'USAGE')") == "t");

  const auto db = site->connect();
  const Config config;
  Session session{*db, config, {}};
  const Server server = inspect_server(session);
  CHECK(server.citus);
  const std::vector<Relation> found = observe(session, server, {{"", "t"}, {"", "spread"}, {"", "copied"}});
  CHECK((!found[0].distributed && found[1].distributed && found[2].distributed));

  // Citus puts a trigger of its own on each table.
  site->admin(fmt::format("CREATE ROLE {0}_member LOGIN IN ROLE {0}", site->user()));
  const auto member = site->connect(site->user() + "_member");
  Session other{*member, config, {}};
  site->sql("CREATE FUNCTION ok(bigint) RETURNS boolean LANGUAGE sql IMMUTABLE AS 'SELECT true'");
  site->sql("ALTER TABLE copied ADD CHECK (ok(id))");
  Transaction transaction(*member);
  CHECK_FALSE(OwnerRights(*member, inspect_server(other), found[1], Access::write).confined());
  const OwnerRights as_owner(*member, inspect_server(other), found[2], Access::write);
  CHECK(as_owner.confined());
  CHECK(as_owner.run("INSERT INTO copied VALUES (9, now())") == 1);
  transaction.commit();
  CHECK(site->count("copied") == 5);
}

TEST_CASE(
    "cluster: of transactions that take one lock on different Galera nodes, one commits and the other is retried") {
  if (!GaleraCluster::available()) return;
  GaleraCluster& cluster = GaleraCluster::shared();
  const std::shared_ptr<Site> on_all_nodes = Platform{Backend::mysql, Platform::Kind::galera}.site();
  Site& site = *on_all_nodes;
  create_aged(site, "t", 3, 1);
  site.sql("CREATE TABLE work (node int PRIMARY KEY)");
  site.configure(keeps_30_days("t"));
  site.must({"ensure"});

  const auto here = site.connect();
  const auto there = cluster.node(1).connect(site.database(), site.user());
  const Config config;
  Session session{*there, config, {}};
  CHECK(inspect_server(session).galera);
  CHECK(stored_format(session) == current_format);

  // Each does the work unless it is done.
  std::optional<Transaction> first(*here);
  first->lock("work");
  here->run("INSERT INTO work VALUES (0)");
  int attempts = 0;
  with_retry(session, [&] {
    ++attempts;
    Transaction second(*there);
    second.lock("work");
    if (there->value("SELECT count(*) FROM work").integer() == 0) there->run("INSERT INTO work VALUES (1)");
    if (attempts == 1) {
      first->commit();
      // A node can drop the connection of a loser that it finds in mid-statement, so it gets time to apply first.
      CHECK(cluster.node(1).connect(site.database(), site.user())->value("SELECT node FROM work").integer() == 0);
    }
    second.commit();
  });
  CHECK(attempts == 2);
  CHECK(site.text("SELECT node FROM work") == "0");
}

TEST_CASE("cluster: on Galera, a transaction that loses a conflict says so, and none of it stays") {
  if (!GaleraCluster::available()) return;
  GaleraCluster& cluster = GaleraCluster::shared();
  const std::shared_ptr<Site> on_all_nodes = Platform{Backend::mysql, Platform::Kind::galera}.site();
  Site& site = *on_all_nodes;
  site.sql(
      "CREATE TABLE counter (id int PRIMARY KEY, n int); INSERT INTO counter VALUES (1, 0);"
      "CREATE TABLE log (id int AUTO_INCREMENT PRIMARY KEY)");
  const auto commit_many = [&](std::size_t node) {
    const auto db = cluster.node(node).connect(site.database(), site.user());
    int committed = 0;
    for (int attempt = 0; attempt < 300; ++attempt) {
      const std::optional<Failure> failure = failure_of([&] {
        Transaction transaction(*db);
        transaction.lock("on this node");
        db->run("UPDATE counter SET n = n + 1; INSERT INTO log VALUES ()");
        transaction.commit();
      });
      if (!failure) ++committed;
    }
    return committed;
  };
  auto other = std::async(std::launch::async, commit_many, 1);
  const int committed = commit_many(2) + other.get();
  CHECK(committed > 0);
  CHECK(site.number("SELECT n FROM counter") == committed);
  CHECK(site.count("log") == committed);
}

}  // namespace ebbkeep::test
