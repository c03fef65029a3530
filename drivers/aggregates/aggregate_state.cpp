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

std::string records_sql(const Session& session, const std::string& names) {
  std::vector<std::string> times;
  for (const char* column : {"applied_at", "whole_from", "open_from", "refreshed_to", "last_refresh", "retry_at"}) {
    times.push_back(session.db.micros(column));
  }
  return fmt::format(
      "SELECT schema_name, table_name, name, source_schema, source_table, time_column, time_unit, time_zone, source, "
      "bucket, group_by, column_names, expressions, start_offset, end_offset, schedule_interval, author, origin, "
      "former_authors, {}, filled, EXISTS (SELECT 1 FROM {} l WHERE l.schema_name = a.schema_name AND "
      "l.table_name = a.table_name) FROM {} a WHERE table_name IN ({})",
      join(times), session.own("late_buckets"), session.own("aggregates"), names);
}

AggregateDefinition decode_definition(const Row& row) {
  AggregateDefinition definition{row[8].text(), parse_interval(row[9].text()), row[10].list()};
  const std::vector<std::string> expressions = row[12].list();
  for (const std::string& name : row[11].list()) {
    definition.columns.push_back({name, expressions.at(definition.columns.size())});
  }
  return definition;
}

AggregateRecord decode_record(const Row& row) {
  const auto text = [&](std::size_t at) { return row[at].maybe_text().value_or(""); };
  AggregateRecord record{.entry = {.name = text(2),
                                   .time = {text(5), parse_time_unit(text(6)), row[7].maybe_text()},
                                   .author = text(16),
                                   .origin = text(17),
                                   .applied_at = row[19].maybe_instant().value_or(Instant{})},
                         .source = {text(3), text(4)},
                         .filled = row[25].flag(),
                         .whole_from = row[20].maybe_instant(),
                         .last_refresh = row[23].maybe_instant(),
                         .retry_at = row[24].maybe_instant(),
                         .invalidated = row[26].flag()};
  if (!row[9].null()) record.definition = decode_definition(row);
  if (!row[13].null()) record.policy = {parse_interval(text(13)), parse_interval(text(14)), parse_interval(text(15))};
  if (!row[18].null()) record.entry.former_authors = row[18].list();
  if (!row[21].null()) record.progress = {row[21].instant(), row[22].instant()};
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
  const std::optional<Progress>& progress = record.progress;
  return {{"whole_from", time_sql(session, record.whole_from)},
          {"open_from", progress ? time_sql(session, progress->open_from) : "NULL"},
          {"refreshed_to", progress ? time_sql(session, progress->refreshed_to) : "NULL"},
          {"filled", record.filled ? "true" : "false"},
          {"late_seconds", std::to_string(std::chrono::floor<std::chrono::seconds>(late_age).count())},
          {"last_refresh", time_sql(session, record.last_refresh)},
          {"retry_at", "NULL"}};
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
    recorded.push_back({row[0].text(), {row[1].text(), row[2].text()}, {row[3].text(), row[4].text()}});
  }
  return recorded;
}

Instant reload(Session& session, const std::vector<Aggregate*>& aggregates) {
  Connection& db = session.db;
  std::set<std::string> distinct;
  for (const Aggregate* each : aggregates) {
    for (const Relation* relation : {&each->relation, &each->source.relation, &each->declared_source.relation}) {
      distinct.insert(db.literal(relation->name.name));
    }
  }
  std::map<QualifiedName, AggregateRecord> records;
  for (const Row& row : db.rows(records_sql(session, join({distinct.begin(), distinct.end()})))) {
    const auto added = records.emplace(QualifiedName{row[0].text(), row[1].text()}, decode_record(row)).first;
    distinct.insert(db.literal(added->second.source.name));
  }
  const std::string names = join({distinct.begin(), distinct.end()});
  const std::vector<Row> rows = db.rows(
      fmt::format("SELECT {}, schema_name, table_name, {} FROM (SELECT 1) one LEFT JOIN {} h ON table_name IN ({})",
                  db.micros(now_sql(session)), db.micros("horizon"), session.own("horizons"), names));
  std::map<QualifiedName, Instant> horizons;
  for (const Row& row : rows) {
    if (!row[1].null()) horizons.emplace(QualifiedName{row[1].text(), row[2].text()}, row[3].instant());
  }
  for (Aggregate* each : aggregates) {
    each->record = find_in(records, each->relation.name);
    each->horizon = find_in(horizons, each->relation.name);
    for (Source* source : {&each->source, &each->declared_source}) {
      source->horizon = find_in(horizons, source->relation.name);
      // A source that is no longer where the record says has been renamed, and lost what it lost before.
      const bool renamed = each->record && each->relation.exists() &&
                           (each->source.relation.name != each->record->source || !each->source.relation.exists());
      if (renamed) source->horizon = std::max(source->horizon, find_in(horizons, each->record->source));
      source->record = find_in(records, source->relation.name);
      // Only an aggregate that is kept bucket by bucket has progress to speak of.
      if (source->record && source->record->source.name.empty()) source->record.reset();
    }
  }
  return rows.at(0)[0].instant();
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
  if (restart) append(values, progress_assignments(session, {}, {}));
  return upsert_sql(session, "aggregates", 2, values);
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
           "SELECT {}, {} FROM {} WHERE {} AND oldest >= {} ORDER BY oldest LIMIT 1000", db.micros("oldest"),
           db.micros("newest"), session.own("late_buckets"), key_sql(session, aggregate), db.time_literal(from)))) {
    invalidations.push_back({row[0].instant(), row[1].instant()});
  }
  return invalidations;
}

void clear_invalidations(Session& session, const QualifiedName& aggregate, Span refreshed) {
  Connection& db = session.db;
  const std::string end = db.time_literal(refreshed.to);
  const std::string inside =
      fmt::format("{} AND oldest >= {} AND oldest < {}", key_sql(session, aggregate), db.time_literal(refreshed.from), end);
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
