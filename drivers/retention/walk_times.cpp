#include <fmt/core.h>

#include "drivers/db/time_sql.h"
#include "drivers/retention/dialect.h"
#include "drivers/retention/postgres/walk_shards.h"

namespace ebbkeep::retention {
namespace {

/// A run with nothing to do stays cheap however many rows have no time.
constexpr std::int64_t most_undated_counted = 100'000;

class TimeWalk final : public Walk {
 public:
  explicit TimeWalk(const Scope& scope)
      : key_(scope.session.db.dialect(), scope.table.relation, {scope.terms.time.name}) {
    if (const Index* index = scope.table.relation.index_on(scope.terms.time.name)) index_ = index->name;
  }

  std::optional<Window> next(const Scope& scope, std::int64_t limit) override {
    if (in_tie_) {
      if (std::optional<Window> window = tie_->next(scope, limit)) return window;
      leave_tie();
    }
    if (done_) return closing_window(scope);
    const ExpirySql& terms = scope.terms;
    const std::string start = at_.empty() ? "" : terms.column + (past_ ? " > " : " >= ") + at_;
    const std::optional<Row> beyond = row_beyond(scope, all_of({start, candidates(scope)}), limit);
    if (beyond && (*beyond)["ebbkeep_tied"].flag()) {
      enter_tie(scope);
      return next(scope, limit);
    }
    end_ = beyond ? key_.read(*beyond).front() : "";
    Window window{
        .where = all_of({start, end_.empty() ? "" : terms.column + " < " + end_}), .index = index_, .by_time = true};
    if (end_.empty() || at_.empty() || past_ || terms.reach || terms.time.format) {
      // The order keeps the planner on the index when its statistics still count rows that are gone.
      window.empty = scope.session.db
                         .rows(fmt::format("SELECT 1 FROM {}{} LIMIT 1", scope.rows(window.with(terms.expired), index_),
                                           scope.part.time_index ? " ORDER BY " + terms.column : ""))
                         .empty();
    }
    return window;
  }

  void learn(const Window& window, std::int64_t deleted) override {
    if (in_tie_) tie_->learn(window, deleted);
  }

  void advance() override {
    if (in_tie_) return tie_->advance();
    closed_ = done_;
    done_ = done_ || end_.empty();
    at_ = end_;
    past_ = false;
    sampler_.advance();
  }

  [[nodiscard]] bool rows_may_have_moved(Session& session, const Part& part) const override {
    return by_address_ && tie_->rows_may_have_moved(session, part);
  }

 private:
  /// With an index, windows are measured in it alone, so that no number of kept rows makes a step long.
  static std::string candidates(const Scope& scope) {
    const ExpirySql& terms = scope.terms;
    if (!scope.part.time_index) return terms.expired;
    return all_of({terms.column + " < " + terms.bound,
                   terms.undated.empty() ? "" : dated_sql(scope.session.db.dialect(), terms.time, terms.column)});
  }

  /// The row that follows the first `limit` for which the condition holds: its time, and whether that is the cursor's.
  std::optional<Row> row_beyond(const Scope& scope, const std::string& condition, std::int64_t limit) {
    const std::string& column = scope.terms.column;
    const std::string select = fmt::format("{} AS ebbkeep_time, {} AS ebbkeep_tied", key_.select(),
                                           at_.empty() ? "false" : column + " <= " + at_);
    if (scope.table.relation.distributed) return sampler_.row_beyond(scope, select, condition, limit);
    const std::vector<Row> found =
        scope.session.db.rows(fmt::format("SELECT {} FROM (SELECT {} FROM {} ORDER BY {} LIMIT 1 OFFSET {}) s", select,
                                          column, scope.rows(condition, index_), column, limit));
    return found.empty() ? std::nullopt : std::optional(found.front());
  }

  /// More than a batch of rows share one time, so something else has to divide them. PostgreSQL's heap does, and
  /// then takes all later times too, since a pass over it for each time could cost far more.
  void enter_tie(const Scope& scope) {
    in_tie_ = true;
    const bool sharded = postgres::has_sole_shards(scope);
    by_address_ = scope.part.heap || sharded;
    const std::string filter = scope.terms.column + (by_address_ ? " >= " : " = ") + at_;
    tie_ = sharded       ? postgres::walk_shard_heaps(filter)
           : by_address_ ? postgres::walk_heap(scope, filter)
                         : walk_keys(scope, index_, filter);
  }

  void leave_tie() {
    in_tie_ = false;
    past_ = true;
    done_ = by_address_;
  }

  [[nodiscard]] std::optional<Window> closing_window(const Scope& scope) const {
    const ExpirySql& terms = scope.terms;
    if (closed_ || terms.undated.empty() || scope.part.band > 0) return std::nullopt;
    const Value undated = scope.session.db.value(fmt::format("SELECT count(*) FROM (SELECT 1 FROM {} LIMIT {}) s",
                                                             scope.rows(terms.undated, index_), most_undated_counted));
    return Window{.empty = true, .undated = undated.integer()};
  }

  Key key_;
  std::string index_;
  std::string at_;     ///< The cursor; empty at the start.
  bool past_ = false;  ///< Rows at the cursor's own time are done.
  std::string end_;    ///< Of the window last returned; empty when that is the last.
  postgres::TimeSampler sampler_;
  std::unique_ptr<Walk> tie_;
  bool in_tie_ = false;
  bool by_address_ = false;
  bool done_ = false;
  bool closed_ = false;
};

}  // namespace

std::unique_ptr<Walk> walk_times(const Scope& scope) {
  return std::make_unique<TimeWalk>(scope);
}

}  // namespace ebbkeep::retention
