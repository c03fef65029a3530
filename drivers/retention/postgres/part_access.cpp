#include <algorithm>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/catalog/postgres/dumps.h"
#include "drivers/catalog/postgres/partman.h"
#include "drivers/retention/postgres/list_parts.h"
#include "drivers/retention/removal.h"

namespace ebbkeep::retention::postgres {
namespace {

bool any_row(Connection& db, std::string_view from_where) {
  return !db.rows(fmt::format("SELECT 1 FROM {} LIMIT 1", from_where)).empty();
}

/// The part itself, with its own parts, under the declared table's name.
std::string own_rows(const Scope& scope) {
  return scope.session.db.quote(scope.part.name) + " AS " + scope.session.db.quote(scope.table.relation.name.name);
}

/// Ancestors come first, as in the application's statements. Detaching any of them would need a stronger lock.
std::string locks_sql(const Scope& scope, Manner manner) {
  const Connection& db = scope.session.db;
  const Part& part = scope.part;
  if (manner == Manner::rows && !part.direct && !has_chunks(scope.table)) {
    return fmt::format("LOCK TABLE ONLY {} IN ROW EXCLUSIVE MODE;", db.quote(part.ancestors.at(0).name));
  }
  // For a drop, readers go on. The part's writers wait, as does whatever would change its range or refer to it.
  const std::string_view mode = manner != Manner::drop           ? "ROW EXCLUSIVE"
                                : scope.terms.reads_other_rows() ? "EXCLUSIVE"
                                                                 : "SHARE";
  // On Citus, a write can reach a partition's shards with a lock on the parent alone.
  const bool stops_all_writers = manner == Manner::drop && scope.table.relation.distributed;
  std::string sql;
  for (const Part::Ancestor& each : part.ancestors)
    sql +=
        fmt::format("LOCK TABLE ONLY {} IN {} MODE;", db.quote(each.name), stops_all_writers ? mode : "ACCESS SHARE");
  return sql +
         fmt::format("LOCK TABLE {}{} IN {} MODE;", manner == Manner::drop ? "" : "ONLY ", db.quote(part.name), mode);
}

/// True while each name leads to the same table, each table is its parent's, and none has a policy of its own.
std::string belongs_sql(const Scope& scope) {
  const Connection& db = scope.session.db;
  const auto same = [&](const QualifiedName& name, std::uint32_t oid) {
    return fmt::format("to_regclass({})::oid = {}", db.literal(db.quote(name)), oid);
  };
  std::vector<Part::Ancestor> line = scope.part.ancestors;
  line.push_back({scope.part.oid, scope.part.name});
  std::string sql = same(scope.table.relation.name, scope.table.relation.oid);
  for (std::size_t i = 1; i < line.size(); ++i) {
    sql += fmt::format(
        " AND EXISTS (SELECT FROM pg_inherits WHERE inhrelid = {} AND inhparent = {} AND NOT inhdetachpending)",
        line[i].oid, line[i - 1].oid);
    if (scope.part.direct || scope.part.droppable) sql += " AND " + same(line[i].name, line[i].oid);
    if (has_chunks(scope.table)) continue;
    sql += fmt::format(" AND NOT EXISTS (SELECT FROM ebbkeep.tables WHERE schema_name = {} AND table_name = {})",
                       db.literal(line[i].name.schema), db.literal(line[i].name.name));
  }
  // Bit 1 of a chunk's status is "compressed", and bit 4 is "frozen".
  if (has_chunks(scope.table) && line.size() > 1) {
    return fmt::format("CASE WHEN {} THEN _timescaledb_functions.chunk_status({}) & 5 = {} END", sql, scope.part.oid,
                       scope.part.compressed ? 1 : 0);
  }
  return sql;
}

Row survey_for_drop(const Scope& scope) {
  std::vector<std::string> line{std::to_string(scope.part.oid)};
  for (const Part::Ancestor& each : scope.part.ancestors) line.push_back(std::to_string(each.oid));
  return scope.session.db.row(sql_file("retention/postgres/drop_obstacles.sql"),
                              {scope.part.oid, "{" + join(line) + "}"});
}

/// For statements that read many rows while the application waits.
void limit_statements(const Scope& scope) {
  const auto patience = std::max<Duration>(2 * scope.session.config.limits.lock_timeout, std::chrono::seconds{1});
  scope.session.db.run(fmt::format("SET LOCAL statement_timeout = {}", patience.count() / 1000));
}

/// How many rows the locked part holds, or nothing if one of them stays. The server is kept from answering by the
/// part's bounds.
std::optional<RunChanges> judge_rows(const Scope& scope) {
  Connection& db = scope.session.db;
  const ExpirySql& terms = scope.terms;
  const std::string rows = own_rows(scope);
  db.run("SET LOCAL constraint_exclusion = off; SET LOCAL enable_partition_pruning = off");
  if (!(scope.part.time_index || scope.part.compressed) || terms.reach || terms.time.format) {
    // The part's writers wait meanwhile. One that takes longer to read is purged by rows.
    limit_statements(scope);
    const Row count = db.row(
        fmt::format("SELECT count(*) AS total, count(*) FILTER (WHERE {}) AS expired FROM {}", terms.expired, rows));
    db.run("SET LOCAL statement_timeout TO DEFAULT");
    if (count["total"].integer() != count["expired"].integer()) return std::nullopt;
    return RunChanges{.deleted_rows = count["total"].integer()};
  }
  const std::string order = scope.part.compressed ? "" : " ORDER BY " + terms.column;
  if (any_row(db, fmt::format("{} WHERE {} >= {}{}", rows, terms.column, terms.bound, order)) ||
      (!terms.undated.empty() && any_row(db, rows + " WHERE " + terms.undated))) {
    return std::nullopt;
  }
  if (scope.part.large_estimate && any_row(db, rows))
    return RunChanges{.deleted_rows = *scope.part.large_estimate, .estimated = true};
  return RunChanges{.deleted_rows = db.value("SELECT count(*) FROM " + rows).integer()};
}

class PostgresParts final : public PartAccess {
 public:
  std::vector<Part> list(Session& session, const Server& server, const Table& table,
                         const ExpirySql& terms) const override {
    return postgres::list_parts(session, server, table, terms);
  }

