// A native job drops chunks whatever ebbkeep thinks, so it may exist only where it drops what the declaration expires.
#include <doctest/doctest.h>

#include "tests/cli/ensure_scene.h"

namespace ebbkeep::test {
namespace {

bool has_job(Site& site, const std::string& table = "t") {
  return !job_field(site, table, "retention", "job_id").empty();
}

}  // namespace

TEST_CASE("native retention: the job stops at once when a declaration that keeps more has to wait or is blocked") {
  if (!available(Backend::timescale)) return;
  for (const std::string keys :
       {"retention = '1 month'\nkeep_where = 'v = 1'", "retention = '5 years'\narchive_to = 'cold'",
        "retention = '5 years'\nkeep_where = 'misspelt'"}) {
    CAPTURE(keys);
    Site site{Backend::timescale};
    create_days(site, "t", 0);
    const std::string usual = declare("t", "chunk_interval = '1 day'\nretention = '30 days'");
    site.configure(usual);
    site.must({"ensure"});
    REQUIRE(has_job(site));

    site.configure(declare("t", keys));
    CHECK(steps_of(dry_run(site)).starts_with("stop_job:safe"));
    CHECK(site.ebbkeep({"ensure"}).says("remove the native job"));
    CHECK_FALSE(has_job(site));
    site.sql("INSERT INTO t VALUES (1, now() - interval '40 days', 1)");
    site.ebbkeep({"purge", "--all"});
    CHECK(site.count("t") == 1);
    CHECK(site.text("SELECT retention, keep_where FROM ebbkeep.retention") == "30 days|NULL");

    site.configure(usual);
    site.must({"ensure"});
    CHECK(has_job(site));
  }
}

TEST_CASE("native retention: what a job keeps is in force, for purge too, even once the job is gone") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  create_days(site, "t", 0);
  site.configure(declare("t", "chunk_interval = '1 day'\nretention = '30 days'"));
  site.must({"ensure"});
  site.sql(R"(SELECT alter_job(job_id, config => config || '{"drop_after": "5 years"}')
              FROM timescaledb_information.jobs WHERE proc_name = 'policy_retention')");
  REQUIRE(
      eventually([&] { return site.count("timescaledb_information.job_stats WHERE job_status = 'Running'") == 0; }));
  site.sql("INSERT INTO t VALUES (1, now() - interval '2 years', 0)");
  CHECK(site.ebbkeep({"purge", "--all"}).says("ensure --fix"));
  CHECK(site.count("t") == 1);

  site.configure(declare("t", "retention = '30 days'\nkeep_where = 'v = 1'"));
  for (int run = 0; run < 2; ++run) CHECK(site.ebbkeep({"purge", "--all"}).says("ensure --fix"));
  CHECK_FALSE(has_job(site));
  CHECK(site.count("t") == 1);
  site.must({"ensure", "--fix"});
  site.must({"purge", "--all"});
  CHECK(site.count("t") == 0);
}

TEST_CASE("native retention: on integer time no job is added under someone else's clock, or before there are rows") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  site.sql(R"(
    CREATE TABLE t (at bigint NOT NULL); CREATE TABLE empty (LIKE t);
    SELECT create_hypertable('t', 'at', chunk_time_interval => 86400);
    CREATE FUNCTION latest() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT max(at) FROM public.t';
    SELECT set_integer_now_func('t', 'latest');
    INSERT INTO t SELECT extract(epoch FROM now()) + days * 86400 FROM unnest(ARRAY[-40, -2, -1, 3000]) days)");
  const std::string keys = "time_unit = 's'\nchunk_interval = '1 day'\nretention = '30 days'";
  site.configure(declare("t", keys) + declare("empty", keys));
  CHECK(site.must({"ensure"}).says("latest()"));
  check_in_line(site);
  CHECK_FALSE(has_job(site));
  CHECK_FALSE(has_job(site, "empty"));
  site.must({"purge"});
  CHECK(site.count("t") == 3);

  site.sql("INSERT INTO empty SELECT extract(epoch FROM now())");
  site.must({"ensure"});
  CHECK(has_job(site, "empty"));
}

TEST_CASE("native retention: a corrected time_unit gets its clock, and months survive a stopped job") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  site.sql("CREATE TABLE t (at bigint NOT NULL)");
  const std::string keys = "chunk_interval = '1 day'\nretention = '1 year'\n";
  site.configure(declare("t", keys + "time_unit = 'ms'"));
  site.must({"ensure"});
  site.sql("INSERT INTO t SELECT extract(epoch FROM now())");
  site.configure(declare("t", keys + "time_unit = 's'"));
  site.must({"ensure", "--fix"});
  CHECK(site.text("SELECT integer_now_func FROM timescaledb_information.dimensions") == "now_s_bigint");
  site.must({"ensure"});
  CHECK(site.count("t") == 1);

  site.configure(declare("t", keys + "time_unit = 's'\narchive_to = 'cold'"));
  site.ebbkeep({"ensure"});
  site.sql("CREATE TABLE cold (LIKE t)");
  CHECK(steps_of(dry_run(site)) == "retention:safe");
}

TEST_CASE("native retention: a job left over on the Apache edition holds nothing back") {
  if (!available(Backend::timescale)) return;
  DatabaseServer server{Backend::timescale};
  Site site{server, Backend::timescale};
  create_days(site, "t", 40);
  site.configure(declare("t", "chunk_interval = '1 day'\nretention = '1 year'"));
  site.must({"ensure"});
  site.admin("ALTER SYSTEM SET timescaledb.license = apache");
  server.stop();
  server.start();
  site.reconnect();
  site.configure(declare("t", "retention = '30 days'"));
  site.must({"ensure", "--fix"});
  site.must({"purge"});
  CHECK(site.count("t") <= 31);
}

