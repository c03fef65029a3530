// Finds pinned rows in two sweeps over sets of key values: out along the cascades to everything that a delete would
// take, then back from whatever must stay. Sets rather than nested queries make it right for cycles of any length.
#include "drivers/retention/pins.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/retention/dialect.h"
#include "drivers/retention/refusal.h"

namespace ebbkeep::retention {
namespace {

using Link = References::Link;

/// A key of one table that links refer to, with the values that the delete would take, and those that must stay.
struct Target {
  std::size_t node;
  Key key;
  std::vector<const Link*> links;
  std::set<Tuple> doomed;
  std::set<Tuple> pinned;
  std::optional<std::multimap<Tuple, Tuple>> chain;  ///< What each doomed row of the purged table refers to in it.
};

std::vector<Tuple> listed(const std::set<Tuple>& values) {
  return {values.begin(), values.end()};
}

class Sweep {
 public:
  Sweep(const Scope& scope, const References& references, Check check)
      : scope_(scope),
        db_(scope.session.db),
        dialect_(dialect_of(scope.session)),
        nodes_(references.nodes),
        check_(check) {
    for (const Link& link : references.links) {
      if (!link.pins) continue;
      Target blank{link.parent, Key(db_.dialect(), nodes_[link.parent].relation, link.key.parent_columns)};
      targets_.try_emplace({link.parent, link.key.parent_columns}, blank).first->second.links.push_back(&link);
    }
  }

  void outwards(std::size_t node, const std::string& rows) {
    for (reach(node, rows + latest()); !pending_.empty(); pending_.pop_front()) {
      const auto& [target, values] = pending_.front();
      for (const Link* link : target->links) {
        if (!link->followed()) continue;
        const std::string children = referring(*link).among(values);
        const bool locks = check_ == Check::binding && link->guards;
        if (locks) dialect_.rows.lock_rows(scope_.session, nodes_[link->child].relation, children);
        reach(link->child, table(link->child) + " WHERE " + children + (locks ? latest() : ""));
      }
    }
  }

  void inwards(const ExpiredIn& expired_in) {
    for (auto& [name, target] : targets_) {
      const std::vector<Tuple> doomed = listed(target.doomed);
      for (const Link* link : target.links) {
        const std::string stays = doomed.empty() ? "" : must_stay(target, *link, expired_in);
        if (!stays.empty() && pin(target, *link, all_of({referring(*link).among(doomed), stays})))
          causes_.insert(describe(*link));
      }
    }
    for (; !pending_.empty(); pending_.pop_front()) {
      const auto& [below, values] = pending_.front();
      for (auto& [name, target] : targets_) {
        for (const Link* link : target.links) {
          if ((link->self || link->followed()) && link->child == below->node)
            pin(target, *link, below->key.among(values));
        }
      }
    }
  }

  [[nodiscard]] Pinned verdict(std::size_t node) const {
    std::vector<std::string> reasons;
    for (const auto& [name, target] : targets_) {
      if (target.node == node && !target.pinned.empty()) reasons.push_back(target.key.among(listed(target.pinned)));
    }
    return {join(reasons, " OR "), causes_};
  }

 private:
  [[nodiscard]] std::string table(std::size_t node) const { return db_.quote(nodes_[node].relation.name); }
  [[nodiscard]] std::string latest() const { return check_ == Check::binding ? dialect_.rows.latest() : ""; }
  [[nodiscard]] Key referring(const Link& link) const {
    return Key::referring(db_.dialect(), nodes_[link.parent].relation, link.key);
  }

  /// Notes that `rows` of a node would be deleted.
  void reach(std::size_t node, const std::string& rows) {
    for (auto& entry : targets_) {
      Target& target = entry.second;
      if (target.node != node) continue;
      std::vector<Tuple> values = target.key.fetch(db_, rows);
      std::erase_if(values, [&](const Tuple& value) { return !target.doomed.insert(value).second; });
      if (!values.empty()) pending_.emplace_back(&target, std::move(values));
    }
  }

  /// SQL for the children that cannot go with their parent; empty when all can.
  [[nodiscard]] std::string must_stay(const Target& target, const Link& link, const ExpiredIn& expired_in) const {
    if (link.self) {
      const std::string going = check_ == Check::forecast ? "" : target.key.among(listed(target.doomed));
      return fmt::format("({}) IS NOT TRUE", all_of({going, scope_.terms.expired}));
    }
    if (link.forbids()) return "true";
    const std::string expired = expired_by_keepers(nodes_[link.child], expired_in);
    return expired.empty() ? "" : fmt::format("({}) IS NOT TRUE", expired);
  }

