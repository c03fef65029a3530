#include "drivers/aggregates/aggregate_state.h"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>

#include "core/text/append.h"
#include "core/text/text.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

std::string time_sql(const Session& session, const std::optional<Instant>& time) {
  return time ? session.db.time_literal(*time) : "NULL";
}

Assignments keyed(const Session& session, const QualifiedName& aggregate, const std::string& name) {
  const Connection& db = session.db;
  return {{"schema_name", db.literal(aggregate.schema)},
          {"table_name", db.literal(aggregate.name)},
          {"name", db.literal(name)}};
}

/// A command that only reads may meet a format from before `aggregate_details`.
std::string records_sql(const Session& session, const std::string& names, bool has_details) {
  std::vector<std::string> columns{"a.*"};
  const auto add_times = [&](std::initializer_list<const char*> times) {
    for (const char* time : times) columns.push_back(fmt::format("{} AS {}_us", session.db.micros(time), time));
  };
  add_times({"applied_at", "whole_from", "open_from", "refreshed_to", "last_refresh", "retry_at"});
  std::string from = session.own("aggregates") + " a";
  if (has_details) {
    const std::string details = session.own("aggregate_details");
    add_times({"recheck_from", "recheck_at", "oldest_row", "ahead_of_job_at", "final_until", "kept_until"});
    columns.push_back(fmt::format("bucket_zone, uncounted_writes, final_rows, (SELECT {} FROM {} r) AS rest_until_us",
                                  session.db.micros("max(r.rest_until)"), details));
    from += fmt::format(" LEFT JOIN {} d USING (schema_name, table_name)", details);
  }
  return fmt::format(
      "SELECT {}, EXISTS (SELECT 1 FROM {} l WHERE l.schema_name = a.schema_name AND "
      "l.table_name = a.table_name) AS invalidated FROM {} WHERE a.table_name IN ({})",
      join(columns), session.own("late_buckets"), from, names);
}

AggregateDefinition decode_definition(const Row& row) {
  AggregateDefinition definition{row["source"].text(), parse_interval(row["bucket"].text()), row["group_by"].list()};
  const std::vector<std::string> expressions = row["expressions"].list();
  for (const std::string& name : row["column_names"].list()) {
    definition.columns.push_back({name, expressions.at(definition.columns.size())});
  }
  if (row.has("bucket_zone")) definition.zone = row["bucket_zone"].maybe_text();
  return definition;
}

AggregateRecord decode_record(const Row& row) {
  const auto text = [&](std::string_view column) { return row[column].maybe_text().value_or(""); };
  const auto time = [&](const std::string& column) { return row[column + "_us"].maybe_instant(); };
  AggregateRecord record{
      .entry = {.name = text("name"),
                .time = {text("time_column"), parse_time_unit(text("time_unit")), row["time_zone"].maybe_text()},
                .author = text("author"),
                .origin = text("origin"),
                .applied_at = time("applied_at").value_or(Instant{})},
      .source = {text("source_schema"), text("source_table")},
      .filled = row["filled"].flag(),
      .whole_from = time("whole_from"),
      .last_refresh = time("last_refresh"),
      .retry_at = time("retry_at"),
      .invalidated = row["invalidated"].flag()};
  if (!row["bucket"].null()) record.definition = decode_definition(row);
  if (!row["start_offset"].null()) {
    record.policy = {parse_interval(text("start_offset")), parse_interval(text("end_offset")),
                     parse_interval(text("schedule_interval"))};
  }
  if (!row["former_authors"].null()) record.entry.former_authors = row["former_authors"].list();
  if (const std::optional<Instant> open_from = time("open_from"))
    record.progress = {*open_from, time("refreshed_to").value()};
  if (row.has("recheck_at_us")) {
    record.uncounted_writes = row["uncounted_writes"].maybe_integer().value_or(0);
    record.kept_until = time("kept_until");
    record.final_count = {time("final_until"), row["final_rows"].maybe_integer()};
    record.recheck = {time("recheck_from"), time("recheck_at"), time("oldest_row")};
    record.ahead_of_job_at = time("ahead_of_job_at");
    record.rechecks_rest_until = time("rest_until");
  }
  return record;
}

Assignments source_assignments(const Session& session, const QualifiedName& source, const TimeDeclaration& time) {
  const Connection& db = session.db;
  return {{"source_schema", db.literal(source.schema)},
          {"source_table", db.literal(source.name)},
          {"time_column", db.literal(time.column)},
          {"time_unit", time.unit ? db.literal(to_string(*time.unit)) : "NULL"},
          {"time_zone", db.literal(time.zone)}};
}

