#include "drivers/retention/reach_delete.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/retention/reach_order.h"

namespace ebbkeep::retention {
namespace {

using Link = References::Link;

/// A dependent that also belongs to a row that stays pins its parent.
void require_sole_owners(Removal& removal, const Reach& reach, const Reached& step) {
  const Scope& scope = removal.scope();
  for (const Link* owner : removal.references().other_owners(*step.link)) {
    std::vector<std::string> goes{scope.session.db.quote(owner->key.child_columns.front()) + " IS NULL"};
    for (const Reached& other : reach) {
      if (other.link == owner) goes.push_back(other.where);
    }
    const std::string shared = all_of({step.where, "(" + join(goes, " OR ") + ") IS NOT TRUE"});
    if (scope.session.db
            .rows("SELECT 1 FROM " + rows_of(scope, removal.references().nodes[owner->child].relation, shared) +
                  " LIMIT 1" + dialect_of(scope.session).rows.latest())
            .empty())
      continue;
    throw DatabaseError(Fault::bad_row, std::string(key_violation),
                        fmt::format("a row of {} also belongs to a row of {} that stays", to_string(owner->key.child),
                                    to_string(owner->key.parent)));
  }
}

/// A trigger can quietly keep a dependent, whose own dependents have gone and whose parent is going.
void require_gone(Removal& removal, const Reached& step) {
  const Scope& scope = removal.scope();
  const References::Node& child = removal.references().nodes[step.link->child];
  if (!step.link->followed() || !child.has_triggers ||
      scope.session.db.rows("SELECT 1 FROM " + rows_of(scope, child.relation, step.where) + " LIMIT 1").empty())
    return;
  throw DatabaseError(Fault::bad_row, std::string(key_violation),
                      fmt::format("a trigger keeps a row of {} that belongs to it", to_string(child.relation.name)));
}

/// Newer rows come first, since they are the ones that refer to others.
std::string referring_rows_first(const Session& session, const References& references, std::size_t node) {
  const auto own = std::ranges::find_if(
      references.links, [&](const Link& link) { return link.parent == node && link.child == node && !link.unlinked; });
  if (own == references.links.end()) return "";
  return Key(session.db.dialect(), references.nodes[node].relation, own->key.parent_columns).columns(" DESC");
}

OtherRows unlink_children(Removal& removal, const Reached& step, const std::string& going) {
  const Relation& child = removal.references().nodes[step.link->child].relation;
  const Session& session = removal.scope().session;
  // Updating a row that is about to go would be wasted, and would change its address.
  const bool within_table = step.link->child == 0 && step.link->parent == 0;
  const std::string staying = within_table && !going.empty() ? "(" + going + ") IS NOT TRUE" : "";
  return {.table = to_string(child.name),
          .updated_rows = dialect_of(session).rows.clear(removal,
                                                         {.table = child,
                                                          .from = session.db.quote(child.name),
                                                          .where = all_of({step.where, staying}),
                                                          .index = step.index},
                                                         step.link->unlinked.value())};
}

/// Rows on their way to an archive, which the trigger of a row that goes before them could change.
class ArchivedRows {
 public:
  ArchivedRows(const Removal& removal, std::size_t node, const Relation& table, const std::string& rows)
      : db_(removal.scope().session.db), name_(table.name) {
    Relation unchanging = table;
    std::erase_if(unchanging.columns, [&](const Column& column) {
      return column.generated || std::ranges::any_of(removal.references().links, [&](const Link& link) {
               return link.child == node && link.unlinked == column.name;
             });
    });
    const RowAccess& access = dialect_of(removal.scope().session).rows;
    query_ = fmt::format("SELECT CONCAT(count(*), ' ', coalesce(sum({}), 0)) FROM {}{}", access.row_hash(unchanging),
                         rows, access.latest());
    checksum_ = db_.value(query_).text();
  }

  void note_change(Removal& removal) const {
    if (db_.value(query_).text() != checksum_) removal.changed_before_archiving = name_;
  }

