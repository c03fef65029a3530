#include <map>

#include "core/text/text.h"
#include "drivers/catalog/dialects.h"

// Only the public views are read: the internal catalog changes with every few releases.
namespace ebbkeep::timescale {
namespace {

/// Relations by the names that TimescaleDB's views know them by.
class Lookup {
 public:
  explicit Lookup(Connection& db) : db_(db) {}

  void add(const QualifiedName& name, Relation& relation) { relations_.emplace(name, &relation); }

  /// Runs a query whose `$1` is the chosen relations' names, and whose rows start with a schema and a name.
  void read(std::string_view sql, bool (*chosen)(const Relation&),
            const std::function<void(Relation&, const Row&)>& reader) {
    std::vector<std::string> names;
    for (const auto& [name, relation] : relations_) {
      if (chosen(*relation))
        names.push_back('"' + replace_all(replace_all(name.name, "\\", "\\\\"), "\"", "\\\"") + '"');
    }
    if (names.empty()) return;
    for (const Row& row : db_.rows(sql, {"{" + join(names, ",") + "}"})) {
      const auto [first, last] = relations_.equal_range({row[0].text(), row[1].text()});
      for (auto each = first; each != last; ++each) {
        if (chosen(*each->second)) reader(*each->second, row);
      }
    }
  }

 private:
  Connection& db_;
  std::multimap<QualifiedName, Relation*> relations_;
};

Interval interval_at(const Row& row, std::size_t first) {
  return {static_cast<std::int32_t>(row[first].integer()), static_cast<std::int32_t>(row[first + 1].integer()),
          row[first + 2].integer()};
}

bool is_hypertable(const Relation& relation) {
  return relation.hypertable.has_value();
}

void read_dimension(Relation& relation, const Row& row) {
  if (relation.hypertable) {
    ++relation.hypertable->dimensions;
    return;
  }
  if (relation.kind == RelationKind::table) relation.kind = RelationKind::hypertable;
  relation.has_children = false;
  relation.hypertable = Hypertable{
      .time_column = row[2].text(), .chunk_ticks = row[4].maybe_integer(), .integer_now = row[5].maybe_text()};
  if (!row[3].null()) relation.hypertable->chunk_length = Duration{row[3].integer()};
}

void find_hypertables(Lookup& lookup) {
  std::vector<std::pair<QualifiedName, Relation*>> materializations;
  lookup.read(
      "SELECT view_schema, view_name, materialization_hypertable_schema, materialization_hypertable_name "
      "FROM timescaledb_information.continuous_aggregates WHERE view_name = ANY ($1::name[])",
      [](const Relation& relation) { return relation.kind == RelationKind::view; },
      [&](Relation& relation, const Row& row) {
        relation.kind = RelationKind::continuous_aggregate;
        materializations.emplace_back(QualifiedName{row[2].text(), row[3].text()}, &relation);
      });
  for (const auto& [name, relation] : materializations) lookup.add(name, *relation);

  lookup.read(
      "SELECT hypertable_schema, hypertable_name, column_name, (extract(epoch FROM time_interval) * 1000000)::bigint, "
      "integer_interval, integer_now_func FROM timescaledb_information.dimensions "
      "WHERE hypertable_name = ANY ($1::name[]) ORDER BY dimension_number",
      [](const Relation& relation) { return relation.kind != RelationKind::view; }, read_dimension);
  lookup.read(
      "SELECT hypertable_schema, hypertable_name, min(range_start_integer) FROM timescaledb_information.chunks "
      "WHERE hypertable_name = ANY ($1::name[]) GROUP BY 1, 2",
      [](const Relation& relation) { return relation.hypertable && relation.hypertable->chunk_ticks; },
      [](Relation& relation, const Row& row) { relation.hypertable->oldest_chunk_ticks = row[2].maybe_integer(); });
}

void read_layouts(Lookup& lookup) {
  lookup.read(
      "SELECT hypertable_schema, hypertable_name FROM timescaledb_information.hypertables "
      "WHERE compression_enabled AND hypertable_name = ANY ($1::name[])",
      is_hypertable, [](Relation& relation, const Row&) { relation.hypertable->layout.emplace(); });
  // The view resolves each table's name, which raises in a schema that this role may not use.
  lookup.read(
      "SELECT hypertable_schema, hypertable_name, attname, orderby_column_index, orderby_asc, orderby_nullsfirst "
      "FROM timescaledb_information.compression_settings "
      "WHERE hypertable_name = ANY ($1::name[]) AND has_schema_privilege(hypertable_schema, 'USAGE') "
      "ORDER BY segmentby_column_index, orderby_column_index",
      [](const Relation& relation) { return relation.hypertable && relation.hypertable->layout; },
      [](Relation& relation, const Row& row) {
        Layout& layout = *relation.hypertable->layout;
        if (!layout.segmentby) layout.segmentby.emplace();
        if (row[3].null()) return layout.segmentby->push_back(row[2].text());
        if (!layout.orderby) layout.orderby.emplace();
        layout.orderby->push_back({row[2].text(), !row[4].flag(), row[5].flag()});
      });
}

void read_jobs(Connection& db, Lookup& lookup) {
  std::multimap<std::int64_t, std::pair<NativeJob*, std::optional<Instant>>> failed;
  lookup.read(sql_file("catalog/timescale/jobs.sql"), is_hypertable, [&](Relation& relation, const Row& row) {
    Hypertable& hypertable = *relation.hypertable;
    std::optional<NativeJob>& job = row[2].text() == "policy_retention"     ? hypertable.retention_job
                                    : row[2].text() == "policy_compression" ? hypertable.compression_job
                                                                            : hypertable.refresh_job;
    job = NativeJob{.id = row[3].integer(),
                    .config = row[4].maybe_text().value_or("{}"),
                    .after = row[5].null() ? std::nullopt : std::optional(interval_at(row, 5)),
                    .ticks = row[8].maybe_integer(),
                    .by_creation = row[9].flag(),
                    .paused = row[10].flag(),
                    .running = row[11].flag(),
                    .failing = row[12].flag(),
                    .schedule = interval_at(row, 13),
                    .next_start = row[16].maybe_instant(),
                    .last_success = row[17].maybe_instant()};
    if (job->failing) failed.emplace(job->id, std::pair(&*job, row[18].maybe_instant()));
  });
  if (failed.empty()) return;
  // Some combinations of releases raise about a portal while tidying up, after the job has committed its work.
  for (const Row& row :
       db.rows("SELECT DISTINCT ON (job_id) job_id, err_message, err_message LIKE 'cannot drop%portal%' "
               "FROM timescaledb_information.job_errors "
               "WHERE err_message IS NOT NULL ORDER BY job_id, finish_time DESC NULLS LAST")) {
    const auto [first, last] = failed.equal_range(row[0].integer());
    for (auto each = first; each != last; ++each) {
      const auto& [job, started] = each->second;
      if (job->id != row[0].integer()) continue;
      job->failing = !row[2].flag();
      if (job->failing) {
        job->error = row[1].text();
      } else {
        job->last_success = started;
      }
    }
  }
}

}  // namespace

void describe(Session& session, const Server& server, std::vector<Relation>& relations) {
  Lookup lookup(session.db);
  for (Relation& relation : relations) {
    if (relation.kind == RelationKind::table || relation.kind == RelationKind::view)
      lookup.add(relation.name, relation);
  }
  find_hypertables(lookup);
  read_layouts(lookup);
  // The Apache edition runs no job, not even one left from before.
  if (server.timescale == Timescale::full) read_jobs(session.db, lookup);
}

}  // namespace ebbkeep::timescale
