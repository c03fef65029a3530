#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "core/purge/clock_watch.h"
#include "drivers/aggregates/removal_tally.h"
#include "drivers/history/run_log.h"
#include "drivers/retention/dialect.h"
#include "drivers/retention/gate.h"
#include "drivers/retention/pins.h"
#include "drivers/retention/purge.h"
#include "drivers/retention/refusal.h"
#include "drivers/retention/schema_guard.h"

// The one path by which users' rows, chunks and partitions are removed.
namespace ebbkeep::retention {

class Remover;

/// One removing transaction. Only Remover::remove makes one, and the statements that remove need one.
class Removal {
 public:
  [[nodiscard]] const Scope& scope() const { return scope_; }
  [[nodiscard]] Transaction& transaction() { return transaction_; }
  /// Only for Manner::rows.
  [[nodiscard]] const References& references() const;
  /// Reads the policies of other declared tables, which then stay locked too.
  [[nodiscard]] ExpiredIn expired_in();

  /// Deletes the window's expired rows, moving them to the archive if there is one, and returns how many. Where that
  /// takes other rows to tell, the window must list rows that this transaction has locked and then `judged`.
  std::int64_t delete_rows(const Window& window, bool judged = false);
  /// Drops the part, unless a row of it stays, or has to go by DELETE for the sake of its archive or its dependents.
  std::optional<RunChanges> drop_part();

  /// For work that commits on another connection: the history's statement, which the caller then has to run.
  std::string take_history_sql(const Session& session, RunChanges changes);

  /// What its own DELETEs came to, where the audit needs to know.
  struct {
    std::int64_t statements = 0;
    std::int64_t rows = 0;
  } own_deletes;
  bool triggers_wrote = false;  ///< They inserted or updated rows, where the audit needs to know.
  /// A table whose rows were not archived as they had been. The transaction will be rolled back.
  std::optional<QualifiedName> changed_before_archiving;

 private:
  friend class Remover;
  Removal(Remover& remover, const Scope& scope, Transaction& transaction)
      : remover_(remover), scope_(scope), transaction_(transaction) {}

  Remover& remover_;
  const Scope& scope_;
  Transaction& transaction_;
  bool logged_ = false;
};

/// Chooses rows and removes them. It returns nothing to roll back.
using RemovalWork = std::function<std::optional<RunChanges>(Removal&)>;

struct RemoverOptions {
  ClockWatch* clock = nullptr;  ///< The process's own, if it outlives a run.
  bool during_copy = false;     ///< As for Gate.
  DrainExpired drain_expired;   ///< As for a purge.
  /// Set by a caller that has exported the rows to the declared file archive. It runs each work, and confirms that only
  /// exported rows went.
  std::function<std::optional<RunChanges>(Removal&, const RemovalWork&)> exported;
};

/// Removes from one table during one run. Its methods throw what refusal.h describes.
class Remover {
 public:
  Remover(const Catalog& catalog, const Table& table, RunLog& log, const RemoverOptions& options = {});

  /// What has expired, for finding rows. Call it outside a transaction.
  ExpirySql terms(Session& session);

  /// Must come before `remove`, outside a transaction. The first call makes sure that the clock can be believed and
  /// that the aggregates have counted the rows. For Manner::rows it reads the foreign keys, unless they are known.
  void prepare(Session& session, Manner manner);
  [[nodiscard]] const References& references() const { return schema_guard_.references(); }
  /// Whether `remove` has found that `prepare` must be called again.
  [[nodiscard]] bool stale() const { return schema_guard_.stale(); }
  /// After the run, outside a transaction: a sentence for each aggregate that lacks some of the rows that went.
  [[nodiscard]] std::vector<std::string> uncounted(Session& session) const;

  /// Runs `work` in a transaction, and commits it with its entry in the history. Before the work, it drains the
  /// writes that could keep a row, and locks the pause, the policy in force and the part, which must still be the
  /// table's. After a DELETE, it confirms that the schema was as assumed and that nothing else was deleted that a
  /// declaration keeps. Threads may call it side by side.
  std::optional<RunChanges> remove(Session& session, const Part& part, Manner manner, const RemovalWork& work);

 private:
  friend class Removal;
  void prepare_once(Session& session, const ExpirySql& terms);
  void drain_queued_writes(Session& session);
  [[nodiscard]] std::vector<QualifiedName> tables_reached() const;

  const Catalog& catalog_;
  const Table& table_;
  RunLog& log_;
  RemoverOptions options_;
  Gate gate_;
  SchemaGuard schema_guard_;
  std::map<std::shared_ptr<const Table>, Gate> other_gates_;  ///< Of the declared tables that a delete reaches.
  std::optional<RemovalTally> tally_;
  std::mutex draining_;
  bool prepared_ = false;
};

}  // namespace ebbkeep::retention
