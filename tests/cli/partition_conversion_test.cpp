// Making a plain table partitioned.
#include <csignal>

#include <doctest/doctest.h>

#include "tests/cli/ensure_scene.h"
#include "tests/support/partitions.h"

namespace ebbkeep::test {
namespace {

/// All that a user has defined on `t`, and on what depends on it.
std::string definition(Site& site) {
  return site.text(R"(
    SELECT concat_ws(' ', conrelid::regclass, conname, pg_get_constraintdef(oid), obj_description(oid)) FROM pg_constraint
      WHERE conrelid::regclass::text IN ('t', 'child') AND conparentid = 0
    UNION ALL SELECT concat_ws(' ', replace(pg_get_indexdef(indexrelid), 'ONLY ', ''), indisvalid, indisreplident,
      obj_description(indexrelid)) FROM pg_index WHERE indrelid = 't'::regclass
    UNION ALL SELECT concat_ws(' ', pg_get_triggerdef(oid), tgenabled, obj_description(oid)) FROM pg_trigger
      WHERE tgrelid = 't'::regclass AND NOT tgisinternal
    UNION ALL SELECT concat_ws(' ', attname, format_type(atttypid, atttypmod), attnotnull, attidentity, attgenerated, attacl,
      attstattarget, col_description(attrelid, attnum), pg_get_expr(adbin, adrelid), pg_get_serial_sequence('t', attname))
      FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
      WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT concat_ws(' ', relname, relowner::regrole, relacl, relrowsecurity, relforcerowsecurity, relreplident,
      obj_description(oid)) FROM pg_class WHERE relname IN ('t', 'recent', 't_id_seq')
    UNION ALL SELECT p::text FROM pg_policies p
    UNION ALL SELECT pg_get_statisticsobjdef(oid) FROM pg_statistic_ext
    UNION ALL SELECT concat_ws(' ', pg_get_viewdef(oid), reloptions) FROM pg_class WHERE relname = 'recent'
    ORDER BY 1)");
}

bool proof_exists(Site& site) {
  return site.count("pg_constraint WHERE conname = 'ebbkeep_attach'") > 0;
}

}  // namespace

TEST_CASE("partitioning: the ordinary table is partitioned by id, and keeps its key and its upserts") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_log(site, 6000, 20);
    declare_partitions(site);
    CHECK(steps_of(dry_run(site)) == "record:safe partition:attended");
    CHECK(site.must({"ensure", "--dry-run", "--sql"}).says("PARTITION BY RANGE"));
    CHECK(partition_count(site) == 0);
    CHECK(site.must({"ensure"}).says("partition by id"));
    check_in_line(site);
    CHECK(partition_count(site) == 6);
    // 300 rows a day.
    CHECK(site.count(site.mysql()
                         ? "information_schema.PARTITIONS WHERE TABLE_SCHEMA = DATABASE() AND PARTITION_NAME = 'p6600'"
                         : "pg_class WHERE relname = 't_p6600'") == 1);
    site.sql("INSERT INTO t (id, note) VALUES (7, 'new')" +
             std::string(site.mysql() ? " ON DUPLICATE KEY" : " ON CONFLICT (id) DO") +
             (site.mysql() ? " UPDATE note = 'new'" : " UPDATE SET note = 'new'"));
    site.sql("INSERT INTO t (note) VALUES ('new')");
    CHECK(site.count("t WHERE note = 'new' AND (id = 7 OR id > 6000)") == 2);
    site.sql("INSERT INTO t (id) VALUES (-5), (9000000000)");
    CHECK(site.count("t") == 6003);
  }
}

