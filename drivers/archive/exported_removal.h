#pragma once

#include <functional>
#include <list>

#include "drivers/archive/day_export.h"
#include "drivers/retention/removal.h"
#include "drivers/retention/rowwise_delete.h"

namespace ebbkeep::archive {

/// Removes only row versions that a staged file holds, and records which in the same transaction.
class ExportedRemover {
 public:
  ExportedRemover(const Catalog& catalog, const Table& table, RunLog& log, const PurgeOptions& options);

  [[nodiscard]] retention::Remover& remover() { return remover_; }

  /// Deletes those of the batch's rows that are unchanged and free to go. Adds to `result` as it commits.
  void delete_batch(Session& session, const retention::Part& part, const FileName& file, const Batch& batch,
                    retention::RowwiseResult& result);
  /// Drops part number `index` if it holds exactly the rows that add up to `checksum`.
  std::optional<RunChanges> drop(Session& session, const retention::Part& part, std::size_t index,
                                 const Checksum& checksum, const std::list<ExportedFile>& files);
  std::optional<RunChanges> drop_if_empty(Session& session, const retention::Part& part);

 private:
  using Work = retention::RemovalWork;

  bool delete_whole(Session& session, const retention::Part& part, const FileName& file, const Batch& batch,
                    retention::RowwiseResult& result);

  /// Runs the work of the removal under way, with the checks that go with it.
  std::function<std::optional<RunChanges>(retention::Removal&, const Work&)> supervise_;
  retention::Remover remover_;
};

}  // namespace ebbkeep::archive
