#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "core/purge/predicate.h"
#include "core/text/ascii.h"
#include "core/text/text.h"
#include "drivers/catalog/mysql/grants.h"
#include "drivers/db/mysql/warnings.h"
#include "drivers/retention/dialect.h"
#include "drivers/retention/mysql/triggers.h"

namespace ebbkeep::retention::mysql {
namespace {

constexpr std::string_view users_databases = "NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')";

bool recorded_elsewhere(Connection& db, const QualifiedName& table) {
  if (table.schema.empty()) return false;
  const auto records = [&](const Row& row) {
    return !db.rows(fmt::format("SELECT 1 FROM {} WHERE table_name = $1",
                                db.quote(QualifiedName{table.schema, row[0].text()})),
                    {table.name})
                .empty();
  };
  return std::ranges::any_of(db.rows("SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = $1 AND "
                                     "TABLE_NAME LIKE '%ebbkeep_tables'",
                                     {table.schema}),
                             records);
}

class MysqlChecks final : public SchemaChecks {
 public:
  // Separate queries, because MariaDB joins these views very slowly.
  ForeignKeys foreign_keys(Session& session, const Server& server) const override {
    Connection& db = session.db;
    const auto table = [&](const Value& schema, const Value& name) {
      return QualifiedName{schema.text() == server.database ? "" : schema.text(), name.text()};
    };
    std::map<std::pair<QualifiedName, std::string>, ForeignKey> keys;
    for (const Row& row : db.rows(fmt::format(
             "SELECT TABLE_SCHEMA AS child_schema, TABLE_NAME AS child, CONSTRAINT_NAME AS name, "
             "REFERENCED_TABLE_SCHEMA AS parent_schema, "
             "REFERENCED_TABLE_NAME AS parent, COLUMN_NAME AS child_column, REFERENCED_COLUMN_NAME AS parent_column "
             "FROM information_schema.KEY_COLUMN_USAGE WHERE REFERENCED_TABLE_NAME IS NOT NULL AND TABLE_SCHEMA {} "
             "ORDER BY ORDINAL_POSITION",
             users_databases))) {
      // A rule that stays hidden is taken to be the one that can do harm.
      const ForeignKey blank{.name = row["name"].text(),
                             .child = table(row["child_schema"], row["child"]),
                             .parent = table(row["parent_schema"], row["parent"]),
                             .on_delete = "CASCADE"};
      ForeignKey& key = keys.try_emplace({blank.child, blank.name}, blank).first->second;
      key.child_columns.push_back(row["child_column"].text());
      key.parent_columns.push_back(row["parent_column"].text());
    }
    ForeignKeys found{.triggers = list_triggers(db, TriggersOf::database)};
    for (const auto& [host, trigger] : found.triggers) {
      if (trigger.event == "DELETE") found.with_triggers.insert({"", host});
    }
    if (keys.empty()) return found;
    for (const Row& row :
         db.rows(fmt::format("SELECT CONSTRAINT_SCHEMA AS child_schema, TABLE_NAME AS child, CONSTRAINT_NAME AS name, "
                             "DELETE_RULE AS action "
                             "FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA {}",
                             users_databases))) {
      const auto key = keys.find({table(row["child_schema"], row["child"]), row["name"].text()});
      if (key != keys.end())
        key->second.on_delete = row["action"].text() == "NO ACTION" ? "RESTRICT" : row["action"].text();
    }
    std::set<QualifiedName> parents;
    for (auto& [name, key] : keys) {
      key.child_recorded_elsewhere = key.parent.schema.empty() && recorded_elsewhere(db, key.child);
      if (key.cascades()) parents.insert(key.parent);
      found.keys.push_back(std::move(key));
    }
    // The server shows the keys of only those tables on which the user has a privilege.
    for (const QualifiedName& parent : parents) {
      const std::optional<Failure> failure =
          failure_of([&] { db.run(fmt::format("SELECT * FROM {} LIMIT 0", db.quote(parent))); });
      if (failure && failure->fault == Fault::privilege) found.out_of_sight.insert(parent);
    }
    return found;
  }

