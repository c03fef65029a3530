// Backups, restores and logical subscribers go on working beside ebbkeep's own schema.
#include "tests/support/backup.h"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/aging.h"
#include "tests/support/archives.h"

namespace ebbkeep::test {
namespace {

/// Gives ebbkeep a role of its own, as Getting started does, and an application that may write `t`.
void add_roles(Site& site) {
  create_aged(site, "t", 3, 1);
  site.admin(
      fmt::format("CREATE ROLE {0}_ebbkeep LOGIN IN ROLE {0}; CREATE ROLE {0}_app LOGIN; GRANT INSERT ON t TO {0}_app",
                  site.user()));
  site.configure(keeps_30_days("t", "deferred_writes = true"));
  site.redirect(url_as(site, site.user() + "_ebbkeep"));
}

/// Every right that PUBLIC has in ebbkeep's schema.
std::string public_rights(Site& site) {
  return site.text(R"(
    SELECT name, privilege_type FROM (
      SELECT nspname::text, nspacl FROM pg_namespace WHERE nspname = 'ebbkeep'
      UNION ALL SELECT relname, relacl FROM pg_class WHERE relnamespace = 'ebbkeep'::regnamespace
      UNION ALL SELECT relname || '.' || attname, attacl FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
                WHERE relnamespace = 'ebbkeep'::regnamespace
      UNION ALL SELECT proname, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
                WHERE pronamespace = 'ebbkeep'::regnamespace
    ) objects (name, acl), aclexplode(acl) WHERE grantee = 0 ORDER BY 1, 2)");
}

bool application_writes(const Site& site, const std::string& role) {
  return !failure_of([&] { site.connect(role)->run(R"(SELECT ebbkeep.write('t', '{"id":99,"at":"2100-01-01Z"}'))"); });
}

}  // namespace

TEST_CASE("backup: a table that restore creates can be dumped by whoever could dump its source") {
  Site site(Backend::postgres);
  add_roles(site);
  site.admin(fmt::format("CREATE ROLE {0}_backup LOGIN; GRANT SELECT ON t TO {0}_backup", site.user()));
  site.configure(keeps_30_days("t", to_folder(site)));
  site.redirect(url_as(site, site.user() + "_ebbkeep"));
  site.must({"ensure", "--fix"});
  site.must({"purge", "--all"});
  site.must({"restore", "t", "--into", "back"});
  CHECK(site.count("back") == 3);
  CHECK(site.text("SELECT tableowner FROM pg_tables WHERE tablename = 'back'") == site.user());
  for (const char* role : {"", "_backup"}) CHECK(dump(site, site.user() + role).says("COPY public.back"));
  CHECK(failure_of([&] { site.connect(site.user() + "_app")->run("TABLE back"); }));
}

TEST_CASE("backup: whoever could dump the database still can, and nobody else can read the queue") {
  Site site(Backend::postgres);
  add_roles(site);
  site.admin(
      fmt::format("CREATE ROLE {0}_all LOGIN IN ROLE pg_read_all_data; CREATE ROLE {0}_backup LOGIN;"
                  "GRANT SELECT ON t TO {0}_backup",
                  site.user()));
  site.must({"ensure"});
  for (const char* role : {"", "_all", "_backup"}) {
    const Outcome outcome = dump(site, site.user() + role);
    INFO(role, " ", outcome.err);
    CHECK(outcome.status == 0);
    CHECK(outcome.says("COPY ebbkeep.deferredwrites"));
  }
  const auto reads_queue = [&](const std::string& role) {
    return !failure_of([&] { site.connect(site.user() + role)->run("TABLE ebbkeep.deferredwrites"); });
  };
  CHECK_FALSE(reads_queue("_app"));

  site.admin(fmt::format("REVOKE SELECT ON t FROM {0}_backup; GRANT SELECT ON t TO {0}_app", site.user()));
  CHECK(site.ebbkeep({"ensure", "--dry-run"}).says("repair the grants"));
  site.must({"ensure"});
  CHECK_FALSE(reads_queue("_backup"));
  CHECK(dump(site, site.user() + "_app").status == 0);
  CHECK_FALSE(site.must({"ensure", "--dry-run"}).says("repair the grants"));
}

TEST_CASE("backup: ensure repairs the grants after a restore without them") {
  Site site(Backend::postgres);
  add_roles(site);
  site.must({"ensure"});
  Site copy(Backend::postgres);
  restore(copy, dump(site, site.user(), {"--no-acl"}).out);
  copy.admin(fmt::format("GRANT INSERT ON t TO {}_app", site.user()));
  copy.configure(keeps_30_days("t", "deferred_writes = true"));
  copy.redirect(url_as(copy, site.user() + "_ebbkeep"));
  CHECK_FALSE(application_writes(copy, site.user() + "_app"));

  const Outcome plan = copy.ebbkeep({"ensure", "--dry-run", "--sql"});
  CHECK(plan.says("GRANT USAGE ON SCHEMA ebbkeep TO PUBLIC"));
  CHECK(plan.says("ebbkeep.take_in()"));
  copy.must({"ensure"});
  CHECK(public_rights(copy) == public_rights(site));
  CHECK(application_writes(copy, site.user() + "_app"));
  CHECK(dump(copy, site.user()).status == 0);
}

TEST_CASE("backup: ensure warns of a restore that lost a hypertable's chunks") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  site.sql("CREATE TABLE t (at timestamptz NOT NULL)");
  const std::string table = "[tables.t]\ntime_column = 'at'\nchunk_interval = '1 day'";
  site.configure(table);
  CHECK_FALSE(site.must({"ensure"}).says("restore"));
  site.sql("INSERT INTO t VALUES (now())");

