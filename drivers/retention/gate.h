#pragma once

#include <mutex>
#include <optional>
#include <variant>
#include <vector>

#include "drivers/retention/expiry_sql.h"

namespace ebbkeep::retention {

/// Decides, for one run on one table, what may expire. Its cutoffs count from the time in `server`. Thread-safe.
class Gate {
 public:
  /// `during_copy` is for the caller that has itself marked the table as being copied.
  Gate(const Server& server, const Table& table, bool during_copy = false)
      : server_(server), table_(table), during_copy_(during_copy) {}

  /// Locks the policy in force until the transaction ends, and says what both it and the declaration expire, or why
  /// nothing may go. The first call also checks the declaration against the rows. What one call keeps, all later ones
  /// do.
  std::variant<ExpirySql, Problem> open(Session& session, Transaction& transaction);
  /// The same, but it throws Blocked.
  ExpirySql require(Session& session, Transaction& transaction);

  /// What the last successful call gave.
  std::optional<ExpirySql> latest();

  /// Stores what the first call learnt about the time unit. Call it outside a transaction.
  void remember_unit(Session& session);

 private:
  std::optional<Problem> check_once(Session& session);

  const Server& server_;
  const Table& table_;
  bool during_copy_;
  std::mutex mutex_;
  std::vector<Expiry> policies_;  ///< Each that has been in force during the run.
  std::optional<ExpirySql> terms_;
  bool unit_borne_out_ = false;
};

}  // namespace ebbkeep::retention
