// What one purging transaction may take, and what it must not do to the application.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/purging.h"

namespace ebbkeep::test {

TEST_CASE("purge: on MySQL an application that updates by a secondary index is never a deadlock's victim") {
  Site site(Backend::mysql);
  create_aged(site, "t", 30'000, 100, ", user_id int, kind int, n int DEFAULT 0");
  site.sql("UPDATE t SET user_id = id % 300, kind = id % 7; ALTER TABLE t ADD KEY (at), ADD KEY (user_id, kind)");
  site.configure(keeps_30_days("t", "batch = 1000"));
  site.must({"ensure"});
  Process purge = site.start({"purge", "--all"});
  int updates = 0;
  for (; purge.running(); ++updates)
    REQUIRE_NOTHROW(site.sql(fmt::format("UPDATE t SET n = n + 1 WHERE user_id = {}", updates * 7 % 300)));
  CHECK(purge.wait().status == 0);
  CHECK(updates > 0);
  site.must({"purge", "--all"});
  CHECK(site.count("t") == 100);
}

TEST_CASE("purge: on MySQL two workers share a table by its key, and each window's last row is judged like the rest") {
  Site site(Backend::mysql);
  create_aged(site, "t", 6000, 100, ", hold boolean");
  site.sql("UPDATE t SET hold = id % 700 = 0; ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, at)");
  site.configure(keeps_30_days("t", "batch = 100\nkeep_where = 'hold'"));
  const Outcome purged = site.must({"purge", "--all", "--json"});
  CHECK(ids(site, "t WHERE id <= 6000") == "700 1400 2100 2800 3500 4200 4900 5600");
  CHECK(site.count("t") == 108);
  CHECK(purged.number("/tables/0/deleted_rows") == 5992);
  CHECK(purged.number("/tables/0/locked_rows") == 0);
}

TEST_CASE("purge: on MySQL workers share rows that have dependents and an archive, and spare what a kept row shares") {
  for (const char* format : {"ROW", "STATEMENT"}) {
    INFO(format);
    DatabaseServer server(Backend::mysql, {.settings = {"log-bin", "server-id=1", "log-bin-trust-function-creators",
                                                        fmt::format("binlog-format={}", format)}});
    Site site(server, Backend::mysql);
    create_aged(site, "t", 6000, 100, ", hold boolean");
    site.sql(
        "UPDATE t SET hold = id % 700 = 0; CREATE TABLE cold LIKE t; ALTER TABLE cold ADD worker bigint;"
        "CREATE TRIGGER sign BEFORE INSERT ON cold FOR EACH ROW SET NEW.worker = CONNECTION_ID();"
        "CREATE TABLE step (id bigint PRIMARY KEY, up bigint, FOREIGN KEY (up) REFERENCES t (id));"
        "CREATE TABLE cold_step AS SELECT * FROM step; INSERT INTO step SELECT id * 7919 % 10007, id FROM t;"
        "CREATE TABLE note (up bigint PRIMARY KEY, step bigint, FOREIGN KEY (up) REFERENCES t (id), "
        "FOREIGN KEY (step) REFERENCES step (id));"
        "INSERT INTO note SELECT CASE up WHEN 3001 THEN 700 WHEN 6001 THEN 4001 ELSE up END, id FROM step "
        "WHERE up NOT IN (700, 4001)");
    site.configure("[daemon]\nworkers = 4\n" +
                   keeps_30_days("t",
                                 "batch = 50\nkeep_where = 'hold'\narchive_to = 'cold'\n"
                                 "delete_with = [{ table = 'step', archive_to = 'cold_step' }, 'note']"));
    const Outcome purged = site.must({"purge", "--all", "--json"});
    CHECK(ids(site, "t WHERE id <= 6000") == "700 1400 2100 2800 3001 3500 4001 4200 4900 5600");
    CHECK(site.count("t JOIN step ON up = t.id") == 110);
    CHECK(site.count("cold JOIN cold_step ON up = cold.id") == 5990);
    CHECK(site.count("cold_step") == 5990);
    CHECK(site.count("note") == 108);
    CHECK(site.number("SELECT count(DISTINCT worker) FROM cold") > 1);
    CHECK(purged.number("/tables/0/deleted_rows") == 5990);
    CHECK(purged.number("/tables/0/locked_rows") == 0);
  }
}

TEST_CASE("purge: batches of very wide rows are bounded by their bytes") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 1100, 0, site.mysql() ? ", body longblob" : ", body text");
    if (!site.mysql()) site.sql("ALTER TABLE t ALTER body SET STORAGE EXTERNAL");
    site.sql(
        "CREATE TABLE cold AS SELECT id, at, body FROM t WHERE false; UPDATE t SET body = repeat('x', 1 << 20) WHERE "
        "id > 1030");
    // The archive notes how much each transaction gave it.
    site.sql(site.mysql() ? "ALTER TABLE cold ADD batch datetime(6) DEFAULT NOW(6)"
                          : "ALTER TABLE cold ADD batch timestamptz DEFAULT now()");
    site.configure(keeps_30_days("t", "archive_to = 'cold'"));
    site.must({"purge", "--all"});
    CHECK(site.count("cold") == 1100);
    CHECK(site.number("SELECT max(n) FROM (SELECT count(body) AS n FROM cold GROUP BY batch) s") <= 32);
  });
}

