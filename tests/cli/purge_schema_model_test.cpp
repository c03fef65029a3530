// Random schemas, settings and declarations, purged while the schema is being changed. Whatever a purge makes of them,
// no kept row of any declared table may be missing. $EBBKEEP_SEEDS sets how many.
#include <cstdlib>
#include <ctime>
#include <random>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/purging.h"

namespace ebbkeep::test {
namespace {

constexpr int rows = 240;

struct Choice {
  std::string sql;
  std::string keys = "";
  std::string also = "";
};

/// `t (id, at, age, level)` is purged. `age` is in days, and `ever` is a copy of it. `step` rows depend on it, `audit`
/// rows are kept for ever, and `hold` rows may keep rows of `t`.
class SchemaModel {
 public:
  SchemaModel(Site& site, unsigned seed) : site_(site), mysql_(site.mysql()), random_(seed) {
    create_table();
    create_others();
    draw_policy();
    draw_trigger();
    site_.configure(fmt::format(
        "[limits]\nmax_rows_per_second = 1500\n[tables.t]\ntime_column = 'at'\nretention = '30 days'\nbatch = 16\n{}\n"
        "[tables.audit]\ntime_column = 'at'\nretention = '100 years'\ntime_zone = 'UTC'\n",
        keys_));
    site_.ebbkeep({"ensure", "--fix"});
    draw_setting();
  }

  [[nodiscard]] const std::string& description() const { return description_; }

  /// One change that an administrator or an application might make in mid-run.
  void disturb() {
    std::vector<std::function<void()>> changes{
        [&] { change("ALTER TABLE t ADD COLUMN later int"); }, [&] { change("CREATE INDEX later ON t (at)"); },
        [&] { add_trigger(); },
        [&] {
          if (keyed_ && change("ALTER TABLE audit ADD FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE"))
            goes_ += " AND id NOT IN (SELECT up FROM audit WHERE up > 0)";
        },
        [&] {
          if (holds_ && keyed_) change("INSERT INTO hold SELECT max(id) FROM t WHERE age > 30");
        }};
    if (partition_)
      changes.emplace_back([&] {
        detached_ = change("ALTER TABLE t DETACH PARTITION p0; CREATE TABLE was_in_p0 AS SELECT id FROM p0");
      });
    if (!mysql_ && !chunked_) changes.emplace_back([&] { change("VACUUM FULL t"); });
    pick(changes)();
  }

  /// `finished`: the last purge said that it had left nothing behind.
  void check(bool finished) {
    const std::string present = detached_ ? "(SELECT id FROM t UNION ALL SELECT id FROM p0) present" : "t";
    CHECK(ids(site_, fmt::format("ever WHERE ({}) IS NOT TRUE AND id NOT IN (SELECT id FROM {})", goes_, present))
              .empty());
    CHECK(site_.count("audit") == rows / 8);
    CHECK(ids(site_, "hold WHERE id NOT IN (SELECT id FROM " + present + ")").empty());
    if (dependents_) CHECK(ids(site_, "step") == ids(site_, present));
    if (detached_) CHECK(ids(site_, "p0") == ids(site_, "was_in_p0"));
    if (finished) CHECK(ids(site_, "t WHERE id IN (SELECT id FROM ever WHERE " + goes_ + ")").empty());
  }

 private:
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[random_() % choices.size()];
  }

  Choice draw(const std::vector<Choice>& choices) {
    Choice choice = pick(choices);
    description_ += fmt::format("{} {}\n", choice.sql, choice.keys);
    keys_ += choice.keys + "\n";
    return choice;
  }

  /// False when the server refuses it.
  bool change(const std::string& sql) {
    description_ += sql + "\n";
    return !failure_of([&] { site_.sql(sql); });
  }

