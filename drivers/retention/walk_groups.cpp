#include <algorithm>

#include <fmt/core.h>

#include "drivers/retention/walk.h"

namespace ebbkeep::retention {
namespace {

constexpr std::int64_t most_groups = 900;  // MySQL and MariaDB stop a recursive query after 1,000 steps.
constexpr std::int64_t sampled_entries = 2000;
/// Finding one group costs about as much as reading this many rows in order.
constexpr std::int64_t rows_per_probe = 40;
/// Reading a table with fewer rows whole costs next to nothing.
constexpr std::int64_t small_table = 20'000;

/// A group is the rows that share a value of the index's first column. Within it the index is in order of time, so one
/// probe tells whether it has old rows.
class GroupWalk final : public Walk {
 public:
  GroupWalk(const Scope& scope, const Index& index)
      : index_(index.name),
        group_(scope.session.db.dialect(), scope.table.relation, {index.columns[0]}),
        place_(scope.session.db.dialect(), scope.table.relation, {index.columns[0], index.columns[1]}),
        nulls_left_(!scope.table.relation.column(index.columns[0])->not_null) {}

  std::optional<Window> next(const Scope& scope, std::int64_t limit) override {
    if (rest_) return rest_->next(scope, limit);
    if (old_groups_.empty()) {
      if (!listed_all_) return list_groups(scope);
      if (!nulls_left_) return std::nullopt;
      rest_ = walk_keys(scope, "", group_.columns() + " IS NULL");
      return next(scope, limit);
    }
    const ExpirySql& terms = scope.terms;
    const std::string start =
        all_of({group_.among(old_groups_), terms.column + " < " + terms.bound, at_ ? place_.after(*at_) : ""});
    const std::vector<Tuple> last = place_.fetch(
        scope.session.db,
        fmt::format("{} ORDER BY {} LIMIT 1 OFFSET {}", scope.rows(start, index_), place_.columns(), limit - 1));
    end_ = last.empty() ? std::nullopt : std::optional(last.front());
    Window window{.where = all_of({start, end_ ? place_.through(*end_) : ""}), .index = index_};
    window.empty =
        scope.session.db.rows("SELECT 1 FROM " + scope.rows(window.with(terms.expired), index_) + " LIMIT 1").empty();
    listing_ = false;
    return window;
  }

  void advance() override {
    if (rest_) return rest_->advance();
    if (listing_) return;
    at_ = end_;
    // The groups before the cursor are done.
    const auto reached = at_ ? std::ranges::find(old_groups_, Tuple{at_->front()}) : old_groups_.end();
    if (!at_ || reached != old_groups_.end()) old_groups_.erase(old_groups_.begin(), reached);
  }

 private:
  /// Steps through the next groups, and notes those with a row below the bound.
  Window list_groups(const Scope& scope) {
    const ExpirySql& terms = scope.terms;
    const std::string column = group_.columns();
    const auto first = [&](const std::string& condition) {
      return fmt::format("(SELECT {0} FROM {1} ORDER BY {0} LIMIT 1)", column, scope.rows(condition, index_));
    };
    const std::string here = column + " = ebbkeep_groups.ebbkeep_group";
    const std::vector<Row> groups = scope.session.db.rows(fmt::format(
        "WITH RECURSIVE ebbkeep_groups (ebbkeep_group, ebbkeep_n) AS (SELECT {0}, 1 UNION ALL "
        "SELECT {1}, ebbkeep_n + 1 FROM ebbkeep_groups WHERE ebbkeep_group IS NOT NULL AND ebbkeep_n < {2}) "
        "SELECT {3}, ebbkeep_old FROM (SELECT ebbkeep_group AS {4}, ebbkeep_n, "
        "(SELECT 1 FROM {5} ORDER BY {6} LIMIT 1) AS ebbkeep_old FROM ebbkeep_groups WHERE ebbkeep_group IS NOT NULL) "
        "s "
        "ORDER BY ebbkeep_n",
        first(last_group_ ? group_.after(*last_group_) : column + " IS NOT NULL"),
        first(column + " > ebbkeep_groups.ebbkeep_group"), most_groups, group_.select(), column,
        scope.rows(all_of({here, terms.column + " < " + terms.bound}), index_), terms.column));
    for (const Row& group : groups) {
      last_group_ = group_.read(group);
      if (!group["ebbkeep_old"].null()) old_groups_.push_back(*last_group_);
    }
    listed_all_ = std::ssize(groups) < most_groups;
    listing_ = true;
    return {.empty = true};
  }

  std::string index_;
  Key group_;
  Key place_;  ///< The group and the time.
  bool nulls_left_;
  std::optional<Tuple> last_group_;
  std::vector<Tuple> old_groups_;
  std::optional<Tuple> at_;   ///< The cursor within `old_groups_`.
  std::optional<Tuple> end_;  ///< Of the window last returned; empty when that is their last.
  bool listing_ = false;      ///< The window last returned only stood for a listing.
  bool listed_all_ = false;
  std::unique_ptr<Walk> rest_;  ///< Through the rows that are in no group.
};

}  // namespace

std::unique_ptr<Walk> walk_groups(const Scope& scope) {
  const Relation& table = scope.table.relation;
  const auto index = std::ranges::find_if(table.indexes, [&](const Index& each) {
    return each.ordered && each.columns.size() > 1 && !each.columns[0].empty() &&
           each.columns[1] == scope.terms.time.name;
  });
  if (index == table.indexes.end() || scope.part.compressed || table.has_children || table.estimated_rows < small_table)
    return nullptr;
  const std::string group = scope.session.db.quote(index->columns[0]);
  const Row sample = scope.session.db.row(
      fmt::format("SELECT count(DISTINCT g) AS group_count, count(CASE WHEN due THEN 1 END) AS due FROM "
                  "(SELECT {0} AS g, {1} AS due FROM {2} ORDER BY {0}, {3} LIMIT {4}) s",
                  group, scope.terms.old_enough, scope.rows("", index->name), scope.terms.column, sampled_entries));
  // A large backlog is cheaper to take in the order in which it is stored.
  const bool backlog = sample["due"].integer() * 10 > sampled_entries &&
                       estimated_backlog(scope) * 10 > static_cast<double>(table.estimated_rows);
  if (backlog || sample["group_count"].integer() * rows_per_probe > sampled_entries) return nullptr;
  return std::make_unique<GroupWalk>(scope, *index);
}

}  // namespace ebbkeep::retention