TEST_CASE("partitioning: each kind of time column") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    Site site{backend};
    if (site.mysql()) site.admin("GRANT PROCESS ON *.* TO " + site.user());
    const std::string epoch = site.mysql() ? "unix_timestamp()" : "extract(epoch FROM now())";
    const std::vector<std::array<std::string, 3>> kinds{
        {"timestamp", "now()", "time_zone = 'Asia/Kolkata'"},
        {"timestamp(3)", "now()", ""},
        {"date", "now()", ""},
        {"int", epoch, "time_unit = 's'"},
        {"bigint", epoch + " * 1000", "time_unit = 'ms'"},
        {"int", site.mysql() ? "date_format(now(), '%Y%m%d')" : "to_char(now(), 'YYYYMMDD')::int",
         "time_format = 'yyyymmdd'"}};
    std::string toml;
    for (std::size_t i = 0; i < kinds.size(); ++i) {
      site.sql(fmt::format("CREATE TABLE t{0} (at {1} NULL); INSERT INTO t{0} VALUES ({2}){3}", i, kinds[i][0],
                           kinds[i][1], site.mysql() ? ", (NULL)" : ""));
      toml += declare(fmt::format("t{}", i), "partition_interval = '1 week'\n" + kinds[i][2]);
    }
    site.configure(toml);
    site.must({"ensure"});
    check_in_line(site);
    for (std::size_t i = 0; i < kinds.size(); ++i) {
      CAPTURE(i);
      CHECK(site.count(site.mysql() ? fmt::format("t{} PARTITION (initial)", i) : fmt::format("t{}_initial", i)) ==
            (site.mysql() ? 2 : 1));
    }
  }
}

TEST_CASE("partitioning: everything defined on the table comes through, and nothing is copied or fired") {
  Site site{Backend::postgres};
  const std::string app = site.user() + "_app";
  site.admin(fmt::format("CREATE ROLE {0} LOGIN; CREATE ROLE {0}_other", app));
  site.sql(fmt::format(R"(
    CREATE TABLE kinds (id int PRIMARY KEY); INSERT INTO kinds VALUES (1);
    CREATE TABLE t (gone int, id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, at timestamptz NOT NULL DEFAULT now(),
      kind int DEFAULT 1 REFERENCES kinds, turn serial, note text CHECK (note <> ''), size int GENERATED ALWAYS AS (length(note)) STORED,
      CONSTRAINT once UNIQUE (id, at)) WITH (fillfactor = 80, toast.autovacuum_enabled = off);
    ALTER TABLE t DROP gone, ADD CONSTRAINT young CHECK (size < 900) NOT VALID, ALTER note SET STATISTICS 7, REPLICA IDENTITY USING INDEX once;
    CREATE INDEX by_note ON t (lower(note)) WHERE kind = 1;
    CREATE STATISTICS together ON kind, note FROM t;
    INSERT INTO t (note) SELECT repeat('x', 200) FROM generate_series(1, 20000);
    CREATE TABLE child (t bigint REFERENCES t{1}); INSERT INTO child VALUES (1), (2);
    CREATE TABLE fired (op text);
    CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS 'BEGIN INSERT INTO fired VALUES (TG_OP); RETURN NULL; END';
    CREATE TRIGGER audit AFTER INSERT OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION fire();
    CREATE TRIGGER idle AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION fire(); ALTER TABLE t DISABLE TRIGGER idle;
    CREATE VIEW recent WITH (security_barrier) AS SELECT id, note FROM t GROUP BY id;
    GRANT SELECT, INSERT, UPDATE (note) ON t TO {0}; GRANT USAGE ON t_id_seq, t_turn_seq TO {0};
    ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY short ON t TO {0} USING (size < 10);
    COMMENT ON TABLE t IS 'it''s'; COMMENT ON COLUMN t.note IS 'b'; COMMENT ON INDEX by_note IS 'c'; COMMENT ON TRIGGER audit ON t IS 'd';
    COMMENT ON CONSTRAINT young ON t IS 'e'; COMMENT ON CONSTRAINT child_t_fkey ON child IS 'f';
    ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {0}_other; ALTER DEFAULT PRIVILEGES GRANT USAGE ON SEQUENCES TO {0}_other)",
                       app, cascade_if_carried(site)));
  const std::string before = definition(site);
  const std::string files = site.text("SELECT pg_relation_filenode('t'), pg_relation_filenode('t_pkey')");
  declare_partitions(site);
  site.must({"ensure"});
  check_in_line(site);
  CHECK(definition(site) == before);
  CHECK(site.text("SELECT pg_relation_filenode('t_initial'), pg_relation_filenode('t_initial_pkey')") == files);
  CHECK(site.text("SELECT (SELECT count(*) FROM fired), (SELECT count(*) FROM child)") == "0|2");
  CHECK(catch_all_rows(site) == 0);
  CHECK(misplaced_rows(site) == 0);
  CHECK_FALSE(proof_exists(site));
  CHECK(site.count("pg_stats WHERE tablename = 't' AND inherited") > 0);
  CHECK(
      site.text("SELECT DISTINCT reloptions, relacl = (SELECT relacl FROM pg_class WHERE relname = 't'), relreplident, "
                "(SELECT count(*) FROM pg_index WHERE indrelid = c.oid), "
                "(SELECT count(*) FROM pg_index WHERE indrelid = c.oid AND indisreplident) "
                "FROM pg_class c JOIN pg_inherits ON inhrelid = oid WHERE inhparent = 't'::regclass") ==
      "{fillfactor=80}|t|i|3|1");

  const auto as_app = site.connect(app);
  CHECK(as_app->value("INSERT INTO t (note) VALUES ('a') RETURNING id").integer() == 20001);
  CHECK(as_app->value("SELECT count(*) FROM t").integer() == 1);
  CHECK(as_app->value("SELECT count(*) FROM t_initial").integer() == 0);
  CHECK(site.count("fired") == 1);
  CHECK(site.count("recent") == 20001);
  const bool cascades = !cascade_if_carried(site).empty();
  CHECK(failure_of([&] { site.sql("DELETE FROM t WHERE id = 2"); }).has_value() != cascades);
  CHECK(site.count("child") == (cascades ? 1 : 2));
  CHECK_THROWS(site.sql("INSERT INTO child VALUES (-1)"));
}

