// Partitions, children and chunks.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/aging.h"

using namespace ebbkeep;
using namespace ebbkeep::test;

namespace {

/// `t (id, at)` in ranges: `p1` up to 45 days ago, `p2` up to 35, `p3` up to 20, and `p4`. On MySQL `by` partitions it.
void create_partitioned(Site& site, const std::string& by = "COLUMNS (at)") {
  std::vector<std::string> ends;
  for (const int days : {45, 35, 20})
    ends.push_back("'" + site.text("SELECT CAST(" + days_ago(site, days) + " AS date)") + "'");
  ends.emplace_back("MAXVALUE");
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < ends.size(); ++i) {
    const bool plain = i == 3 || by.starts_with("COLUMNS");
    parts.push_back(site.mysql() ? fmt::format("PARTITION p{} VALUES LESS THAN ({})", i + 1,
                                               plain ? ends[i] : "TO_DAYS(" + ends[i] + ")")
                                 : fmt::format("CREATE TABLE p{} PARTITION OF t FOR VALUES FROM ({}) TO ({})", i + 1,
                                               i == 0 ? "MINVALUE" : ends[i - 1], ends[i]));
  }
  site.sql(site.mysql()
               ? fmt::format("CREATE TABLE t (id bigint, at datetime) PARTITION BY RANGE {} ({})", by, join(parts))
               : "CREATE TABLE t (id bigint, at timestamptz) PARTITION BY RANGE (at); " + join(parts, "; "));
}

std::string partitions(Site& site) {
  return site.text(site.mysql() ? "SELECT GROUP_CONCAT(partition_name ORDER BY 1) FROM information_schema.partitions "
                                  "WHERE table_schema = DATABASE() AND table_name = 't'"
                                : "SELECT string_agg(inhrelid::regclass::text, ',' ORDER BY inhrelid) FROM pg_inherits "
                                  "WHERE inhparent = 't'::regclass");
}

void create_hypertable(Site& site, const std::string& more = "") {
  site.sql("CREATE TABLE t (id bigint NOT NULL, at timestamptz NOT NULL" + more +
           "); SELECT create_hypertable('t', 'at', chunk_time_interval => interval '4 days')");
}

std::int64_t expired_chunks(Site& site) {
  return site.count("show_chunks('t', older_than => interval '30 days')");
}

}  // namespace

TEST_CASE("purge: two range partitions of 1,000 rows, one expired, no key, batch = 100") {
  for (const Backend backend : engines()) {
    Site site(backend);
    create_partitioned(site);
    site.sql(fmt::format("INSERT INTO t SELECT n, CASE WHEN n <= 1000 THEN {} ELSE now() END FROM {}",
                         days_ago(site, 60), series(site, 2000)));
    site.configure(keeps_30_days("t", "batch = 100\nmax_batches = 3"));
    CHECK(site.must({"purge"}).says("deleted 300 rows"));
    site.must({"purge", "--all"});
    CHECK(site.text("SELECT count(*), min(id) FROM t") == "1000|1001");
    CHECK(partitions(site) == "p1,p2,p3,p4");
  }
}

TEST_CASE("purge: drop_partitions drops those wholly expired, and takes the next by rows") {
  for (const auto& [backend, by] :
       {std::pair{Backend::postgres, ""}, {Backend::mysql, "COLUMNS (at)"}, {Backend::mysql, "(TO_DAYS(at))"}}) {
    const std::string scheme = by;
    INFO(scheme);
    Site site(backend);
    create_partitioned(site, scheme);
    site.sql(fmt::format("INSERT INTO t SELECT n, {} FROM {}", ago(site, "(n - 0.25) * 86400"), series(site, 60)));
    site.configure(keeps_30_days("t", "drop_partitions = true"));
    CHECK(site.must({"purge", "--dry-run"}).says("2 partitions wholly expired"));
    CHECK(site.must({"purge"}).says("deleted 30 rows, dropping 2 partitions"));
    CHECK(site.text("SELECT count(*), max(id) FROM t") == "30|30");
    CHECK(partitions(site) == "p3,p4");
  }
}

