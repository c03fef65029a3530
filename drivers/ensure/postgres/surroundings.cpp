#include "drivers/ensure/postgres/surroundings.h"

#include <map>

#include <fmt/core.h>

#include "drivers/aggregates/aggregates.h"
#include "drivers/catalog/postgres/partman.h"
#include "drivers/catalog/postgres/replica_identity.h"
#include "drivers/db/owner_rights.h"
#include "drivers/state/schema.h"
#include "drivers/timescale/job_environment.h"

namespace ebbkeep::postgres {
namespace {

/// One query may lock this many partitions or chunks, with their indexes.
constexpr int most_locked_members = 32;

/// Runs a query whose `$1` is the chosen tables' oids, and gives each row to the table in its column `root`.
void read_rows(Session& session, std::vector<Subject>& subjects, const std::function<bool(const Table&)>& chosen,
               std::string_view file, Parameters parameters, const std::function<void(Subject&, const Row&)>& reader) {
  std::map<std::int64_t, Subject*> by_oid;
  std::vector<std::string> oids;
  for (Subject& subject : subjects) {
    const std::uint32_t oid = subject.table->relation.oid;
    if (chosen(*subject.table) && by_oid.emplace(oid, &subject).second) oids.push_back(std::to_string(oid));
  }
  if (oids.empty()) return;
  parameters.insert(parameters.begin(), json_list(oids));
  const ReadScope scope(session.db);
  for (const Row& row : session.db.rows(sql_file(file), parameters)) reader(*by_oid.at(row["root"].integer()), row);
}

void read_jobs(Session& session, const Server& server, std::vector<Subject>& subjects) {
  std::vector<const Table*> tables;
  for (const Subject& subject : subjects) {
    const Table& table = *subject.table;
    if (table.declared.expiry.retention && (table.relation.hypertable || table.declared.wants_hypertable())) {
      tables.push_back(&table);
    }
  }
  std::map<std::int64_t, JobEnvironment> environments = read_job_environments(session, server, tables);
  std::map<QualifiedName, std::string> sources;
  if (!tables.empty()) {
    sources =
        aggregate_sources(session, server, tables.size() == 1 ? std::optional(tables[0]->relation.name) : std::nullopt);
  }
  for (Subject& subject : subjects) {
    const Relation& relation = subject.table->relation;
    JobEnvironment& job = subject.facts->job;
    job = environments[relation.oid];
    if (sources.contains(relation.name)) job.aggregate = sources.at(relation.name);
    const NativeJob live = relation.hypertable.value_or(Hypertable{}).retention_job.value_or(NativeJob{});
    job.stopped_by_pause = live.paused && server.format == current_format &&
                           !session.db.rows("SELECT FROM ebbkeep.paused_jobs WHERE job_id = $1", {live.id}).empty();
  }
}

void read_publications(Session& session, std::vector<Subject>& subjects) {
  const auto deletes_rows = [](const Table& table) {
    return table.declared.expiry.retention && !table.relation.hypertable;
  };
  std::vector<const Relation*> tables;
  for (const Subject& subject : subjects) {
    if (deletes_rows(*subject.table)) tables.push_back(&subject.table->relation);
  }
  const std::map<std::int64_t, Problem> problems = missing_replica_identities(session, tables, RowChange::deletes);
  for (Subject& subject : subjects) {
    const auto found = problems.find(subject.table->relation.oid);
    if (found != problems.end()) subject.facts->problems.push_back(found->second);
  }
}

void read_materialized_views(Session& session, std::vector<Subject>& subjects) {
  const auto gains_retention = [&](const Table& table) {
    return table.declared.expiry.retention && !table.in_force && !session.config.aggregates.empty();
  };
  read_rows(session, subjects, gains_retention, "ensure/postgres/materialized_readers.sql", {},
            [&](Subject& subject, const Row& row) {
              for (const AggregateDeclaration& aggregate : session.config.aggregates) {
                const QualifiedName name = session.locate(aggregate.name);
                const bool same_schema =
                    name.schema.empty() ? row["visible"].flag() : name.schema == row["schema"].text();
                if (same_schema && name.name == row["name"].text()) {
                  subject.facts->materialized_views.push_back(aggregate.name);
                }
              }
            });
}

void read_owners(Session& session, const Server& server, Subject& subject) {
  const Table& table = *subject.table;
  const auto add = [&](const std::optional<Problem>& problem) {
    if (problem) subject.facts->problems.push_back(*problem);
  };
  if (table.declared.expiry.retention) add(partman_problem(session, table.relation));
  if (table.declared.expiry.retention || table.declared.writes.deferred) {
    add(owner_rights_problem(session.db, server, table.relation,
                             table.declared.writes.deferred ? Access::write : Access::remove));
  }
}

void read_members(Session& session, const Server& server, std::vector<Subject>& subjects) {
  const auto has_rows_to_count = [&](const Table& table) {
    return (table.relation.has_children || table.relation.kind == RelationKind::hypertable) &&
           plan_table(table, server, {}, session.config).step(StepKind::retention) != nullptr;
  };
  read_rows(session, subjects, has_rows_to_count, "ensure/postgres/members.sql", {most_locked_members},
            [](Subject& subject, const Row& row) { subject.members.push_back(row["member"].text()); });
}

}  // namespace

void read_surroundings(Session& session, const Server& server, std::vector<Subject>& subjects) {
  if (server.timescale == Timescale::full) read_jobs(session, server, subjects);
  read_publications(session, subjects);
  read_materialized_views(session, subjects);
  read_members(session, server, subjects);
  for (Subject& subject : subjects) read_owners(session, server, subject);
}

}  // namespace ebbkeep::postgres
