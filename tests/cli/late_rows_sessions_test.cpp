// A row ends as its writer's own INSERT would, whoever writes it and whatever the session.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include "tests/support/late_rows.h"

namespace ebbkeep::test {
namespace {

std::unique_ptr<Connection> application(Site& site) {
  site.admin(
      fmt::format("CREATE ROLE {0}_app LOGIN; GRANT SELECT, INSERT, UPDATE ON readings TO {0}_app", site.user()));
  return site.connect(site.user() + "_app");
}

/// `t` when the row was written, `f` when it was queued, or the error's SQLSTATE.
std::string write(Connection& db, const std::string& row) {
  try {
    return db.value("SELECT ebbkeep.write('readings', $1)", {row}).text();
  } catch (const DatabaseError& error) {
    return error.code();
  }
}

/// While others may create in `public`, as on PostgreSQL 14, a Connection gives each query a transaction of its own.
void allow_own_transactions(Site& site) {
  site.admin("REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT CREATE ON SCHEMA public TO " + site.user());
}

const std::string keyed_by_id =
    "[tables.t]\ntime_column = 'at'\ntime_zone = 'UTC'\ndeferred_writes = true\nconflict = ['id']\n";

}  // namespace

TEST_CASE("ebbkeep.write: a queued row has its writer's defaults, and they update no stored row") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  site.sql(R"(CREATE SEQUENCE numbers; ALTER TABLE readings ADD who text, ADD made timestamptz, ADD number bigint;
              ALTER TABLE readings ALTER who SET DEFAULT current_user, ALTER made SET DEFAULT now(),
                                   ALTER number SET DEFAULT nextval('numbers'))");
  const auto app = application(site);
  CHECK(write(*app, reading(1, 0, R"("value":1)")) == "42501");
  site.sql("GRANT USAGE ON numbers TO PUBLIC");
  app->run("BEGIN");
  const std::string made = app->value("SELECT now()").text();
  CHECK(write(*app, reading(1, 0, R"("value":1)")) == "f");
  app->run("COMMIT");
  CHECK(write(*site.connect(), reading(1, 0, R"("value":2)")) == "f");
  CHECK_THROWS_WITH(app->run("INSERT INTO ebbkeep.intake (name, rows) VALUES ('readings', $1)",
                             {"[" + reading(2, 0, R"("value":1)") + "]"}),
                    doctest::Contains("permission denied"));
  site.must({"drain"});
  CHECK(site.text("SELECT value, who, made, number FROM readings WHERE device = 1") ==
        fmt::format("2|{}_app|{}|1", site.user(), made));
}

TEST_CASE("ebbkeep.write: a default for a column that the role may not set is left to a direct write") {
  Site site(Backend::postgres);
  declare_readings(site);
  const auto app = application(site);
  site.sql(fmt::format(
      "ALTER TABLE readings ADD who text DEFAULT current_user; REVOKE INSERT ON readings FROM {0}_app; "
      "GRANT INSERT (device, at, value) ON readings TO {0}_app;"
      "INSERT INTO ebbkeep.deferredwrites (tablename, targetdate, data) VALUES ('readings', '2024-01-01', '{{}}')",
      site.user()));
  CHECK(write(*site.connect(), reading(1, 0, R"("value":1)")) == "f");
  CHECK(write(*app, reading(2, 0, R"("value":2)")) == "t");
  CHECK(site.text("SELECT who FROM readings") == site.user() + "_app");
}

TEST_CASE("ebbkeep.write: a late row keeps a default of JSON's null, and its session's reading of NULL in an array") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  site.sql(R"(ALTER TABLE readings ADD tags text[], ADD meta jsonb;
              ALTER TABLE readings ALTER meta SET DEFAULT current_setting('app.meta')::jsonb)");
  const auto app = application(site);
  app->run("SET array_nulls = off; SET app.meta = '1'");
  CHECK(write(*app, reading(1, 0, R"("value":1,"tags":"{NULL,a}")")) == "f");
  CHECK(write(*app, reading(2, 0, R"("value":1,"tags":[null,"a"])")) == "f");
  app->run("SET app.meta = 'null'");
  CHECK(write(*app, reading(3, 0, R"("value":1,"tags":[])")) == "t");
  site.admin("ALTER ROLE " + site.user() + " SET array_nulls = off");
  site.must({"drain"});
  CHECK(site.text("SELECT tags, jsonb_typeof(meta) FROM readings ORDER BY device") ==
        "{\"NULL\",a}|number\n{NULL,a}|number\n{}|null");
}

