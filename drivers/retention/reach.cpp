#include "drivers/retention/reach.h"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/retention/pins.h"
#include "drivers/retention/reach_order.h"

namespace ebbkeep::retention {
namespace {

using Link = References::Link;

std::string rows_of(const Scope& scope, const Relation& table, const std::string& where, std::string_view index = "") {
  const Connection& db = scope.session.db;
  return db.quote(table.name) + (index.empty() ? "" : db.sql().force_index(db.quote(index))) + " WHERE " + where;
}

/// A scan instead would meet the rows that the application is writing.
std::string referring_index(const Relation& child, const ForeignKey& key) {
  const auto found = std::ranges::find_if(child.indexes, [&](const Index& index) {
    return index.ordered && std::ranges::mismatch(key.child_columns, index.columns).in1 == key.child_columns.end();
  });
  return found == child.indexes.end() ? "" : found->name;
}

std::string children_of(const Scope& scope, const References& references, const Link& link,
                        const std::vector<Tuple>& parents) {
  const Dialect dialect = scope.session.db.dialect();
  const Key key = Key::referring(dialect, references.nodes[link.parent].relation, link.key);
  std::string where = key.among(parents);
  const Relation& child = references.nodes[link.child].relation;
  if (!link.key.name.empty())
    return all_of({where, child.inherited_from() ? fmt::format("tableoid = {}", child.oid) : ""});
  // Without a foreign key, the child's collation may take two different parents for one.
  const auto exactly = [&](Tuple values) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Column& column = *child.column(link.key.child_columns[i]);
      values[i] = dialect_of(dialect).rows.exactly(column, values[i]);
    }
    return values;
  };
  Tuple names;
  for (const std::string& name : link.key.child_columns) names.push_back(quote_name(dialect, name));
  const Tuple exact_names = exactly(names);
  if (exact_names == names) return where;
  std::vector<Tuple> exact_parents(parents.size());
  std::ranges::transform(parents, exact_parents.begin(), exactly);
  return all_of({where, key.among(exact_parents, join(exact_names))});
}

class Search {
 public:
  Search(const Scope& scope, const References& references, std::int64_t budget)
      : scope_(scope), references_(references), budget_(budget) {}

  Reach reach;

  /// False when the budget is spent.
  bool visit(std::size_t node, const std::string& rows) {
    path_.push_back(node);
    std::map<std::vector<std::string>, std::vector<Tuple>> fetched;
    for (const Link& link : references_.links) {
      const Relation& child = references_.nodes[link.child].relation;
      if (link.parent != node || !link.changes_children() || !link.key.child_readable || !child.rights.select) continue;
      const auto [known, first] = fetched.try_emplace(link.key.parent_columns);
      if (first)
        known->second = Key(scope_.session.db.dialect(), references_.nodes[node].relation, link.key.parent_columns)
                            .fetch(scope_.session.db, rows);
      std::vector<Tuple> parents = known->second;
      // Round a cycle, only values that are new lead further.
      if (std::ranges::count(path_, link.child) > 0)
        std::erase_if(parents, [&](const Tuple& value) { return !cycled_[&link].insert(value).second; });
      if (!parents.empty() && !descend(link, children_of(scope_, references_, link, parents))) return false;
    }
    path_.pop_back();
    return true;
  }

 private:
  bool descend(const Link& link, const std::string& where) {
    const Relation& child = references_.nodes[link.child].relation;
    const RowAccess& access = dialect_of(scope_.session).rows;
    const std::string index = referring_index(child, link.key);
    const std::string rows = rows_of(scope_, child, where, index);
    std::int64_t count = count_rows(rows, "");
    if (count > budget_) return false;
    // A snapshot lacks the rows that came just before their parents were locked. A DELETE counts its own.
    const bool recounts =
        !access.latest().empty() && (link.listed || link.unlinked ? count == 0 : link.above_dependents);
    if (count == 0 && !recounts) return true;
    // Such a row must not move to a kept parent once its own dependents have gone or its other owners have been
    // checked, or change once it is archived.
    if (recounts || link.above_dependents || link.open_ended() || !references_.other_owners(link).empty() ||
        (link.archive && !access.archives_in_bulk()))
      access.lock_rows(scope_.session, child, where);
    if (recounts) count = count_rows(rows, access.latest());
    if ((budget_ -= count) < 0) return false;
    if (count == 0) return true;
    if (link.followed() && !visit(link.child, rows + (link.above_dependents ? access.latest() : ""))) return false;
    reach.push_back({&link, where, index, count});
    return true;
  }