TEST_CASE("purge: a partition that holds a row with no time is purged by rows") {
  Site mysql(Backend::mysql);
  create_partitioned(mysql);
  fill_aged(mysql, "t", 100, 1);
  mysql.sql("INSERT INTO t VALUES (0, NULL)");
  mysql.configure(keeps_30_days("t", "drop_partitions = true"));
  mysql.must({"purge"});
  CHECK(mysql.count("t") == 2);
  CHECK(partitions(mysql) == "p1,p3,p4");

  Site site(Backend::postgres);
  site.sql(
      "CREATE TABLE t (at int) PARTITION BY RANGE (at); CREATE TABLE p1 PARTITION OF t FOR VALUES FROM (-5) TO "
      "(1100000000);"
      "CREATE TABLE p2 PARTITION OF t FOR VALUES FROM (1100000000) TO (1200000000); CREATE TABLE p3 PARTITION OF t "
      "DEFAULT;"
      "INSERT INTO t VALUES (0), (1000000000), (1100000000), (1200000000), (NULL)");
  site.configure(keeps_30_days("t", "drop_partitions = true\ntime_unit = 's'"));
  site.must({"ensure", "--fix"});
  site.must({"purge"});
  CHECK(site.text("SELECT at FROM t ORDER BY at") == "0\nNULL");
  CHECK(partitions(site) == "p1,p3");
}

TEST_CASE("purge: a referenced partition goes by rows, with its cascades, and is dropped once empty") {
  Site site(Backend::postgres);
  create_partitioned(site);
  fill_aged(site, "t", 100, 1);
  site.sql(
      "ALTER TABLE t ADD PRIMARY KEY (id, at);"
      "CREATE TABLE pin (id bigint, at timestamptz, FOREIGN KEY (id, at) REFERENCES t); INSERT INTO pin SELECT * FROM "
      "t WHERE id = 1;"
      "CREATE TABLE child (id bigint, at timestamptz, FOREIGN KEY (id, at) REFERENCES t ON DELETE CASCADE); INSERT "
      "INTO child TABLE t");
  site.configure(keeps_30_days("t", "drop_partitions = true"));
  CHECK(site.must({"purge"}).says("1 row pinned"));
  CHECK(site.count("child") == 2);
  CHECK(partitions(site) == "p1,p3,p4");
}

TEST_CASE("purge: a partition that is declared itself is not its parent's to purge") {
  Site site(Backend::postgres);
  create_partitioned(site);
  fill_aged(site, "t", 100, 1);
  const std::int64_t kept = site.count("p1");
  site.configure(keeps_30_days("t", "drop_partitions = true") +
                 "[tables.p1]\ntime_column = 'at'\nretention = '1 year'");
  site.must({"purge"});
  CHECK(site.count("t") == kept + 1);
  site.configure(keeps_30_days("t", "drop_partitions = true"));
  site.must({"purge"});
  CHECK(site.count("t") == kept + 1);
}

TEST_CASE("purge: children, nested partitions and the parent's statement triggers") {
  Site site(Backend::postgres);
  create_aged(site, "a", 10, 10);
  site.sql(
      "CREATE TABLE a1 (extra int) INHERITS (a); CREATE TABLE a2 () INHERITS (a1, a); INSERT INTO a1 SELECT * FROM "
      "ONLY a ORDER BY id DESC;"
      "INSERT INTO a2 TABLE a1; CREATE TABLE cold (LIKE a);"
      "CREATE TABLE t (id bigint, at timestamptz) PARTITION BY LIST ((id % 2)); CREATE TABLE odd PARTITION OF t "
      "DEFAULT;"
      "CREATE TABLE even PARTITION OF t FOR VALUES IN (0) PARTITION BY RANGE (at);"
      "CREATE TABLE old PARTITION OF even FOR VALUES FROM (MINVALUE) TO (now() - interval '35 days') PARTITION BY HASH "
      "(id);"
      "CREATE TABLE old0 PARTITION OF old FOR VALUES WITH (MODULUS 1, REMAINDER 0); CREATE TABLE new PARTITION OF even "
      "DEFAULT;"
      "CREATE TABLE audit (id bigint);"
      "CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO audit SELECT id FROM gone; "
      "RETURN NULL; END';"
      "CREATE TRIGGER audit AFTER DELETE ON t REFERENCING OLD TABLE AS gone EXECUTE FUNCTION audit()");
  fill_aged(site, "t", 100, 100);
  site.configure(keeps_30_days("a", "archive_to = 'cold'") + keeps_30_days("t", "drop_partitions = true\nbatch = 7"));
  CHECK(site.ebbkeep({"purge"}).says("has columns of its own"));
  CHECK(site.count("a1") == 40);
  CHECK(site.text("SELECT count(*), min(id), to_regclass('old') FROM t") == "100|101|NULL");
  CHECK(site.count("audit") == 50);

  site.configure(keeps_30_days("a"));
  site.must({"ensure", "--fix"});
  site.must({"purge"});
  CHECK(site.text("SELECT count(*), min(id) FROM a") == "30|11");
}

