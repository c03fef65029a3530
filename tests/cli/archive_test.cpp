// Archives in files and in S3: what goes, where, and what stops it.
#include <array>
#include <csignal>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/archive/manifest.h"
#include "tests/support/aging.h"
#include "tests/support/archives.h"
#include "tests/support/clusters.h"

namespace ebbkeep::test {
namespace {

std::string rows_of(Site& site, const std::string& from) {
  return site.text("SELECT * FROM " + from + " ORDER BY 1");
}

TEST_CASE("archive: whole expired days become one file each, and a late row adds another") {
  for (const Backend backend : engines()) {
    INFO(to_string(backend));
    Site site(backend);
    create_aged(site, "t", 300, 10);
    const std::string today = site.mysql() ? "UTC_DATE()" : "date_trunc('day', now(), 'UTC')";
    site.sql(
        fmt::format("INSERT INTO t VALUES (1000, {} - INTERVAL {})", today, site.mysql() ? "30 DAY" : "'30 days'"));
    const std::string expired = rows_of(site, "t WHERE id <= 300");
    const std::int64_t days = site.number(fmt::format("SELECT count(DISTINCT date({})) FROM t WHERE id <= 300",
                                                      site.mysql() ? "at" : "at AT TIME ZONE 'UTC'"));
    declare(site, keeps_30_days("t", to_folder(site) + "batch = 7"));
    site.must({"purge", "--all"});
    CHECK(site.count("t") == 11);
    const auto files = archived_files(site);
    REQUIRE(std::ssize(files) == days);
    CHECK(restore_afresh(site).number("/rows") == 300);
    CHECK(rows_of(site, "back") == expired);

    const std::string first = read_file(files.front());
    site.sql("INSERT INTO t SELECT 2000, min(at) FROM back");
    site.must({"purge"});
    CHECK(std::ssize(archived_files(site)) == days + 1);
    CHECK(read_file(files.front()) == first);
    const Outcome again = site.must({"restore", "t", "--into", "back", "--json"});
    CHECK(again.number("/rows") == 1);
    CHECK(again.number("/earlier_rows") == 300);
  }
}

TEST_CASE("archive: kept, referenced and identical rows are each in the table or in the archive") {
  for (const Backend backend : engines()) {
    INFO(to_string(backend));
    Site site(backend);
    create_aged(site, "t", 40, 2);
    site.sql("CREATE TABLE holds (id bigint, FOREIGN KEY (id) REFERENCES t (id)); INSERT INTO holds VALUES (5), (6)");
    site.sql(fmt::format("CREATE TABLE alike (n int, at {} NULL); INSERT INTO alike SELECT n % 2, {} FROM {}",
                         instant_type(site), days_ago(site, 40), series(site, 25)));
    site.sql("CREATE INDEX by_time ON alike (at)");
    site.sql(fmt::format("INSERT INTO alike SELECT 0, {} FROM {}", ago(site, fmt::format("{} + n % 3", 40 * day)),
                         series(site, 10)));
    declare(site, keeps_30_days("t", to_folder(site) + "keep_where = \"id = 20\"\n") +
                      keeps_30_days("alike", to_folder(site) + "batch = 4\n"));
    CHECK(site.must({"purge", "--all"}).says("holds"));
    CHECK(site.text("SELECT id FROM t WHERE id <= 40 ORDER BY 1") == "5\n6\n20");
    CHECK(restore_afresh(site).number("/rows") == 37);
    site.must({"restore", "alike", "--into", "alike_back"});
    CHECK(site.count("alike") == 0);
    CHECK(site.text("SELECT count(*), sum(n) FROM alike_back") == "35|13");
  }
}

TEST_CASE("archive: chunks and partitions are exported and dropped, and no row of theirs is deleted") {
  for (const Backend backend : backends({Backend::postgres, Backend::timescale})) {
    INFO(to_string(backend));
    Site site(backend);
    const bool chunks = backend == Backend::timescale;
    site.sql(
        fmt::format("CREATE TABLE t (id bigint, at timestamptz NOT NULL){}", chunks ? "" : " PARTITION BY RANGE (at)"));
    if (chunks)
      site.sql(
          "SELECT create_hypertable('t', 'at', chunk_time_interval => interval '3 days'); ALTER TABLE t SET "
          "(timescaledb.compress)");
    for (int days = 54; !chunks && days > -3; days -= 3) {
      site.sql(fmt::format(
          "CREATE TABLE t{0} PARTITION OF t FOR VALUES FROM (current_date - {0}) TO (current_date - {0} + 3)", days));
    }
    fill_aged(site, "t", 200, 5);
    if (chunks) site.sql("SELECT compress_chunk(c) FROM show_chunks('t', older_than => interval '44 days') c");
    const std::string expired = rows_of(site, "t WHERE id <= 200");
    declare(site, keeps_30_days("t", to_folder(site) + (chunks ? "" : "drop_partitions = true")));
    // Any DELETE of a row would fail.
    site.sql(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''deleted''; END'; "
        "CREATE TRIGGER refuse BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION refuse()");
    site.must({"purge", "--all"});
    CHECK(site.count("t") == 5);
    CHECK(archived_files(site).size() <= 11);
    restore_afresh(site);
    CHECK(rows_of(site, "back") == expired);
  }
}

TEST_CASE("archive: a row's folder is its day in UTC, whatever the column holds") {
  for (const Backend backend : engines()) {
    Site site(backend);
    const std::string local = site.mysql() ? "DATETIME" : "timestamp";
    const std::vector<std::array<std::string, 3>> shapes{
        {"bigint", "1577926800000", "time_unit = \"ms\""},
        {"date", "'2020-01-02'", ""},
        {local, "'2020-01-02 00:00:00'", ""},
        {local, "'2020-01-01 20:00:00'", "time_zone = \"America/New_York\""},
        {"varchar(40)", "'2020-01-01T22:00:00-05:00'", "time_format = \"iso8601\""}};
    std::string toml;
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      site.sql(fmt::format("CREATE TABLE t{0} (id int PRIMARY KEY, at {1}); INSERT INTO t{0} VALUES (1, {2})", i,
                           shapes[i][0], shapes[i][1]));
      toml += keeps_30_days(fmt::format("t{}", i), to_folder(site) + shapes[i][2] + "\n");
    }
    declare(site, toml);
    const Outcome purged = site.must({"purge", "--all"});
    CHECK_MESSAGE(archived_files(site).size() == shapes.size(), to_string(backend), ": ", purged.out);
    for (const auto& file : archived_files(site))
      CHECK_MESSAGE(file.parent_path().filename() == "date=2020-01-02", file.string());
    // A second restore finds the row under the same day.
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const std::vector<std::string> restore{"restore", fmt::format("t{}", i), "--into", fmt::format("back{}", i),
                                             "--json"};
      site.must(restore);
      CHECK(site.must(restore).number("/earlier_rows") == 1);
    }
  }
}

