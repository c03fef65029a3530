#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/db/connection.h"

namespace ebbkeep {

/// What is done to a table, which decides what code of its owner's runs.
enum class Access {
  remove,  ///< DELETE: triggers and rules, also of the tables that it cascades to.
  write,  ///< INSERT, UPDATE or a rebuild: those, and the functions in defaults, checks, indexes, domains and policies.
};

/// Runs statements on a user's table so that the table's triggers and functions get no more rights than its owner has.
/// It holds for the transaction in which it was made.
///
/// Statements go straight to the server when the table runs no such code, when its owner has ebbkeep's rights anyway,
/// and on MySQL, where a trigger runs as its definer. Otherwise they are *confined*: they run inside a temporary
/// SECURITY DEFINER function of the owner's, where RESET ROLE is refused. A confined statement
/// - can use only what the owner can, which leaves out ebbkeep's own tables;
/// - gets its parameters, four at most, as text, so it must cast them: `$1::bigint[]`;
/// - leaves the transaction's constraints IMMEDIATE, and resets settings that the server does not know (`my.setting`).
class OwnerRights {
 public:
  /// Unless ebbkeep's role is the owner, this takes a ROW EXCLUSIVE lock, which keeps new triggers out, and reads the
  /// catalog. Throws Fault::privilege, with the GRANT, when statements must be confined and cannot be.
  OwnerRights(Connection& db, const Server& server, const Relation& table, Access access);

  [[nodiscard]] bool confined() const { return owner_.has_value(); }
  /// Runs one statement, and returns how many rows it changed.
  std::int64_t run(std::string_view sql, const Parameters& parameters = {}) const;
  /// Runs one statement that returns rows.
  [[nodiscard]] std::vector<Row> rows(std::string_view sql, const Parameters& parameters = {}) const;

 private:
  Connection& db_;
  std::optional<std::string> owner_;
};

/// Why OwnerRights would refuse, for a plan to say beforehand. It takes no lock.
std::optional<Problem> owner_rights_problem(Connection& db, const Server& server, const Relation& table, Access access);

}  // namespace ebbkeep