TEST_CASE("partitioning: a table that cannot be partitioned is blocked, unchanged, and still purged") {
  struct Case {
    Backend backend;
    std::string change;
    std::string says;
  };
  const auto row_trigger = [](const std::string& when, const std::string& body) {
    return fmt::format(
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {}; END'; "
        "CREATE TRIGGER g {} INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
        body, when);
  };
  for (const Case& each : std::vector<Case>{
           {Backend::postgres, "UPDATE t SET note = id; CREATE UNIQUE INDEX ON t (note)",
            R"(ADD UNIQUE ("note", "at"))"},
           {Backend::postgres, "CREATE MATERIALIZED VIEW m AS TABLE t", "materialized view public.m depends on it"},
           {Backend::postgres, "CREATE FUNCTION f() RETURNS SETOF t LANGUAGE sql AS 'TABLE t'", "its row type"},
           {Backend::postgres, "CREATE PUBLICATION p FOR TABLE t", "publish_via_partition_root"},
           {Backend::postgres, row_trigger("BEFORE", "NEW.id := 1; RETURN NEW"), "may set id"},
           {Backend::postgres, "ALTER TABLE t ALTER id DROP DEFAULT; UPDATE t SET id = hashint8(id)",
            "does not increase"},
           {Backend::postgres, row_trigger("BEFORE", "RETURN json_populate_record(NEW, NULL)"), "may set id"},
           {Backend::postgres, row_trigger("AFTER", "PERFORM TG_TABLE_NAME; RETURN NULL"), "pg_partition_root"},
           {Backend::postgres, "CREATE VIEW v AS SELECT * FROM ONLY t", "view public.v names it with ONLY"},
           {Backend::postgres, "CREATE FUNCTION n() RETURNS bigint LANGUAGE sql AS 'select count(*) from only (t)'",
            "function public.n() names it with ONLY"},
           {Backend::postgres,
            row_trigger("AFTER", "DELETE FROM t WHERE ctid IN (SELECT min(ctid) FROM t); RETURN NULL"), "uses ctid"},
           {Backend::postgres,
            "CREATE FUNCTION n() RETURNS bool LANGUAGE sql AS 'INSERT INTO t DEFAULT VALUES RETURNING xmax = 0'",
            "returns xmax"},
           {Backend::mysql, "ALTER TABLE t ADD seen timestamp NULL, ADD day date AS (date(seen)) STORED",
            "compute day again"},
           {Backend::mysql, "CREATE TABLE c (t bigint, FOREIGN KEY (t) REFERENCES t (id))", "DROP FOREIGN KEY"},
           {Backend::mysql,
            "ALTER TABLE t ADD seen timestamp NULL, ADD day date AS (date(seen)) VIRTUAL, ADD KEY (note, day)",
            "compute day again"},
           {Backend::mysql,
            "SET div_precision_increment = 12; ALTER TABLE t ADD share decimal(20, 12) AS (length(note) / 7) STORED",
            "give share other values"},
           {Backend::mysql, "CREATE FULLTEXT INDEX words ON t (note)", "FULLTEXT"}}) {
    CAPTURE(each.change);
    Site site{each.backend};
    create_log(site, 400, 20);
    site.sql(each.change);
    declare_partitions(site, "retention = '10 days'");
    const Outcome outcome = site.ebbkeep({"ensure"});
    CHECK(outcome.status == 1);
    CHECK_MESSAGE(outcome.says(each.says), outcome.out);
    CHECK(partition_count(site) == 0);
    site.must({"purge", "--all"});
    CHECK(site.count("t") == 200);
  }
}

