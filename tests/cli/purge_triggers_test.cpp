// MySQL counts the rows that triggers delete, but only their text can say from which tables.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/purging.h"

namespace ebbkeep::test {
namespace {

/// `t` and `kept` are declared, and `scratch` is not. ebbkeep's user has the manual's grants, and sees nothing of a
/// second database.
struct TriggerScene {
  Site site{Backend::mysql};
  Site elsewhere{Backend::mysql};
  std::string user = site.user() + "_narrow";

  TriggerScene() {
    create_aged(site, "t", 1, 0);
    for (const char* table : {"kept", "scratch"}) create_aged(site, table, 0, 1);
    site.configure(keeps_30_days("t") + keeps_30_days("kept"));
    admin("CREATE USER {user}; GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON {own}.* TO {user}");
    site.redirect(DatabaseServer::shared(Backend::mysql).url(site.database(), user));
  }

  void admin(const std::string& sql) {
    site.admin(fmt::format(fmt::runtime(sql), fmt::arg("user", user), fmt::arg("own", site.database()),
                           fmt::arg("other", elsewhere.database())));
  }

  void on_delete(const std::string& body) { admin("CREATE TRIGGER x AFTER DELETE ON t FOR EACH ROW " + body); }

  void check_refused(const std::string& reason) {
    CHECK(refusal(site).c_str() == doctest::Contains(reason.c_str()));
    CHECK(site.text("SELECT (SELECT count(*) FROM t), (SELECT count(*) FROM kept)") == "1|1");
  }
};

}  // namespace

TEST_CASE_FIXTURE(TriggerScene, "triggers: a function that ebbkeep's user may not run is not taken for harmless") {
  admin(
      "GRANT TRIGGER ON {own}.* TO {user}; CREATE FUNCTION tidy() RETURNS int DETERMINISTIC MODIFIES SQL DATA "
      "BEGIN DELETE FROM kept; RETURN 1; END");
  on_delete("SET @a = tidy()");
  check_refused("a view or a routine");
}

TEST_CASE_FIXTURE(TriggerScene, "triggers: a semicolon in a comment or a string does not hide a DELETE's table") {
  admin("GRANT TRIGGER ON {own}.* TO {user}");
  on_delete("DELETE k -- tidy up; it's due\n FROM (SELECT 'it''s; \\'' AS a) s, kept k");
  check_refused("deletes from kept");
}

TEST_CASE_FIXTURE(TriggerScene, "triggers: one that a grant on single tables hides is not taken for absent") {
  admin("GRANT TRIGGER ON t TO {user}; CREATE TRIGGER y AFTER UPDATE ON scratch FOR EACH ROW DELETE FROM kept");
  on_delete("UPDATE scratch SET id = 2");
  check_refused("GRANT TRIGGER ON `" + site.database());
}

TEST_CASE_FIXTURE(TriggerScene, "triggers: they are followed into another database, with a grant on it") {
  admin(
      "GRANT TRIGGER ON {own}.* TO {user}; CREATE TABLE {other}.log (id int); "
      "CREATE TRIGGER {other}.y AFTER INSERT ON {other}.log FOR EACH ROW DELETE FROM {own}.kept");
  on_delete("INSERT INTO {other}.log VALUES (1)");
  check_refused("GRANT TRIGGER ON `" + elsewhere.database());
  admin("GRANT TRIGGER ON {other}.* TO {user}");
  check_refused("deletes from kept");

  admin("DROP TRIGGER x; CREATE VIEW {other}.v AS SELECT * FROM {own}.kept");
  on_delete("DELETE FROM {other}.v");
  check_refused("a view or a routine");

  // Built-in functions, aliases, subqueries and the words of strings stop nothing.
  admin("DROP TRIGGER x; DROP TRIGGER {other}.y");
  on_delete(
      "BEGIN INSERT INTO {other}.log (id) VALUES (JSON_LENGTH(JSON_OBJECT('kept (a.b)', UUID()))); "
      "DELETE s FROM scratch s WHERE s.id IN (OLD.id) AND s.id NOT IN (SELECT -id FROM kept); END");
  site.must({"purge"});
  CHECK(site.text("SELECT (SELECT count(*) FROM t), (SELECT count(*) FROM scratch)") == "0|0");
}

TEST_CASE_FIXTURE(TriggerScene, "triggers: one may not attach kept rows to a row that is about to cascade") {
  site.sql("ALTER TABLE kept ADD up bigint, ADD n int, ADD FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE");
  const auto before_delete = [&](const std::string& body) {
    admin("DROP TRIGGER IF EXISTS x; CREATE TRIGGER x BEFORE DELETE ON t FOR EACH ROW " + body);
  };
  before_delete("UPDATE kept SET up = OLD.id");
  check_refused("GRANT TRIGGER ON `" + site.database());
  admin("GRANT TRIGGER ON {own}.* TO {user}");
  check_refused("may attach rows of kept");

  before_delete("INSERT INTO kept (id, at, up) VALUES (7, NOW(), OLD.id)");
  check_refused("may attach rows of kept");

  admin("CREATE PROCEDURE adopt(parent bigint) UPDATE kept SET up = parent");
  before_delete("CALL adopt(OLD.id)");
  check_refused("a view or a routine");

  before_delete("UPDATE kept SET n = OLD.id");
  admin("CREATE TRIGGER y BEFORE UPDATE ON kept FOR EACH ROW SET NEW.up = NEW.n");
  check_refused("may attach rows of kept");

  // Other columns may change, and a trigger that only an INSERT sets off stays out of it.
  admin("DROP TRIGGER y; CREATE TRIGGER y BEFORE INSERT ON kept FOR EACH ROW SET NEW.up = NEW.n");
  site.must({"purge"});
  CHECK(site.text("SELECT (SELECT count(*) FROM t), (SELECT sum(n) FROM kept)") == "0|1");
}

TEST_CASE("triggers: no row that one adds to an archived dependent goes unarchived") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 1, 0);
    site.sql(
        fmt::format("CREATE TABLE step (id bigint{}); CREATE TABLE note (id bigint{});"
                    "CREATE TABLE cold (id bigint, up bigint); INSERT INTO step VALUES (1, 1)",
                    up("t"), up("t", "CASCADE")));
    after_delete(site, "x", "step", "INSERT INTO note VALUES (OLD.id, OLD.up)");
    site.configure(keeps_30_days("t", "delete_with = ['step', { table = 'note', archive_to = 'cold' }]"));
    CHECK(refusal(site).c_str() == doctest::Contains("the trigger x"));
    CHECK(site.count("t JOIN step ON up = t.id") == 1);
  });
}

}  // namespace ebbkeep::test