Assignments definition_assignments(const Session& session, const std::optional<AggregateDefinition>& definition) {
  const Connection& db = session.db;
  if (!definition) return {{"bucket", "NULL"}};
  std::vector<std::string> names;
  std::vector<std::string> expressions;
  for (const AggregateColumn& column : definition->columns) {
    names.push_back(column.name);
    expressions.push_back(column.expression);
  }
  return {{"source", db.literal(definition->source)},
          {"bucket", db.literal(to_string(definition->bucket))},
          {"group_by", db.literal(json_list(definition->group_by))},
          {"column_names", db.literal(json_list(names))},
          {"expressions", db.literal(json_list(expressions))}};
}

Assignments progress_assignments(const Session& session, const AggregateRecord& record, Duration late_age) {
  const std::optional<RefreshProgress>& progress = record.progress;
  return {{"whole_from", time_sql(session, record.whole_from)},
          {"open_from", progress ? time_sql(session, progress->open_from) : "NULL"},
          {"refreshed_to", progress ? time_sql(session, progress->refreshed_to) : "NULL"},
          {"filled", record.filled ? "true" : "false"},
          {"late_seconds", std::to_string(std::chrono::floor<std::chrono::seconds>(late_age).count())},
          {"last_refresh", time_sql(session, record.last_refresh)},
          {"retry_at", "NULL"}};
}

Assignments detail_assignments(const Session& session, const AggregateRecord& record) {
  return {{"kept_until", time_sql(session, record.kept_until)},
          {"recheck_from", time_sql(session, record.recheck.resume_from)},
          {"recheck_at", time_sql(session, record.recheck.due_at)},
          {"oldest_row", time_sql(session, record.recheck.oldest_row)},
          {"ahead_of_job_at", time_sql(session, record.ahead_of_job_at)}};
}

std::string details_sql(const Session& session, const QualifiedName& aggregate, const Assignments& details) {
  Assignments values{{"schema_name", session.db.literal(aggregate.schema)},
                     {"table_name", session.db.literal(aggregate.name)}};
  append(values, details);
  return upsert_sql(session, "aggregate_details", 2, values);
}

std::string update_details_sql(const Session& session, const QualifiedName& aggregate, const std::string& changes) {
  return fmt::format("UPDATE {} SET {} WHERE {}", session.own("aggregate_details"), changes,
                     key_sql(session, aggregate));
}

QualifiedName name_in(const Row& row) {
  return {row["schema_name"].text(), row["table_name"].text()};
}

