#include "drivers/aggregates/inventory.h"

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "core/text/text.h"
#include "drivers/aggregates/aggregate_state.h"
#include "drivers/catalog/inspect.h"

namespace ebbkeep {
namespace {

/// A continuous aggregate as TimescaleDB lists it.
struct Continuous {
  QualifiedName source;
  QualifiedName storage;
  bool fixed_buckets = true;
  std::vector<Row> jobs;
};

std::map<QualifiedName, Continuous> list_continuous(Session& session, const Server& server) {
  std::map<QualifiedName, Continuous> found;
  if (server.timescale != Timescale::full) return found;
  for (const Row& row : session.db.rows(sql_file("aggregates/postgres/continuous_aggregates.sql"))) {
    Continuous& each = found[{row["view_schema"].text(), row["view_name"].text()}];
    each.source = {row["source_schema"].text(), row["source_name"].text()};
    each.storage = {row["storage_schema"].text(), row["storage_name"].text()};
    each.fixed_buckets = row["fixed_buckets"].flag();
    if (!row["job_id"].null()) each.jobs.push_back(row);
  }
  return found;
}

/// An aggregate that the configuration, ebbkeep's records or TimescaleDB lists, before the server has resolved its
/// names.
struct Candidate {
  AggregateDeclaration declared;
  bool is_declared = false;
  QualifiedName name;
  std::optional<QualifiedName> source;
};

/// Keeps the candidates that a chain of sources joins to `member`. Names are matched without their schemas, which are
/// not all known yet; that can only keep too many.
void keep_related(std::vector<Candidate>& candidates, const std::string& member) {
  std::set<std::string> related{member};
  for (std::size_t known = 0; known < related.size();) {
    known = related.size();
    for (const Candidate& each : candidates) {
      if (each.source && (related.contains(each.name.name) || related.contains(each.source->name))) {
        related.insert({each.name.name, each.source->name});
      }
    }
  }
  std::erase_if(candidates, [&](const Candidate& each) { return !related.contains(each.name.name); });
}

class InventoryReader {
 public:
  InventoryReader(Session& session, const Server& server)
      : session_(session), server_(server), continuous_(list_continuous(session, server)) {
    for (const AggregateDeclaration& declared : session.config.aggregates) {
      candidates_.push_back({declared, true, session.locate(declared.name)});
      if (declared.definition) candidates_.back().source = session.locate(declared.definition->source);
    }
    if (server.format > 0) {
      for (const RecordedAggregate& each : list_recorded(session)) {
        candidates_.push_back({{.name = each.name}, false, each.relation, each.source});
        live_sources_[each.relation] = each.source;
      }
    }
    for (const auto& [name, each] : continuous_) {
      candidates_.push_back({{.name = to_string(name)}, false, name, each.source});
      live_sources_[name] = each.source;
    }
  }

  Inventory inventory(const std::optional<QualifiedName>& around) {
    if (around) keep_related(candidates_, around->name);
    result_.server = server_;
    result_.now = server_.now;
    if (candidates_.empty()) return result_;
    observe_all();
    std::set<QualifiedName> seen;
    for (const Candidate& each : candidates_) {
      if (seen.insert(relations_.at(each.name).name).second || each.is_declared) add(each);
    }
    std::vector<Aggregate*> all;
    for (Aggregate& each : result_.aggregates) all.push_back(&each);
    if (server_.format > 0) result_.now = reload(session_, all, server_.format);
    sort_by_level(describe_materialized_views());
    for (Aggregate& each : result_.aggregates) complete(each);
    return std::move(result_);
  }

