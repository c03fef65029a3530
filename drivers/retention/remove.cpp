#include "drivers/retention/remove.h"

#include <fmt/core.h>

#include "drivers/retention/keep_where.h"

namespace ebbkeep::retention {
namespace {

const Relation& archive_of(const Scope& scope, const Permit& permit) {
  const Table& table = scope.table;
  if (!table.archive || permit.expiry().archive_to != table.declared.expiry.archive_to) {
    throw Blocked({"the policy in force archives to " + permit.expiry().archive_to.value_or("") +
                       ", and this configuration does not",
                   "run: ebbkeep ensure --fix"});
  }
  if (scope.part.extra_columns) {
    throw Blocked({"its child " + to_string(scope.part.name) + " has columns of its own, which archiving would lose",
                   "declare that table separately, with its own archive_to"});
  }
  return *table.archive;
}

/// Every column, except those that the archive computes for itself or that can be computed again.
std::string archived_columns(const Scope& scope, const Relation& archive) {
  std::vector<std::string> names;
  for (const Column& column : scope.table.relation.columns) {
    const Column* target = archive.column(column.name, scope.session.db.dialect());
    if (target == nullptr ? !column.generated : !target->generated) names.push_back(column.name);
  }
  return quote_names(scope.session.db.dialect(), names);
}

std::int64_t require_archived(std::int64_t deleted, std::int64_t archived, const Relation& archive) {
  if (deleted == archived) return deleted;
  throw DatabaseError(Fault::bad_row, "",
                      fmt::format("{} took {} of {} rows", to_string(archive.name), archived, deleted));
}

std::int64_t remove_postgres(const Scope& scope, const Permit& permit, const Window& window) {
  Connection& db = scope.session.db;
  // Deleting one compressed row decompresses its whole batch, so no batch size keeps under the cap.
  if (has_chunks(scope.table) && !scope.part.heap && scope.table.relation.hypertable.value().layout) {
    db.run("SET LOCAL timescaledb.max_tuples_decompressed_per_dml_transaction = 0");
  }
  const std::string removal = "DELETE FROM " + scope.rows(window.with(permit.expired()));
  if (!permit.expiry().archive_to) return db.run(removal).affected;
  const Relation& archive = archive_of(scope, permit);
  const Row counts =
      db.rows(fmt::format("WITH ebbkeep_gone AS ({0} RETURNING {1}), ebbkeep_stored AS ("
                          "INSERT INTO {2} ({1}) OVERRIDING SYSTEM VALUE SELECT {1} FROM ebbkeep_gone RETURNING 1) "
                          "SELECT (SELECT count(*) FROM ebbkeep_gone), (SELECT count(*) FROM ebbkeep_stored)",
                          removal, archived_columns(scope, archive), db.quote(archive.name)))
          .at(0);
  return require_archived(counts[0].integer(), counts[1].integer(), archive);
}

std::string mysql_delete(const Scope& scope, const Permit& permit, const Window& window, bool newest_first) {
  const std::string where = window.with(permit.expired());
  if (window.first != 0) return fmt::format("DELETE FROM {} LIMIT {}", scope.rows(where), window.first);
  if (newest_first) {
    return fmt::format("DELETE FROM {} ORDER BY {} DESC, {}", scope.rows(where), scope.terms.column,
                       scope.row_key().columns(" DESC"));
  }
  // Only this form takes an index hint. A scan of the table instead would wait for every row that is locked.
  return fmt::format("DELETE {} FROM {}", scope.part.from, scope.rows(where, window.index));
}

/// An archive made with `CREATE TABLE ... LIKE` would otherwise renumber a row whose id is 0.
std::int64_t copy_exactly(Connection& db, const std::string& insert) {
  const std::string restore = "SET SESSION sql_mode = @ebbkeep_mode";
  db.run("SET @ebbkeep_mode = @@sql_mode, SESSION sql_mode = CONCAT(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO')");
  try {
    const std::int64_t copied = db.run(insert).affected;
    db.run(restore);
    return copied;
  } catch (const DatabaseError& error) {
    if (!error.ends_session()) db.run(restore);
    throw;
  }
}

std::int64_t remove_mysql(const Scope& scope, const Permit& permit, const Window& window, bool newest_first) {
  Connection& db = scope.session.db;
  const auto remove = [&] {
    const std::int64_t rows = db.run(mysql_delete(scope, permit, window, newest_first)).affected;
    if (const auto doubt = permit.expiry().keep_where ? keep_where_warning(db) : std::nullopt) throw Blocked(*doubt);
    return rows;
  };
  if (!permit.expiry().archive_to) return remove();
  const Relation& archive = archive_of(scope, permit);
  // The copy holds every row that the DELETE can take, so equal counts mean equal rows.
  const std::int64_t copied =
      copy_exactly(db, fmt::format("INSERT INTO {0} ({1}) SELECT {1} FROM {2}", db.quote(archive.name),
                                   archived_columns(scope, archive), scope.rows(window.where, window.index)));
  return require_archived(remove(), copied, archive);
}

}  // namespace

std::int64_t remove_rows(const Scope& scope, const Permit& permit, const Window& window, bool newest_first) {
  return scope.session.postgres() ? remove_postgres(scope, permit, window)
                                  : remove_mysql(scope, permit, window, newest_first);
}

}  // namespace ebbkeep::retention