  Site copy(Backend::timescale);
  run_program({.command = {postgres_program("psql"), "--dbname", copy.url()},
               .input = dump(site, site.user(), {"--no-owner", "--no-acl"}).out});
  REQUIRE(copy.count("t") == 0);
  copy.configure(table);
  CHECK(copy.ebbkeep({"ensure", "--dry-run"}).says("restore again as a superuser"));
  CHECK(copy.ebbkeep({"ensure"}).says("restore again as a superuser"));
}

TEST_CASE("backup: in a schema that an administrator made and kept, the plan gives the grant that only they can") {
  Site site(Backend::postgres);
  add_roles(site);
  site.admin(fmt::format("CREATE SCHEMA ebbkeep; GRANT ALL ON SCHEMA ebbkeep TO {}_ebbkeep", site.user()));
  const std::string grant = "GRANT USAGE ON SCHEMA ebbkeep TO PUBLIC";
  const Outcome outcome = site.ebbkeep({"ensure"});
  CHECK(outcome.status != 0);
  CHECK(outcome.says("as postgres, run: " + grant));
  site.admin(grant);
  site.must({"ensure"});
  CHECK(application_writes(site, site.user() + "_app"));
}

TEST_CASE("replication: no table is created under a publication of all tables until its subscribers have it") {
  DatabaseServer server(Backend::postgres, {.settings = {"wal_level=logical"}});
  Site site(server, Backend::postgres);
  DatabaseServer second(Backend::postgres,
                        {.settings = {"wal_retrieve_retry_interval=50ms", "max_sync_workers_per_subscription=3"}});
  Site subscriber(second, Backend::postgres);
  create_aged(site, "t", 3, 1);
  create_aged(subscriber, "t", 0, 0);
  site.admin("CREATE PUBLICATION everything FOR ALL TABLES");
  subscriber.admin(fmt::format("CREATE SUBSCRIPTION copy CONNECTION '{}' PUBLICATION everything", url_as(site, "")));
  site.configure(keeps_30_days("t"));

  const Outcome refused = site.ebbkeep({"ensure"});
  CHECK(refused.status != 0);
  CHECK(refused.says("subscribers_ready"));
  CHECK(site.ebbkeep({"purge"}).status != 0);
  CHECK(site.count("pg_namespace WHERE nspname = 'ebbkeep'") == 0);

  const Outcome plan = site.ebbkeep({"ensure", "--dry-run", "--json"});
  REQUIRE(plan.at("/tables/0/name") == "ebbkeep");
  subscriber.sql(plan.at("/tables/0/notes/0"));
  site.redirect(site.url(), "subscribers_ready = true");
  site.must({"ensure"});
  site.must({"purge"});
  site.sql("INSERT INTO t VALUES (99, now())");
  CHECK(eventually([&] { return subscriber.text("SELECT id FROM t ORDER BY id") == "4\n99"; }));

  // The subscriber takes over, with ebbkeep's records.
  subscriber.admin("ALTER SUBSCRIPTION copy REFRESH PUBLICATION");
  CHECK(eventually([&] { return subscriber.count("pg_subscription_rel WHERE srsubstate NOT IN ('r', 's')") == 0; }));
  subscriber.admin("DROP SUBSCRIPTION copy");
  subscriber.configure(keeps_30_days("t"));
  CHECK(subscriber.must({"ensure"}).says("No changes"));
  subscriber.sql("DELETE FROM t");
  CHECK(application_writes(subscriber, subscriber.user()));
  CHECK(subscriber.number("SELECT ebbkeep.pending()") == 0);
}

}  // namespace ebbkeep::test
