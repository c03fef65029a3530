#include <csignal>

#include "tests/cli/ensure_scene.h"
#include "tests/support/backlog.h"

namespace ebbkeep::test {
namespace {

/// The database's schema as text.
std::string schema_dump(Site& site) {
  if (site.mysql())
    return site.text("SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() ORDER BY 1");
  std::string dump = must_run({.command = {postgres_program("pg_dump"), "--schema-only", "--dbname", site.url()}}).out;
  // These lines hold a random key.
  for (const char* command : {"\\restrict", "\\unrestrict"}) {
    if (const auto at = dump.find(command); at != std::string::npos) dump.erase(at, dump.find('\n', at) - at);
  }
  return dump;
}

TEST_CASE("uninstall: it leaves the schema as it was found, unless rows are queued, and ebbkeep installs again") {
  for (const Backend backend : backends()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    create_days(site, "t", 3);
    create_days(site, "ebbkeep_mine", 1);
    const std::string before = schema_dump(site);
    site.configure(declare("t", "retention = \"30 days\"\ndeferred_writes = true"));
    CHECK(site.must({"uninstall", "--yes"}).says("not installed"));
    site.must({"ensure"});
    const std::string installed = schema_dump(site);
    REQUIRE(installed != before);

    CHECK(site.must({"uninstall", "--dry-run"}).says("Would remove"));
    CHECK(site.ebbkeep({"uninstall"}, "y\n").says("--yes"));
    site.sql(fmt::format("INSERT INTO {} (tablename, targetdate, data, status) VALUES ('t', now(), '{{}}', 2)",
                         queue_table(site.connect()->dialect())));
    const Outcome refused = site.ebbkeep({"uninstall", "--yes"});
    CHECK(refused.status == 1);
    CHECK(refused.says("t has 1 row queued"));
    CHECK(schema_dump(site) == installed);

    site.must({"drain", "--discard-failed"});
    CHECK(site.must({"uninstall", "--yes", "--json"}).at("/removed") == "true");
    CHECK(schema_dump(site) == before);
    CHECK(site.count("t") == 3);
    site.must({"ensure"});
    check_in_line(site);
  }
}

TEST_CASE("uninstall: on a terminal it asks") {
  Site site{Backend::postgres};
  site.configure("");
  site.must({"ensure"});
  const auto answer = [&](const std::string& text) {
    const std::string command = fmt::format("'{}' -c '{}' uninstall", binary().string(), site.config_file().string());
    return run_program({.command = {"script", "-qec", command, "/dev/null"}, .input = text});
  };
  CHECK(answer("n\n").says("nothing was removed"));
  CHECK(site.count("pg_namespace WHERE nspname = 'ebbkeep'") == 1);
  CHECK(answer("y\n").status == 0);
  CHECK(site.count("pg_namespace WHERE nspname = 'ebbkeep'") == 0);
}

TEST_CASE("uninstall: it drops nothing of the user's, in its schema or built on it") {
  Site site{Backend::postgres};
  site.configure("");
  site.must({"ensure"});
  site.sql(R"(CREATE TABLE ebbkeep.mine (id serial); CREATE VIEW audit AS TABLE ebbkeep.history;
              CREATE TABLE stamped (at bigint DEFAULT ebbkeep.now_ms_bigint());
              UPDATE ebbkeep.tables SET converting = true)");
  const Outcome refused = site.ebbkeep({"uninstall", "--yes"});
  CHECK(refused.status == 1);
  for (const char* object : {"ebbkeep.mine", "view audit", "table stamped"})
    CHECK_MESSAGE(refused.says(object), refused.out);
  site.sql("DROP TABLE ebbkeep.mine, stamped; DROP VIEW audit");
  site.must({"uninstall", "--yes"});
}

TEST_CASE("uninstall: it refuses during a conversion") {
  for (const Backend backend : {Backend::postgres, Backend::mysql}) {
    Site site{backend};
    create_days(site, "t", 1);
    site.configure(declare("t", ""));
    site.must({"ensure"});
    site.sql(fmt::format("UPDATE ebbkeep{}tables SET converting = true", site.mysql() ? "_" : "."));
    CHECK(site.ebbkeep({"uninstall", "--yes"}).says("a conversion of t is under way"));
  }
}

TEST_CASE("uninstall: native jobs and aggregates on integer time go on working") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  const auto insert = [&](int days) {
    site.sql(fmt::format("INSERT INTO t VALUES (extract(epoch FROM now() - interval '{} days') * 1000)", days));
  };
  site.sql("CREATE TABLE t (at bigint NOT NULL)");
  insert(0);
  site.sql("CREATE TABLE counted AS TABLE t");
  site.configure(
      declare("counted", "time_unit = \"ms\"\nchunk_interval = \"1 day\"") +
      declare("t",
              "time_unit = \"ms\"\nchunk_interval = \"1 day\"\ncompress_after = \"7 days\"\nretention = \"30 days\"") +
      "[aggregates.daily]\nsource = \"counted\"\nbucket = \"1 day\"\nretention = \"1 year\"\ncolumns = { n = "
      "'count(*)' }\n");
  site.must({"ensure"});
  site.must({"pause"});
  CHECK(site.ebbkeep({"uninstall", "--yes"}).says("run ebbkeep resume"));
  site.must({"resume"});
  site.must({"uninstall", "--yes"});
  CHECK(schema_dump(site).find("ebbkeep.") == std::string::npos);

