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

  /// Runs a query whose `$1` is the chosen relations' names, and whose rows have a `schema_name` and a `table_name`.
  void read(std::string_view sql, bool (*chosen)(const Relation&),
            const std::function<void(Relation&, const Row&)>& reader) {
    std::vector<std::string> names;
    for (const auto& [name, relation] : relations_) {
      if (chosen(*relation))
        names.push_back('"' + replace_all(replace_all(name.name, "\\", "\\\\"), "\"", "\\\"") + '"');
    }
    if (names.empty()) return;
    for (const Row& row : db_.rows(sql, {"{" + join(names, ",") + "}"})) {
      const auto [first, last] = relations_.equal_range({row["schema_name"].text(), row["table_name"].text()});
      for (auto each = first; each != last; ++each) {
        if (chosen(*each->second)) reader(*each->second, row);
      }
    }
  }

 private:
  Connection& db_;
  std::multimap<QualifiedName, Relation*> relations_;
};

/// From the columns NAME_months, NAME_days and NAME_micros.
Interval read_interval(const Row& row, const std::string& name) {
  return {static_cast<std::int32_t>(row[name + "_months"].integer()),
          static_cast<std::int32_t>(row[name + "_days"].integer()), row[name + "_micros"].integer()};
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
  relation.hypertable = Hypertable{.time_column = row["column_name"].text(),
                                   .chunk_ticks = row["integer_interval"].maybe_integer(),
                                   .integer_now = row["integer_now_func"].maybe_text()};
  if (!row["micros"].null()) relation.hypertable->chunk_length = Duration{row["micros"].integer()};
}

void find_hypertables(Lookup& lookup) {
  std::vector<std::pair<QualifiedName, Relation*>> materializations;
  lookup.read(
      "SELECT view_schema AS schema_name, view_name AS table_name, materialization_hypertable_schema AS "
      "storage_schema, "
      "materialization_hypertable_name AS storage_name "
      "FROM timescaledb_information.continuous_aggregates WHERE view_name = ANY ($1::name[])",
      [](const Relation& relation) { return relation.kind == RelationKind::view; },
      [&](Relation& relation, const Row& row) {
        relation.kind = RelationKind::continuous_aggregate;
        materializations.emplace_back(QualifiedName{row["storage_schema"].text(), row["storage_name"].text()},
                                      &relation);
      });
  for (const auto& [name, relation] : materializations) lookup.add(name, *relation);

  lookup.read(
      "SELECT hypertable_schema AS schema_name, hypertable_name AS table_name, column_name, "
      "(extract(epoch FROM time_interval) * 1000000)::bigint AS micros, "
      "integer_interval, integer_now_func FROM timescaledb_information.dimensions "
      "WHERE hypertable_name = ANY ($1::name[]) ORDER BY dimension_number",
      [](const Relation& relation) { return relation.kind != RelationKind::view; }, read_dimension);
  lookup.read(
      "SELECT hypertable_schema AS schema_name, hypertable_name AS table_name, min(range_start_integer) AS oldest "
      "FROM timescaledb_information.chunks "
      "WHERE hypertable_name = ANY ($1::name[]) GROUP BY 1, 2",
      [](const Relation& relation) { return relation.hypertable && relation.hypertable->chunk_ticks; },
      [](Relation& relation, const Row& row) {
        relation.hypertable->oldest_chunk_ticks = row["oldest"].maybe_integer();
      });
}

void read_layouts(Connection& db, Lookup& lookup) {
  lookup.read(
      "SELECT hypertable_schema AS schema_name, hypertable_name AS table_name "
      "FROM timescaledb_information.hypertables "
      "WHERE compression_enabled AND hypertable_name = ANY ($1::name[])",
      is_hypertable, [](Relation& relation, const Row&) { relation.hypertable->layout.emplace(); });
  const bool older_view =
      db.value("SELECT to_regclass('timescaledb_information.compression_settings') IS NOT NULL").flag();
  lookup.read(
      sql_file(older_view ? "catalog/timescale/layouts.sql" : "catalog/timescale/columnstore_layouts.sql"),
      [](const Relation& relation) { return relation.hypertable && relation.hypertable->layout; },
      [](Relation& relation, const Row& row) {
        Layout& layout = *relation.hypertable->layout;
        if (!layout.segmentby) layout.segmentby.emplace();
        if (!row["orders"].flag()) return layout.segmentby->push_back(row["column_name"].text());
        if (!layout.orderby) layout.orderby.emplace();
        layout.orderby->push_back({row["column_name"].text(), row["descending"].flag(), row["nulls_first"].flag()});
      });
}

void read_jobs(Connection& db, Lookup& lookup) {
  std::multimap<std::int64_t, std::pair<NativeJob*, std::optional<Instant>>> failed;
  lookup.read(sql_file("catalog/timescale/jobs.sql"), is_hypertable, [&](Relation& relation, const Row& row) {
    Hypertable& hypertable = *relation.hypertable;
    std::optional<NativeJob>& job = row["proc_name"].text() == "policy_retention"     ? hypertable.retention_job
                                    : row["proc_name"].text() == "policy_compression" ? hypertable.compression_job
                                                                                      : hypertable.refresh_job;
    job = NativeJob{.id = row["job_id"].integer(),
                    .config = row["config"].maybe_text().value_or("{}"),
                    .after = row["after_months"].null() ? std::nullopt : std::optional(read_interval(row, "after")),
                    .ticks = row["ticks"].maybe_integer(),
                    .by_creation = row["by_creation"].flag(),
                    .paused = row["paused"].flag(),
                    .running = row["running"].flag(),
                    .failing = row["failed"].flag(),
                    .schedule = read_interval(row, "schedule"),
                    .next_start = row["next_start"].maybe_instant(),
                    .last_success = row["last_success"].maybe_instant()};
    if (job->failing) failed.emplace(job->id, std::pair(&*job, row["last_start"].maybe_instant()));
  });
  if (failed.empty()) return;
  // Some combinations of releases raise about a portal while tidying up, after the job has committed its work.
  for (const Row& row :
       db.rows("SELECT DISTINCT ON (job_id) job_id, err_message, err_message LIKE 'cannot drop%portal%' AS harmless "
               "FROM timescaledb_information.job_errors "
               "WHERE err_message IS NOT NULL ORDER BY job_id, finish_time DESC NULLS LAST")) {
    const auto [first, last] = failed.equal_range(row["job_id"].integer());
    for (auto each = first; each != last; ++each) {
      const auto& [job, started] = each->second;
      if (job->id != row["job_id"].integer()) continue;
      job->failing = !row["harmless"].flag();
      if (job->failing) {
        job->error = row["err_message"].text();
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
  read_layouts(session.db, lookup);
  // The Apache edition runs no job, not even one left from before.
  if (server.timescale == Timescale::full) read_jobs(session.db, lookup);
}

}  // namespace ebbkeep::timescale