TEST_CASE("archive: the daemon archives, with rules, in one file for each day") {
  Site site(Backend::postgres);
  create_aged(site, "t", 100, 3);
  declare(site, keeps_30_days("t", to_folder(site) + R"(rules = [{ where = "id % 2 = 0", retention = "1 year" }])"));
  const Daemon daemon(site);
  REQUIRE(eventually([&] { return site.count("t") == 53 && site.count("ebbkeep.staged_files") == 0; }));
  CHECK(archived_files(site).size() <= 11);
  restore_afresh(site);
  CHECK(site.text("SELECT count(*), min(id % 2) FROM back") == "50|1");
}

TEST_CASE("archive: a table that Citus distributes is archived from all its shards") {
  if (!CitusCluster::available()) return;
  CitusCluster cluster;
  const std::unique_ptr<Site> site = cluster.site();
  create_aged(*site, "t", 100, 3);
  site->sql("SELECT create_distributed_table('t', 'id', shard_count => 4)");
  const std::string expired = rows_of(*site, "t WHERE id <= 100");
  declare(*site, keeps_30_days("t", to_folder(*site)));
  site->must({"purge", "--all"});
  CHECK(site->count("t") == 3);
  restore_afresh(*site);
  CHECK(rows_of(*site, "back") == expired);
}

TEST_CASE("archive: on Citus a row that changes after the export is archived as it ends") {
  if (!CitusCluster::available()) return;
  CitusCluster cluster;
  const std::unique_ptr<Site> site = cluster.site();
  site->sql("CREATE TABLE t (id int PRIMARY KEY, at timestamptz, v int DEFAULT 0)");
  site->sql("SELECT create_distributed_table('t', 'id', shard_count => 4)");
  site->sql("INSERT INTO t SELECT n, '2020-01-02Z' FROM generate_series(1, 40) n");
  declare(*site, "[limits]\nmax_rows_per_second = 10\n" + keeps_30_days("t", to_folder(*site)));
  Process purge = site->start({"purge", "--all"});
  REQUIRE(eventually([&] { return site->count("t") < 40; }));
  const std::int64_t changed = site->sql("UPDATE t SET v = 1 WHERE id % 3 = 0").affected;
  CHECK(changed > 0);
  CHECK(purge.wait().status == 0);
  CHECK(site->count("t") == 0);
  restore_afresh(*site);
  CHECK(site->text("SELECT count(*), count(DISTINCT id), sum(v) FROM back") == fmt::format("40|40|{}", changed));
}

