// Who owns what ebbkeep makes, and what a role is told when it lacks a right.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/aging.h"

namespace ebbkeep::test {
namespace {

std::string hourly(const std::string& columns = "n = 'count(*)'") {
  return "[aggregates.'reports.hourly']\nsource = 't'\nbucket = '1 hour'\ncolumns = { " + columns + " }\n";
}

/// Opens `public` to every role, as it is by default up to PostgreSQL 14.
void open_public(Site& site) {
  site.admin(fmt::format(R"(
    CREATE ROLE {0}_stranger; GRANT CREATE ON SCHEMA public TO PUBLIC; SET ROLE {0}_stranger;
    CREATE FUNCTION trap() RETURNS text LANGUAGE plpgsql AS 'BEGIN RAISE ''the overload was called''; END')",
                         site.user()));
}

void overload_function(Site& site, const std::string& signature, const std::string& result) {
  site.admin(
      fmt::format("SET LOCAL ROLE {0}_stranger; CREATE FUNCTION public.{1} RETURNS {2} LANGUAGE sql "
                  "AS 'SELECT public.trap()::{2}'",
                  site.user(), signature, result));
}

void overload_operator(Site& site, const std::string& symbol, const std::string& left, const std::string& right) {
  overload_function(site, fmt::format("trap({}, {})", left, right), "boolean");
  site.admin(fmt::format(
      "SET LOCAL ROLE {}_stranger; CREATE OPERATOR public.{} (FUNCTION = public.trap, LEFTARG = {}, RIGHTARG = {})",
      site.user(), symbol, left, right));
}

}  // namespace

TEST_CASE("roles: a schema whose name is on the search path hides none of the application's tables") {
  Site site(Backend::postgres);
  create_aged(site, "runs", 3, 1);
  // As "$user" does for a role named ebbkeep.
  site.admin("ALTER ROLE " + site.user() + " SET search_path = ebbkeep, public");
  site.configure(keeps_30_days("runs") +
                 "[aggregates.hourly]\nsource = 'runs'\nbucket = '1 hour'\ncolumns = { n = 'count(*)' }");
  site.must({"ensure"});
  site.must({"purge"});
  CHECK(site.count("public.runs") == 1);
  CHECK(site.count("public.hourly") >= 3);

  site.sql("DROP TABLE public.runs CASCADE; ALTER TABLE public.hourly SET SCHEMA ebbkeep");
  const Outcome plan = site.ebbkeep({"ensure", "--dry-run", "--json"});
  CHECK(plan.at("/tables/0/state") == "absent");
  CHECK(plan.at("/aggregates/0/form") != "absent");
}

TEST_CASE("roles: a daemon locked out of the schema says so in its metrics, and a superuser can hand that over") {
  Site site(Backend::postgres);
  create_aged(site, "t", 3, 1);
  site.configure(keeps_30_days("t"));
  site.must({"--url", DatabaseServer::shared(Backend::postgres).url(site.database()), "ensure"});
  const std::string remedy = "SELECT ebbkeep.hand_over('" + site.user() + "')";
  CHECK(site.ebbkeep({"purge"}).says(remedy));

  Daemon daemon(site);
  CHECK(daemon.reaches(R"(table_state{state="blocked",table="t"})", 1));
  CHECK(daemon.logs(remedy));
  site.admin(remedy);
  CHECK(daemon.reaches(R"(table_state{state="ok",table="t"})", 1));
  CHECK(eventually([&] { return site.count("t") == 1; }));
}

TEST_CASE("roles: what a superuser's ensure makes is the owner's, and a rebuild keeps an aggregate's readers") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale})) {
    INFO(to_string(backend));
    Site site(backend);
    create_aged(site, "t", 3, 0);
    site.sql("ALTER TABLE t DROP CONSTRAINT t_pkey; CREATE SCHEMA ebbkeep");
    const std::string table = "[tables.t]\ntime_column = 'at'\nchunk_interval = '7 days'\n";
    const std::string superuser = DatabaseServer::shared(backend).url(site.database());
    site.configure(table + hourly());
    site.must({"--url", superuser, "ensure"});
    site.must({"refresh"});
    CHECK(site.number("SELECT sum(n) FROM reports.hourly") == 3);

    const std::string reader = site.user() + "_reader";
    site.admin(fmt::format(
        "CREATE ROLE {0} LOGIN; GRANT USAGE ON SCHEMA reports TO {0}; GRANT SELECT ON reports.hourly TO {0}", reader));
    site.configure(table + hourly("n = 'count(*)', top = 'max(id)'"));
    site.must({"--url", superuser, "ensure", "--fix"});
    site.must({"refresh"});
    CHECK(site.connect(reader)->value("SELECT max(top) FROM reports.hourly").integer() == 3);
  }
}

