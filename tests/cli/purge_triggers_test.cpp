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

TEST_CASE_FIXTURE(TriggerScene, "triggers: one that unlink sets off may not attach the row that it changes") {
  site.sql(
      "ALTER TABLE kept ADD up bigint, ADD seen bigint, ADD FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE;"
      "UPDATE kept SET seen = 1");
  admin("CREATE TRIGGER x BEFORE UPDATE ON kept FOR EACH ROW SET NEW.up = OLD.seen");
  site.configure(keeps_30_days("t", "unlink = ['kept.seen']") + keeps_30_days("kept"));
  check_refused("GRANT TRIGGER ON `" + site.database());
  admin("GRANT TRIGGER ON {own}.* TO {user}");
  check_refused("may attach rows of kept");

  admin("DROP TRIGGER x; CREATE TRIGGER x BEFORE UPDATE ON kept FOR EACH ROW SET NEW.id = 9");
  site.must({"purge"});
  CHECK(site.text("SELECT (SELECT count(*) FROM t), (SELECT max(id) FROM kept)") == "0|9");
}

TEST_CASE_FIXTURE(TriggerScene, "triggers: one may not attach kept rows by way of ON UPDATE CASCADE") {
  site.sql(
      "INSERT INTO t (id, at) VALUES (2, NOW()); UPDATE scratch SET id = 2;"
      "ALTER TABLE kept ADD up bigint, ADD FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE,"
      "ADD FOREIGN KEY (up) REFERENCES scratch (id) ON UPDATE CASCADE; UPDATE kept SET up = 2");
  admin(
      "GRANT TRIGGER ON {own}.* TO {user};"
      "CREATE TRIGGER x BEFORE DELETE ON t FOR EACH ROW UPDATE scratch SET id = OLD.id");
  CHECK(refusal(site).c_str() == doctest::Contains("may attach rows of kept"));
  CHECK(site.count("kept") == 1);
}

TEST_CASE_FIXTURE(TriggerScene, "triggers: a removal that the server counts as an update is seen too") {
  on_delete("REPLACE INTO kept (id, at) VALUES (1, '2002-02-02')");
  check_refused("may not read");
  CHECK(site.count("kept WHERE at < '2003-01-01'") == 0);

  admin(
      "GRANT TRIGGER ON {own}.* TO {user}; DROP TRIGGER x; ALTER TABLE kept /*M! ADD SYSTEM VERSIONING */;"
      "CREATE PROCEDURE tidy() DELETE FROM kept");
  on_delete("CALL tidy()");
  check_refused("a view or a routine");
}

TEST_CASE_FIXTURE(TriggerScene, "triggers: one may not make a row kept that is about to cascade") {
  site.sql(
      "ALTER TABLE kept ADD up bigint, ADD owed int, ADD FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE;"
      "UPDATE kept SET up = 1, at = '2001-01-01'");
  admin(
      "GRANT TRIGGER ON {own}.* TO {user}; CREATE TRIGGER x BEFORE DELETE ON t FOR EACH ROW UPDATE kept SET owed = 1");
  site.configure(keeps_30_days("t") + keeps_30_days("kept", "keep_where = 'owed > 0'"));
  check_refused("change what keeps them");
}

TEST_CASE_FIXTURE(TriggerScene, "triggers: one that only logs or counts blocks no cascade") {
  site.sql(
      "ALTER TABLE kept ADD up bigint, ADD n int, ADD FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE;"
      "CREATE TABLE audit (up bigint, kept bigint)");
  admin(
      "GRANT TRIGGER ON {own}.* TO {user}; GRANT TRIGGER ON {other}.* TO {user};"
      "CREATE VIEW up AS SELECT 1; CREATE VIEW id AS SELECT 1;"
      "CREATE TABLE {other}.kept LIKE kept; CREATE TABLE {other}.t LIKE t;"
      "CREATE TRIGGER {other}.y BEFORE DELETE ON {other}.t FOR EACH ROW UPDATE kept SET up = 1");
  int id = 10;
  for (const char* body :
       {"INSERT INTO audit (up, kept) VALUES (OLD.id, 0)", "INSERT INTO audit (up) (SELECT max(n) FROM kept)",
        "INSERT INTO audit (up) SELECT count(*) FROM information_schema.PROCESSLIST",
        "BEGIN UPDATE kept SET n = 1; INSERT INTO audit SET up = OLD.id; END",
        "INSERT IGNORE INTO {other}.kept SELECT * FROM kept"}) {
    INFO(std::string(body));
    site.sql(fmt::format("INSERT INTO t (id, at) VALUES ({}, '2001-01-01')", ++id));
    admin("DROP TRIGGER IF EXISTS x");
    on_delete(body);
    site.must({"purge", "--all"});
    CHECK(site.text("SELECT (SELECT count(*) FROM t), (SELECT count(*) FROM kept)") == "0|1");
  }
}

TEST_CASE("triggers: a count that dependents keep in their parent neither pins it nor reaches its archive") {
  on_both_engines([](Site& site) {
    create_aged(site, "t", 3, 0, ", n int DEFAULT 1");
    site.sql(
        fmt::format("CREATE TABLE step (id bigint PRIMARY KEY, n int{}); CREATE TABLE note (id bigint{});"
                    "CREATE TABLE cold AS SELECT * FROM t LIMIT 0; CREATE TABLE cold_step AS SELECT * FROM step;"
                    "INSERT INTO step SELECT id, 1, id FROM t; INSERT INTO note SELECT id, id FROM t",
                    up("t"), up("step")));
    after_delete(site, "x", "step", "UPDATE t SET n = n - 1 WHERE id = OLD.up");
    after_delete(site, "y", "note", "UPDATE step SET n = n - 1 WHERE id = OLD.up");
    const auto declare = [&](const std::string& keys) {
      site.configure(keeps_30_days("t", keys));
      site.must({"ensure", "--fix"});
    };
    declare("archive_to = 'cold'\ndelete_with = ['step', 'note']");
    CHECK(refusal(site).c_str() == doctest::Contains("t when their dependents go"));
    declare("delete_with = [{ table = 'step', archive_to = 'cold_step' }, 'note']");
    CHECK(refusal(site).c_str() == doctest::Contains("step when their dependents go"));
    CHECK(site.text("SELECT sum(t.n), sum(step.n) FROM t JOIN step ON up = t.id") == "3|3");
    declare("delete_with = ['step', 'note']");
    site.must({"purge"});
    CHECK(site.count("t") == 0);
  });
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