TEST_CASE("partitioning: a declaration that reads the table with ONLY blocks it") {
  Site site{Backend::postgres};
  create_log(site, 400, 20);
  declare_partitions(site, "retention = '10 days'\nkeep_where = 'id = (SELECT min(id) FROM ONLY t)'");
  CHECK(site.ebbkeep({"ensure"}).says("names it with ONLY"));
  CHECK(partition_count(site) == 0);
}

TEST_CASE("partitioning: a foreign key whose triggers are disabled blocks it") {
  Site site{Backend::postgres};
  create_log(site, 10, 2);
  site.sql("CREATE TABLE child (t bigint REFERENCES t ON DELETE CASCADE)");
  site.admin("ALTER TABLE t DISABLE TRIGGER ALL");
  declare_partitions(site);
  CHECK(site.ebbkeep({"ensure"}).says("ENABLE TRIGGER ALL"));
  CHECK(partition_count(site) == 0);
}

TEST_CASE("partitioning: an event trigger that secures new tables hides no row") {
  Site site{Backend::postgres};
  create_log(site, 10, 2);
  site.admin(R"(
    CREATE FUNCTION secure() RETURNS event_trigger LANGUAGE plpgsql AS $$BEGIN
      EXECUTE coalesce((SELECT DISTINCT format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY', object_identity)
                        FROM pg_event_trigger_ddl_commands() WHERE schema_name = 'public' AND object_type = 'table'), 'SELECT'); END$$;
    CREATE EVENT TRIGGER secure ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION secure())");
  declare_partitions(site);
  site.must({"ensure"});
  CHECK(partition_count(site) == 6);
  CHECK(site.count("t") == 10);
  CHECK(site.count("pg_class WHERE relrowsecurity OR relforcerowsecurity") == 0);

  site.sql("CREATE TABLE other (at timestamptz)");
  site.sql("ALTER TABLE other DISABLE ROW LEVEL SECURITY, NO FORCE ROW LEVEL SECURITY");
  site.admin(R"(CREATE OR REPLACE FUNCTION secure() RETURNS event_trigger LANGUAGE plpgsql AS $$BEGIN
                DROP POLICY IF EXISTS added ON public.other; CREATE POLICY added ON public.other USING (false); END$$)");
  site.configure(declare("other", "partition_interval = '1 day'"));
  CHECK(site.ebbkeep({"ensure"}).says("would differ in policy added"));
  CHECK(site.count("pg_class WHERE relname = 'other' AND relkind = 'r'") == 1);
}

