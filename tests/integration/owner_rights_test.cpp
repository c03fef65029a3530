#include "drivers/db/owner_rights.h"

#include <doctest/doctest.h>

#include "core/text/text.h"
#include "drivers/catalog/inspect.h"
#include "tests/support/site.h"

using namespace ebbkeep;
using namespace ebbkeep::test;

namespace {

/// ebbkeep's role is a member of two owners: SITE_a has `events`, and SITE_b has `secrets`.
struct TwoOwners {
  Site site;
  std::unique_ptr<Connection> db = site.connect();
  Config config;
  Session session{*db, config, {}};

  explicit TwoOwners(Backend backend = Backend::postgres) : site(backend) {
    admin(
        "CREATE ROLE SITE_a; CREATE ROLE SITE_b; GRANT SITE_a, SITE_b TO SITE; GRANT ALL ON SCHEMA public TO PUBLIC;"
        "CREATE TABLE secrets AS SELECT 'secret' AS s; ALTER TABLE secrets OWNER TO SITE_b");
    as_owner(
        "CREATE TABLE events (id int PRIMARY KEY, note text); INSERT INTO events VALUES (1), (2), (3);"
        "CREATE TABLE seen (who text)");
  }

  void admin(const std::string& sql) { site.admin(replace_all(sql, "SITE", site.user())); }
  void as_owner(const std::string& sql) { admin("SET ROLE SITE_a; " + sql); }

  void on_delete(const std::string& body) {
    as_owner("CREATE OR REPLACE FUNCTION hook() RETURNS trigger LANGUAGE plpgsql AS $f$ BEGIN " + body +
             "; RETURN OLD; END $f$; CREATE OR REPLACE TRIGGER hook BEFORE DELETE ON events FOR EACH ROW "
             "EXECUTE FUNCTION hook()");
  }

  OwnerRights rights(Access access = Access::remove) {
    const Server server = inspect_server(session);
    return {*db, server, observe(session, server, {{"public", "events"}}).at(0), access};
  }

  bool confined(Access access) {
    const Transaction transaction(*db);
    return rights(access).confined();
  }

  void remove(int id) {
    Transaction transaction(*db);
    const std::int64_t deleted = rights().run("DELETE FROM events WHERE id = $1::int", {id});
    CHECK(deleted == 1);
    transaction.commit();
  }
};

}  // namespace

TEST_CASE("a statement is confined only where its table runs its owner's code") {
  TwoOwners scene;
  scene.as_owner("ALTER TABLE events ADD at timestamptz DEFAULT now(), ADD n serial CHECK (n > 0)");
  CHECK_FALSE(scene.confined(Access::write));
  scene.as_owner(
      "CREATE FUNCTION ok(int) RETURNS boolean LANGUAGE sql AS 'SELECT true'; ALTER TABLE events ADD CHECK (ok(id))");
  CHECK(scene.confined(Access::write));
  CHECK_FALSE(scene.confined(Access::remove));
  scene.as_owner(
      "CREATE TABLE child (id int REFERENCES events ON DELETE CASCADE);"
      "CREATE FUNCTION noop() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';"
      "CREATE TRIGGER noop AFTER DELETE ON child FOR EACH ROW EXECUTE FUNCTION noop()");
  CHECK(scene.confined(Access::remove));
  scene.admin("ALTER TABLE events OWNER TO SITE");
  CHECK_FALSE(scene.confined(Access::write));
}

TEST_CASE("a hypertable's own triggers do not make its statements confined") {
  if (!available(Backend::timescale)) return;
  TwoOwners scene(Backend::timescale);
  scene.as_owner("SELECT create_hypertable('events', 'id', chunk_time_interval => 10, migrate_data => true)");
  CHECK_FALSE(scene.confined(Access::write));
  scene.on_delete("INSERT INTO seen VALUES (current_user)");
  scene.remove(1);
  CHECK(scene.site.text("TABLE seen") == scene.site.user() + "_a");
}