TEST_CASE("archive: DuckDB reads the files in place with the manual's query") {
  if (!needs_program("duckdb")) return;
  Site site(Backend::postgres);
  create_aged(site, "audit", 300, 0, ", note text");
  site.sql("UPDATE audit SET note = (ARRAY['', NULL, E'a,\"b\"\\n'])[id % 3 + 1]");
  const std::string expected = site.text(
      "SELECT count(*), sum(id), count(note), sum(length(note)), count(DISTINCT (at AT TIME ZONE 'UTC')::date) FROM "
      "audit");
  declare(site, keeps_30_days("audit", to_folder(site)));
  site.must({"purge", "--all"});
  const std::string guide = read_file(source_folder() / "docs/guides/archives.md");
  const std::size_t start = guide.find("read_csv(");
  const std::string source = replace_all(guide.substr(start, guide.find(')', start) + 1 - start),
                                         "/var/lib/ebbkeep/archive", archive_folder(site).string());
  CHECK(must_run({{"duckdb", "-list", "-noheader", "-c",
                   "SET autoinstall_known_extensions = false; SELECT count(*), sum(id), count(note), "
                   "sum(length(note)), count(DISTINCT date) FROM " +
                       source}})
            .out == expected + "\n");
}

TEST_CASE("archive: a store that cannot be written blocks the table with the cause, and deletes nothing") {
  Site site(Backend::postgres);
  create_aged(site, "t", 20, 1);
  const auto blocked = [&](const std::string& toml, const std::string& cause) {
    // A key that may only read is found out by the first upload.
    const bool foreseen = cause != "AccessDenied";
    site.configure(toml);
    CHECK(site.ebbkeep({"ensure", "--dry-run"}).says(cause) == foreseen);
    site.must({"ensure", "--fix"});
    const Outcome preview = site.ebbkeep({"purge", "--dry-run"});
    CHECK(preview.says(cause) == foreseen);
    CHECK(preview.status == (foreseen ? 1 : 0));
    const Outcome outcome = site.ebbkeep({"purge"});
    INFO(outcome.out, outcome.err);
    CHECK(outcome.status == 1);
    CHECK(outcome.says(cause));
    CHECK_FALSE(outcome.says("wrong-secret"));
    CHECK(site.count("t") == 21);
  };
  site.folder().write("archive", "a file in the folder's place");
  blocked(keeps_30_days("t", to_folder(site)), "Not a directory");
  const S3Server* const s3 = S3Server::shared();
  if (s3 == nullptr) return;
  blocked(s3->section() + keeps_30_days("t", "archive_to = \"s3://absent/x\""), "NoSuchBucket");
  const auto with_key = [&](const char* id, const char* secret) {
    const std::string file =
        site.folder().write("keys", fmt::format("AWS_ACCESS_KEY_ID={}\nAWS_SECRET_ACCESS_KEY={}\n", id, secret));
    return fmt::format("[s3]\nendpoint = \"http://127.0.0.1:{}\"\ncredentials_file = \"{}\"\n", s3->port(), file);
  };
  const std::string prefix = keeps_30_days("t", fmt::format("archive_to = \"s3://cold/{} a&b\"", site.database()));
  blocked(with_key(S3Server::key_id, "wrong-secret") + prefix, "SignatureDoesNotMatch");
  blocked(with_key(S3Server::reader_key_id, S3Server::secret) + prefix, "AccessDenied");

  declare(site, s3->section() + prefix);
  site.must({"purge"});
  CHECK(restore_afresh(site).number("/rows") == 20);
}

TEST_CASE("archive: a dry run finds a folder that exists but may not be written") {
  Site site(Backend::postgres);
  create_aged(site, "t", 20, 1);
  declare(site, keeps_30_days("t", to_folder(site)));
  // Root may write anywhere, and the build's folder may be closed to others.
  const std::filesystem::path program = site.folder().path() / "ebbkeep";
  std::filesystem::copy_file(binary(), program);
  std::filesystem::create_directories(archive_folder(site));
  std::filesystem::permissions(archive_folder(site), std::filesystem::perms{0555});
  hand_over(site.folder().path());
  hand_over(site.config_file());
  const Outcome preview = run_program({unprivileged({program, "-c", site.config_file(), "purge", "--dry-run"})});
  INFO(preview.out, preview.err);
  CHECK(preview.status == 1);
  CHECK(preview.says("Permission denied"));
  CHECK(preview.says("write in"));
}

