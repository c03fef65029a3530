// What an earlier release stored opens whole, and what a later one stored is refused.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/state/schema.h"
#include "tests/support/backup.h"

namespace ebbkeep::test {
namespace {

std::string fixture(const std::string& name) {
  return read_file(source_folder() / "tests/formats" / name);
}

std::string own(const Site& site) {
  return site.mysql() ? "ebbkeep_" : "ebbkeep.";
}

void install_format(Site& site, int format) {
  site.sql(
      site.mysql()
          ? "CREATE TABLE readings (device integer, at timestamp(6), value integer NOT NULL, PRIMARY KEY (device, at));"
            "CREATE TABLE daily (ebbkeep_row bigint NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY, "
            "bucket timestamp NULL, total decimal(32), KEY (bucket))"
          : "CREATE TABLE readings (device integer, at timestamptz, value integer NOT NULL, PRIMARY KEY (device, at));"
            "CREATE TABLE daily (bucket timestamptz NOT NULL, total bigint); CREATE INDEX ON daily (bucket);"
            "ALTER TABLE daily REPLICA IDENTITY FULL");
  site.sql(fmt::format("{} INSERT INTO {}format VALUES ({})",
                       fixture(site.mysql() ? "mysql.sql" : fmt::format("postgres_{}.sql", format)), own(site),
                       format));
  site.sql(replace_all(replace_all(fixture("rows.sql"), "OWN", own(site)), "SCHEMA", site.mysql() ? "''" : "'public'"));
  site.configure(fixture("tables.toml"));
}

std::string records(Site& site) {
  return site.text(
      fmt::format("SELECT t.name, t.author, t.applied_at, t.conflict, r.retention, r.keep_where, a.author, "
                  "a.expressions, a.applied_at "
                  "FROM {0}tables t, {0}retention r, {0}aggregates a",
                  own(site)));
}

}  // namespace

TEST_CASE("format: an older one keeps its records and its queue, and needs no new grant") {
  for (const auto& [backend, format] : {std::pair{Backend::postgres, 1}, {Backend::postgres, 2}, {Backend::mysql, 2}}) {
    const std::string which = fmt::format("{}, format {}", to_string(backend), format);
    INFO(which);
    Site site(backend);
    install_format(site, format);
    const std::string before = records(site);
    if (site.mysql()) {
      site.admin(
          fmt::format("REVOKE ALL ON {0}.* FROM {0}; GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, "
                      "CREATE TEMPORARY TABLES ON {0}.* TO {0}",
                      site.user()));
    }
    site.must({"ensure", "--dry-run"});
    site.must({"status"});

    site.must({"drain"});
    site.must({"refresh"});
    site.must({"purge"});
    CHECK(site.number("SELECT max(version) FROM " + own(site) + "format") == current_format);
    CHECK(site.text("SELECT value FROM readings ORDER BY value") == "5\n6\n7");
    CHECK(site.text("SELECT total FROM daily ORDER BY bucket") == "12\n6");
    CHECK(site.text("SELECT status, errormessage FROM " + own(site) + "deferredwrites") == "2|value is null");
    site.must({"ensure", "--dry-run"});
    CHECK(records(site) == before);
    if (!site.mysql()) {
      CHECK(site.number("SELECT ebbkeep.failed()") == 1);
      CHECK(site.text(R"(SELECT ebbkeep.write('readings', '{"device":4,"at":"2024-01-01Z","value":1}'))") == "t");
    }

    site.sql(fmt::format("INSERT INTO {}format VALUES ({})", own(site), current_format + 1));
    CHECK(site.ebbkeep({"purge"}).says("upgrade ebbkeep"));
  }
}

TEST_CASE("format: the migration makes backups by ordinary roles work again") {
  for (const int format : {1, 2}) {
    Site site(Backend::postgres);
    install_format(site, format);
    site.admin(
        fmt::format("CREATE ROLE {0}_all LOGIN IN ROLE pg_read_all_data; CREATE ROLE {0}_backup LOGIN;"
                    "GRANT SELECT ON readings, daily TO {0}_backup",
                    site.user()));
    for (const char* role : {"_all", "_backup"}) CHECK(dump(site, site.user() + role).status == 1);
    site.must({"purge"});
    for (const char* role : {"_all", "_backup"}) CHECK(dump(site, site.user() + role).says("value is null"));
  }
}

TEST_CASE("format: the migration lets the owner dump a conversion that an older release left unfinished") {
  Site site(Backend::postgres);
  install_format(site, 2);
  site.admin(fmt::format(R"(
    CREATE ROLE {0}_owner LOGIN; CREATE ROLE {0}_app LOGIN; GRANT {0}_owner TO {0};
    ALTER TABLE readings OWNER TO {0}_owner; ALTER TABLE daily OWNER TO {0}_owner; GRANT INSERT ON readings TO {0}_app)",
                         site.user()));
  site.sql(R"(
    CREATE SCHEMA ebbkeep_online_1; CREATE TABLE ebbkeep_online_1.ebbkeep_log AS SELECT 'a change' AS image;
    INSERT INTO ebbkeep.conversions VALUES ('public', 'readings', 'ebbkeep_online_1', 'readings'::regclass, 1, '', ''))");
  site.must({"pause"});
  const Outcome backup = dump(site, site.user() + "_owner");
  CHECK_MESSAGE(backup.says("a change"), backup.err);
  CHECK(failure_of([&] { site.connect(site.user() + "_app")->run("TABLE ebbkeep_online_1.ebbkeep_log"); }));
}

}  // namespace ebbkeep::test
