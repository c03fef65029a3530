#include <doctest/doctest.h>
#include <fmt/core.h>

#include "drivers/catalog/inspect.h"
#include "tests/support/site.h"

namespace ebbkeep::test {

TEST_CASE("catalog: a MySQL server that refuses writes in either way is read-only") {
  const Config config;
  for (const char* setting : {"read-only=ON", "innodb-read-only=ON"}) {
    CAPTURE(setting);
    const DatabaseServer server(Backend::mysql, {.settings = {setting}});
    const auto db = server.connect();
    Session session{*db, config, {}};
    CHECK(inspect_server(session).read_only);
  }
}

TEST_CASE("catalog: a MySQL table in another database is described with the rights on it") {
  Site site(Backend::mysql);
  Site other(Backend::mysql);
  site.sql("CREATE TABLE t (here int)");
  other.sql("CREATE TABLE t (there int); CREATE TABLE hidden (id int)");
  other.admin(fmt::format("GRANT SELECT, INSERT ON t TO {}", site.user()));
  const auto db = site.connect();
  const Config config;
  Session session{*db, config, {}};
  const std::vector<Relation> found =
      observe(session, inspect_server(session), {{"", "t"}, {other.database(), "t"}, {other.database(), "hidden"}});
  CHECK(found[0].columns.at(0).name == "here");
  CHECK(found[0].rights.remove);
  CHECK(found[1].columns.at(0).name == "there");
  CHECK((found[1].rights.insert && !found[1].rights.remove));
  CHECK_FALSE(found[2].exists());
}

TEST_CASE("catalog: a layout reads the same without TimescaleDB's deprecated view") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  if (site.count("pg_views WHERE viewname = 'hypertable_columnstore_settings'") == 0) return;
  site.sql(R"(CREATE TABLE t (at timestamptz NOT NULL, a int, "B b" int, "C" int, d int);
              SELECT create_hypertable('t', 'at');
              ALTER TABLE t SET (timescaledb.compress, timescaledb.compress_segmentby = '"B b", a',
                                 timescaledb.compress_orderby = 'd NULLS FIRST, "C" DESC NULLS LAST'))");
  const auto db = site.connect();
  const Config config;
  Session session{*db, config, {}};
  const auto layout = [&] {
    return observe(session, inspect_server(session), {{"", "t"}}).at(0).hypertable.value().layout.value();
  };
  const Layout before = layout();
  REQUIRE(before.orderby.value().size() == 3);
  site.admin("ALTER VIEW timescaledb_information.compression_settings RENAME TO removed");
  CHECK(layout().segmentby == before.segmentby);
  CHECK(layout().orderby == before.orderby);
}

}  // namespace ebbkeep::test