  /// Pins the parents of some children, and returns whether there were any. Reading the values from the parent gives
  /// the spelling that `doomed` has.
  bool pin(Target& target, const Link& link, const std::string& children) {
    const std::string suffix = link.guards ? latest() : "";
    std::vector<Tuple> values = target.key.fetch(
        db_, fmt::format("{} WHERE ({}) IN (SELECT {} FROM {} WHERE {}{}){}", table(link.parent), target.key.columns(),
                         referring(link).columns(), table(link.child), children, suffix, suffix));
    if (const auto doubt =
            nodes_[link.child].keepers.empty() ? std::nullopt : dialect_.checks.predicate_warning(scope_.session)) {
      throw Blocked(
          {fmt::format("it cascades to {}, whose {}", to_string(link.key.child), doubt->fact), doubt->remedy});
    }
    const bool any = !values.empty();
    std::erase_if(values, [&](const Tuple& value) { return !newly_pinned(target, value); });
    if (values.empty()) return any;
    follow_chain(target, values);
    pending_.emplace_back(&target, std::move(values));
    return true;
  }

  static bool newly_pinned(Target& target, const Tuple& value) {
    return target.doomed.contains(value) && target.pinned.insert(value).second;
  }

  /// Adds the rows that pinned rows refer to within their own table, to any length, without a query for each step. What
  /// it misses, such as a value spelt in another case, the queries find.
  void follow_chain(Target& target, std::vector<Tuple>& values) {
    if (!target.chain) target.chain = read_chain(target);
    for (std::size_t i = 0; i < values.size(); ++i) {
      for (auto [at, end] = target.chain->equal_range(values[i]); at != end; ++at) {
        if (newly_pinned(target, at->second)) values.push_back(at->second);
      }
    }
  }

  std::multimap<Tuple, Tuple> read_chain(const Target& target) {
    std::multimap<Tuple, Tuple> chain;
    for (const Link* link : target.links) {
      if (!link->self) continue;
      const Key reference = referring(*link);
      for (const Row& row :
           db_.rows(fmt::format("SELECT {}, {} FROM {} WHERE {}", target.key.select(), reference.select(), table(0),
                                target.key.among(listed(target.doomed))))) {
        if (std::ranges::none_of(row, &Value::null))
          chain.emplace(target.key.read(row), reference.read(row, target.key.size()));
      }
    }
    return chain;
  }

  [[nodiscard]] Pin describe(const Link& link) const {
    const References::Node& child = nodes_[link.child];
    const std::string name = link.key.child_visible ? link.key.child.name : to_string(link.key.child);
    const Column* const column = child.relation.column(link.key.child_columns.back(), db_.dialect());
    Pin pin{.table = name, .constraint = link.key.name};
    if (link.forbids() && !link.self) pin.delete_with = name;
    if (column != nullptr && !column->not_null) pin.unlink = name + "." + column->name;
    return pin;
  }

  const Scope& scope_;
  Connection& db_;
  RetentionDialect dialect_;
  const std::vector<References::Node>& nodes_;
  Check check_;
  std::map<std::pair<std::size_t, std::vector<std::string>>, Target> targets_;
  std::deque<std::pair<const Target*, std::vector<Tuple>>>
      pending_;  ///< Values whose consequences are yet to be drawn.
  std::set<Pin> causes_;
};

}  // namespace

std::string expired_by_keepers(const References::Node& node, const ExpiredIn& expired_in) {
  std::vector<std::string> rules;
  rules.reserve(node.keepers.size());
  for (const auto& keeper : node.keepers)
    rules.push_back((keeper ? expired_in(keeper) : std::nullopt).value_or("false"));
  return join(rules, " AND ");
}

Pinned find_pinned(const Scope& scope, const References& references, const std::string& rows,
                   const ExpiredIn& expired_in, Check check, std::size_t node) {
  Sweep sweep(scope, references, check);
  sweep.outwards(node, rows);
  sweep.inwards(expired_in);
  return sweep.verdict(node);
}

}  // namespace ebbkeep::retention
