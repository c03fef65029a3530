#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "drivers/retention/schema_guard.h"

namespace ebbkeep::retention {

/// What became of a window's expired rows.
struct RowwiseResult {
  std::int64_t deleted = 0;
  std::int64_t pinned = 0;
  std::int64_t locked = 0;
  std::int64_t refused = 0;  ///< By a trigger, a constraint or the archive.
  std::string refusal;       ///< The first such error.
};

/// The careful way through a window, for when one DELETE of it will not do: it picks out the rows that can go, and
/// halves a set that fails until the rows at fault stand alone.
class RowwiseDelete {
 public:
  /// A window for it holds no more rows than this, since their keys pass through the client.
  static constexpr std::int64_t most_rows = 10'000;

  RowwiseDelete(Session& session, const Server& server, const Table& table, Gate& gate, SchemaGuard& schema_guard);

  /// Adds to `result` as it commits, so that is right after an exception too. Call it outside a transaction.
  void delete_window(const Part& part, const Window& window, std::int64_t limit, RowwiseResult& result);

 private:
  struct Attempt;

  void settle(const Part& part, const Window& window, std::int64_t limit, RowwiseResult& result);
  bool attempt(const Part& part, const Window& window, std::int64_t limit, Attempt& found);
  void choose(const Scope& scope, Transaction& transaction, const Window& window, Attempt& found);

  Session& session_;
  const Server& server_;
  const Table& table_;
  Gate& gate_;
  SchemaGuard& schema_guard_;
  const References& references_;
  std::map<std::shared_ptr<const Table>, Gate> gates_;  ///< Of the declared tables that cascades reach.
  int waits_left_ = 0;
};

/// Keeps a chunk as it was listed, compressed or not, until the transaction ends. False when it has changed.
bool lock_if_uncompressed(Session& session, const Table& table, const Part& part);

}  // namespace ebbkeep::retention