TEST_CASE("archive: a table's name cannot lead outside the prefix") {
  Site site(Backend::postgres);
  site.sql("CREATE TABLE \"/x y\" AS SELECT timestamptz '2020-01-02Z' AS at");
  declare(site, keeps_30_days("/x y", to_folder(site)));
  site.must({"purge"});
  REQUIRE(archived_files(site).size() == 1);
  CHECK(archived_files(site).front().parent_path().parent_path() == archive_folder(site) / "%2Fx%20y");
}

TEST_CASE("archive: rows that a kill left staged are published, whatever is declared by then") {
  for (const Backend backend : engines()) {
    Site site(backend);
    const std::string staged = site.mysql() ? "ebbkeep_staged_files" : "ebbkeep.staged_files";
    const std::string archived = keeps_30_days("t", to_folder(site) + "batch = 10\n");
    site.sql(fmt::format("CREATE TABLE t (id int PRIMARY KEY, at {} NULL)", instant_type(site)));
    std::int64_t rows = 0;
    for (const std::string how : {"undeclared", "daemon", "restore"}) {
      INFO(to_string(backend), ", ", how);
      site.sql(fmt::format("INSERT INTO t SELECT {} + n, {} FROM {}", rows, days_ago(site, 99), series(site, 300)));
      rows += 300;
      declare(site, "[limits]\nmax_rows_per_second = 10\n" + archived);
      Process purge = site.start({"purge", "--all"});
      REQUIRE(eventually([&] { return site.count(staged + " WHERE removed <> ''") > 0; }));
      purge.end(SIGKILL);
      if (how == "undeclared") {
        site.configure("");
        CHECK(eventually([&] { return site.ebbkeep({"doctor"}).says("not published"); }));
        site.must({"purge"});
        CHECK(site.count(staged) == 0);
      } else if (how == "daemon") {
        site.configure(replace_all(archived, "30 days", "forever"));
        const Daemon daemon(site);
        CHECK(eventually([&] { return site.count(staged) == 0; }));
      }
      site.configure(archived);
      CHECK(restore_afresh(site).number("/rows") + site.count("t") == rows);
    }
  }
}

TEST_CASE("archive: a copy of the database that was taken in mid-file takes no row from the original's archive") {
  Site site(Backend::postgres);
  site.sql("CREATE TABLE t AS SELECT n AS id, timestamptz '2020-01-02Z' AS at FROM generate_series(1, 300) n");
  const std::string archived = keeps_30_days("t", to_folder(site) + "batch = 10\n");
  declare(site, "[limits]\nmax_rows_per_second = 10\n" + archived);
  Process purge = site.start({"purge", "--all"});
  REQUIRE(eventually([&] { return site.count("t") < 300; }));
  const Row record =
      site.sql("SELECT to_json(f) AS json, split_part(removed, '-', 2) AS gone FROM ebbkeep.staged_files f").rows.at(0);
  REQUIRE(eventually([&] { return site.count("t") < 300 - record["gone"].integer(); }));
  purge.end(SIGKILL);

  Site copy(Backend::postgres);
  declare(copy, "");
  copy.sql("INSERT INTO ebbkeep.staged_files SELECT * FROM json_populate_record(NULL::ebbkeep.staged_files, $1)",
           {record["json"]});
  copy.sql("UPDATE ebbkeep.staged_files SET connection_id = NULL");
  copy.configure(archived);
  CHECK(restore_afresh(copy).number("/rows") == record["gone"].integer());
  site.configure(archived);
  site.must({"purge", "--all"});
  restore_afresh(site);
  CHECK(site.text("SELECT count(*), count(DISTINCT id) FROM back") == "300|300");
  CHECK(archived_files(site).size() == 2);

  // The copy's table has the stand-in's rows, which the original's file holds too.
  CHECK(copy.ebbkeep({"restore", "t", "--into", "back"}).says("from its stand-in"));
  CHECK(copy.count("back") == copy.number("SELECT count(DISTINCT id) FROM back"));
  copy.sql("DELETE FROM back");
  copy.must({"restore", "t", "--into", "back"});
  CHECK(copy.text("SELECT count(*), count(DISTINCT id) FROM back") == "300|300");
}