TEST_CASE("ebbkeep.write: a table whose code may read the session is written directly") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  fill_readings(site, 1, 2, 10);
  const auto app = application(site);
  app->run("SET timescaledb.max_tuples_decompressed_per_dml_transaction = 1");
  site.sql(R"(CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS
              $$BEGIN IF NEW.value = 9 AND current_user LIKE '%_app' THEN RAISE 'not you'; END IF; RETURN NEW; END$$;
              CREATE TRIGGER guard BEFORE INSERT ON readings FOR EACH ROW EXECUTE FUNCTION guard())");
  CHECK(write(*app, reading(1, 0, R"("value":9)")) == "P0001");
  CHECK(write(*app, reading(1, 0, R"("value":1)")) == "t");
  CHECK(app->value("SHOW timescaledb.max_tuples_decompressed_per_dml_transaction").text() == "1");
  CHECK(site.must({"write", "readings"}, reading(1, 1, R"("value":-1)")).says("queued 1"));

  // The write may neither overtake the queued row of its key, nor be left to the drain.
  CHECK(write(*app, reading(2, 1, R"("value":2)")) == "t");
  CHECK(write(*app, reading(1, 1, R"("value":2)")) == "55006");
  CHECK(site.ebbkeep({"drain"}).says("1 failed"));
  CHECK(write(*app, reading(1, 1, R"("value":2)")) == "t");
  CHECK(site.must({"drain", "--show-failed"}).at("/superseded") == "true");

  site.sql("ALTER FUNCTION guard IMMUTABLE");
  CHECK(write(*app, reading(1, 2, R"("value":1)")) == "f");
  // Older versions of TimescaleDB add no constraint to a table that has compression.
  if (failure_of([&] { site.sql("ALTER TABLE readings ADD CHECK (note <> current_user)"); })) {
    CHECK(site.count("pg_extension WHERE extname = 'timescaledb' AND extversion < '2.20'") == 1);
    return;
  }
  CHECK(write(*app, reading(1, 3, R"("value":1)")) == "t");
}

TEST_CASE("ebbkeep.write: a transaction's old snapshot does not let it overtake a row queued since") {
  Site site(Backend::postgres);
  allow_own_transactions(site);
  declare_readings(site);
  const auto app = application(site);
  const auto queue_behind_snapshot = [&](const char* level, int second, const char* value) {
    app->run(fmt::format("BEGIN ISOLATION LEVEL {}; SELECT count(*) FROM readings", level));
    enqueue(site, {reading(1, second, value)});
    site.sql("UPDATE ebbkeep.deferredwrites SET targetdate = (data ->> 'at')::timestamp");
  };
  int second = 0;
  for (const char* level : {"REPEATABLE READ", "SERIALIZABLE"}) {
    queue_behind_snapshot(level, ++second, R"("value":1,"note":"first")");
    CHECK(write(*app, reading(1, second, R"("value":2)")) == "f");
    CHECK(app->value("SELECT written || '|' || queued FROM ebbkeep.write_many('readings', $1)",
                     {fmt::format("[{},{}]", reading(1, second, R"("value":3)"), reading(2, -second, R"("value":0)"))})
              .text() == "1|1");
    app->run("COMMIT");
    site.must({"drain"});
  }
  CHECK(site.text("SELECT value, note FROM readings WHERE device = 1") == "3|first\n3|first");

  // With a trigger the row cannot be queued, so the transaction fails.
  site.sql(R"(CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RETURN NEW; END$$;
              CREATE TRIGGER pass BEFORE INSERT ON readings FOR EACH ROW EXECUTE FUNCTION pass())");
  queue_behind_snapshot("REPEATABLE READ", 3, R"("value":1)");
  CHECK(write(*app, reading(2, 3, R"("value":2)")) == "t");
  CHECK(write(*app, reading(1, 3, R"("value":2)")) == "55006");
  app->run("ROLLBACK");
  queue_behind_snapshot("REPEATABLE READ", 4, R"("value":-1)");
  CHECK(site.ebbkeep({"drain"}).says("1 failed"));
  CHECK(write(*app, reading(1, 4, R"("value":2)")) == "40001");
  app->run("ROLLBACK");
}

