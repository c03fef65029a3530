#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/history/run_log.h"

namespace ebbkeep {

/// Tells the aggregates over a table how many rows one run of its retention removes, so that they can notice the rows
/// that they never counted. Make it before `secure_aggregates`.
class RemovalTally {
 public:
  RemovalTally(Session& session, const Relation& source);

  /// A statement for the transaction that makes the changes, ending in a semicolon; empty if it has nothing to record.
  [[nodiscard]] std::string sql(const Session& session, const RunChanges& changes) const;

  /// After the run, outside a transaction: one sentence for each aggregate that has been found to lack rows since this
  /// object was made.
  [[nodiscard]] std::vector<std::string> finish(Session& session, const Server& server) const;

 private:
  std::map<QualifiedName, std::int64_t> uncounted_writes_;  ///< By aggregate, before the run.
};

}  // namespace ebbkeep