 private:
  Connection& db_;
  QualifiedName name_;
  std::string query_;
  std::string checksum_;
};

/// By node. The first step needs no watching.
std::map<std::size_t, ArchivedRows> watch_archived(const Removal& removal, const Reach& ordered,
                                                   const std::string& going) {
  const Scope& scope = removal.scope();
  const References& references = removal.references();
  const RowAccess& access = dialect_of(scope.session).rows;
  std::map<std::size_t, ArchivedRows> watched;
  // MySQL may hide its triggers.
  if (scope.session.postgres() && !references.has_triggers()) return watched;
  bool changed = false;
  for (const Reached& step : ordered) {
    const Relation& child = references.nodes[step.link->child].relation;
    if (changed && step.link->archive) {
      if (access.archives_in_bulk() && access.may_lock(child)) access.lock_rows(scope.session, child, step.where);
      watched.try_emplace(step.link->child, removal, step.link->child, child,
                          rows_of(scope, child, step.where, step.index));
    }
    changed = changed || step.link->listed || step.link->unlinked;
  }
  if (changed && scope.terms.expiry.archives_to_table())
    watched.try_emplace(0, removal, 0, scope.table.relation, scope.rows(going));
  return watched;
}

}  // namespace

OtherRows delete_children(Removal& removal, const Reached& step) {
  const Link& link = *step.link;
  const References::Node& child = removal.references().nodes[link.child];
  const Session& session = removal.scope().session;
  const std::int64_t deleted = dialect_of(session).rows.erase(
      removal, {.table = child.relation,
                .from = session.db.quote(child.relation.name),
                .where = all_of({step.where, expired_by_keepers(child, removal.expired_in())}),
                .index = step.index,
                .order = referring_rows_first(session, removal.references(), link.child),
                .archive = link.archive ? &*link.archive : nullptr});
  if (link.open_ended() && deleted > step.rows)
    throw DatabaseError(Fault::conflict, "", "a row gained a dependent while it was being deleted");
  return {to_string(link.key.child), deleted};
}

RunChanges delete_with_reach(Removal& removal, const Reach& reach, const std::string& going,
                             const std::function<RunChanges()>& delete_parents) {
  const Scope& scope = removal.scope();
  const std::vector<References::Node>& nodes = removal.references().nodes;
  RunChanges changes;
  const auto note = [&](const OtherRows& other) {
    if (other.deleted_rows + other.updated_rows > 0) changes.add({.other_tables = {other}});
  };
  for (const Reached& step : reach) require_sole_owners(removal, reach, step);
  const Reach ordered = archives_first(removal.references(), reach);
  std::map<std::size_t, std::vector<const Reached*>> cascades;
  for (const Reached& step : ordered) {
    if (step.link->followed() && !step.link->listed) cascades[step.link->child].push_back(&step);
  }

  // Of a declared table, the server's cascades may take only the expired rows that are counted here.
  const auto count = [&](std::size_t node) {
    const std::vector<const Reached*>& steps = cascades.at(node);
    if (steps.size() == 1 && nodes[node].keepers.empty()) return steps[0]->rows;
    std::vector<std::string> ways;
    ways.reserve(steps.size());
    for (const Reached* step : steps) ways.push_back(step->where);
    const std::string where =
        all_of({"(" + join(ways, " OR ") + ")", expired_by_keepers(nodes[node], removal.expired_in())});
    return scope.session.db.value("SELECT count(*) FROM " + rows_of(scope, nodes[node].relation, where)).integer();
  };
  std::map<std::size_t, std::int64_t> before;
  const auto count_below = [&](std::size_t from) {
    for (const auto& [node, steps] : cascades) {
      if (!before.contains(node) && (from == 0 || (node != from && leads(removal.references().links, from, node))))
        before[node] = count(node);
    }
  };
  const std::map<std::size_t, ArchivedRows> archived = watch_archived(removal, ordered, going);
  const auto before_deleting = [&](std::size_t node) {
    count_below(node);
    if (const auto rows = archived.find(node); rows != archived.end()) rows->second.note_change(removal);
  };
  for (const Reached& step : ordered) {
    if (step.link->unlinked) {
      note(unlink_children(removal, step, going));
    } else if (step.link->listed) {
      before_deleting(step.link->child);
      note(delete_children(removal, step));
    } else if (!step.link->followed()) {
      note({.table = to_string(step.link->key.child), .updated_rows = step.rows});
    }
  }
  before_deleting(0);
  changes.add(delete_parents());
  if (removal.references().has_dependents()) {
    for (const Reached& step : reach) require_gone(removal, step);
  }
  for (const auto& [node, rows] : before)
    note({to_string(nodes[node].relation.name), nodes[node].keepers.empty() ? rows : rows - count(node)});
  return changes;
}

}  // namespace ebbkeep::retention
