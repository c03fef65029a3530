#include "drivers/db/mysql/cluster.h"

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/sql_statements.h"
#include "drivers/db/wire.h"

namespace ebbkeep::mysql {
namespace {

constexpr int most_conflicts = 100;

std::string lock_key(std::string_view name) {
  return fmt::format("SHA2({}, 256)", quote_text(Dialect::mysql, name));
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
    wire.execute(fmt::format("INSERT INTO ebbkeep_locks VALUES ({}, 0) ON DUPLICATE KEY UPDATE taken = taken + 1",
                             lock_key(name)),
                 {});
    return true;
  } catch (const DatabaseError& error) {
    if (error.fault() == Fault::lock_timeout) return false;
    // Whatever writes creates the table first, so this is a dry run.
    if (error.fault() == Fault::missing) return true;
    throw;
  }
}

}  // namespace ebbkeep::mysql
