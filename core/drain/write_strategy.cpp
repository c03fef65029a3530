#include "core/drain/write_strategy.h"

#include <algorithm>
#include <cmath>

namespace ebbkeep {
namespace {

// Costs, in units of decompressing and compressing one row of an opened chunk. Only their ratios matter. Most of that
// unit is index upkeep, which a direct write pays too for each row it decompresses, and then again to vacuum it.
constexpr double decompress_cost = 1.3;
constexpr double merge_cost = 0.12;  // A row of a batch that only gains rows is recompressed in memory.
constexpr double lookup_cost = 3;
constexpr double stage_cost = 0.7;  // A queued row passes through the heap, and leaves dead space there.

constexpr double decompressed_per_transaction = 250'000;
constexpr double smallest_batch = 100;
constexpr double largest_batch = 20'000;

double decompressed_rows(const ChunkLoad& load) {
  double batches = 0;
  for (const auto& touch : load.touches) {
    const double spared = std::pow(1 - load.corrections, static_cast<double>(touch.rows_each));
    batches += static_cast<double>(touch.batches) * (1 - spared);
  }
  return std::min(batches * load.batch_rows, static_cast<double>(load.stored_rows));
}

}  // namespace

std::string_view to_string(WriteStrategy strategy) {
  return strategy == WriteStrategy::plain ? "plain" : strategy == WriteStrategy::direct ? "direct" : "open";
}

std::int64_t ChunkLoad::queued_rows() const {
  std::int64_t rows = 0;
  for (const Touch& touch : touches) rows += touch.batches * touch.rows_each;
  return rows;
}

double ChunkLoad::touched_share() const {
  std::int64_t batches = 0;
  for (const Touch& touch : touches) batches += touch.batches;
  return std::min(1.0, static_cast<double>(batches) * batch_rows / std::max(1.0, static_cast<double>(stored_rows)));
}

WriteStrategy choose_strategy(const ChunkLoad& load) {
  const auto stored = static_cast<double>(load.stored_rows);
  const double direct = decompressed_rows(load) * decompress_cost + load.touched_share() * stored * merge_cost +
                        static_cast<double>(load.queued_rows()) * (load.lookups * lookup_cost + stage_cost);
  return direct < stored ? WriteStrategy::direct : WriteStrategy::open;
}

std::int64_t direct_batch(const ChunkLoad& load) {
  const double decompressed = decompressed_rows(load);
  if (decompressed <= decompressed_per_transaction) return static_cast<std::int64_t>(largest_batch);
  // The first rows each meet a batch of their own, however many more follow them into it.
  const double rows = decompressed_per_transaction / (load.batch_rows * load.corrections);
  return static_cast<std::int64_t>(std::clamp(rows, smallest_batch, largest_batch));
}

}  // namespace ebbkeep
