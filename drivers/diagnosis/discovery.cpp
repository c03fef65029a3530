#include "drivers/diagnosis/discovery.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "core/diagnosis/adoption.h"
#include "core/model/pattern_matches.h"
#include "core/text/text.h"
#include "drivers/aggregates/inventory.h"
#include "drivers/catalog/inspect.h"
#include "drivers/catalog/storage.h"
#include "drivers/db/probe.h"
#include "drivers/partition/settings.h"
#include "drivers/retention/dialect.h"
#include "drivers/retention/epoch_unit.h"
#include "drivers/state/records.h"
#include "drivers/timescale/job_environment.h"

namespace ebbkeep {
namespace {

constexpr std::int64_t large_rows = 100'000;
constexpr std::int64_t large_bytes = std::int64_t{100} << 20;

/// What the catalog's statistics say of a relation, before it is described in full.
struct Listed {
  DiscoveredTable discovered;
  bool visible = false;
  bool wanted = false;  ///< It is worth describing.
};

using ListedRelations = std::map<QualifiedName, Listed>;
/// For each table, those whose deletes cascade to it.
using CascadeParents = std::multimap<QualifiedName, QualifiedName>;

ListedRelations list_relations(Session& session) {
  ListedRelations listing;
  for (const Row& row :
       session.db.rows(session.dialect_file("diagnosis", "relations.sql"), {large_rows, large_bytes})) {
    const QualifiedName name{row["schema_name"].text(), row["table_name"].text()};
    if (is_reserved(name)) continue;
    listing[name] = {.discovered = {.populated = row["populated"].flag(), .rows = row["row_count"].maybe_integer()},
                     .visible = row["visible"].flag(),
                     .wanted = !row["row_count"].null() || row["materialized"].flag()};
  }
  return listing;
}

/// Calls `visit` once for each table whose deletes cascade to `child`, at any depth. It returns whether to go on
/// to that table's own parents.
void walk_up(const CascadeParents& parents, const QualifiedName& child,
             const std::function<bool(const QualifiedName&)>& visit) {
  std::set seen{child};
  for (std::vector pending{child}; !pending.empty();) {
    const auto [first, last] = parents.equal_range(pending.back());
    pending.pop_back();
    for (auto link = first; link != last; ++link) {
      if (seen.insert(link->second).second && visit(link->second)) pending.push_back(link->second);
    }
  }
}

/// Marks the tables that cascade to a large one.
CascadeParents want_cascade_parents(Session& session, const Server& server, ListedRelations& listing) {
  CascadeParents parents;
  for (const retention::ForeignKey& key : retention::dialect_of(session).checks.foreign_keys(session, server).keys) {
    if (key.cascades() && listing.contains(key.parent)) parents.emplace(key.child, key.parent);
  }
  for (const auto& [name, listed] : listing) {
    if (listed.discovered.rows)
      walk_up(parents, name, [&](const auto& parent) { return listing.at(parent).wanted = true; });
  }
  return parents;
}

/// Counts each large table that has no time of its own towards the nearest tables above it that have one.
void credit_timeless_children(const CascadeParents& parents, std::vector<DiscoveredTable>& discoveries) {
  std::map<QualifiedName, DiscoveredTable*> dated;
  for (DiscoveredTable& each : discoveries) {
    if (each.table.time()) dated.emplace(each.table.relation.name, &each);
  }
  for (const DiscoveredTable& child : discoveries) {
    if (!child.rows || child.table.time()) continue;
    walk_up(parents, child.table.relation.name, [&](const QualifiedName& name) {
      const auto parent = dated.find(name);
      if (parent == dated.end()) return true;
      parent->second->large_children.push_back(fmt::format("{} ({})", child.table.declared.name, describe_size(child)));
      return false;
    });
  }
}

/// The inventory includes a recorded materialized view only when it is declared, so this declares them all.
std::vector<Aggregate> all_aggregates(Session& session, const Server& server) {
  Config recorded{.database = session.config.database, .table_prefix = session.config.table_prefix};
  if (server.format > 0) {
    for (const Row& row : session.db.rows(
             fmt::format("SELECT DISTINCT name FROM {} WHERE source_table IS NULL", session.own("aggregates")))) {
      recorded.aggregates.push_back({row["name"].text()});
    }
  }
  Session wider{session.db, recorded, session.stop};
  return inventory(wider, server).aggregates;
}

/// Marks what TimescaleDB, pg_partman or ebbkeep knows of.
void want_recorded(Session& session, const Server& server, ListedRelations& listing) {
  Listed gone;
  const auto want = [&](const QualifiedName& name) -> DiscoveredTable& {
    const auto found = listing.find(name);
    Listed& listed = found == listing.end() ? gone : found->second;
    listed.wanted = true;
    return listed.discovered;
  };
  if (server.has_hypertables()) {
    for (const Row& row :
         session.db.rows("SELECT hypertable_schema, hypertable_name FROM timescaledb_information.hypertables")) {
      want({row["hypertable_schema"].text(), row["hypertable_name"].text()});
    }
  }
  for (const Aggregate& aggregate : all_aggregates(session, server)) {
    if (!aggregate.record && aggregate.form() != Form::continuous) continue;
    DiscoveredTable& discovered = want(aggregate.relation.name);
    discovered.aggregate = adopt(aggregate);
    discovered.managed = aggregate.record.has_value();
  }
  for (const PartmanTable& table : read_partman(session)) want(table.table).partman = table;
  if (server.format == 0) return;
  for (auto& [name, entry] : read_records(session)) {
    Table& table = want(name).table;
    table.record = std::move(entry.record);
    table.in_force = std::move(entry.in_force);
  }
}

bool partman_by_time(const DiscoveredTable& discovered) {
  if (!discovered.partman) return false;
  const Column* const control = discovered.table.relation.column(discovered.partman->control);
  return control != nullptr && (is_temporal(control->time_kind) || discovered.partman->unit);
}

void identify(DiscoveredTable& discovered, bool visible, const Config& config) {
  Table& table = discovered.table;
  const Relation& relation = table.relation;
  const auto& live = relation.hypertable;
  const auto recorded = discovered.aggregate ? discovered.aggregate->name : table.record ? table.record->name : "";
  const auto name = declarable_name(relation.name, visible, recorded, config);
  table.declared.name = name.value_or(to_string(relation.name));
  discovered.nameable = name.has_value();
  discovered.managed = discovered.managed || table.record || relation.kind == RelationKind::hypertable ||
                       (live && (live->refresh_job || live->retention_job || live->compression_job));
  if (!discovered.aggregate && relation.kind == RelationKind::materialized_view) discovered.aggregate.emplace();
  if (discovered.aggregate) {
    discovered.aggregate->name = table.declared.name;
    table.declared.of_aggregate = true;
  }

  TimeDeclaration& time = table.declared.expiry.time;
  if (table.record) {
    time = table.record->time;
  } else if (live) {
    time.column = live->time_column;
  } else if (partman_by_time(discovered)) {
    time = {discovered.partman->control, discovered.partman->unit};
  } else if (const Column* const likely = likely_time_column(relation)) {
    time.column = likely->name;
  }
}

void ask_unit(Session& session, const Server& server, Table& table, const Column& column, Questions& questions) {
  const TimeColumn time{.name = column.name, .type = column.type, .kind = column.time_kind};
  questions.ask(median_query(session, table.relation, time), [&, time](const Answer& median) {
    suggest_unit(session, server, table.relation, time, median.value, questions,
                 [&table](TimeUnit unit) { table.declared.expiry.time.unit = unit; });
  });
}

/// Clears the guessed time column if the rows are not stored in its order, since then it does not say when they were
/// added. It compares 100 early rows with 100 later ones: in random order, about half of those pairs rise.
void ask_order(Session& session, Table& table, const Column& column, Questions& questions) {
  questions.ask(
      fmt::format("SELECT avg(CASE WHEN b.v > a.v THEN 1 WHEN b.v < a.v THEN 0 END) FROM "
                  "(SELECT {0} AS v FROM {1} LIMIT 100) a, (SELECT {0} AS v FROM {1} LIMIT 100 OFFSET 5000) b",
                  session.db.quote(column.name), session.db.quote(table.relation.name)),
      [&table](const Answer& rising) {
        if (!rising.value.null() && std::abs(rising.value.real() - 0.5) < 0.2) table.declared.expiry.time = {};
      });
}

void sample(Session& session, const Server& server, std::vector<DiscoveredTable>& discoveries) {
  Questions questions;
  for (DiscoveredTable& discovered : discoveries) {
    Table& table = discovered.table;
    const Column* const column = table.relation.column(table.declared.expiry.time.column);
    if (discovered.aggregate) continue;
    if (discovered.rows) {
      questions.ask(size_query(session, table.relation),
                    [&](const Answer& size) { discovered.bytes = size.value.maybe_integer(); });
    }
    if (column == nullptr || partman_by_time(discovered)) continue;
    if (!table.record && is_numeric(column->time_kind)) ask_unit(session, server, table, *column, questions);
    if (!discovered.managed && table.relation.index_on(column->name) == nullptr)
      ask_order(session, table, *column, questions);
  }
  questions.answer(session);
  questions.answer(session);
}

/// A retention job reads a zoneless column in its owner's zone. Declaring that zone is what keeps the job.
void adopt_job_zones(Session& session, const Server& server, std::vector<DiscoveredTable>& discoveries) {
  std::vector<const Table*> tables;
  for (const DiscoveredTable& discovered : discoveries) {
    const auto& live = discovered.table.relation.hypertable;
    const std::optional<TimeColumn> time = discovered.table.time();
    if (!discovered.aggregate && live && live->retention_job && time && time->zoneless() && !time->zone)
      tables.push_back(&discovered.table);
  }
  const auto environments = read_job_environments(session, server, tables);
  for (DiscoveredTable& discovered : discoveries) {
    const auto job = environments.find(discovered.table.relation.oid);
    if (job == environments.end()) continue;
    discovered.table.declared.expiry.time.zone = job->second.zone;
    discovered.zone_from_job = job->second.zone.has_value();
  }
}

}  // namespace

std::vector<DiscoveredTable> discover_tables(Session& session, const Server& server) {
  ListedRelations listing = list_relations(session);
  want_recorded(session, server, listing);
  const CascadeParents parents = want_cascade_parents(session, server, listing);
  std::vector<QualifiedName> names;
  for (const auto& [name, listed] : listing) {
    if (listed.wanted) names.push_back(name);
  }

  std::vector<DiscoveredTable> discoveries;
  for (Relation& relation : observe(session, server, names)) {
    if (!relation.exists()) continue;
    Listed& listed = listing.at(relation.name);
    listed.discovered.table.relation = std::move(relation);
    identify(discoveries.emplace_back(std::move(listed.discovered)), listed.visible, session.config);
  }
  sample(session, server, discoveries);
  credit_timeless_children(parents, discoveries);
  std::erase_if(discoveries, [](const DiscoveredTable& each) {
    return !each.managed && !each.aggregate && !each.partman && !each.grows_large();
  });
  const auto partitioned = partition::recorded_settings(session, server);
  for (DiscoveredTable& discovered : discoveries) {
    adopt(discovered.table);
    const Relation& relation = discovered.table.relation;
    if (const auto found = partitioned.find(relation.name);
        found != partitioned.end() && relation.kind == RelationKind::partitioned) {
      TableDeclaration& declared = discovered.table.declared;
      declared.partition_interval = found->second.interval;
      declared.partition_by = found->second.by;
      declared.partitions_ahead = found->second.ahead;
    }
    if (discovered.aggregate) discovered.aggregate->retention = discovered.table.declared.expiry.retention;
  }
  adopt_job_zones(session, server, discoveries);
  std::ranges::sort(discoveries, {},
                    [](const DiscoveredTable& each) -> const std::string& { return each.table.declared.name; });
  return discoveries;
}

std::optional<QueueSettings> queue_in_use(Session& session, const Server& server) {
  if (!session.postgres() || server.format == 0) return std::nullopt;
  const auto rows = session.db.rows(
      sql_file(server.format >= 3 ? "diagnosis/postgres/queue.sql" : "diagnosis/postgres/queue_before_format_3.sql"));
  if (rows.empty()) return std::nullopt;
  const QueueSettings queue{rows[0]["queue"].text(), rows[0]["time_zone"].maybe_text()};
  return queue.table != QueueSettings{}.table || queue.time_zone ? std::optional{queue} : std::nullopt;
}

std::string describe_size(const DiscoveredTable& discovered) {
  std::vector<std::string> parts;
  if (discovered.rows) parts.push_back("about " + counted(*discovered.rows, "row"));
  if (discovered.bytes) parts.push_back(format_bytes(*discovered.bytes));
  if (!discovered.large_children.empty()) parts.push_back("its deletes cascade to " + join(discovered.large_children));
  return join(parts);
}

}  // namespace ebbkeep
