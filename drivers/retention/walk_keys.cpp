#include <algorithm>
#include <deque>
#include <utility>

#include <fmt/core.h>

#include "drivers/retention/walk.h"

namespace ebbkeep::retention {
namespace {

constexpr std::int64_t most_rows_passed = 200'000;

class KeyWalk final : public Walk {
 public:
  KeyWalk(const Scope& scope, std::string index, std::string filter)
      : key_(scope.row_key()), index_(std::move(index)), filter_(std::move(filter)) {}

  std::optional<Window> next(const Scope& scope, std::int64_t limit) override {
    recounting_ = !uncounted_.empty();
    if (recounting_) return Window{.empty = true, .undated = census(scope, uncounted_.front()).undated};
    if (done_) return std::nullopt;
    while (true) {
      const std::int64_t span = solid_ ? limit : std::max(reach_, limit);
      reach_ = span / 4;  // Should this step time out, the next one tries less.
      const std::optional<std::int64_t> from = std::exchange(counting_, false) && !solid_ ? serial(at_) : std::nullopt;
      if (from) {
        end_ = Tuple{std::to_string(*from + span)};
      } else {
        find_end(scope, span);
      }
      // After a window that had expired throughout, the next is taken to be the same.
      Window window{.where = range(), .index = index_, .span = span, .presumed = solid_ && end_};
      if (end_ && !from) {
        window.split = {all_of({filter_, at_ ? key_.after(*at_) : "", key_.before(*end_)}),
                        all_of({filter_, key_.among({*end_})})};
      }
      if (window.presumed) return window;
      const Census found = census(scope, window.where);
      reach_ = std::min({most_rows_passed, span * 8, span * limit * 9 / (found.expired * 10 + 1)});
      window.empty = found.expired == 0;
      window.undated = found.undated;
      counting_ = found.expired == 0 && counts_up(found.rows);
      if (found.expired <= limit || (span == limit && !from)) return window;
    }
  }

  void advance() override {
    if (recounting_) return uncounted_.pop_front();
    done_ = !end_;
    at_ = end_;
  }

  void learn(const Window& window, std::int64_t deleted) override {
    solid_ = window.span > 0 && deleted >= window.span;
    if (window.presumed && !solid_) uncounted_.push_back(window.where);
  }

  [[nodiscard]] bool splits_windows() const override { return true; }

 private:
  struct Census {
    std::int64_t rows = 0;
    std::int64_t expired = 0;
    std::int64_t undated = 0;
  };

  /// The first part of a key, when that is a whole number with room to count on.
  static std::optional<std::int64_t> serial(const std::optional<Tuple>& key) {
    const bool fits =
        key && key->front().size() < 18 && key->front().find_first_not_of("0123456789") == std::string::npos;
    return fits ? std::optional(std::stoll(key->front())) : std::nullopt;
  }

  /// Whether the window's keys run about one to a row, so that the next can be measured off without reading it twice.
  [[nodiscard]] bool counts_up(std::int64_t rows) const {
    const std::optional<std::int64_t> from = serial(at_);
    const std::optional<std::int64_t> to = serial(end_);
    return from && to && rows <= *to - *from && rows * 2 > *to - *from;
  }

  void find_end(const Scope& scope, std::int64_t span) {
    const std::vector<Tuple> found =
        key_.fetch(scope.session.db, fmt::format("{} ORDER BY {} LIMIT 1 OFFSET {}",
                                                 scope.rows(all_of({filter_, at_ ? key_.after(*at_) : ""}), index_),
                                                 key_.columns(), span - 1));
    end_ = found.empty() ? std::nullopt : std::optional(found.front());
  }

  [[nodiscard]] Census census(const Scope& scope, const std::string& where) const {
    const ExpirySql& terms = scope.terms;
    const Row row = scope.session.db
                        .rows(fmt::format(
                            "SELECT count(*), count(CASE WHEN {} THEN 1 END), count(CASE WHEN {} THEN 1 END) FROM {}",
                            terms.expired, terms.undated.empty() ? "false" : terms.undated, scope.rows(where, index_)))
                        .at(0);
    return {row[0].integer(), row[1].integer(), row[2].integer()};
  }

  [[nodiscard]] std::string range() const {
    return all_of({filter_, at_ ? key_.after(*at_) : "", end_ ? key_.through(*end_) : ""});
  }

  Key key_;
  std::string index_;
  std::string filter_;
  std::optional<Tuple> at_;   ///< The cursor; empty at the start.
  std::optional<Tuple> end_;  ///< Of the window last returned; empty when that is the last.
  std::int64_t reach_ = 0;
  bool solid_ = false;
  bool counting_ = false;
  std::deque<std::string> uncounted_;  ///< Windows that were wrongly presumed to have expired may hold undated rows.
  bool recounting_ = false;
  bool done_ = false;
};

}  // namespace

std::unique_ptr<Walk> walk_keys(const Scope& scope, std::string index, std::string filter) {
  return std::make_unique<KeyWalk>(scope, std::move(index), std::move(filter));
}

}  // namespace ebbkeep::retention
