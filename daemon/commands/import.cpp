#include <fmt/format.h>

#include <map>

#include "config/proposal.h"
#include "core/diagnosis/adoption.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"
#include "drivers/catalog/inspect.h"
#include "drivers/diagnosis/discovery.h"
#include "drivers/diagnosis/pramnos.h"
#include "drivers/ensure/ensure.h"

namespace ebbkeep {
namespace {

using conf::Proposed;
using Proposal = std::vector<Proposed>;

/// A section as the user gave it, without its defaults.
Proposed as_given(const LoadedConfig& loaded, std::string_view kind) {
  Proposed given{*std::ranges::find(loaded.sections, kind, &conf::Section::kind)};
  std::erase_if(given.section.settings, [](const conf::Setting& each) { return each.origin.source == "default"; });
  return given;
}

Proposal propose_connection(Session& session, const Server& server, const LoadedConfig& loaded) {
  Proposal proposal{as_given(loaded, "database")};
  proposal[0].notes = {
      "What the database held at " + format_instant(std::chrono::floor<std::chrono::seconds>(server.now)) + ".",
      "Lines that start with a single # are for review: remove it to put one into effect."};
  if (!loaded.config.database.password.empty() && proposal[0].section.find("password_file") == nullptr) {
    proposal[0].notes.emplace_back("The password is left out; put it in a file, and name that as password_file.");
  }
  if (std::ranges::count(loaded.sections, "s3", &conf::Section::kind) > 0) proposal.push_back(as_given(loaded, "s3"));
  if (auto queue = as_given(loaded, "queue"); !queue.section.settings.empty()) {
    proposal.push_back(std::move(queue));
  } else if (const auto used = queue_in_use(session, server)) {
    auto& section = proposal.emplace_back(Proposed{{"queue", "", {{"table", used->table}}}}).section;
    if (used->time_zone) section.set({"time_zone", *used->time_zone});
  } else if (const auto name = find_pramnos_queue(session, server)) {
    proposal.push_back({.section = {"queue", "", {{"table", *name}}},
                        .notes = {"A Pramnos queue. To take it over, follow docs/guides/late-writes.md."},
                        .commented = true});
  }
  return proposal;
}

void note_job(const std::optional<NativeJob>& job, std::string_view policy, bool described, conf::Strings& notes) {
  if (!job) return;
  if (job->paused) notes.push_back(fmt::format("Its {} job {} is paused, and stays so.", policy, job->id));
  if (!described) {
    notes.push_back(
        fmt::format("No key can describe its {} job {}, which is left alone: {}", policy, job->id, job->config));
  }
}

/// Adds pg_partman's settings. The plan then blocks the table, with the statement that hands it over.
void propose_partman(const PartmanTable& partman, const Table& table, Proposed& proposed) {
  conf::Section& section = proposed.section;
  if (partman.control != table.declared.expiry.time.column) {
    proposed.commented = true;
    proposed.notes.push_back(
        fmt::format("pg_partman gives each partition {} values of {}{}. Check time_column, and choose a "
                    "partition_interval and a retention in time.",
                    partman.interval, partman.control, partman.retention ? ", and keeps " + *partman.retention : ""));
    section.set({"partition_by", partman.control});
    return;
  }
  section.set({"partition_interval", partman.interval});
  section.set({"partitions_ahead", partman.premake});
  if (!partman.retention || table.in_force) return;
  section.set({"retention", *partman.retention});
  if (partman.only_detaches)
    proposed.withdraw("retention", "pg_partman only detaches expired partitions, and ebbkeep would drop them");
}

Proposed propose(const DiscoveredTable& discovered) {
  const auto& [declared, relation] = std::tie(discovered.table.declared, discovered.table.relation);
  Proposed proposed{discovered.aggregate ? conf::describe(*discovered.aggregate) : conf::describe(declared)};
  if (declared.partitions_ahead != TableDeclaration{}.partitions_ahead)
    proposed.section.set({"partitions_ahead", declared.partitions_ahead});
  if (const auto& live = relation.hypertable) {
    note_job(live->compression_job, "compression", declared.compress_after.has_value(), proposed.notes);
    note_job(live->retention_job, "retention", declared.expiry.retention.has_value(), proposed.notes);
    note_job(live->refresh_job, "refresh", true, proposed.notes);
  }
  if (discovered.zone_from_job) {
    proposed.notes.push_back(
        fmt::format("Its retention job reads {} in this time_zone. Check that the application writes in it.",
                    declared.expiry.time.column));
  }
  if (!discovered.nameable) {
    proposed.withdraw("", "no name can declare it, because of a dot in its name or the table_prefix");
  } else if (discovered.partman) {
    propose_partman(*discovered.partman, discovered.table, proposed);
  } else if (!discovered.managed) {
    proposed.commented = true;
    proposed.notes.push_back(
        discovered.aggregate
            ? fmt::format("Candidate: a {} with no refresh policy. Declare it to have it refreshed.",
                          to_string(relation.kind))
            : fmt::format("Candidate: {}. Check time_column, and choose a retention.", describe_size(discovered)));
  } else if (relation.kind == RelationKind::materialized_view) {
    proposed.notes.emplace_back("Its schedule_interval is not recorded; without one it is refreshed every hour.");
  } else if (!discovered.aggregate && !discovered.table.time()) {
    proposed.withdraw(
        "", fmt::format("{} does not show a time; if it is an epoch, add its time_unit", declared.expiry.time.column));
  }
  return proposed;
}

/// Adds a policy's keys, commented out, to the section that its target has or gets.
void propose_policy(const FrameworkPolicy& policy, Proposal& proposal, const Config& config) {
  const auto row = fmt::format("framework_policies has {} {} policy for {}: {}",
                               policy.enabled ? "an enabled" : "a disabled", policy.type, policy.target, policy.config);
  if (policy.settings.empty()) {
    proposal.front().notes.push_back("Not converted: " + row);
    return;
  }
  const std::string kind = policy.refreshes() ? "aggregates" : "tables";
  auto target = std::ranges::find_if(proposal, [&](const Proposed& each) {
    return each.section.kind == kind && usual_place(each.section.name, config) == usual_place(policy.target, config);
  });
  if (target == proposal.end()) target = proposal.insert(target, {.section = {kind, policy.target}, .commented = true});
  target->notes.push_back("Review, as it may never have run: " + row);
  for (const auto& [key, value] : policy.settings) {
    // A candidate's time column is a guess, and the policy's is not.
    const bool guessed = key == "time_column" && target->commented && target->section.find("retention") == nullptr;
    if (target->section.find(key) != nullptr && !guessed) continue;
    target->section.set({key, std::visit([](const auto& held) { return conf::Value{held}; }, value)});
    target->commented_keys.insert(key);
  }
}

void propose_policies(Session& session, const Server& server, Proposal& proposal) {
  try {
    for (const auto& policy : read_framework_policies(session, server))
      propose_policy(policy, proposal, session.config);
  } catch (const DatabaseError& error) {
    if (error.ends_session()) throw;
    proposal.front().notes.push_back(fmt::format("framework_policies could not be read: {}", error.what()));
  }
}

/// The key that asks for a step on a table or a native job; empty when no single key does. Nothing for a step that
/// touches only ebbkeep's own tables, or creates partitions that are due.
std::optional<std::string> key_behind(const Step& step) {
  switch (step.kind) {
    case StepKind::record:
    case StepKind::repair_grants:
    case StepKind::create_partitions:
      return std::nullopt;
    case StepKind::stop_job:
    case StepKind::retention:
      return step.job == JobChange::none ? std::nullopt : std::optional<std::string>{"retention"};
    case StepKind::chunk_interval:
      return "chunk_interval";
    case StepKind::enable_compression:
    case StepKind::compression_policy:
      return "compress_after";
    default:
      return "";
  }
}

/// Plans the proposal as `ensure` would, and withdraws what would change a table or a job, until nothing does.
void make_harmless(Session& session, Proposal& proposal) {
  std::map<QualifiedName, Proposed*> by_place;
  for (auto& proposed : proposal) by_place.emplace(usual_place(proposed.section.name, session.config), &proposed);
  // An aggregate that is not declared has a plan too when a retention endangers it.
  const auto subject = [&](const Plan& plan) -> Proposed& {
    const auto found = by_place.find(usual_place(plan.name, session.config));
    return found == by_place.end() ? proposal.front() : *found->second;
  };
  std::vector<Plan> plans;
  for (bool changes = true; changes;) {
    Config config = conf::make_valid(proposal);
    config.database = session.config.database;
    Session trial{session.db, config, session.stop};
    plans = plan_database(trial, inspect(trial), Counting::cheap).plans;
    changes = false;
    for (const Plan& plan : plans) {
      for (const Step& step : plan.steps) {
        const auto key = key_behind(step);
        if (!key || subject(plan).commented) continue;
        subject(plan).withdraw(*key, "with it, ensure would apply: " + step.summary);
        changes = true;
      }
    }
  }
  for (const Plan& plan : plans) {
    for (const Problem& problem : plan.problems) subject(plan).notes.push_back("Blocked: " + to_string(problem));
  }
}

}  // namespace

Exit import_command(Invocation& invocation) {
  Session& session = invocation.read();
  const Server server = inspect_server(session);
  Proposal proposal = propose_connection(session, server, invocation.loaded);
  for (const DiscoveredTable& discovered : discover_tables(session, server)) proposal.push_back(propose(discovered));
  make_harmless(session, proposal);
  propose_policies(session, server, proposal);
  std::ranges::stable_sort(proposal, {}, [](const Proposed& each) {
    return each.section.name.empty() ? std::pair{false, false}
                                     : std::pair{each.commented, each.section.kind == "aggregates"};
  });

  if (!invocation.arguments.json) {
    print_raw(to_toml(proposal));
    return Exit::success;
  }
  Json document{{"tables", Json::array()},
                {"aggregates", Json::array()},
                {"commented_out", Json::array()},
                {"toml", to_toml(proposal)}};
  for (const auto& proposed : proposal) {
    const auto& section = proposed.section;
    if (!section.name.empty()) document[proposed.commented ? "commented_out" : section.kind].push_back(section.name);
  }
  print_json(document);
  return Exit::success;
}

Command describe_import() {
  return {.name = "import",
          .summary = "Print a configuration that describes the database as it is",
          .examples = {{"ebbkeep --url postgresql:///app import > ebbkeep.toml", "Write a first configuration"}},
          .run = import_command};
}

}  // namespace ebbkeep
