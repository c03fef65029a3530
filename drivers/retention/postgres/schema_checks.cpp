#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/catalog/postgres/replica_identity.h"
#include "drivers/catalog/storage.h"
#include "drivers/db/time_sql.h"
#include "drivers/retention/dialect.h"
#include "drivers/retention/references.h"

namespace ebbkeep::retention::postgres {
namespace {

constexpr int sampled_bytes = 1 << 20;

class PostgresChecks final : public SchemaChecks {
 public:
  ForeignKeys foreign_keys(Session& session, const Server& /*server*/) const override {
    ForeignKeys found;
    for (const Row& row : session.db.rows(sql_file("retention/postgres/foreign_keys.sql"))) {
      found.keys.push_back({.name = row["name"].text(),
                            .child = {row["child_schema"].text(), row["child"].text()},
                            .parent = {row["parent_schema"].text(), row["parent"].text()},
                            .on_delete = row["on_delete"].text(),
                            .child_columns = row["child_columns"].list(),
                            .parent_columns = row["parent_columns"].list(),
                            .child_visible = row["visible"].flag(),
                            .compares_alike = row["alike"].flag(),
                            .child_readable = row["readable"].flag()});
    }
    for (const Row& row : session.db.rows(sql_file("retention/postgres/with_triggers.sql")))
      found.with_triggers.insert({row["schema"].text(), row["name"].text()});
    for (const Row& row : session.db.rows(sql_file("retention/postgres/relatives.sql"))) {
      found.relatives[{row["schema"].text(), row["name"].text()}].push_back(
          {{row["relative_schema"].text(), row["relative"].text()}, row["visible"].flag()});
    }
    return found;
  }

  // A key cascades through a trigger on the table that it refers to.
  [[nodiscard]] std::string cascades_query(const std::vector<const Relation*>& tables) const override {
    std::vector<std::string> oids;
    oids.reserve(tables.size());
    for (const Relation* table : tables) oids.push_back(std::to_string(table->oid));
    return fmt::format(
        "SELECT coalesce(sum(oid::bigint), 0) FROM pg_trigger WHERE tgrelid IN ({}) "
        "AND tgfoid = '\"RI_FKey_cascade_del\"'::regproc",
        join(oids));
  }

  std::vector<Row> columns(Session& session, const Relation& table) const override {
    return session.db.rows(
        fmt::format("SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
                    "WHERE attrelid = {} AND attrelid = to_regclass({}) AND attnum > 0 AND NOT attisdropped",
                    table.oid, session.db.literal(session.db.quote(table.name))));
  }

  std::optional<Problem> refused_change(Session& session, const References& references) const override {
    using ebbkeep::postgres::RowChange;
    std::map<RowChange, std::vector<const Relation*>> changed;
    for (const References::Link& link : references.links) {
      if (!link.changes_children()) continue;
      changed[link.followed() ? RowChange::deletes : RowChange::updates].push_back(
          &references.nodes[link.child].relation);
    }
    for (const auto& [change, tables] : changed) {
      const auto problems = ebbkeep::postgres::missing_replica_identities(session, tables, change);
      if (!problems.empty()) return problems.begin()->second;
    }
    return std::nullopt;
  }

  // An update that changes an indexed column is never HOT.
  [[nodiscard]] bool doubts_expiry(const Scope& scope) const override {
    return scope.session.db
        .value(
            "SELECT pg_stat_get_tuples_updated($1::oid) > "
            "CASE WHEN $2::boolean THEN pg_stat_get_tuples_hot_updated($1::oid) ELSE 0 END",
            {scope.part.oid, scope.part.time_index})
        .flag();
  }

  [[nodiscard]] std::unique_ptr<DeleteAudit> begin_audit(const Removal& removal) const override {
    return postgres::begin_audit(removal);
  }

  [[nodiscard]] std::string misreading_query(const PredicateTraits& traits) const override {
    if (!traits.may_print_floats) return "";
    return "SELECT 'extra_float_digits' FROM pg_settings WHERE name = 'extra_float_digits' AND reset_val::int < 1";
  }

  // In CASE no parentheses enclose the predicate, so one that would break out of them does not parse. With row security
  // off, a policy raises rather than hides rows. The table's own policies are checked elsewhere.
  [[nodiscard]] std::string predicate_query(const Session& session, const Relation& table,
                                            std::string_view predicate) const override {
    const std::string name = session.db.quote(table.name);
    return fmt::format(
        "SET LOCAL row_security = off; SELECT 1 FROM {} AS {} WHERE CASE WHEN {}\n THEN true ELSE true END LIMIT 0",
        table.row_security ? "(SELECT (NULL::" + name + ").*)" : (table.distributed ? "" : "ONLY ") + name,
        session.db.quote(table.name.name), predicate);
  }

  [[nodiscard]] Duration session_offset(Session& session, Instant instant) const override {
    return server_offset(session, instant);
  }

  [[nodiscard]] std::string clock_in(std::string_view zone) const override {
    return "now() AT TIME ZONE " + quote_text(Dialect::postgres, zone);
  }

  // A function may read rows that a policy hides, and only with row security off does the server raise instead.
  std::optional<Problem> expose_hidden_rows(Session& session, const Table& table, PredicateReach reach) const override {
    if (reach == PredicateReach::own_row) return std::nullopt;
    const bool exposed = !session.db
                              .rows(fmt::format("SELECT set_config('row_security', 'off', true) WHERE NOT "
                                                "row_security_active({0}::oid) AND NOT row_security_active({1}::oid)",
                                                table.relation.oid, table.archive.value_or(table.relation).oid))
                              .empty();
    if (exposed || reach != PredicateReach::anything) return std::nullopt;
    // Then the table itself could not be read. The locks tell what the transaction has read besides.
    const Value hiding = session.db.value(sql_file("retention/postgres/hiding_tables.sql"),
                                          {table.relation.oid, table.archive.value_or(table.relation).oid});
    if (hiding.null()) return std::nullopt;
    return Problem{"its SQL reads " + hiding.text() + ", whose row-level security may hide rows from ebbkeep",
                   "read them through a view of their owner's"};
  }

  // Pages from all over; where those are nearly empty, the first rows too.
  [[nodiscard]] std::string sample_values(const Session& session, const Relation& relation,
                                          const TimeColumn& time) const override {
    std::string first = values_sql(session, relation, time, "WHERE", "", sampled_rows);
    // Compressed rows cannot be sampled.
    if (relation.hypertable && relation.hypertable->layout) return first;
    const std::string pages = fmt::format("TABLESAMPLE SYSTEM (least(100, 100.0 * {} / greatest(({}), 1))) WHERE",
                                          sampled_bytes, size_query(session, relation));
    return fmt::format(
        "(WITH pages AS {} TABLE pages UNION ALL SELECT v FROM {} first WHERE (SELECT count(*) FROM pages) < 100)",
        values_sql(session, relation, time, pages, "", most_sampled), first);
  }

  [[nodiscard]] std::string sample_clause(double share) const override {
    return fmt::format(" TABLESAMPLE SYSTEM ({:.9f}) REPEATABLE (1)", share * 100);
  }
};

}  // namespace

const SchemaChecks& schema_checks() {
  static const PostgresChecks checks;
  return checks;
}

}  // namespace ebbkeep::retention::postgres