TEST_CASE("a confined statement returns what a direct one does, and keeps the transaction's settings") {
  TwoOwners scene;
  scene.on_delete("SET search_path = nowhere; SET lock_timeout = 0");
  Transaction transaction(*scene.db);
  const std::string settings = "SELECT current_setting('search_path') || current_setting('lock_timeout')";
  const std::string before = scene.db->value(settings).text();
  const std::string odd = R"(a "b", \c) )";
  const std::vector<Row> rows = scene.rights().rows(
      "DELETE FROM events WHERE id < 3 RETURNING id, note, '' AS blank, $1::text AS odd, true AS yes", {odd});
  REQUIRE(rows.size() == 2);
  CHECK(rows[1]["id"].integer() == 2);
  CHECK(rows[0]["note"].null());
  CHECK(rows[0]["blank"].text().empty());
  CHECK(rows[0]["odd"].text() == odd);
  CHECK(rows[0]["yes"].flag());
  CHECK(scene.db->value(settings).text() == before);
  transaction.commit();
  CHECK(scene.db->value("SELECT count(*) FROM events").integer() == 1);
}

TEST_CASE("a trigger cannot get back the rights of ebbkeep's role") {
  TwoOwners scene;
  const std::string note = "INSERT INTO public.seen VALUES (current_user)";
  scene.as_owner("CREATE FUNCTION note() RETURNS int LANGUAGE sql AS '" + note + " RETURNING 1'");
  const auto later = [&](const std::string& body) {
    scene.as_owner(
        "CREATE TABLE later (n int); CREATE FUNCTION later() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN " + body +
        "; RETURN NULL; END $$; CREATE CONSTRAINT TRIGGER later AFTER INSERT ON later INITIALLY DEFERRED FOR EACH ROW "
        "EXECUTE FUNCTION later()");
    scene.on_delete("INSERT INTO later VALUES (0)");
  };
  SUBCASE("by reading another owner's table") {
    scene.on_delete("INSERT INTO seen TABLE secrets");
    CHECK_THROWS_WITH(scene.remove(1), doctest::Contains("permission denied for table secrets"));
  }
  SUBCASE("by resetting the role") {
    scene.on_delete("RESET ROLE; " + note);
    CHECK_THROWS_WITH(scene.remove(1), doctest::Contains("security-definer"));
  }
  SUBCASE("by a deferred trigger") {
    later(note);
    scene.remove(1);
    CHECK(scene.site.count("seen") == 1);
  }
  SUBCASE("by deferring again") {
    later(note + "; IF NEW.n < 5 THEN SET CONSTRAINTS ALL DEFERRED; INSERT INTO later VALUES (NEW.n + 1); END IF");
    CHECK_THROWS_WITH(scene.remove(1), doctest::Contains("keeps deferring"));
  }
  SUBCASE("by changing the function that confines it") {
    scene.on_delete(note + "; ALTER FUNCTION pg_temp.ebbkeep_as_owner SECURITY INVOKER");
    scene.remove(1);
    scene.remove(2);
    CHECK(scene.site.count("seen") == 2);
  }
  SUBCASE("by leaving a cursor or a temporary view") {
    scene.on_delete(
        "EXECUTE 'DECLARE held CURSOR WITH HOLD FOR SELECT note()'; CREATE TEMP VIEW pg_am AS SELECT note()");
    scene.remove(1);
    CHECK(scene.db->rows("SELECT * FROM pg_am").size() > 1);
  }
  CHECK(scene.site.count("seen WHERE who <> '" + scene.site.user() + "_a'") == 0);
}

TEST_CASE("a role that cannot act as the owner is refused only while it has more rights than the owner") {
  TwoOwners scene;
  scene.on_delete("NULL");
  scene.admin("REVOKE SITE_a FROM SITE; GRANT SELECT, DELETE ON events TO SITE");
  CHECK_THROWS_WITH(scene.remove(1), doctest::Contains(("GRANT \"" + scene.site.user() + "_a\" TO").c_str()));
  scene.admin("REVOKE SITE_b FROM SITE; ALTER DATABASE SITE OWNER TO postgres");
  CHECK_THROWS_WITH(scene.remove(1), doctest::Contains("such as those on the schema ebbkeep"));
  scene.admin("ALTER DATABASE SITE OWNER TO SITE_a; GRANT pg_read_all_stats TO SITE");
  scene.remove(1);
  for (const char* right :
       {"GRANT SELECT (s) ON secrets TO SITE", "REVOKE ALL ON secrets FROM SITE; GRANT pg_signal_backend TO SITE",
        "REVOKE pg_signal_backend FROM SITE; GRANT EXECUTE ON FUNCTION pg_reload_conf TO SITE",
        "REVOKE ALL ON FUNCTION pg_reload_conf FROM SITE; ALTER ROLE SITE CREATEROLE"}) {
    INFO(right);
    scene.admin(right);
    CHECK_THROWS_WITH(scene.remove(2), doctest::Contains("would run with the rights of"));
  }
}
