#include "drivers/retention/postgres/walk_shards.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/core.h>

#include "drivers/db/time_sql.h"

namespace ebbkeep::retention::postgres {
namespace {

constexpr std::int64_t most_batch_rows = 1'000'000;

/// Of each `limit` rows, this many are sampled on average, and a window ends after `samples_taken` of them. It then
/// exceeds the limit about once in a million times, in which case its DELETE is rolled back and divided.
constexpr std::int64_t samples_drawn = 1000;
constexpr std::int64_t samples_taken = 850;

/// Addresses are numbered, so that a window can be part of a page.
constexpr std::int64_t places_per_page = 512;
constexpr std::int64_t longest_reach = 1024 * places_per_page;

std::string address(std::int64_t place) {
  return fmt::format("'({},{})'::tid", place / places_per_page, place % places_per_page);
}

// An address names a row in each shard. That does no harm, since the DELETE judges each row by itself.
class ShardHeapWalk final : public Walk {
 public:
  explicit ShardHeapWalk(const std::string& filter) : filter_(filter.empty() ? "" : unindexed(filter)) {}

  std::optional<Window> next(const Scope& scope, std::int64_t limit) override {
    const ExpirySql& terms = scope.terms;
    while (true) {
      // Should this step time out, the next one tries less.
      const std::int64_t reach = std::exchange(reach_, std::max<std::int64_t>(reach_ / 4, 1));
      end_ = at_ + reach;
      const std::string range = fmt::format("ctid >= {} AND ctid < {}", address(at_), address(end_));
      const Row found = scope.session.db.row(fmt::format(
          "SELECT count(*) AS total, count(*) FILTER (WHERE {}) AS expired, count(*) FILTER (WHERE {}) AS undated "
          "FROM {}",
          all_of({filter_, terms.expired}), all_of({filter_, terms.undated.empty() ? "false" : terms.undated}),
          scope.rows(range)));
      if (found["total"].integer() == 0 && !rows_follow(scope)) return std::nullopt;
      const std::int64_t expired = found["expired"].integer();
      reach_ = std::clamp<std::int64_t>(reach * limit * 9 / (expired * 10 + 1), 1, std::min(reach * 4, longest_reach));
      if (expired > limit && reach > 1) continue;
      return Window{.where = all_of({range, filter_}), .empty = expired == 0, .undated = found["undated"].integer()};
    }
  }

  void advance() override { at_ = end_; }

  // Only the workers know whether rows were updated, or a shard was rewritten or moved.
  [[nodiscard]] bool rows_may_have_moved(Session& /*session*/, const Part& /*part*/) const override { return true; }

 private:
  /// Whether any shard has a row beyond the window. Remembering it keeps empty pages from being read many times.
  bool rows_follow(const Scope& scope) {
    if (end_ <= occupied_) return true;
    const Value page = scope.session.db.value(
        fmt::format("SELECT (ctid::text::point)[0]::bigint FROM {} LIMIT 1", scope.rows("ctid >= " + address(end_))));
    occupied_ = page.maybe_integer().value_or(0) * places_per_page;
    return !page.null();
  }

  std::string filter_;
  std::int64_t at_ = 0;
  std::int64_t end_ = 0;
  std::int64_t reach_ = 16 * places_per_page;
  std::int64_t occupied_ = 0;  ///< The start of a page that was seen to hold a row.
};

}  // namespace

std::int64_t batch_rows(Session& session, const Table& table) {
  if (!table.relation.distributed) return table.declared.batch;
  const Value shards =
      session.db.value("SELECT count(*) FROM pg_dist_shard WHERE logicalrelid = $1::oid", {table.relation.oid});
  return std::clamp(table.declared.batch * shards.integer(), table.declared.batch, most_batch_rows);
}

bool has_sole_shards(const Scope& scope) {
  const Relation& table = scope.table.relation;
  return table.distributed &&
         scope.session.db
             .value("SELECT repmodel = 's' FROM pg_dist_partition WHERE logicalrelid = $1::oid", {table.oid})
             .flag();
}

std::unique_ptr<Walk> walk_shards(const Scope& scope) {
  if (scope.part.time_index) return walk_times(scope);
  if (has_sole_shards(scope)) return walk_shard_heaps();
  return identifying_index(scope.table.relation) != nullptr ? walk_keys(scope, "") : walk_times(scope);
}

std::unique_ptr<Walk> walk_shard_heaps(const std::string& filter) {
  return std::make_unique<ShardHeapWalk>(filter);
}

// Each shard reads until it alone could fill the window. A guess at the window's end stops them all far sooner, and a
// wrong guess costs only another look. Until there is a window to guess from, one shard's batch is asked for.
std::optional<Row> TimeSampler::row_beyond(const Scope& scope, const std::string& select, const std::string& condition,
                                           std::int64_t limit) {
  const ExpirySql& terms = scope.terms;
  if (!micros_per_row_ && limit > scope.table.declared.batch) {
    std::optional<Row> row = sample(scope, select, condition, scope.table.declared.batch);
    if (!row || !(*row)["ebbkeep_tied"].flag()) return row;
  } else if (micros_per_row_ && at_) {
    for (const double margin : {1.15, 2.0, 8.0, 64.0}) {
      const double guess = *at_ + margin * *micros_per_row_ * static_cast<double>(limit);
      if (guess < 0 || guess >= static_cast<double>(to_ticks(terms.cutoff, TimeUnit::us))) break;
      const std::string bound =
          cutoff_literal(scope.session, terms.time, Instant{Duration{static_cast<std::int64_t>(guess)}});
      if (auto row = sample(scope, select, all_of({condition, terms.column + " <= " + bound}), limit)) return row;
    }
  }
  return sample(scope, select, condition, limit);
}

std::optional<Row> TimeSampler::sample(const Scope& scope, const std::string& select, const std::string& condition,
                                       std::int64_t rows) {
  const ExpirySql& terms = scope.terms;
  const bool all = rows <= samples_drawn;
  const std::string drawn = all ? "" : fmt::format("random() < {}::float8 / {}", samples_drawn, rows);
  // The subquery keeps the workers from computing the fields for every row of the sample.
  const std::vector<Row> found = scope.session.db.rows(
      fmt::format("SELECT {0}, CASE WHEN {1} THEN {2} END AS ebbkeep_micros FROM (SELECT {3} FROM {4} ORDER BY {3} "
                  "LIMIT 1 OFFSET {5}) s",
                  select, dated_sql(Dialect::postgres, terms.time, terms.column),
                  latest_micros_sql(Dialect::postgres, terms.time, terms.column, terms.cutoff), terms.column,
                  scope.rows(all_of({condition, drawn})), all ? rows : samples_taken));
  if (found.empty()) return std::nullopt;
  const Value& micros = found[0]["ebbkeep_micros"];
  end_ = !micros.null() && std::isfinite(micros.real()) ? std::optional(micros.real()) : std::nullopt;
  rows_ = rows;
  return found[0];
}

void TimeSampler::advance() {
  if (at_ && end_ && *end_ > *at_) micros_per_row_ = (*end_ - *at_) / static_cast<double>(rows_);
  at_ = end_;
}

}  // namespace ebbkeep::retention::postgres
