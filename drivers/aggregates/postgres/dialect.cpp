#include "drivers/aggregates/dialect.h"

#include <fmt/core.h>

#include "core/text/append.h"
#include "core/text/text.h"
#include "drivers/aggregates/statements.h"
#include "drivers/state/publications.h"

namespace ebbkeep::postgres {
namespace {

void ask_schema(const Connection& db, const Server& server, Questions& questions, PlanEntry& entry) {
  const std::string& schema = entry.aggregate.relation.name.schema;
  const Problem denial{fmt::format("{} may not create it", server.user),
                       fmt::format("GRANT CREATE ON SCHEMA {} TO {}", db.quote(schema), db.quote(server.user))};
  questions.ask("SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = " + db.literal(schema),
                [&entry, denial](const Answer& answer) {
                  entry.lacks_schema = answer.value.null();
                  if (!entry.lacks_schema && !answer.value.flag()) entry.facts.problems.push_back(denial);
                });
}

/// A new aggregate belongs to the owner of the one that it replaces, or else of its source, whichever role runs this.
void ask_owner(const Connection& db, const Server& server, Questions& questions, PlanEntry& entry) {
  const Relation& old = entry.aggregate.relation;
  const PlanEntry* lowest = &entry;
  while (lowest->on_new_source()) lowest = lowest->below;
  const Relation& source = lowest->aggregate.declared_source.relation;
  questions.ask(fmt::format(fmt::runtime(sql_file("aggregates/postgres/aggregate_rights.sql")),
                            fmt::arg("owned", old.exists() ? old.oid : source.oid), fmt::arg("old", old.oid),
                            fmt::arg("schema", db.literal(old.name.schema)),
                            fmt::arg("needs_job", server.timescale == Timescale::full),
                            fmt::arg("name", db.literal(db.quote(old.name)))),
                [&entry](const Answer& answer) {
                  if (answer.value.null()) return;
                  entry.grants = answer.value.list();
                  if (!entry.grants.front().empty()) entry.new_owner = entry.grants.front();
                  entry.grants.erase(entry.grants.begin());
                });
}

std::vector<std::string> create_sql(const Session& session, const PlanEntry& entry, const ColumnClock& clock) {
  const AggregateDefinition& definition = entry.aggregate.declared.definition.value();
  const QualifiedName& source = entry.aggregate.declared_source.relation.name;
  const std::string name = session.db.quote(entry.aggregate.relation.name);
  if (entry.planned.form == Form::continuous) {
    return {fmt::format(
        "CREATE MATERIALIZED VIEW {} WITH (timescaledb.continuous, timescaledb.materialized_only = true) AS\n  {}\n"
        "  WITH NO DATA",
        name, continuous_query(session, definition, clock, source))};
  }
  // Groups may be NULL, so there is no key; a table in a publication needs some identity for its DELETEs.
  return {fmt::format("CREATE TABLE {} AS\n  {}\n  WITH NO DATA", name,
                      empty_rollup_query(session, definition, clock, session.db.quote(source))),
          fmt::format("ALTER TABLE {} ALTER bucket SET NOT NULL, REPLICA IDENTITY FULL", name),
          fmt::format("CREATE INDEX ON {} (bucket)", name)};
}

class PostgresAggregates final : public AggregateDialect {
 public:
  [[nodiscard]] std::string bucket_type(const TimeColumn& time, const Interval& /*width*/) const override {
    if (time.is_epoch()) return time.type == "integer" ? "integer" : "bigint";
    if (time.whole_days()) return "date";
    return time.kind == TimeKind::local ? "timestamp" : "timestamptz";
  }

  [[nodiscard]] Instant earliest_start(const TimeColumn& /*time*/) const override { return earliest_bucket; }

  [[nodiscard]] std::string fixed_bucket(const ColumnClock& clock, Instant origin, Duration width) const override {
    if (clock.time().whole_days()) {
      return fmt::format("{0} + ({1} - {0}) / {2} * {2}", clock.literal(origin), clock.column(),
                         width / std::chrono::days{1});
    }
    return fmt::format("date_bin({}, {}, {})", clock.length(from_duration(width)), clock.column(),
                       clock.literal(origin));
  }

