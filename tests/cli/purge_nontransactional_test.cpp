// MySQL's engines that neither roll back nor lock rows.
#include <thread>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/purging.h"

namespace ebbkeep::test {

TEST_CASE("MyISAM: no purge sets off a trigger that may delete a declared table's rows for good") {
  DatabaseServer server(Backend::mysql, {.settings = {"loose-partial-revokes=ON"}});
  Site site(server, Backend::mysql);
  create_aged(site, "t", 1, 0);
  create_aged(site, "kept", 0, 1);
  site.sql("ALTER TABLE kept ENGINE = MyISAM; CREATE PROCEDURE tidy() DELETE FROM kept");
  after_delete(site, "tidies", "t", "CALL tidy()");
  site.configure(keeps_30_days("t") + keeps_30_days("kept"));
  CHECK(refusal(site).find("ALTER TABLE `kept` ENGINE = InnoDB") != std::string::npos);

  const std::string user = site.user() + "_narrow";
  site.admin(fmt::format("CREATE USER {0}; GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON {1}.* TO {0}", user,
                         site.database()));
  site.redirect(server.url(site.database(), user));
  CHECK(refusal(site).find("GRANT TRIGGER") != std::string::npos);
  // Only Oracle MySQL can grant a privilege on every database but one.
  if (site.text("SELECT version()").find("MariaDB") == std::string::npos) {
    site.admin(fmt::format("GRANT TRIGGER ON *.* TO {0}; REVOKE TRIGGER ON {1}.* FROM {0}", user, site.database()));
    CHECK(refusal(site).find("GRANT TRIGGER") != std::string::npos);
  }
  CHECK(site.count("kept") == 1);

  site.sql("DROP TRIGGER tidies");
  site.admin(fmt::format("GRANT TRIGGER ON {}.* TO {}", site.database(), user));
  site.must({"purge"});
  CHECK(site.count("t") == 0);
}

TEST_CASE("MyISAM: a hold that is set during the purge keeps its row") {
  Site site(Backend::mysql);
  create_aged(site, "t", 3000, 0, ", hold int DEFAULT 0");
  site.sql("ALTER TABLE t ENGINE = MyISAM; CREATE TABLE holds (id bigint PRIMARY KEY)");
  site.configure(keeps_30_days("t", "batch = 100\nkeep_where = 'hold = 1 OR id IN (SELECT id FROM holds)'"));
  site.must({"ensure"});
  const auto application = site.connect();
  Process purge = site.start({"purge", "--all"});
  std::int64_t held = 0;
  while (purge.running() && held < 1000) {
    held += application->run("UPDATE t SET hold = 1 WHERE hold = 0 AND id % 2 = 0 ORDER BY id LIMIT 1").affected;
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  CHECK(purge.wait().status == 0);
  CHECK(site.count("t") == held);
}

TEST_CASE("MyISAM: a MERGE table is refused, since its rows are those of other tables") {
  Site site(Backend::mysql);
  create_aged(site, "part", 2, 0);
  site.sql("ALTER TABLE part ENGINE = MyISAM; CREATE TABLE t LIKE part; ALTER TABLE t ENGINE = MERGE UNION = (part)");
  site.configure(keeps_30_days("t"));
  CHECK(site.ebbkeep({"purge"}).status == 1);
  CHECK(site.count("part") == 2);
}

}  // namespace ebbkeep::test