 private:
  void observe_all() {
    std::set<QualifiedName> wanted;
    std::set<std::string> source_names;
    for (const Candidate& each : candidates_) {
      wanted.insert(each.name);
      if (!each.source) continue;
      wanted.insert(*each.source);
      source_names.insert(each.source->name);
    }
    std::vector<const TableDeclaration*> source_tables;
    for (const TableDeclaration& table : session_.config.tables) {
      const QualifiedName name = session_.locate(table.name);
      if (!source_names.contains(name.name)) continue;
      wanted.insert(name);
      source_tables.push_back(&table);
    }
    std::vector<Relation> relations = observe(session_, server_, {wanted.begin(), wanted.end()});
    place_absent(relations);
    auto next = relations.begin();
    for (const QualifiedName& name : wanted) relations_.emplace(name, std::move(*next++));
    for (const TableDeclaration* table : source_tables)
      tables_[relations_.at(session_.locate(table->name)).name] = table;
  }

  /// Names the schema that each would be created in.
  void place_absent(std::vector<Relation>& relations) {
    const auto unplaced = [](const Relation& each) { return each.name.schema.empty(); };
    if (!session_.postgres() || std::ranges::none_of(relations, unplaced)) return;
    const std::string schema = session_.db.value("SELECT coalesce(current_schema(), 'public')").text();
    for (Relation& each : relations) {
      if (unplaced(each)) each.name.schema = schema;
    }
  }

  void add(const Candidate& candidate) {
    Aggregate aggregate{.declared = candidate.declared,
                        .is_declared = candidate.is_declared,
                        .relation = relations_.at(candidate.name)};
    const QualifiedName& name = aggregate.relation.name;
    aggregate.storage = name;
    if (const auto listed = continuous_.find(name); listed != continuous_.end()) {
      aggregate.storage = listed->second.storage;
      aggregate.fixed_buckets = listed->second.fixed_buckets;
    }
    if (live_sources_.contains(name)) aggregate.source.relation = relations_.at(live_sources_.at(name));
    if (candidate.is_declared && candidate.source)
      aggregate.declared_source.relation = relations_.at(*candidate.source);
    places_.emplace(name, result_.aggregates.size());
    result_.aggregates.push_back(std::move(aggregate));
  }

  /// Returns how many levels of views lie below each.
  std::map<QualifiedName, std::int64_t> describe_materialized_views() {
    std::map<std::int64_t, Aggregate*> views;
    std::vector<std::string> oids;
    for (Aggregate& each : result_.aggregates) {
      if (each.form() != Form::materialized_view) continue;
      views[each.relation.oid] = &each;
      oids.push_back(std::to_string(each.relation.oid));
    }
    std::map<QualifiedName, std::int64_t> levels;
    if (views.empty()) return levels;
    for (const Row& row :
         session_.db.rows(sql_file("aggregates/postgres/materialized_views.sql"), {"{" + join(oids) + "}"})) {
      Aggregate& view = *views.at(row["oid"].integer());
      view.populated = row["populated"].flag();
      view.has_key = row["has_key"].flag();
      levels[view.relation.name] = row["depth"].integer();
    }
    return levels;
  }

  /// `budget` ends the walk where a changed declaration has turned a chain round.
  std::int64_t level(const Aggregate& aggregate, const std::map<QualifiedName, std::int64_t>& view_levels, int budget) {
    // Materialized views do not say which aggregates they read, so they come after all that are not built on one.
    constexpr std::int64_t first_view_level = 1000;
    const auto view = view_levels.find(aggregate.relation.name);
    if (view != view_levels.end() && !aggregate.declared.definition) return first_view_level + view->second;
    const Source& source = aggregate.declared.definition ? aggregate.declared_source : aggregate.source;
    const auto below = places_.find(source.relation.name);
    return below == places_.end() || budget == 0
               ? 0
               : 1 + level(result_.aggregates[below->second], view_levels, budget - 1);
  }

  void sort_by_level(const std::map<QualifiedName, std::int64_t>& view_levels) {
    std::map<QualifiedName, std::int64_t> levels;
    for (const Aggregate& each : result_.aggregates) levels[each.relation.name] = level(each, view_levels, 64);
    std::ranges::stable_sort(result_.aggregates, {},
                             [&](const Aggregate& each) { return levels.at(each.relation.name); });
    for (std::size_t i = 0; i < result_.aggregates.size(); ++i) places_[result_.aggregates[i].relation.name] = i;
  }

