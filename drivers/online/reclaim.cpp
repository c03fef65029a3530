#include "drivers/online/reclaim.h"

#include <algorithm>

#include <fmt/core.h>

#include "drivers/catalog/inspect.h"
#include "drivers/db/throttle.h"
#include "drivers/online/rebuilder.h"
#include "drivers/pause/pause.h"
#include "drivers/retention/purge.h"
#include "drivers/state/schema.h"

namespace ebbkeep {
namespace {

using namespace online;

std::optional<Problem> unfit(const Table& table) {
  const Relation& relation = table.relation;
  if (!relation.exists()) return Problem{"there is no such table", "check its name"};
  if (relation.kind != RelationKind::table && relation.kind != RelationKind::partitioned &&
      relation.kind != RelationKind::hypertable) {
    return Problem{fmt::format("it is a {}", to_string(relation.kind)), "name a table"};
  }
  if (relation.distributed) {
    return Problem{"Citus keeps its rows in shards, which cannot be swapped",
                   "run ebbkeep purge --all and then VACUUM FULL"};
  }
  return std::nullopt;
}

/// A table that is not declared has no dependents: nothing is deleted from it.
FamilySpace measure(Session& session, const Server& server, const Table& table, bool with_dependents) {
  const Catalog one{server, {table}};
  FamilySpace family = with_dependents
                           ? measure_families(session, one, Sampling::every_part).at(0)
                           : FamilySpace{rebuilder(session).measure(session, one, Sampling::every_part).at(0)};
  if (!family.own.parts) throw std::runtime_error("it cannot be measured: " + family.own.error.value_or(""));
  return family;
}

std::int64_t file_bytes(const FamilySpace& family) {
  std::int64_t bytes = family.own.file_bytes.value_or(0);
  for (const DependentSpace& each : family.dependents) bytes += each.space.file_bytes.value_or(0);
  return bytes;
}

/// The table that was asked for is always rebuilt. Partitions, chunks and dependents are when they have enough to gain.
std::vector<ReclaimPart> choose_parts(Session& session, const Server& server, const Relation& table,
                                      const FamilySpace& family, bool in_place) {
  std::vector<ReclaimPart> parts;
  const auto add = [&](const Relation& relation, const TableSpace& space, bool dependent) {
    for (const PartSpace& each : space.parts.value()) {
      const bool asked_for = !dependent && each.name == table.name;
      ReclaimPart& part = parts.emplace_back(ReclaimPart{each, dependent, asked_for || each.worth_rebuilding()});
      // The purge drops a chunk whose rows have all expired.
      const bool dropped = relation.hypertable && each.rows > 0 && each.staying_rows == 0;
      if (!part.chosen || dropped) continue;
      part.obstacles = rebuilder(session).obstacles(session, server, relation, each, in_place);
    }
  };
  add(table, family.own, false);
  for (const DependentSpace& each : family.dependents) add(each.relation, each.space, true);
  return parts;
}

/// The obstacles of the table's own parts. Those of a dependent only keep that from being rebuilt.
std::vector<Problem> own_obstacles(const Relation& table, const std::vector<ReclaimPart>& parts) {
  std::vector<Problem> problems;
  std::vector<Problem> seen;
  for (const ReclaimPart& part : parts) {
    for (const Problem& obstacle : part.obstacles) {
      if (part.dependent || std::ranges::count(seen, obstacle) > 0) continue;
      seen.push_back(obstacle);
      const std::string where = part.space.name == table.name ? "" : to_string(part.space.name) + ": ";
      problems.push_back({where + obstacle.fact, obstacle.remedy});
    }
  }
  return problems;
}

/// What `purge --all` does to one table. Returns false, with the reason in the plan, unless it succeeds.
bool purge_first(Session& session, const Catalog& catalog, const Table& table, Reclaim& plan, PurgeOptions options,
                 const OnProgress& progress) {
  options.background = false;
  options.whole_table = true;
  options.on_deleted = [&](std::int64_t rows) { progress("purging", plan.deleted_rows += rows, 0); };
  PurgeCursor cursor;
  PurgeReport report;
  options.earlier = &report;
  do {
    report.extend(purge(session, catalog, table, cursor, options));
    if (report.hold && needs_a_person(*report.hold)) report.blocked = Problem{report.hold->detail, ""};
    if (report.hold && !report.blocked) Throttle(session).wait(progress);
  } while ((report.more || report.unsettled) && !report.blocked && !report.error);
  plan.deleted_rows = report.deleted_rows;
  if (report.blocked) plan.problems.push_back(*report.blocked);
  if (report.error) plan.problems.push_back({"its purge failed: " + *report.error, "nothing was rebuilt"});
  return plan.problems.empty();
}

/// The table as it is once nothing more is to be deleted from it.
Table without_retention(const Table& table) {
  return {.declared = {.name = table.declared.name, .expiry = {.delete_with = table.declared.expiry.delete_with}},
          .relation = table.relation};
}

void rebuild_parts(Session& session, const Catalog& catalog, const Table& table, Reclaim& plan,
                   const PurgeOptions& purging, const OnProgress& progress) {
  const Rebuilder& dialect = rebuilder(session);
  if (plan.expires && !plan.purges_first) {
    ReclaimPart& whole = plan.parts.front();
    if (const auto rows = dialect.rebuild_without_expired(session, catalog, table, whole.space, progress)) {
      plan.deleted_rows = *rows;
      whole.rebuilt = true;
      return;
    }
    plan.purges_first = "it changed while it was being copied";
  }
  if (plan.expires) {
    if (!purge_first(session, catalog, table, plan, purging, progress)) return;
    dialect.refresh_statistics(session, table.relation);
    const FamilySpace family = measure(session, catalog.server, without_retention(table), true);
    plan.parts = choose_parts(session, catalog.server, table.relation, family, plan.in_place);
    plan.problems = own_obstacles(table.relation, plan.parts);
  }
  // The smallest copies come first, so that the space they give back is there for the larger ones.
  std::ranges::stable_sort(plan.parts, {}, [](const ReclaimPart& part) { return part.space.compact.bytes; });
  for (ReclaimPart& part : plan.parts) {
    if (!part.chosen || !part.obstacles.empty()) continue;
    const std::string name = to_string(part.space.name);
    dialect.rebuild(session, catalog.server, part.space, plan.in_place,
                    [&](std::string_view stage, std::int64_t done, std::int64_t total) {
                      progress(fmt::format("{}: {}", name, stage), done, total);
                    });
    part.rebuilt = true;
  }
}

}  // namespace

Reclaim plan_reclaim(Session& session, const Catalog& catalog, const Table& table, bool in_place) {
  Reclaim plan{.in_place = in_place};
  if (const auto problem = unfit(table)) {
    plan.problems.push_back(*problem);
    return plan;
  }
  const Server& server = catalog.server;
  plan.expires = table.declared.expiry.retention && !left_alone(session, table, server);
  if (plan.expires) {
    plan.purges_first = in_place ? "--in-place was given" : rebuilder(session).why_purge_first(session, server, table);
  }
  const FamilySpace family = measure(session, server, plan.expires ? table : without_retention(table), plan.expires);
  plan.parts = choose_parts(session, server, table.relation, family, in_place);
  plan.problems = own_obstacles(table.relation, plan.parts);
  if (const auto hold = plan.expires ? hold_of(read_pauses(session, server), {table.relation.name}) : std::nullopt) {
    plan.problems.push_back({hold->detail, "run: ebbkeep resume" + session.config.options});
  }
  plan.bytes_after = plan.bytes_before = file_bytes(family);
  for (const ReclaimPart& part : plan.parts) {
    if (!part.chosen || (part.dependent && !part.obstacles.empty())) continue;
    plan.bytes_after -= part.space.gain();
    plan.needed_bytes = std::max(plan.needed_bytes, part.space.compact.bytes + part.space.compact.largest_index);
  }
  return plan;
}

void reclaim(Session& session, const Catalog& catalog, const Table& table, Reclaim& plan, const PurgeOptions& purging,
             const OnProgress& progress) {
  const auto note = [&](const std::optional<Failure>& failure) {
    if (failure) plan.problems.push_back({failure->message, ""});
  };
  note(failure_of([&] { rebuild_parts(session, catalog, table, plan, purging, progress); }));
  note(failure_of([&] {
    // A swap gives a table a new oid.
    Table now = without_retention(table);
    now.relation = observe(session, catalog.server, {table.relation.name}).at(0);
    plan.bytes_after = file_bytes(measure(session, catalog.server, now, plan.expires));
  }));
}

void clean_up_interrupted_reclaims(Session& session, const Server& server) {
  if (server.format == current_format && !server.read_only) rebuilder(session).clean_up_interrupted(session);
}

}  // namespace ebbkeep