TEST_CASE("ebbkeep.write: serializable writers of other keys all commit, and a key without the time is searched too") {
  Site site(Backend::postgres);
  allow_own_transactions(site);
  site.sql("CREATE TABLE t (id integer PRIMARY KEY, at timestamp NOT NULL DEFAULT '2024-01-01', note text)");
  site.configure(keyed_by_id);
  site.must({"ensure"});
  const auto one = site.connect();
  const auto other = site.connect();
  const auto write_id = [](Connection& db, int id) {
    return db.value("SELECT ebbkeep.write('t', jsonb_build_object('id', $1::integer, 'note', 'direct'))", {id}).flag();
  };
  for (Connection* db : {one.get(), other.get()}) db->run("BEGIN ISOLATION LEVEL SERIALIZABLE");
  for (int id = 1; id <= 4; ++id) CHECK(write_id(id % 2 == 0 ? *one : *other, id));
  other->run("COMMIT");
  one->run("COMMIT; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
  enqueue(site, {R"({"id":5,"note":"queued"})"}, "t");
  CHECK_FALSE(write_id(*one, 5));
  one->run("COMMIT");
  site.must({"drain"});
  CHECK(site.count("t WHERE note = 'direct'") == 5);
  CHECK(site.count("ebbkeep.searches") == 0);
}

TEST_CASE("write: tables that two configurations declare under one name each get their own rows") {
  Site site(Backend::postgres);
  const std::string plain = "[tables.t]\ntime_column = 'at'\n";
  const auto become = [&](const std::string& schema, const std::string& declaration) {
    site.admin(fmt::format("ALTER ROLE {} SET search_path = {}", site.user(), schema));
    site.configure(declaration);
    return site.ebbkeep({"ensure"});
  };
  const auto write_as = [&](const std::string& schema) {
    const std::string row = fmt::format(R"({{"at":"2024-01-01T00:00:00Z","who":"{}"}})", schema);
    // The second row has other columns, which keeps both from going by COPY.
    site.must({"write", "t"}, row + "\n" + R"({"at":"2024-01-01T00:00:00Z"})");
    site.connect()->run("SELECT ebbkeep.write('t', $1)", {row});
  };
  for (const char* schema : {"a", "b"}) {
    site.sql(fmt::format("CREATE SCHEMA {0}; CREATE TABLE {0}.t (at timestamptz, who text DEFAULT '{0}')", schema));
  }
  CHECK(become("a", plain + "deferred_writes = true").status == 0);
  enqueue(site, {R"({"at":"2024-01-01T00:00:00Z","who":"a"})"}, "t");
  const Outcome refused = become("b", plain + "deferred_writes = true");
  CHECK_MESSAGE(refused.says(R"(declare this table as "b.t")"), (refused.out + refused.err));
  CHECK(site.ebbkeep({"drain"}).status == 1);
  CHECK(become("b", plain).status == 0);
  write_as("b");
  CHECK(become("a", plain + "deferred_writes = true").status == 0);
  write_as("a");
  site.must({"drain"});
  CHECK(site.text("SELECT who, count(*) FROM a.t GROUP BY who") == "a|4");
  CHECK(site.text("SELECT who, count(*) FROM b.t GROUP BY who") == "b|3");
}

TEST_CASE("drain and write: a trigger has only its owner's rights") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  fill_readings(site, 1, 2, 10);
  site.admin(fmt::format(R"(
    CREATE ROLE {0}_other LOGIN ROLE {0}; CREATE TABLE secrets (value int); ALTER TABLE secrets OWNER TO {0};
    ALTER TABLE readings OWNER TO {0}_other;
    CREATE FUNCTION copy_value() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
      IF NEW.value = 9 THEN PERFORM FROM secrets; END IF; NEW.note := right(current_user, 5); RETURN NEW; END$$;
    CREATE TRIGGER copy_value BEFORE INSERT ON readings FOR EACH ROW EXECUTE FUNCTION copy_value())",
                         site.user()));
  enqueue(site, {reading(1, 0, R"("value":9)"), reading(4, 0, R"("value":1)")});
  CHECK(site.must({"write", "readings"}, reading(3, 0, R"("value":1)")).says("queued 1"));
  const Outcome drained = site.ebbkeep({"drain"});
  CHECK_MESSAGE(drained.says("wrote 2 rows, 1 failed"), drained.out);
  CHECK(site.must({"drain", "--show-failed"}).says("permission denied for table secrets"));
  CHECK(site.ebbkeep({"write", "readings"}, R"({"device":1,"at":"now","value":9})")
            .says("permission denied for table secrets"));
  site.must({"write", "readings"}, R"({"device":1,"at":"now","value":1})");
  CHECK(site.text("SELECT note, count(*) FROM readings WHERE value = 1 GROUP BY note") == "other|3");
}

