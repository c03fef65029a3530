#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

// The choice of how queued rows get into a chunk.
namespace ebbkeep {

enum class WriteStrategy {
  plain,   ///< Nothing is compressed there.
  direct,  ///< Write into the compressed chunk, then recompress the batches that were touched.
  open,    ///< Decompress it, write, and compress it, in one transaction.
};

std::string_view to_string(WriteStrategy strategy);

/// The most rows that TimescaleDB puts in one compressed batch.
inline constexpr std::int64_t full_batch = 1000;

/// What a backlog asks of one compressed chunk.
struct ChunkLoad {
  /// So many batches are each due so many queued rows.
  struct Touch {
    std::int64_t batches = 0;
    std::int64_t rows_each = 0;
  };

  std::int64_t stored_rows = 0;
  double batch_rows = full_batch;
  std::vector<Touch> touches;
  double corrections = 1;  ///< The share of the queued rows that make the server decompress their batch.
  double lookups = 1;      ///< Batches that the server searches to check one row's key.

  [[nodiscard]] std::int64_t queued_rows() const;
  /// The share of the stored rows that are in touched batches.
  [[nodiscard]] double touched_share() const;
};

/// The cheaper of `direct` and `open`, counting the work of leaving the chunk compressed and without dead space.
WriteStrategy choose_strategy(const ChunkLoad& load);

/// How many queued rows one direct transaction may take, so that it decompresses a bounded amount.
std::int64_t direct_batch(const ChunkLoad& load);

}  // namespace ebbkeep
