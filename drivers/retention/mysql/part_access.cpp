#include <algorithm>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/text.h"
#include "drivers/catalog/mysql/snapshots.h"
#include "drivers/catalog/partitions.h"
#include "drivers/db/time_sql.h"
#include "drivers/retention/removal.h"
#include "drivers/state/schema.h"

namespace ebbkeep::retention::mysql {
namespace {

/// SQL that is true when a partition's bound is no later than `bound`, a literal of the time column. Empty unless the
/// partitioning expression is one that never falls as time goes on.
std::optional<std::string> at_most(const Connection& db, const Partition& partition, const std::string& end,
                                   const TimeColumn& time, const std::string& bound) {
  const std::string key = lower_case(partition.key.value_or(""));
  const std::string column = lower_case(time.name);
  const std::string value =
      end.find_first_not_of("0123456789", end.starts_with('-') ? 1 : 0) == std::string::npos ? end : db.literal(end);
  if (key == column)
    return fmt::format(fmt::runtime(is_temporal(time.kind) ? "{} <= CAST({} AS DATETIME(6))" : "{} <= {}"), value,
                       bound);
  for (const std::string_view function : {"to_days", "to_seconds", "year", "unix_timestamp"}) {
    const std::string call = fmt::format("{}({})", function, column);
    if (key == call || key == "floor(" + call + ")") return fmt::format("{} <= {}({})", value, function, bound);
  }
  return std::nullopt;
}

/// How many of the first partitions end by the bound.
std::size_t ending_by(Connection& db, const std::vector<Partition>& partitions, const TimeColumn& time,
                      const std::string& bound) {
  const auto ends = [&](const Partition& each) {
    const auto test = each.upper ? at_most(db, each, *each.upper, time, bound) : std::nullopt;
    return test && db.value("SELECT " + *test).flag();
  };
  return static_cast<std::size_t>(std::ranges::partition_point(partitions, ends) - partitions.begin());
}

/// Archiving copies long values, which a plain DELETE does not read.
std::string weight(const Connection& db, const Table& table, const ExpirySql& terms) {
  std::vector<std::string> sizes;
  for (const Column& column : table.relation.columns) {
    if (column.type.ends_with("blob") || column.type.ends_with("text") || column.type == "json") {
      sizes.push_back(fmt::format("coalesce(LENGTH({}), 0)", db.quote(column.name)));
    }
  }
  return terms.expiry.archive_to ? join(sizes, " + ") : "";
}

/// A drop takes a partition's rows from older snapshots too. A backup may lack expired rows, but not those whose
/// archive, dependents or aggregates it holds as they were before.
bool backups_need_rows(const Scope& scope) {
  const Expiry& expiry = scope.terms.expiry;
  const auto summarises = [&](const AggregateDeclaration& aggregate) {
    return aggregate.definition && scope.session.locate(aggregate.definition->source) == scope.table.relation.name;
  };
  return expiry.archive_to || !expiry.delete_with.empty() || !expiry.unlink.empty() ||
         std::ranges::any_of(scope.session.config.aggregates, summarises);
}

/// A BEFORE DELETE trigger may protect rows. Whoever declares `drop_partitions` has chosen to pass triggers by.
bool may_refuse_deletes(Connection& db, const Table& table) {
  return table.declared.partition_interval &&
         !db.rows(
                "SELECT 1 FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = DATABASE() AND "
                "EVENT_OBJECT_TABLE = $1 AND EVENT_MANIPULATION = 'DELETE' AND ACTION_TIMING = 'BEFORE'",
                {table.relation.name.name})
              .empty();
}

/// MariaDB's counter is the highest of its partitions', so it could fall back with the one that is about to go.
void keep_auto_increment(Connection& db, const Scope& scope) {
  const std::string& name = scope.table.relation.name.name;
  const Value column = db.value(
      "SELECT COLUMN_NAME FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() "
      "AND TABLE_NAME = $1 AND EXTRA LIKE '%auto_increment%'",
      {name});
  if (column.null()) return;
  const std::string table = db.quote(scope.table.relation.name);
  const std::string next =
      db.value(
            "SELECT AUTO_INCREMENT FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1",
            {name})
          .text();
  const auto holds_last_id = [&](const std::string& from) {
    return !db.rows(fmt::format("SELECT 1 FROM {} WHERE {} = {} - 1", from, db.quote(column.text()), next)).empty();
  };
  if (holds_last_id(table) && !holds_last_id(scope.part.from)) return;
  db.run(fmt::format("ALTER TABLE {} AUTO_INCREMENT = {}, ALGORITHM = INSTANT", table, next));
}

/// DDL commits at once, which would unlock the policy in force, so a second connection does the dropping.
std::optional<RunChanges> drop_partition(Removal& removal, bool only_if_empty) {
  const Scope& scope = removal.scope();
  const ExpirySql& terms = scope.terms;
  const std::unique_ptr<Connection> db = scope.session.connect();
  Session dropper{*db, scope.session.config, scope.session.stop};
  const std::string table = db->quote(scope.table.relation.name);
  const std::string& rows = scope.part.from;
  const auto any_row = [&](const std::string& condition) {
    return !db->rows(fmt::format("SELECT 1 FROM {} WHERE {} LIMIT 1", rows, condition)).empty();
  };
  // Under LOCK TABLES, SQL that reads other tables cannot run.
  only_if_empty = only_if_empty || terms.reads_other_rows() || may_refuse_deletes(*db, scope.table);
  const std::string stays = only_if_empty ? "true" : terms.expired + " IS NOT TRUE";
  const std::string census =
      fmt::format("SELECT count(*) AS total, count(CASE WHEN {} THEN 1 END) AS staying FROM {}", stays, rows);
  const auto started = std::chrono::steady_clock::now();
  Row count = db->row(census);
  if (count["staying"].integer() > 0) return std::nullopt;
  const auto census_took = std::chrono::steady_clock::now() - started;
  if (backups_need_rows(scope)) {
    if (const std::optional<std::string> snapshot = ebbkeep::mysql::lasting_snapshot(dropper)) {
      throw DatabaseError(Fault::lock_timeout, "", "it waits for " + *snapshot);
    }
  }

  // The whole table waits from here on, so a partition that is slow to read is judged again by its time index alone.
  const Duration patience = scope.session.config.limits.lock_timeout;
  const bool by_index =
      census_took * 2 > patience && scope.part.time_index && !terms.reach && !terms.time.format && !only_if_empty;
  const double seconds = std::chrono::duration<double>(patience).count();
  db->run(scope.server.mariadb ? fmt::format("SET max_statement_time = {}", seconds)
                               : fmt::format("SET max_execution_time = {:.0f}", seconds * 1000));
  // Without autocommit InnoDB locks the table too, which waits for prepared transactions whose client has gone.
  db->run("SET autocommit = 0, innodb_table_locks = 1; LOCK TABLES " + table + " WRITE; SET autocommit = 1");
  if (!by_index) count = db->row(census);
  if (by_index ? any_row(terms.column + " >= " + terms.bound) || any_row(terms.undated)
               : count["staying"].integer() > 0)
    return std::nullopt;
  if (terms.reach && schema_checks().predicate_warning(dropper)) return std::nullopt;
  // Under the server's setting for the old way of altering, a drop would copy the whole table.
  db->run(!scope.server.mariadb           ? "SET old_alter_table = 0"
          : scope.server.version < 110500 ? "SET max_statement_time = 0, alter_algorithm = 'DEFAULT'"
                                          : "SET max_statement_time = 0");

  if (scope.server.mariadb) keep_auto_increment(*db, scope);
  RunChanges changes{.deleted_rows = count["total"].integer(), .dropped = {to_string(scope.part.name)}};
  // One round trip, so that a kill cannot come between the drop and its entry in the history.
  db->run(fmt::format("ALTER TABLE {} DROP PARTITION {}; UNLOCK TABLES; {}", table, db->quote(scope.part.name),
                      removal.take_history_sql(dropper, changes)));
  return changes;
}

class MysqlParts final : public PartAccess {
 public:
  std::vector<Part> list(Session& session, const Server& server, const Table& table,
                         const ExpirySql& terms) const override {
    Part whole = whole_table(session, table);
    whole.weight = weight(session.db, table, terms);
    // On Galera no lock keeps out the writers of other nodes, so a drop could take a row that has just been kept.
    const std::vector<Partition> partitions = table.declared.drops_partitions() && !server.galera
                                                  ? list_partitions(session, table.relation)
                                                  : std::vector<Partition>{};
    if (partitions.empty() || !partitions[0].key) return {whole};

    const Column* const key = table.relation.column(*partitions[0].key, Dialect::mysql);
    const bool by_time = at_most(session.db, partitions[0], "0", terms.time, terms.bound).has_value();
    const std::size_t expired =
        ending_by(session.db, partitions, terms.time, cutoff_literal(session, terms.time, terms.last_cutoff));
    const std::size_t reached =
        by_time ? ending_by(session.db, partitions, terms.time, terms.bound) + 1 : partitions.size();
    // Only partitions that ebbkeep keeps are purged one by one.
    const bool separately = table.declared.partition_interval.has_value();
    std::vector<Part> parts;
    for (std::size_t i = 0; i < std::min(separately ? reached : expired, partitions.size()); ++i) {
      Part& part = parts.emplace_back(whole);
      part.name = partitions[i].name;
      part.from += fmt::format(" PARTITION ({})", session.db.quote(part.name));
      part.holds_rows = separately;
      part.bounded = i + 1 < partitions.size();  // A table cannot lose its last.
      part.droppable = part.wholly_expired = i < expired && part.bounded;
      if (!by_time && key != nullptr && key->is_integer()) part.id_column = key->name;
    }
    if (!separately) parts.push_back(whole);
    return parts;
  }

  // A DELETE's own metadata lock keeps the table as it is, and triggers can be hidden from the role.
  [[nodiscard]] bool lock(const Scope& /*scope*/, Manner /*manner*/) const override { return true; }

  [[nodiscard]] std::optional<RunChanges> drop(Removal& removal, bool only_if_empty) const override {
    std::optional<RunChanges> changes;
    needing_grant(removal.scope().server, "ALTER, DROP, LOCK TABLES",
                  [&] { changes = drop_partition(removal, only_if_empty); });
    return changes;
  }
};

}  // namespace

const PartAccess& part_access() {
  static const MysqlParts access;
  return access;
}

}  // namespace ebbkeep::retention::mysql