  insert(10);
  insert(50);
  const auto jobs = site.sql("SELECT job_id FROM timescaledb_information.jobs WHERE hypertable_name IS NOT NULL").rows;
  CHECK(jobs.size() >= 3);
  // The scheduler may be running the same job.
  for (const Row& job : jobs)
    CHECK(eventually([&] { return !failure_of([&] { site.sql("CALL run_job(" + job[0].text() + ")"); }); }));
  CHECK(site.count("t") == 2);
  CHECK(site.count("timescaledb_information.chunks WHERE is_compressed") == 1);

  site.must({"ensure"});
  site.must({"uninstall", "--yes"});
}

TEST_CASE("uninstall and forget: a job that a killed daemon had taken over goes back on its schedule") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  const std::string keys = "chunk_interval = \"1 day\"\nretention = \"30 days\"";
  for (const char* table : {"old", "t"}) create_days(site, table, 3);
  site.configure(declare("old", keys) + declare("t", keys));
  site.must({"ensure"});
  const auto due_soon = [&](const std::string& table) {
    return job_field(site, table, "retention", "next_start < now() + 2 * schedule_interval") == "t";
  };
  Daemon daemon(site);
  REQUIRE(eventually([&] { return site.count("timescaledb_information.jobs WHERE next_start > '9000-01-01'") == 2; }));
  daemon.process().end(SIGKILL);

  site.configure(declare("t", keys));
  site.must({"forget", "old"});
  CHECK(due_soon("old"));
  CHECK_FALSE(due_soon("t"));
  site.must({"uninstall", "--yes"});
  CHECK(due_soon("t"));
}

TEST_CASE("forget: it removes the record of a table that is no longer declared, and nothing else") {
  for (const Backend backend : backends({Backend::timescale, Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    const std::string own = site.mysql() ? "ebbkeep_" : "ebbkeep.";
    const std::string keys = "chunk_interval = \"1 day\"\nretention = \"30 days\"\ndeferred_writes = true";
    create_days(site, "old", 3);
    create_days(site, "t", 3);
    site.configure(declare("old", keys) + declare("t", keys));
    site.must({"ensure"});
    CHECK(site.ebbkeep({"forget", "old"}).says("still declared"));
    CHECK(site.ebbkeep({"forget", "misspelt"}).status == 64);

    site.configure(declare("t", keys));
    site.sql("INSERT INTO " + own + "deferredwrites (tablename, targetdate, data) VALUES ('old', now(), '{}')");
    CHECK(site.ebbkeep({"forget", "old"}).says("1 row queued"));
    CHECK(site.count(own + "tables") == 2);
    site.sql("DELETE FROM " + own + "deferredwrites");

    CHECK(site.must({"forget", "old"}).says("delete_job") == (backend == Backend::timescale));
    CHECK(site.text(fmt::format("SELECT table_name FROM {0}tables UNION ALL SELECT table_name FROM {0}retention",
                                own)) == "t\nt");
    CHECK(site.count("old") == 3);
    CHECK_FALSE(site.must({"ensure", "--dry-run"}).says("old is recorded"));
    CHECK(site.must({"history", "--table", "old"}).says("removed its record"));
  }
}

}  // namespace
}  // namespace ebbkeep::test