  void create_table() {
    const std::string seconds = fmt::format("({} - age * 86400)", std::time(nullptr));
    const std::string utc =
        mysql_ ? "FROM_UNIXTIME(" + seconds + ")" : "(to_timestamp(" + seconds + ") AT TIME ZONE 'UTC')";
    const std::string hex =
        mysql_ ? "LPAD(HEX(" + seconds + " * 1000), 12, '0')" : "lpad(to_hex(" + seconds + " * 1000::bigint), 12, '0')";
    const Choice time =
        draw({{mysql_ ? "TIMESTAMP" : "timestamptz", "", mysql_ ? utc : "to_timestamp(" + seconds + ")"},
              {mysql_ ? "DATETIME" : "timestamp", "", utc},
              {"bigint", "time_unit = 's'", seconds},
              {"bigint", "time_format = 'snowflake'\ntime_origin = '2015-01-01'",
               "(" + seconds + " - 1420070400) * 4194304000"},
              {"int", "time_format = 'yyyymmdd'",
               mysql_ ? "DATE_FORMAT(" + utc + ", '%Y%m%d')" : "to_char(" + utc + ", 'YYYYMMDD')::int"},
              {"varchar(40)", "time_format = 'iso8601'", "CONCAT(" + utc + ", 'Z')"},
              {"varchar(40)", "time_format = 'uuidv7'",
               "LOWER(CONCAT(LEFT(" + hex + ", 8), '-', RIGHT(" + hex + ", 4), '-7000-8000-000000000000'))"}});
    site_.sql(
        fmt::format("CREATE TABLE ever AS SELECT n AS id, CASE n % 5 WHEN 0 THEN 3 WHEN 1 THEN 15 WHEN 2 THEN 120 ELSE "
                    "50 END AS age, n % 3 AS level FROM {}",
                    series(site_, rows)));
    const std::string create =
        fmt::format("CREATE TABLE t (id bigint NOT NULL, at {} NOT NULL, age int, level int", time.sql);
    const auto at_age = [&](int days) {
      return site_.text(fmt::format("SELECT {} FROM (SELECT {} AS age) s", time.also, days));
    };
    chunked_ = (site_.backend() == Backend::timescale || site_.backend() == Backend::apache) &&
               !time.sql.starts_with("varchar");
    if (chunked_) {
      const std::string length = time.sql == "int" ? "30"
                                 : time.sql == "bigint"
                                     ? std::to_string((std::stoll(at_age(0)) - std::stoll(at_age(20))))
                                     : "interval '20 days'";
      site_.sql(create + "); SELECT create_hypertable('t', 'at', " + draw({{""}, {"'level', 2, "}}).sql +
                "chunk_time_interval => " + length + ")");
    } else if (mysql_) {
      keyed_ = draw({{"keyed"}, {"keyed"}, {"partitioned"}}).sql == "keyed";
      site_.sql(create + (keyed_ ? ", PRIMARY KEY (id))" : ") PARTITION BY HASH (id) PARTITIONS 3"));
    } else {
      const std::string rest = "CREATE TABLE p1 PARTITION OF t DEFAULT; CREATE TABLE p0 PARTITION OF t FOR VALUES ";
      const Choice shape = draw(
          {{", PRIMARY KEY (id))"},
           {", PRIMARY KEY (id)) PARTITION BY RANGE (id); " + rest + "FROM (0) TO (150)"},
           {") PARTITION BY LIST (level); " + rest +
            "IN (0, 1) PARTITION BY RANGE (at); CREATE TABLE p00 PARTITION OF p0 DEFAULT;"
            "CREATE TABLE p01 PARTITION OF p0 FOR VALUES FROM (MINVALUE) TO ('" +
            at_age(100) + "')"},
           {") PARTITION BY RANGE (at); " + rest + "FROM (MINVALUE) TO ('" + at_age(40) + "')"},
           {") PARTITION BY RANGE (at, id); " + rest + "FROM (MINVALUE, MINVALUE) TO ('" + at_age(3) + "', 100)"}});
      site_.sql(create + shape.sql);
      keyed_ = shape.sql.starts_with(", PRIMARY");
      partition_ = shape.sql.find("p0") != std::string::npos;
    }
    site_.sql("INSERT INTO t SELECT id, " + time.also + ", age, level FROM ever ORDER BY id");
  }

  void create_others() {
    const std::string key = keyed_ ? ", FOREIGN KEY (id) REFERENCES t (id)" : "";
    site_.sql(fmt::format(
        "CREATE TABLE hold (id bigint{}); CREATE TABLE audit (id bigint, at date, up bigint);"
        "INSERT INTO audit SELECT id, '2020-01-01', CASE WHEN age < 30 THEN id END FROM ever WHERE id % 8 = 0",
        keyed_ && !partition_ ? key + " ON DELETE CASCADE" : ""));
    // A row that is referred to keeps its partition from being detached.
    keyed_ = keyed_ && !partition_;
    dependents_ = keyed_ && random_() % 2 == 0;
    if (!dependents_) return;
    const Choice link = draw({{key, "delete_with = ['step']"},
                              {key + " ON DELETE CASCADE"},
                              {"", "delete_with = [{ table = 'step', on = { id = 'id' } }]"}});
    site_.sql("CREATE TABLE step (id bigint PRIMARY KEY" + link.sql + "); INSERT INTO step SELECT id FROM ever");
  }

