#include "drivers/aggregates/takeover.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/text.h"
#include "drivers/aggregates/dialect.h"
#include "drivers/aggregates/statements.h"

namespace ebbkeep {
namespace {

bool has_exactly(const Relation& relation, const std::vector<std::string>& wanted) {
  std::vector<std::string> names;
  for (const Column& column : relation.columns) {
    if (column.name != hidden_key_name) names.push_back(column.name);
  }
  return names == wanted;
}

/// Two spellings of one query get the same plan.
bool has_query(Session& session, const Aggregate& aggregate, const ColumnClock& clock) {
  const QualifiedName& name = aggregate.relation.name;
  const ReadScope scope(session.db);
  const auto plan = [&](const std::string& query) {
    const std::string text = session.db.value("EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) " + query).text();
    return text.substr(0, text.find("\"Query Identifier\""));
  };
  const Value live = session.db.value(
      "SELECT view_definition FROM timescaledb_information.continuous_aggregates WHERE view_schema = $1 AND "
      "view_name = $2",
      {name.schema, name.name});
  return plan(live.text()) == plan(continuous_query(session, *aggregate.made(), clock, aggregate.source.relation.name));
}

bool has_bucket_type(const Aggregate& aggregate, const TimeColumn& time) {
  const TimeKind kind = aggregate.relation.column("bucket")->time_kind;
  return kind == (time.is_epoch() ? TimeKind::integer : time.kind);
}

/// Late rows can have changed some of the newest buckets. Those whose rows are gone say nothing.
bool has_results(Session& session, const Aggregate& aggregate, const ColumnClock& clock) {
  constexpr int most_buckets = 8;
  const Grid grid = grid_for(*aggregate.made(), clock.time());
  bool contradicted = false;
  Span rest = all_time;
  for (int tried = 0; tried < most_buckets; ++tried) {
    const std::optional<Instant> start =
        session.db.value(clock.seek(aggregate.storage, "bucket", rest, 0, true)).maybe_instant();
    if (!start) break;
    const Span bucket = grid.around(*start);
    if (bucket.from != *start) return false;
    const Agreement agreement = compare_buckets(session, aggregate, clock, bucket).at(0).agreement;
    if (agreement == Agreement::same) return true;
    contradicted = contradicted || agreement != Agreement::no_rows;
    rest.to = *start;
  }
  return !contradicted;
}

/// For each bucket of `rows`: a checksum, and how many rows of the source it stands for, if the definition counts them.
std::string summary_sql(const Session& session, const Aggregate& aggregate, const std::string& rows) {
  const AggregateDefinition& definition = *aggregate.made();
  const AggregateDialect& dialect = dialect_of(session);
  const std::vector<std::string> names = result_columns(definition);
  std::vector<std::string> values;
  for (const std::string& name : names) {
    const std::string column = session.db.quote(name);
    // The last digits of a floating-point sum depend on the order of the rows.
    values.push_back(aggregate.relation.column(name)->type.starts_with("double")
                         ? fmt::format("{} AS {}", dialect.single_precision(column), column)
                         : column);
  }
  const auto counter = std::ranges::find_if(definition.columns, [](const AggregateColumn& column) {
    return lower_case(replace_all(column.expression, " ", "")) == "count(*)";
  });
  return fmt::format("SELECT bucket, {} AS digest, {} AS source_rows FROM (SELECT {} FROM {}) v GROUP BY bucket",
                     dialect.checksum(names),
                     counter == definition.columns.end() ? "sum(0)" : "sum(" + session.db.quote(counter->name) + ")",
                     join(values), rows);
}

Agreement agreement_in(const Row& row) {
  if (row["fresh_rows"].null()) return Agreement::no_rows;
  if (row["same"].flag()) return Agreement::same;
  if (row["stored_rows"].real() == 0) return Agreement::unknown;
  return row["fresh_rows"].real() < row["stored_rows"].real() ? Agreement::fewer_rows : Agreement::other_values;
}

}  // namespace

bool recognise(Session& session, Aggregate& aggregate) {
  const std::optional<AggregateDefinition>& definition = aggregate.declared.definition;
  const Source& source = aggregate.declared_source;
  const bool continuous =
      aggregate.form() == Form::continuous && aggregate.source.relation.name == source.relation.name;
  if (!definition || aggregate.made() != nullptr || (!continuous && aggregate.relation.kind != RelationKind::table) ||
      !source.time() || !has_exactly(aggregate.relation, result_columns(*definition))) {
    return false;
  }
  Aggregate taken = aggregate;
  taken.source = source;
  taken.record = {.entry = aggregate.record.value_or(AggregateRecord{}).entry,
                  .source = source.relation.name,
                  .definition = definition,
                  .kept_until = earliest_bucket};
  taken.record->entry.time = source.declared_time;
  const ColumnClock clock(session, source.time().value());
  bool matches = false;
  failure_of([&] {
    matches = continuous ? has_query(session, taken, clock)
                         : has_bucket_type(taken, clock.time()) && has_results(session, taken, clock);
  });
  if (matches) aggregate = std::move(taken);
  return matches;
}

std::vector<ComparedBucket> compare_buckets(Session& session, const Aggregate& aggregate, const ColumnClock& clock,
                                            Span span) {
  const std::string stored =
      fmt::format("{} WHERE {}", session.db.quote(aggregate.storage), clock.within("bucket", span));
  const std::string fresh =
      fmt::format("({}) q", rollup_query(session, *aggregate.made(), clock, aggregate.source.relation, span));
  std::vector<ComparedBucket> buckets;
  for (const Row& row : session.db.rows(fmt::format(
           "SELECT {} AS start_us, s.digest = f.digest AS same, s.source_rows AS stored_rows, "
           "f.source_rows AS fresh_rows FROM ({}) s LEFT JOIN ({}) f ON f.bucket = s.bucket ORDER BY 1",
           clock.point("s.bucket"), summary_sql(session, aggregate, stored), summary_sql(session, aggregate, fresh)))) {
    buckets.push_back({row["start_us"].instant(), agreement_in(row)});
  }
  return buckets;
}

}  // namespace ebbkeep