TEST_CASE("purge: one locked partition does not keep the others from being purged") {
  Site site(Backend::postgres);
  create_partitioned(site);
  fill_aged(site, "t", 100, 1);
  site.configure("[limits]\nlock_timeout = '20 ms'\n" + keeps_30_days("t"));
  site.must({"ensure"});
  const auto application = site.connect();
  const Transaction transaction(*application);
  application->run("LOCK TABLE p1");
  const Outcome outcome = site.ebbkeep({"purge", "--all"});
  CHECK(outcome.status == 1);
  CHECK(outcome.says("failed: public.p1"));
  CHECK(site.count("p2") == 0);
}

TEST_CASE("purge: on the Apache edition the daemon drops expired chunks, and only whole ones") {
  for (const Backend backend : backends({Backend::apache})) {
    Site site(backend);
    site.sql(
        "CREATE TABLE t (id int, at timestamptz NOT NULL); CREATE TABLE e (id int, at bigint NOT NULL);"
        "SELECT create_hypertable('t', 'at', 'id', 2, chunk_time_interval => interval '100 days');"
        "SELECT create_hypertable('e', 'at', chunk_time_interval => 1100000000);"
        "INSERT INTO t SELECT n, now() - interval '300 days' FROM generate_series(1, 9) n;"
        "INSERT INTO t VALUES (0, now() - interval '30 days 1 second'); INSERT INTO e VALUES (1, 0), (2, 1e9), (3, "
        "1.2e9)");
    site.configure(keeps_30_days("t") + keeps_30_days("e", "time_unit = 's'"));
    site.must({"ensure", "--fix"});
    const Daemon daemon(site);
    CHECK(daemon.logs("deleted 9 rows, dropping 2 chunks"));
    CHECK(site.text("SELECT id FROM t") == "0");
    CHECK(daemon.reaches("retention_backlog_rows{table=\"t\"}", 0));
    CHECK(daemon.reaches("retention_deleted_rows_total{table=\"e\"}", 2));
    CHECK(site.text("SELECT id FROM e") == "1");
  }
}

TEST_CASE("purge: a reader holds a table that the hypertable references while a chunk is dropped") {
  for (const Backend backend : backends({Backend::apache})) {
    Site site(backend);
    site.sql("CREATE TABLE devices (id int PRIMARY KEY)");
    create_hypertable(site, ", device int REFERENCES devices");
    fill_aged(site, "t", 100, 1);
    site.configure("[limits]\nlock_timeout = '100 ms'\n" + keeps_30_days("t"));
    site.must({"ensure"});
    {
      const auto reader = site.connect();
      const Transaction transaction(*reader);
      reader->run("TABLE devices");
      Process purge = site.start({"purge", "--json"});
      // These would wait for ever behind a drop that did not give up.
      while (purge.running()) site.sql("TABLE devices; SELECT pg_sleep(0.01)");
      const Outcome outcome = purge.wait();
      CHECK(outcome.status == 0);
      CHECK(outcome.number("/tables/0/dropped") == 0);
      CHECK(site.count("t") == 1);
    }
    site.must({"purge"});
    CHECK(expired_chunks(site) == 0);
  }
}

TEST_CASE("purge: a foreign key into a hypertable pins its row, and the others go with their cascades") {
  for (const Backend backend : backends({Backend::apache})) {
    Site site(backend);
    if (site.count(
            "pg_extension WHERE extname = 'timescaledb' AND string_to_array(extversion, '.')::int[] >= '{2,16}'") == 0)
      continue;
    create_hypertable(site, ", PRIMARY KEY (id, at)");
    fill_aged(site, "t", 100, 1);
    site.sql(
        "CREATE TABLE pin (id bigint, at timestamptz, FOREIGN KEY (id, at) REFERENCES t); INSERT INTO pin SELECT * "
        "FROM t WHERE id = 1;"
        "CREATE TABLE child (id bigint, at timestamptz, FOREIGN KEY (id, at) REFERENCES t ON DELETE CASCADE); INSERT "
        "INTO child TABLE t");
    site.configure(keeps_30_days("t"));
    const Outcome outcome = site.must({"purge"});
    INFO(outcome.out);
    CHECK(outcome.says("1 row pinned"));
    CHECK(site.count("t") == 2);
    CHECK(site.count("child") == 2);
  }
}

