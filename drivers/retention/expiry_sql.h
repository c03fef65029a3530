#pragma once

#include <stdexcept>
#include <string>
#include <variant>

#include "drivers/retention/gate.h"

namespace ebbkeep::retention {

/// Ends a table's run because it may not delete.
class Blocked : public std::runtime_error {
 public:
  explicit Blocked(const Problem& problem) : std::runtime_error(problem.fact), remedy_(problem.remedy) {}
  [[nodiscard]] Problem problem() const { return {what(), remedy_.what()}; }

 private:
  std::runtime_error remedy_;  ///< Unlike a string, it is copied without throwing.
};

/// What expires, as SQL on unqualified columns. Good for finding rows; removing them takes a Permit.
struct ExpirySql {
  TimeColumn time;
  Expiry expiry;
  Instant cutoff;
  std::string column;
  std::string bound;
  std::string expired;
  std::string undated;  ///< True where there is no time, in a form that an index can answer. Empty when never.
};

ExpirySql expiry_sql(Session& session, const Table& table, const Expiry& expiry, Instant now);
ExpirySql expiry_sql(const Session& session, const Table& table, const Permit& permit);

/// The terms that a purge would be given, read without a lock. A table with no policy in force yet gets its own.
std::variant<ExpirySql, Problem> expected_expiry_sql(Session& session, const Table& table, Instant now);

/// Opens the gate, or throws Blocked.
Permit require_permit(Session& session, Gate& gate, Transaction& transaction);

/// A lock timeout, a deadlock or a serialization failure.
bool met_lock(const DatabaseError& error);

/// Whether `SELECT ... FOR UPDATE` is allowed.
bool may_lock_rows(const Session& session, const Rights& rights);

/// The conditions that are not empty, joined by AND; `true` when there is none.
std::string all_of(std::initializer_list<std::string_view> conditions);

/// The same condition, in a form that tempts no planner to use an index for it.
std::string unindexed(std::string_view condition);

}  // namespace ebbkeep::retention
