// Archiving to files and restoring, beside the ways that people do so today.
#include <fmt/core.h>

#include "tests/bench/bench.h"
#include "tests/support/aging.h"
#include "tests/support/archives.h"

namespace ebbkeep::bench {
namespace {

using namespace test;

std::string expired(const Site& site) {
  return "at < " + days_ago(site, 30);
}

/// A log of about 120 bytes a row, with a key and two indexes. Half of it has expired, by more than a day.
void load(Site& site, std::int64_t rows, const std::string& more) {
  site.sql(fmt::format(
      "CREATE TABLE t (id bigint PRIMARY KEY, at {} NOT NULL, device int, value double precision, payload text)",
      site.mysql() ? "DATETIME(6)" : "timestamptz"));
  const std::string age = fmt::format("{} - n * {:.9f} - CASE WHEN n > {} THEN {} ELSE 0 END", 60 * day,
                                      56.0 * day / static_cast<double>(rows), rows / 2, 3 * day);
  site.sql(
      fmt::format("INSERT INTO t SELECT n, {}, n % 200, n / 7.0, concat('GET /items/', n % 9973, ' ', {}) FROM {}{}",
                  ago(site, age), site.mysql() ? "left(sha2(n, 256), 32)" : "md5(n::text)", series(site, rows),
                  site.mysql() ? " ORDER BY n" : ""));
  site.sql("CREATE INDEX by_time ON t (at); CREATE INDEX by_device ON t (device)");
  site.sql(site.mysql() ? "ANALYZE TABLE t" : "VACUUM ANALYZE t");
  site.configure(keeps_30_days("t", more));
  site.must({"ensure", "--fix"});
  site.admin(site.mysql() ? "FLUSH TABLES t FOR EXPORT; UNLOCK TABLES" : "CHECKPOINT");
}

void require_half_gone(Site& site, std::int64_t rows) {
  require(site.count("t") == rows - rows / 2 && site.count("t WHERE " + expired(site)) == 0,
          "exactly the fresh rows are left");
}

/// Runs a shell pipeline in which `psql` reaches the site, and `$3` is a file.
void with_psql(const Site& site, const std::string& pipeline, const std::string& sql) {
  must_run({{"sh", "-c", R"(psql() { "$0" -X -v ON_ERROR_STOP=1 -d "$1" -c "$2"; }; )" + pipeline,
             postgres_program("psql"), site.url(), sql, site.folder().path() / "export"}});
}

void from_postgres() {
  const std::int64_t rows = scaled(4'000'000);
  double baseline = 0;
  double copy = 0;
  {
    Site site(server(Backend::postgres), Backend::postgres);
    load(site, rows, "");
    baseline = timed([&] {
      with_psql(site, R"(psql "$1" "$2" | zstd -q > "$3.zst")",
                "COPY (SELECT * FROM t WHERE " + expired(site) + ") TO STDOUT (FORMAT csv)");
      site.must({"purge", "--all"});
    });
    require_half_gone(site, rows);
    site.sql("CREATE TABLE back (LIKE t)");
    with_psql(site, R"(zstd -dq "$3.zst")", "");
    site.admin("CHECKPOINT");
    copy = timed([&] { with_psql(site, R"(psql "$1" "$2" < "$3")", "COPY back FROM STDIN (FORMAT csv)"); });
  }
  Site site(server(Backend::postgres), Backend::postgres);
  load(site, rows, to_folder(site));
  compare("archive", timed([&] { site.must({"purge", "--all"}); }), "COPY through zstd, then purge", baseline, 1);
  require_half_gone(site, rows);
  site.admin("CHECKPOINT");
  compare("restore", timed([&] { site.must({"restore", "t", "--into", "back"}); }), "COPY", copy, 1 / 1.3);
  require(site.count("back") == rows / 2, "every archived row is restored");
}

void from_mysql() {
  const std::int64_t rows = scaled(1'000'000);
  double baseline = 0;
  {
    Site site(server(Backend::mysql), Backend::mysql);
    load(site, rows, "");
    const std::string source =
        fmt::format("h=127.0.0.1,P={},u={},D={},t=t", server(Backend::mysql).port(), site.user(), site.database());
    baseline = timed([&] {
      must_run({{"pt-archiver", "--source", source, "--where", expired(site), "--file", site.folder().path() / "export",
                 "--buffer", "--bulk-delete", "--limit", "5000", "--commit-each", "--no-check-charset",
                 "--no-version-check"}});
    });
    require_half_gone(site, rows);
  }
  Site site(server(Backend::mysql), Backend::mysql);
  load(site, rows, to_folder(site));
  compare("archive", timed([&] { site.must({"purge", "--all"}); }), "pt-archiver --file", baseline, 2);
  require_half_gone(site, rows);
  require(site.must({"restore", "t", "--verify", "--json"}).number("/rows") == rows / 2, "every row is in the archive");
}

void memory() {
  for (const std::int64_t rows : {scaled(1'000'000), scaled(10'000'000)}) {
    Site site(server(Backend::postgres), Backend::postgres);
    site.sql(
        fmt::format("CREATE UNLOGGED TABLE t AS SELECT n AS id, timestamptz '2020-01-01Z' + n * interval '1 ms' AS at, "
                    "md5(n::text) || md5((-n)::text) AS payload FROM generate_series(1, {}) n",
                    rows));
    site.configure(keeps_30_days("t", to_folder(site)));
    site.must({"ensure", "--fix"});
    const Outcome archived = site.must({"purge", "--all"});
    const Outcome restored = site.must({"restore", "t", "--into", "back"});
    require(site.count("t") == 0 && site.count("back") == rows, "the day is archived and restored");
    note(fmt::format("a day of {} rows in {} files", rows, archived_files(site).size()),
         fmt::format("{} MB to archive, {} MB to restore", archived.peak_kilobytes / 1024,
                     restored.peak_kilobytes / 1024));
  }
}

const Workload on_postgres{"archive/postgres", from_postgres};
const Workload on_mysql{"archive/mysql", from_mysql};
const Workload one_day{"archive/memory", memory};

}  // namespace
}  // namespace ebbkeep::bench
