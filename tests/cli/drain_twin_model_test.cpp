// Random writes by several roles and sessions, through the queue, against plain upserts into a twin table.
#include <cstdlib>
#include <random>

#include <doctest/doctest.h>
#include <fmt/format.h>

#include "core/text/text.h"
#include "drivers/queue/json_row.h"
#include "tests/support/late_rows.h"

namespace ebbkeep::test {
namespace {

/// A row's columns and their values, which are all written as text.
using Values = std::vector<std::pair<std::string, std::string>>;

std::string json_of(const Values& values) {
  JsonRow row;
  for (const auto& [name, value] : values) row.fields.push_back({name, Field::Kind::string, value});
  return row.json();
}

/// The table `ours`, which ebbkeep writes, and `twin`, which gets each row at once.
class Twins {
 public:
  Twins(Backend backend, unsigned seed) : site_(backend), random_(seed) {
    site_.mysql() ? create_mysql() : create_postgres(seed % 2 == 0);
    site_.configure(
        "[tables.ours]\ntime_column = 'at'\nchunk_interval = '1 day'\ncompress_after = '7 days'\nsegmentby = ''\n"
        "deferred_writes = true\nconflict = ['tag', 'at']\n[queue]\ntime_zone = 'Asia/Tokyo'");
    site_.must({"ensure"});
    owner_ = site_.connect();
    owner_->run(site_.mysql() ? "SET time_zone = '+09:00'" : "SET TimeZone = 'Asia/Tokyo'");
  }

  void take_turn() {
    if (site_.mysql() || below(3) == 0) {
      for (unsigned rows = below(12); rows > 0; --rows) queue(next_row());
    } else {
      Connection& writer = *writers_[below(2)];
      writer.run(
          fmt::format("SET app.tenant = 't{}'; SET TimeZone = '{}'", below(9), below(2) == 0 ? "UTC" : "Asia/Tokyo"));
      for (unsigned rows = below(8); rows > 0; --rows) write(writer, next_row());
    }
    if (below(3) == 0) drain();
  }

  /// The trigger raises the code that a row names, skips a row, or refuses one role's.
  void add_triggers() {
    drain();
    for (const char* table : {"ours", "twin"}) {
      site_.sql(fmt::format(
          fmt::runtime(site_.mysql()
                           ? "CREATE TRIGGER judge_{0} BEFORE INSERT ON {0} FOR EACH ROW IF NEW.code <> '' THEN "
                             "SET @number = NEW.code + 0; SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = @number; END IF"
                           : "CREATE TRIGGER judge BEFORE INSERT ON {0} FOR EACH ROW EXECUTE FUNCTION judge()"),
          table));
    }
    triggers_ = true;
  }

  void check() {
    drain();
    CHECK(site_.count("twin") > 10);
    CHECK(refused_by_twin_ > 0);
    // TimescaleDB's compression keeps one spelling of the citext values that are equal.
    const std::string rows = site_.backend() == Backend::timescale
                                 ? "SELECT lower(tag), to_jsonb(t) - 'tag' FROM {} t ORDER BY at, tag"
                                 : "SELECT * FROM {} ORDER BY at, tag";
    CHECK(site_.text(replace_all(rows, "{}", "ours")) == site_.text(replace_all(rows, "{}", "twin")));
    CHECK(refused_at_once_ + site_.count(queue_table(site_) + " WHERE status = 2") == refused_by_twin_);
    CHECK(site_.count(queue_table(site_) + " WHERE status = 0") == 0);
  }

 private:
  unsigned below(unsigned limit) { return static_cast<unsigned>(random_() % limit); }

  std::string one_of(const std::vector<std::string>& choices) { return choices[random_() % choices.size()]; }

  void create_mysql() {
    site_.sql(
        "CREATE TABLE ours (tag varchar(9) CHARSET latin1 NOT NULL, at TIMESTAMP NOT NULL DEFAULT '2001-01-01', "
        "value int CHECK (value >= 0), note varchar(9) CHARSET latin1 DEFAULT 'none', attributes text CHARSET utf8mb4, "
        "code varchar(9) DEFAULT '', day DATE, PRIMARY KEY (tag, at)); CREATE TABLE twin LIKE ours");
    for (const char* table : {"ours", "twin"}) {
      site_.sql(
          fmt::format("CREATE TRIGGER day_{0} BEFORE INSERT ON {0} FOR EACH ROW SET NEW.day = DATE(NEW.at)", table));
    }
  }

