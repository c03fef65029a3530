#include <algorithm>

#include <fmt/core.h>

#include "core/text/text.h"
#include "core/text/type_name.h"
#include "drivers/db/owner_rights.h"
#include "drivers/retention/postgres/walk_shards.h"
#include "drivers/retention/removal.h"

namespace ebbkeep::retention::postgres {
namespace {

/// Whether fetching the backlog through the index would visit more pages than the heap has.
bool heap_is_cheaper(const Scope& scope) {
  const Row sample = scope.session.db
                         .rows(fmt::format("SELECT count(*), count(DISTINCT (ctid::text::point)[0]), "
                                           "pg_relation_size({}) / current_setting('block_size')::int "
                                           "FROM (SELECT ctid FROM {} ORDER BY {} LIMIT {}) s",
                                           scope.part.oid, scope.before_cutoff(), scope.terms.column, small_backlog))
                         .at(0);
  if (sample[0].integer() < small_backlog) return false;
  return estimated_backlog(scope) * sample[1].real() / sample[0].real() > sample[2].real();
}

bool has_compression(const Relation& table) {
  return table.hypertable && table.hypertable->layout;
}

/// Literals of one type as an array, which is far quicker to parse. Empty if one of them would need escaping.
std::string as_array(const std::vector<Tuple>& values) {
  const std::string& first = values.front().front();
  const std::size_t cast = first.find("'::");
  if (cast == std::string::npos || first.ends_with("]")) return "";
  const std::string_view suffix = std::string_view(first).substr(cast);
  std::string items;
  for (const Tuple& value : values) {
    const std::string_view literal = value.front();
    const std::size_t end = literal.find_first_of("'\"\\", 1);
    if (!literal.starts_with('\'') || end == std::string_view::npos || literal.substr(end) != suffix) return "";
    items.append(items.empty() ? "\"" : ",\"").append(literal.substr(1, end - 1)).append("\"");
  }
  return fmt::format("'{{{}}}{}[]", items, suffix);
}

/// Exported rows are told by a hash, which is a STABLE function, and Citus refuses those in a DELETE's own condition.
/// So a subquery chooses the rows by their key, and the condition is checked again on what was deleted.
std::int64_t erase_exported_from_shards(const Scope& scope, const OwnerRights& owner, const Change& change) {
  const Row counts =
      owner
          .rows(fmt::format(
              "WITH ebbkeep_gone AS (DELETE FROM {0} WHERE ({1}) IN (SELECT {1} FROM {0} WHERE {2}) RETURNING *) "
              "SELECT count(*) AS gone, count(*) FILTER (WHERE {2}) AS unchanged FROM ebbkeep_gone AS {3}",
              change.from, scope.row_key().columns(), change.where, scope.session.db.quote(change.table.name.name)))
          .at(0);
  if (counts["gone"].integer() != counts["unchanged"].integer()) {
    throw DatabaseError(Fault::conflict, "", "rows changed while they were being archived");
  }
  return counts["gone"].integer();
}

class PostgresRows final : public RowAccess {
 public:
  [[nodiscard]] std::unique_ptr<Walk> choose_walk(const Scope& scope) const override {
    if (scope.table.relation.distributed) return walk_shards(scope);
    if (!scope.part.time_index) {
      if (std::unique_ptr<Walk> by_groups = walk_groups(scope)) return by_groups;
    }
    return scope.part.heap && (!scope.part.time_index || heap_is_cheaper(scope)) ? walk_heap(scope) : walk_times(scope);
  }

  [[nodiscard]] std::string groups_query(const Scope& scope, const Groups& groups) const override {
    const ExpirySql& terms = scope.terms;
    const std::string column = groups.key.columns();
    const auto first = [&](const std::string& condition) {
      return fmt::format("(SELECT {0} FROM {1} ORDER BY {0} LIMIT 1)", column, scope.rows(condition));
    };
    const std::string old = all_of({column + " = ebbkeep_groups.ebbkeep_group", terms.column + " < " + terms.bound});
    return fmt::format(
        "WITH RECURSIVE ebbkeep_groups (ebbkeep_group, ebbkeep_n) AS (SELECT {0}, 1 UNION ALL "
        "SELECT {1}, ebbkeep_n + 1 FROM ebbkeep_groups WHERE ebbkeep_group IS DISTINCT FROM NULL AND ebbkeep_n < {2}) "
        "SELECT {3}, ebbkeep_old FROM (SELECT ebbkeep_group AS {4}, ebbkeep_n, "
        "(SELECT true FROM {5} ORDER BY {6} LIMIT 1) AS ebbkeep_old "
        "FROM ebbkeep_groups WHERE ebbkeep_group IS DISTINCT FROM NULL) s ORDER BY ebbkeep_n",
        first(groups.start), first(column + " > ebbkeep_groups.ebbkeep_group"), groups.limit, groups.key.select(),
        column, scope.rows(old), terms.column);
  }