TEST_CASE("partitioning: a kill leaves nothing that rejects a row, and the next run finishes") {
  Site site{Backend::postgres};
  create_log(site, 25000, 20, "UNIQUE (id, at)");
  site.sql("DROP INDEX t_at; CREATE VIEW v AS SELECT 1 FROM t");
  declare_partitions(site);
  {
    // The swap waits for this view, after the constraint and its index have been made.
    const auto reader = site.connect();
    const Transaction holding(*reader);
    reader->run("COMMENT ON VIEW v IS NULL");
    Process first = site.start({"ensure"});
    REQUIRE_MESSAGE(eventually([&] { return site.count("pg_class WHERE relname LIKE 'ebbkeep_attach%'") == 1; }),
                    first.output());
    first.end(SIGKILL);
  }
  REQUIRE(proof_exists(site));
  site.sql(
      "INSERT INTO t (at) VALUES (NULL), ('9999-01-01'), ('infinity'), (now() + interval '2 days'), ('0001-01-01')");
  site.must({"ensure"});
  check_in_line(site);
  CHECK_FALSE(proof_exists(site));
  CHECK(site.count("pg_class WHERE relname LIKE 'ebbkeep_attach%'") == 0);
  CHECK(site.count("v") == 25005);
  CHECK(catch_all_rows(site) == 3);
  CHECK(misplaced_rows(site) == 0);
}

TEST_CASE("partitioning: a large table is not read under the lock") {
  Site site{Backend::postgres};
  create_log(site, 25000, 20);
  declare_partitions(site);
  site.admin(fmt::format("ALTER DATABASE {} SET log_min_messages = debug1", site.database()));
  const std::size_t start = DatabaseServer::shared(Backend::postgres).log().size();
  site.must({"ensure"});
  const std::string log = DatabaseServer::shared(Backend::postgres).log().substr(start);
  CHECK(log.find(R"(partition constraint for table "t_initial" is implied)") != std::string::npos);
  CHECK(log.find(R"(verifying table "t_initial")") == std::string::npos);
}

TEST_CASE("partitioning: rows of the coming days widen the first partition") {
  Site site{Backend::postgres};
  create_log(site, 100, 3, "PRIMARY KEY (id, at)");
  site.sql("INSERT INTO t (at) VALUES (now() + interval '2 days'); ALTER TABLE t ADD CHECK (note IS NULL) NOT VALID");
  declare_partitions(site);
  site.must({"ensure"});
  check_in_line(site);
  CHECK(site.count("t_initial") == 101);
  CHECK(partition_count(site) == 6);
}

TEST_CASE("partitioning: a table with undated rows becomes the catch-all, and a range once they have gone") {
  Site site{Backend::postgres};
  create_log(site, 400, 20, "UNIQUE (id, at)");
  site.sql("UPDATE t SET at = NULL WHERE id % 4 = 0; ALTER TABLE t ADD CHECK (note IS NULL) NOT VALID");
  const std::string file = site.text("SELECT pg_relation_filenode('t')");
  declare_partitions(site, "retention = '10 days'");
  CHECK(site.must({"ensure", "--dry-run"}).says("becomes the catch-all"));
  site.must({"ensure"});
  check_in_line(site);
  CHECK_FALSE(site.ebbkeep({"doctor"}).says("partitions_running_out"));
  site.sql("INSERT INTO t (at) VALUES (now() + interval '1 day')");
  CHECK(catch_all_rows(site) == 400);
  site.must({"purge", "--all"});
  CHECK(catch_all_rows(site) == 250);
  site.sql("DELETE FROM t WHERE at IS NULL");
  site.must({"ensure"});
  CHECK(catch_all_rows(site) == 0);
  CHECK(site.text("SELECT pg_relation_filenode('t_initial')") == file);
  CHECK(misplaced_rows(site) == 0);
}

