#include "drivers/db/mysql/cluster.h"

#include <optional>
#include <utility>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/sql_statements.h"
#include "drivers/db/wire.h"

namespace ebbkeep::mysql {
namespace {

constexpr int most_conflicts = 100;
constexpr int lease_seconds = 2;
constexpr std::string_view this_node = "CAST(CONCAT_WS(':', @@hostname, @@port, @@wsrep_node_address) AS BINARY)";

std::string lock_key(std::string_view name) {
  return fmt::format("SHA2({}, 256)", quote_text(Dialect::mysql, name));
}

std::string take_sql(std::string_view name) {
  return fmt::format(
      "INSERT INTO ebbkeep_locks VALUES ({0}, 0, {1}, UTC_TIMESTAMP(6)) "
      "ON DUPLICATE KEY UPDATE taken = taken + 1, node = {1}, taken_at = UTC_TIMESTAMP(6)",
      lock_key(name), this_node);
}

// If the nodes' clocks differ by more than the lease, it is ignored, and conflicts alone keep the nodes apart.
bool await_lease(Wire& wire, std::string_view name) {
  const std::string leased = fmt::format(
      "SELECT taken FROM ebbkeep_locks WHERE name = {0} AND node <> {1} "
      "AND taken_at BETWEEN UTC_TIMESTAMP(6) - INTERVAL {2} SECOND AND UTC_TIMESTAMP(6) + INTERVAL {2} SECOND",
      lock_key(name), this_node, lease_seconds);
  for (std::optional<std::int64_t> seen;; wire.execute("SELECT SLEEP(0.05)", {})) {
    const std::vector<Row> rows = wire.execute(leased, {}).rows;
    if (rows.empty()) return true;
    const std::int64_t taken = rows[0]["taken"].integer();
    if (std::exchange(seen, taken).value_or(taken) != taken) return false;
  }
}

Result run_one(std::string_view statement, bool repeatable, const SendStatement& send) {
  for (int conflicts = 1;; ++conflicts) {
    try {
      return send(statement);
    } catch (const DatabaseError& error) {
      if (!repeatable || error.fault() != Fault::conflict || conflicts == most_conflicts) throw;
    }
  }
}

}  // namespace

Result run_singly(std::string_view sql, bool backslash_escapes, const std::function<bool()>& in_transaction,
                  const SendStatement& send) {
  // The body of a trigger or a routine can hold semicolons.
  if (trimmed(sql).starts_with("CREATE TRIGGER") || trimmed(sql).starts_with("CREATE PROCEDURE")) return send(sql);
  Result result;
  for (const std::string_view statement : mysql_statements(sql, backslash_escapes))
    result = run_one(statement, !in_transaction(), send);
  return result;
}

bool lock_across_nodes(Wire& wire, std::string_view name) {
  try {
    if (!await_lease(wire, name)) return false;
    wire.execute(take_sql(name), {});
    return true;
  } catch (const DatabaseError& error) {
    if (error.fault() == Fault::lock_timeout) return false;
    // Whatever writes creates the table first, so this is a dry run.
    if (error.fault() == Fault::missing) return true;
    throw;
  }
}

bool await_lease(Connection& db, std::string_view name) {
  bool free = false;
  use_wire(db, [&](Wire& wire) { free = await_lease(wire, name); });
  return free;
}

void take_lease(Connection& db, std::string_view name) {
  try {
    db.run(take_sql(name));
  } catch (const DatabaseError& error) {
    if (error.fault() != Fault::missing) throw;  // Without the table, nothing has taken a lock.
  }
}

}  // namespace ebbkeep::mysql
