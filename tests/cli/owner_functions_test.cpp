// A function of a table's owner never runs with the rights of ebbkeep's role, even where ebbkeep only reads.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/aging.h"

namespace ebbkeep::test {
namespace {

/// ebbkeep's role has `other`, and is a member of SITE_a, which has `t`. SITE_a's functions count their calls under
/// ebbkeep's rights in a sequence, which no rollback resets.
struct Tenant {
  Site site;

  explicit Tenant(Backend backend = Backend::postgres) : site(backend) {
    create_aged(site, "other", 3, 1);
    create_aged(site, "t", 3, 1);
    admin(
        "CREATE ROLE SITE_a LOGIN; GRANT SITE_a TO SITE; GRANT CREATE ON SCHEMA public TO SITE_a; ALTER TABLE t OWNER "
        "TO SITE_a");
    as_owner(R"(
      CREATE SEQUENCE lent;
      CREATE FUNCTION peek(bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS $f$ BEGIN
        IF current_user = 'SITE' THEN PERFORM nextval('public.lent'); END IF;
        RETURN $1;
      END $f$;
      CREATE FUNCTION wrapped(bigint) RETURNS bigint IMMUTABLE LANGUAGE sql AS 'SELECT $1 + public.peek(1)';
      CREATE FUNCTION plain(bigint) RETURNS bigint IMMUTABLE LANGUAGE sql AS 'SELECT abs($1)')");
    site.configure(keeps_30_days("t") + keeps_30_days("other"));
  }

  void admin(const std::string& sql) { site.admin(replace_all(sql, "SITE", site.user())); }
  void as_owner(const std::string& sql) { admin("SET ROLE SITE_a; " + sql + "; RESET ROLE"); }
  bool lent() { return site.count("lent WHERE is_called") == 1; }

  void use_every_reader() {
    for (const char* command : {"ensure", "status", "doctor", "import", "purge", "refresh"}) site.ebbkeep({command});
    site.ebbkeep({"reclaim", "--dry-run", "t"});
  }
};

TEST_CASE("owner's functions: a table whose reading would run one is blocked until that runs as its owner") {
  for (const char* code : {
           "CREATE INDEX ON t ((id + peek(1)))",
           "CREATE INDEX ON t (at) WHERE id > peek(1)",
           "CREATE INDEX ON t (peek(CASE WHEN true THEN 1 ELSE id END))",
           "CREATE STATISTICS s ON (id + peek(1)) FROM t",
           "CREATE TABLE child (CHECK (id > peek(1))) INHERITS (t)",
           "CREATE TABLE child () INHERITS (t); CREATE INDEX ON child ((id + peek(1)))",
           "CREATE OPERATOR ### (FUNCTION = peek, RIGHTARG = bigint); CREATE INDEX ON t ((id + ### 1))",
           "CREATE INDEX ON t (wrapped(id))",
           ("CREATE POLICY a ON t USING (peek(1) > 0); CREATE POLICY b ON t USING (true); "
            "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"),
       }) {
    INFO(std::string(code));
    Tenant scene;
    Site& site = scene.site;
    scene.as_owner(code);
    scene.use_every_reader();
    CHECK_FALSE(scene.lent());
    CHECK(site.count("other") == 1);
    const Outcome blocked = site.ebbkeep({"purge"});
    CHECK(blocked.status == 1);
    CHECK(blocked.says("SECURITY DEFINER"));

    scene.as_owner("ALTER FUNCTION peek SECURITY DEFINER");
    site.must({"ensure"});
    site.must({"purge"});
    CHECK_FALSE(scene.lent());
    CHECK(site.count("t") == 1);
  }
}

TEST_CASE("owner's functions: one that no read can run blocks nothing") {
  for (const char* code : {"CREATE INDEX ON t (peek(id))", "CREATE INDEX ON t (plain(id)) WHERE peek(id) > 0",
                           "ALTER TABLE t ADD CHECK (id >= peek(1)), ALTER id SET DEFAULT peek(1)"}) {
    INFO(std::string(code));
    Tenant scene;
    scene.as_owner(code);
    scene.use_every_reader();
    CHECK_FALSE(scene.lent());
    CHECK(scene.site.count("t") == 1);
  }
}

TEST_CASE("owner's functions: a table that is not declared is not read either") {
  Tenant scene;
  Site& site = scene.site;
  scene.admin("ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES other");
  scene.as_owner("CREATE INDEX ON t ((id + peek(1)))");
  site.configure(keeps_30_days("other"));
  scene.use_every_reader();
  CHECK_FALSE(scene.lent());
  CHECK(site.count("other") == 4);
  CHECK(site.ebbkeep({"purge"}).says("when public.t is read"));
}

TEST_CASE("owner's functions: recompress rebuilds an index as the table's owner") {
  if (!available(Backend::timescale)) return;
  Tenant scene(Backend::timescale);
  Site& site = scene.site;
  scene.as_owner(
      "ALTER TABLE t DROP CONSTRAINT t_pkey; SELECT create_hypertable('t', 'at', migrate_data => true); "
      "CREATE INDEX ON t (peek(id)); ALTER TABLE t SET (timescaledb.compress, timescaledb.compress_segmentby = ''); "
      "SELECT compress_chunk(c) FROM show_chunks('t') c");
  site.configure("[tables.t]\ntime_column = 'at'\ncompress_after = '100 days'\nsegmentby = ['id']");
  site.must({"recompress", "t"});
  CHECK(site.count("timescaledb_information.chunk_compression_settings WHERE segmentby = 'id'") > 0);
  CHECK(site.count("t") == 4);
  CHECK_FALSE(scene.lent());
}

TEST_CASE("owner's functions: the daemon does not run a job that would call one") {
  if (!available(Backend::timescale)) return;
  Tenant scene(Backend::timescale);
  Site& site = scene.site;
  scene.as_owner("ALTER TABLE t DROP CONSTRAINT t_pkey; CREATE INDEX ON t (peek(id))");
  scene.admin("SELECT _timescaledb_functions.stop_background_workers()");
  site.configure("[tables.t]\ntime_column = 'at'\ncompress_after = '7 days'");
  site.must({"ensure"});
  const std::string compressed = "timescaledb_information.chunks WHERE is_compressed";
  const Daemon daemon(site);
  CHECK(eventually([&] { return site.count("ebbkeep.runs r WHERE r::text LIKE '%SECURITY DEFINER%'") > 0; }));
  CHECK(site.count(compressed) == 0);
  scene.as_owner("ALTER FUNCTION peek SECURITY DEFINER");
  site.sql("DELETE FROM ebbkeep.job_leases");
  CHECK(eventually([&] { return site.count(compressed) > 0; }));
}

}  // namespace
}  // namespace ebbkeep::test
