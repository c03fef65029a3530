#include "drivers/state/records.h"

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/state/stored_periods.h"

namespace ebbkeep {
namespace {

/// `suffix` ends the query of each of the two tables. PostgreSQL cannot lock the nullable side of a join, but can lock
/// inside each side.
std::string entries_sql(const Session& session, const std::optional<QualifiedName>& only,
                        std::string_view suffix = "") {
  return fmt::format(
      "SELECT t.*, {0} AS applied_micros, r.time_column AS policy_column, r.time_unit AS policy_unit, "
      "r.time_zone AS policy_zone, r.retention, r.keep_where, r.archive_to "
      "FROM (SELECT * FROM {1}{3}{4}) t LEFT JOIN (SELECT * FROM {2}{3}{4}) r "
      "ON r.schema_name = t.schema_name AND r.table_name = t.table_name",
      session.db.micros("t.applied_at"), session.own("tables"), session.own("retention"),
      only ? " WHERE " + key_sql(session, *only) : "", suffix);
}

TimeDeclaration decode_time(const Value& column, const Value& unit, const Value& zone) {
  return stored_time(column.text(), unit.maybe_text(), zone.maybe_text());
}

RecordEntry decode_entry(const Row& row) {
  const Value& updated = row["conflict_update"];
  RecordEntry entry{{.name = row["name"].text(),
                     .time = decode_time(row["time_column"], row["time_unit"], row["time_zone"]),
                     .writes = {row["deferred_writes"].flag(), row["conflict"].list(),
                                updated.null() ? std::nullopt : std::optional(updated.list())},
                     .owns_compression_job = row["owns_compression_job"].flag(),
                     .owns_retention_job = row["owns_retention_job"].flag(),
                     .converting = row["converting"].flag(),
                     .author = row["author"].text(),
                     .origin = row["origin"].text(),
                     .former_authors = row["former_authors"].list(),
                     .applied_at = row["applied_micros"].instant()}};
  if (!row["policy_column"].null()) {
    entry.in_force = Expiry{.time = decode_time(row["policy_column"], row["policy_unit"], row["policy_zone"]),
                            .keep_where = row["keep_where"].maybe_text(),
                            .archive_to = row["archive_to"].maybe_text()};
    decode_periods(row["retention"].maybe_text(), *entry.in_force);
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
  return session.sql().now();
}

std::string key_sql(const Session& session, const QualifiedName& table, std::string_view alias) {
  return fmt::format("{0}schema_name = {1} AND {0}table_name = {2}", alias, session.db.literal(table.schema),
                     session.db.literal(table.name));
}

std::map<QualifiedName, RecordEntry> read_records(Session& session, const std::optional<QualifiedName>& only) {
  std::map<QualifiedName, RecordEntry> entries;
  for (const Row& row : session.db.rows(entries_sql(session, only))) {
    entries.emplace(QualifiedName{row["schema_name"].text(), row["table_name"].text()}, decode_entry(row));
  }
  return entries;
}

std::optional<RecordEntry> lock_entry(Session& session, const QualifiedName& table) {
  const std::vector<Row> rows = session.db.rows(entries_sql(session, table, session.sql().share_lock()));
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
      updates.push_back(column + " = " + session.sql().proposed(column));
    }
  }
  return fmt::format("INSERT INTO {} ({})\n  VALUES ({})\n {}", session.own(own_table), join(columns),
                     join(expressions), session.sql().upsert(key_columns, updates));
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
  values.insert(values.end(), {{"retention", db.literal(encode_periods(expiry))},
                               {"keep_where", db.literal(expiry.keep_where)},
                               {"archive_to", db.literal(expiry.archive_to)}});
  return upsert_sql(session, "retention", 2, values);
}

std::string advance_horizon_sql(const Session& session, const QualifiedName& table, std::string_view cutoff) {
  const std::string later =
      fmt::format("horizon = greatest({}.horizon, {})", session.own("horizons"), session.sql().proposed("horizon"));
  return fmt::format("INSERT INTO {} (schema_name, table_name, horizon) VALUES ({}, {}, {})\n {}",
                     session.own("horizons"), session.db.literal(table.schema), session.db.literal(table.name), cutoff,
                     session.sql().upsert({"schema_name", "table_name"}, {later}));
}

std::string record_run_sql(const Session& session, std::string_view task, std::string_view name, bool succeeded,
                           std::string_view summary) {
  const Connection& db = session.db;
  return upsert_sql(session, "runs", 2,
                    {{"name", db.literal(name)},
                     {"task", db.literal(task)},
                     {"finished_at", now_sql(session)},
                     {"succeeded", truth(succeeded)},
                     {"summary", db.literal(summary)}});
}

void record_run(Session& session, std::string_view task, std::string_view name, bool succeeded,
                std::string_view summary) {
  session.db.run(record_run_sql(session, task, name, succeeded, summary));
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
