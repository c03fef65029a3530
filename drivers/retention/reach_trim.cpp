#include "drivers/retention/reach_trim.h"

#include <algorithm>

#include <fmt/core.h>

#include "drivers/retention/reach_delete.h"

namespace ebbkeep::retention {
namespace {

using Link = References::Link;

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
      if (!find_pinned(scope, references, rows, removal.expired_in(), Check::binding, link.child).sql.empty())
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
