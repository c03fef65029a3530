// An application changes a table and a plain twin alike, while ebbkeep partitions, maintains and purges the first.
#include <atomic>
#include <csignal>
#include <random>
#include <thread>

#include <doctest/doctest.h>

#include "tests/cli/ensure_scene.h"
#include "tests/support/partitions.h"

namespace ebbkeep::test {
namespace {

using namespace std::chrono_literals;

/// Partitions last a second and rows two, so that a short pause is a long absence.
constexpr std::string_view kept = "(at IS NULL OR at >= {} - INTERVAL '2' SECOND)";

class Application {
 public:
  Application(Site& site, bool by_id, unsigned seed)
      : db_(site.connect()),
        mysql_(site.mysql()),
        by_id_(by_id),
        random_(seed),
        thread_([this](const std::stop_token& stop) { run(stop); }) {}

  /// The first error, or difference from the twin.
  std::string stop() {
    thread_ = {};
    return error_;
  }

  [[nodiscard]] bool commits(int more) const {
    return eventually([this, target = committed_ + more] { return committed_ >= target || failed_; });
  }

 private:
  struct Known {
    std::int64_t id;
    std::string at;
  };

  void run(const std::stop_token& stop) {
    try {
      for (; !stop.stop_requested(); ++committed_) {
        Transaction transaction(*db_);
        act();
        transaction.commit();
        std::this_thread::sleep_for(4ms);
      }
    } catch (const std::exception& error) {
      error_ = error.what();
      failed_ = true;
    }
  }

  std::string draw_time() {
    const Instant now = std::chrono::floor<Duration>(std::chrono::system_clock::now());
    switch (random_() % 24) {
      case 0:
        return "NULL";
      case 1:
        return "'9999-01-01'";
      case 2:
        return "'1990-01-01'";
      case 3:
        return db_->time_literal(now + std::chrono::seconds{random_() % 8});
      default:
        return db_->time_literal(now);
    }
  }

  void act() {
    const auto choice = random_() % 100;
    const std::string note = fmt::format("'{}'", committed_.load());
    if (choice == 0) return jump();
    if (choice < 60 || rows_.empty()) return insert(note);
    Known& row = rows_[rows_.size() - 1 - random_() % std::min<std::size_t>(rows_.size(), 300)];
    if (choice < 75 && (by_id_ || row.at != "NULL")) return upsert(row, note);
    const std::string at = draw_time();
    const std::string change =
        choice < 95 ? fmt::format("UPDATE {{}} SET at = {}, note = {}", at, note) : "DELETE FROM {}";
    const auto apply = [&](std::string_view table) {
      return db_->run(fmt::format(fmt::runtime(change), table) + fmt::format(" WHERE id = {}", row.id)).affected;
    };
    if (apply("t") == 1) {
      row.at = at;
      apply("twin");
    } else if (!db_->rows(fmt::format("SELECT 1 FROM twin WHERE id = {} AND {}", row.id,
                                      fmt::format(kept, db_->sql().now())))
                    .empty()) {
      throw std::runtime_error(fmt::format("row {} is missing", row.id));
    }
  }

  void insert(const std::string& note) {
    const std::string at = draw_time();
    const std::int64_t id = db_->value(fmt::format("INSERT INTO t (at, note) VALUES ({}, {}){}", at, note,
                                                   mysql_ ? "; SELECT LAST_INSERT_ID()" : " RETURNING id"))
                                .integer();
    db_->run(fmt::format("INSERT INTO twin VALUES ({}, {}, {})", id, at, note));
    rows_.push_back({id, at});
  }

  void upsert(const Known& row, const std::string& note) {
    const std::vector<std::string> key = by_id_ ? std::vector<std::string>{"id"} : std::vector<std::string>{"id", "at"};
    for (const char* table : {"t", "twin"}) {
      db_->run(fmt::format("INSERT INTO {} VALUES ({}, {}, {}){}", table, row.id, row.at, note,
                           db_->sql().upsert(key, {"note = " + note, "at = " + row.at})));
    }
  }

  void jump() {
    if (!mysql_) return void(db_->run("SELECT setval('t_id_seq', nextval('t_id_seq') + 1000000)"));
    const std::int64_t id = ++jumps_ * 1'000'000;
    db_->run(fmt::format("INSERT INTO t (id) VALUES ({0}); INSERT INTO twin (id) VALUES ({0})", id));
  }

  std::unique_ptr<Connection> db_;
  bool mysql_;
  bool by_id_;
  std::mt19937 random_;
  std::vector<Known> rows_;
  std::int64_t jumps_ = 0;
  std::atomic<int> committed_ = 0;
  std::atomic<bool> failed_ = false;
  std::string error_;
  std::jthread thread_;
};

void run_model(Backend backend, bool by_id, unsigned seed) {
  INFO(to_string(backend), ", by id ", by_id, ", seed ", seed);
  Site site{backend};
  if (site.mysql()) site.admin("GRANT PROCESS ON *.* TO " + site.user());
  const std::string key = by_id ? "PRIMARY KEY (id)" : "UNIQUE (id, at)";
  // Large enough, on PostgreSQL, to be attached without being read under the lock.
  create_log(site, site.mysql() ? 2000 : 21000, 1, key);
  site.sql(fmt::format("CREATE TABLE twin AS SELECT * FROM t; ALTER TABLE twin ADD {}", key));
  declare_partitions(site, "retention = '2 seconds'\npartitions_ahead = 1", "1 second");

  std::mt19937 random(seed);
  Application application(site, by_id, seed);
  int interrupted = 0;
  for (int round = 0; round < 9; ++round) {
    REQUIRE(application.commits(round == 5 ? 250 : 15));
    Process killed = site.start({"ensure"});
    std::this_thread::sleep_for(std::chrono::milliseconds{random() % 300});
    interrupted += killed.end(SIGKILL).status == 128 + SIGKILL ? 1 : 0;
    if (round < 3) continue;
    const Outcome ensured = site.ebbkeep({"ensure"});
    CHECK_MESSAGE((ensured.status == 0 || ensured.says("lock")), ensured.out);
    site.ebbkeep({"purge", "--all"});
  }
  CHECK(application.stop() == "");
  CHECK(interrupted > 0);
  site.must({"ensure"});
  site.must({"purge", "--all"});

  const std::string same = "t.id = twin.id AND " + site.connect()->sql().same("t.at", "twin.at") + " AND " +
                           site.connect()->sql().same("t.note", "twin.note");
  CHECK(site.count(fmt::format("twin WHERE {} AND NOT EXISTS (SELECT 1 FROM t WHERE {})",
                               fmt::format(kept, "CURRENT_TIMESTAMP(6)"), same)) == 0);
  CHECK(site.count(fmt::format("t WHERE NOT EXISTS (SELECT 1 FROM twin WHERE {})", same)) == 0);
  CHECK(site.count("t WHERE at < now() - INTERVAL '1' HOUR") == 0);
  CHECK(partition_count(site) >= 3);
  CHECK(misplaced_rows(site) == 0);
  if (by_id) CHECK(catch_all_rows(site) == 0);
  if (!site.mysql()) CHECK(site.count("pg_constraint WHERE conname = 'ebbkeep_attach'") == 0);
}

}  // namespace

TEST_CASE("partition model: by id") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) run_model(backend, true, 1);
}

TEST_CASE("partition model: by time") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) run_model(backend, false, 2);
}

}  // namespace ebbkeep::test