  [[nodiscard]] std::string cascades_query(const std::vector<const Relation*>& /*tables*/) const override {
    return "SELECT CONCAT(count(*), ' ', coalesce(sum(CRC32(CONCAT(TABLE_NAME, CONSTRAINT_NAME))), 0)) FROM "
           "information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = DATABASE() AND DELETE_RULE = "
           "'CASCADE'";
  }

  // MariaDB opens every table of a database to list its keys.
  Duration cascades_trusted_for(Session& session, const Server& server) const override {
    constexpr std::int64_t many_tables = 50;
    return std::chrono::seconds{server.mariadb && std::ssize(session.db.rows("SHOW TABLES")) > many_tables ? 1 : 0};
  }

  std::vector<Row> columns(Session& session, const Relation& table) const override {
    return session.db.rows("SHOW COLUMNS FROM " + session.db.quote(table.name));
  }

  // The catalog leaves out the columns on which the role has no right. The table's definition has a line for each.
  std::optional<Problem> hidden_columns(Session& session, const Server& server, const Relation& table) const override {
    const std::string name = session.db.quote(table.name);
    std::string definition;
    const auto failure = failure_of([&] { definition = session.db.row("SHOW CREATE TABLE " + name)[1].text(); });
    if (failure && failure->fault != Fault::privilege) throw std::runtime_error(failure->message);
    const auto is_column = [](std::string_view line) { return line.starts_with("  `") || line.starts_with("  \""); };
    if (!failure && std::ranges::count_if(split_at(definition, '\n'), is_column) <= std::ssize(table.columns))
      return std::nullopt;
    return Problem{"ebbkeep cannot read every column of " + to_string(table.name) + ", so its archive would lose some",
                   fmt::format("GRANT SELECT ON {} TO {}", name, server.user)};
  }

  // Galera makes a write on one node conflict with a DELETE on another only if they share a row, or a foreign key
  // joins their rows.
  std::optional<Problem> unguarded_hold(Session& session, const Server& server, const ForeignKeys& keys,
                                        const Table& table) const override {
    if (!server.galera || session.db.row("SHOW STATUS LIKE 'wsrep_cluster_size'")[1].integer() == 1)
      return std::nullopt;
    std::string conditions;
    for (const Expiry& policy : {table.declared.expiry, table.in_force.value_or(Expiry{})}) {
      conditions += policy.keep_where.value_or("") + "\n";
      for (const RetentionRule& rule : policy.rules) conditions += rule.where + "\n";
    }
    const QualifiedName& own = table.relation.name;
    for (const Row& row : session.db.rows(
             fmt::format("SELECT TABLE_NAME AS name FROM information_schema.TABLES WHERE TABLE_SCHEMA {0} UNION "
                         "SELECT ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA {0}",
                         users_databases))) {
      const std::string& name = row["name"].text();
      const auto joins = [&](const ForeignKey& key) {
        return (key.parent == own && key.child.name == name) || (key.child == own && key.parent.name == name);
      };
      if (name == own.name || !names_column(conditions, name) || table.relation.column(name) != nullptr ||
          std::ranges::any_of(keys.keys, joins))
        continue;
      return Problem{fmt::format("{} decides which rows of {} are kept, and Galera cannot lock rows across nodes", name,
                                 to_string(own)),
                     "join the two tables by a foreign key, or keep the hold in a column of the row itself"};
    }
    return std::nullopt;
  }

  // The server shows the keys of only those tables on which the user has a privilege. MariaDB shows their triggers too.
  [[nodiscard]] bool doubts_expiry(const Scope& scope) const override {
    Connection& db = scope.session.db;
    const auto follows_updates = [&](const Row& column) {
      return lower_case(column["Field"].text()) == lower_case(scope.terms.time.name) &&
             lower_case(column["Extra"].text()).find("on update") != std::string::npos;
    };
    return std::ranges::any_of(columns(scope.session, scope.table.relation), follows_updates) ||
           ebbkeep::mysql::lacks_privilege(db, scope.server.mariadb ? "DELETE" : "TRIGGER",
                                           ebbkeep::mysql::GrantedOn::all_tables);
  }