  std::int64_t count_rows(const std::string& rows, const std::string& suffix) {
    return scope_.session.db
        .value(fmt::format("SELECT count(*) FROM (SELECT 1 FROM {} LIMIT {}{}) s", rows, budget_ + 1, suffix))
        .integer();
  }

  const Scope& scope_;
  const References& references_;
  std::int64_t budget_;
  std::vector<std::size_t> path_;
  std::map<const Link*, std::set<Tuple>> cycled_;
};

ExpiredIn expired_in(Removal& removal) {
  return [&removal](const std::shared_ptr<const Table>& other) { return removal.expired_in(other); };
}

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

OtherRows delete_children(Removal& removal, const Reached& step) {
  const Link& link = *step.link;
  const References::Node& child = removal.references().nodes[link.child];
  const Session& session = removal.scope().session;
  const std::int64_t deleted = dialect_of(session).rows.erase(
      removal, {.table = child.relation,
                .from = session.db.quote(child.relation.name),
                .where = all_of({step.where, expired_by_keepers(child, expired_in(removal))}),
                .index = step.index,
                .order = referring_rows_first(session, removal.references(), link.child),
                .archive = link.archive ? &*link.archive : nullptr});
  if (link.open_ended() && deleted > step.rows)
    throw DatabaseError(Fault::conflict, "", "a row gained a dependent while it was being deleted");
  return {to_string(link.key.child), deleted};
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

/// What tells apart the rows of a table that has no declared time.
Key any_row_key(const Scope& scope, const Relation& table) {
  const bool addressed = scope.part.heap && table.kind == RelationKind::table && !table.has_children;
  return addressed ? Key::address() : Key::of_rows(scope.session.db.dialect(), table, "");
}

/// Keys mostly rise with time. So a young row shortly before an expired one may have been made young.
bool follows_young_row(const Scope& scope, const std::string& row) {
  constexpr int most_rows = 10'000;
  Connection& db = scope.session.db;
  const Relation& table = scope.table.relation;
  const Index* const index = identifying_index(table);
  if (index == nullptr) return false;
  const Key key(db.dialect(), table, index->columns);
  const std::string earlier = rows_of(scope, table, key.before(key.fetch(db, row).at(0)));
  return !db.rows(fmt::format("SELECT 1 FROM (SELECT {0} FROM {1} ORDER BY {2} LIMIT {3}) s WHERE {0} >= {4} LIMIT 1",
                              scope.terms.column, earlier, key.columns(" DESC"), most_rows, scope.terms.bound))
              .empty();
}

}  // namespace

std::int64_t most_reached_rows(const Table& table) {
  return std::max<std::int64_t>(10 * table.declared.batch, 1000);
}

std::optional<Reach> find_reach(const Scope& scope, const References& references, std::size_t node,
                                const std::string& rows, std::int64_t budget) {
  Search search(scope, references, budget);
  return search.visit(node, rows) ? std::optional(std::move(search.reach)) : std::nullopt;
}

bool too_many_bytes(const Scope& scope, const std::string& rows) {
  if (scope.part.weight.empty()) return false;
  const Row total =
      scope.session.db.row(fmt::format("SELECT count(*) AS n, sum({}) AS bytes FROM {}", scope.part.weight, rows));
  return total["n"].integer() > 1 && total["bytes"].real() > static_cast<double>(most_batch_bytes);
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
        all_of({"(" + join(ways, " OR ") + ")", expired_by_keepers(nodes[node], expired_in(removal))});
    return scope.session.db.value("SELECT count(*) FROM " + rows_of(scope, nodes[node].relation, where)).integer();
  };
  std::map<std::size_t, std::int64_t> before;
  const auto count_below = [&](std::size_t from) {
    for (const auto& [node, steps] : cascades) {
      if (!before.contains(node) && (from == 0 || (node != from && leads(removal.references().links, from, node))))
        before[node] = count(node);
    }
  };
  for (const Reached& step : ordered) {
    if (step.link->unlinked) {
      note(unlink_children(removal, step, going));
    } else if (step.link->listed) {
      count_below(step.link->child);
      note(delete_children(removal, step));
    } else if (!step.link->followed()) {
      note({.table = to_string(step.link->key.child), .updated_rows = step.rows});
    }
  }
  count_below(0);
  changes.add(delete_parents());
  if (removal.references().has_dependents()) {
    for (const Reached& step : reach) require_gone(removal, step);
  }
  for (const auto& [node, rows] : before)
    note({to_string(nodes[node].relation.name), nodes[node].keepers.empty() ? rows : rows - count(node)});
  return changes;
}