TEST_CASE("archive: an upload holds no lock, and a write that began before the export is archived as it commits") {
  const S3Server* const s3 = S3Server::shared();
  if (s3 == nullptr) return;
  CuttingProxy proxy(s3->port());
  Site site(Backend::postgres);
  site.sql(
      "CREATE TABLE t WITH (fillfactor = 50) AS SELECT n AS id, md5(n::text) AS note, timestamptz '2020-01-02Z' AS at "
      "FROM generate_series(1, 2000) n");
  declare(site, s3->section(proxy.port()) + keeps_30_days("t", "archive_to = \"s3://cold/" + site.database() + "\""));
  const auto application = site.connect();
  Transaction writing(*application);
  application->run("UPDATE t SET note = 'changed' WHERE id = 1000");
  proxy.stall_after(5000);
  Process purge = site.start({"purge", "--all"});
  REQUIRE(eventually([&] { return proxy.spent(); }));
  writing.commit();
  CHECK(site.count(
            "pg_locks JOIN pg_stat_activity USING (pid) WHERE usename = current_user AND pid <> pg_backend_pid()") ==
        0);
  proxy.mend();
  CHECK(purge.wait().status == 0);
  restore_afresh(site);
  CHECK(site.text("SELECT count(*), max(note) FILTER (WHERE id = 1000) FROM back") == "2000|changed");
}

TEST_CASE("archive: an upload that completes after it was given up is ignored, and then removed") {
  const S3Server* const s3 = S3Server::shared();
  if (s3 == nullptr) return;
  CuttingProxy proxy(s3->port());
  Site site(Backend::postgres);
  site.sql("CREATE TABLE t AS SELECT md5(n::text), timestamptz '2020-01-02Z' AS at FROM generate_series(1, 2000) n");
  declare(site, s3->section(proxy.port()) + keeps_30_days("t", "archive_to = \"s3://cold/" + site.database() + "\""));
  proxy.cut_after(5000);
  CHECK(site.ebbkeep({"purge"}).status == 1);
  proxy.mend();
  const archive::FileName name = archive::parse_manifest(site.text("SELECT manifest FROM ebbkeep.staged_files")).name;
  site.must({"purge"});

  const auto store = s3->open(site.database() + "/t/");
  archive::File late = store->scratch();
  late.write("rows");
  store->put(name.staged_key(), late);
  CHECK(restore_afresh(site).number("/rows") == 2000);
  site.sql("INSERT INTO t VALUES ('', '2020-01-03Z')");
  site.must({"purge"});
  CHECK(join(store->list("_staging/")) == name.void_key());
}

TEST_CASE("archive: an upload that is cut anywhere leaves the stored object as it was") {
  const S3Server* const s3 = S3Server::shared();
  if (s3 == nullptr) return;
  CuttingProxy proxy(s3->port());
  const auto store = s3->open("cut/");
  archive::File content = store->scratch();
  content.write(std::string(std::size_t{2} << 20, 'x'));
  store->put("file", content);
  for (const std::int64_t bytes : {0, 2000, 1'000'000}) {
    CAPTURE(bytes);
    proxy.cut_after(bytes);
    CHECK_THROWS_AS(s3->open("cut/", proxy.port())->put("file", content), archive::StoreError);
    CHECK(store->get("file").sha256() == content.sha256());
  }
}

TEST_CASE("archive: a role that cannot read every column archives nothing") {
  if (!available(Backend::mysql)) return;
  Site site(Backend::mysql);
  create_aged(site, "t", 5, 0, ", card text");
  site.sql("CREATE TABLE cold LIKE t");
  for (const std::string& archive : {to_folder(site), std::string("archive_to = \"cold\"")}) {
    site.redirect(site.url());
    declare(site, keeps_30_days("t", archive));
    const std::string user = site.user() + "_narrow";
    site.admin(fmt::format("CREATE USER IF NOT EXISTS {0}; GRANT SELECT (id, at), DELETE ON t TO {0}", user));
    for (const Row& row : site.sql("SHOW TABLES").rows) {
      if (row[0].text() != "t") site.admin(fmt::format("GRANT ALL ON {} TO {}", row[0].text(), user));
    }
    site.redirect(DatabaseServer::shared(Backend::mysql).url(site.database(), user));
    CHECK(site.ebbkeep({"purge", "--all"}).says("GRANT SELECT ON"));
    CHECK(site.count("t") == 5);
  }
}

}  // namespace
}  // namespace ebbkeep::test
