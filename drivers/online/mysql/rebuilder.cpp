// Reclaiming on MySQL: the server rebuilds a table by itself once the expired rows have been deleted.
#include "drivers/online/rebuilder.h"

#include <algorithm>
#include <memory>

#include <fmt/core.h>

#include "drivers/catalog/mysql/grants.h"
#include "drivers/catalog/mysql/snapshots.h"
#include "drivers/db/throttle.h"
#include "drivers/online/mysql/measure.h"
#include "drivers/online/waiting.h"

namespace ebbkeep::online {
namespace {

using namespace std::chrono_literals;

constexpr int rebuild_attempts = 20;
constexpr Duration longest_lock_wait = 250ms;

/// Without the right to analyze, the reported sizes catch up when the server next samples the table.
void analyze(Connection& db, const QualifiedName& table) {
  failure_of([&] { db.run("ANALYZE NO_WRITE_TO_BINLOG TABLE " + db.quote(table)); });
}

/// A snapshot cannot read a table that was rebuilt after it, so a running backup would fail.
void await_older_snapshots(Session& session, const OnProgress& progress) {
  const WaitLimit limit(session.config.limits);
  while (const std::optional<std::string> snapshot = mysql::lasting_snapshot(session)) {
    limit.check([&] { return "the rebuild waited for " + *snapshot; });
    progress("waiting for " + *snapshot, 0, 0);
  }
}

std::string grant_sql(const Server& server, const std::string& table) {
  return fmt::format("GRANT ALTER, CREATE, INSERT ON {} TO {}", table, server.user);
}

class MysqlRebuilder final : public Rebuilder {
 public:
  std::vector<TableSpace> measure(Session& session, const Catalog& catalog, Sampling /*sampling*/) const override {
    return measure_innodb(session, catalog);
  }

  void refresh_statistics(Session& session, const Relation& table) const override { analyze(session.db, table.name); }

  std::vector<Problem> obstacles(Session& session, const Server& server, const Relation& /*table*/,
                                 const PartSpace& part, bool in_place) const override {
    const Row row = session.db.row(
        "SELECT ENGINE AS engine, @@innodb_file_per_table AS own_file, (SELECT MIN(INDEX_TYPE) FROM "
        "information_schema.STATISTICS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1 AND INDEX_TYPE IN "
        "('FULLTEXT', 'SPATIAL')) AS index_type, (SELECT MIN(COLUMN_NAME) FROM information_schema.COLUMNS "
        "WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1 AND EXTRA LIKE '%VIRTUAL%' AND COLUMN_NAME IN (SELECT "
        "COLUMN_NAME FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1)) "
        "AS indexed_virtual FROM information_schema.TABLES "
        "WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1",
        {part.name.name});
    const std::string& engine = row["engine"].text();
    std::vector<Problem> problems;
    if (mysql::lacks_privilege(session.db, "ALTER")) {
      problems.push_back({server.user + " may not rebuild it", grant_sql(server, session.db.quote(part.name))});
    }
    if (engine == "InnoDB" && !row["own_file"].flag()) {
      problems.push_back({"innodb_file_per_table is off, and the shared tablespace never shrinks",
                          "SET GLOBAL innodb_file_per_table = ON"});
    }
    if (!in_place && engine != "InnoDB") {
      problems.push_back({"rebuilding a " + engine + " table blocks its writers", "use --in-place"});
    }
    if (!in_place && !row["index_type"].null()) {
      problems.push_back(
          {"rebuilding a table with a " + row["index_type"].text() + " index blocks its writers", "use --in-place"});
    }
    if (!in_place && server.mariadb && !row["indexed_virtual"].null()) {
      problems.push_back(
          {"rebuilding the index on the virtual column " + row["indexed_virtual"].text() + " blocks its writers",
           "use --in-place"});
    }
    // Only a rebuild that blocks writers computes stored columns again.
    for (const Row& zoned : session.db.rows(sql_file("catalog/mysql/zoned_expressions.sql"), {part.name.name})) {
      if (zoned["is_stored"].flag() && !in_place) continue;
      problems.push_back(
          {fmt::format("rebuilding it would compute {} again in UTC, which can change it", zoned["name"].text()),
           fmt::format("run ebbkeep purge --all, and then ALTER TABLE {} FORCE in the application's time zone",
                       session.db.quote(part.name))});
    }
    if (server.galera && !in_place) {
      problems.push_back({"Galera blocks writers on every node while it rebuilds a table", "use --in-place"});
    }
    return problems;
  }

  void rebuild(Session& session, const Server& server, const PartSpace& part, bool in_place,
               const OnProgress& progress) const override {
    // The server needs the table to itself for a moment at the start and at the end, and everyone queues behind it
    // while it waits. This connection gives up sooner than others do.
    const std::unique_ptr<Connection> db =
        connect(session.config.database, std::min(session.config.limits.lock_timeout, longest_lock_wait), session.stop);
    if (server.mariadb) db->run("SET SESSION max_statement_time = 0");
    const std::string sql = fmt::format("ALTER TABLE {} FORCE{}", db->quote(part.name),
                                        in_place ? "" : ", ALGORITHM = INPLACE, LOCK = NONE");
    with_retry(
        session,
        [&] {
          Throttle(session).wait(progress);
          await_older_snapshots(session, progress);
          progress("rebuilding", 0, 0);
          try {
            db->run(sql);
          } catch (const DatabaseError& error) {
            throw explained(error, server, db->quote(part.name));
          }
        },
        rebuild_attempts);
    analyze(*db, part.name);
  }

  std::optional<std::string> why_purge_first(Session& /*session*/, const Server& /*server*/,
                                             const Table& /*table*/) const override {
    return "the server's rebuild copies every row";
  }

  std::optional<std::int64_t> rebuild_without_expired(Session& /*session*/, const Catalog& /*catalog*/,
                                                      const Table& /*table*/, const PartSpace& /*part*/,
                                                      const OnProgress& /*progress*/) const override {
    return std::nullopt;
  }

  /// The server rolls an interrupted rebuild back by itself.
  void clean_up_interrupted(Session& /*session*/) const override {}

 private:
  static DatabaseError explained(const DatabaseError& error, const Server& server, const std::string& table) {
    const auto with = [&](const std::string& remedy) {
      return DatabaseError(error.fault(), error.code(), fmt::format("{}; {}", error.what(), remedy));
    };
    // An online rebuild replays the writers' failed statements too, and so can meet a duplicate that never existed.
    if (error.code() == "1062") return {Fault::conflict, error.code(), error.what()};
    if (error.code() == "1845" || error.code() == "1846") return with("it would block writers, so use --in-place");
    if (error.fault() == Fault::privilege) return with(grant_sql(server, table));
    if (error.fault() == Fault::lock_timeout) return with("a long transaction is using the table");
    return error;
  }
};

}  // namespace

const Rebuilder& mysql_rebuilder() {
  static const MysqlRebuilder instance;
  return instance;
}

}  // namespace ebbkeep::online
