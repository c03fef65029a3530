// MySQL's last partition, up to MAXVALUE, is the catch-all. Its first takes NULL and all that is older.
#include "drivers/partition/partitioner.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/partition/bounds.h"
#include "core/text/ascii.h"
#include "core/text/text.h"
#include "drivers/catalog/mysql/grants.h"
#include "drivers/catalog/mysql/snapshots.h"
#include "drivers/catalog/partitions.h"
#include "drivers/partition/mysql/expression.h"
#include "drivers/state/schema.h"

namespace ebbkeep::partition {
namespace {

using namespace std::chrono_literals;

/// Splitting the catch-all copies its rows while writers wait. This many take a fraction of a second.
constexpr std::int64_t few_rows = 25'000;
constexpr std::size_t most_per_statement = 64;
constexpr std::size_t most_partitions = 8192;
/// A busy server never has a moment without a snapshot, so only the first attempts insist on one.
constexpr int attempts_for_quiet_moment = 4;
constexpr std::string_view privileges = "ALTER, DROP, LOCK TABLES";

class MysqlPartitioner final : public Partitioner {
 public:
  MysqlPartitioner(Session& session, const Server& server, const Table& table)
      : session_(session), db_(session.db), server_(server), table_(table), name_(db_.quote(table.relation.name)) {}

  std::optional<std::string> range_column() override {
    partitions_ = list_partitions(session_, table_.relation);
    if (partitions_.empty() || !partitions_.front().key) return std::nullopt;
    expression_ = Expression::parse(*partitions_.front().key);
    const Column* column = table_.relation.column(expression_.column, Dialect::mysql);
    return column == nullptr ? std::nullopt : std::optional(column->name);
  }

  std::vector<Range> read_ranges(const Key& key) override {
    if (plain()) expression_ = Expression::for_key(key);
    if (!key_.column.empty()) partitions_ = list_partitions(session_, table_.relation);
    key_ = key;
    std::vector<Range> ranges;
    for (const Partition& partition : partitions_) {
      if (!partition.upper) break;
      ranges.push_back({ranges.empty() ? lowest : ranges.back().upper, expression_.position(key, *partition.upper)});
    }
    return ranges;
  }

  // information_schema caches AUTO_INCREMENT for a day on Oracle's servers. The counter follows the highest id.
  std::optional<Position> last_generated_id() override {
    if (db_.rows("SELECT 1 FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1 "
                 "AND COLUMN_NAME = $2 AND EXTRA LIKE '%auto_increment%'",
                 {table_.relation.name.name, key_.column})
            .empty()) {
      return std::nullopt;
    }
    const Value id = db_.value(fmt::format("SELECT MAX({}) FROM {}", db_.quote(key_.column), name_));
    return id.null() ? std::nullopt : position_of({}, id.text());
  }

  std::vector<Problem> obstacles() override {
    if (server_.galera) {
      return {{"Galera cannot change partitions without holding up writers on every node",
               "remove partition_interval; expired rows are then deleted in batches"}};
    }
    std::vector<Problem> problems;
    if (ebbkeep::mysql::lacks_privilege(db_, privileges)) {
      problems.push_back(
          {fmt::format("{} may not change its partitions", server_.user),
           fmt::format("GRANT {} ON {}.* TO {}", privileges, db_.quote(server_.database), server_.user)});
    }
    if (!expression_.resolves(table_.declared.partition_interval.value())) {
      problems.push_back({fmt::format("it is partitioned by {}, which cannot tell such short partitions apart",
                                      partitions_.front().key.value()),
                          "lengthen partition_interval"});
    }
    if (partitions_.size() >= most_partitions) {
      problems.push_back({"it has all the 8,192 partitions that MySQL allows", "shorten its retention"});
    }
    for (const Row& row : db_.rows(sql_file("catalog/mysql/zoned_expressions.sql"), {table_.relation.name.name})) {
      problems.push_back(
          {fmt::format("copying its rows would compute {} again in UTC, which can change it", row["name"].text()),
           "keep that value in an ordinary column, or remove partition_interval"});
    }
    if (!plain()) return problems;
    const TimeKind stored = table_.relation.column(key_.column)->time_kind;
    if (!is_temporal(stored) && stored != TimeKind::integer) {
      problems.push_back(
          {fmt::format("MySQL cannot partition by ranges of {}, which has type {}", key_.column, key_.type),
           "set partition_by to an increasing integer column, or remove partition_interval"});
    }
    for (const Row& row : db_.rows(sql_file("partition/mysql/obstacles.sql"), {table_.relation.name.name})) {
      problems.push_back({row["fact"].text(), row["remedy"].text()});
    }
    return problems;
  }

  [[nodiscard]] bool conversion_copies_rows() const override { return true; }

  Work plan(std::vector<Range> missing, const Range&) override {
    missing.resize(std::min({missing.size(), most_per_statement, most_partitions - partitions_.size()}));
    Work work{.change = {.created = std::move(missing)}, .adds_catch_all = !has_catch_all()};
    if (has_catch_all() && !work.empty()) {
      const std::int64_t rows =
          db_.value(fmt::format("SELECT count(*) FROM (SELECT 1 FROM {} PARTITION ({}) LIMIT {}) s", name_,
                                db_.quote(partitions_.back().name.name), few_rows + 1))
              .integer();
      work.change.copies_catch_all = rows > 0;
      work.copies_many_rows = rows > few_rows;
    }
    return work;
  }