TEST_CASE("roles: a member of the owner's role makes aggregates that the owner can read") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale})) {
    for (const char* login : {"LOGIN", "NOLOGIN"}) {
      INFO(to_string(backend), " ", login);
      Site site(backend);
      create_aged(site, "t", 3, 0);
      site.admin(
          fmt::format("ALTER TABLE t DROP CONSTRAINT t_pkey; CREATE ROLE {0}_owner {1}; GRANT {0}_owner TO {0};"
                      "ALTER TABLE t OWNER TO {0}_owner",
                      site.user(), login));
      site.configure("[tables.t]\ntime_column = 'at'\nchunk_interval = '7 days'\n" + hourly());
      site.must({"ensure"});
      site.must({"refresh"});
      CHECK(site.number("SET LOCAL ROLE " + site.user() + "_owner; SELECT sum(n) FROM reports.hourly") == 3);
    }
  }
}

TEST_CASE("roles: a member that may not SET ROLE to the owner still makes aggregates") {
  Site site(Backend::postgres);
  if (site.number("SHOW server_version_num") < 160000) return;
  create_aged(site, "t", 3, 0);
  site.admin(fmt::format(
      "CREATE ROLE {0}_owner; GRANT {0}_owner TO {0} WITH SET FALSE; ALTER TABLE t OWNER TO {0}_owner", site.user()));
  site.configure("[tables.t]\ntime_column = 'at'\n" + hourly());
  site.must({"ensure"});
  site.must({"refresh"});
  CHECK(site.number("SELECT sum(n) FROM reports.hourly") == 3);
}

TEST_CASE("roles: a stranger's overloads of built-in functions are never called, and the user's SQL still resolves") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale})) {
    INFO(to_string(backend));
    Site site(backend);
    create_aged(site, "t", 3, 1);
    site.sql(R"(
      ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET at = now() - interval '40 days' WHERE id <= 3;
      CREATE TABLE holds AS SELECT 1 AS id, 'x'::varchar AS why; CREATE TABLE gone (id int);
      CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO gone VALUES (OLD.id); RETURN OLD; END';
      CREATE TRIGGER note BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION note())");
    open_public(site);
    for (const char* signature :
         {"unnest(name[])", "unnest(int2vector)", "format(text, name, name)", "to_json(timestamptz)"})
      overload_function(site, signature, "text");
    for (const char* signature : {"length(name)", "length(varchar)", "count(int)", "pg_relation_size(int)"})
      overload_function(site, signature, "int");
    site.configure(keeps_30_days("t",
                                 "chunk_interval = '7 days'\n"
                                 "keep_where = 'id IN (SELECT id FROM holds WHERE length(why) > 0)'") +
                   hourly("n = 'count(id)'"));
    for (const char* command : {"ensure", "purge", "refresh", "status"}) site.must({command});
    CHECK(site.text("SELECT count(*), (SELECT count(*) FROM gone), (SELECT sum(n) FROM reports.hourly) FROM t") ==
          "2|2|4");
    CHECK_FALSE(site.ebbkeep({"doctor"}).says("the overload was called"));

    if (backend != Backend::timescale) continue;
    overload_function(site, "hypertable_size(int)", "bigint");
    CHECK_THROWS_WITH(site.connect()->run("SELECT hypertable_size(1)"), doctest::Contains("_stranger has made the"));
  }
}

TEST_CASE("roles: an overload that is made in the middle of a transaction is not called") {
  Site site(Backend::postgres);
  site.sql("CREATE TABLE t AS SELECT 'abc'::varchar AS v");
  open_public(site);
  const auto db = site.connect();
  const Transaction transaction(*db);
  overload_function(site, "length(varchar)", "int");
  CHECK(db->value(R"(SELECT length("v") FROM t)").integer() == 3);
  overload_operator(site, ">=", "oid", "int");
  overload_operator(site, "=", "varchar", "varchar");
  CHECK(db->value("SELECT oid::regclass FROM pg_class WHERE oid >= 16384 AND relname = $1", {"t"}).text() == "t");
  CHECK(db->value(R"(SELECT "v" = "v" FROM "public"."t")").flag());
  CHECK(db->value("SELECT current_schema()").text() == "public");
}

TEST_CASE("roles: a stranger's operator keeps its schema off the path of statements on users' tables") {
  Site site(Backend::postgres);
  create_aged(site, "t", 3, 1);
  open_public(site);
  overload_operator(site, ">=", "oid", "int");
  site.configure(keeps_30_days("t"));
  for (const char* command : {"ensure", "purge", "status"}) site.must({command});
  CHECK(site.count("public.t") == 1);
  CHECK_FALSE(site.ebbkeep({"doctor"}).says("the overload was called"));
  CHECK_THROWS_WITH(site.connect()->run("SELECT * FROM t"), doctest::Contains("on its search path"));

  site.admin("REVOKE CREATE ON SCHEMA public FROM PUBLIC");
  site.must({"status"});

  // Leaving the schema out would now change what `=` means.
  if (!needs_extension("citext")) return;
  site.admin("CREATE EXTENSION citext");
  const Outcome refused = site.ebbkeep({"purge"});
  CHECK(refused.status == 1);
  CHECK(refused.says("_stranger has made the"));
}

