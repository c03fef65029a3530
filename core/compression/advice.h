#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/catalog.h"

// The decisions of `advise` and `recompress`: which layouts to try, on what sample, and which one wins.
namespace ebbkeep {

/// The most rows that TimescaleDB compresses together.
inline constexpr std::int64_t batch_rows = 1000;

/// The column that dates the rows of a table that nobody declared, when only one can be meant.
std::optional<std::string> evident_time_column(const Relation& relation);

struct ColumnProfile {
  std::string name;
  bool filtered = false;  ///< An index or the declaration suggests that queries filter on it.
  double distinct = 0;    ///< In one chunk.
};

/// The columns that could serve a layout, the filtered ones first. `named` are those that the user has mentioned.
std::vector<ColumnProfile> layout_columns(const Relation& relation, std::string_view time,
                                          const std::vector<std::string>& named);

/// Distinct values among `rows`, from a random sample that showed `distinct` of them, `singles` only once.
double estimate_distinct(double rows, double sampled, double distinct, double singles);

/// Segments by columns with few values, and orders by one with many. The bolder ones show what segmenting by that
/// column would cost.
std::vector<Layout> candidate_layouts(const std::vector<ColumnProfile>& columns, double chunk_rows,
                                      const std::string& time);

/// Of layouts with both parts set: whether they differ only in the order of `segmentby`.
bool same_layout(const Layout& a, const Layout& b);

/// A layout with both parts set: the rest of `base`'s order, else newest first, within the given segments.
Layout segmented_by(const std::vector<std::string>& segmentby, const Layout& base, const std::string& time);

/// The layout to set so that `declared` holds. A column cannot be in both parts, so it leaves the undeclared one.
Layout adopted_layout(const std::optional<Layout>& live, const Layout& declared, const std::string& time);

/// `count` positions in `weights`, evenly spread over their sum. A heavy one may come up more than once.
std::vector<std::size_t> spread_by_weight(const std::vector<double>& weights, std::size_t count);

/// How a chunk is cut down to a sample, as shares of what the cut before left. Whole batches are what is sampled, so
/// that each holds the rows it would really hold. Finding them takes a sort, which the first two cuts keep small.
struct SamplePlan {
  double segments = 1;  ///< Whole segments.
  double rows = 1;      ///< Within each segment, only where they stay far larger than a batch.
  double batches = 1;
};

inline constexpr double most_sorted_rows = 1'000'000;
/// `segments` matters only above most_sorted_rows.
SamplePlan plan_sample(double chunk_rows, double row_bytes, double segments);

enum class Verdict {
  best,
  good,   ///< Nearly as small as the smallest.
  poor,   ///< Much larger.
  grows,  ///< Larger than without compression.
};

std::string_view to_string(Verdict verdict);

/// One layout, measured.
struct Trial {
  std::string origin;  ///< `declared`, `current`, `given` or `candidate`.
  Layout layout;
  double ratio = 0;
  std::int64_t stored_bytes = 0;  ///< For the whole table, as is the next.
  Duration compress_time{};
  double rows_per_batch = 0;
  std::vector<Duration> lookups;  ///< On the sample.
  Verdict verdict = Verdict::poor;
};

/// Gives each trial its verdict. The best is the good one that serves the most filters; then the one in use, then the
/// smallest. Times do not count, so that a busy server gives the same answer.
void judge(std::vector<Trial>& trials, const std::vector<ColumnProfile>& columns);

}  // namespace ebbkeep