TEST_CASE("purge: keys with bytes that are no UTF-8 in a SQL_ASCII database") {
  Site site(Backend::postgres);
  const std::string name = site.database() + "_ascii";
  site.admin(
      fmt::format("CREATE DATABASE {} OWNER {} ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0", name, site.user()));
  DatabaseServer& server = DatabaseServer::shared(Backend::postgres);
  const auto db = server.connect(name, site.user());
  db->run(
      "CREATE TABLE t (k text PRIMARY KEY, at timestamptz); CREATE TABLE c (k text REFERENCES t);"
      "INSERT INTO t SELECT convert_from(decode(h, 'hex'), 'SQL_ASCII'), '2001-01-01' FROM "
      "unnest('{e9,e8,61}'::text[]) h;"
      "INSERT INTO c SELECT max(k) FROM t");
  site.configure(keeps_30_days("t"));
  site.redirect(server.url(name, site.user()));
  CHECK(site.must({"purge"}).says("deleted 2 rows"));
  CHECK(db->value("SELECT string_agg(encode(convert_to(k, 'SQL_ASCII'), 'hex'), ',') FROM t").text() == "e9");
}

TEST_CASE("purge: a key that the server does not enforce pins nothing") {
  Site site(Backend::postgres);
  create_aged(site, "t", 2, 0);
  const bool enforced = site.number("SELECT current_setting('server_version_num')") < 180000;
  site.sql(fmt::format("CREATE TABLE c (id bigint REFERENCES t {}); INSERT INTO c VALUES (1)",
                       enforced ? "" : "NOT ENFORCED"));
  site.configure(keeps_30_days("t"));
  site.must({"purge"});
  CHECK(ids(site, "t") == (enforced ? "1" : ""));
}

TEST_CASE("purge: a delete trigger runs with its table's owner's rights, not ebbkeep's") {
  Site site(Backend::postgres);
  const std::string tenant = site.user() + "_tenant";
  create_aged(site, "t", 2, 0);
  site.sql("CREATE TABLE secret AS SELECT 1 AS id");
  after_delete(site, "peek", "t", "PERFORM * FROM secret");
  site.admin(
      fmt::format("CREATE ROLE {0}; GRANT {0} TO {1}; ALTER TABLE t OWNER TO {0}; ALTER FUNCTION peek OWNER TO {0}",
                  tenant, site.user()));
  site.configure(keeps_30_days("t"));
  CHECK(refusal(site).find("permission denied for table secret") != std::string::npos);
  site.sql("GRANT SELECT ON secret TO " + tenant);
  CHECK(site.must({"purge"}).says("deleted 2 rows"));
}

TEST_CASE("purge: compressed segments that have expired whole go without being decompressed") {
  for (const Backend backend : backends({Backend::timescale})) {
    Site site(backend);
    site.sql(
        "CREATE TABLE t (id bigint, at timestamptz NOT NULL, frame text); SELECT create_hypertable('t', 'at', "
        "chunk_time_interval => interval '1000 days');"
        "INSERT INTO t SELECT n, timestamptz '2020-01-01' + n * interval '1 minute', (ARRAY['1m', '1h', '1d'])[1 + n % "
        "3] FROM generate_series(1, 30000) n;"
        "ALTER TABLE t SET (timescaledb.compress, timescaledb.compress_segmentby = 'frame'); SELECT compress_chunk(c) "
        "FROM show_chunks('t') c");
    site.configure(keeps_30_days("t", "keep_where = \"frame <> '1m'\""));
    CHECK(site.must({"purge", "--all"}).says("deleted 10,000 rows"));
    CHECK(site.text("SELECT count(*), count(DISTINCT frame) FROM t") == "20000|2");
    // Earlier versions decompress whatever they delete.
    if (site.number("SELECT (string_to_array(extversion, '.'))[2] FROM pg_extension WHERE extname = 'timescaledb'") >=
        17) {
      CHECK(site.number("SELECT sum(pg_relation_size(c)) FROM show_chunks('t') c") == 0);
    }
  }
}

}  // namespace ebbkeep::test
