#include "drivers/diagnosis/discovery.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/diagnosis/adoption.h"
#include "core/text/text.h"
#include "drivers/aggregates/inventory.h"
#include "drivers/catalog/inspect.h"
#include "drivers/catalog/storage.h"
#include "drivers/db/probe.h"
#include "drivers/retention/epoch_unit.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

constexpr std::int64_t large_rows = 100'000;
constexpr std::int64_t large_bytes = std::int64_t{100} << 20;

/// What the first, cheap pass knows about a relation.
struct Lead {
  DiscoveredTable discovered;
  bool visible = false;
  bool followed = false;
};

using Leads = std::map<QualifiedName, Lead>;

Leads list_relations(Session& session, const Server& server) {
  const auto& config = session.config;
  const auto own = locate("ebbkeep.", server.dialect, config.table_prefix).name;
  Leads leads;
  for (const Row& row : session.db.rows(
           sql_file(session.postgres() ? "diagnosis/postgres/relations.sql" : "diagnosis/mysql/relations.sql"),
           {large_rows, large_bytes})) {
    const auto& name = row[1].text();
    if (name.ends_with("deferredwrites") || (!session.postgres() && name.starts_with(own))) continue;
    leads[{row[0].text(), name}] = {.discovered = {.populated = row[5].flag(), .rows = row[3].maybe_integer()},
                                    .visible = row[2].flag(),
                                    .followed = !row[3].null() || row[4].flag()};
  }
  return leads;
}

/// A survey includes a recorded materialized view only when it is declared.
std::vector<Aggregate> all_aggregates(Session& session, const Server& server) {
  Config recorded{.database = session.config.database, .table_prefix = session.config.table_prefix};
  if (server.format > 0) {
    for (const Row& row : session.db.rows(
             fmt::format("SELECT DISTINCT name FROM {} WHERE source_table IS NULL", session.own("aggregates")))) {
      recorded.aggregates.push_back({row[0].text()});
    }
  }
  Session wider{session.db, recorded, session.stop};
  return inventory(wider, server).aggregates;
}

/// Marks what TimescaleDB or ebbkeep knows of.
void follow_records(Session& session, const Server& server, Leads& leads) {
  Lead gone;
  const auto follow = [&](const QualifiedName& name) -> DiscoveredTable& {
    const auto found = leads.find(name);
    Lead& lead = found == leads.end() ? gone : found->second;
    lead.followed = true;
    return lead.discovered;
  };
  if (server.has_hypertables()) {
    for (const Row& row :
         session.db.rows("SELECT hypertable_schema, hypertable_name FROM timescaledb_information.hypertables")) {
      follow({row[0].text(), row[1].text()});
    }
  }
  for (const Aggregate& aggregate : all_aggregates(session, server)) {
    if (!aggregate.record && aggregate.form() != Form::continuous) continue;
    DiscoveredTable& discovered = follow(aggregate.relation.name);
    discovered.aggregate = adopt(aggregate);
    discovered.managed = aggregate.record.has_value();
  }
  if (server.format == 0) return;
  for (auto& [name, entry] : read_records(session)) {
    Table& table = follow(name).table;
    table.record = std::move(entry.record);
    table.in_force = std::move(entry.in_force);
  }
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
  } else if (const Column* const likely = likely_time_column(relation)) {
    time.column = likely->name;
  }
}

void ask_unit(Session& session, Table& table, const Column& column, Questions& questions) {
  const TimeColumn time{.name = column.name, .type = column.type, .kind = column.time_kind};
  questions.ask(median_query(session, table.relation, time), [&table, time](const Answer& median) {
    for (const TimeUnit unit : {TimeUnit::s, TimeUnit::ms, TimeUnit::us, TimeUnit::ns}) {
      TimeColumn tried = time;
      tried.unit = unit;
      if (!median.value.null() && !implausible_unit(tried, median.value)) table.declared.expiry.time.unit = unit;
    }
  });
}

/// Forgets the time column of a table whose rows are not stored in its order, as it does not say when they were added.
/// In random order, half of all pairs of an earlier and a later row rise.
void ask_order(Session& session, Table& table, const Column& column, Questions& questions) {
  questions.ask(
      fmt::format("SELECT avg(CASE WHEN b.v > a.v THEN 1 WHEN b.v < a.v THEN 0 END) FROM "
                  "(SELECT {0} AS v FROM {1} LIMIT 100) a, (SELECT {0} AS v FROM {1} LIMIT 100 OFFSET 5000) b",
                  session.db.quote(column.name), session.db.quote(table.relation.name)),
      [&table](const Answer& rising) {
        if (!rising.value.null() && std::abs(rising.value.real() - 0.5) < 0.2) table.declared.expiry.time = {};
      });
}

void sample(Session& session, std::vector<DiscoveredTable>& discoveries) {
  Questions questions;
  for (DiscoveredTable& discovered : discoveries) {
    Table& table = discovered.table;
    const Column* const column = table.relation.column(table.declared.expiry.time.column);
    if (column == nullptr || discovered.aggregate) continue;
    if (discovered.rows) {
      questions.ask(size_query(session, table.relation),
                    [&](const Answer& size) { discovered.bytes = size.value.maybe_integer(); });
    }
    if (!table.record && column->time_kind >= TimeKind::integer) ask_unit(session, table, *column, questions);
    if (!discovered.managed && table.relation.index_on(column->name) == nullptr)
      ask_order(session, table, *column, questions);
  }
  questions.answer(session);
}

}  // namespace

std::vector<DiscoveredTable> discover_tables(Session& session, const Server& server) {
  Leads leads = list_relations(session, server);
  follow_records(session, server, leads);
  std::erase_if(leads, [](const auto& lead) { return !lead.second.followed; });
  std::vector<QualifiedName> names;
  for (const auto& [name, lead] : leads) names.push_back(name);

  std::vector<DiscoveredTable> discoveries;
  for (Relation& relation : observe(session, server, names)) {
    if (!relation.exists()) continue;
    Lead& lead = leads.at(relation.name);
    lead.discovered.table.relation = std::move(relation);
    identify(discoveries.emplace_back(std::move(lead.discovered)), lead.visible, session.config);
  }
  sample(session, discoveries);
  std::erase_if(discoveries,
                [](const DiscoveredTable& each) { return !each.managed && !each.aggregate && !each.table.time(); });
  for (DiscoveredTable& discovered : discoveries) {
    adopt(discovered.table);
    if (discovered.aggregate) discovered.aggregate->retention = discovered.table.declared.expiry.retention;
  }
  std::ranges::sort(discoveries, {},
                    [](const DiscoveredTable& each) -> const std::string& { return each.table.declared.name; });
  return discoveries;
}

std::optional<QueueSettings> queue_in_use(Session& session, const Server& server) {
  if (!session.postgres() || server.format == 0) return std::nullopt;
  const auto rows = session.db.rows(sql_file("diagnosis/postgres/queue.sql"));
  if (rows.empty()) return std::nullopt;
  const QueueSettings queue{rows[0][0].text(), rows[0][1].maybe_text()};
  return queue.table != QueueSettings{}.table || queue.time_zone ? std::optional{queue} : std::nullopt;
}

std::string describe_size(const DiscoveredTable& discovered) {
  return "about " + counted(discovered.rows.value_or(0), "row") +
         (discovered.bytes ? ", " + format_bytes(*discovered.bytes) : "");
}

}  // namespace ebbkeep