bool may_trim(const Scope& scope, const References& references) {
  const auto doubtful = [&](const Link& link) {
    const Relation& child = references.nodes[link.child].relation;
    if (link.forbids()) return !link.pins;
    return link.self || link.archive || !references.other_owners(link).empty() ||
           references.nodes[link.child].has_triggers || !link.key.child_readable ||
           (link.followed() && (link.child <= link.parent || !link.exact || child.inherited_from() ||
                                !child.rights.remove || !dialect_of(scope.session).rows.may_lock(child)));
  };
  return !scope.part.has_triggers && !references.nodes[0].has_triggers && !scope.terms.expiry.archive_to &&
         !references.locks_all && std::ranges::none_of(references.links, doubtful);
}

bool may_stay(const Scope& scope, const References& references, const std::string& row) {
  return scope.terms.reach || references.any(&Link::pins) || !std::ranges::all_of(references.links, &Link::followed) ||
         dialect_of(scope.session).checks.doubts_expiry(scope) || follows_young_row(scope, row);
}

std::optional<RunChanges> trim_reach(Removal& removal, std::size_t node, const std::string& row) {
  const Scope& scope = removal.scope();
  const References& references = removal.references();
  Connection& db = scope.session.db;
  const std::int64_t budget = most_reached_rows(scope.table);
  for (const Link& link : references.links) {
    if (link.parent != node || !link.followed()) continue;
    const Relation& child = references.nodes[link.child].relation;
    const Key key = any_row_key(scope, child);
    const std::string children =
        children_of(scope, references, link,
                    Key(db.dialect(), references.nodes[node].relation, link.key.parent_columns).fetch(db, row));
    std::vector<Tuple> some = key.fetch(db, fmt::format("{} LIMIT {}", rows_of(scope, child, children), budget / 2));
    for (; !some.empty(); some.resize((some.size() + 7) / 8)) {
      const std::string where = all_of({key.among(some), unindexed(children)});
      const std::string rows = rows_of(scope, child, where);
      const bool has_children = std::ranges::count(references.links, link.child, &Link::parent) > 0;
      if (has_children) dialect_of(scope.session).rows.lock_rows(scope.session, child, where);
      const std::optional<Reach> reach =
          find_reach(scope, references, link.child, rows + dialect_of(scope.session).rows.latest(), budget);
      if (!reach && some.size() == 1) return trim_reach(removal, link.child, rows);
      if (!reach) continue;
      if (!find_pinned(scope, references, rows, expired_in(removal), Check::binding, link.child).sql.empty())
        return std::nullopt;
      RunChanges changes = delete_with_reach(removal, *reach, "", [&] {
        return RunChanges{
            .other_tables = {delete_children(removal, {.link = &link, .where = where, .rows = INT64_MAX})}};
      });
      const bool any =
          std::ranges::any_of(changes.other_tables, [](const OtherRows& other) { return other.deleted_rows > 0; });
      return any ? std::optional(std::move(changes)) : std::nullopt;
    }
  }
  return std::nullopt;
}

RunChanges trim_whole_reach(Removal& removal, const std::string& row) {
  const Session& session = removal.scope().session;
  RunChanges changes;
  while (const std::optional<RunChanges> piece = trim_reach(removal, 0, row)) {
    changes.add(*piece);
    if (dialect_of(session).rows.is_waited_for(session.db))
      throw DatabaseError(Fault::lock_timeout, "", "another session waits for a row that was being deleted");
  }
  return changes;
}

}  // namespace ebbkeep::retention
