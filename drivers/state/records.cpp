#include "drivers/state/records.h"

#include <fmt/core.h>

#include "core/text/text.h"

namespace ebbkeep {
namespace {

std::string entry_columns(const Session& session) {
  return "t.schema_name, t.table_name, t.name, t.time_column, t.time_unit, t.time_zone, t.deferred_writes, t.conflict, "
         "t.conflict_update, t.owns_compression_job, t.owns_retention_job, t.converting, t.author, t.origin, "
         "t.former_authors, " +
         session.db.micros("t.applied_at") +
         ", r.time_column, r.time_unit, r.time_zone, r.retention, r.keep_where, r.archive_to";
}

std::string entries_sql(const Session& session, const std::optional<QualifiedName>& only) {
  return fmt::format(
      "SELECT {} FROM {} t LEFT JOIN {} r ON r.schema_name = t.schema_name AND r.table_name = t.table_name{}",
      entry_columns(session), session.own("tables"), session.own("retention"),
      only ? " WHERE " + key_sql(session, *only, "t.") : "");
}

TimeDeclaration decode_time(const Value& column, const Value& unit, const Value& zone) {
  return stored_time(column.text(), unit.maybe_text(), zone.maybe_text());
}

RecordEntry decode_entry(const Row& row) {
  RecordEntry entry{
      {.name = row[2].text(),
       .time = decode_time(row[3], row[4], row[5]),
       .writes = {row[6].flag(), row[7].list(), row[8].null() ? std::nullopt : std::optional(row[8].list())},
       .owns_compression_job = row[9].flag(),
       .owns_retention_job = row[10].flag(),
       .converting = row[11].flag(),
       .author = row[12].text(),
       .origin = row[13].text(),
       .former_authors = row[14].list(),
       .applied_at = row[15].instant()}};
  if (!row[16].null()) {
    entry.in_force = Expiry{decode_time(row[16], row[17], row[18]),
                            row[19].null() ? std::nullopt : std::optional(parse_interval(row[19].text())),
                            row[20].maybe_text(), row[21].maybe_text()};
  }
  return entry;
}

Assignments keyed_time(const Connection& db, const QualifiedName& table, const TimeDeclaration& time) {
  return {{"schema_name", db.literal(table.schema)},
          {"table_name", db.literal(table.name)},
          {"time_column", db.literal(time.column)},
          {"time_unit", db.literal(stored_unit(time))},
          {"time_zone", db.literal(time.zone)}};
}

std::string truth(bool flag) {
  return flag ? "true" : "false";
}

}  // namespace

std::string now_sql(const Session& session) {
  return session.postgres() ? "clock_timestamp()" : "NOW(6)";
}

std::string key_sql(const Session& session, const QualifiedName& table, std::string_view alias) {
  return fmt::format("{0}schema_name = {1} AND {0}table_name = {2}", alias, session.db.literal(table.schema),
                     session.db.literal(table.name));
}

std::map<QualifiedName, RecordEntry> read_records(Session& session, const std::optional<QualifiedName>& only) {
  std::map<QualifiedName, RecordEntry> entries;
  for (const Row& row : session.db.rows(entries_sql(session, only))) {
    entries.emplace(QualifiedName{row[0].text(), row[1].text()}, decode_entry(row));
  }
  return entries;
}

std::optional<RecordEntry> lock_entry(Session& session, const QualifiedName& table) {
  // PostgreSQL cannot lock the nullable side of a join, but can lock inside each side.
  const std::vector<Row> rows = session.db.rows(
      session.postgres() ? fmt::format("SELECT {0} FROM (SELECT * FROM ebbkeep.tables WHERE {1} FOR SHARE) t "
                                       "LEFT JOIN (SELECT * FROM ebbkeep.retention WHERE {1} FOR SHARE) r ON true",
                                       entry_columns(session), key_sql(session, table))
                         : entries_sql(session, table) + " LOCK IN SHARE MODE");
  return rows.empty() ? std::nullopt : std::optional(decode_entry(rows.front()));
}

void claim_entry(Session& session, const QualifiedName& table) {
  session.db.run(fmt::format("SELECT 1 FROM {} WHERE {} FOR UPDATE", session.own("tables"), key_sql(session, table)));
}

std::string upsert_sql(const Session& session, std::string_view own_table, std::size_t keys,
                       const Assignments& values) {
  std::vector<std::string> columns;
  std::vector<std::string> expressions;
  std::vector<std::string> key_columns;
  std::vector<std::string> updates;
  for (const auto& [column, expression] : values) {
    columns.push_back(column);
    expressions.push_back(expression);
    if (key_columns.size() < keys) {
      key_columns.push_back(column);
    } else {
      updates.push_back(session.postgres() ? fmt::format("{0} = excluded.{0}", column)
                                           : fmt::format("{0} = VALUES({0})", column));
    }
  }
  return fmt::format(
      "INSERT INTO {} ({})\n  VALUES ({})\n  {} {}", session.own(own_table), join(columns), join(expressions),
      session.postgres() ? "ON CONFLICT (" + join(key_columns) + ") DO UPDATE SET" : "ON DUPLICATE KEY UPDATE",
      join(updates));
}

std::string record_sql(const Session& session, const QualifiedName& table, const Record& record) {
  const Connection& db = session.db;
  const auto& updated = record.writes.conflict_update;
  Assignments values = keyed_time(db, table, record.time);
  values.insert(values.end(), {{"name", db.literal(record.name)},
                               {"deferred_writes", truth(record.writes.deferred)},
                               {"conflict", db.literal(json_list(record.writes.conflict))},
                               {"conflict_update", updated ? db.literal(json_list(*updated)) : "NULL"},
                               {"owns_compression_job", truth(record.owns_compression_job)},
                               {"owns_retention_job", truth(record.owns_retention_job)},
                               {"author", db.literal(record.author)},
                               {"origin", db.literal(record.origin)},
                               {"former_authors", db.literal(json_list(record.former_authors))},
                               {"applied_at", now_sql(session)}});
  return upsert_sql(session, "tables", 2, values);
}

std::string in_force_sql(const Session& session, const QualifiedName& table, const Expiry& expiry) {
  const Connection& db = session.db;
  Assignments values = keyed_time(db, table, expiry.time);
  values.insert(values.end(), {{"retention", expiry.retention ? db.literal(to_string(*expiry.retention)) : "NULL"},
                               {"keep_where", db.literal(expiry.keep_where)},
                               {"archive_to", db.literal(expiry.archive_to)}});
  return upsert_sql(session, "retention", 2, values);
}

std::string advance_horizon_sql(const Session& session, const QualifiedName& table, std::string_view cutoff) {
  return fmt::format("INSERT INTO {} (schema_name, table_name, horizon) VALUES ({}, {}, {})\n  {}",
                     session.own("horizons"), session.db.literal(table.schema), session.db.literal(table.name), cutoff,
                     session.postgres() ? "ON CONFLICT (schema_name, table_name) DO UPDATE SET horizon = "
                                          "greatest(horizons.horizon, excluded.horizon)"
                                        : "ON DUPLICATE KEY UPDATE horizon = GREATEST(horizon, VALUES(horizon))");
}

void record_run(Session& session, std::string_view task, std::string_view name, bool succeeded,
                std::string_view summary) {
  session.db.run(upsert_sql(session, "runs", 2,
                            {{"name", "$1"},
                             {"task", "$2"},
                             {"finished_at", now_sql(session)},
                             {"succeeded", truth(succeeded)},
                             {"summary", "$3"}}),
                 {name, task, summary});
}

std::vector<LastRun> read_runs(Session& session) {
  std::vector<LastRun> runs;
  for (const Row& row :
       session.db.rows(fmt::format("SELECT name, task, {}, succeeded, summary FROM {} ORDER BY name, task",
                                   session.db.micros("finished_at"), session.own("runs")))) {
    runs.push_back({row[0].text(), row[1].text(), row[2].instant(), row[3].flag(), row[4].text()});
  }
  return runs;
}

}  // namespace ebbkeep