  [[nodiscard]] Key::Field key_field(const Column& column) const override {
    const std::string name = quote_name(Dialect::postgres, column.name);
    // JSON spells a time the same under every DateStyle.
    if (is_temporal(column.time_kind)) return {name, "to_json(" + name + ") #>> '{}'", false, "::" + column.type};
    if (is_numeric(column.time_kind) || column.type == "uuid") return {name, name, false, "::" + column.type};
    const std::string cast = quote_text(Dialect::postgres, "::" + column.type);
    // A time within another type is printed with its zone's abbreviation, which can mean several zones.
    if (!is_text_type(column.type)) {
      return {name,
              fmt::format("CASE WHEN {0}::text::{1}::text <> {0}::text COLLATE \"C\" THEN '' "
                          "ELSE quote_literal({0}::text) || {2} END",
                          name, column.type, cast),
              true};
    }
    // A SQL_ASCII database can hold bytes that are no UTF-8, and that only hexadecimal gets to the client and back.
    return {name,
            fmt::format("CASE WHEN {0} IS NULL THEN NULL WHEN getdatabaseencoding() <> 'SQL_ASCII' THEN "
                        "quote_literal({0}) || {1} ELSE "
                        "'(convert_from(decode(' || quote_literal(encode(convert_to({0}, 'SQL_ASCII'), 'hex')) || "
                        "', $$hex$$), $$SQL_ASCII$$) COLLATE \"default\")' || {1} END",
                        name, cast),
            true};
  }

  // To IS NULL and IS NOT NULL, a composite value with some NULL fields is neither.
  [[nodiscard]] std::string is_null(const std::string& column) const override {
    return column + " IS NOT DISTINCT FROM NULL";
  }

  [[nodiscard]] std::string exactly(const Column& column, const std::string& value) const override {
    if (column.time_kind != TimeKind::none || column.type == "uuid") return value;
    return "(" + value + ")::text COLLATE \"C\"";
  }

  [[nodiscard]] std::string row_hash(const Relation& table) const override {
    std::vector<std::string> names;
    names.reserve(table.columns.size());
    for (const Column& column : table.columns) {
      // Citus allows only immutable functions in a DELETE, so there only plain types count, which can all be hashed.
      const bool plain = column.time_kind != TimeKind::none || column.type == "text" || column.type == "uuid" ||
                         column.type.starts_with("character");
      if (plain || !table.distributed) names.push_back(column.name);
    }
    const std::string row = "ROW(" + quote_names(Dialect::postgres, names) + ")";
    return table.distributed ? "hash_record(" + row + ")" : "hashtextextended(" + row + "::text, 0)";
  }

  [[nodiscard]] std::string among(std::string_view columns, const std::vector<Tuple>& values) const override {
    const bool composite = values.front().size() > 1;
    if (const std::string array = composite ? "" : as_array(values); !array.empty())
      return fmt::format("{} = ANY ({})", columns, array);
    std::vector<std::string> items;
    items.reserve(values.size());
    for (const Tuple& value : values) items.push_back("(" + join(value, ",") + ")");
    // A plain list of rows would be nested into an expression too deep for the server's stack.
    return fmt::format("({}) IN ({}{})", columns, composite ? "VALUES " : "", join(items, ","));
  }

  [[nodiscard]] bool archives_in_bulk() const override { return true; }
  [[nodiscard]] bool may_lock(const Relation& table) const override {
    return table.rights.update && !table.distributed;
  }

