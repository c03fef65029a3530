#include "drivers/retention/reach.h"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>

#include "core/text/text.h"

namespace ebbkeep::retention {
namespace {

using Link = References::Link;

/// A scan instead would meet the rows that the application is writing.
std::string referring_index(const Relation& child, const ForeignKey& key) {
  const auto found = std::ranges::find_if(child.indexes, [&](const Index& index) {
    return index.ordered && std::ranges::mismatch(key.child_columns, index.columns).in1 == key.child_columns.end();
  });
  return found == child.indexes.end() ? "" : found->name;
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

}  // namespace

std::string rows_of(const Scope& scope, const Relation& table, const std::string& where, std::string_view index) {
  const Connection& db = scope.session.db;
  return db.quote(table.name) + (index.empty() ? "" : db.sql().force_index(db.quote(index))) + " WHERE " + where;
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

}  // namespace ebbkeep::retention
