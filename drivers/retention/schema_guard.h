#pragma once

#include <atomic>
#include <chrono>
#include <string>

#include "drivers/retention/references.h"

namespace ebbkeep::retention {

/// What a run takes for granted about the schema, which anyone may alter between two batches.
class SchemaGuard {
 public:
  SchemaGuard(const Server& server, const Table& table) : server_(server), table_(table) {}

  /// Reads the foreign keys, unless they are known. Call it outside a transaction.
  void refresh(Session& session);
  [[nodiscard]] const References& references() const { return references_; }
  [[nodiscard]] bool stale() const { return stale_; }

  /// Call it between a DELETE and its commit, when that DELETE's locks keep the schema still. Throws if the columns
  /// that matter have changed; and if the cascades have, a Fault::conflict that `refresh` puts right. Thread-safe.
  void confirm(Session& session, const Permit& permit);

 private:
  [[nodiscard]] std::string cascades_query(const Session& session) const;
  void confirm_cascades(const Value& now);

  const Server& server_;
  const Table& table_;
  References references_;
  std::string cascades_;  ///< The answer to cascades_query that `references_` reflects.
  Duration trusted_for_{};
  std::atomic<bool> stale_ = true;
  std::atomic<std::chrono::steady_clock::time_point> trusted_until_;
};

}  // namespace ebbkeep::retention