  [[nodiscard]] std::string lock_free_rows(const Scope& scope) const override {
    const Relation& table = scope.table.relation;
    if (scope.part.heap || !has_compression(table)) return may_lock(table) ? " FOR UPDATE SKIP LOCKED" : "";
    // Compressed rows cannot be locked one by one. Readers of the chunk go on.
    scope.session.db.run(fmt::format("LOCK TABLE {} IN EXCLUSIVE MODE", scope.session.db.quote(scope.part.name)));
    return "";
  }

  void lock_rows(Session& session, const Relation& table, const std::string& where) const override {
    Connection& db = session.db;
    const auto lock = [&](const std::string& from) {
      db.run(fmt::format("SELECT count(*) FROM (SELECT 1 FROM {} WHERE {} FOR UPDATE) s", from, where));
    };
    if (!has_compression(table)) return lock(db.quote(table.name));
    for (const Row& chunk : db.rows(fmt::format(
             "SELECT tableoid::regclass AS name, _timescaledb_functions.chunk_status(tableoid) & 1 AS compressed "
             "FROM (SELECT DISTINCT tableoid FROM {} WHERE {}) s",
             db.quote(table.name), where))) {
      const std::string& name = chunk["name"].text();
      chunk["compressed"].flag() ? void(db.run("LOCK TABLE " + name + " IN EXCLUSIVE MODE"))
                                 : lock(name + " AS " + db.quote(table.name.name));
    }
  }

  bool is_waited_for(Connection& db) const override {
    return db
        .value(
            "SELECT EXISTS (SELECT FROM pg_locks WHERE CASE WHEN NOT granted THEN pg_backend_pid() = ANY "
            "(pg_blocking_pids(pid)) END)")
        .flag();
  }

  [[nodiscard]] std::string latest() const override { return ""; }

  std::int64_t count_latest(Session& session, const std::string& from_where) const override {
    return session.db.value("SELECT count(*) FROM " + from_where).integer();
  }

  std::int64_t erase(Removal& removal, const Change& change) const override {
    const Scope& scope = removal.scope();
    Connection& db = scope.session.db;
    // Deleting one compressed row decompresses its whole batch, so no batch size keeps under the cap.
    if (has_compression(change.table)) db.run("SET LOCAL timescaledb.max_tuples_decompressed_per_dml_transaction = 0");
    const OwnerRights owner(db, scope.server, change.table, Access::remove);
    if (change.table.distributed && change.from == scope.part.from &&
        is_file_archive(scope.terms.expiry.archive_to.value_or("")))
      return erase_exported_from_shards(scope, owner, change);
    const std::string deletion = fmt::format("DELETE FROM {} WHERE {}", change.from, change.where);
    if (change.archive == nullptr) return owner.run(deletion);
    const OwnerRights archives_owner(db, scope.server, *change.archive, Access::write);
    const Row counts =
        (owner.confined() ? owner : archives_owner)
            .rows(fmt::format(
                "WITH ebbkeep_gone AS ({0} RETURNING {1}), ebbkeep_stored AS ("
                "INSERT INTO {2} ({1}) OVERRIDING SYSTEM VALUE SELECT {1} FROM ebbkeep_gone RETURNING 1) "
                "SELECT (SELECT count(*) FROM ebbkeep_gone) AS gone, (SELECT count(*) FROM ebbkeep_stored) AS stored",
                deletion, archived_columns(Dialect::postgres, change.table, *change.archive),
                db.quote(change.archive->name)))
            .at(0);
    return require_archived(counts["gone"].integer(), counts["stored"].integer(), *change.archive);
  }

  std::int64_t clear(Removal& removal, const Change& change, const std::string& column) const override {
    Connection& db = removal.scope().session.db;
    return OwnerRights(db, removal.scope().server, change.table, Access::write)
        .run(fmt::format("UPDATE {} SET {} = NULL WHERE {}", change.from, db.quote(column), change.where));
  }

  // Citus's workers commit durably as soon as the coordinator has, so a crash must not undo the coordinator's half.
  void commit_lazily(Session& session) const override {
    session.db.run(
        "SELECT set_config('synchronous_commit', 'off', true) WHERE current_setting('citus.version', true) IS NULL");
  }
};

}  // namespace

const RowAccess& row_access() {
  static const PostgresRows access;
  return access;
}

}  // namespace ebbkeep::retention::postgres