TEST_CASE("partitioning: a subscriber goes on receiving rows") {
  DatabaseServer server{Backend::postgres, {.settings = {"wal_level=logical", "max_wal_senders=4"}}};
  Site site{server, Backend::postgres};
  Site subscriber{server, Backend::postgres};
  create_log(site, 300, 3);
  subscriber.sql("CREATE TABLE t (id bigint PRIMARY KEY, at timestamptz, note varchar(200))");
  site.sql("CREATE PUBLICATION p FOR TABLE t WITH (publish_via_partition_root)");
  site.admin("SELECT pg_create_logical_replication_slot('s', 'pgoutput')");
  server.connect(subscriber.database())
      ->run(fmt::format("CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION p WITH (create_slot = false)",
                        server.url(site.database())));
  REQUIRE(eventually([&] { return subscriber.count("t") == 300; }));
  declare_partitions(site);
  site.must({"ensure"});
  site.sql("INSERT INTO t (at) SELECT now() FROM generate_series(1, 1000); DELETE FROM t WHERE id = 1");
  site.must({"ensure"});
  CHECK(catch_all_rows(site) == 0);
  site.sql("UPDATE t SET note = 'last' WHERE id = 1300");
  CHECK(eventually([&] { return subscriber.count("t WHERE note = 'last'") == 1; }));
  CHECK(subscriber.count("t") == 1299);
  server.connect(subscriber.database())->run("DROP SUBSCRIPTION s");
}

TEST_CASE("partitioning: a UUIDv7 key, forced row-level security, and a long name with quotes") {
  Site site{Backend::postgres};
  const std::string name = "Ünïcödé 'and' a näme of ällmöst sixty-three bytes";
  site.sql(fmt::format(R"(
    CREATE TABLE "{0}" (at uuid PRIMARY KEY);
    INSERT INTO "{0}" SELECT (lpad(to_hex((extract(epoch FROM now()) * 1000)::bigint + d * 86400000), 12, '0') || '70008000000000000000')::uuid
    FROM generate_series(-3, 9::bigint) d;
    ALTER TABLE "{0}" ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY everything ON "{0}" USING (true))",
                       name));
  site.configure(declare(name, "time_format = 'uuidv7'\npartition_interval = '1 day'"));
  site.must({"ensure"});
  check_in_line(site);
  CHECK(site.text(fmt::format(R"(SELECT count(*) FROM "{}" GROUP BY tableoid ORDER BY 1)", name)) ==
        "1\n1\n1\n1\n4\n5");
  CHECK(site.count("pg_class WHERE relkind = 'p' AND relforcerowsecurity") == 1);
}

TEST_CASE("partitioning: a key onto the table itself comes through where the server can check it afterwards") {
  Site site{Backend::postgres};
  create_log(site, 400, 20);
  site.sql("ALTER TABLE t ADD previous bigint REFERENCES t; UPDATE t SET previous = nullif(id - 1, 0)");
  declare_partitions(site);
  const Outcome outcome = site.ebbkeep({"ensure"});
  const bool possible = site.number("SHOW server_version_num") >= 180000;
  CHECK_MESSAGE(outcome.status == (possible ? 0 : 1), outcome.out);
  CHECK(partition_count(site) == (possible ? 6 : 0));
  CHECK(site.count("pg_constraint WHERE conrelid = 't'::regclass AND confrelid = conrelid AND convalidated") == 1);
  site.sql("INSERT INTO t (id, previous) VALUES (700, 1)");
  CHECK_THROWS(site.sql("INSERT INTO t (id, previous) VALUES (701, 555)"));
  CHECK_THROWS(site.sql("DELETE FROM t WHERE id = 7"));
}