  [[nodiscard]] std::unique_ptr<DeleteAudit> begin_audit(const Removal& removal) const override {
    return mysql::begin_audit(removal);
  }

  // In CASE no parentheses enclose the predicate, so one that would break out of them does not parse. An empty
  // subquery is enough to tell the predicate's type.
  [[nodiscard]] std::string predicate_query(const Session& session, const Relation& table,
                                            std::string_view predicate) const override {
    return fmt::format(
        "SELECT 1 FROM {0} WHERE CASE WHEN {1}\n THEN true ELSE true END LIMIT 0; "
        "SELECT CHARSET((SELECT ({1}\n) FROM {0} WHERE false))",
        session.db.quote(table.name), predicate);
  }

  // ebbkeep's own SQL does not work in these modes. Its sessions take on the others that change an expression.
  [[nodiscard]] std::string misreading_query(const PredicateTraits& traits) const override {
    std::string cases;
    for (const auto& [mode, matters] : {std::pair{"ORACLE", traits.calls_or_concatenates},
                                        {"EMPTY_STRING_IS_NULL", traits.has_empty_text},
                                        {"PAD_CHAR_TO_FULL_LENGTH", traits.may_read_padded_text}}) {
      if (matters) cases += fmt::format(" WHEN FIND_IN_SET('{0}', @@global.sql_mode) THEN 'sql_mode {0}'", mode);
    }
    return cases.empty() ? "" : "SELECT CASE" + cases + " END";
  }

  [[nodiscard]] Duration session_offset(Session& /*session*/, Instant /*instant*/) const override { return {}; }

  [[nodiscard]] std::string clock_in(std::string_view zone) const override {
    return fmt::format("CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', {})",
                       zone.empty() ? "@@global.time_zone" : quote_text(Dialect::mysql, zone));
  }

  std::optional<Problem> deleting_trigger(Session& session, const Server& server,
                                          const References& references) const override {
    return mysql::deleting_trigger(session, server, references);
  }

  std::optional<Problem> predicate_warning(Session& session) const override {
    const std::map<std::int64_t, std::string> warnings = ebbkeep::mysql::value_warnings(session.db);
    if (warnings.empty()) return std::nullopt;
    return Problem{"keep_where or a rule cannot be read for every row: " + warnings.begin()->second,
                   "correct it, or that row"};
  }

  // The server cannot sample. A large table is read at even steps of a numbered key, or else at both ends.
  [[nodiscard]] std::string sample_values(const Session& session, const Relation& relation,
                                          const TimeColumn& time) const override {
    constexpr int small_table = 10 * sampled_rows;
    constexpr int steps = 10;
    const Index* const key = relation.primary_key();
    const Column* const leading = key == nullptr ? nullptr : relation.column(key->columns.front());
    if (leading == nullptr || relation.estimated_rows <= small_table) {
      return values_sql(session, relation, time, "WHERE", "", 2 * small_table);
    }
    const std::string id = session.db.quote(leading->name);
    const std::string order = "ORDER BY " + id;
    std::vector<std::string> parts;
    for (int step = 0; step < steps; ++step) {
      const std::string from =
          !leading->is_integer()
              ? "WHERE"
              : fmt::format("WHERE {0} >= (SELECT CAST(min({0}) * {2} + max({0}) * {3} AS DECIMAL(20)) FROM {1}) AND",
                            id, session.db.quote(relation.name), 1 - (step + 0.5) / steps, (step + 0.5) / steps);
      const bool backwards = !leading->is_integer() && step % 2 == 1;
      parts.push_back(
          values_sql(session, relation, time, from, order + (backwards ? " DESC" : ""), sampled_rows / steps));
    }
    return "(" + join(parts, " UNION ALL ") + ")";
  }
};

}  // namespace

const SchemaChecks& schema_checks() {
  static const MysqlChecks checks;
  return checks;
}

}  // namespace ebbkeep::retention::mysql
