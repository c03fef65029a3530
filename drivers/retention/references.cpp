#include "drivers/retention/references.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "core/plan/planner.h"
#include "core/text/text.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/catalog/inspect.h"
#include "drivers/retention/dependents.h"
#include "drivers/retention/dialect.h"
#include "drivers/retention/refusal.h"
#include "drivers/retention/unlink_check.h"

namespace ebbkeep::retention {
namespace {

using Link = References::Link;

std::size_t node_of(std::vector<QualifiedName>& names, const QualifiedName& name) {
  const auto index = static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
  if (index == names.size()) names.push_back(name);
  return index;
}

/// Whether rows of `to` go with those of `from`, through the links so far.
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
      const bool kept = references.locks_all || !references.nodes[link.child].keepers.empty();
      const bool guards = (link.self ? link.key.cascades() : link.followed() && kept) || below(link, &Link::guards);
      const bool forbids = link.self || (link.forbids() && !also_deleted(link)) || below(link, &Link::pins);
      const bool pins = guards || (forbids && link.key.child_readable);
      changed = changed || guards != link.guards || pins != link.pins;
      link.guards = guards;
      link.pins = pins;
    }
  }
}

/// Throws unless ebbkeep can lock the table's rows. `need` says why it has to.
void require_lockable(const Session& session, const Server& server, const Relation& table, const std::string& need,
                      bool readable = true) {
  if (readable && dialect_of(session).rows.may_lock(table)) return;
  if (table.distributed)
    throw Blocked({need + ", and Citus cannot lock rows across shards", "declare it without that"});
  throw Blocked({need + ", and ebbkeep may not lock them",
                 fmt::format("GRANT SELECT, UPDATE ON {} TO {}, free of row-level security",
                             session.db.quote(table.name), server.user)});
}

void require_access(const Session& session, const Server& server, const References& references,
                    const ExpirySql& terms) {
  const RowAccess& rows = dialect_of(session).rows;
  if (terms.reads_other_rows() || references.has_dependents()) {
    require_lockable(session, server, references.nodes[0].relation,
                     "its rows must be locked before other rows are read or deleted for them");
  }
  for (const Link& link : references.links) {
    const Relation& child = references.nodes[link.child].relation;
    if (link.listed || link.unlinked) {
      require_lockable(
          session, server, child,
          fmt::format("the rows of {} must be locked before they are deleted or unlinked", to_string(link.key.child)));
    }
    for (std::size_t i = 0; link.guards && i < link.key.child_columns.size(); ++i) {
      const Column* const referring = child.column(link.key.child_columns[i], server.dialect);
      const Column* const referred =
          references.nodes[link.parent].relation.column(link.key.parent_columns[i], server.dialect);
      if (referring == nullptr || referred == nullptr || link.key.name.empty() ||
          rows.spelt_alike(*referring, *referred))
        continue;
      throw Blocked({fmt::format("the key {} joins {} to {}, so ebbkeep cannot tell which rows a cascade would take",
                                 link.key.name, referring->type, referred->type),
                     "give both columns one type"});
    }
    if (!link.guards) continue;
    require_lockable(session, server, child,
                     fmt::format("deletes cascade through {} to {}, so all its rows must be read and locked",
                                 to_string(link.key.child),
                                 references.locks_all ? "rows that may decide what is kept" : "a declared table"),
                     link.key.child_readable && child.rights.select);
  }
}

/// A key of a declared table shows that a parent is out of sight. That parent's own keys could lead anywhere.
void require_sight(const Session& session, const Server& server, const ForeignKeys& keys,
                   const References& references) {
  for (const QualifiedName& hidden : keys.out_of_sight) {
    if (!references.schema->cascade_to_declared.contains(hidden)) continue;
    throw Blocked(
        {fmt::format("deletes may cascade through {}, whose foreign keys ebbkeep cannot see, to a declared table",
                     to_string(hidden)),
         fmt::format("GRANT SELECT, UPDATE ON {} TO {}", session.db.quote(hidden), server.user)});
  }
}

void require_guarded_holds(Session& session, const Server& server, const ForeignKeys& keys, const Table& table,
                           const References& references) {
  if (!references.locks_all) return;
  std::vector<const Table*> judged{&table};
  for (const References::Node& node : references.nodes) {
    for (const auto& other : node.keepers) {
      if (other) judged.push_back(other.get());
    }
  }
  for (const Table* each : judged) {
    if (const auto problem = dialect_of(session).checks.unguarded_hold(session, server, keys, *each))
      throw Blocked(*problem);
  }
}