TEST_CASE("native retention: under an owner that may not log in ebbkeep drops the chunks, and compression is blocked") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  create_days(site, "t", 40);
  site.admin(
      fmt::format("CREATE ROLE {0}_owner; GRANT {0}_owner TO {0}; ALTER TABLE t OWNER TO {0}_owner", site.user()));
  site.configure(declare("t", "chunk_interval = '1 day'\ncompress_after = '7 days'\nretention = '30 days'"));
  CHECK(site.ebbkeep({"ensure", "--dry-run"}).says("_owner\" LOGIN"));
  const Outcome ensured = site.ebbkeep({"ensure", "--json"});
  CHECK(ensured.status == 1);
  CHECK(ensured.at("/tables/0/error") == "null");
  CHECK(ensured.at("/tables/0/mechanism") == "chunks");
  CHECK(site.count("timescaledb_information.jobs WHERE hypertable_name = 't'") == 0);
  site.must({"purge"});
  CHECK(site.count("t") <= 31);
}

TEST_CASE("native retention: a zoneless column has a job only while the owner's zone is not ahead of time_zone") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  site.sql("CREATE TABLE t (at timestamp NOT NULL)");
  const std::string keys = "chunk_interval = '1 hour'\nretention = '1 day'\n";
  site.configure(declare("t", keys));
  CHECK(site.must({"ensure"}).says("no time_zone"));
  CHECK_FALSE(has_job(site));

  site.admin(fmt::format("ALTER DATABASE {} SET timezone = 'America/New_York'", site.database()));
  site.configure(declare("t", keys + "time_zone = 'UTC'"));
  site.must({"ensure", "--fix"});
  CHECK(has_job(site));

  site.admin(fmt::format("ALTER ROLE {} SET timezone = 'Asia/Tokyo'", site.user()));
  CHECK(site.must({"ensure"}).says("Asia/Tokyo"));
  CHECK_FALSE(has_job(site));
  site.sql("INSERT INTO t SELECT now() AT TIME ZONE 'UTC' - h * interval '1 hour' FROM generate_series(1, 30) h");
  site.must({"purge", "--all"});
  CHECK(site.count("t WHERE at > now() AT TIME ZONE 'UTC' - interval '23 hours 30 minutes'") == 23);
  CHECK(site.count("t") <= 25);
  check_in_line(site);
}

TEST_CASE("native retention: someone else's job is removed where its chunks' bounds or its clock prove nothing") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  site.sql(R"(
    CREATE TABLE other_column (at timestamptz NOT NULL, seen timestamptz NOT NULL);
    CREATE TABLE shifted (LIKE other_column); CREATE TABLE created (LIKE other_column);
    CREATE TABLE stray_clock (at bigint NOT NULL); CREATE TABLE true_clock (LIKE stray_clock);
    CREATE FUNCTION year_before(timestamptz) RETURNS timestamptz IMMUTABLE LANGUAGE sql AS $$SELECT $1 - interval '1 year'$$;
    CREATE FUNCTION latest() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT max(at) FROM public.stray_clock';
    CREATE FUNCTION unix_now() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT extract(epoch FROM now())::bigint';
    SELECT create_hypertable('other_column', 'seen'), create_hypertable('created', 'at'),
           create_hypertable('shifted', 'at', time_partitioning_func => 'year_before'),
           create_hypertable('stray_clock', 'at', chunk_time_interval => 86400),
           create_hypertable('true_clock', 'at', chunk_time_interval => 86400);
    SELECT set_integer_now_func('stray_clock', 'latest'), set_integer_now_func('true_clock', 'unix_now');
    INSERT INTO stray_clock VALUES (unix_now()); INSERT INTO true_clock VALUES (unix_now());
    SELECT add_retention_policy('other_column', interval '30 days'), add_retention_policy('shifted', interval '30 days'),
           add_retention_policy('created', drop_created_before => interval '30 days'),
           add_retention_policy('stray_clock', 2592000), add_retention_policy('true_clock', 2592000))");
  const std::string month = "retention = '30 days'";
  site.configure(declare("other_column", month) + declare("shifted", month) + declare("created", month) +
                 declare("stray_clock", month + "\ntime_unit = 's'") +
                 declare("true_clock", month + "\ntime_unit = 's'"));
  site.must({"ensure"});
  CHECK(site.text("SELECT hypertable_name, config ->> 'drop_after' FROM timescaledb_information.jobs "
                  "WHERE proc_name = 'policy_retention' ORDER BY 1") == "created|30 days\ntrue_clock|2592000");
}

TEST_CASE("native retention: a job that a pause stopped is removed before it can resume over newly kept rows") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  create_days(site, "t", 0);
  site.configure(declare("t", "chunk_interval = '1 day'\nretention = '30 days'"));
  site.must({"ensure"});
  site.must({"pause"});
  CHECK(site.must({"ensure"}).says("ebbkeep resume"));
  site.sql("INSERT INTO t VALUES (1, now() - interval '50 days', 0)");
  site.configure(declare("t", "retention = '30 days'\nkeep_where = 'v = 1'"));
  CHECK(steps_of(dry_run(site)) == "retention:safe");
}

}  // namespace ebbkeep::test