  /// `declared` picks a lower aggregate as it is declared, rather than as it stands.
  void describe(Source& source, bool declared) {
    const Relation& relation = source.relation;
    source.name = to_string(relation.name);
    if (const auto table = tables_.find(relation.name); table != tables_.end()) {
      source.name = table->second->name;
      source.declared_time = table->second->expiry.time;
      source.retention = table->second->expiry.retention;
    }
    if (const auto place = places_.find(relation.name); place != places_.end()) {
      const Aggregate& below = result_.aggregates[place->second];
      const bool as_declared = declared && below.declared.definition;
      source.name = below.declared.name;
      source.declared_time = (as_declared ? below.declared_source : below.source).declared_time;
      source.declared_time.column = as_declared ? "bucket" : below.bucket_column();
    }
  }

  void complete(Aggregate& aggregate) {
    describe(aggregate.declared_source, true);
    if (aggregate.declared.definition) aggregate.declared_source.name = aggregate.declared.definition->source;
    if (!aggregate.incremental()) return;
    Source& source = aggregate.source;
    describe(source, false);
    if (aggregate.made() != nullptr) {
      source.declared_time = aggregate.record->entry.time;
    } else if (source.relation.hypertable && source.declared_time.column != source.relation.hypertable->time_column) {
      source.declared_time = {.column = source.relation.hypertable->time_column};
    }
    const auto listed = continuous_.find(aggregate.relation.name);
    if (listed == continuous_.end() || !source.time()) return;
    const std::optional<TimeUnit>& unit = source.declared_time.unit;
    for (const Row& job : listed->second.jobs) {
      aggregate.windows.push_back(
          {job["job_id"].integer(), read_length(job["start_offset"], unit), read_length(job["end_offset"], unit)});
    }
  }

  Session& session_;
  const Server& server_;
  std::map<QualifiedName, Continuous> continuous_;
  std::vector<Candidate> candidates_;
  std::map<QualifiedName, QualifiedName> live_sources_;
  std::map<QualifiedName, Relation> relations_;  ///< By the name asked for; the next two by the name found.
  std::map<QualifiedName, const TableDeclaration*> tables_;
  std::map<QualifiedName, std::size_t> places_;
  Inventory result_;
};

}  // namespace

Aggregate& Inventory::declared(std::string_view name) {
  const auto found = std::ranges::find_if(
      aggregates, [&](const Aggregate& each) { return each.is_declared && each.declared.name == name; });
  if (found == aggregates.end()) throw std::logic_error("no aggregate is declared as " + std::string(name));
  return *found;
}

Aggregate* Inventory::aggregate_of(const Source& source) {
  const auto found = std::ranges::find_if(
      aggregates, [&](const Aggregate& each) { return each.relation.name == source.relation.name; });
  return found == aggregates.end() ? nullptr : &*found;
}

Inventory inventory(Session& session, const Server& server, const std::optional<QualifiedName>& around) {
  const ReadScope scope(session.db);
  return InventoryReader(session, server).inventory(around);
}

std::string width_query(const Session& session, const Aggregate& aggregate) {
  const QualifiedName& name = aggregate.relation.name;
  return replace_all(sql_file("aggregates/postgres/bucket_width.sql"), ":schema_and_name",
                     join({session.db.literal(name.schema), session.db.literal(name.name)}));
}

std::optional<Interval> read_length(const Value& value, const std::optional<TimeUnit>& unit) {
  if (value.null()) return std::nullopt;
  if (unit) return from_ticks(value.integer(), *unit);
  Interval length;
  std::istringstream parts(value.text());
  return parts >> length.months >> length.days >> length.micros ? std::optional(length) : std::nullopt;
}

}  // namespace ebbkeep
