#pragma once

#include <optional>
#include <string>
#include <variant>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

// The one gate. Whatever deletes users' rows, chunks or partitions, or runs a native retention job, holds a Permit
// issued in the same transaction.
namespace ebbkeep {

/// SQL that is true for the rows that `expiry` expires at `cutoff`. It names columns without a table, as `keep_where`
/// does, and no NULL makes it true.
std::string expired_sql(Session& session, const TimeColumn& time, const Expiry& expiry, Instant cutoff);

class Permit {
 public:
  /// What both the policy in force and this process's declaration expire; `keep_where` holds both predicates.
  [[nodiscard]] const Expiry& expiry() const { return expiry_; }
  [[nodiscard]] Instant cutoff() const { return cutoff_; }
  /// The cutoff as a literal of the time column's kind: only values below it may go.
  [[nodiscard]] const std::string& bound() const { return bound_; }
  /// The predicate that every DELETE repeats.
  [[nodiscard]] const std::string& expired() const { return expired_; }

 private:
  friend class Gate;
  Permit() = default;

  Expiry expiry_;
  Instant cutoff_;
  std::string bound_;
  std::string expired_;
};

/// Decides, for one run on one table, what may expire. `now` is the database's clock at the start of the run.
class Gate {
 public:
  Gate(const Table& table, Instant now) : table_(table), now_(now) {}

  /// Locks the policy in force until the transaction ends, and gives a permit that is good as long, or says why
  /// there is none. The first permit also checks `time_unit` against the rows. A later permit never reaches further
  /// than an earlier one.
  std::variant<Permit, Problem> open(Session& session, Transaction& transaction);

 private:
  const Table& table_;
  Instant now_;
  std::optional<Permit> last_;
  Expiry granted_;  ///< What `last_` was made from.
};

}  // namespace ebbkeep
