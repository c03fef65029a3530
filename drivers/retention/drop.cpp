#include "drivers/retention/drop.h"

#include <algorithm>
#include <cctype>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/text.h"
#include "drivers/state/schema.h"

namespace ebbkeep::retention {
namespace {

bool any_row(Connection& db, std::string_view from_where) {
  return !db.rows(fmt::format("SELECT 1 FROM {} LIMIT 1", from_where)).empty();
}

std::optional<Dropped> drop_postgres(Session& session, const Server& server, const Table& table, Gate& gate,
                                     const Part& listed) {
  Connection& db = session.db;
  Transaction transaction(db);
  const Permit permit = require_permit(session, gate, transaction);
  const std::string name = db.quote(listed.name);
  // Readers go on. Writers of this one part wait, as does whatever would change its range or refer to it.
  db.run("LOCK TABLE " + name + " IN SHARE MODE");
  const std::vector<Part> current = list_parts(session, server, table, expiry_sql(session, table, permit), listed.oid);
  if (current.empty() || !current[0].droppable || current[0].name != listed.name) return std::nullopt;
  const Part& part = current[0];

  const std::string rows = name + " AS " + db.quote(table.relation.name.name);
  if ((part.referenced || permit.expiry().archive_to) && any_row(db, rows)) return std::nullopt;
  if ((part.spans_zero || permit.expiry().keep_where) &&
      any_row(db, fmt::format("{} WHERE {} IS NOT TRUE", rows, permit.expired()))) {
    return std::nullopt;
  }
  const bool estimated = part.large_estimate && !part.referenced && !permit.expiry().archive_to && any_row(db, rows);
  const std::int64_t count = estimated ? *part.large_estimate : db.value("SELECT count(*) FROM " + rows).integer();
  // A foreign key has a copy of itself on each partition, which only detaching removes.
  if (part.referenced) db.run(fmt::format("ALTER TABLE {} DETACH PARTITION {}", db.quote(part.parent), name));
  db.run("DROP TABLE " + name);
  transaction.commit();
  return Dropped{count, estimated};
}

/// The bound as the table's partitioning expression sees it, where that never falls as time goes on.
std::optional<std::string> partition_value(std::string expression, const ExpirySql& terms) {
  std::erase_if(expression, [](char c) { return c == '`' || c == '"'; });
  if (expression == terms.time.name) return terms.bound;
  for (const std::string_view function : {"to_days", "to_seconds", "year", "unix_timestamp"}) {
    const std::string call = fmt::format("{}({})", function, terms.time.name);
    if (lower_case(expression) == lower_case(call) || lower_case(expression) == lower_case("floor(" + call + ")")) {
      return fmt::format("{}({})", function, terms.bound);
    }
  }
  return std::nullopt;
}

std::vector<Part> list_mysql(Connection& db, const Table& table, const ExpirySql& terms) {
  std::vector<Row> partitions = db.rows(
      "SELECT DISTINCT PARTITION_ORDINAL_POSITION, PARTITION_NAME, PARTITION_EXPRESSION, PARTITION_DESCRIPTION, "
      "PARTITION_METHOD = 'RANGE' FROM information_schema.PARTITIONS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = "
      "$1 "
      "AND PARTITION_METHOD LIKE 'RANGE%' ORDER BY 1",
      {table.relation.name.name});
  if (!partitions.empty()) partitions.pop_back();  // A table cannot lose its last.
  std::vector<Part> parts;
  for (const Row& row : partitions) {
    std::optional<std::string> bound = partition_value(row[2].text(), terms);
    if (!bound) break;
    if (!row[4].flag() && !terms.time.is_epoch()) bound = fmt::format("CAST({} AS DATETIME(6))", *bound);
    if (!db.value(fmt::format("SELECT {} <= {}", row[3].text(), *bound)).flag()) break;
    parts.push_back({.name = {"", row[1].text()}, .wholly_expired = true, .droppable = true, .upper = row[3].text()});
  }
  return parts;
}

/// DDL commits at once, which would give the permit up, so a second connection does the dropping.
std::optional<Dropped> drop_mysql(Session& session, const Server& server, const Table& table, Gate& gate,
                                  const Part& part) {
  const std::string name = session.db.quote(table.relation.name);
  const std::string rows = fmt::format("{} PARTITION ({})", name, session.db.quote(part.name));
  Transaction transaction(session.db);
  require_permit(session, gate, transaction);
  transaction.commit();  // The first permit may have read the table, which would hold the drop up.

  Transaction permitted(session.db);
  const Permit permit = require_permit(session, gate, permitted);
  if (permit.expiry().keep_where || permit.expiry().archive_to) return std::nullopt;
  const ExpirySql terms = expiry_sql(session, table, permit);
  const std::unique_ptr<Connection> db = session.connect();
  const Row census =
      db->rows(fmt::format("SELECT count(*), count(CASE WHEN {} THEN 1 END) FROM {}", permit.expired(), rows)).at(0);
  if (census[0].integer() != census[1].integer()) return std::nullopt;

  // The first partition takes rows with no time, so one may just have arrived. Looking must not keep the table long.
  const auto patience = std::chrono::duration<double>(session.config.limits.lock_timeout).count();
  db->run(server.mariadb ? fmt::format("SET max_statement_time = {}", patience)
                         : fmt::format("SET max_execution_time = {:.0f}", patience * 1000));
  db->run("LOCK TABLES " + name + " WRITE");
  if (any_row(*db, rows + " WHERE " + terms.undated)) return std::nullopt;
  const std::vector<Part> current = list_mysql(*db, table, terms);
  if (std::ranges::none_of(current,
                           [&](const Part& each) { return each.name == part.name && each.upper == part.upper; })) {
    return std::nullopt;
  }
  if (server.mariadb) db->run("SET max_statement_time = 0");
  db->run(fmt::format("ALTER TABLE {} DROP PARTITION {}; UNLOCK TABLES", name, db->quote(part.name)));
  return Dropped{census[0].integer()};
}

}  // namespace

std::vector<Part> list_droppable(Session& session, const Server& server, const Table& table, const ExpirySql& terms) {
  if (!has_chunks(table) && !table.declared.drop_partitions) return {};
  if (!session.postgres()) return list_mysql(session.db, table, terms);
  std::vector<Part> parts = list_parts(session, server, table, terms);
  std::erase_if(parts, [](const Part& part) { return !part.droppable; });
  return parts;
}

std::optional<Dropped> drop_part(Session& session, const Server& server, const Table& table, Gate& gate,
                                 const Part& part) {
  if (session.postgres()) return drop_postgres(session, server, table, gate, part);
  std::optional<Dropped> dropped;
  needing_grant(server, "ALTER, DROP, LOCK TABLES", [&] { dropped = drop_mysql(session, server, table, gate, part); });
  return dropped;
}

}  // namespace ebbkeep::retention
