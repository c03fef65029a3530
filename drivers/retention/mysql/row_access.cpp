#include <algorithm>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/text.h"
#include "core/text/type_name.h"
#include "drivers/retention/mysql/triggers.h"
#include "drivers/retention/removal.h"

namespace ebbkeep::retention::mysql {
namespace {

/// For a table with neither key nor time index, where nothing can say where a row is: each batch takes the
/// first expired rows that a scan meets.
class ScanWalk final : public Walk {
 public:
  std::optional<Window> next(const Scope& scope, std::int64_t limit) override {
    if (done_) return std::nullopt;
    const auto count = [&](const std::string& rows) {
      return scope.session.db.value(fmt::format("SELECT count(*) FROM (SELECT 1 FROM {}) s", rows)).integer();
    };
    // An exact limit stops the DELETE before it reaches the rows that the application is writing.
    const std::int64_t found = count(fmt::format("{} LIMIT {}", scope.rows(scope.terms.expired), limit));
    last_ = found < limit;
    return Window{.empty = found == 0, .first = found, .undated = last_ ? count(scope.rows(scope.terms.undated)) : 0};
  }

  void advance() override { done_ = last_; }
  void learn(const Window& /*window*/, std::int64_t deleted) override { done_ = done_ || deleted == 0; }

 private:
  bool last_ = false;
  bool done_ = false;
};

/// InnoDB stores rows in key order, and reaching one through the time index costs several times more than passing one.
bool key_is_cheaper(const Scope& scope) {
  const double backlog = estimated_backlog(scope);
  return backlog >= small_backlog && backlog * 4 > static_cast<double>(scope.table.relation.estimated_rows);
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

std::string indexed_table(const Connection& db, const Change& change) {
  return change.from + (change.index.empty() ? "" : db.sql().force_index(db.quote(change.index)));
}

std::string rows_of(const Connection& db, const Change& change) {
  return indexed_table(db, change) + " WHERE " + change.where;
}

/// An application that updates by a secondary index locks that first, and the row next. A DELETE goes the other way
/// round, and InnoDB ends such a deadlock by rolling back the smaller transaction, which is the application's. So
/// ebbkeep must never wait for an index entry. MariaDB can be told that; on MySQL the entries are locked beforehand.
std::string without_waiting(const Scope& scope, const Change& change, const std::string& statement) {
  // A long list of keys would be turned into a join, which scans.
  if (scope.server.mariadb)
    return "SET STATEMENT innodb_lock_wait_timeout = 0, in_predicate_conversion_threshold = 0 FOR " + statement;
  Connection& db = scope.session.db;
  const Index* const key = identifying_index(change.table);
  for (const Index& index : change.table.indexes) {
    if (key == nullptr || &index == key || !index.ordered || std::ranges::count(index.columns, "") > 0) continue;
    std::vector<std::string> columns = index.columns;
    std::ranges::copy_if(key->columns, std::back_inserter(columns),
                         [&](const std::string& name) { return std::ranges::count(index.columns, name) == 0; });
    std::vector<std::string> equal;
    equal.reserve(columns.size());
    for (const std::string& name : columns) equal.push_back(fmt::format("entry.{0} <=> batch.{0}", db.quote(name)));
    db.run(
        fmt::format("SELECT /*+ NO_MERGE(batch) */ count(*) FROM (SELECT {} FROM {}) batch STRAIGHT_JOIN {} entry "
                    "FORCE INDEX ({}) ON {} FOR UPDATE OF entry NOWAIT",
                    quote_names(Dialect::mysql, columns), rows_of(db, change), db.quote(change.table.name),
                    db.quote(index.name), join(equal, " AND ")));
  }
  return statement;
}

/// A scan of the table, instead of the change's index, would meet every row that is locked.
std::string delete_sql(const Scope& scope, const Change& change) {
  const Connection& db = scope.session.db;
  const std::string table = db.quote(change.table.name.name);
  if (change.limit != 0)
    return fmt::format("DELETE FROM {} WHERE {} LIMIT {}", change.from, change.where, change.limit);
  if (!change.order.empty())
    return fmt::format("DELETE FROM {} WHERE {} ORDER BY {}", change.from, change.where, change.order);
  // Oracle MySQL scans a small table in spite of FORCE INDEX. Its other hint is a comment, which a name could end.
  const std::string hint = fmt::format("INDEX({} {})", table, db.quote(change.index));
  if (!scope.server.mariadb && !change.index.empty() && hint.find("*/") == std::string::npos)
    return fmt::format("DELETE /*+ {} */ FROM {} WHERE {}", hint, change.from, change.where);
  // Only this form takes FORCE INDEX.
  return fmt::format("DELETE {} FROM {}", db.quote(change.table.name), rows_of(db, change));
}

void require_no_warning(Session& session) {
  if (const std::optional<Problem> doubt = schema_checks().predicate_warning(session)) throw Blocked(*doubt);
}

std::int64_t archive_and_delete(Removal& removal, const Change& change) {
  const Scope& scope = removal.scope();
  Connection& db = scope.session.db;
  const std::string deletion = without_waiting(scope, change, delete_sql(scope, change));
  // What this DELETE took could not be brought back, so its warnings are drawn out beforehand.
  if (scope.terms.reach && !change.table.transactional) {
    db.run(fmt::format("SELECT count(*) FROM (SELECT 1 FROM {} LIMIT {}) s", rows_of(db, change),
                       change.limit != 0 ? change.limit : INT64_MAX));
    require_no_warning(scope.session);
  }
  // The copy holds every row that the DELETE can take, so equal counts mean equal rows.
  const std::int64_t copied =
      change.archive == nullptr
          ? 0
          : copy_exactly(
                db, fmt::format("INSERT INTO {0} ({1}) SELECT {1} FROM {2}", db.quote(change.archive->name),
                                archived_columns(Dialect::mysql, change.table, *change.archive), rows_of(db, change)));
  std::int64_t rows = 0;
  while (true) {
    const std::int64_t deleted = db.run(deletion).affected;
    if (scope.terms.reach && change.table.transactional) require_no_warning(scope.session);
    ++removal.own_deletes.statements;
    removal.own_deletes.rows += deleted;
    rows += deleted;
    if (change.archive == nullptr) return rows;
    if (rows >= copied || deleted == 0 || change.order.empty()) return require_archived(rows, copied, *change.archive);
    // The server does not count a row that a cascade took before the DELETE came to it, and MySQL 9 stops there.
    if (db.rows("SELECT 1 FROM " + rows_of(db, change) + " LIMIT 1").empty()) return copied;
  }
}

/// Runs `change`, which sends `own_writes` statements that insert or update, and notes whether triggers ran more.
std::int64_t watching_triggers(Removal& removal, std::int64_t own_writes, const std::function<std::int64_t()>& change) {
  if (removal.triggers_wrote || removal.references().exposed_links().empty()) return change();
  const auto writes = [&] {
    return session_counters(removal.scope().session.db,
                            "WHERE Variable_name IN ('Com_insert', 'Com_insert_select', 'Com_update', "
                            "'Com_update_multi', 'Com_replace', 'Com_replace_select')");
  };
  const std::int64_t before = writes();
  const std::int64_t rows = change();
  removal.triggers_wrote = writes() - before > own_writes;
  return rows;
}

class MysqlRows final : public RowAccess {
 public:
  [[nodiscard]] std::unique_ptr<Walk> choose_walk(const Scope& scope) const override {
    if (scope.server.mariadb) scope.session.db.run("SET SESSION in_predicate_conversion_threshold = 0");
    if (!scope.part.time_index) {
      if (std::unique_ptr<Walk> by_groups = walk_groups(scope)) return by_groups;
    }
    const Index* key = identifying_index(scope.table.relation);
    if (key == nullptr) return scope.part.time_index ? walk_times(scope) : std::make_unique<ScanWalk>();
    const bool by_time =
        scope.part.time_index && (key->columns.front() == scope.terms.time.name || !key_is_cheaper(scope));
    return by_time ? walk_times(scope) : walk_keys(scope, key->name);
  }

  // This is a loose index scan. A correlated subquery gets no range, and would read the index again for each value.
  [[nodiscard]] std::string groups_query(const Scope& scope, const Groups& groups) const override {
    return fmt::format("SELECT {0}, MIN({1}) < {2} AS ebbkeep_old FROM {3} GROUP BY {4} ORDER BY {4} LIMIT {5}",
                       groups.key.select(), scope.terms.column, scope.terms.bound,
                       scope.rows(groups.start, groups.index), groups.key.columns(), groups.limit);
  }

  [[nodiscard]] Key::Field key_field(const Column& column) const override {
    const std::string name = quote_name(Dialect::mysql, column.name);
    const std::string_view type = base_type(column.type);
    if (is_among(type, "binary varbinary")) return {name, fmt::format("CONCAT('X''', HEX({}), '''')", name), true};
    // Some character sets do not come back from UTF-8 as they were.
    if (is_among(type, "char varchar"))
      return {name, fmt::format("CONCAT('_', CHARSET({0}), ' X''', HEX({0}), '''')", name), true};
    if (is_among(type, "float double")) return {name, "CAST(" + name + " AS DOUBLE)", true};
    if (is_among(type, "tinyint smallint mediumint int bigint decimal")) return {name, name + " + 0", true};
    // These sort by their number, and compare by it only with a number.
    if (!is_among(type, "bit enum set")) return {name, name};
    // A SET is compared as a double, which holds 53 bits.
    constexpr std::int64_t exact_members = 53;
    const std::string number = "CAST(" + name + " AS UNSIGNED)";
    return {type == "set" && std::ranges::count(column.type, ',') >= exact_members ? number : name, number, true};
  }

  // InnoDB matches a key by its stored bytes: an ENUM by its position, a CHAR with its padding, and on MariaDB a
  // BINARY(16) with a UUID.
  [[nodiscard]] bool spelt_alike(const Column& a, const Column& b) const override {
    if (is_scalar_of(a.type, "enum set") || is_scalar_of(b.type, "enum set")) return a.type == b.type;
    if (base_type(a.type) != base_type(b.type) && (a.counts_trailing_spaces || b.counts_trailing_spaces)) return false;
    return key_field({.type = a.type}).select == key_field({.type = b.type}).select;
  }

  [[nodiscard]] std::string exactly(const Column& column, const std::string& value) const override {
    return is_text_type(column.type) ? "CAST(CONVERT(" + value + " USING utf8mb4) AS BINARY)" : value;
  }

  [[nodiscard]] std::string row_hash(const Relation& table) const override {
    std::vector<std::string> values;
    values.reserve(table.columns.size());
    for (const Column& column : table.columns) {
      const std::string name = quote_name(Dialect::mysql, column.name);
      // CONCAT_WS skips NULL. A number or a time holds no comma. Any other value could run into the next one, so its
      // length comes first.
      values.push_back("ISNULL(" + name + ")");
      if (column.type.starts_with("float")) {
        values.push_back(fmt::format("CAST({} AS DOUBLE)", name));
      } else if (is_scalar_of(column.type, "mediumblob longblob mediumtext longtext json")) {
        // CAST and CONCAT_WS give NULL for more than max_allowed_packet.
        values.push_back(fmt::format(
            "LENGTH({0}), IF(LENGTH({0}) > 65535, CAST(SHA2({0}, 256) AS BINARY), CAST({0} AS BINARY))", name));
      } else {
        values.push_back(column.time_kind != TimeKind::none
                             ? name
                             : fmt::format("LENGTH(CAST({0} AS BINARY)), CAST({0} AS BINARY)", name));
      }
    }
    return fmt::format("CAST(CONV(LEFT(SHA2(CONCAT_WS(_binary ',', {}), 256), 15), 16, 10) AS SIGNED)", join(values));
  }

  [[nodiscard]] std::string among(std::string_view columns, const std::vector<Tuple>& values) const override {
    std::vector<std::string> items;
    items.reserve(values.size());
    for (const Tuple& value : values) items.push_back(value.size() > 1 ? "(" + join(value, ",") + ")" : value.front());
    return fmt::format("({}) IN ({})", columns, join(items, ","));
  }

  [[nodiscard]] bool archives_in_bulk() const override { return false; }
  [[nodiscard]] bool locks_beyond_window() const override { return true; }
  [[nodiscard]] bool may_lock(const Relation& table) const override {
    return table.rights.update || table.rights.remove;
  }
  [[nodiscard]] std::string lock_free_rows(const Scope& /*scope*/) const override { return " FOR UPDATE SKIP LOCKED"; }

  void lock_rows(Session& session, const Relation& table, const std::string& where) const override {
    session.db.run(
        fmt::format("SELECT count(*) FROM {} WHERE {} FOR UPDATE NOWAIT", session.db.quote(table.name), where));
  }

  // Under statement-based logging sessions run in REPEATABLE READ, where only a locking read sees the present.
  [[nodiscard]] std::string latest() const override { return " LOCK IN SHARE MODE"; }

  // Outside a SELECT, InnoDB locks whatever a subquery reads.
  std::int64_t count_latest(Session& session, const std::string& from_where) const override {
    session.db.run("SET @ebbkeep_count = (SELECT count(*) FROM " + from_where + ")");
    require_no_warning(session);
    return session.db.value("SELECT @ebbkeep_count").integer();
  }

  std::int64_t erase(Removal& removal, const Change& change) const override {
    return watching_triggers(removal, change.archive == nullptr ? 0 : 1,
                             [&] { return archive_and_delete(removal, change); });
  }

  std::int64_t clear(Removal& removal, const Change& change, const std::string& column) const override {
    Connection& db = removal.scope().session.db;
    // A column with ON UPDATE would otherwise take the present time, and so make its row young.
    std::string assignments = db.quote(column) + " = NULL";
    for (const Column& each : change.table.columns) {
      if (is_temporal(each.time_kind) && !each.generated && each.name != column)
        assignments += fmt::format(", {0} = {0}", db.quote(each.name));
    }
    const std::string update =
        fmt::format("UPDATE {} SET {} WHERE {}", indexed_table(db, change), assignments, change.where);
    return watching_triggers(removal, 1,
                             [&] { return db.run(without_waiting(removal.scope(), change, update)).affected; });
  }
};

}  // namespace

const RowAccess& row_access() {
  static const MysqlRows access;
  return access;
}

}  // namespace ebbkeep::retention::mysql
