// Finds pinned rows in two sweeps over sets of key values: out along the cascades to everything that a delete would
// take, then back from whatever must stay. Sets rather than nested queries make it right for cycles of any length.
#include <deque>
#include <set>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/retention/keep_where.h"
#include "drivers/retention/references.h"

namespace ebbkeep::retention {
namespace {

using Link = References::Link;

/// A link that can pin, with the values of its parent's key that the delete would take, and that must stay.
struct Edge {
  const Link& link;
  Key key;
  std::set<Tuple> doomed;
  std::set<Tuple> pinned;
};

std::vector<Tuple> listed(const std::set<Tuple>& values) {
  return {values.begin(), values.end()};
}

class Sweep {
 public:
  Sweep(const Scope& scope, const References& references, Check check)
      : scope_(scope), db_(scope.session.db), nodes_(references.nodes), check_(check) {
    for (const Link& link : references.links) {
      if (link.pins)
        edges_.push_back({link, Key(db_.dialect(), nodes_[link.parent].relation, link.key.parent_columns)});
    }
  }

  void outwards(const std::string& rows) {
    for (reach(0, rows); !pending_.empty(); pending_.pop_front()) {
      const auto& [edge, values] = pending_.front();
      const Relation& child = nodes_[edge->link.child].relation;
      const std::string children = table(edge->link.child) + " WHERE " + referring(*edge, values);
      // Compressed rows cannot be locked. Their parents are, which keeps new ones out.
      if (check_ != Check::binding || !edge->link.guards || (child.hypertable && child.hypertable->layout)) {
        reach(edge->link.child, children);
        continue;
      }
      db_.run(fmt::format("SELECT count(*) FROM (SELECT 1 FROM {} FOR UPDATE) s", children));
      reach(edge->link.child, children + current());
    }
  }

  void inwards(const ExpiredIn& expired_in) {
    for (Edge& edge : edges_) {
      if (edge.doomed.empty()) continue;
      const std::string stays = must_stay(edge, expired_in);
      if (stays.empty()) continue;
      pin(edge, all_of({referring(edge, listed(edge.doomed)), stays}));
      if (scope_.session.postgres() || nodes_[edge.link.child].keepers.empty()) continue;
      if (const std::optional<Problem> doubt = keep_where_warning(db_)) {
        throw Blocked(
            {fmt::format("it cascades to {}, whose {}", to_string(edge.link.key.child), doubt->fact), doubt->remedy});
      }
    }
    for (; !pending_.empty(); pending_.pop_front()) {
      const auto& [below, values] = pending_.front();
      for (Edge& edge : edges_) {
        const bool takes_along = edge.link.self || edge.link.followed();
        if (takes_along && edge.link.child == below->link.parent) pin(edge, below->key.among(values));
      }
    }
  }

  [[nodiscard]] std::string verdict() const {
    std::vector<std::string> reasons;
    for (const Edge& edge : edges_) {
      if (edge.link.parent == 0 && !edge.pinned.empty()) reasons.push_back(edge.key.among(listed(edge.pinned)));
    }
    return join(reasons, " OR ");
  }

 private:
  [[nodiscard]] std::string table(std::size_t node) const { return db_.quote(nodes_[node].relation.name); }

  /// Under statement-based logging MySQL runs in REPEATABLE READ, where only a locking read sees the present.
  [[nodiscard]] std::string current() const {
    return check_ == Check::binding && !scope_.session.postgres() ? " LOCK IN SHARE MODE" : "";
  }

  [[nodiscard]] std::string child_columns(const Edge& edge) const {
    return quote_names(db_.dialect(), edge.link.key.child_columns);
  }

  [[nodiscard]] std::string referring(const Edge& edge, const std::vector<Tuple>& values) const {
    return edge.key.among(values, child_columns(edge));
  }

  /// Notes that `rows` of a node would be deleted.
  void reach(std::size_t node, const std::string& rows) {
    for (Edge& edge : edges_) {
      if (edge.link.parent != node) continue;
      std::vector<Tuple> values = edge.key.fetch(db_, rows);
      std::erase_if(values, [&](const Tuple& value) { return !edge.doomed.insert(value).second; });
      if (edge.link.followed() && !values.empty()) pending_.emplace_back(&edge, std::move(values));
    }
  }

  /// SQL for the children that cannot go with their parent; empty when all can.
  [[nodiscard]] std::string must_stay(const Edge& edge, const ExpiredIn& expired_in) const {
    if (edge.link.self) {
      const std::string going = check_ == Check::forecast ? "" : edge.key.among(listed(edge.doomed));
      return fmt::format("({}) IS NOT TRUE", all_of({going, scope_.terms.expired}));
    }
    if (edge.link.key.forbids()) return "true";
    std::vector<std::string> rules;
    for (const auto& keeper : nodes_[edge.link.child].keepers) {
      rules.push_back((keeper ? expired_in(keeper) : std::nullopt).value_or("false"));
    }
    return rules.empty() ? "" : fmt::format("({}) IS NOT TRUE", join(rules, " AND "));
  }

  /// Pins the parents of some children. Reading the values from the parent gives the spelling that `doomed` has.
  void pin(Edge& edge, const std::string& children) {
    const std::string suffix = edge.link.guards ? current() : "";
    std::vector<Tuple> values = edge.key.fetch(
        db_, fmt::format("{} WHERE ({}) IN (SELECT {} FROM {} WHERE {}{}){}", table(edge.link.parent),
                         edge.key.columns(), child_columns(edge), table(edge.link.child), children, suffix, suffix));
    std::erase_if(
        values, [&](const Tuple& value) { return !edge.doomed.contains(value) || !edge.pinned.insert(value).second; });
    if (!values.empty()) pending_.emplace_back(&edge, std::move(values));
  }

  const Scope& scope_;
  Connection& db_;
  const std::vector<References::Node>& nodes_;
  Check check_;
  std::vector<Edge> edges_;
  std::deque<std::pair<const Edge*, std::vector<Tuple>>> pending_;  ///< Values whose consequences are yet to be drawn.
};

}  // namespace

std::string find_pinned(const Scope& scope, const References& references, const std::string& rows,
                        const ExpiredIn& expired_in, Check check) {
  Sweep sweep(scope, references, check);
  sweep.outwards(rows);
  sweep.inwards(expired_in);
  return sweep.verdict();
}

}  // namespace ebbkeep::retention