  [[nodiscard]] std::string cast_epoch(const std::string& bucket, const std::string& type) const override {
    return fmt::format("({})::{}", bucket, type);
  }

  [[nodiscard]] std::string scan(const Session& session, const Relation& source, const TimeColumn& /*time*/,
                                 const std::string& condition) const override {
    return fmt::format("{} WHERE {}", session.db.quote(source.name), condition);
  }

  [[nodiscard]] std::string checksum(const std::vector<std::string>& columns) const override {
    return fmt::format(R"(sum(hashtextextended(ROW({})::text COLLATE "C", 0)))",
                       quote_names(Dialect::postgres, columns));
  }

  [[nodiscard]] std::string single_precision(const std::string& number) const override {
    return fmt::format("CAST({} AS real)", number);
  }

  void ask_rights(Session& session, const Server& server, Questions& questions, PlanEntry& entry) const override {
    const Relation& relation = entry.aggregate.relation;
    if (relation.kind != RelationKind::table) {
      if (const auto problem = publication_problem(session, relation.name.schema))
        entry.facts.problems.push_back(*problem);
    }
    ask_schema(session.db, server, questions, entry);
    ask_owner(session.db, server, questions, entry);
  }

  void answer_strictly(Session& session, Questions& questions) const override { questions.answer(session); }

  [[nodiscard]] std::vector<std::string> build_sql(Session& session, const PlanEntry& entry,
                                                   const std::vector<std::string>& drops,
                                                   const std::string& record) const override {
    const Connection& db = session.db;
    const ColumnClock clock(session, entry.facts.time.value());
    std::vector<std::string> sql = drops;
    if (entry.lacks_schema) {
      sql.push_back("CREATE SCHEMA IF NOT EXISTS " + db.quote(entry.aggregate.relation.name.schema) +
                    (entry.new_owner ? " AUTHORIZATION " + db.quote(*entry.new_owner) : ""));
    }
    if (entry.new_owner) sql.push_back("SET LOCAL ROLE " + db.quote(*entry.new_owner));
    append(sql, create_sql(session, entry, clock));
    append(sql, entry.grants);
    if (entry.planned.window) sql.push_back(job_sql(session, entry.server, entry.aggregate, entry.planned, clock));
    if (entry.new_owner) sql.emplace_back("SET LOCAL role TO DEFAULT");
    sql.push_back(record);
    return sql;
  }

  /// A group has its source column's type with its modifier. The result of an aggregate function has no modifier.
  ColumnTypes result_types(Session& session, const Aggregate& rollup, const std::string& query) const override {
    const AggregateDefinition& definition = *rollup.made();
    std::vector<std::string> fields;
    for (const AggregateColumn& column : definition.columns) {
      fields.push_back(fmt::format("pg_typeof(q.{0}) AS {0}", session.db.quote(column.name)));
    }
    const ReadScope scope(session.db);
    const Row row =
        session.db.row(fmt::format("SELECT {} FROM (SELECT) one LEFT JOIN ({}) q ON true", join(fields), query));
    ColumnTypes types;
    for (const AggregateColumn& column : definition.columns) {
      // A modifier on a computed column comes from a cast in the definition, so that column's type cannot change.
      if (rollup.relation.column(column.name)->type.find('(') == std::string::npos)
        types[column.name] = row[column.name].text();
    }
    for (const std::string& group : definition.group_by) {
      if (const Column* column = rollup.source.relation.column(group)) types[group] = column->type;
    }
    return types;
  }

  Value collation(Session& session, const Relation& table, const std::string& column) const override {
    return session.db.value(
        "SELECT nullif(attcollation, 0)::regcollation FROM pg_attribute WHERE attrelid = $1 AND attname = $2",
        {table.oid, column});
  }

  bool pinned_by_view(Session& session, const Relation& table, const std::string& column) const override {
    return session.db
        .value(
            "SELECT EXISTS (SELECT FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid "
            "WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass "
            "AND refobjid = $1 AND attname = $2)",
            {table.oid, column})
        .flag();
  }
};

}  // namespace

const AggregateDialect& aggregate_dialect() {
  static const PostgresAggregates dialect;
  return dialect;
}

}  // namespace ebbkeep::postgres
