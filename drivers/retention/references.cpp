#include "drivers/retention/references.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/plan/planner.h"
#include "drivers/catalog/inspect.h"
#include "drivers/retention/claims.h"

namespace ebbkeep::retention {
namespace {

using Link = References::Link;

std::size_t node_of(std::vector<QualifiedName>& names, const QualifiedName& name) {
  const auto index = static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
  if (index == names.size()) names.push_back(name);
  return index;
}

/// Follows cascades outwards from the first of `names`, adding the tables that it meets.
std::vector<Link> follow(const ForeignKeys& keys, std::vector<QualifiedName>& names) {
  std::vector<Link> links;
  std::vector<std::size_t> reached{0};
  for (std::size_t i = 0; i < reached.size(); ++i) {
    const std::size_t parent = reached[i];
    for (const ForeignKey& key : keys.into(names[parent])) {
      const bool self = parent == 0 && keys.overlap(key.child, names[0]) && (key.cascades() || key.forbids());
      const Link& link = links.emplace_back(Link{key, parent, self ? 0 : node_of(names, key.child), self});
      if (link.followed() && std::ranges::count(reached, link.child) == 0) reached.push_back(link.child);
    }
  }
  return links;
}

/// On MySQL a key can lead into another database, which `observe` does not see.
std::vector<References::Node> describe(Session& session, const Server& server,
                                       const std::vector<QualifiedName>& names) {
  const auto near = [&](const QualifiedName& name) { return session.postgres() || name.schema.empty(); };
  std::vector<QualifiedName> nearby;
  std::ranges::copy_if(names, std::back_inserter(nearby), near);
  const std::vector<Relation> observed = observe(session, server, nearby);
  auto next = observed.begin();
  std::vector<References::Node> nodes;
  for (const QualifiedName& name : names) {
    nodes.push_back({near(name) ? *next++ : Relation{.name = name}});
    if (near(name)) continue;
    for (const Row& row : session.db.rows("SHOW COLUMNS FROM " + session.db.quote(name))) {
      nodes.back().relation.columns.push_back({row[0].text(), row[1].text()});
    }
  }
  return nodes;
}

/// Null when no cascade may take any of its rows: they are not known to expire, or something has to happen to them
/// first, which the table's own purge sees to.
std::shared_ptr<const Table> keeper(Session& session, const std::string& name) {
  const TableDeclaration* declared = session.config.table(name);
  if (declared == nullptr || !declared->expiry.retention || declared->expiry.archive_to) return nullptr;
  const Catalog catalog = inspect(session, name);
  const Table& table = *catalog.table(name);
  const auto may_summarise = [&](const AggregateDeclaration& each) {
    return each.definition ? each.definition->source == name : has_chunks(table);
  };
  if (std::ranges::any_of(session.config.aggregates, may_summarise)) return nullptr;
  return table.time() && defects(table, catalog.server).empty() ? std::make_shared<const Table>(table) : nullptr;
}

void find_keepers(Session& session, const Server& server, const ForeignKeys& keys, References& references) {
  std::optional<Claims> claims;
  for (const Link& link : references.links) {
    auto& keepers = references.nodes[link.child].keepers;
    if (!link.followed() || !keepers.empty()) continue;
    if (!claims) claims.emplace(session, server);
    std::vector<ForeignKeys::Relative> holders{{link.key.child, link.key.child_visible}};
    if (const auto line = keys.relatives.find(link.key.child); line != keys.relatives.end()) {
      holders.insert(holders.end(), line->second.begin(), line->second.end());
    }
    for (const auto& holder : holders) {
      if (const auto name = claims->on(holder.name, holder.visible)) keepers.push_back(keeper(session, *name));
    }
  }
}

void classify(References& references) {
  std::vector<Link>& links = references.links;
  const auto below = [&](const Link& link, bool Link::*quality) {
    return link.followed() &&
           std::ranges::any_of(links, [&](const Link& next) { return next.parent == link.child && next.*quality; });
  };
  // Whether such a child still forbids the delete depends on the order of the cascades, which only the server knows.
  const auto also_deleted = [&](const Link& link) {
    return std::ranges::any_of(links, [&](const Link& other) { return other.followed() && other.child == link.child; });
  };
  for (bool changed = true; changed;) {
    changed = false;
    for (Link& link : links) {
      const bool kept = link.self || !references.nodes[link.child].keepers.empty();
      const bool guards = (link.key.cascades() && kept) || below(link, &Link::guards);
      const bool forbids = link.self || (link.key.forbids() && !also_deleted(link)) || below(link, &Link::pins);
      const bool pins = guards || (forbids && link.key.child_readable);
      changed = changed || guards != link.guards || pins != link.pins;
      link.guards = guards;
      link.pins = pins;
    }
  }
}

void require_access(const Session& session, const Server& server, const References& references) {
  for (const Link& link : references.links) {
    const Rights& rights = references.nodes[link.child].relation.rights;
    if (!link.guards || (link.key.child_readable && rights.select && may_lock_rows(session, rights))) continue;
    throw Blocked(
        {fmt::format("deletes cascade through {}, whose rows ebbkeep cannot all read and lock, to a declared table",
                     to_string(link.key.child)),
         fmt::format("GRANT SELECT, UPDATE ON {} TO {}, free of row-level security", session.db.quote(link.key.child),
                     server.user)});
  }
}

}  // namespace

bool References::any(bool Link::*quality) const {
  return std::ranges::any_of(links, quality);
}

References trace_references(Session& session, const Server& server, const Table& table) {
  const ForeignKeys keys = read_foreign_keys(session, server);
  std::vector<QualifiedName> names{table.relation.name};
  References references{.links = follow(keys, names)};
  if (references.links.empty()) return references;
  references.nodes = describe(session, server, names);
  find_keepers(session, server, keys, references);
  classify(references);
  require_access(session, server, references);
  return references;
}

}  // namespace ebbkeep::retention
