#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/diagnosis/adoption.h"
#include "core/plan/planner.h"
#include "core/text/text.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/catalog/inspect.h"
#include "drivers/catalog/patterns.h"
#include "drivers/diagnosis/examination.h"
#include "drivers/ensure/ensure.h"
#include "drivers/state/records.h"
#include "drivers/state/schema.h"

namespace ebbkeep::diagnosis {

using enum Seriousness;

namespace {

Problem does_not_exist() {
  return {"it is declared, but does not exist", "create it, or correct its name"};
}

}  // namespace

void Examination::patterns() {
  const auto ambiguous = match_patterns(given_).ambiguous;
  for (const auto& [name, problem] : ambiguous) add_blocker(serious, name, problem);
  std::set<std::string_view> used;
  for (const TableDeclaration& table : config_.tables) used.insert(table.pattern);
  for (const TableDeclaration& pattern : config_.patterns) {
    if (!used.contains(pattern.name) && ambiguous.empty())
      add(notice, "absent", pattern.name, {"this pattern matches no table", "create one, or correct the pattern"});
  }
}

void Examination::missing_tables() {
  std::vector<QualifiedName> places;
  std::vector<std::string> names;
  if (catalog_.server.format > 0) {
    for (const auto& [place, entry] : read_records(session_)) {
      places.push_back(place);
      names.push_back(entry.record.name);
    }
  }
  const std::vector<Relation> relations = observe(session_, catalog_.server, places);
  std::set<std::string_view> lost;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const Table* const declared = catalog_.table(names[i]);
    if (relations[i].exists() || (declared != nullptr && declared->relation.exists())) continue;
    lost.insert(names[i]);
    add(warning, "missing_table", names[i],
        {"it is recorded, but no longer exists: if it was renamed, its rows have stopped ageing",
         fmt::format("{}, then run: ebbkeep forget {}{}",
                     declared != nullptr ? "rename or remove its section" : "declare its new name, if it has one",
                     shell_word(names[i]), config_.options)});
  }
  for (const Table& table : catalog_.tables) {
    if (!table.relation.exists() && !table.declared.of_aggregate && !lost.contains(table.declared.name))
      add(notice, "absent", table.declared.name, does_not_exist());
  }
}

void Examination::plan() {
  const Server& server = catalog_.server;
  const bool denied = server.format == 0 && !server.may_create_schema;
  if (denied) add_blocker(serious, whole_database, schema_denial(server));
  for (const Plan& plan : plan_database(given_, catalog_, Counting::cheap).plans) {
    const AggregateDeclaration* const aggregate = config_.aggregate(plan.name);
    if (plan.absent && aggregate != nullptr && !aggregate->definition)
      add(notice, "absent", plan.name, does_not_exist());
    for (const Problem& problem : plan.problems) {
      if (!denied || problem != schema_denial(server)) add_blocker(serious, plan.name, problem);
    }
    for (const Step& step : plan.steps) {
      if (step.kind == StepKind::record && plan.steps.size() > 1) continue;
      add(step.risk == Risk::safe ? notice : warning, "drift", plan.name,
          {fmt::format("waiting: {} ({})", step.summary, to_string(step.risk)),
           "apply it with: " + command_for(plan, step)});
    }
    for (const std::string& note : plan.notes) {
      // A pause has a finding of its own.
      if (note.find(" is paused") == std::string::npos) add(notice, "note", plan.name, {note, ""});
    }
  }
  if (server.timescale == Timescale::available &&
      std::ranges::any_of(config_.tables, &TableDeclaration::wants_hypertable)) {
    add(notice, "extension", whole_database,
        {"TimescaleDB is available but not created, so no table becomes a hypertable or is compressed",
         "CREATE EXTENSION timescaledb"});
  }
}

void Examination::report_undeclared(const DiscoveredTable& discovered) {
  const Table& table = discovered.table;
  const std::string& name = table.declared.name;
  const auto& live = table.relation.hypertable;
  if (table.record && configured()) {
    add(notice, "undeclared_table", name,
        {"it is recorded, but this configuration does not declare it, and so neither purges nor drains it",
         fmt::format("ebbkeep import prints its declaration, or remove the record with: ebbkeep forget {}{}",
                     shell_word(name), config_.options)});
  } else if (discovered.aggregate && !discovered.populated && !discovered.managed) {
    add(warning, "stale_view", name,
        {"it has never been populated, so reading it fails", "declare it under [aggregates] to have it refreshed"});
  } else if (discovered.aggregate && live && !live->refresh_job) {
    add(notice, "stale_view", name, {"it has no refresh policy", "declare it under [aggregates] to give it one"});
  } else if (discovered.grows_large() && !discovered.aggregate && !table.record && !(live && live->retention_job) &&
             !(discovered.partman && discovered.partman->retention)) {
    add(notice, "undeclared_table", name,
        {fmt::format("it grows by {} ({}), and has no retention", table.declared.expiry.time.column,
                     describe_size(discovered)),
         "start from what ebbkeep import prints, or declare it with enabled = false"});
  }
  if (!discovered.managed || discovered.aggregate || !table.time()) return;
  for (const Problem& problem : defects(table, catalog_.server))
    add_blocker(table.record ? serious : notice, name, problem);
}

void Examination::undeclared() {
  std::set<QualifiedName> declared;
  for (const Table& table : catalog_.tables) {
    declared.insert(table.relation.name);
    if (table.archive) declared.insert(table.archive->name);
  }
  std::set<QualifiedName> aggregates;
  for (const auto& aggregate : config_.aggregates) aggregates.insert(usual_place(aggregate.name, config_));

  for (DiscoveredTable& discovered : discover_tables(given_, catalog_.server)) {
    const auto place = usual_place(discovered.table.declared.name, config_);
    if (declared.contains(discovered.table.relation.name) || disabled(discovered.table.declared.name)) continue;
    if (!aggregates.contains(place)) {
      report_undeclared(discovered);
      if (discovered.managed && discovered.aggregate && discovered.nameable)
        config_.aggregates.push_back(*discovered.aggregate);
    }
    if (!discovered.managed) continue;
    if (!discovered.aggregate) config_.tables.push_back(discovered.table.declared);
    catalog_.tables.push_back(std::move(discovered.table));
  }
  std::ranges::sort(config_.tables, {}, &TableDeclaration::name);
  std::ranges::sort(catalog_.tables, {}, [](const Table& table) -> const std::string& { return table.declared.name; });
}

void Examination::undeclared_views() {
  for (const Plan& plan : plan_aggregates(session_, catalog_, {}, std::nullopt)) {
    const auto reported = [&](const Finding& finding) {
      return finding.check == "blocked" && usual_place(finding.object, config_) == usual_place(plan.name, config_);
    };
    if (plan.problems.empty() || given_.config.aggregate(plan.name) != nullptr ||
        std::ranges::any_of(findings_, reported))
      continue;
    for (const Problem& problem : plan.problems) add_blocker(serious, plan.name, problem);
  }
}

}  // namespace ebbkeep::diagnosis
