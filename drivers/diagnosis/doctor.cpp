#include "drivers/diagnosis/doctor.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/diagnosis/adoption.h"
#include "core/model/pattern.h"
#include "drivers/catalog/inspect.h"
#include "drivers/diagnosis/examination.h"
#include "drivers/state/schema.h"

namespace ebbkeep::diagnosis {

using enum Seriousness;

Examination::Examination(Session& session)
    : given_(session),
      config_(session.config),
      session_{session.db, config_, session.stop},
      catalog_(inspect(session)) {}

Findings Examination::run() {
  // These judge the configuration as given, so they come before undeclared() adds the tables that it discovers.
  attempt("patterns", &Examination::patterns);
  attempt("plan", &Examination::plan);
  attempt("missing_table", &Examination::missing_tables);
  attempt("undeclared_table", &Examination::undeclared);
  attempt("paused", &Examination::pauses);
  attempt("clock", &Examination::clock);
  attempt("jobs", &Examination::jobs_and_indexes);
  attempt("retention_behind", &Examination::backlog);
  attempt("partitions", &Examination::partitions);
  attempt("compression", &Examination::storage);
  attempt("reclaimable", &Examination::reclaimable);
  attempt("old_table", &Examination::old_tables);
  attempt("large_objects", &Examination::large_objects);
  attempt("queue", &Examination::queues);
  attempt("aggregates", &Examination::undeclared_views);
  attempt("stale_view", &Examination::views);
  attempt("staged_file", &Examination::staged_files);
  attempt("last_run", &Examination::last_runs);
  attempt("replica_lag", &Examination::replicas);
  attempt("old_snapshot", &Examination::snapshots);
  std::ranges::stable_sort(findings_, {}, &Finding::severity);
  return std::move(findings_);
}

void Examination::add(Seriousness severity, std::string check, std::string object, Problem problem) {
  findings_.push_back({severity, std::move(check), std::move(object), std::move(problem)});
}

void Examination::attempt(std::string_view topic, void (Examination::*check)()) {
  try {
    (this->*check)();
  } catch (const DatabaseError& error) {
    if (error.ends_session()) throw;
    const bool denied = error.fault() == Fault::privilege;
    add(denied ? serious : warning, denied ? "privilege" : "unchecked", whole_database,
        {fmt::format("the {} check failed: {}", topic, error.what()),
         denied ? "grant that to " + catalog_.server.user : "run ebbkeep doctor again"});
  }
}

void Examination::add_blocker(Seriousness severity, const std::string& object, const Problem& problem) {
  add(severity, problem.remedy.find("GRANT ") != std::string::npos ? "privilege" : "blocked", object, problem);
}

bool Examination::configured() const {
  return !given_.config.tables.empty() || !given_.config.patterns.empty() || !given_.config.aggregates.empty();
}

std::string Examination::name_of(const QualifiedName& table) const {
  const auto declared = std::ranges::find(catalog_.tables, table, [](const Table& each) { return each.relation.name; });
  return declared != catalog_.tables.end() ? declared->declared.name
                                           : declarable_name(table, true, "", config_).value_or(to_string(table));
}

bool Examination::disabled(const std::string& name) const {
  const std::string place = to_string(usual_place(name, config_));
  return config_.table(name) == nullptr && std::ranges::any_of(config_.disabled_tables, [&](const std::string& each) {
           return matches_pattern(to_string(usual_place(each, config_)), place);
         });
}

}  // namespace ebbkeep::diagnosis

namespace ebbkeep {

Findings diagnose(Session& session) {
  if (const auto problem = schema_unreadable(session))
    return {{Seriousness::serious, "privilege", diagnosis::whole_database, *problem}};
  try {
    return diagnosis::Examination{session}.run();
  } catch (const DatabaseError& error) {
    if (error.fault() != Fault::privilege) throw;
    return {{Seriousness::serious, "privilege", diagnosis::whole_database, {error.what(), ""}}};
  }
}

}  // namespace ebbkeep
