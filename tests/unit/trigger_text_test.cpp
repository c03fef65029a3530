#include "core/purge/trigger_text.h"

#include <array>
#include <random>

#include <doctest/doctest.h>

namespace ebbkeep {
namespace {

using LowerNames = std::set<std::string>;

TriggerText trigger_with(const std::string& body, std::string_view sql_mode = "") {
  return read_trigger("CREATE DEFINER=`a`@`%` TRIGGER x AFTER DELETE ON app.t FOR EACH ROW " + body, sql_mode);
}

bool deletes_kept(const TriggerText& text) {
  return text.deletions.size() == 1 && text.deletions[0].mention("kept");
}

}  // namespace

TEST_CASE("a trigger's deletions are those of its statements that delete or replace") {
  CHECK(trigger_with("UPDATE kept SET v = REPLACE (v, 'delete', \"delete\") -- delete").deletions.empty());
  CHECK_FALSE(deletes_kept(trigger_with("BEGIN UPDATE kept SET n = 1; DELETE FROM scratch; END")));
  CHECK_FALSE(deletes_kept(trigger_with("IF f(kept) THEN DELETE FROM blobs WHERE NOT EXISTS (SELECT 1 FROM kept)")));
  CHECK(deletes_kept(trigger_with("DELETE k FROM (SELECT 1 FROM a WHERE b) s JOIN c ON c.where, kept k")));
  CHECK(deletes_kept(trigger_with("REPLACE kept VALUES (1)")));
  CHECK(deletes_kept(trigger_with("/*!50003 DELETE FROM */ `kept`")));
  CHECK(deletes_kept(trigger_with("DELETE FROM \"kept\"", "STRICT_ALL_TABLES,ANSI_QUOTES")));
  CHECK(deletes_kept(trigger_with(R"(BEGIN SET @a = '\'; DELETE FROM kept; END)", "NO_BACKSLASH_ESCAPES")));
  CHECK(deletes_kept(trigger_with("BEGIN SET @a = 1--1; DELETE FROM kept; END")));
}

TEST_CASE("a trigger's writes are told from what it only reads") {
  const TriggerText text = trigger_with(
      "BEGIN INSERT INTO log (a) (SELECT INSERT(b, 1, 1, '') FROM source); INSERT IGNORE `past`.copy SET job = 1; "
      "UPDATE note n SET n.`up` = OLD.job, size := 0 WHERE step = OLD.id; "
      "IF NEW.step = 1 THEN SET NEW.own = 1, NEW.`next` := NEW.job; :NEW.last := 2; END IF; END");
  REQUIRE(text.insertions.size() == 2);
  CHECK(text.insertions[0].table.mention("log"));
  for (const char* word : {"a", "source"}) CHECK_FALSE_MESSAGE(text.insertions[0].table.mention(word), word);
  CHECK_FALSE(text.insertions[0].database);
  CHECK(text.insertions[1].table.mention("copy"));
  CHECK(text.insertions[1].database.value().mention("past"));
  REQUIRE(text.updates.size() == 1);
  CHECK(text.updates[0].tables.mention("note"));
  CHECK(text.updates[0].columns.mention("up size"));
  CHECK(text.assigned.mention("own next last"));
  for (const char* column : {"job", "step"}) {
    CHECK_FALSE_MESSAGE(text.updates[0].columns.mention(column), column);
    CHECK_FALSE_MESSAGE(text.assigned.mention(column), column);
  }
}

TEST_CASE("an INSERT's table is found however the statement goes on") {
  for (const char* body : {"INSERT INTO kept TABLE other.source", "INSERT INTO .kept VALUE (1)",
                           "REPLACE kept PARTITION (p) SELECT * FROM other.source", "INSERT kept SET kept.a = OLD.a"}) {
    INFO(std::string(body));
    const TriggerText::Insertion insertion = trigger_with(body).insertions.at(0);
    CHECK(insertion.table.mention("kept"));
    CHECK_FALSE(insertion.database);
  }
}

TEST_CASE("a word that may name a view is never taken for a column") {
  for (const char* body : {"INSERT INTO v (a, b) VALUES (1, 2)", "INSERT INTO log (SELECT a, b FROM x, v)",
                           "INSERT INTO log (a) SELECT 1 FROM (x, v)", "INSERT INTO log (TABLE v)",
                           "UPDATE (x, v) SET a = 1", "SET @a = (SELECT 1 FROM x JOIN (v))"})
    CHECK_MESSAGE(trigger_with(body).besides_columns.mention("v"), std::string(body));
  for (const char* body :
       {"INSERT INTO log (v) VALUES (OLD.v)", "INSERT app.log (a, v, b) VALUES (1, 2, 3)", "UPDATE log SET v = NEW.v"})
    CHECK_FALSE_MESSAGE(trigger_with(body).besides_columns.mention("v"), std::string(body));
}

TEST_CASE("no string or comment changes what a trigger is taken to do") {
  constexpr std::array noise{" ",       "-- it's; f(x)\n", "#\"; a.b\n", "/* ';` */",    "';'",
                             "'it''s'", R"('\';')",        R"('\\')",    R"("'; \" #")", "'/*'"};
  std::mt19937 random(3);
  for (int round = 0; round < 500; ++round) {
    std::string body;
    for (const char* piece : {"BEGIN UPDATE other SET n =", "; DELETE", "FROM", "kept WHERE tidy(", "); END"}) {
      body.append(piece).append(" ");
      for (int n = 0; n < 2; ++n) body.append(noise.at(random() % noise.size())).append(" ");
    }
    INFO(body);
    const TriggerText text = trigger_with(body);
    REQUIRE(deletes_kept(text));
    CHECK_FALSE(text.deletions[0].mention("other"));
    CHECK(text.functions == LowerNames{"tidy"});
    CHECK(text.databases.empty());
  }
}

TEST_CASE("a trigger's calls are told from its lists of columns") {
  const TriggerText text = trigger_with("INSERT INTO cold.log (id, at) VALUES (Tidy /**/ (OLD.id), NOW())");
  CHECK(text.functions == LowerNames{"now", "tidy", "values"});
  CHECK_FALSE(text.calls_routine);
  for (const char* body : {"CALL tidy", "SET @a = cold.tidy(1)", "SET @a = `now`()"})
    CHECK_MESSAGE(trigger_with(body).calls_routine, body);
}

TEST_CASE("a trigger's databases are told from its tables and aliases") {
  CHECK(trigger_with("DELETE s.* FROM scratch s JOIN more ON s.id = more.id WHERE s.id = OLD.id").databases.empty());
  CHECK(trigger_with("INSERT INTO `Log` . entries SET log = 1").databases == LowerNames{"log"});
  CHECK(trigger_with("UPDATE a, cold.b SET x = 1").databases == LowerNames{"cold"});
  CHECK(trigger_with("DELETE FROM old.log").databases == LowerNames{"old"});
}

}  // namespace ebbkeep
