#include "drivers/retention/reference_checks.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/catalog/inspect.h"
#include "drivers/retention/dialect.h"
#include "drivers/retention/refusal.h"
#include "drivers/retention/unlink_check.h"

namespace ebbkeep::retention {
namespace {

using Link = References::Link;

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
    for (std::size_t i = 0; (link.guards || link.leads_to_dependents()) && i < link.key.child_columns.size(); ++i) {
      const Column* const referring = child.column(link.key.child_columns[i], server.dialect);
      const Column* const referred =
          references.nodes[link.parent].relation.column(link.key.parent_columns[i], server.dialect);
      if (referring == nullptr || referred == nullptr || link.key.name.empty() ||
          rows.spelt_alike(*referring, *referred))
        continue;
      throw Blocked({fmt::format("the key {} joins {} to {}, so ebbkeep cannot tell which rows belong together",
                                 link.key.name, referring->type, referred->type),
                     "give both columns one type"});
    }
    if (!link.guards && !link.above_dependents) continue;
    require_lockable(session, server, child,
                     fmt::format("deletes cascade through {} to {}, so all its rows must be read and locked",
                                 to_string(link.key.child),
                                 !link.guards           ? "a table in delete_with or unlink"
                                 : references.locks_all ? "rows that may decide what is kept"
                                                        : "a declared table"),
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
    if (link.leads_to_dependents() && !link.key.compares_alike) {
      throw Blocked({fmt::format("the columns of the key {} differ in which values they take for equal, so ebbkeep "
                                 "cannot tell whose the rows of {} are",
                                 link.key.name, child),
                     "give both sides one type and collation"});
    }
    link.exact = link.key.compares_alike && link.key.parent == parent.name && !parent.inherited_from() &&
                 std::ranges::any_of(parent.indexes, identifies);
    if (link.leads_to_dependents() && !link.exact) {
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

/// Round a cycle of tables, no order of deleting moves each row to its archive before a cascade takes it.
void require_no_archived_cycle(const References& references, bool table_archived) {
  for (const Link& link : references.links) {
    const bool archived = link.child == 0 ? table_archived : link.archive.has_value();
    if (!archived || !link.followed() || link.parent == link.child || !leads(references.links, link.child, link.parent))
      continue;
    throw Blocked({fmt::format("deletes go round a cycle of tables through {}, and could take rows of {} unarchived",
                               link.key.name, to_string(link.key.child)),
                   "make one of the cycle's keys ON DELETE SET NULL, and name its column in unlink"});
  }
}

/// A row's dependents go before it. If it refers to one of them, its archive would get what their going has left.
void require_unaltered_archives(const References& references, bool table_archived) {
  for (const Link& link : references.links) {
    const auto archives_child = [&](const Link& other) { return other.archive && other.child == link.child; };
    const bool archived = link.child == 0 ? table_archived : std::ranges::any_of(references.links, archives_child);
    if (!archived || !references.has_dependents() || !link.changes_children() || link.followed() || link.unlinked ||
        link.parent == link.child || !leads(references.links, link.child, link.parent))
      continue;
    const std::string child = link.key.child_visible ? link.key.child.name : to_string(link.key.child);
    throw Blocked({fmt::format("the key {} would change the rows of {} before they are archived", link.key.name, child),
                   fmt::format(R"(to archive them with that column cleared: unlink = ["{}.{}"])", child,
                               link.key.child_columns.back())});
  }
}

}  // namespace

void require_safe_deletes(Session& session, const Server& server, const Table& table, const ExpirySql& terms,
                          const ForeignKeys& keys, References& references) {
  require_sight(session, server, keys, references);
  require_access(session, server, references, terms);
  require_guarded_holds(session, server, keys, table, references);
  require_exact_links(references);
  if (const auto problem = dialect_of(session).checks.deleting_trigger(session, server, references))
    throw Blocked(*problem);
  if (const auto problem = dialect_of(session).checks.refused_change(session, references)) throw Blocked(*problem);
  require_archived_children(references, terms.expiry.archive_to.has_value());
  require_no_archived_cycle(references, terms.expiry.archive_to.has_value());
  require_unaltered_archives(references, terms.expiry.archive_to.has_value());
  require_not_renamed(session, server, references);
  require_unread_columns(session, table, keys, references);
}

}  // namespace ebbkeep::retention