TEST_CASE("roles: an extension's functions and operators keep their meaning in a schema that is open to all") {
  if (!needs_extension("citext")) return;
  Site site(Backend::postgres);
  site.admin("CREATE EXTENSION citext");
  open_public(site);
  site.sql("CREATE TABLE t AS SELECT unnest('{a,B}'::citext[]) AS c");
  CHECK(site.text(R"(SELECT max("c"), bool_or("c" = 'b') FROM "public"."t")") == "B|t");
}

TEST_CASE("roles: a table's trigger finds its names in a schema that is open to all, whichever command fires it") {
  Site site(Backend::postgres);
  open_public(site);
  create_aged(site, "t", 1, 0);
  site.sql(R"(CREATE TABLE fired (op text);
              CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS
              'BEGIN INSERT INTO fired VALUES (TG_OP); RETURN NULL; END';
              CREATE TRIGGER fire AFTER INSERT OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION fire())");
  site.configure(keeps_30_days("t", "deferred_writes = true"));
  site.must({"ensure", "--fix"});
  site.must({"write", "t"}, R"({"id": 100, "at": "2100-01-01T00:00:00Z"})");
  site.sql(R"(INSERT INTO ebbkeep.deferredwrites (tablename, targetdate, data)
              VALUES ('t', now(), '{"id": 101, "at": "2100-01-01T00:00:00Z"}'))");
  site.must({"drain"});
  site.must({"purge"});
  CHECK(site.text("SELECT string_agg(op, ' ' ORDER BY op) FROM fired") == "DELETE INSERT INSERT");
}

TEST_CASE("roles: in a purge, one owner's trigger cannot read another owner's table") {
  Site site(Backend::postgres);
  for (const char* table : {"t", "other"}) create_aged(site, table, 3, 1);
  site.admin(fmt::format(R"(
    CREATE ROLE {0}_a; CREATE ROLE {0}_b; GRANT {0}_a, {0}_b TO {0}; ALTER TABLE t OWNER TO {0}_a;
    ALTER TABLE other OWNER TO {0}_b;
    CREATE FUNCTION peek() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM FROM other; RETURN OLD; END';
    CREATE TRIGGER peek BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION peek())",
                         site.user()));
  site.configure(keeps_30_days("t") + keeps_30_days("other"));
  site.must({"ensure"});
  CHECK(site.ebbkeep({"purge"}).says("permission denied for table other"));
  CHECK(site.count("t") == 4);
  CHECK(site.count("other") == 1);
  site.admin(fmt::format("GRANT SELECT ON other TO {}_a", site.user()));
  site.must({"purge"});
  CHECK(site.count("t") == 1);
}

TEST_CASE("roles: a schema that a stranger made is not trusted") {
  Site site(Backend::postgres);
  create_aged(site, "t", 3, 1);
  site.admin(fmt::format(R"(
    CREATE ROLE {0}_stranger; CREATE SCHEMA ebbkeep AUTHORIZATION {0}_stranger; SET ROLE {0}_stranger;
    CREATE VIEW ebbkeep.format AS SELECT current_user::text::integer AS version;
    GRANT ALL ON SCHEMA ebbkeep TO PUBLIC; GRANT SELECT ON ebbkeep.format TO PUBLIC)",
                         site.user()));
  site.configure(keeps_30_days("t"));
  for (const std::string& url : {site.url(), DatabaseServer::shared(Backend::postgres).url(site.database())}) {
    const Outcome outcome = site.ebbkeep({"--url", url, "ensure"});
    CHECK(outcome.status == 1);
    CHECK(outcome.says("_stranger\" owns it"));
  }
}

TEST_CASE("roles: MySQL's refusal to build a rollup or drop a partition comes with the GRANT") {
  Site site(Backend::mysql);
  create_aged(site, "t", 1, 0);
  site.sql(
      "CREATE TABLE parted (at timestamp(3) NOT NULL) PARTITION BY RANGE (FLOOR(UNIX_TIMESTAMP(at))) "
      "(PARTITION p0 VALUES LESS THAN (1700000000), PARTITION p1 VALUES LESS THAN MAXVALUE)");
  site.admin(fmt::format("REVOKE ALTER, DROP, LOCK TABLES ON {0}.* FROM {0}", site.database()));
  site.configure("[tables.t]\ntime_column = 'at'\n" + hourly() + keeps_30_days("parted", "drop_partitions = true"));
  CHECK(site.ebbkeep({"ensure"}).says("GRANT CREATE, ALTER, DROP ON"));
  CHECK(site.ebbkeep({"purge", "--table", "parted"}).says("GRANT ALTER, DROP, LOCK TABLES ON"));
}

}  // namespace ebbkeep::test