  std::vector<std::string> statements(const Work& work) override {
    std::vector<std::string> definitions;
    for (const Range& range : work.change.created) {
      definitions.push_back(fmt::format("PARTITION {} VALUES LESS THAN ({})",
                                        db_.quote(free_name(range_label(key_, range.lower))),
                                        expression_.bound(session_, key_, range.upper)));
    }
    const std::string catch_all = db_.quote(has_catch_all() ? partitions_.back().name.name : free_name("catch_all"));
    definitions.push_back(fmt::format("PARTITION {} VALUES LESS THAN (MAXVALUE)", catch_all));
    const std::string action = plain()           ? "PARTITION BY " + expression_.clause(session_, key_)
                               : has_catch_all() ? fmt::format("REORGANIZE PARTITION {} INTO", catch_all)
                                                 : "ADD PARTITION";
    return {fmt::format("ALTER TABLE {} {} (\n  {})", name_, action, join(definitions, ",\n  "))};
  }

  void apply(const Work& work, int attempt) override {
    if (plain()) require_same_generated_values();
    // A snapshot cannot read a partition that is newer than itself. The catch-all takes new rows meanwhile.
    if (const std::optional<std::string> snapshot = mysql::lasting_snapshot(session_)) {
      throw Postponed("new partitions wait for " + *snapshot);
    }
    // The ALTER commits, but a named lock lasts until this ends.
    Transaction transaction(db_);
    transaction.lock("partition " + table_.relation.name.name);
    const std::vector<Partition> now = list_partitions(session_, table_.relation);
    if (!std::ranges::equal(now, partitions_, {}, &Partition::upper, &Partition::upper)) {
      if (plain()) throw std::runtime_error("it has just been partitioned");
      throw_changed("its partitions");
    }
    const bool locked = server_.mariadb && lock_without_waiting();
    const std::optional<Failure> failure = failure_of([&] {
      if (locked && attempt < attempts_for_quiet_moment && mysql::sees_snapshot(session_)) {
        throw DatabaseError(Fault::conflict, "", "a transaction has just taken a snapshot");
      }
      needing_grant(server_, privileges, [&] { db_.run(statements(work).front()); });
    });
    if (locked) db_.run("UNLOCK TABLES");
    if (failure) throw DatabaseError(failure->fault, "", failure->message);
    transaction.commit();
  }

 private:
  [[nodiscard]] bool plain() const { return table_.relation.kind == RelationKind::table; }
  [[nodiscard]] bool has_catch_all() const { return !partitions_.empty() && !partitions_.back().upper; }

  /// The copy computes stored columns again, and the application's sessions may have had other settings. A value is
  /// compared once it has been stored in its column's type.
  void require_same_generated_values() {
    for (const Row& column : db_.rows("SELECT COLUMN_NAME AS name, GENERATION_EXPRESSION AS body "
                                      "FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() "
                                      "AND TABLE_NAME = $1 AND EXTRA LIKE '%STORED%'",
                                      {table_.relation.name.name})) {
      const std::string& printed = column["body"].text();
      // Oracle's servers print the expression as the inside of a string.
      const std::string body =
          server_.mariadb ? printed : replace_all(replace_all(printed, R"(\')", "'"), R"(\\)", R"(\)");
      const Value differs = db_.value(
          fmt::format("DROP TEMPORARY TABLE IF EXISTS ebbkeep_computed; "
                      "CREATE TEMPORARY TABLE ebbkeep_computed SELECT {0} AS kept, {0} AS again FROM {2} LIMIT 0; "
                      "INSERT INTO ebbkeep_computed SELECT {0}, ({1}) FROM {2} WHERE NOT ({0} <=> ({1})); "
                      "SELECT 1 FROM ebbkeep_computed WHERE NOT (kept <=> again) LIMIT 1",
                      db_.quote(column["name"].text()), body, name_));
      db_.run("DROP TEMPORARY TABLE ebbkeep_computed");
      if (differs.null()) continue;
      throw std::runtime_error(
          fmt::format("copying its rows would give {} other values than it has; keep those in an ordinary column, or "
                      "remove partition_interval",
                      column["name"].text()));
    }
  }

  [[nodiscard]] std::string free_name(std::string name) const {
    const auto taken = [&](const Partition& partition) { return lower_case(partition.name.name) == name; };
    while (std::ranges::any_of(partitions_, taken)) name += "_";
    return name;
  }

  /// An ALTER that waits for its lock deadlocks with a transaction that has read the table and then writes it, and the
  /// server makes that transaction the victim. So ebbkeep first looks for a moment when there is no need to wait.
  bool lock_without_waiting() {
    for (int tries = 400; tries > 0; --tries) {
      const std::optional<Failure> failure =
          failure_of([&] { db_.run(fmt::format("LOCK TABLES {} WRITE NOWAIT", name_)); });
      if (!failure || failure->fault != Fault::lock_timeout) return !failure;
      session_.sleep(3ms);
    }
    return false;
  }

  Session& session_;
  Connection& db_;
  const Server& server_;
  const Table& table_;
  std::string name_;
  Key key_;
  Expression expression_;
  std::vector<Partition> partitions_;
};

std::unique_ptr<Partitioner> make_partitioner(Session& session, const Server& server, const Table& table) {
  return std::make_unique<MysqlPartitioner>(session, server, table);
}

std::vector<QualifiedName> range_partitioned_tables(Session& session) {
  std::vector<QualifiedName> names;
  for (const Row& row : session.db.rows("SELECT TABLE_NAME AS name FROM information_schema.TABLES "
                                        "WHERE TABLE_SCHEMA = DATABASE() AND CREATE_OPTIONS LIKE '%partitioned%'")) {
    names.push_back({"", row["name"].text()});
  }
  return names;
}

/// Each change is one statement.
std::vector<Problem> leftovers(Session&, const Server&) {
  return {};
}

}  // namespace

const Backend mysql_backend{make_partitioner, range_partitioned_tables, leftovers};

}  // namespace ebbkeep::partition
