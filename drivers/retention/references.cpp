#include "drivers/retention/references.h"

#include <algorithm>
#include <functional>

#include "core/plan/planner.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/catalog/inspect.h"
#include "drivers/retention/dependents.h"
#include "drivers/retention/dialect.h"
#include "drivers/retention/reference_checks.h"

namespace ebbkeep::retention {
namespace {

using Link = References::Link;

std::size_t node_of(std::vector<QualifiedName>& names, const QualifiedName& name) {
  const auto index = static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
  if (index == names.size()) names.push_back(name);
  return index;
}

/// Whether a key clears its column while another key says whose dependent the child is.
bool only_mentions(const ForeignKeys& keys, const ForeignKey& key, const QualifiedName& table,
                   const Dependents& dependents) {
  const auto owns = [](const ForeignKey& each) { return each.cascades() || each.forbids(); };
  return !owns(key) && std::ranges::any_of(keys.keys, [&](const ForeignKey& other) {
    return other.child == key.child && other.parent != key.child && owns(other) &&
           (keys.overlap(other.parent, table) || dependents.deletes(other.parent));
  });
}

/// Follows the keys outwards from the first of `names`, adding the tables that it meets.
std::vector<Link> follow(const ForeignKeys& keys, Dependents& dependents, std::vector<QualifiedName>& names) {
  std::vector<Link> links;
  std::vector<std::size_t> reached{0};
  for (std::size_t i = 0; i < reached.size(); ++i) {
    for (const ForeignKey& key : keys.keys) {
      if (!keys.overlap(key.parent, names[reached[i]])) continue;
      Link link{key, reached[i]};
      Dependents::Entry* entry = dependents.find(key, true);
      if (entry != nullptr) link.unlinked = entry->column;
      const bool own = keys.overlap(key.child, names[0]);
      link.self = link.parent == 0 && own && !link.unlinked && (key.cascades() || key.forbids());
      link.child = link.self ? 0 : node_of(names, key.child);
      if (entry == nullptr) {
        entry = dependents.find(key, false);
        // A key that points back up, or sideways within a table, would take the rows of other parents.
        link.listed = entry != nullptr && (key.cascades() || !leads(links, link.child, link.parent)) &&
                      !only_mentions(keys, key, names[0], dependents);
        if (link.listed) link.archive = entry->archive;
      }
      if (link.listed || link.unlinked) entry->used = true;
      if (link.followed() && std::ranges::count(reached, link.child) == 0) reached.push_back(link.child);
      links.push_back(std::move(link));
    }
  }
  return links;
}

/// Null when nothing else may take any of its rows: they are not known to expire, or something has to happen to them
/// first, which the table's own purge sees to.
std::shared_ptr<const Table> keeper(Session& session, const std::string& name) {
  const TableDeclaration* declared = session.config.table(name);
  if (declared == nullptr || !declared->expiry.retention || declared->expiry.archive_to ||
      !declared->expiry.delete_with.empty() || !declared->expiry.unlink.empty())
    return nullptr;
  const Catalog catalog = inspect(session, name);
  const Table& table = *catalog.table(name);
  const auto may_summarise = [&](const AggregateDeclaration& each) {
    return each.definition ? each.definition->source == name : table.relation.hypertable.has_value();
  };
  if (std::ranges::any_of(session.config.aggregates, may_summarise)) return nullptr;
  return table.time() && defects(table, catalog.server).empty() ? std::make_shared<const Table>(table) : nullptr;
}

void find_keepers(Session& session, const Server& server, const ForeignKeys& keys, References& references) {
  for (const Link& link : references.links) {
    const Relation& relation = references.nodes[link.child].relation;
    auto& keepers = references.nodes[link.child].keepers;
    if (!link.followed()) continue;
    const bool archived =
        !link.archive && references.schema->declared.archived_as_dependent(link.key.child, link.key.child_visible);
    if (archived || link.key.child_recorded_elsewhere) keepers.emplace_back();
    if (!keepers.empty()) continue;
    for (const auto& holder : keys.holders(link.key)) {
      if (const auto name = references.schema->declared.find(holder.name, holder.visible))
        keepers.push_back(keeper(session, *name));
    }
    if (link.child != 0 && relation.hypertable && server.format > 0 &&
        feeds_aggregates(session, {.relation = relation}))
      keepers.emplace_back();
    for (const auto& other : keepers) {
      if (!other) continue;
      const auto terms = expected_expiry_sql(session, *other, server.now);
      if (const auto* found = std::get_if<ExpirySql>(&terms); found != nullptr && found->reads_other_rows())
        references.locks_all = true;
    }
  }
}

void classify(References& references) {
  std::vector<Link>& links = references.links;
  const auto below = [&](const Link& link, auto quality) {
    return link.followed() && std::ranges::any_of(links, [&](const Link& next) {
             return next.parent == link.child && std::invoke(quality, next);
           });
  };
  // Whether such a child still forbids the delete depends on the order of the cascades, which only the server knows.
  const auto also_deleted = [&](const Link& link) {
    return std::ranges::any_of(links, [&](const Link& other) { return other.followed() && other.child == link.child; });
  };
  for (bool changed = true; changed;) {
    changed = false;
    for (Link& link : links) {
      const bool kept = references.locks_all || !references.nodes[link.child].keepers.empty();
      const bool guards = (link.self ? link.key.cascades() : link.followed() && kept) || below(link, &Link::guards);
      const bool forbids = link.self || (link.forbids() && !also_deleted(link)) || below(link, &Link::pins);
      const bool pins = guards || (forbids && link.key.child_readable);
      const bool above = below(link, &Link::leads_to_dependents);
      changed = changed || guards != link.guards || pins != link.pins || above != link.above_dependents;
      link.above_dependents = above;
      link.guards = guards;
      link.pins = pins;
    }
  }
}

}  // namespace

bool leads(const std::vector<Link>& links, std::size_t from, std::size_t to) {
  std::set<std::size_t> reached{from};
  for (std::size_t known = 0; known != reached.size();) {
    known = reached.size();
    for (const Link& link : links) {
      if (link.followed() && reached.contains(link.parent)) reached.insert(link.child);
    }
  }
  return reached.contains(to);
}

bool References::any(bool Link::*quality) const {
  return std::ranges::any_of(links, quality);
}

bool References::has_dependents() const {
  return std::ranges::any_of(links, [](const Link& link) { return link.listed || link.unlinked; });
}

bool References::unlinks(std::size_t node) const {
  return std::ranges::any_of(links, [&](const Link& link) { return link.unlinked && link.child == node; });
}

bool References::has_triggers() const {
  return std::ranges::any_of(nodes, &Node::has_triggers);
}

bool References::updates_parents() const {
  const auto leads_back = [](const Link& link) {
    return link.child == 0 && link.parent != 0 && link.changes_children() && !link.followed();
  };
  return has_dependents() && (has_triggers() || std::ranges::any_of(links, leads_back));
}

std::vector<const Link*> References::exposed_links() const {
  const std::set<QualifiedName> archived = archived_dependents();
  std::vector<const Link*> exposed;
  for (const Link& link : links) {
    const auto takes_unseen = [&](const Link& last) {
      return last.key.cascades() && !last.unlinked &&
             (last.self || !nodes[last.child].keepers.empty() || archived.contains(last.key.child)) &&
             (&last == &link || (link.followed() && leads(links, link.child, last.parent)));
    };
    // Only the triggers of its dependents can change the purged table.
    if ((link.child != 0 || has_dependents()) && std::ranges::any_of(links, takes_unseen)) exposed.push_back(&link);
  }
  return exposed;
}

std::set<QualifiedName> References::archived_dependents() const {
  std::set<QualifiedName> tables;
  for (const Link& link : links) {
    if (link.archive) tables.insert(link.key.child);
  }
  return tables;
}

std::vector<const Link*> References::other_owners(const Link& link) const {
  const auto holds = [&](const Link& whole, const Link& part) {
    return whole.child == part.child || (nodes[whole.child].relation.kind == RelationKind::partitioned &&
                                         std::ranges::count(nodes[part.child].relation.ancestors, whole.key.child) > 0);
  };
  std::vector<const Link*> owners;
  for (const Link& other : links) {
    if (&other != &link && link.listed && other.listed && (holds(link, other) || holds(other, link)) &&
        !(link.key.cascades() && other.key.cascades()))
      owners.push_back(&other);
  }
  return owners;
}

References trace_references(Session& session, const Server& server, const Table& table, const ExpirySql& terms,
                            SchemaSurvey& survey) {
  const std::shared_ptr<const Schema> schema = survey.schema(session, server);
  ForeignKeys keys = schema->keys;
  Dependents dependents(session, server, table.relation, terms.expiry, keys);
  std::vector<QualifiedName> names{table.relation.name};
  References references{.nodes = {{table.relation}},
                        .links = follow(keys, dependents, names),
                        .schema = schema,
                        .others_declared = schema->declared.several(),
                        .locks_all = terms.reads_other_rows()};
  dependents.require_all_used();
  if (table.archive) references.archives.insert(table.archive->name);
  for (const Link& link : references.links) {
    if (link.archive) references.archives.insert(link.archive->name);
  }
  for (Relation& relation : observe(session, server, {names.begin() + 1, names.end()}))
    references.nodes.push_back({std::move(relation)});
  for (References::Node& node : references.nodes) node.has_triggers = keys.with_triggers.contains(node.relation.name);
  find_keepers(session, server, keys, references);
  classify(references);
  require_safe_deletes(session, server, table, terms, keys, references);
  return references;
}

}  // namespace ebbkeep::retention