TEST_CASE("the SQL functions call nothing on the caller's search path") {
  if (!available(Backend::timescale)) return;
  Site site(Backend::timescale);
  declare_readings(site);
  CHECK(
      site.text(
          "SELECT string_agg(proname, ' ' ORDER BY proname) FROM pg_proc WHERE pronamespace = 'ebbkeep'::regnamespace "
          "AND prosqlbody IS NULL AND proconfig IS NULL AND proname NOT IN ('hand_over', 'note_late')") ==
      "relation target try_cast try_moment visible_target write write_many");
  // Each of these would be a closer match than the built-in function or operator.
  site.sql(R"(ALTER TABLE readings ADD who text; ALTER TABLE readings ALTER who SET DEFAULT current_user;
    CREATE FUNCTION format(text, text) RETURNS text LANGUAGE sql RETURN (1 / 0)::text;
    CREATE FUNCTION unnest(jsonb[]) RETURNS SETOF jsonb LANGUAGE sql AS 'SELECT to_jsonb(1 / 0)';
    CREATE FUNCTION jsonb_build_object(text, jsonb) RETURNS jsonb LANGUAGE sql RETURN to_jsonb(1 / 0);
    CREATE FUNCTION field(jsonb, jsonb) RETURNS jsonb LANGUAGE sql RETURN to_jsonb(1 / 0);
    CREATE OPERATOR -> (FUNCTION = field, LEFTARG = jsonb, RIGHTARG = jsonb))");
  const auto db = site.connect();
  CHECK(write(*db, reading(1, 0, R"("value":1)")) == "f");
  CHECK(write(*db, fmt::format(R"({{"device":1,"at":{},"value":1}})", std::time(nullptr))) == "t");
  CHECK(site.text(R"(SELECT * FROM ebbkeep.write_many('readings', '[{"device":2,"at":"now","value":1}]'))") == "1|0");
  CHECK(site.text("SELECT ebbkeep.pending('readings'), ebbkeep.retry_failed('readings')") == "1|0");
  site.sql("DROP FUNCTION field CASCADE");
  CHECK(site.must({"drain"}).says("wrote 1 row"));
}

TEST_CASE("write: where the key lacks the time, the later write wins and the row leaves its old bucket") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site(backend);
    site.sql(fmt::format("CREATE TABLE t (id int PRIMARY KEY, at {} NOT NULL, note text)",
                         site.mysql() ? "datetime" : "timestamp"));
    site.configure(
        keyed_by_id +
        "[aggregates.daily]\nsource = 't'\nbucket = '1 day'\ncolumns = { n = 'count(*)' }\nstart_offset = '3 days'");
    site.must({"ensure"});
    const auto row = [](int day, const char* note) {
      return fmt::format(R"({{"id":1,"at":"2024-01-0{}","note":"{}"}})", day, note);
    };
    const auto counted_on = [&] {
      return site.text("SELECT extract(day FROM bucket), n FROM daily WHERE bucket >= '2024-01-01'");
    };
    site.sql("INSERT INTO t VALUES (0, '2023-12-01', 'oldest')");
    site.must({"write", "t"}, row(1, "stored"));
    site.must({"refresh"});
    CHECK(counted_on() == "1|1");

    enqueue(site, {row(3, "first")}, "t");
    CHECK(site.must({"write", "t"}, row(5, "second")).says("queued 1"));
    if (!site.mysql()) {
      CHECK(site.text("SELECT ebbkeep.write('t', '" + row(5, "second") + "')") == "f");
      CHECK(site.text(R"(SELECT ebbkeep.write('t', '{"id":2,"at":"2024-01-03"}'))") == "t");
      site.sql("DELETE FROM t WHERE id = 2");
    }
    site.must({"drain"});
    CHECK(site.text("SELECT note FROM t WHERE id = 1") == "second");
    CHECK(counted_on() == "5|1");
    CHECK(site.must({"write", "t"}, row(7, "third")).says("wrote 1 row"));
    CHECK(counted_on() == "7|1");

    enqueue(site, {R"({"id":1,"at":null})"}, "t");
    CHECK(site.ebbkeep({"drain"}).says("1 failed"));
    site.must({"write", "t"}, row(9, "fourth"));
    site.must({"drain"});
    CHECK(site.must({"drain", "--show-failed"}).at("/superseded") == "true");
  }
}

TEST_CASE("write: a date whose day and month could be swapped is refused") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    Site site(backend);
    declare_readings(site);
    site.sql("ALTER TABLE readings ADD day date");
    for (const std::string& row : {std::string(R"({"device":1,"at":"04.03.2026 12:00","value":1})"),
                                   reading(1, 0, R"("value":1,"day":"04/03/2026")")}) {
      const Outcome refused =
          site.ebbkeep({"write", "readings"}, reading(2, 0, R"("value":1,"note":"04/03/2026")") + "\n" + row);
      CHECK_MESSAGE((refused.says("line 2: ") && refused.says("ISO 8601")), refused.err);
      CHECK(site.text("SELECT note FROM readings") == "04/03/2026");
    }
  }
}

