#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/ensure/ensure.h"
#include "drivers/ensure/lost_chunks.h"
#include "drivers/ensure/step_sql.h"
#include "drivers/state/records.h"
#include "drivers/state/schema.h"

namespace ebbkeep {
namespace {

/// Which declared keys have no effect on this server, if any.
std::optional<std::string> timescale_note(const Server& server, const std::vector<const Table*>& tables) {
  const auto any = [&](const auto& holds) { return std::ranges::any_of(tables, holds); };
  if (server.timescale == Timescale::apache &&
      any([](const Table* table) { return table->declared.compress_after.has_value(); })) {
    return "this is TimescaleDB's Apache edition, so compress_after has no effect";
  }
  if (server.has_hypertables() || !any([](const Table* table) { return table->declared.wants_hypertable(); })) {
    return std::nullopt;
  }
  const std::string_view why = server.timescale == Timescale::available
                                   ? "is available but not created (CREATE EXTENSION timescaledb)"
                                   : "is not on this server";
  return fmt::format("TimescaleDB {}, so chunk_interval and compress_after have no effect", why);
}

void note_undeclared(Session& session, const Catalog& catalog, std::vector<std::string>& notes) {
  std::set<QualifiedName> declared;
  for (const Table& table : catalog.tables) declared.insert(table.relation.name);
  for (const auto& [name, entry] : read_records(session)) {
    if (declared.contains(name) || catalog.table(entry.record.name) != nullptr) continue;
    notes.push_back(
        fmt::format("{} is recorded but not declared here: this configuration does not purge it; its record{} stay{}",
                    entry.record.name, entry.record.owns_retention_job ? " and its native retention job" : "",
                    entry.record.owns_retention_job ? "" : "s"));
  }
}

void note_lost_chunks(const Table& table, Plan& plan) {
  const Step* const conversion = plan.step(StepKind::convert);
  if (table.record && conversion != nullptr && conversion->rows == 0 && !conversion->estimated)
    plan.notes.emplace_back(lost_chunks_note);
}

/// `a` and `public.a` can be one table, which only the server can tell.
void block_twins(const Catalog& catalog, std::vector<Plan>& plans) {
  std::map<QualifiedName, std::vector<std::string>> names;
  for (const Table& table : catalog.tables) names[table.relation.name].push_back(table.declared.name);
  for (Plan& plan : plans) {
    const std::vector<std::string>& twins = names.at(catalog.table(plan.name)->relation.name);
    if (twins.size() == 1) continue;
    plan.steps.clear();
    plan.problems.push_back({join(twins, " and ") + " are one table", "declare it once"});
  }
}

}  // namespace

EnsureReport plan_database(Session& session, const Catalog& catalog, Counting counting,
                           const std::optional<std::string>& only) {
  const Config& config = session.config;
  const Server& server = catalog.server;
  // An aggregate's plan depends on the plans of the tables below it.
  const bool with_aggregates = !only || config.aggregate(*only) != nullptr;
  std::vector<const Table*> tables;
  for (const Table& table : catalog.tables) {
    if (with_aggregates || table.declared.name == *only) tables.push_back(&table);
  }
  retention::SchemaSurvey survey;
  std::vector<Facts> facts = gather_facts(session, server, tables, counting, survey);

  EnsureReport report{.server = server};
  for (std::size_t i = 0; i < tables.size(); ++i) {
    add_partition_facts(session, server, *tables[i], facts[i]);
    Plan& plan = report.plans.emplace_back(plan_table(*tables[i], server, facts[i], config));
    note_lost_chunks(*tables[i], plan);
    if (server.format == 0 && !server.may_create_schema && !plan.absent) plan.problems.push_back(schema_denial(server));
  }
  block_twins(catalog, report.plans);
  write_sql(session, catalog, report.plans);
  if (with_aggregates) {
    for (Plan& plan : plan_aggregates(session, catalog, report.plans, only)) report.plans.push_back(std::move(plan));
  }
  std::erase_if(report.plans, [&](const Plan& plan) { return only && plan.name != *only; });

  if (Plan own = only ? Plan{} : plan_own_objects(session, server); own.state() != State::ok) {
    report.plans.insert(report.plans.begin(), std::move(own));
  }
  if (const std::optional<std::string> note = timescale_note(server, tables)) report.notes.push_back(*note);
  if (server.format > 0 && !only) note_undeclared(session, catalog, report.notes);
  return report;
}

}  // namespace ebbkeep