TEST_CASE("purge: compressed chunks lose exactly their expired rows, past the decompression cap") {
  for (const Backend backend : backends({Backend::timescale})) {
    for (const std::string more : {"", "archive_to = 'cold'"}) {
      Site site(backend);
      create_hypertable(site, ", device int DEFAULT 1");
      fill_aged(site, "t", 3000, 100);
      site.sql(
          "INSERT INTO t SELECT 5000 + n, now() - interval '45 days', n % 3 FROM generate_series(1, 900) n; CREATE "
          "TABLE cold (LIKE t);"
          "ALTER TABLE t SET (timescaledb.compress, timescaledb.compress_segmentby = 'device');"
          "SELECT compress_chunk(c) FROM show_chunks('t') c; INSERT INTO t VALUES (0, now() - interval '49 days')");
      site.admin("ALTER ROLE " + site.user() + " SET timescaledb.max_tuples_decompressed_per_dml_transaction = 10");
      site.configure(keeps_30_days("t", "keep_where = 'id BETWEEN 1501 AND 1510'\nbatch = 400\n" + more));
      site.must({"ensure"});
      CHECK(site.must({"purge", "--dry-run", "--json"}).number("/tables/0/expired_rows") == 3891);
      const PurgeReport report = Purger(site).run({.background = false});
      INFO(to_string(report));
      CHECK(report.deleted_rows == 3891);
      CHECK(site.count("t") == 110);
      CHECK(site.count("cold") == (more.empty() ? 0 : 3891));
      CHECK(expired_chunks(site) == site.count("(SELECT DISTINCT time_bucket('4 days', at, '1970-01-01 "
                                               "00:00Z'::timestamptz) FROM t WHERE id <= 3000) s"));
    }
  }
}

TEST_CASE("purge: a chunk that is compressed in mid-purge keeps its kept rows") {
  for (const Backend backend : backends({Backend::timescale})) {
    Site site(backend);
    create_hypertable(site);
    site.sql(
        "INSERT INTO t SELECT n, '2020-01-01'::timestamptz + n * interval '1 ms' FROM generate_series(1, 500) n;"
        "ALTER TABLE t SET (timescaledb.compress, timescaledb.compress_segmentby = '')");
    site.configure(keeps_30_days("t", "keep_where = 'id % 2 = 0'\nbatch = 100"));
    site.must({"ensure"});
    const PurgeReport report = Purger(site).run({.background = false, .on_deleted = [&](std::int64_t rows) {
                                                   CHECK(rows <= 100);
                                                   site.sql("SELECT compress_chunk(c, true) FROM show_chunks('t') c");
                                                 }});
    CHECK(report.deleted_rows == 250);
    CHECK(site.count("t") == 250);
  }
}

TEST_CASE("purge drops a native job's chunks, unless someone paused the job") {
  for (const Backend backend : backends({Backend::timescale})) {
    Site site(backend);
    create_hypertable(site);
    fill_aged(site, "t", 100, 1);
    site.sql(
        "ALTER TABLE t SET (timescaledb.compress, timescaledb.compress_segmentby = ''); SELECT compress_chunk(c) FROM "
        "show_chunks('t') c;"
        "SELECT alter_job(add_retention_policy('t', interval '30 days', initial_start => now() + interval '1 day'), "
        "scheduled => false)");
    site.configure(keeps_30_days("t"));
    CHECK(site.must({"purge"}).says("paused"));
    CHECK(site.count("t") == 101);
    site.sql(
        "SELECT alter_job(job_id, scheduled => true, next_start => now() + interval '1 day') "
        "FROM timescaledb_information.jobs WHERE proc_name = 'policy_retention'");
    CHECK(site.must({"purge"}).says("deleted 100 rows, dropping"));
    CHECK(expired_chunks(site) == 0);
    CHECK(site.count("t") == 1);
  }
}

TEST_CASE("purge: the archive may be a child of the table, or a hypertable") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale})) {
    Site site(backend);
    create_aged(site, "t", 50, 5);
    site.sql(backend == Backend::postgres ? "CREATE TABLE cold () INHERITS (t)"
                                          : "CREATE TABLE cold (LIKE t); SELECT create_hypertable('cold', 'at')");
    site.configure(keeps_30_days("t", "archive_to = 'cold'"));
    CHECK(site.must({"purge", "--all"}).says("moved 50 rows"));
    CHECK(site.count("cold") == 50);
    CHECK(site.count("ONLY t") == 5);
  }
}
