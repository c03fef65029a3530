#include <algorithm>

#include <fmt/core.h>

#include "core/text/type_name.h"
#include "drivers/retention/dialect.h"

namespace ebbkeep::retention {
namespace {

constexpr std::int64_t most_groups = 1000;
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
        time_(scope.session.db.dialect(), scope.table.relation, {index.columns[1]}),
        place_(scope.session.db.dialect(), scope.table.relation, {index.columns[0], index.columns[1]}),
        nulls_left_(!scope.table.relation.column(index.columns[0])->not_null) {}

  std::optional<Window> next(const Scope& scope, std::int64_t limit) override {
    if (rest_) return rest_->next(scope, limit);
    listing_ = false;
    if (at_) return rest_of_group(scope, *at_, limit);
    if (!old_groups_.empty()) return next_groups(scope, limit);
    if (!listed_all_) return list_groups(scope);
    if (!nulls_left_) return std::nullopt;
    rest_ = walk_keys(scope, "", no_group(scope));
    return next(scope, limit);
  }

  void advance() override {
    if (rest_) return rest_->advance();
    if (listing_) return;
    if (at_ && !end_) {
      // The server decides which groups are done, since one value can be spelt in several ways.
      done_group_ = Tuple{at_->front()};
      const auto done = std::ranges::find(old_groups_, *done_group_);
      if (done != old_groups_.end()) old_groups_.erase(old_groups_.begin(), done + 1);
    } else if (!end_) {
      old_groups_.clear();
    }
    at_ = end_;
  }

 private:
  // These are two kinds of window, because PostgreSQL cannot start a scan of several groups in the middle of one.
  Window rest_of_group(const Scope& scope, const Tuple& at, std::int64_t limit) {
    const std::string start = all_of({group_.among({{at.front()}}), time_.after({at.back()}), old(scope)});
    find_end(scope, start, limit);
    return window(scope, all_of({start, end_ ? time_.through({end_->back()}) : ""}));
  }

  Window next_groups(const Scope& scope, std::int64_t limit) {
    const std::string start =
        all_of({group_.among(old_groups_), done_group_ ? group_.after(*done_group_) : "", old(scope)});
    find_end(scope, start, limit);
    return window(scope, all_of({start, end_ ? place_.through(*end_) : ""}));
  }

  [[nodiscard]] std::string no_group(const Scope& scope) const {
    return dialect_of(scope.session).rows.is_null(group_.columns());
  }

  static std::string old(const Scope& scope) { return scope.terms.column + " < " + scope.terms.bound; }

  void find_end(const Scope& scope, const std::string& start, std::int64_t limit) {
    const std::vector<Tuple> last = place_.fetch(
        scope.session.db,
        fmt::format("{} ORDER BY {} LIMIT 1 OFFSET {}", scope.rows(start, index_), place_.columns(), limit - 1));
    end_ = last.empty() ? std::nullopt : std::optional(last.front());
  }

  [[nodiscard]] Window window(const Scope& scope, std::string where) const {
    Window found{.where = std::move(where), .index = index_};
    // The order keeps the planner from scanning the table in the hope of an early match.
    found.empty = scope.session.db
                      .rows(fmt::format("SELECT 1 FROM {} ORDER BY {} LIMIT 1",
                                        scope.rows(found.with(scope.terms.expired), index_), place_.columns()))
                      .empty();
    return found;
  }

  /// Steps through the next groups, and notes those with a row below the bound.
  Window list_groups(const Scope& scope) {
    const std::string start = last_group_ ? group_.after(*last_group_) : "NOT (" + no_group(scope) + ")";
    const std::vector<Row> groups = scope.session.db.rows(
        dialect_of(scope.session)
            .rows.groups_query(scope, {.key = group_, .index = index_, .start = start, .limit = most_groups}));
    for (const Row& group : groups) {
      last_group_ = group_.read(group);
      if (group["ebbkeep_old"].flag()) old_groups_.push_back(*last_group_);
    }
    listed_all_ = std::ssize(groups) < most_groups;
    listing_ = true;
    return {.empty = true};
  }

  std::string index_;
  Key group_;
  Key time_;
  Key place_;  ///< The group and the time.
  bool nulls_left_;
  std::optional<Tuple> last_group_;  ///< Of those listed.
  std::vector<Tuple> old_groups_;
  std::optional<Tuple> done_group_;  ///< The last of them that the cursor has left.
  std::optional<Tuple> at_;          ///< The cursor, while it is within a group.
  std::optional<Tuple> end_;         ///< Of the window last returned; empty when that ends with its last group.
  bool listing_ = false;             ///< The window last returned only stood for a listing.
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
  // MariaDB's index sorts such values with their padding, while its comparisons take that off.
  const Column& item = *table.column(index->columns[0]);
  if (scope.server.mariadb && item.counts_trailing_spaces && base_type(item.type) == "char") return nullptr;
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
