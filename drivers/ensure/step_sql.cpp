#include "drivers/ensure/step_sql.h"

#include <map>

#include "core/plan/authorship.h"
#include "core/plan/planner.h"
#include "core/text/append.h"
#include "drivers/partition/settings.h"
#include "drivers/retention/declaration_check.h"
#include "drivers/state/records.h"
#include "drivers/timescale/ddl.h"
#include "drivers/timescale/job_horizon.h"

namespace ebbkeep {
namespace {

using Statements = std::vector<std::string>;

/// Migrated rows fire triggers, even disabled ones, so a conversion drops them and puts them back.
struct Triggers {
  Statements drop;
  Statements restore;
};

std::map<std::int64_t, Triggers> read_triggers(Session& session, const Catalog& catalog,
                                               const std::vector<Plan>& plans) {
  std::vector<std::string> oids;
  for (const Plan& plan : plans) {
    if (plan.step(StepKind::convert) != nullptr) oids.push_back(std::to_string(catalog.table(plan.name)->relation.oid));
  }
  std::map<std::int64_t, Triggers> triggers;
  if (oids.empty()) return triggers;
  const ReadScope scope(session.db);
  for (const Row& row : session.db.rows(sql_file("timescale/triggers.sql"), {json_list(oids)})) {
    Triggers& own = triggers[row[0].integer()];
    own.drop.push_back(row[1].text());
    append(own.restore, row[2].list());
  }
  return triggers;
}

Statements conversion_sql(const Table& table, const Step& step, const Triggers& triggers) {
  if (!step.copies_rows()) return hypertable_sql(table, table.relation.name, false);
  Statements sql{"SET LOCAL statement_timeout = 0"};
  append(sql, triggers.drop);
  append(sql, hypertable_sql(table, table.relation.name, true));
  append(sql, triggers.restore);
  return sql;
}

/// Of the declaration, which may be in error, it records only the author.
Statements stop_job_sql(const Session& session, const Server& server, const Table& table, const Step& step,
                        Record record) {
  const QualifiedName& name = table.relation.name;
  record.time = table.record ? table.record->time : TimeDeclaration{table.relation.hypertable.value().time_column};
  record.writes = table.record ? table.record->writes : WriteRule{};
  Statements sql{record_sql(session, name, record)};
  if (const std::optional<Expiry> in_force = at_least_the_job(table, table.in_force);
      in_force && in_force != table.in_force) {
    sql.push_back(in_force_sql(session, name, *in_force));
  }
  append(sql, job_horizon_sql(session, server, table));
  sql.push_back(job_sql(server, table, step));
  return sql;
}

void write_table_sql(const Session& session, const Server& server, const Table& table, const Triggers& triggers,
                     Plan& plan) {
  const TableDeclaration& declared = table.declared;
  const QualifiedName& name = table.relation.name;
  Record record = table.record.value_or(Record{});
  std::string stored = table.record ? record_sql(session, name, record) : "";
  record.name = declared.name;
  record.time = declared.expiry.time;
  record.writes = declared.writes;
  sign(record, fingerprint(declared), session.config);

  for (Step& step : plan.steps) {
    Statements& sql = step.sql;
    if (step.kind == StepKind::partition || step.kind == StepKind::create_partitions) continue;
    if (step.kind == StepKind::stop_job) {
      record.owns_retention_job = false;
      sql = stop_job_sql(session, server, table, step, record);
      stored.clear();
      continue;
    }
    const bool retention = step.kind == StepKind::retention;
    if (step.job == JobChange::add || step.job == JobChange::remove) {
      (retention ? record.owns_retention_job : record.owns_compression_job) = step.job == JobChange::add;
    }
    const std::optional<Hypertable>& live = table.relation.hypertable;
    if (retention && step.job == JobChange::none && live && !live->retention_job) record.owns_retention_job = false;
    // Whichever step is first to change the record stores it.
    if (std::string current = record_sql(session, name, record); current != stored) sql.push_back(stored = current);

    if (step.kind == StepKind::record) {
      if (!table.in_force && !declared.expiry.retention) sql.push_back(in_force_sql(session, name, declared.expiry));
      if (declared.partition_interval || std::holds_alternative<Replacement>(step.payload)) {
        sql.push_back(partition::record_settings_sql(session, table));
      }
      if (needs_clock(table, session.config)) append(sql, clock_sql(table));
    }
    if (step.kind == StepKind::convert) append(sql, conversion_sql(table, step, triggers));
    if (step.kind == StepKind::chunk_interval) sql.push_back(chunk_interval_sql(table));
    if (step.kind == StepKind::enable_compression) sql.push_back(layout_sql(name, declared.layout));
    if (retention && table.in_force != declared.expiry) sql.push_back(in_force_sql(session, name, declared.expiry));
    if (step.confirms_unit) sql.push_back(confirm_unit_sql(session, table));
    if (retention && (step.job == JobChange::alter || step.job == JobChange::remove)) {
      append(sql, job_horizon_sql(session, server, table));
    }
    if (step.job == JobChange::add) append(sql, clock_sql(table));
    if (step.job != JobChange::none) sql.push_back(job_sql(server, table, step));
  }
}

}  // namespace

void write_sql(Session& session, const Catalog& catalog, std::vector<Plan>& plans) {
  std::map<std::int64_t, Triggers> triggers = read_triggers(session, catalog, plans);
  for (Plan& plan : plans) {
    const Table& table = *catalog.table(plan.name);
    if (!plan.steps.empty()) write_table_sql(session, catalog.server, table, triggers[table.relation.oid], plan);
  }
}

}  // namespace ebbkeep