  void draw_policy() {
    goes_ = draw({{"age > 30"},
                  {"CASE level WHEN 0 THEN age > 7 WHEN 1 THEN age > 90 ELSE age > 30 END",
                   "rules = [{ where = 'level = 0', retention = '7 days' }, { where = 'level = 1', retention = '90 "
                   "days' }]"},
                  {"level = 1 AND age > 30 OR level = 2 AND age > 90",
                   "retention_from = 'SELECT CASE level WHEN 1 THEN 60 WHEN 2 THEN 7776000 END'"}})
                .sql;
    holds_ = !draw({{"", partition_ ? "drop_partitions = true" : ""},
                    {"holds", "keep_where = 'EXISTS (SELECT 1 FROM hold WHERE hold.id = t.id)'"}})
                  .sql.empty();
    if (holds_) site_.sql("INSERT INTO hold SELECT id FROM ever WHERE id % 11 = 0");
    goes_ = "(" + goes_ + ") AND id NOT IN (SELECT id FROM hold)";
    // A hypertable with nothing but a retention loses only whole chunks.
    if (chunked_ && keys_.find("rules") == std::string::npos && !holds_ &&
        keys_.find("retention_from") == std::string::npos)
      keys_ += "keep_where = 'id < 0'\n";
  }

  void draw_trigger() {
    if (random_() % 4 == 0) add_trigger();
  }

  void add_trigger() {
    const std::string statement =
        draw({{"DELETE FROM audit WHERE id = OLD.id"},
              {"UPDATE audit SET id = id WHERE id = OLD.id"},
              {mysql_ ? "DELETE FROM audit WHERE id > 200" : "DELETE FROM t WHERE id = OLD.id + 2"}})
            .sql;
    failure_of([&] { after_delete(site_, fmt::format("f{}", ++triggers_), "t", statement); });
  }

  void draw_setting() {
    if (mysql_) return;
    const std::string setting = draw({{"standard_conforming_strings = off"},
                                      {"DateStyle = 'German'"},
                                      {"timezone = 'Pacific/Kiritimati'"},
                                      {"track_counts = off"},
                                      {"constraint_exclusion = on"},
                                      {"default_transaction_isolation = serializable"},
                                      {"enable_partition_pruning = off"},
                                      {"IntervalStyle = sql_standard"},
                                      {"transform_null_equals = on"}})
                                    .sql;
    site_.admin(fmt::format("ALTER {} {} SET {}", random_() % 2 == 0 ? "ROLE" : "DATABASE", site_.database(), setting));
  }

  Site& site_;
  bool mysql_;
  std::mt19937 random_;
  std::string description_, keys_;
  std::string goes_;  ///< SQL on `ever` for the rows that may go.
  bool keyed_ = false, chunked_ = false, partition_ = false, detached_ = false, dependents_ = false, holds_ = false;
  int triggers_ = 0;
};

/// Returns whether the last purge finished.
bool run_model(Backend backend, unsigned seed) {
  Site site(backend);
  SchemaModel model(site, seed);
  Process purge = site.start({"purge", "--all", "--table", "t"});
  eventually([&] { return !purge.running() || site.count("t") < rows; });
  model.disturb();
  const Outcome first = purge.wait();
  const Outcome last = site.ebbkeep({"purge", "--all", "--table", "t"});
  INFO(to_string(backend), ", seed ", seed, ":\n", model.description(), first.out, first.err, last.out, last.err);
  // Only a trigger that deletes, or that cannot be counted, is a reason not to finish.
  if (last.status != 0) CHECK(last.says("trigger"));
  model.check(last.status == 0);
  return last.status == 0;
}

}  // namespace

TEST_CASE("purge model: no kept row of any declared table goes, whatever the schema, the settings and the DDL") {
  const char* const asked = std::getenv("EBBKEEP_SEEDS");
  for (const Backend backend : backends()) {
    const unsigned usual = backend == Backend::postgres ? 14 : backend == Backend::mysql ? 8 : 4;
    int finished = 0;
    for (unsigned i = 0; i < (asked != nullptr ? std::stoul(asked) : usual); ++i)
      finished += run_model(backend, 1000 * static_cast<unsigned>(backend) + i) ? 1 : 0;
    CHECK(finished > 0);
  }
}

}  // namespace ebbkeep::test