  std::optional<Problem> other_manager(Session& session, const Relation& table) const override {
    return partman_problem(session, table);
  }

  [[nodiscard]] bool lock(const Scope& scope, Manner manner) const override {
    const Part& part = scope.part;
    try {
      const Row state = scope.session.db.row(fmt::format(
          "{0} SELECT {1} AS belongs, EXISTS (SELECT FROM pg_trigger WHERE tgrelid IN ({2}, {3}) AND tgtype & 8 > 0) "
          "OR "
          "EXISTS (SELECT FROM pg_class WHERE oid IN ({2}, {3}) AND relhasrules) AS has_effects",
          locks_sql(scope, manner), belongs_sql(scope), part.oid, part.direct ? part.oid : part.ancestors.at(0).oid));
      if (state["belongs"].flag()) return state["has_effects"].flag();
    } catch (const DatabaseError& error) {
      if (error.fault() != Fault::missing) throw;
    }
    throw PartChanged(part.name);
  }

  [[nodiscard]] std::optional<RunChanges> drop(Removal& removal, bool only_if_empty) const override {
    const Scope& scope = removal.scope();
    Connection& db = scope.session.db;
    const Row obstacles = survey_for_drop(scope);
    const bool referenced = obstacles["referenced"].flag();
    if (obstacles["foreign_or_declared"].flag() || obstacles["may_hide_rows"].flag()) return std::nullopt;
    // A trigger may protect rows. Whoever declares `drop_partitions` has chosen to pass triggers by.
    only_if_empty = only_if_empty || referenced ||
                    (scope.table.declared.partition_interval && obstacles["may_refuse_deletes"].flag());
    if (only_if_empty && any_row(db, own_rows(scope))) return std::nullopt;
    std::optional<RunChanges> changes = only_if_empty ? RunChanges{} : judge_rows(scope);
    if (!changes) return std::nullopt;
    const std::string name = db.quote(scope.part.name);
    db.run(sql_file("retention/postgres/drop_lock_timeout.sql"));
    // A foreign key has a copy of itself on each partition, which only detaching removes. That reads the referring
    // table while the parent is locked.
    if (referenced) {
      limit_statements(scope);
      db.run(fmt::format("ALTER TABLE {} DETACH PARTITION {}", db.quote(scope.part.ancestors.back().name), name));
    }
    db.run("DROP TABLE " + name);
    ebbkeep::postgres::yield_to_dumps(db);
    changes->dropped = {to_string(scope.part.name)};
    return changes;
  }

  // A DELETE that names only segments removes their batches without decompressing them.
  std::int64_t delete_segments(Removal& removal) const override {
    const Scope& scope = removal.scope();
    Connection& db = scope.session.db;
    const auto columns = scope.table.relation.hypertable.value().layout.value_or(Layout{}).segmentby;
    if (!columns || columns->empty()) return 0;
    constexpr int most_segments = 1000;
    const Key segment(Dialect::postgres, scope.table.relation, *columns);
    db.run(fmt::format("LOCK TABLE {} IN EXCLUSIVE MODE", db.quote(scope.part.name)));
    std::int64_t rows = 0;
    for (const Tuple& value :
         segment.fetch(db, fmt::format("{} GROUP BY {} HAVING bool_and({} IS TRUE) LIMIT {}", own_rows(scope),
                                       segment.columns(), scope.terms.expired, most_segments))) {
      rows += db.run(fmt::format("DELETE FROM {} WHERE ({}) = ({})", db.quote(scope.part.name), segment.columns(),
                                 join(value)))
                  .affected;
    }
    return rows;
  }
};

}  // namespace

const PartAccess& part_access() {
  static const PostgresParts access;
  return access;
}

}  // namespace ebbkeep::retention::postgres
