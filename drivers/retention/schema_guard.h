#pragma once

#include <atomic>
#include <chrono>
#include <string>

#include "drivers/retention/references.h"

namespace ebbkeep::retention {

/// Throws unless the table's columns are those that were observed. Compares just one, if `only` names it.
void confirm_columns(Session& session, const Relation& table, const std::string& only = "");

/// What a run takes for granted about the schema, which anyone may alter between two batches. Its `confirm` methods are
/// thread-safe, and throw a Fault::conflict for a change that `refresh` puts right.
class SchemaGuard {
 public:
  SchemaGuard(const Server& server, const Table& table) : server_(server), table_(table) {}

  /// Reads the foreign keys, unless they are known. Call it outside a transaction.
  void refresh(Session& session, const ExpirySql& terms);
  [[nodiscard]] const References& references() const { return references_; }
  [[nodiscard]] bool stale() const { return stale_; }

  /// That the references were traced for this policy.
  void confirm_policy(const ExpirySql& terms);
  /// That the columns which matter and the cascades are as they were. Call it between a DELETE and its commit, when
  /// that DELETE's locks keep the schema still.
  void confirm(Session& session, bool may_cascade);

 private:
  [[nodiscard]] std::string cascades_query(const Session& session) const;
  [[noreturn]] void start_again(const std::string& what);

  const Server& server_;
  const Table& table_;
  Expiry policy_;
  References references_;
  std::string cascades_;  ///< The answer to cascades_query that `references_` reflects.
  Duration trusted_for_{};
  std::atomic<bool> stale_ = true;
  std::atomic<std::chrono::steady_clock::time_point> trusted_until_;
};

}  // namespace ebbkeep::retention