template <class Found>
std::optional<Found> find_in(const std::map<QualifiedName, Found>& all, const QualifiedName& name) {
  const auto found = all.find(name);
  return found == all.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

std::vector<RecordedAggregate> list_recorded(Session& session) {
  std::vector<RecordedAggregate> recorded;
  for (const Row& row : session.db.rows(
           fmt::format("SELECT name, schema_name, table_name, source_schema, source_table FROM {} WHERE source_table "
                       "IS NOT NULL ORDER BY name",
                       session.own("aggregates")))) {
    recorded.push_back({row["name"].text(), name_in(row), {row["source_schema"].text(), row["source_table"].text()}});
  }
  return recorded;
}

Instant reload(Session& session, const std::vector<Aggregate*>& aggregates, int format) {
  Connection& db = session.db;
  std::set<std::string> distinct;
  for (const Aggregate* each : aggregates) {
    for (const Relation* relation : {&each->relation, &each->source.relation, &each->declared_source.relation}) {
      distinct.insert(db.literal(relation->name.name));
    }
  }
  std::map<QualifiedName, AggregateRecord> records;
  for (const Row& row : db.rows(records_sql(session, join({distinct.begin(), distinct.end()}), format >= 3))) {
    const auto added = records.emplace(name_in(row), decode_record(row)).first;
    distinct.insert(db.literal(added->second.source.name));
  }
  const std::string names = join({distinct.begin(), distinct.end()});
  const std::vector<Row> rows =
      db.rows(fmt::format("SELECT {} AS now_us, schema_name, table_name, {} AS horizon_us FROM (SELECT 1) one LEFT "
                          "JOIN {} h ON table_name IN ({})",
                          db.micros(now_sql(session)), db.micros("horizon"), session.own("horizons"), names));
  std::map<QualifiedName, Instant> horizons;
  for (const Row& row : rows) {
    if (!row["table_name"].null()) horizons.emplace(name_in(row), row["horizon_us"].instant());
  }
  for (Aggregate* each : aggregates) {
    each->record = find_in(records, each->relation.name);
    each->horizon = find_in(horizons, each->relation.name);
    for (Source* source : {&each->source, &each->declared_source}) {
      source->horizon = find_in(horizons, source->relation.name);
      // A source that is no longer where the record says has been renamed, and keeps its horizon.
      const bool renamed = each->record && each->relation.exists() &&
                           (each->source.relation.name != each->record->source || !each->source.relation.exists());
      if (renamed) source->horizon = std::max(source->horizon, find_in(horizons, each->record->source));
      source->record = find_in(records, source->relation.name);
      // Only an aggregate that is kept bucket by bucket has progress to speak of.
      if (source->record && source->record->source.name.empty()) source->record.reset();
    }
  }
  return rows.at(0)["now_us"].instant();
}

std::string declare_sql(const Session& session, const QualifiedName& aggregate, const AggregateRecord& record,
                        bool restart) {
  const Connection& db = session.db;
  const RefreshPolicy& policy = record.policy.value();
  Assignments values = keyed(session, aggregate, record.entry.name);
  append(values, source_assignments(session, record.source, record.entry.time));
  append(values, definition_assignments(session, record.definition));
  append(values, {{"start_offset", db.literal(to_string(policy.start_offset))},
                  {"end_offset", db.literal(to_string(policy.end_offset))},
                  {"schedule_interval", db.literal(to_string(policy.schedule))},
                  {"author", db.literal(record.entry.author)},
                  {"origin", db.literal(record.entry.origin)},
                  {"former_authors", db.literal(json_list(record.entry.former_authors))},
                  {"applied_at", now_sql(session)}});
  Assignments details{{"bucket_zone", db.literal(record.definition ? record.definition->zone : std::nullopt)}};
  if (restart) {
    append(values, progress_assignments(session, {}, {}));
    append(details, detail_assignments(session, {.kept_until = record.kept_until}));
    append(details, {{"uncounted_writes", "0"}, {"final_until", "NULL"}, {"final_rows", "NULL"}});
  }
  return details_sql(session, aggregate, details) + ";\n" + upsert_sql(session, "aggregates", 2, values);
}

void save_progress(Session& session, const Aggregate& aggregate, Duration late_age) {
  Assignments values = keyed(session, aggregate.relation.name, aggregate.declared.name);
  if (!aggregate.incremental()) {
    append(values, {{"source_schema", "NULL"}, {"source_table", "NULL"}, {"bucket", "NULL"}});
  } else if (aggregate.made() == nullptr && aggregate.record.value().source.name.empty()) {
    append(values, source_assignments(session, aggregate.source.relation.name, aggregate.source.declared_time));
  }
  append(values, progress_assignments(session, aggregate.record.value(), late_age));
  session.db.run(upsert_sql(session, "aggregates", 2, values));
}

void postpone(Session& session, const Aggregate& aggregate, Instant until) {
  Assignments values = keyed(session, aggregate.relation.name, aggregate.declared.name);
  values.emplace_back("retry_at", time_sql(session, until));
  session.db.run(upsert_sql(session, "aggregates", 2, values));
}

void save_details(Session& session, const Aggregate& aggregate) {
  session.db.run(details_sql(session, aggregate.relation.name, detail_assignments(session, aggregate.record.value())));
}

void rest_rechecks(Session& session, const Aggregate& aggregate, Instant until) {
  session.db.run(details_sql(session, aggregate.relation.name, {{"rest_until", time_sql(session, until)}}));
}

std::map<QualifiedName, std::int64_t> read_uncounted_writes(Session& session, const QualifiedName& source) {
  std::map<QualifiedName, std::int64_t> writes;
  for (const Row& row : session.db.rows(
           fmt::format("SELECT schema_name, table_name, uncounted_writes FROM {} a LEFT JOIN {} d USING (schema_name, "
                       "table_name) WHERE source_schema = $1 AND source_table = $2",
                       session.own("aggregates"), session.own("aggregate_details")),
           {source.schema, source.name})) {
    writes.emplace(name_in(row), row["uncounted_writes"].maybe_integer().value_or(0));
  }
  return writes;
}

void add_uncounted_writes(Session& session, const Aggregate& aggregate, std::int64_t writes) {
  save_details(session, aggregate);
  session.db.run(update_details_sql(
      session, aggregate.relation.name,
      fmt::format("uncounted_writes = uncounted_writes + {0}, final_rows = final_rows + {0}", writes)));
}

bool replace_final_count(Session& session, const QualifiedName& aggregate, const FinalCount& old,
                         const FinalCount& current, std::int64_t uncounted) {
  const Connection& db = session.db;
  const auto rows = [](const FinalCount& count) { return count.rows ? std::to_string(*count.rows) : "NULL"; };
  if (!old.until) {
    session.db.run(details_sql(session, aggregate,
                               {{"final_until", time_sql(session, current.until)}, {"final_rows", rows(current)}}));
    return true;
  }
  const std::string changes = fmt::format("final_until = {}, final_rows = {}, uncounted_writes = uncounted_writes + {}",
                                          time_sql(session, current.until), rows(current), uncounted);
  return session.db
             .run(fmt::format("{} AND final_until = {} AND {}", update_details_sql(session, aggregate, changes),
                              db.time_literal(*old.until), db.sql().same("final_rows", rows(old))))
             .affected > 0;
}

void add_final_rows(Session& session, const QualifiedName& aggregate, Span span, std::int64_t rows) {
  const std::string end = session.db.time_literal(span.to);
  const std::string changes =
      fmt::format("final_rows = CASE WHEN final_until = {} THEN final_rows + {} END, final_until = {}",
                  session.db.time_literal(span.from), rows, end);
  session.db.run(fmt::format("{} AND final_until < {}", update_details_sql(session, aggregate, changes), end));
}

std::string subtract_final_rows_sql(const Session& session, const QualifiedName& aggregate,
                                    const std::optional<std::int64_t>& rows) {
  return update_details_sql(session, aggregate,
                            rows ? fmt::format("final_rows = final_rows - {}", *rows) : "final_rows = NULL");
}

void invalidate(Session& session, const QualifiedName& source, Span rows) {
  Connection& db = session.db;
  db.run(fmt::format(
      "INSERT INTO {} (schema_name, table_name, oldest, newest) SELECT schema_name, table_name, {}, {} FROM {} "
      "WHERE source_schema = {} AND source_table = {}",
      session.own("late_buckets"), db.time_literal(rows.from), db.time_literal(rows.to), session.own("aggregates"),
      db.literal(source.schema), db.literal(source.name)));
}

std::vector<Span> read_invalidations(Session& session, const QualifiedName& aggregate, Instant from) {
  Connection& db = session.db;
  std::vector<Span> invalidations;
  for (const Row& row : db.rows(fmt::format(
           "SELECT {} AS oldest_us, {} AS newest_us FROM {} WHERE {} AND oldest >= {} ORDER BY oldest LIMIT 1000",
           db.micros("oldest"), db.micros("newest"), session.own("late_buckets"), key_sql(session, aggregate),
           db.time_literal(from)))) {
    invalidations.push_back({row["oldest_us"].instant(), row["newest_us"].instant()});
  }
  return invalidations;
}

std::int64_t count_invalidations(Session& session, const QualifiedName& aggregate, Span span) {
  Connection& db = session.db;
  return db
      .value(fmt::format("SELECT count(*) FROM {} WHERE {} AND newest >= {} AND oldest < {}",
                         session.own("late_buckets"), key_sql(session, aggregate), db.time_literal(span.from),
                         db.time_literal(span.to)))
      .integer();
}

void clear_invalidations(Session& session, const QualifiedName& aggregate, Span refreshed) {
  Connection& db = session.db;
  const std::string end = db.time_literal(refreshed.to);
  const std::string inside = fmt::format("{} AND oldest >= {} AND oldest < {}", key_sql(session, aggregate),
                                         db.time_literal(refreshed.from), end);
  db.run(
      fmt::format("DELETE FROM {0} WHERE {1} AND newest < {2}; UPDATE {0} SET oldest = {2} WHERE {1} AND newest >= {2}",
                  session.own("late_buckets"), inside, end));
}

bool with_locks(Session& session, const std::vector<QualifiedName>& aggregates, bool patient,
                const std::function<void()>& work) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  // Nobody but ebbkeep waits for these locks, and a step can take longer than the lock timeout.
  const Clock::time_point give_up = Clock::now() + 10min;
  for (bool done = false;; session.sleep(20ms)) {
    with_retry(session, [&] {
      Transaction transaction(session.db);
      const auto take = [&](const QualifiedName& name) { return transaction.try_lock("aggregate " + to_string(name)); };
      if (!std::ranges::all_of(aggregates, take)) return;
      work();
      transaction.commit();
      done = true;
    });
    if (done || !patient) return done;
    if (Clock::now() > give_up)
      throw std::runtime_error("another ebbkeep process has been refreshing it for ten minutes");
  }
}

}  // namespace ebbkeep
