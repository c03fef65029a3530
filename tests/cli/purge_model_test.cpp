// Random tables, purged under concurrent writes and kills, against a plain predicate. $EBBKEEP_SEEDS sets how many.
#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <random>
#include <thread>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/aging.h"
#include "tests/support/clusters.h"

using namespace ebbkeep;
using namespace ebbkeep::test;

namespace {

constexpr int rows = 1500;

struct TimeType {
  std::string type;
  std::string declaration;
  std::string value;  ///< With `{}` for seconds since 1970.
  std::string none = "NULL";
};

std::vector<TimeType> time_types(bool mysql) {
  const std::string wall =
      mysql ? "('1970-01-01' + INTERVAL ({}) SECOND)" : "('epoch'::timestamp + ({}) * interval '1 second')";
  return {{mysql ? "TIMESTAMP(3) NULL" : "timestamptz", "", mysql ? "FROM_UNIXTIME({})" : "to_timestamp({})"},
          {mysql ? "DATETIME" : "timestamp(0)", "", wall, mysql ? "'0000-00-00'" : "NULL"},
          {mysql ? "DATETIME(6)" : "timestamp", "time_zone = 'Asia/Tokyo'", replace_all(wall, "{}", "{} + 32400")},
          {"date", "", "CAST(" + wall + " AS date)"},
          {"bigint", "time_unit = 'ms'", "({}) * 1000", "0"},
          {"bigint", "time_unit = 'ns'", "({}) * 1000000000"},
          {"double precision", "time_unit = 's'", "({}) + 0.1", "0"},
          {"decimal(20, 2)", "time_unit = 'us'", "({}) * 1000000"}};
}

/// `t (id, at, old, hold, kind, tag)`. `old` says whether `at` has expired, and no time is within days of the cutoff.
/// `ever` lists each row that was committed.
class Model {
 public:
  Model(Site& site, const Platform& platform, unsigned seed)
      : site_(site), platform_(platform), random_(seed), time_(pick(time_types(site.mysql()))) {
    const bool timescale = site.backend() == Backend::timescale || site.backend() == Backend::apache;
    shape_ = timescale && time_.type != "double precision" && !time_.type.starts_with("decimal")
                 ? pick<std::string>({"hypertable", site.backend() == Backend::timescale ? "compressed" : "hypertable"})
                 : pick<std::string>({"plain", "plain", "hashed", site.mysql() ? "plain" : "inherited"});
    if (platform.citus()) shape_ = platform.kind == Platform::Kind::partitioned ? "ranged" : "plain";
    chunked_ = shape_ == "hypertable" || shape_ == "compressed";
    key_ = pick<std::string>({"", "id", "id", "kind, id", "tag, id", "id, at", "at, id"});
    if ((chunked_ || shape_ == "ranged") && !key_.empty() && key_.find("at") == std::string::npos) key_ += ", at";
    undated_ = !chunked_ && key_.find("at") == std::string::npos;
    keeps_ = chunked_ || chance(2);
    archives_ = chance(3);
    if (key_ == "id" && shape_ == "plain") rule_ = pick<std::string>({"", "RESTRICT", "CASCADE", "CASCADE"});
    // A cascade to a declared table takes row locks, which Citus refuses.
    if (platform.citus() && !rule_.empty()) rule_ = "RESTRICT";
    times_ = pick<int>({3, 40, 100'000});
    create();
  }

  [[nodiscard]] std::string description() const {
    return fmt::format("{} {} key ({}) {} times, {}", shape_, time_.type, key_, times_, declaration_);
  }

  /// Adds a row, or makes an expired one fresh, or moves one.
  void write() {
    if (!db_) db_ = connect(parse_endpoint(platform_.url(site_, 1)), std::chrono::minutes{2}, {});
    Connection& db = *db_;
    const int id = std::uniform_int_distribution(1, rows)(random_);
    try {
      Transaction transaction(db);
      if (chance(2)) {
        db.run(insert(fmt::format("(SELECT {} AS n) s", ++last_id_), "t"));
        db.run(fmt::format("INSERT INTO ever SELECT id, old, hold FROM t WHERE id = {}", last_id_));
      } else if (chunked_ || chance(2)) {
        db.run(fmt::format("UPDATE t SET pad = pad + 1 WHERE id = {}", id));
      } else if (db.run(fmt::format("UPDATE t SET old = false, at = {} WHERE id = {} AND old", at(std::to_string(now_)),
                                    id))
                     .affected > 0) {
        db.run(fmt::format("UPDATE ever SET old = false WHERE id = {}", id));
      }
      transaction.commit();
    } catch (const DatabaseError& error) {
      // A deadlock rolls both tables back alike. A Galera node may also hang up on the loser of a conflict.
      if (error.ends_session() && platform_.kind == Platform::Kind::galera) return db_.reset();
      if (error.ends_session() || (platform_.citus() && error.fault() == Fault::other)) throw;
    }
  }

  void check() {
    std::string goes = keeps_ ? "old AND hold IS NOT TRUE" : "old";
    if (!rule_.empty()) goes += " AND id NOT IN (SELECT up FROM z)";
    CHECK(ids("t") == ids("ever WHERE (" + goes + ") IS NOT TRUE"));
    CHECK(ids("cold") == ids(archives_ ? "ever WHERE " + goes : "ever WHERE false"));
    if (!rule_.empty()) CHECK(site_.count("z") == rows / 37);
  }

  bool chance(unsigned one_in) { return random_() % one_in == 0; }

 private:
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[random_() % choices.size()];
  }

  [[nodiscard]] std::string at(const std::string& seconds) const { return replace_all(time_.value, "{}", seconds); }

  std::string ids(const std::string& from_where) {
    return replace_all(site_.text("SELECT id FROM " + from_where + " ORDER BY id"), "\n", " ");
  }

  [[nodiscard]] std::string insert(const std::string& numbers, const std::string& table) const {
    const std::string old = fmt::format("(n * {}) % {} < {}", scatter_, rows, old_rows_);
    const std::string none = undated_ ? "n % 29 = 0" : "false";
    const std::string seconds =
        fmt::format("{} - CASE WHEN {} THEN {} ELSE {} END + (n * {}) % {} * {}", now_, old, 60 * day, 20 * day,
                    scatter_, times_, std::max<std::int64_t>(15 * day / times_, 1));
    return fmt::format(
        "INSERT INTO {} SELECT n, CASE WHEN {} THEN {} ELSE {} END, {} AND NOT ({}), CASE WHEN n % 7 < 2 THEN n % 7 = "
        "0 END, "
        "CASE n % 3 WHEN 0 THEN 'z' WHEN 1 THEN 'a' ELSE 'M' END, CONCAT('é''', n % 11), 0 FROM {} ORDER BY n",
        table, none, time_.none, at(seconds), old, none, numbers);
  }

  void create() {
    const bool mysql = site_.mysql();
    const std::string columns = fmt::format(
        "id bigint NOT NULL, at {}, old boolean, hold boolean, kind {} NOT NULL, tag {} NOT NULL, pad int",
        undated_ ? time_.type : replace_all(time_.type, " NULL", "") + " NOT NULL",
        mysql ? "ENUM('z', 'a', 'M')" : "text", mysql ? pick<std::string>({"VARBINARY(9)", "VARCHAR(9)"}) : "text");
    std::string create = fmt::format("CREATE TABLE cold ({0}); CREATE TABLE t ({0}{1})", columns,
                                     key_.empty() ? "" : ", PRIMARY KEY (" + key_ + ")");
    if (shape_ == "hashed") {
      create +=
          mysql ? " PARTITION BY HASH (id) PARTITIONS 2"
                : " PARTITION BY HASH (id); CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);"
                  "CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1)";
    }
    if (shape_ == "ranged") {
      create += fmt::format(
          " PARTITION BY RANGE (at); CREATE TABLE t0 PARTITION OF t FOR VALUES FROM ({0}) TO ({1});"
          "CREATE TABLE t1 PARTITION OF t FOR VALUES FROM ({1}) TO ({2}); CREATE TABLE t2 PARTITION OF t DEFAULT",
          at(fmt::format("{}::bigint", now_ - 57 * day)), at(fmt::format("{}::bigint", now_ - 51 * day)),
          at(fmt::format("{}::bigint", now_ - 12 * day)));
    }
    site_.sql(create);
    platform_.spread(site_, "t");
    if (platform_.citus() && chance(2)) platform_.spread(site_, "cold");
    if (chunked_) {
      const bool ms = time_.declaration.find("ms") != std::string::npos;
      site_.sql(
          fmt::format("SELECT create_hypertable('t', 'at', create_default_indexes => false, chunk_time_interval => {})",
                      time_.type != "bigint" ? "interval '20 days'"
                      : ms                   ? "1728000000"
                                             : "1728000000000000"));
    }
    const auto index = pick<std::string>({"", "at", "at DESC", "at, kind"});
    if (!index.empty()) site_.sql("CREATE INDEX by_time ON t (" + index + ")");
    site_.sql(insert(series(site_, rows), "t"));
    if (shape_ == "inherited") {
      site_.sql(
          "CREATE TABLE t0 () INHERITS (t); WITH moved AS (DELETE FROM t WHERE id % 2 = 0 RETURNING *) INSERT INTO t0 "
          "TABLE moved");
    }
    if (shape_ == "compressed") {
      site_.sql(
          "ALTER TABLE t SET (timescaledb.compress, timescaledb.compress_segmentby = 'kind, tag', "
          "timescaledb.compress_orderby = 'at, id');"
          "SELECT compress_chunk(c) FROM show_chunks('t') c");
    }
    site_.sql("CREATE TABLE ever AS SELECT id, old, hold FROM t; ALTER TABLE ever ADD PRIMARY KEY (id)");
    if (!rule_.empty()) {
      site_.sql("CREATE TABLE z (up bigint, at date)");
      platform_.spread(site_, "z", "up");
      site_.sql("ALTER TABLE z ADD FOREIGN KEY (up) REFERENCES t (id) ON DELETE " + rule_);
      site_.sql("INSERT INTO z SELECT id, current_date FROM t WHERE id % 37 = 0");
    }
    if (chance(2)) site_.sql(mysql ? "ANALYZE TABLE t" : "ANALYZE t");
    declaration_ = fmt::format("batch = {}\nmax_batches = {}\n{}\n{}\n{}\n# {} {}", pick<int>({23, 64, 300, 5000}),
                               pick<int>({3, 200}), time_.declaration, keeps_ ? "keep_where = 'hold'" : "",
                               archives_ ? "archive_to = 'cold'" : "", index, rule_);
    site_.configure(keeps_30_days("t", declaration_) + keeps_30_days("z"));
  }

  Site& site_;
  Platform platform_;
  std::unique_ptr<Connection> db_;  ///< The writer's.
  std::mt19937 random_;
  TimeType time_;
  std::int64_t now_ = std::time(nullptr);
  int scatter_ = pick<int>({1, 1, 7919});
  int old_rows_ = pick<int>({200, 1100});
  int last_id_ = rows;
  int times_ = 0;
  std::string shape_, key_, rule_, declaration_;
  bool chunked_ = false, undated_ = false, keeps_ = false, archives_ = false;
};

/// Returns how many of its kills met a purge that had deleted some rows and had more to delete.
int run_model(const Platform& platform, unsigned seed) {
  const std::shared_ptr<Site> held = platform.site();
  Site& site = *held;
  Model model(site, platform, seed);
  INFO(platform.name(), ", seed ", seed, ": ", model.description());
  site.must({"ensure"});
  const auto old_rows = [&] { return site.count("t WHERE old"); };
  std::vector<std::int64_t> left_by_kills;
  for (int round = 0; round < 2; ++round) {
    const std::int64_t before = old_rows();
    Process purge = site.start({"purge", "--all"});
    Process rival = site.start({"--url", platform.url(site, 2), "purge"});
    // Writes go on until rows begin to go, and a little longer.
    for (int added = 0; purge.running() && (old_rows() > before - 20 || !model.chance(4)); ++added) {
      if (added < 200) model.write();
    }
    const bool killed = purge.end(SIGKILL).status == 128 + SIGKILL;
    if (killed) left_by_kills.push_back(old_rows());
    rival.end(SIGKILL);
  }
  // The server may still be rolling back what was killed.
  CHECK(eventually([&] {
    return site.must({"purge", "--all", "--json", "--table", "t"}).number("/tables/0/locked_rows") == 0;
  }));
  model.check();
  return static_cast<int>(std::ranges::count_if(left_by_kills, [&](std::int64_t left) { return left > old_rows(); }));
}

void run_models(const std::vector<Platform>& chosen) {
  const char* const asked = std::getenv("EBBKEEP_SEEDS");
  int interrupted = 0;
  for (const Platform& platform : chosen) {
    const bool timescale = platform.backend == Backend::timescale || platform.backend == Backend::apache;
    const unsigned usual = timescale ? 3 : platform.kind == Platform::Kind::server ? 10 : 5;
    const unsigned first =
        1000 * static_cast<unsigned>(platform.backend) + 10'000 * static_cast<unsigned>(platform.kind);
    for (unsigned i = 0; i < (asked != nullptr ? std::stoul(asked) : usual); ++i)
      interrupted += run_model(platform, first + i);
  }
  if (!chosen.empty()) CHECK(interrupted > 0);
}

}  // namespace

TEST_CASE("purge model: the survivors are exactly those that a plain predicate gives") {
  run_models(platforms(backends(), {}));
}

TEST_CASE("purge model: the same on Citus's distributed, partitioned and reference tables") {
  run_models(platforms({}, {Platform::Kind::distributed, Platform::Kind::partitioned, Platform::Kind::reference}));
}

TEST_CASE("purge model: the same on Galera, with the writer and each purge on a node of its own") {
  run_models(platforms({}, {Platform::Kind::galera}));
}
