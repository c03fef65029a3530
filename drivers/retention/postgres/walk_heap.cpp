#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "drivers/retention/dialect.h"

namespace ebbkeep::retention::postgres {
namespace {

constexpr std::int64_t most_pages = 8192;
/// Beyond this many rows, finding their extent through the index costs more than it saves.
constexpr std::int64_t most_rows_located = 1'000'000;

/// A place between rows: just after this one. No row has item 0.
struct Address {
  std::int64_t page = 0;
  std::int64_t item = 0;

  static Address parse(const std::string& text) {
    return {std::stoll(text.substr(1)), std::stoll(text.substr(text.find(',') + 1))};
  }
  [[nodiscard]] std::string sql() const { return fmt::format("'({},{})'::tid", page, item); }
};

class HeapWalk final : public Walk {
 public:
  HeapWalk(const Scope& scope, std::string filter) : filter_(std::move(filter)) { start(scope); }

  std::optional<Window> next(const Scope& scope, std::int64_t limit) override {
    if (at_.page >= pages_) {
      // A rewrite, such as VACUUM FULL, has moved rows behind the cursor.
      if (scope.session.db.value("SELECT pg_relation_filenode($1::oid)", {scope.part.oid}).maybe_text() == file_)
        return std::nullopt;
      start(scope);
    }
    end_ = {std::min(pages_, at_.page + reach_), 0};
    // Should this step time out, the next one tries less.
    const std::int64_t reach = std::exchange(reach_, std::max<std::int64_t>(reach_ / 4, 1));
    Window window = full_ && scope.terms.undated.empty() && cut(scope, limit) ? Window{} : census(scope, limit);
    window.where = range();
    reach_ = std::min(most_pages, full_ ? (end_.page - at_.page + 1) * 4 : reach * 4);
    return window;
  }

  void advance() override { at_ = end_; }

  // The count of updates lags a little, so a table that is cheap to look over again is not trusted to it.
  [[nodiscard]] bool rows_may_have_moved(Session& session, const Part& part) const override {
    return session.db
        .value(
            "SELECT pg_stat_get_tuples_updated($1::oid) > 0 OR pg_relation_size($1::oid) < 2 ^ 24 "
            "OR NOT current_setting('track_counts')::boolean",
            {part.oid})
        .flag();
  }

 private:
  void start(const Scope& scope) {
    Connection& db = scope.session.db;
    const Row size = db.rows(
                           "SELECT pg_relation_filenode($1::oid), "
                           "pg_relation_size($1::oid) / current_setting('block_size')::int",
                           {scope.part.oid})
                         .at(0);
    file_ = size[0].maybe_text();
    pages_ = size[1].maybe_integer().value_or(0);
    at_ = {};
    if (filter_.empty()) return;
    const Row extent =
        db.rows(fmt::format("SELECT count(*), min(ctid), max(ctid) FROM (SELECT ctid FROM {} ORDER BY {} LIMIT {}) s",
                            scope.rows(all_of({filter_, scope.terms.expired})), scope.terms.column, most_rows_located))
            .at(0);
    if (extent[0].integer() == 0 || extent[0].integer() == most_rows_located) return;
    at_ = {Address::parse(extent[1].text()).page, 0};
    pages_ = Address::parse(extent[2].text()).page + 1;
  }

  /// Ends the window at its `limit`th expired row, if it has one. Cheaper than a census.
  bool cut(const Scope& scope, std::int64_t limit) {
    const Value last =
        scope.session.db.value(fmt::format("SELECT ctid FROM {} OFFSET {} LIMIT 1",
                                           scope.rows(all_of({range(), unindexed(scope.terms.expired)})), limit - 1));
    if (!last.null()) end_ = Address::parse(last.text());
    return !last.null();
  }

  /// Counts the window's expired and undated rows, and ends it at the `limit`th of them.
  Window census(const Scope& scope, std::int64_t limit) {
    const ExpirySql& terms = scope.terms;
    const std::string wanted = terms.undated.empty() ? terms.expired : terms.expired + " OR " + terms.undated;
    const Row found = scope.session.db
                          .rows(fmt::format("SELECT count(*), count(*) FILTER (WHERE due), max(ctid) "
                                            "FROM (SELECT ctid, {} AS due FROM {} LIMIT {}) s",
                                            terms.expired, scope.rows(all_of({range(), unindexed(wanted)})), limit))
                          .at(0);
    full_ = found[0].integer() == limit;
    if (full_) end_ = Address::parse(found[2].text());
    return {.empty = found[1].integer() == 0, .undated = found[0].integer() - found[1].integer()};
  }

  [[nodiscard]] std::string range() const {
    return all_of({"ctid > " + at_.sql(), "ctid <= " + end_.sql(), filter_.empty() ? "" : unindexed(filter_)});
  }

  std::string filter_;
  std::optional<std::string> file_;
  std::int64_t pages_ = 0;
  std::int64_t reach_ = 1024;
  bool full_ = false;  ///< The last window held a whole batch.
  Address at_;
  Address end_;
};

}  // namespace

std::unique_ptr<Walk> walk_heap(const Scope& scope, std::string filter) {
  return std::make_unique<HeapWalk>(scope, std::move(filter));
}

}  // namespace ebbkeep::retention::postgres