TEST_CASE("write: on MySQL, defaults and triggers see the server's zone, and a repeated hour keeps its instants") {
  DatabaseServer server(Backend::mysql, {.environment = {"TZ=Europe/Athens"}});
  Site site(server, Backend::mysql);
  site.sql(
      "CREATE TABLE t (id int PRIMARY KEY, at TIMESTAMP NOT NULL DEFAULT '2001-01-01', day DATE, "
      "made DATETIME DEFAULT CURRENT_TIMESTAMP);"
      "CREATE TRIGGER day BEFORE INSERT ON t FOR EACH ROW SET NEW.day = DATE(NEW.at)");
  site.configure("[tables.t]\ntime_column = 'at'\ndeferred_writes = true\n[queue]\ntime_zone = 'Europe/Athens'");
  site.must({"write", "t"}, R"({"id":1,"at":"2024-07-01T22:00:00Z"}
{"id":2,"at":"2024-10-27T00:30:00Z"}
{"id":3,"at":"2024-10-27T01:30:00Z"})");
  enqueue(site, {R"({"id":4,"at":"2024-01-01 01:00:00"})"}, "t");
  site.must({"drain"});
  CHECK(site.text("SELECT at, day FROM t ORDER BY id") ==
        "2024-07-01 22:00:00|2024-07-02\n2024-10-27 00:30:00|2024-10-27\n2024-10-27 01:30:00|2024-10-27\n"
        "2023-12-31 23:00:00|2024-01-01");
  site.sql("SET time_zone = SYSTEM");
  CHECK(site.count("t WHERE id IN (1, 4) AND made BETWEEN NOW() - INTERVAL 20 MINUTE AND NOW()") == 2);
}

TEST_CASE("drain: a row past the retention of an archived table is written, for the purge to archive") {
  Site site(Backend::postgres);
  site.sql("CREATE TABLE cold (device integer, at timestamptz, value integer, note varchar(20))");
  declare_readings(site, "retention = '30 days'\narchive_to = 'cold'");
  enqueue(site, {reading(1, 0, R"("value":1)")});
  CHECK(site.must({"drain"}).says("wrote 1 row"));
  site.must({"purge", "--all"});
  CHECK(site.text("SELECT (SELECT count(*) FROM readings), (SELECT count(*) FROM cold)") == "0|1");
}

TEST_CASE("purge: a queued write keeps a row, or reaches its archive, as a direct write would") {
  for (const Backend backend : backends({Backend::timescale, Backend::postgres, Backend::mysql})) {
    for (const std::vector<std::string>& command : {std::vector<std::string>{"purge"}, {"reclaim", "readings"}}) {
      CAPTURE(to_string(backend));
      CAPTURE(command.front());
      Site site(backend);
      declare_readings(site, "retention = '30 days'\nkeep_where = \"note = 'hold'\"");
      site.sql("INSERT INTO readings (device, at, value) VALUES (1, '2024-01-01', 7), (2, '2024-01-01', 8)");
      enqueue(site, {reading(1, 0, R"("note":"hold")")});
      site.must(command);
      CHECK(site.text("SELECT device, value, note FROM readings") == "1|7|hold");
    }
  }
  Site site(Backend::postgres);
  site.sql("CREATE TABLE cold (device integer, at timestamptz, value integer, note varchar(20))");
  declare_readings(site, "retention = '30 days'\narchive_to = 'cold'");
  site.sql("INSERT INTO readings (device, at, value) VALUES (1, '2024-01-01', 7)");
  enqueue(site, {reading(1, 0, R"("note":"corrected")")});
  site.sql(
      "CREATE FUNCTION broken() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM missing(); END';"
      "CREATE TRIGGER broken BEFORE INSERT ON readings FOR EACH ROW EXECUTE FUNCTION broken()");
  const Outcome blocked = site.ebbkeep({"purge", "--all"});
  CHECK(blocked.status == 1);
  CHECK_MESSAGE(blocked.says("queued writes may keep"), blocked.out);
  site.sql("DROP TRIGGER broken ON readings");
  site.must({"purge", "--all"});
  CHECK(site.text("SELECT value, note FROM cold") == "7|corrected");
}

}  // namespace ebbkeep::test