TEST_CASE("partitioning: a role that does not own the table is told so, and still purges it") {
  Site site{Backend::postgres};
  create_log(site, 400, 20);
  site.admin(
      fmt::format("CREATE ROLE {0}_owner; ALTER TABLE t OWNER TO {0}_owner; GRANT SELECT, UPDATE, DELETE ON t TO {0}",
                  site.user()));
  declare_partitions(site, "retention = '10 days'");
  CHECK(site.ebbkeep({"ensure"}).says("does not own it"));
  site.must({"purge", "--all"});
  CHECK(site.count("t") == 200);
}

TEST_CASE("partitioning: on MySQL the plan gives the missing GRANT, which a role can hold") {
  Site site{Backend::mysql};
  create_log(site, 400, 20);
  site.admin(fmt::format("REVOKE ALTER, DROP ON {0}.* FROM {1}; GRANT ALL ON elsewhere.* TO {1}", site.database(),
                         site.user()));
  declare_partitions(site);
  CHECK(site.ebbkeep({"ensure", "--dry-run"}).says("GRANT ALTER, DROP, LOCK TABLES ON"));
  site.admin(fmt::format("CREATE ROLE {1}_ddl; GRANT ALTER, DROP ON {0}.* TO {1}_ddl; GRANT {1}_ddl TO {1}",
                         site.database(), site.user()));
  const bool mariadb = site.text("SELECT version()").find("MariaDB") != std::string::npos;
  site.admin(fmt::format("SET DEFAULT ROLE {0}_ddl {1} {0}", site.user(), mariadb ? "FOR" : "TO"));
  site.must({"ensure"});
  CHECK(partition_count(site) == 6);
}

TEST_CASE("partitioning: an UPDATE that moves a row keeps its children, and the plan names the triggers it fires") {
  Site site{Backend::postgres};
  create_log(site, 10, 2, "PRIMARY KEY (id, at)");
  site.sql(
      R"(CREATE TABLE child (id bigint, at timestamptz, FOREIGN KEY (id, at) REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE);
              INSERT INTO child SELECT id, at FROM t;
              CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN IF NEW.at = now() THEN RETURN NEW; END IF; RETURN COALESCE(NEW, OLD); END';
              CREATE TRIGGER g BEFORE INSERT OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION f())");
  declare_partitions(site);
  const bool possible = site.number("SHOW server_version_num") >= 150000;
  CHECK(site.ebbkeep({"ensure"}).says(possible ? "trigger g will also fire" : "for a DELETE"));
  site.sql("UPDATE t SET at = at + interval '3 days'");
  CHECK(site.count("child JOIN t USING (id, at)") == 10);
}

TEST_CASE("partitioning: holds that name the table by its OID block whatever would replace it") {
  Site site{Backend::postgres};
  create_log(site, 400, 20);
  site.sql("CREATE TABLE holds AS SELECT 't'::regclass AS held, 1 AS id");
  declare_partitions(site,
                     "retention = '10 days'\nkeep_where = \"id IN (SELECT id FROM holds WHERE held = 't'::regclass)\"");
  CHECK(site.ebbkeep({"ensure"}).says("by its OID"));
  CHECK(site.ebbkeep({"reclaim", "t"}).says("by its OID"));
  site.must({"purge", "--all"});
  CHECK(site.count("t WHERE id = 1") == 1);
}

TEST_CASE("partitioning: MySQL's copy keeps stored values, and gives no TIMESTAMP a rule for updates") {
  DatabaseServer server{Backend::mysql, {.settings = {"explicit-defaults-for-timestamp=0"}}};
  Site site{server, Backend::mysql};
  site.sql(R"(SET explicit_defaults_for_timestamp = 1;
              CREATE TABLE t (at timestamp NOT NULL, n integer, share decimal(5, 2) AS (n / 7) STORED,
                              label varchar(20) AS (concat('it''s \\', n)) STORED);
              INSERT INTO t (at, n) VALUES ('2024-01-01', 1))");
  declare_partitions(site);
  site.must({"ensure"});
  site.sql("UPDATE t SET n = 2");
  CHECK(site.text("SELECT at FROM t") == "2024-01-01 00:00:00");
}

}  // namespace ebbkeep::test