/// Sets `exact`, and requires it of the links that ebbkeep follows by itself.
void require_exact_links(References& references) {
  for (Link& link : references.links) {
    const Relation& parent = references.nodes[link.parent].relation;
    const std::string child = to_string(link.key.child);
    const auto identifies = [&](const Index& index) {
      return index.unique && index.ordered && std::ranges::all_of(index.columns, [&](const std::string& name) {
               return std::ranges::count(link.key.parent_columns, name) > 0;
             });
    };
    if ((link.listed || link.unlinked) && !link.key.compares_alike) {
      throw Blocked({fmt::format("the columns of the key {} differ in which values they take for equal, so ebbkeep "
                                 "cannot tell whose the rows of {} are",
                                 link.key.name, child),
                     "give both sides one type and collation"});
    }
    link.exact = link.key.compares_alike && link.key.parent == parent.name && !parent.inherited_from() &&
                 std::ranges::any_of(parent.indexes, identifies);
    if ((link.listed || link.unlinked) && !link.exact) {
      throw Blocked(
          {fmt::format(
               "a row of {} could belong to several rows of {}, since it refers to no unique key of that whole table",
               child, to_string(parent.name)),
           "refer to such a key, or take the table out of delete_with and unlink"});
    }
    if (!link.key.cascades() && std::ranges::count(references.other_owners(link), link.parent, &Link::parent) > 0) {
      throw Blocked({fmt::format("{} refers to {} by several keys, so one of its rows could belong to a row that stays",
                                 child, to_string(parent.name)),
                     fmt::format(R"(say which it goes with: {{ table = "{}", on = {{ {} = "{}" }} }})",
                                 link.key.child.name, link.key.child_columns[0], link.key.parent_columns[0])});
    }
    if (link.changes_children() && references.is_archive(link.key.child)) {
      throw Blocked(
          {fmt::format("the archive {} has the foreign key {}, through which archived rows would be lost or changed",
                       child, link.key.name),
           "drop that key"});
    }
  }
}

/// A recorded table that is absent may have been renamed, and be one of the tables that a delete reaches.
void require_not_renamed(Session& session, const Server& server, const References& references) {
  for (const Link& link : references.links) {
    const References::Node& child = references.nodes[link.child];
    if (!link.followed() || !child.keepers.empty()) continue;
    std::vector<QualifiedName> alike;
    for (const auto& [name, policy] : references.schema->declared.policies()) {
      if (child.relation.column(policy.time.column) != nullptr) alike.push_back(name);
    }
    for (const Relation& recorded : observe(session, server, alike)) {
      if (recorded.exists()) continue;
      throw Blocked({fmt::format("its deletes reach {}, which may be the recorded table {} under a new name",
                                 to_string(link.key.child), to_string(recorded.name)),
                     "declare it under that name if so, and run: ebbkeep forget " +
                         shell_word(references.schema->declared.find(recorded.name, false).value())});
    }
  }
}

/// Rows that go with archived rows must be spoken for: by `delete_with`, or by a declaration of their own.
void require_archived_children(const References& references, bool table_archived) {
  std::set<std::size_t> archived;
  if (table_archived) archived.insert(0);
  for (const Link& link : references.links) {
    if (link.archive) archived.insert(link.child);
    if (!link.followed() || !archived.contains(link.parent)) continue;
    if (link.listed) archived.insert(link.child);
    if (link.listed || !references.nodes[link.child].keepers.empty()) continue;
    const std::string child = link.key.child_visible ? link.key.child.name : to_string(link.key.child);
    throw Blocked(
        {fmt::format("its rows are archived, but those of {} would be deleted with them unarchived, through {}", child,
                     link.key.name),
         fmt::format(
             R"(say what becomes of them: delete_with = ["{0}"] deletes them, and delete_with = [{{ table = "{0}", archive_to = "TABLE" }}] archives them)",
             child)});
  }
}

}  // namespace

bool References::any(bool Link::*quality) const {
  return std::ranges::any_of(links, quality);
}

bool References::has_dependents() const {
  return std::ranges::any_of(links, [](const Link& link) { return link.listed || link.unlinked; });
}

bool References::unlinks_itself() const {
  return std::ranges::any_of(links, [](const Link& link) { return link.unlinked && link.child == 0; });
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
  require_sight(session, server, keys, references);
  require_access(session, server, references, terms);
  require_guarded_holds(session, server, keys, table, references);
  require_exact_links(references);
  if (const auto problem = dialect_of(session).checks.deleting_trigger(session, server, references))
    throw Blocked(*problem);
  if (const auto problem = dialect_of(session).checks.refused_change(session, references)) throw Blocked(*problem);
  require_archived_children(references, terms.expiry.archive_to.has_value());
  require_not_renamed(session, server, references);
  require_unread_columns(session, table, keys, references);
  return references;
}

}  // namespace ebbkeep::retention