  void create_postgres(bool latin1) {
    if (latin1) {
      const auto server = DatabaseServer::shared(site_.backend()).connect();
      server->run("DROP DATABASE " + site_.database() + " WITH (FORCE)");
      server->run(fmt::format("CREATE DATABASE {0} OWNER {0} TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'",
                              site_.database()));
      if (site_.backend() == Backend::timescale) site_.admin("CREATE EXTENSION timescaledb");
    }
    site_.admin(
        "CREATE SCHEMA ext; GRANT USAGE ON SCHEMA ext TO PUBLIC; CREATE EXTENSION citext SCHEMA ext; "
        "CREATE EXTENSION hstore SCHEMA ext");
    site_.sql(R"(
      CREATE TABLE ours (tag ext.citext, at timestamptz, value int CHECK (value >= 0), note varchar(9) DEFAULT 'none',
        attributes ext.hstore, code text, who text DEFAULT current_user, judged_as text,
        tenant text DEFAULT nullif(current_setting('app.tenant', true), ''), PRIMARY KEY (tag, at));
      CREATE TABLE twin (LIKE ours INCLUDING ALL);
      GRANT SELECT, INSERT, UPDATE ON ours, twin TO PUBLIC;
      CREATE FUNCTION judge() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
        IF NEW.code = 'skip' THEN RETURN NULL; END IF;
        IF NEW.code IS NOT NULL THEN RAISE 'refused' USING ERRCODE = NEW.code; END IF;
        IF current_user LIKE '%bob' AND NEW.value % 4 = 0 THEN RAISE insufficient_privilege; END IF;
        NEW.judged_as := current_user || coalesce(current_setting('app.tenant', true), '');
        RETURN NEW; END$$)");
    for (const char* name : {"_ann", "_bob"}) {
      site_.admin("CREATE ROLE " + site_.user() + name + " LOGIN");
      writers_.push_back(site_.connect(site_.user() + name));
    }
  }

  std::string any_code() {
    if (site_.mysql()) return one_of({"1044", "1062", "1146", "1290", "1644", "2001", "2013", "5001", "30001"});
    if (below(4) == 0) return "skip";
    return one_of({"0A000", "08006", "22012", "25006", "28000", "3D000", "40001", "42501", "42P01", "53100", "55000",
                   "55P03", "57014", "57P01", "58030", "P0001", "XX000", "ZZ999"});
  }

  Values next_row() {
    Values row{{"tag", one_of({"a", "A", "b", "B", "é"})},
               {"at", fmt::format("2024-01-0{} 03:00:0{}", 1 + below(2), below(3))}};
    if (below(4) != 0) row.emplace_back("value", std::to_string(below(10) == 0 ? -1 : ++writes_));
    if (below(3) == 0) row.emplace_back("note", one_of({"größe", "it's\\", site_.mysql() ? "ΩΩ" : "far too long"}));
    if (below(3) == 0) row.emplace_back("attributes", fmt::format("\"kü\"=>\"{}\"", below(9)));
    if (!site_.mysql() && below(6) == 0) row.emplace_back("who", "given");
    if (triggers_ && below(7) == 0) row.emplace_back("code", any_code());
    return row;
  }

  void write_twin(Connection& db, const Values& row) {
    std::vector<std::string> names;
    std::vector<std::string> values;
    std::vector<std::string> assignments;
    for (const auto& [name, value] : row) {
      names.push_back(name);
      values.push_back(db.literal(value));
      if (names.size() > 2) assignments.push_back(name + " = " + db.sql().proposed(name));
    }
    try {
      db.run(fmt::format("INSERT INTO twin ({}) VALUES ({}){}", join(names), join(values),
                         db.sql().upsert({"tag", "at"}, assignments)));
    } catch (const DatabaseError&) {
      ++refused_by_twin_;
    }
  }

  /// As an application that fills the queue itself.
  void queue(const Values& row) {
    site_.sql(fmt::format("INSERT INTO {} (tablename, targetdate, data) VALUES ('ours', $1, $2)", queue_table(site_)),
              {row[1].second, json_of(row)});
    write_twin(*owner_, row);
  }

  void write(Connection& writer, const Values& row) {
    try {
      below(2) == 0 ? writer.run("SELECT ebbkeep.write('ours', $1)", {json_of(row)})
                    : writer.run("SELECT ebbkeep.write_many('ours', $1)", {"[" + json_of(row) + "]"});
    } catch (const DatabaseError& error) {
      if (error.code() == "55006") {
        drain();
        return write(writer, row);
      }
      ++refused_at_once_;
    }
    write_twin(writer, row);
  }

  /// A good row shows that the errors of the others are their own.
  void drain() {
    queue({{"tag", "good"}, {"at", "2024-01-01 03:00:00"}, {"value", std::to_string(++writes_)}});
    const Outcome drained = site_.ebbkeep({"drain", "--json"});
    REQUIRE_MESSAGE(drained.at("/tables/0/error") == "null", (drained.out + drained.err));
  }

  Site site_;
  std::mt19937 random_;
  std::unique_ptr<Connection> owner_;
  std::vector<std::unique_ptr<Connection>> writers_;
  bool triggers_ = false;
  int writes_ = 0;
  int refused_by_twin_ = 0;
  int refused_at_once_ = 0;
};

}  // namespace

TEST_CASE("drain: rows end as direct writes to a twin table, whatever the roles, types, triggers and error codes") {
  if (!needs_extension("citext") || !needs_extension("hstore")) return;
  const char* const wanted = std::getenv("EBBKEEP_MODEL_SEEDS");
  for (const Backend backend : backends({Backend::timescale, Backend::postgres, Backend::mysql})) {
    const unsigned long seeds = wanted != nullptr ? std::stoul(wanted) : backend == Backend::timescale ? 2 : 1;
    for (unsigned seed = 1; seed <= seeds; ++seed) {
      CAPTURE(to_string(backend));
      CAPTURE(seed);
      Twins twins(backend, seed);
      for (int turn = 0; turn < 20; ++turn) {
        if (turn == 10) twins.add_triggers();
        twins.take_turn();
      }
      twins.check();
    }
  }
}

}  // namespace ebbkeep::test
