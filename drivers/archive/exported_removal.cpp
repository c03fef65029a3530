#include "drivers/archive/exported_removal.h"

#include <map>
#include <sstream>

#include <fmt/core.h>

#include "drivers/archive/staging.h"

namespace ebbkeep::archive {
namespace {

using retention::Manner;
using retention::Removal;
using retention::Scope;

using VersionCounts = std::map<std::string, std::int64_t>;

/// How often each of the batch's row versions is in the table and free. They are locked, since a version that went
/// unseen could stand in for one that came back. An address never comes back.
VersionCounts present(const Scope& scope, const Batch& batch) {
  const std::string locking = scope.part.heap ? "" : retention::dialect_of(scope.session).rows.lock_free_rows(scope);
  VersionCounts counts;
  for (const Row& row : scope.session.db.rows(
           fmt::format("SELECT {} FROM {}{}", identity_sql(scope), scope.rows(batch.where, batch.index), locking))) {
    ++counts[row.front().text()];
  }
  return counts;
}

/// Whether a DELETE that takes as many rows as the batch has will have taken just those. Where rows can be alike, one
/// might have made way for a copy of another, so they are locked and counted by version first.
bool count_will_tell(const Scope& scope, const Batch& batch) {
  if (scope.part.heap || retention::identifying_index(scope.table.relation) != nullptr) return true;
  if (scope.terms.reach) return false;
  VersionCounts exported;
  std::istringstream identities(batch.identities);
  for (std::string identity; identities >> identity;) ++exported[identity];
  return present(scope, batch) == exported;
}

std::string among_versions(const Scope& scope, const VersionCounts& versions) {
  std::string list = "NULL";
  for (const auto& [version, count] : versions) list += "," + version;
  return fmt::format("{} IN ({})", identity_sql(scope), list);
}

/// The file's rows that stand for the versions in `gone`.
RowRanges rows_in_file(const Batch& batch, VersionCounts gone, const RowRanges& removed_before) {
  RowRanges rows;
  std::istringstream identities(batch.identities);
  std::int64_t row = batch.first_row;
  for (std::string identity; identities >> identity; ++row) {
    if (!removed_before.contains(row) && gone[identity]-- > 0) rows.add(row, row + 1);
  }
  return rows;
}

}  // namespace

ExportedRemover::ExportedRemover(const Catalog& catalog, const Table& table, RunLog& log, const PurgeOptions& options)
    : remover_(catalog, table, log,
               {.clock = options.clock,
                .drain_expired = options.drain_expired,
                .exported = [this](Removal& removal, const Work& work) { return supervise_(removal, work); }}) {}

/// One DELETE, which is kept only if it takes every row of the batch.
bool ExportedRemover::delete_whole(Session& session, const retention::Part& part, const FileName& file,
                                   const Batch& batch, retention::RowwiseResult& result) {
  supervise_ = [&](Removal& removal, const Work& work) -> std::optional<RunChanges> {
    archive_dialect(session).prefer_lookups(session.db);
    if (!count_will_tell(removal.scope(), batch)) return std::nullopt;
    std::optional<RunChanges> changes = work(removal);
    if (changes.value().deleted_rows != batch.rows) return std::nullopt;
    RowRanges rows;
    rows.add(batch.first_row, batch.first_row + batch.rows);
    record_removal(session, file, rows);
    return changes;
  };
  try {
    const std::optional<RunChanges> changes = remover_.remove(session, part, Manner::rows, [&](Removal& removal) {
      // Publishing waits for the disk.
      retention::dialect_of(session).rows.commit_lazily(session);
      return RunChanges{.deleted_rows = removal.delete_rows({.where = batch.where, .index = batch.index})};
    });
    if (changes) result.changes.add(*changes);
    return changes.has_value();
  } catch (const DatabaseError& error) {
    if (remover_.stale() || (!retention::met_lock(error) && error.fault() != Fault::bad_row)) throw;
    return false;
  }
}

void ExportedRemover::delete_batch(Session& session, const retention::Part& part, const FileName& file,
                                   const Batch& batch, retention::RowwiseResult& result) {
  retention::Part guarded = part;
  const std::string unchanged = all_of({part.filter, batch.unchanged});
  guarded.filter = unchanged;
  const retention::References& references = remover_.references();
  const bool plain = references.links.empty() && !references.locks_all && !part.has_triggers;
  const bool untouched = result.changes.deleted_rows == 0;
  if (plain && untouched && delete_whole(session, guarded, file, batch, result)) return;

  supervise_ = [&](Removal& removal, const Work& work) -> std::optional<RunChanges> {
    const Scope& scope = removal.scope();
    archive_dialect(session).prefer_lookups(session.db);
    guarded.filter = unchanged;
    VersionCounts gone = present(scope, batch);
    // Rows cannot be locked across shards, so there only those that were seen may go.
    if (scope.table.relation.distributed) guarded.filter = all_of({part.filter, among_versions(scope, gone)});
    std::optional<RunChanges> changes = work(removal);
    if (!changes) return std::nullopt;
    for (const auto& [identity, count] : present(scope, batch)) gone[identity] -= count;
    const RowRanges rows = rows_in_file(batch, std::move(gone), removed_rows(session, file));
    if (rows.size() != changes->deleted_rows)
      throw DatabaseError(Fault::conflict, "", "rows changed while they were being archived");
    record_removal(session, file, rows);
    return changes;
  };
  do {
    result.trims = 0;
    retention::delete_rowwise(session, remover_, guarded, {.where = batch.where, .index = batch.index}, batch.rows,
                              result);
  } while (result.trims > 0);
}

std::optional<RunChanges> ExportedRemover::drop(Session& session, const retention::Part& part, std::size_t index,
                                                const Checksum& checksum, const std::list<ExportedFile>& files) {
  supervise_ = [&](Removal& removal, const Work& work) -> std::optional<RunChanges> {
    const Scope& scope = removal.scope();
    const ArchiveDialect& dialect = archive_dialect(session);
    // The files lack a column that was added after the export. Remover checks that only after a DELETE.
    retention::confirm_columns(session, scope.table.relation);
    const std::string rows = session.db.quote(part.name);
    if (dialect.checksum(session.db, fmt::format("SELECT {} FROM {}", dialect.version(scope.table.relation, part.heap),
                                                 rows)) != checksum)
      return std::nullopt;
    for (const ExportedFile& file : files) {
      if (const auto held = file.dropped.find(index); held != file.dropped.end())
        record_removal(session, file.manifest.name, held->second);
    }
    std::optional<RunChanges> changes = work(removal);
    if (changes) {
      changes->deleted_rows = checksum.rows;
      changes->estimated = false;
    }
    return changes;
  };
  return remover_.remove(session, part, Manner::drop, &Removal::drop_part);
}

std::optional<RunChanges> ExportedRemover::drop_if_empty(Session& session, const retention::Part& part) {
  supervise_ = [](Removal& removal, const Work& work) { return work(removal); };
  return remover_.remove(session, part, Manner::drop,
                         [&](Removal& removal) { return retention::dialect_of(session).parts.drop(removal, true); });
}

}  // namespace ebbkeep::archive
